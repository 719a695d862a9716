//! Vectors as short arrays, which compilers turn into whatever the processor has.

use std::array::from_fn;
use std::marker::PhantomData;

use ferrodnn_ir::{DataType, Scalar};
use half::{bf16, f16};

use super::{Cell, Shuffle, Simd, Vector};

const LANES: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Portable<E>(PhantomData<E>);

impl<E> Portable<E> {
    pub const TOKEN: Self = Self(PhantomData);
}

#[derive(Clone, Copy)]
pub(crate) struct Array<E>([E; LANES]);

impl<E: Cell> Array<E> {
    #[inline(always)]
    unsafe fn load<T>(from: *const T, count: usize, decode: impl Fn(T) -> E) -> Self {
        // SAFETY: the caller vouches for `count` elements.
        Self(from_fn(|i| if i < count { decode(unsafe { from.add(i).read_unaligned() }) } else { E::default() }))
    }

    #[inline(always)]
    unsafe fn store<T>(self, to: *mut T, count: usize, encode: impl Fn(E) -> T) {
        for (i, lane) in self.0.into_iter().enumerate().take(count) {
            // SAFETY: the caller vouches for `count` elements.
            unsafe { to.add(i).write_unaligned(encode(lane)) };
        }
    }

    #[inline(always)]
    fn zip<T>(self, other: Self, function: impl Fn(E, E) -> T) -> [T; LANES] {
        from_fn(|i| function(self.0[i], other.0[i]))
    }

    /// For functions whose result in `f64` rounds to the right one in `f32`.
    #[inline(always)]
    fn in_f64(self, function: impl Fn(f64) -> f64) -> Self {
        Self(self.0.map(|lane| E::from_f64(function(lane.to_f64()))))
    }
}

/// Rounds a double once, which the quick conversion from `f32` cannot.
#[inline(always)]
fn narrow<E: Cell>(value: E, data_type: DataType, from_f32: impl Fn(f32) -> u16) -> u16 {
    if E::IS_DOUBLE { Scalar::Float(value.to_f64()).encode(data_type) as u16 } else { from_f32(value.to_f64() as f32) }
}

impl<E: Cell> Simd for Portable<E> {
    type Cell = E;
    type Vector = Array<E>;
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;

    #[inline(never)]
    fn enabled<R>(self, code: impl FnOnce() -> R) -> R {
        code()
    }

    #[inline(always)]
    fn splat(self, value: E) -> Array<E> {
        Array([value; LANES])
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const E, count: usize) -> Array<E> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Array::load(from, count, |cell| cell) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut E, count: usize, value: Array<E>) {
        // SAFETY: the caller's promise is passed on.
        unsafe { value.store(to, count, |cell| cell) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const i8) -> Array<E> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Array::load(from, LANES, |byte| E::from_f64(byte.into())) }
    }

    #[inline(always)]
    unsafe fn load_nibbles(self, from: *const i32, place: usize) -> Array<E> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Array::load(from, LANES, |word| E::from_f64((word << (28 - 4 * place) >> 28).into())) }
    }

    #[inline(always)]
    unsafe fn load_half(self, from: *const u16, count: usize) -> Array<E> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Array::load(from, count, |bits| E::from_f64(f16::from_bits(bits).to_f64())) }
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, count: usize, value: Array<E>) {
        // SAFETY: the caller's promise is passed on.
        unsafe { value.store(to, count, |cell| narrow(cell, DataType::Half, |x| f16::from_f32(x).to_bits())) }
    }

    #[inline(always)]
    unsafe fn load_bfloat(self, from: *const u16, count: usize) -> Array<E> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Array::load(from, count, |bits| E::from_f64(f32::from_bits(u32::from(bits) << 16).into())) }
    }

    #[inline(always)]
    unsafe fn store_bfloat(self, to: *mut u16, count: usize, value: Array<E>) {
        // SAFETY: the caller's promise is passed on.
        unsafe { value.store(to, count, |cell| narrow(cell, DataType::BFloat16, |x| bf16::from_f32(x).to_bits())) }
    }
}

macro_rules! lanewise {
    ($($operator:ident::$method:ident),*) => {$(
        impl<E: Cell> std::ops::$operator for Array<E> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.zip(other, E::$method))
            }
        }
    )*};
}

lanewise!(Add::add, Sub::sub, Mul::mul, Div::div);

macro_rules! inlined {
    ($($method:item)*) => {$(#[inline(always)] $method)*};
}

impl<E: Cell> Vector for Array<E> {
    type Mask = [bool; LANES];

    inlined! {
        fn mul_add(self, factor: Self, term: Self) -> Self { self * factor + term }
        fn min_or(self, other: Self) -> Self { Self(self.zip(other, |a, b| if a < b { a } else { b })) }
        fn max_or(self, other: Self) -> Self { Self(self.zip(other, |a, b| if a > b { a } else { b })) }
        fn abs(self) -> Self { self.in_f64(f64::abs) }
        fn power_of_two(self) -> Self { self.in_f64(|power| f64::from_bits(((power as i32 + 1023) as u64) << 52)) }
        fn lt(self, other: Self) -> Self::Mask { self.zip(other, |a, b| a < b) }
        fn le(self, other: Self) -> Self::Mask { self.zip(other, |a, b| a <= b) }
        fn eq(self, other: Self) -> Self::Mask { self.zip(other, |a, b| a == b) }
        fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self {
            Self(from_fn(|i| if mask[i] { then.0[i] } else { otherwise.0[i] }))
        }
    }
}

impl<E: Cell> Shuffle for Array<E> {
    inlined! {
        fn permute(self, lanes: Self) -> Self { Self(lanes.0.map(|lane| self.0[lane.to_f64() as usize % LANES])) }
        fn interleave(self, other: Self) -> (Self, Self) {
            let ([a0, a1, a2, a3], [b0, b1, b2, b3]) = (self.0, other.0);
            (Self([a0, b0, a1, b1]), Self([a2, b2, a3, b3]))
        }
    }
}
