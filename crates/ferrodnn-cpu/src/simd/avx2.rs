//! AVX2, with FMA and F16C.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{MOST_LANES, Shuffle, Simd, Vector, intrinsics, operators};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<&'static Self> {
        let has_all =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        has_all.then_some(&Self(()))
    }

    intrinsics! {
        fn first(self, count: usize) -> __m256i {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
    }
}

/// There are no masked loads of 16-bit lanes.
#[inline(always)]
unsafe fn load_words(from: *const u16, count: usize) -> __m128i {
    let mut words = [0u16; 8];
    // SAFETY: the caller vouches for `count` words, which is at most 8; any bits are a vector.
    unsafe {
        from.cast::<u8>().copy_to_nonoverlapping(words.as_mut_ptr().cast(), 2 * count);
        transmute(words)
    }
}

#[inline(always)]
unsafe fn store_words(to: *mut u16, count: usize, words: __m128i) {
    // SAFETY: the caller vouches for `count` words, which is at most 8.
    unsafe { to.copy_from_nonoverlapping((&raw const words).cast(), count) }
}

impl Simd for Avx2 {
    type Cell = f32;
    type Vector = F32x8;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn call<R>(code: impl FnOnce() -> R) -> R {
            code()
        }
        // SAFETY: the token exists only after these features were detected.
        unsafe { call(code) }
    }

    intrinsics! { fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) } }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: masked lanes are not touched, and the caller vouches for the others.
        F32x8(unsafe { if count == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, self.first(count)) } })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize, value: F32x8) {
        // SAFETY: as for `load_first`.
        unsafe {
            if count == 8 { _mm256_storeu_ps(to, value.0) } else { _mm256_maskstore_ps(to, self.first(count), value.0) }
        }
    }

    #[inline(always)]
    unsafe fn load_half(self, from: *const u16, count: usize) -> F32x8 {
        // SAFETY: the caller vouches for the words.
        F32x8(unsafe { _mm256_cvtph_ps(load_words(from, count)) })
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, count: usize, value: F32x8) {
        // SAFETY: the caller vouches for the words.
        unsafe { store_words(to, count, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0)) }
    }

    #[inline(always)]
    unsafe fn load_bfloat(self, from: *const u16, count: usize) -> F32x8 {
        // SAFETY: the caller vouches for the words.
        F32x8(unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(load_words(from, count)))) })
    }

    #[inline(always)]
    unsafe fn store_bfloat(self, to: *mut u16, count: usize, value: F32x8) {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let bits = _mm256_castps_si256(F32x8::select(value.eq(value), value, self.splat(f32::NAN)).0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let high =
                _mm256_srli_epi32::<16>(_mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7fff)));
            store_words(to, count, _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256::<1>(high)));
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const i8) -> F32x8 {
        // SAFETY: the caller vouches for the bytes.
        F32x8(unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const i32, place: usize) -> F32x8 {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let raised = _mm256_sllv_epi32(_mm256_loadu_si256(from.cast()), _mm256_set1_epi32(28 - 4 * place as i32));
            F32x8(_mm256_cvtepi32_ps(_mm256_srai_epi32::<28>(raised)))
        }
    }

    // Shuffles within halves are the cheaper ones, so they come first.
    intrinsics! {
        fn greatest_of_each(self, rows: [F32x8; MOST_LANES]) -> F32x8 {{
            macro_rules! pair {
                ($a:expr, $b:expr) => {{
                    let (a, b) = ($a, $b);
                    _mm256_max_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b))
                }};
            }
            let low = pair!(pair!(rows[0].0, rows[2].0), pair!(rows[1].0, rows[3].0));
            let high = pair!(pair!(rows[4].0, rows[6].0), pair!(rows[5].0, rows[7].0));
            F32x8(_mm256_max_ps(_mm256_blend_ps::<0xf0>(low, high), _mm256_permute2f128_ps::<0x21>(low, high)))
        }}
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller vouches for the place, its alignment and the fence.
        unsafe { _mm256_stream_ps(to, value.0) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(super) __m256);

operators!(F32x8: Add::add = _mm256_add_ps, Sub::sub = _mm256_sub_ps, Mul::mul = _mm256_mul_ps, Div::div = _mm256_div_ps);

impl Vector for F32x8 {
    type Mask = __m256;

    intrinsics! {
        fn mul_add(self, factor: Self, term: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, term.0)) }
        fn min_or(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }
        fn max_or(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
        fn abs(self) -> Self { Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn lt(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0) }
        fn le(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0) }
        fn eq(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0) }
        fn select(mask: __m256, then: Self, otherwise: Self) -> Self { Self(_mm256_blendv_ps(otherwise.0, then.0, mask)) }
        fn power_of_two(self) -> Self {{
            let biased = _mm256_add_epi32(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(127));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased)))
        }}
    }
}

impl Shuffle for F32x8 {
    intrinsics! {
        fn permute(self, lanes: Self) -> Self { Self(_mm256_permutevar8x32_ps(self.0, _mm256_cvtps_epi32(lanes.0))) }
        fn interleave(self, other: Self) -> (Self, Self) {{
            let (low, high) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        }}
    }
}
