//! AVX-512, with or without its bfloat16 products.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Shuffle, Simd, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

/// Kernels that multiply pairs run under this token; all others are those of [`Avx512`].
#[derive(Clone, Copy)]
pub(crate) struct Bfloat16Products(());

impl Avx512 {
    pub fn detect() -> Option<&'static Self> {
        let has_all = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        has_all.then_some(&Self(()))
    }
}

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Simd for Avx512 {
    type Cell = f32;
    type Vector = F32x16;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn call<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: the token exists only after these features were detected.
        unsafe { call(code) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
        fn pair(self, low: F32x16, high: F32x16) -> F32x16 {{
            let low = _mm512_srli_epi32::<16>(_mm512_castps_si512(low.0));
            F32x16(_mm512_castsi512_ps(_mm512_mask_blend_epi16(0xaaaa_aaaa, low, _mm512_castps_si512(high.0))))
        }}
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: masked lanes are not touched, and the caller vouches for the others.
        F32x16(unsafe { _mm512_maskz_loadu_ps(first(count), from) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize, value: F32x16) {
        // SAFETY: as for `load_first`.
        unsafe { _mm512_mask_storeu_ps(to, first(count), value.0) }
    }

    #[inline(always)]
    unsafe fn load_half(self, from: *const u16, count: usize) -> F32x16 {
        // SAFETY: as for `load_first`.
        F32x16(unsafe { _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first(count), from.cast())) })
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, count: usize, value: F32x16) {
        // SAFETY: as for `load_first`.
        unsafe {
            _mm256_mask_storeu_epi16(to.cast(), first(count), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0))
        }
    }

    #[inline(always)]
    unsafe fn load_bfloat(self, from: *const u16, count: usize) -> F32x16 {
        // SAFETY: as for `load_first`.
        unsafe {
            let wide = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first(count), from.cast()));
            F32x16(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(wide)))
        }
    }

    #[inline(always)]
    unsafe fn store_bfloat(self, to: *mut u16, count: usize, value: F32x16) {
        // SAFETY: as for `load_first`.
        unsafe {
            // The processor's own conversion would flush subnormals.
            let bits = _mm512_castps_si512(value.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(_mm512_add_epi32(bits, odd), _mm512_set1_epi32(0x7fff));
            let high = _mm512_mask_srli_epi32::<16>(_mm512_set1_epi32(0x7fc0), value.eq(value), rounded);
            _mm256_mask_storeu_epi16(to.cast(), first(count), _mm512_cvtepi32_epi16(high));
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const i8) -> F32x16 {
        // SAFETY: the caller vouches for the bytes.
        F32x16(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const i32, place: usize) -> F32x16 {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let lowered = _mm512_srlv_epi32(_mm512_loadu_si512(from.cast()), _mm512_set1_epi32(4 * place as i32));
            // A permutation looks at the low four bits alone.
            let values = _mm512_setr_ps(0., 1., 2., 3., 4., 5., 6., 7., -8., -7., -6., -5., -4., -3., -2., -1.);
            F32x16(_mm512_permutexvar_ps(lowered, values))
        }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: F32x16) {
        // SAFETY: the caller vouches for the place, its alignment and the fence.
        unsafe { _mm512_stream_ps(to, value.0) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub(super) __m512);

operators!(F32x16: Add::add = _mm512_add_ps, Sub::sub = _mm512_sub_ps, Mul::mul = _mm512_mul_ps, Div::div = _mm512_div_ps);

const INTERLEAVED: [[i32; 16]; 2] = [
    [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23],
    [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31],
];

impl Vector for F32x16 {
    type Mask = __mmask16;

    intrinsics! {
        fn mul_add(self, factor: Self, term: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, term.0)) }
        fn min_or(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }
        fn max_or(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }
        fn power_of_two(self) -> Self { Self(_mm512_scalef_ps(_mm512_set1_ps(1.0), self.0)) }
        fn lt(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn le(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0) }
        fn eq(self, other: Self) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __mmask16, then: Self, otherwise: Self) -> Self { Self(_mm512_mask_blend_ps(mask, otherwise.0, then.0)) }
    }
}

impl Shuffle for F32x16 {
    intrinsics! {
        fn permute(self, lanes: Self) -> Self { Self(_mm512_permutexvar_ps(_mm512_cvtps_epi32(lanes.0), self.0)) }
        fn interleave(self, other: Self) -> (Self, Self) {{
            let [low, high] = transmute::<[[i32; 16]; 2], [__m512i; 2]>(INTERLEAVED);
            (Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
        }}
    }
}

impl Bfloat16Products {
    pub fn detect() -> Option<&'static Self> {
        (Avx512::detect().is_some() && is_x86_feature_detected!("avx512bf16")).then_some(&Self(()))
    }

    pub fn simd(self) -> Avx512 {
        Avx512(())
    }

    /// As [`Simd::enabled`].
    #[inline(always)]
    pub fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        #[inline(never)]
        fn call<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: the token exists only after these features were detected.
        unsafe { call(code) }
    }

    /// `sum + a × b`, where each cell of `a` and `b` holds two bfloat16 values.
    #[inline(always)]
    pub fn mul_add(self, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        // SAFETY: the token exists only after the instruction was detected, and any bits are a vector of pairs.
        F32x16(unsafe {
            _mm512_dpbf16_ps(sum.0, transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0))
        })
    }
}
