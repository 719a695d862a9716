//! Elementary functions of vectors.
//!
//! In `f32`, each stays within the relative error that [`error_bound`] gives wherever the result is a normal number, and
//! takes NaN, infinities and zeros as the standard library does. In `f64` the standard library does the work.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

use ferrodnn_ir::{Scalar, Unary};

use super::{Cell, Simd, Vector};

/// What the functions need besides their argument: that of an instruction set's vectors, or of [several](super::InFours).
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

/// The greatest relative error of a function in `f32`, in units of 2⁻²³.
#[cfg(test)]
pub(crate) fn error_bound(function: Unary) -> f64 {
    match function {
        Unary::Not | Unary::Neg | Unary::Abs | Unary::Ceil | Unary::Floor => 0.0,
        Unary::Sqrt | Unary::Rsqrt | Unary::Sin | Unary::Tan | Unary::Exp | Unary::Exp2 => 1.0,
        Unary::ExpM1 | Unary::Log | Unary::Sigmoid | Unary::Tanh | Unary::Erf => 2.0,
        Unary::Log1p => 3.0,
    }
}

/// Any function of the vocabulary; booleans are 0 and 1.
#[inline(always)]
pub(crate) fn unary<S: Arithmetic>(s: S, function: Unary, x: S::Vector) -> S::Vector {
    let one = s.constant(1.0);
    match function {
        Unary::Not => one - x,
        Unary::Neg => x.flip_sign(s.constant(-0.0)),
        Unary::Abs => x.abs(),
        Unary::Ceil => x.ceil(),
        Unary::Floor => x.floor(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => one / x.sqrt(),
        Unary::Exp => exp(s, x),
        Unary::Sigmoid => one / (one + exp(s, s.constant(0.0) - x)),
        Unary::Sin | Unary::Tan => by_library(s, function, x),
        _ if S::Cell::IS_DOUBLE => by_library(s, function, x),
        Unary::Exp2 => {
            let x = clamp(s, x, -151.0, 129.0);
            let power = x.round();
            (one + exp_m1_near_zero(s, (x - power) * s.constant(LN_2))).scale(power)
        }
        Unary::ExpM1 => S::Vector::select(x.lt(s.constant(20.0)), exp_m1(s, clamp(s, x, -20.0, 20.0)), exp(s, x)),
        Unary::Log => log(s, x),
        Unary::Log1p => {
            // The quotient undoes the rounding of the sum.
            let sum = one + x;
            let corrected = log(s, sum) * (x / (sum - one)).min_or(s.constant(2.0));
            S::Vector::select(sum.eq(one), x, corrected)
        }
        Unary::Tanh => {
            let grown = exp_m1(s, s.constant(20.0).min_or(x.abs() * s.constant(2.0)));
            (grown / (grown + s.constant(2.0))).flip_sign(x)
        }
        Unary::Erf => {
            // A minimax fit of ln(erfc x) / x on [0, 4]; erf rounds to 1 beyond.
            const FIT: [f64; 9] = [
                9.255818e-6,
                -1.1763711e-4,
                6.328213e-4,
                -1.6669974e-3,
                1.6036395e-4,
                0.019153083,
                -0.10277784,
                -0.6366194,
                -std::f64::consts::FRAC_2_SQRT_PI,
            ];
            let size = s.constant(4.0).min_or(x.abs());
            exp_m1(s, size * polynomial(s, size, FIT)).abs().flip_sign(x)
        }
    }
}

#[inline(always)]
fn exp<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    if S::Cell::IS_DOUBLE {
        return by_library(s, Unary::Exp, x);
    }
    let (power, rest) = split_at_powers_of_two(s, clamp(s, x, -110.0, 90.0));
    (s.constant(1.0) + exp_m1_near_zero(s, rest)).scale(power)
}

