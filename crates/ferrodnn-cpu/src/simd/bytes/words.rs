//! Integer arithmetic on AVX2 and AVX-512, for processors that multiply bytes only by way of 16-bit words.

use std::arch::asm;
use std::arch::x86_64::*;

use super::x86::on_bits;
use crate::simd::avx2::F32x8;
use crate::simd::avx512::F32x16;
use crate::simd::{Avx2, Avx512, Simd, intrinsics};

/// An instruction set whose cells may hold four bytes, two `i16` words or an `i32`. Sums wrap around.
pub(crate) trait WordProducts: Simd<Cell = f32> {
    fn or(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
    fn xor(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;

    /// The magnitudes of signed bytes, as unsigned ones.
    fn byte_magnitudes(self, bytes: Self::Vector) -> Self::Vector;
    /// In each word, the two products of an unsigned byte and a signed one. Their sum saturates.
    fn multiply_bytes(self, unsigned: Self::Vector, signed: Self::Vector) -> Self::Vector;
    /// The even or the odd bytes of each cell, as words.
    fn widen(self, bytes: Self::Vector, takes_odd: bool, is_signed: bool) -> Self::Vector;

    /// −1 for each negative word, and 0 for the others.
    fn negative_words(self, words: Self::Vector) -> Self::Vector;
    fn add_words(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
    fn sub_words(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
    /// In each cell, the two products of the words of `a` with those of `b`.
    fn multiply_words(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `sum` and those products.
    fn dot_words(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;

    fn add_integers(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
    fn sub_integers(self, x: Self::Vector, y: Self::Vector) -> Self::Vector;
    /// A quarter of each integer, rounded down.
    fn quarter(self, x: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn splat_bytes(self, byte: u8) -> Self::Vector {
        self.splat(f32::from_ne_bytes([byte; 4]))
    }

    #[inline(always)]
    fn splat_words(self, [low, high]: [i16; 2]) -> Self::Vector {
        self.splat(f32::from_bits(u32::from(low as u16) | u32::from(high as u16) << 16))
    }

    /// The sum of the integers, in every lane.
    #[inline(always)]
    fn sum_integers(self, x: Self::Vector) -> Self::Vector {
        self.splat(f32::from_bits(self.lanes(x).iter().fold(0, |sum, lane| lane.to_bits().wrapping_add(sum))))
    }
}

macro_rules! word_products {
    ($token:ident, $vector:ident, $feature:literal, $class:ident, $bits:ident, $cells:ident,
        shifts: $left:ident, $right:ident, $signed_right:ident, $integers_right:ident;
        $($name:ident($($x:ident),*) = $intrinsic:ident),*) => {
        impl WordProducts for $token {
            intrinsics! {
                $(fn $name(self, $($x: $vector),*) -> $vector { on_bits!($vector, $intrinsic($($x),*)) })*
                fn widen(self, bytes: $vector, takes_odd: bool, is_signed: bool) -> $vector {{
                    let high = if takes_odd { $bits(bytes.0) } else { $left::<8>($bits(bytes.0)) };
                    $vector($cells(if is_signed { $signed_right::<8>(high) } else { $right::<8>(high) }))
                }}
                fn negative_words(self, words: $vector) -> $vector { $vector($cells($signed_right::<15>($bits(words.0)))) }
                fn quarter(self, x: $vector) -> $vector { $vector($cells($integers_right::<2>($bits(x.0)))) }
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
            }
        }
    };
}

word_products! {
    Avx2, F32x8, "avx2", ymm_reg, _mm256_castps_si256, _mm256_castsi256_ps,
    shifts: _mm256_slli_epi16, _mm256_srli_epi16, _mm256_srai_epi16, _mm256_srai_epi32;
    or(x, y) = _mm256_or_si256,
    xor(x, y) = _mm256_xor_si256,
    byte_magnitudes(bytes) = _mm256_abs_epi8,
    multiply_bytes(unsigned, signed) = _mm256_maddubs_epi16,
    add_words(x, y) = _mm256_add_epi16,
    sub_words(x, y) = _mm256_sub_epi16,
    multiply_words(a, b) = _mm256_madd_epi16,
    add_integers(x, y) = _mm256_add_epi32,
    sub_integers(x, y) = _mm256_sub_epi32
}

word_products! {
    Avx512, F32x16, "avx512f,avx512bw", zmm_reg, _mm512_castps_si512, _mm512_castsi512_ps,
    shifts: _mm512_slli_epi16, _mm512_srli_epi16, _mm512_srai_epi16, _mm512_srai_epi32;
    or(x, y) = _mm512_or_si512,
    xor(x, y) = _mm512_xor_si512,
    byte_magnitudes(bytes) = _mm512_abs_epi8,
    multiply_bytes(unsigned, signed) = _mm512_maddubs_epi16,
    add_words(x, y) = _mm512_add_epi16,
    sub_words(x, y) = _mm512_sub_epi16,
    multiply_words(a, b) = _mm512_madd_epi16,
    add_integers(x, y) = _mm512_add_epi32,
    sub_integers(x, y) = _mm512_sub_epi32
}
