//! One launch of a template: its source, its grid and its parameter.
//!
//! A template is a `.cu` file. The host puts constants, a `Params` struct and the fused code in front of it. Whatever
//! changes with a tensor's size is a field of `Params`, so that a new size finds its kernel already compiled.
//!
//! `Params` is the one list of fields, and the compiler holds both sides to it: it declares even the optional fields
//! that a launch does without, and no template has a default for a name that is missing.

/// `text += &format!(..)`, without the string in between. Writing sources is much of the time that new sizes take.
macro_rules! append {
    ($text:expr, $($format:tt)*) => {
        std::fmt::Write::write_fmt(&mut $text, format_args!($($format)*)).expect("a string takes any text")
    };
}

mod builder;
mod parameters;
mod templates;
mod tensor_map;

pub(crate) use append;
pub use builder::Source;
pub(crate) use builder::{Grid, KernelBuilder, KernelLaunch};
pub(crate) use parameters::{Address, Divisor, FieldValue, Int, Parameters, Relocation, codec};
pub use templates::TEMPLATES;
pub(crate) use tensor_map::{BoxAxis, TensorMap};
