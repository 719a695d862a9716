//! Exact products of bytes, on vectors whose cells each hold four bytes or one `i32`.

use std::arch::x86_64::*;

use super::avx2::F32x8;
use super::avx512::F32x16;
use super::{Avx2, Avx512, Simd, intrinsics};

type Cells<T> = <<T as ByteProducts>::Simd as Simd>::Vector;

/// A token for integer arithmetic on the bits of vectors. It wraps around, and never saturates.
pub(crate) trait ByteProducts: Copy + Send + Sync + 'static {
    type Simd: Simd<Cell = f32>;

    fn simd(self) -> Self::Simd;
    /// As [`Simd::enabled`].
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R;
    /// `sum` and the four products of the unsigned bytes of `a` with the signed ones of `b`.
    fn dot(self, a: Cells<Self>, b: Cells<Self>, sum: Cells<Self>) -> Cells<Self>;
    fn add(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
    fn sub(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
    fn xor(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
}

/// AVX-512 with its dot products of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Vnni(Avx512);

impl Vnni {
    pub fn detect() -> Option<&'static Self> {
        static TOKEN: std::sync::LazyLock<Option<Vnni>> = std::sync::LazyLock::new(|| {
            Avx512::detect().filter(|_| is_x86_feature_detected!("avx512vnni")).map(|&simd| Vnni(simd))
        });
        TOKEN.as_ref()
    }
}

/// Calls an intrinsic on the bits of vectors.
macro_rules! on_bits {
    (F32x8, $function:ident($($x:ident),*)) => { F32x8(_mm256_castsi256_ps($function($(_mm256_castps_si256($x.0)),*))) };
    (F32x16, $function:ident($($x:ident),*)) => { F32x16(_mm512_castsi512_ps($function($(_mm512_castps_si512($x.0)),*))) };
}

impl ByteProducts for Vnni {
    type Simd = Avx512;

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

    intrinsics! {
        fn dot(self, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_dpbusd_epi32(sum, a, b)) }
        fn add(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_add_epi32(x, y)) }
        fn sub(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_sub_epi32(x, y)) }
        fn xor(self, x: F32x16, y: F32x16) -> F32x16 { on_bits!(F32x16, _mm512_xor_si512(x, y)) }
    }
}

/// Without VNNI, the even and the odd bytes are widened in turn. `vpmaddubsw` would spare that, but it saturates.
macro_rules! by_widening {
    ($token:ident, $vector:ident, $bits:ident, $cells:ident, $add:ident, $sub:ident, $xor:ident, $and:ident,
        $splat:ident, $madd:ident, $left:ident, $right:ident, $signed_right:ident) => {
        impl ByteProducts for $token {
            type Simd = Self;

            #[inline(always)]
            fn simd(self) -> Self {
                self
            }

            #[inline(always)]
            fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
                Simd::enabled(self, code)
            }

            intrinsics! {
                fn dot(self, a: $vector, b: $vector, sum: $vector) -> $vector {{
                    let (a, b) = ($bits(a.0), $bits(b.0));
                    let even = $madd($and(a, $splat(0xff)), $signed_right::<8>($left::<8>(b)));
                    let odd = $madd($right::<8>(a), $signed_right::<8>(b));
                    $vector($cells($add($add($bits(sum.0), even), odd)))
                }}
                fn add(self, x: $vector, y: $vector) -> $vector { on_bits!($vector, $add(x, y)) }
                fn sub(self, x: $vector, y: $vector) -> $vector { on_bits!($vector, $sub(x, y)) }
                fn xor(self, x: $vector, y: $vector) -> $vector { on_bits!($vector, $xor(x, y)) }
            }
        }
    };
}

by_widening! {
    Avx2, F32x8, _mm256_castps_si256, _mm256_castsi256_ps, _mm256_add_epi32, _mm256_sub_epi32, _mm256_xor_si256,
    _mm256_and_si256, _mm256_set1_epi16, _mm256_madd_epi16, _mm256_slli_epi16, _mm256_srli_epi16, _mm256_srai_epi16
}

by_widening! {
    Avx512, F32x16, _mm512_castps_si512, _mm512_castsi512_ps, _mm512_add_epi32, _mm512_sub_epi32, _mm512_xor_si512,
    _mm512_and_si512, _mm512_set1_epi16, _mm512_madd_epi16, _mm512_slli_epi16, _mm512_srli_epi16, _mm512_srai_epi16
}
