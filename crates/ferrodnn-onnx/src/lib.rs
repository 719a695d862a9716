//! Translates ONNX models to ferrodnn's graphs.
//!
//! A [`Model`] is read and checked once, and [translated](Model::translate) for the shapes of some inputs. Its nodes are
//! evaluated partially: shape arithmetic folds, functions expand, branches are taken and loops unroll. The result has
//! named sizes, and guards that say for which other inputs it holds.

/// An array of sizes, from any mix of numbers and `Dim`s.
macro_rules! dims {
    ($($size:expr),* $(,)?) => { [$($crate::sizes::Dim::from($size)),*] };
}

mod builder;
mod file;
pub mod limits;
mod model;
mod node;
mod operators;
mod scope;
mod sizes;
mod translation;
mod types;

pub use builder::{Argument, Constant, Evaluator, Program};
pub use model::{Dimension, Model, Port};
pub use translation::{Instance, Translation};
pub use types::ElementType;
