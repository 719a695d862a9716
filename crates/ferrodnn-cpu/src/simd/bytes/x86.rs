//! Dot products of bytes on AVX-512.

use std::arch::x86_64::*;

use super::ByteProducts;
use crate::simd::avx512::F32x16;
use crate::simd::{Avx512, intrinsics};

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

pub(super) use on_bits;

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
