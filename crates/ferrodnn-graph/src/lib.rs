//! Graphs of hipDNN's operations: building, validating, storing, and lowering to primitives.
//!
//! Each operation is declared once, in its file under `ops/`. Everything else walks the [`schema`] of those
//! declarations and knows no operation by name.

#[macro_use]
pub mod schema;

pub mod abi;
mod choices;
pub mod descriptor;
mod error;
mod expression;
mod format;
pub mod generate;
mod graph;
mod layout;
pub mod limits;
mod lower;
pub mod ops;
mod resize;
mod sample;
mod shape;
mod sizes;
mod strides;
mod tensor;
mod validate;
mod widening;

#[doc(hidden)]
pub use choices::Choices;
pub use error::{Context, Error, ErrorKind, Result};
pub use expression::Expression;
pub use ferrodnn_ir::{DataType, Scalar};
pub use format::{Container, SavedPlan, flat};
pub use graph::{Graph, Node};
pub use layout::Layout;
pub use lower::{CustomOps, Lowered, NoCustomOps};
pub use ops::Op;
pub use resize::ShapeOverride;
pub use sample::{Domain, Sampler};
pub use shape::{axes_among, axis_among};
pub use sizes::Place;
pub use tensor::{Tensor, TensorId};
pub use validate::ValidGraph;
pub use widening::Widening;
