//! The exponential of attention's softmax, and the constants that it shares with compiled scalar code.

use std::f64::consts::{LN_2, LOG2_E};

use super::{Cell, Simd, Vector};

/// The leading bits of ln 2, whose product with an exponent is exact.
pub(crate) const LN_2_HIGH: f64 = 355.0 / 512.0;
/// Adding this to an `f32` leaves no room for a fraction.
pub(crate) const ROUNDER: f64 = 1.5 * 8_388_608.0;
/// A minimax fit of `(exp x − 1 − x) / x²` for `|x| ≤ ½ ln 2`, the highest coefficient first.
pub(crate) const EXP_M1_FIT: [f64; 5] = [0.0013882532, 0.008366523, 0.0416672, 0.16666543, 0.49999997];

/// What the exponential needs besides its argument: that of an instruction set's vectors, or of [several](super::InFours).
pub(crate) trait Arithmetic: Copy {
    type Cell: Cell;
    type Vector: Vector;

    fn constant(self, value: f64) -> Self::Vector;
    /// A scalar function of each lane.
    fn each_lane(self, value: Self::Vector, function: impl Fn(Self::Cell) -> Self::Cell) -> Self::Vector;
}

impl<S: Simd> Arithmetic for S {
    type Cell = S::Cell;
    type Vector = S::Vector;

    #[inline(always)]
    fn constant(self, value: f64) -> S::Vector {
        Simd::constant(self, value)
    }

    #[inline(always)]
    fn each_lane(self, value: S::Vector, function: impl Fn(S::Cell) -> S::Cell) -> S::Vector {
        let mut lanes = self.lanes(value);
        lanes[..S::LANES].iter_mut().for_each(|lane| *lane = function(*lane));
        // SAFETY: the array has room for any vector.
        unsafe { self.load(lanes.as_ptr()) }
    }
}

/// `exp(x)`, but 0 where that is under 2⁻¹⁰⁰: products with subnormal numbers are slow on many processors.
#[inline(always)]
pub(crate) fn flushed_exp<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (least, two) = (s.constant(-69.0), s.constant(2.0));
    let value = if S::Cell::IS_DOUBLE {
        s.each_lane(x, |x| S::Cell::from_f64(x.to_f64().exp()))
    } else {
        // With x = n ln 2 + r, half of 2ⁿ is always normal, and doubling overflows where it should.
        let x = s.constant(88.9).min_or(least.max_or(x));
        let power = x.mul_add(s.constant(LOG2_E), s.constant(ROUNDER)) - s.constant(ROUNDER);
        let rest = power.mul_add(s.constant(LN_2_HIGH - LN_2), power.mul_add(s.constant(-LN_2_HIGH), x));
        let mut fit = s.constant(EXP_M1_FIT[0]);
        for &coefficient in &EXP_M1_FIT[1..] {
            fit = fit.mul_add(rest, s.constant(coefficient));
        }
        fit.mul_add(rest * rest, rest).mul_add(two, two) * (power - s.constant(1.0)).power_of_two()
    };
    S::Vector::select(x.lt(least), s.constant(0.0), value)
}
