//! The transforms of Winograd's F(2×2, 3×3) on bytes, which takes 16 products for 4 outputs where the direct method takes 36.
//!
//! The polynomials are evaluated at 0, ±1 and ∞, and `G` is doubled to clear its halves. A point of the input is then a sum
//! of 4 bytes and one of the filter of at most 9, so words hold both. The outputs come out four times too large, and are
//! exact if an `i32` holds that, however the sums before them wrap around.

use super::Grid;
use crate::isa::Isa;

/// The even or the odd bytes of each cell, which make a cell of two words.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has the transforms"))]
pub(crate) struct Half {
    pub takes_odd: bool,
    pub is_signed: bool,
}

/// Each transforms `count` tiles, of this many vectors.
pub(crate) trait IntegerTransforms: Send + Sync {
    /// `Bᵀ`: 4 bytes to 4 words.
    fn input(&self, half: Half, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize);
    /// `2 G`: 3 bytes to 4 words.
    fn filter(&self, half: Half, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize);
    /// `Aᵀ / 2`: 4 integers to 2.
    fn output(&self, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize);
}

/// Those of an instruction set, if it has products of words.
pub(crate) fn integer_transforms(isa: Isa) -> Option<&'static dyn IntegerTransforms> {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => crate::simd::Avx2::detect().map(|token| token as _),
        #[cfg(target_arch = "x86_64")]
        _ if isa >= Isa::Avx512 => crate::simd::Avx512::detect().map(|token| token as _),
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Grid, Half, IntegerTransforms};
    use crate::kernels::vectorized;
    use crate::kernels::winograd::both_ways;
    use crate::simd::WordProducts;

    /// Widens a half of the bytes as it transforms them.
    macro_rules! of_bytes {
        ($s:ident, $half:ident, $transform:ident, $($argument:ident),*) => {{
            macro_rules! with {
                ($takes_odd:literal, $is_signed:literal) => {
                    vectorized!($s, both_ways(
                        $s,
                        $($argument,)*
                        #[inline(always)]
                        |bytes| $transform($s, widened($s, bytes, $takes_odd, $is_signed)),
                        #[inline(always)]
                        |words| $transform($s, words),
                    ))
                };
            }
            match ($half.takes_odd, $half.is_signed) {
                (false, false) => with!(false, false),
                (false, true) => with!(false, true),
                (true, false) => with!(true, false),
                (true, true) => with!(true, true),
            }
        }};
    }

    impl<S: WordProducts> IntegerTransforms for S {
        fn input(&self, half: Half, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize) {
            let s = *self;
            of_bytes!(s, half, input, from, to, count, vectors)
        }

        fn filter(&self, half: Half, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize) {
            let s = *self;
            of_bytes!(s, half, filter, from, to, count, vectors)
        }

        fn output(&self, from: Grid<f32>, to: Grid<f32>, count: usize, vectors: usize) {
            let s = *self;
            vectorized!(s, {
                both_ways(
                    s,
                    from,
                    to,
                    count,
                    vectors,
                    #[inline(always)]
                    |m| output(s, m),
                    #[inline(always)]
                    |m| {
                        let [upper, lower] = output(s, m);
                        [s.quarter(upper), s.quarter(lower)]
                    },
                )
            })
        }
    }

    #[inline(always)]
    fn widened<S: WordProducts, const N: usize>(
        s: S,
        mut cells: [S::Vector; N],
        takes_odd: bool,
        is_signed: bool,
    ) -> [S::Vector; N] {
        for vector in &mut cells {
            *vector = s.widen(*vector, takes_odd, is_signed);
        }
        cells
    }

    #[inline(always)]
    fn input<S: WordProducts>(s: S, d: [S::Vector; 4]) -> [S::Vector; 4] {
        [s.sub_words(d[0], d[2]), s.add_words(d[1], d[2]), s.sub_words(d[2], d[1]), s.sub_words(d[3], d[1])]
    }

    #[inline(always)]
    fn filter<S: WordProducts>(s: S, g: [S::Vector; 3]) -> [S::Vector; 4] {
        let even = s.add_words(g[0], g[2]);
        [s.add_words(g[0], g[0]), s.add_words(even, g[1]), s.sub_words(even, g[1]), s.add_words(g[2], g[2])]
    }

    #[inline(always)]
    fn output<S: WordProducts>(s: S, m: [S::Vector; 4]) -> [S::Vector; 2] {
        [s.add_integers(m[0], s.add_integers(m[1], m[2])), s.add_integers(s.sub_integers(m[1], m[2]), m[3])]
    }
}
