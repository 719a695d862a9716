//! The microkernel for pairs of 16-bit words.

use super::{Arithmetic, Multiply, Panels, by_register_tiles, most_rows, most_vectors, next_tiles, register_tiles};
use crate::kernels::vectorized;
use crate::prefetch::PrefetchQueue;
use crate::simd::{Simd, WordProducts};

/// The cells of A and B hold two `i16`, and those of C an `i32`, which wraps around.
#[derive(Clone, Copy)]
pub(in crate::kernels) struct Words<S>(pub S);

impl<S: WordProducts> Arithmetic<S> for Words<S> {
    #[inline(always)]
    fn mul_add(self, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        self.0.dot_words(a, b, sum)
    }

    #[inline(always)]
    fn add(self, x: S::Vector, y: S::Vector) -> S::Vector {
        self.0.add_integers(x, y)
    }
}

impl<S: WordProducts> Multiply<f32> for Words<S> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let (s, arithmetic) = (self.0, *self);
        panels.check(S::LANES);
        // SAFETY: all that `Panels` describes is within the bounds.
        unsafe { by_register_tiles!(S, s, s, panels, queue, arithmetic) }
    }
}
