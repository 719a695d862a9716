//! Arm's NEON, which every 64-bit processor of an operating system has.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{MOST_LANES, Shuffle, Simd, Vector, intrinsics, operators};

const LANES: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<&'static Self> {
        is_aarch64_feature_detected!("neon").then_some(&Self(()))
    }
}

/// There are no masked loads, and a copy of a length that is not constant would be a call.
#[inline(always)]
unsafe fn load_lanes<T: Copy + Default>(from: *const T, count: usize) -> [T; LANES] {
    // SAFETY: the caller vouches for `count` elements.
    unsafe {
        match count {
            LANES => from.cast::<[T; LANES]>().read_unaligned(),
            _ => std::array::from_fn(|i| if i < count { from.add(i).read_unaligned() } else { T::default() }),
        }
    }
}

#[inline(always)]
unsafe fn store_lanes<T: Copy>(to: *mut T, count: usize, lanes: [T; LANES]) {
    // SAFETY: the caller vouches for `count` elements.
    unsafe {
        match count {
            LANES => to.cast::<[T; LANES]>().write_unaligned(lanes),
            _ => (0..LANES - 1).filter(|&i| i < count).for_each(|i| to.add(i).write_unaligned(lanes[i])),
        }
    }
}

#[inline(always)]
unsafe fn load_words(from: *const u16, count: usize) -> uint16x4_t {
    // SAFETY: the caller vouches for the words, and the array has a vector's.
    unsafe { vld1_u16(load_lanes(from, count).as_ptr()) }
}

#[inline(always)]
unsafe fn store_words(to: *mut u16, count: usize, words: uint16x4_t) {
    // SAFETY: the caller vouches for the words, and any bits are four of them.
    unsafe { store_lanes(to, count, std::mem::transmute::<uint16x4_t, [u16; LANES]>(words)) }
}

impl Simd for Neon {
    type Cell = f32;
    type Vector = F32x4;
    const LANES: usize = LANES;
    const REGISTERS: usize = 32;

    #[inline(never)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
        fn greatest_of_each(self, rows: [F32x4; MOST_LANES]) -> F32x4 {
            F32x4(vpmaxq_f32(vpmaxq_f32(rows[0].0, rows[1].0), vpmaxq_f32(rows[2].0, rows[3].0)))
        }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> F32x4 {
        // SAFETY: the caller vouches for the cells, and the array has a vector's.
        F32x4(unsafe { vld1q_f32(load_lanes(from, count).as_ptr()) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize, value: F32x4) {
        // SAFETY: the caller vouches for the cells, and any bits are four of them.
        unsafe { store_lanes(to, count, std::mem::transmute::<float32x4_t, [f32; LANES]>(value.0)) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const i8) -> F32x4 {
        // SAFETY: the caller vouches for the bytes.
        unsafe {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            F32x4(vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes)))))
        }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const i32, place: usize) -> F32x4 {
        // SAFETY: the caller vouches for the words.
        F32x4(unsafe {
            vcvtq_f32_s32(vshrq_n_s32::<28>(vshlq_s32(vld1q_s32(from), vdupq_n_s32(28 - 4 * place as i32))))
        })
    }

    // The intrinsics for halves are not stable in the oldest Rust that we support.
    #[inline(always)]
    unsafe fn load_half(self, from: *const u16, count: usize) -> F32x4 {
        let wide;
        // SAFETY: the caller vouches for the words, and the instruction touches only its registers.
        unsafe {
            let words = load_words(from, count);
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) words, options(pure, nomem, nostack));
        }
        F32x4(wide)
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, count: usize, value: F32x4) {
        // SAFETY: as for `load_half`.
        unsafe {
            let words;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) words, in(vreg) value.0, options(pure, nomem, nostack));
            store_words(to, count, words);
        }
    }

    #[inline(always)]
    unsafe fn load_bfloat(self, from: *const u16, count: usize) -> F32x4 {
        // SAFETY: the caller vouches for the words.
        F32x4(unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(load_words(from, count))) })
    }

    #[inline(always)]
    unsafe fn store_bfloat(self, to: *mut u16, count: usize, value: F32x4) {
        // SAFETY: the caller vouches for the words.
        unsafe {
            let bits = vreinterpretq_u32_f32(F32x4::select(value.eq(value), value, self.splat(f32::NAN)).0);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            store_words(to, count, vaddhn_u32(vaddq_u32(bits, odd), vdupq_n_u32(0x7fff)));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32x4(pub(super) float32x4_t);

operators!(F32x4: Add::add = vaddq_f32, Sub::sub = vsubq_f32, Mul::mul = vmulq_f32, Div::div = vdivq_f32);

impl Vector for F32x4 {
    type Mask = uint32x4_t;

    // Neither of Arm's two kinds of minimum gives `other` for every NaN.
    #[inline(always)]
    fn min_or(self, other: Self) -> Self {
        Self::select(self.lt(other), self, other)
    }

    #[inline(always)]
    fn max_or(self, other: Self) -> Self {
        Self::select(other.lt(self), self, other)
    }

    intrinsics! {
        fn mul_add(self, factor: Self, term: Self) -> Self { Self(vfmaq_f32(term.0, self.0, factor.0)) }
        fn abs(self) -> Self { Self(vabsq_f32(self.0)) }
        fn lt(self, other: Self) -> uint32x4_t { vcltq_f32(self.0, other.0) }
        fn le(self, other: Self) -> uint32x4_t { vcleq_f32(self.0, other.0) }
        fn eq(self, other: Self) -> uint32x4_t { vceqq_f32(self.0, other.0) }
        fn select(mask: uint32x4_t, then: Self, otherwise: Self) -> Self { Self(vbslq_f32(mask, then.0, otherwise.0)) }
        fn power_of_two(self) -> Self {
            Self(vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(vcvtq_s32_f32(self.0), vdupq_n_s32(127)))))
        }
    }
}

impl Shuffle for F32x4 {
    intrinsics! {
        fn interleave(self, other: Self) -> (Self, Self) {
            (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)))
        }
        // The table is looked up by bytes, and lane `n` has those from `4n` on.
        fn permute(self, lanes: Self) -> Self {{
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), vcvtq_u32_f32(lanes.0), 0x0404_0404);
            Self(vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(self.0), vreinterpretq_u8_u32(bytes))))
        }}
    }
}
