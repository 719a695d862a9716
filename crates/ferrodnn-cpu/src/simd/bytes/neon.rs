//! Products of bytes with NEON's dot-product extension.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::ByteProducts;
use crate::simd::neon::F32x4;
use crate::simd::{Neon, Simd, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct NeonDot(Neon);

impl NeonDot {
    pub fn detect() -> Option<Self> {
        Neon::detect().filter(|_| is_aarch64_feature_detected!("dotprod")).map(|&simd| Self(simd))
    }
}

/// Calls an intrinsic on the bits of vectors.
macro_rules! on_bits {
    ($function:ident($($x:ident),*)) => { F32x4(vreinterpretq_f32_u32($function($(vreinterpretq_u32_f32($x.0)),*))) };
}

impl ByteProducts for NeonDot {
    type Simd = Neon;
    const MIXES_SIGNS: bool = false;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        self.0.enabled(code)
    }

    // The intrinsics are not stable in the oldest Rust that we support.
    #[inline(always)]
    fn dot<const IS_B_SIGNED: bool>(self, a: F32x4, b: F32x4, mut sum: F32x4) -> F32x4 {
        macro_rules! with {
            ($instruction:literal) => {
                // SAFETY: the token exists only after the extension was detected, and only these registers are touched.
                unsafe {
                    asm!(
                        ".arch_extension dotprod", concat!($instruction, " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
                        inout(vreg) sum.0, in(vreg) a.0, in(vreg) b.0, options(pure, nomem, nostack, preserves_flags)
                    )
                }
            };
        }
        if IS_B_SIGNED {
            with!("sdot")
        } else {
            with!("udot")
        }
        sum
    }

    intrinsics! {
        fn add(self, x: F32x4, y: F32x4) -> F32x4 { on_bits!(vaddq_u32(x, y)) }
        fn sub(self, x: F32x4, y: F32x4) -> F32x4 { on_bits!(vsubq_u32(x, y)) }
        fn xor(self, x: F32x4, y: F32x4) -> F32x4 { on_bits!(veorq_u32(x, y)) }
    }
}
