//! The microkernel for pairs of bfloat16, on AVX-512.

use super::{Arithmetic, Multiply, Panels, by_register_tiles, most_rows, most_vectors, next_tiles, register_tiles};
use crate::kernels::vectorized;
use crate::prefetch::PrefetchQueue;
use crate::simd::{Avx512, Bfloat16Products, Simd};

type Cells = <Avx512 as Simd>::Vector;

impl Arithmetic<Avx512> for Bfloat16Products {
    #[inline(always)]
    fn mul_add(self, a: Cells, b: Cells, sum: Cells) -> Cells {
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
