//! Four vectors that are worked on in turns.
//!
//! An elementary function is one long chain of dependent instructions, and a processor does not look far enough ahead to
//! overlap many of them by itself.

use std::ops::{Add, Div, Mul, Sub};

use super::math::Arithmetic;
use super::{Simd, Vector};

/// Of vectors, or of their masks.
#[derive(Clone, Copy)]
pub(crate) struct Four<V>(pub [V; 4]);

/// The arithmetic of [`Four`].
#[derive(Clone, Copy)]
pub(crate) struct InFours<S>(pub S);

/// `Four` of an expression of the index. A closure might not be inlined, and so not be compiled for the instruction set.
macro_rules! four {
    (|$i:ident| $body:expr) => { $crate::simd::four!($i, $body, 0 1 2 3) };
    ($i:ident, $body:expr, $($number:literal)*) => { $crate::simd::Four([$({ let $i: usize = $number; $body }),*]) };
}
pub(crate) use four;

impl<S: Simd> Arithmetic for InFours<S> {
    type Cell = S::Cell;
    type Vector = Four<S::Vector>;

    #[inline(always)]
    fn constant(self, value: f64) -> Self::Vector {
        Four([self.0.constant(value); 4])
    }

    #[inline(always)]
    fn each_lane(self, value: Self::Vector, function: impl Fn(S::Cell) -> S::Cell) -> Self::Vector {
        four!(|i| Arithmetic::each_lane(self.0, value.0[i], &function))
    }
}

macro_rules! on_each {
    ($result:ty: $($name:ident($($other:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self, $($other: Self),*) -> $result {
            four!(|i| self.0[i].$name($($other.0[i]),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<V: Vector> $operator for Four<V> {
            type Output = Self;
            on_each!(Self: $method(other));
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<V: Vector> Vector for Four<V> {
    type Mask = Four<V::Mask>;

    on_each!(Self: abs() power_of_two());
    on_each!(Self: mul_add(factor, term) min_or(other) max_or(other));
    on_each!(Self::Mask: lt(other) le(other) eq(other));

    #[inline(always)]
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self {
        four!(|i| V::select(mask.0[i], then.0[i], otherwise.0[i]))
    }
}
