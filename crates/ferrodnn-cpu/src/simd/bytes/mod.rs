//! Exact products of bytes, on vectors whose cells each hold four bytes or one `i32`.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod words;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::NeonDot;
#[cfg(target_arch = "x86_64")]
pub(crate) use {words::WordProducts, x86::Vnni};

use super::Simd;

type Cells<T> = <<T as ByteProducts>::Simd as Simd>::Vector;

/// A token for integer arithmetic on the bits of vectors. It wraps around, and never saturates.
pub(crate) trait ByteProducts: Copy + Send + Sync + 'static {
    type Simd: Simd<Cell = f32>;
    /// Whether a product takes a signed byte and an unsigned one, and not two of a kind.
    const MIXES_SIGNS: bool;

    fn simd(self) -> Self::Simd;
    /// As [`Simd::enabled`].
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R;
    /// `sum` and the four products of the bytes of `a` with those of `b`.
    fn dot<const IS_B_SIGNED: bool>(self, a: Cells<Self>, b: Cells<Self>, sum: Cells<Self>) -> Cells<Self>;
    fn add(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
    fn sub(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
    fn xor(self, x: Cells<Self>, y: Cells<Self>) -> Cells<Self>;
}
