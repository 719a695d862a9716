//! One launch of a template: its source, its grid and its parameter.
//!
//! A template is a `.cu` file. The host puts constants, a `Params` struct and the fused code in front of it. Whatever
//! changes with a tensor's size is a field of `Params`, so that a new size finds its kernel already compiled.

mod builder;
mod parameters;
mod templates;
mod tensor_map;

pub use builder::Source;
pub(crate) use builder::{Grid, KernelBuilder, KernelLaunch};
pub(crate) use parameters::{Address, Divisor, FieldValue, Int, Parameters, Relocation, codec};
pub use templates::TEMPLATES;
pub(crate) use tensor_map::{BoxAxis, TensorMap};
