//! Fused scalar code as C++.

mod expression;
mod pairs;
mod rows;
mod space;
mod vectorized;

pub(crate) use expression::{instructions, real_type};
pub(crate) use pairs::define_pairs;
pub(crate) use rows::define_passes;
pub(crate) use space::{Elementwise, joined};
pub(crate) use vectorized::{Vectorized, longest_run};
