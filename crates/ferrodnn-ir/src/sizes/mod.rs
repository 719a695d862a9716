//! One program for many sizes.
//!
//! Lowering and the passes only add and multiply sizes. So as long as they decide alike, each dim, stride, offset and
//! literal of their result is a polynomial of the sizes. A [`Stencil`] holds those, recovered by interpolation, and no
//! code but this knows that a size can be anything but a number.

mod numbers;
mod polynomial;
mod stencil;

pub(crate) use numbers::numbers_of;
pub use polynomial::{Grid, Polynomials};
pub use stencil::Stencil;
