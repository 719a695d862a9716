//! Products of bytes on AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;

use super::ByteProducts;
use crate::simd::avx2::F32x8;
use crate::simd::avx512::F32x16;
use crate::simd::{Avx2, Avx512, Simd, intrinsics};

/// AVX-512 with its dot products of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Vnni(Avx512);

impl Vnni {
    pub fn detect() -> Option<Self> {
        Avx512::detect().filter(|_| is_x86_feature_detected!("avx512vnni")).map(|&simd| Self(simd))
    }
}

/// Calls an intrinsic on the bits of vectors.
macro_rules! on_bits {
    (F32x8, $function:ident($($x:ident),*)) => { F32x8(_mm256_castsi256_ps($function($(_mm256_castps_si256($x.0)),*))) };
    (F32x16, $function:ident($($x:ident),*)) => { F32x16(_mm512_castsi512_ps($function($(_mm512_castps_si512($x.0)),*))) };
}

impl ByteProducts for Vnni {
    type Simd = Avx512;
    const MIXES_SIGNS: bool = true;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn call<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: the token exists only after these features were detected.
        unsafe { call(code) }
    }

    #[inline(always)]
    fn dot<const IS_B_SIGNED: bool>(self, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        let (unsigned, signed) = if IS_B_SIGNED { (a, b) } else { (b, a) };
        // SAFETY: the token exists only after the instruction was detected.
        unsafe { on_bits!(F32x16, _mm512_dpbusd_epi32(sum, unsigned, signed)) }
    }

    intrinsics! {
        fn add(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_add_epi32(x, y)) }
        fn sub(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_sub_epi32(x, y)) }
        fn xor(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_xor_si512(x, y)) }
    }
}

/// An instruction set whose cells may hold two `i16` words.
pub(crate) trait WordProducts: Simd<Cell = f32> {
    /// The even or the odd bytes of each cell, as words.
    fn widen(self, bytes: Self::Vector, takes_odd: bool, is_signed: bool) -> Self::Vector;
    /// `sum` and the two products of the words of `a` with those of `b`.
    fn dot_words(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
    fn add_integers(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
}

macro_rules! word_products {
    ($token:ident, $vector:ident, $feature:literal, $class:ident, $bits:ident, $cells:ident, $add:ident, $left:ident,
        $right:ident, $signed_right:ident) => {
        impl WordProducts for $token {
            intrinsics! {
                fn widen(self, bytes: $vector, takes_odd: bool, is_signed: bool) -> $vector {{
                    let high = if takes_odd { $bits(bytes.0) } else { $left::<8>($bits(bytes.0)) };
                    $vector($cells(if is_signed { $signed_right::<8>(high) } else { $right::<8>(high) }))
                }}
                fn dot_words(self, a: $vector, b: $vector, sum: $vector) -> $vector {{
                    // Given intrinsics, the compiler reorders the additions of a tile until its sums no longer fit in registers.
                    #[target_feature(enable = $feature)]
                    #[inline]
                    fn in_order(a: $vector, b: $vector, mut sum: $vector) -> $vector {
                        // Without a type, a scratch register of AVX-512 gets a wrong name.
                        let mut _products = a.0;
                        // SAFETY: the instructions touch only their registers.
                        unsafe {
                            asm!(
                                "vpmaddwd {products}, {a}, {b}", "vpaddd {sum}, {sum}, {products}",
                                a = in($class) a.0, b = in($class) b.0, sum = inout($class) sum.0, products = out($class) _products,
                                options(nomem, nostack, preserves_flags)
                            );
                        }
                        sum
                    }
                    in_order(a, b, sum)
                }}
                fn add_integers(self, x: $vector, y: $vector) -> $vector { on_bits!($vector, $add(x, y)) }
            }
        }
    };
}

word_products! {
    Avx2, F32x8, "avx2", ymm_reg, _mm256_castps_si256, _mm256_castsi256_ps, _mm256_add_epi32, _mm256_slli_epi16,
    _mm256_srli_epi16, _mm256_srai_epi16
}

word_products! {
    Avx512, F32x16, "avx512f,avx512bw", zmm_reg, _mm512_castps_si512, _mm512_castsi512_ps, _mm512_add_epi32, _mm512_slli_epi16,
    _mm512_srli_epi16, _mm512_srai_epi16
}
