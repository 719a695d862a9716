//! Vectors, behind a token that proves the processor has them.
//!
//! Generic code is written against [`Simd`] and marked `#[inline(always)]`, so that it is compiled with the features of
//! the [`Simd::enabled`] call that it ends up in.

mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod bytes;
mod cell;
mod four;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::ops::{Add, Div, Mul, Sub};

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(crate) use amx::Amx;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use bytes::ByteProducts;
pub(crate) use {
    amx::{EmulatedAmx, TILE_SIDE, TileRegisters, TileShapes, TileUnit},
    cell::{Cell, CellFormat},
    four::{Four, InFours, four},
    portable::Portable,
};
#[cfg(target_arch = "x86_64")]
pub(crate) use {
    avx2::Avx2,
    avx512::{Avx512, Bfloat16Products},
    bytes::{Vnni, WordProducts},
};
#[cfg(target_arch = "aarch64")]
pub(crate) use {bytes::NeonDot, neon::Neon};

/// The most lanes in any vector.
pub(crate) const MOST_LANES: usize = 16;

/// An instruction set. Vectors come only from its methods, so holding one is the same proof as holding the token.
///
/// Loads and stores touch the first `count` lanes, from 1 to [`LANES`](Self::LANES), and loads zero the others. They are
/// unsafe because that many elements must be there; no alignment is needed.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    type Cell: Cell;
    type Vector: Vector + Shuffle;
    const LANES: usize;
    const REGISTERS: usize;

    /// Calls `code` from a function that is compiled for this instruction set.
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R;
    fn splat(self, value: Self::Cell) -> Self::Vector;

    unsafe fn load_first(self, from: *const Self::Cell, count: usize) -> Self::Vector;
    unsafe fn store_first(self, to: *mut Self::Cell, count: usize, value: Self::Vector);
    unsafe fn load_half(self, from: *const u16, count: usize) -> Self::Vector;
    unsafe fn store_half(self, to: *mut u16, count: usize, value: Self::Vector);
    unsafe fn load_bfloat(self, from: *const u16, count: usize) -> Self::Vector;
    unsafe fn store_bfloat(self, to: *mut u16, count: usize, value: Self::Vector);
    /// A whole vector of integers.
    unsafe fn load_bytes(self, from: *const i8) -> Self::Vector;
    /// The signed integers of four bits at one of the eight places in as many words as there are lanes.
    unsafe fn load_nibbles(self, from: *const i32, place: usize) -> Self::Vector;

    #[inline(always)]
    unsafe fn load(self, from: *const Self::Cell) -> Self::Vector {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.load_first(from, Self::LANES) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Cell, value: Self::Vector) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.store_first(to, Self::LANES, value) }
    }

    /// A store that passes the caches by. `to` must be aligned to a vector, and [`fence`] must follow before another
    /// thread reads it.
    #[inline(always)]
    unsafe fn stream(self, to: *mut Self::Cell, value: Self::Vector) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.store(to, value) }
    }

    #[inline(always)]
    fn constant(self, value: f64) -> Self::Vector {
        self.splat(Self::Cell::from_f64(value))
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self, value: Self::Vector) -> [Self::Cell; MOST_LANES] {
        let mut lanes = [Self::Cell::default(); MOST_LANES];
        // SAFETY: the array has room for any vector.
        unsafe { self.store(lanes.as_mut_ptr(), value) };
        lanes
    }

    /// In each lane, two `f32` values cut to bfloat16, as the bits of one.
    #[inline(always)]
    fn pair(self, low: Self::Vector, high: Self::Vector) -> Self::Vector {
        let (mut cells, high) = (self.lanes(low), self.lanes(high));
        for (cell, high) in cells.iter_mut().zip(high).take(Self::LANES) {
            *cell = Self::Cell::from_bits(cell.to_bits() >> 16 | high.to_bits() & 0xffff_0000);
        }
        // SAFETY: the array has room for any vector.
        unsafe { self.load(cells.as_ptr()) }
    }

    /// Transposes the square in the first [`LANES`](Self::LANES) vectors, by perfect shuffles.
    #[inline(always)]
    fn transpose(self, mut rows: [Self::Vector; MOST_LANES]) -> [Self::Vector; MOST_LANES] {
        for _ in 0..Self::LANES.ilog2() {
            let old = rows;
            for i in 0..Self::LANES / 2 {
                (rows[2 * i], rows[2 * i + 1]) = old[i].interleave(old[i + Self::LANES / 2]);
            }
        }
        rows
    }

    /// In lane `i`, the greatest lane of vector `i`. None may be NaN.
    #[inline(always)]
    fn greatest_of_each(self, mut rows: [Self::Vector; MOST_LANES]) -> Self::Vector {
        for half in (0..Self::LANES.ilog2()).rev().map(|bits| 1 << bits) {
            for i in 0..half {
                let (low, high) = rows[i].interleave(rows[i + half]);
                rows[i] = low.max_or(high);
            }
        }
        rows[0]
    }

    /// The lanes combined pairwise, in every lane.
    #[inline(always)]
    fn across(
        self,
        mut value: Self::Vector,
        combine: impl Fn(Self::Vector, Self::Vector) -> Self::Vector,
    ) -> Self::Vector {
        for _ in 0..Self::LANES.ilog2() {
            let (low, high) = value.interleave(value);
            value = combine(low, high);
        }
        value
    }
}

/// Lanewise arithmetic.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Mask: Copy;

    /// `self × factor + term`, fused where the processor can.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The lesser, or `other` if either is NaN.
    fn min_or(self, other: Self) -> Self;
    /// The greater, or `other` if either is NaN.
    fn max_or(self, other: Self) -> Self;
    fn abs(self) -> Self;
    /// `2^self`, for an integral value from −126 to 127.
    fn power_of_two(self) -> Self;
    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
}

/// Moving lanes.
pub(crate) trait Shuffle: Sized {
    /// The first halves of the two, lane by lane in turn, and the second halves.
    fn interleave(self, other: Self) -> (Self, Self);
    /// The lanes that the integral values in `lanes` name.
    fn permute(self, lanes: Self) -> Self;
}

/// Defines methods that are one expression of intrinsics, on a type whose values prove that the processor has them.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($parameter:tt)*) -> $result:ty { $body:expr })*) => {$(
        #[inline(always)]
        fn $name($($parameter)*) -> $result {
            // SAFETY: a token or a vector exists only after its instruction set was detected.
            unsafe { $body }
        }
    )*};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident: $($operator:ident::$method:ident = $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use {intrinsics, operators};

/// Starts to bring a line into the second-level cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    };
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
    let _ = address;
}

/// The same number, which the compiler can no longer trace. Given an index that it can, it steps a pointer of its own
/// through each row that shares it, and those additions take a sixth of a product's instructions.
#[inline(always)]
pub(crate) fn opaque(mut number: usize) -> usize {
    // SAFETY: there is no instruction.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags))
    };
    let _ = &mut number;
    number
}

/// Orders this thread's [streaming stores](Simd::stream) before whatever it does next.
#[inline]
pub(crate) fn fence() {
    // SAFETY: every x86-64 processor has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
