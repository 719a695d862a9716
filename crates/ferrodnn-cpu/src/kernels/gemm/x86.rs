//! The microkernels whose cells hold several values: pairs of bfloat16, and quads of bytes.

use super::{Arithmetic, Multiply, Panels, by_register_tiles, most_rows, most_vectors, next_tiles, register_tiles};
use crate::kernels::vectorized;
use crate::prefetch::PrefetchQueue;
use crate::simd::{Avx512, Bfloat16Products, ByteProducts, Simd};

type Cells<S> = <S as Simd>::Vector;

/// The most vectors in a panel.
const VECTORS: usize = 4;

impl Arithmetic<Avx512> for Bfloat16Products {
    #[inline(always)]
    fn mul_add(self, a: Cells<Avx512>, b: Cells<Avx512>, sum: Cells<Avx512>) -> Cells<Avx512> {
        Bfloat16Products::mul_add(self, a, b, sum)
    }
}

impl Multiply<f32> for Bfloat16Products {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let token = *self;
        panels.check(Avx512::LANES);
        // SAFETY: all that `Panels` describes is within the bounds.
        unsafe { by_register_tiles!(Avx512, token, token.simd(), panels, queue, token) }
    }
}

/// The cells of A and B hold four bytes, which in B are signed. Those of C hold an `i32`.
///
/// The instructions take an unsigned A. A signed one has 128 added, and each sum starts that much of B's column lower.
#[derive(Clone, Copy)]
pub(in crate::kernels) struct Quads<T> {
    pub token: T,
    pub is_a_signed: bool,
}

struct Shifted<'a, T: ByteProducts> {
    token: T,
    /// The bits of A that are flipped.
    flips: Cells<T::Simd>,
    first: &'a [Cells<T::Simd>; VECTORS],
}

impl<T: ByteProducts> Clone for Shifted<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ByteProducts> Copy for Shifted<'_, T> {}

impl<S: Simd, T: ByteProducts<Simd = S>> Arithmetic<S> for Shifted<'_, T> {
    #[inline(always)]
    fn mul_add(self, a: Cells<S>, b: Cells<S>, sum: Cells<S>) -> Cells<S> {
        self.token.dot(self.token.xor(a, self.flips), b, sum)
    }

    #[inline(always)]
    fn first(self, _: S, vector: usize) -> Cells<S> {
        self.first[vector]
    }

    #[inline(always)]
    fn add(self, x: Cells<S>, y: Cells<S>) -> Cells<S> {
        self.token.add(x, y)
    }
}

impl<T: ByteProducts> Multiply<f32> for Quads<T> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let (Self { token, is_a_signed }, s) = (*self, self.token.simd());
        panels.check(T::Simd::LANES);
        let (flips, first) = vectorized!(token, {
            let flips = s.splat(f32::from_bits(if is_a_signed { 0x8080_8080 } else { 0 }));
            let (zero, mut sums) = (s.constant(0.0), [s.constant(0.0); VECTORS]);
            let last = (panels.cols - 1) / T::Simd::LANES;
            for row in 0..if is_a_signed { panels.runs.len() * panels.run_len } else { 0 } {
                for (v, sum) in sums.iter_mut().enumerate().take(most_vectors::<f32>(T::Simd::REGISTERS)) {
                    // SAFETY: B has this row in whole vectors, whose last stands in for those missing.
                    *sum = token.dot(flips, unsafe { s.load(panels.b.at(row, v.min(last) * T::Simd::LANES)) }, *sum);
                }
            }
            for sum in &mut sums {
                *sum = token.sub(zero, *sum);
            }
            (flips, sums)
        });
        let arithmetic = Shifted { token, flips, first: &first };
        // SAFETY: all that `Panels` describes is within the bounds.
        unsafe { by_register_tiles!(T::Simd, token, s, panels, queue, arithmetic) }
    }
}
