//! The microkernel for quads of bytes, where vectors have dot products of them.

use super::{Arithmetic, Multiply, Panels, by_register_tiles, most_rows, most_vectors, next_tiles, register_tiles};
use crate::kernels::vectorized;
use crate::prefetch::PrefetchQueue;
use crate::simd::{ByteProducts, Simd};

type Cells<S> = <S as Simd>::Vector;

/// The most vectors in a panel.
const VECTORS: usize = 4;

/// The cells of A and B hold four bytes, and those of C an `i32`.
///
/// The instructions decide from B whether A is signed. An A of the other kind has its top bits flipped, which adds the value
/// of that bit, and each sum starts that much of B's column lower.
pub(in crate::kernels) struct Quads<T> {
    pub token: T,
    pub are_signed: [bool; 2],
}

#[derive(Clone, Copy)]
struct Shifted<'a, T, V, const IS_B_SIGNED: bool, const FLIPS: bool> {
    token: T,
    top_bits: V,
    first: &'a [V; VECTORS],
}

impl<S: Simd, T: ByteProducts<Simd = S>, const IS_B_SIGNED: bool, const FLIPS: bool> Arithmetic<S>
    for Shifted<'_, T, Cells<S>, IS_B_SIGNED, FLIPS>
{
    #[inline(always)]
    fn mul_add(self, a: Cells<S>, b: Cells<S>, sum: Cells<S>) -> Cells<S> {
        self.token.dot::<IS_B_SIGNED>(if FLIPS { self.token.xor(a, self.top_bits) } else { a }, b, sum)
    }

    #[inline(always)]
    fn first(self, s: S, vector: usize) -> Cells<S> {
        if FLIPS { self.first[vector] } else { s.constant(0.0) }
    }

    #[inline(always)]
    fn add(self, x: Cells<S>, y: Cells<S>) -> Cells<S> {
        self.token.add(x, y)
    }
}

impl<T: ByteProducts> Multiply<f32> for Quads<T> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let [is_a_signed, is_b_signed] = self.are_signed;
        match (is_b_signed, (is_a_signed != is_b_signed) != T::MIXES_SIGNS) {
            (true, false) => multiply::<T, true, false>(self.token, panels, queue),
            (true, true) => multiply::<T, true, true>(self.token, panels, queue),
            (false, false) => multiply::<T, false, false>(self.token, panels, queue),
            (false, true) => multiply::<T, false, true>(self.token, panels, queue),
        }
    }
}

fn multiply<T: ByteProducts, const IS_B_SIGNED: bool, const FLIPS: bool>(
    token: T,
    panels: &Panels<f32>,
    queue: &mut PrefetchQueue,
) {
    let s = token.simd();
    panels.check(T::Simd::LANES);
    let (top_bits, first) = vectorized!(token, {
        let top_bits = s.splat(f32::from_bits(0x8080_8080));
        let (zero, mut sums) = (s.constant(0.0), [s.constant(0.0); VECTORS]);
        let last = (panels.cols - 1) / T::Simd::LANES;
        for row in 0..if FLIPS { panels.runs.len() * panels.run_len } else { 0 } {
            for (v, sum) in sums.iter_mut().enumerate() {
                // SAFETY: B has this row in whole vectors, whose last stands in for those missing.
                let b = unsafe { s.load(panels.b.at(row, v.min(last) * T::Simd::LANES)) };
                *sum = token.dot::<IS_B_SIGNED>(top_bits, b, *sum);
            }
        }
        for sum in &mut sums {
            *sum = token.sub(zero, *sum);
        }
        (top_bits, sums)
    });
    let arithmetic = Shifted::<T, _, IS_B_SIGNED, FLIPS> { token, top_bits, first: &first };
    // SAFETY: all that `Panels` describes is within the bounds.
    unsafe { by_register_tiles!(T::Simd, token, s, panels, queue, arithmetic) }
}
