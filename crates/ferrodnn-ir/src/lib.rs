//! What lies between a graph and a device.

mod data;

pub use data::{DataType, MiniFloat, Scalar, Specials};