/// `exp(x)`, but 0 where that is under 2⁻¹⁰⁰: products with subnormal numbers are slow on many processors.
#[inline(always)]
pub(crate) fn flushed_exp<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let value = if S::Cell::IS_DOUBLE {
        exp(s, x)
    } else {
        // Half the power is always normal, and doubling overflows where it should.
        let (power, rest) = split_at_powers_of_two(s, clamp(s, x, -69.0, 88.9));
        exp_m1_near_zero(s, rest).mul_add(s.constant(2.0), s.constant(2.0)) * (power - s.constant(1.0)).power_of_two()
    };
    S::Vector::select(x.lt(s.constant(-69.0)), s.constant(0.0), value)
}

#[inline(always)]
fn by_library<S: Arithmetic>(s: S, function: Unary, x: S::Vector) -> S::Vector {
    s.each_lane(x, |x| S::Cell::from_f64(function.apply(Scalar::Float(x.to_f64())).as_f64()))
}

/// Keeps NaN.
#[inline(always)]
fn clamp<S: Arithmetic>(s: S, x: S::Vector, least: f64, greatest: f64) -> S::Vector {
    s.constant(greatest).min_or(s.constant(least).max_or(x))
}

/// The highest coefficient comes first.
#[inline(always)]
fn polynomial<S: Arithmetic, const N: usize>(s: S, x: S::Vector, coefficients: [f64; N]) -> S::Vector {
    let mut sum = s.constant(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, s.constant(coefficient));
    }
    sum
}

/// The leading bits of ln 2, whose product with an exponent is exact.
pub(crate) const LN_2_HIGH: f64 = 355.0 / 512.0;
/// Adding this to an `f32` leaves no room for a fraction.
pub(crate) const ROUNDER: f64 = 1.5 * 8_388_608.0;
/// A minimax fit of `(exp x − 1 − x) / x²` for `|x| ≤ ½ ln 2`, the highest coefficient first.
pub(crate) const EXP_M1_FIT: [f64; 5] = [0.0013882532, 0.008366523, 0.0416672, 0.16666543, 0.49999997];

/// `(n, r)` with `x = n ln 2 + r` and `|r| ≤ ½ ln 2`.
#[inline(always)]
fn split_at_powers_of_two<S: Arithmetic>(s: S, x: S::Vector) -> (S::Vector, S::Vector) {
    // Adding this leaves no room for a fraction.
    let rounder = s.constant(1.5 * 8_388_608.0);
    let power = x.mul_add(s.constant(LOG2_E), rounder) - rounder;
    (power, power.mul_add(s.constant(LN_2_HIGH - LN_2), power.mul_add(s.constant(-LN_2_HIGH), x)))
}

/// A minimax fit for `|x| ≤ ½ ln 2`.
#[inline(always)]
fn exp_m1_near_zero<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    polynomial(s, x, [0.0013882532, 0.008366523, 0.0416672, 0.16666543, 0.49999997]).mul_add(x * x, x)
}

/// For `|x| ≤ 20`.
#[inline(always)]
fn exp_m1<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (power, rest) = split_at_powers_of_two(s, x);
    let scale = power.power_of_two();
    exp_m1_near_zero(s, rest).mul_add(scale, scale - s.constant(1.0))
}

#[inline(always)]
fn log<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (zero, one) = (s.constant(0.0), s.constant(1.0));
    let lift = S::Vector::select(x.lt(s.constant(f32::MIN_POSITIVE.into())), s.constant(24.0), zero);
    let normal = x.scale(lift);
    let power = normal.exponent();
    let power = S::Vector::select(normal.scale(zero - power).lt(s.constant(SQRT_2)), power, power + one);
    // With m = x / 2ⁿ near 1, ln m = 2 atanh t for t = (m − 1) / (m + 1).
    let excess = normal.scale(zero - power) - one;
    let t = excess / (excess + s.constant(2.0));
    let tail = polynomial(s, t * t, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]).mul_add(t * t, zero - excess);
    let power = power - lift;
    let finite =
        power.mul_add(s.constant(LN_2_HIGH), power.mul_add(s.constant(LN_2 - LN_2_HIGH), t.mul_add(tail, excess)));

    let not_positive = S::Vector::select(x.eq(zero), s.constant(f64::NEG_INFINITY), s.constant(f64::NAN));
    S::Vector::select(zero.lt(x), S::Vector::select(x.lt(s.constant(f64::INFINITY)), finite, x), not_positive)
}
