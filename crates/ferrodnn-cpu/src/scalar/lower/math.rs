//! Elementary functions.
//!
//! In `f32`, each stays within the relative error that [`error_bound`] gives wherever the result is a normal number, and
//! takes NaN, infinities and zeros as the standard library does. In `f64` the standard library does the work.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

use ferrodnn_ir::Unary as Function;

use super::builder::Value;
use crate::scalar::program::{Binary, Call, Lane, Unary};
use crate::simd::math::{EXP_M1_FIT, LN_2_HIGH, ROUNDER};

/// The greatest relative error of a function in `f32`, in units of 2⁻²³.
#[cfg(test)]
pub(in crate::scalar) fn error_bound(function: Function) -> f64 {
    use Function::*;
    match function {
        Not | Neg | Abs | Ceil | Floor | Round => 0.0,
        Sqrt | Rsqrt | Sin | Cos | Tan | Exp | Exp2 => 1.0,
        ExpM1 | Log | Sigmoid | Tanh | Erf => 2.0,
        Log1p => 3.0,
    }
}

/// A function of floats.
pub(super) fn apply(function: Function, x: Value) -> Value {
    match function {
        Function::Not => unreachable!("it takes a boolean"),
        Function::Neg => x ^ -0.0,
        Function::Abs => x.abs(),
        Function::Ceil => x.unary(Unary::Ceil),
        Function::Floor => x.unary(Unary::Floor),
        Function::Round => x.unary(Unary::Round),
        Function::Sqrt => x.unary(Unary::Sqrt),
        Function::Rsqrt => 1.0 / x.unary(Unary::Sqrt),
        _ if x.lane == Lane::F64 => x.call(Call::Function(function), x),
        Function::Sin | Function::Cos | Function::Tan => {
            let (quadrant, rest) = split_at_quadrants(x.abs().convert(Lane::F64));
            let square = rest * rest;
            let sine = rest * polynomial(square, &[1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0]);
            let cosine = polynomial(square, &[-1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
            let is_even = (quadrant & 1).eq(0);
            let (value, sign) = match function {
                Function::Sin => (is_even.select(sine, cosine), quadrant << 30),
                Function::Cos => (is_even.select(cosine, sine), (quadrant + 1) << 30),
                _ => (is_even.select(sine, cosine) / is_even.select(cosine, sine), quadrant << 31),
            };
            let value = value.convert(Lane::F32).flip_sign(sign.seen_as(Lane::F32));
            if function == Function::Cos { value } else { value.flip_sign(x) }
        }
        Function::Exp => exp(x),
        Function::Sigmoid => sigmoid(x),
        Function::Exp2 => {
            let x = x.at_least(-151.0).at_most(129.0);
            let rounded = x + ROUNDER;
            scale(exp_m1_near_zero((x - (rounded - ROUNDER)) * LN_2) + 1.0, rounded)
        }
        Function::ExpM1 => {
            let small = x.eq(0.0).select(x, exp_m1(x.at_least(-20.0).at_most(20.0)));
            x.lt(20.0).select(small, exp(x))
        }
        Function::Log => log(x),
        Function::Log1p => {
            // The quotient undoes the rounding of the sum.
            let sum = x + 1.0;
            sum.eq(1.0).select(x, log(sum) * (x / (sum - 1.0)).binary(Binary::MinOrSecond, 2.0))
        }
        Function::Tanh => {
            let grown = exp_m1((x.abs() * 2.0).at_most(20.0));
            (grown / (grown + 2.0)).flip_sign(x)
        }
        Function::Erf => {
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
                -FRAC_2_SQRT_PI,
            ];
            let size = x.abs().at_most(4.0);
            exp_m1(size * polynomial(size, &FIT)).abs().flip_sign(x)
        }
    }
}

/// C's `fmod`. In `f32` it is a long division in doubles, with digits so short that every step is exact.
pub(super) fn remainder<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    /// A digit times the divisor's 24 bits fits a double, and ten digits span the 277 binades of `f32`.
    const DIGIT_BITS: i32 = 28;
    if x.lane == Lane::F64 {
        return x.call(Call::OfFloats(ferrodnn_ir::Binary::Rem), y);
    }
    let divisor = y.abs().convert(Lane::F64);
    let inverse = 1.0 / divisor;
    // A digit is rounded to the nearest, so what is left may be negative.
    let rest = (0..10).rev().fold(x.abs().convert(Lane::F64), |rest, place| {
        let weight = 2_f64.powi(DIGIT_BITS * place);
        (rest * (inverse * weight.recip())).unary(Unary::Round).mul_add(divisor * -weight, rest)
    });
    let result = rest.lt(0.0).select(rest + divisor, rest).convert(Lane::F32).abs().flip_sign(x);
    x.abs().lt(y.abs()).select(x, result)
}

/// C's `pow`. In `f32` it is `2^(y log₂ |x|)` in doubles, since the power magnifies the logarithm's error.
pub(super) fn power<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if x.lane == Lane::F64 {
        return x.call(Call::OfFloats(ferrodnn_ir::Binary::Pow), y);
    }
    let size = x.abs();
    let logarithm = size.eq(0.0).select(size.literal(f64::NEG_INFINITY), size).convert(Lane::F64);
    let is_ordinary = size.gt(0.0) & size.lt(f64::INFINITY);
    let logarithm = is_ordinary.select(wide_log2(size.convert(Lane::F64)), logarithm);
    let result = wide_exp2((logarithm * y.convert(Lane::F64)).at_least(-200.0).at_most(200.0)).convert(Lane::F32);
    let result = (size.eq(1.0) & y.eq(y)).select(x.literal(1.0), result);

    let is_whole = |y: Value<'a>| y.unary(Unary::Floor).eq(y);
    let result = result.flip_sign(x & (is_whole(y) & !is_whole(y * 0.5)));
    let result = (x.lt(0.0) & is_ordinary & !is_whole(y)).select(x.literal(f64::NAN), result);
    (y.eq(0.0) | x.eq(1.0)).select(x.literal(1.0), result)
}

/// Of a normal, positive double, to 12 digits. The method is that of [`log`].
fn wide_log2(x: Value) -> Value {
    let [one, least] = [1.0, SQRT_2 / 2.0].map(|bound: f64| bound.to_bits().cast_signed());
    let biased = (x.bits() + (one - least)) >> 52;
    let fraction = (x.bits() - (biased << 52) + one).seen_as(Lane::F64);
    let t = (fraction - 1.0) / (fraction + 1.0);
    let series = polynomial(t * t, &[13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0].map(|odd| 2.0 * LOG2_E / odd));
    t.mul_add(series, (biased.convert(Lane::I32) - 1023).convert(Lane::F64))
}

/// Of a double whose result is normal, to 11 digits.
fn wide_exp2(x: Value) -> Value {
    const FACTORIALS: [f64; 10] = [362_880.0, 40_320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    let whole = x.unary(Unary::Round);
    let scale = ((whole + ((1_u64 << 52) + 1023) as f64) << 52).seen_as(Lane::F64);
    polynomial((x - whole) * LN_2, &FACTORIALS.map(f64::recip)) * scale
}

/// The highest coefficient comes first.
fn polynomial<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    coefficients[1..].iter().fold(x.literal(coefficients[0]), |sum, &coefficient| sum.mul_add(x, coefficient))
}

/// `(n + ROUNDER, r)` with `x = n ln 2 + r` and `|r| ≤ ½ ln 2`. The first has `n` in its low bits.
fn split_at_powers_of_two(x: Value) -> (Value, Value) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let power = rounded - ROUNDER;
    (rounded, power.mul_add(LN_2_HIGH - LN_2, power.mul_add(-LN_2_HIGH, x)))
}

/// `(n, r)` with `x = n π/2 + r` and `|r| ≤ π/4`, but for whole turns in `n`, for any `f32` that is held in a double.
///
/// This is Payne and Hanek's reduction. Each product with 24 bits of 2/π is exact, and so is dropping its whole turns.
fn split_at_quadrants(x: Value) -> (Value, Value) {
    const BITS: [i32; 8] = [0xa2f983, 0x6e4e44, 0x1529fc, 0x2757d1, 0xf534dd, 0xc0db62, 0x95993c, 0x439041];
    let (mut quadrants, mut rest) = (x.literal(0.0), x.literal(0.0));
    for (place, bits) in (1..).zip(BITS) {
        let turns = x * (f64::from(bits) * 0.5_f64.powi(24 * place + 2));
        let sum = (turns - turns.unary(Unary::Round)).mul_add(4.0, rest);
        (quadrants, rest) = (quadrants + sum.unary(Unary::Round), sum - sum.unary(Unary::Round));
    }
    (quadrants.convert(Lane::I32), rest * FRAC_PI_2)
}

/// `2ⁿ`, for the `n` from −126 to 127 in the low bits of an integer.
fn power_of_two(n: Value) -> Value {
    ((n << 23) + (127 << 23)).seen_as(Lane::F32)
}

/// `x × 2ⁿ`, in two steps because the result may be subnormal or infinite although each factor is normal.
fn scale<'a>(x: Value<'a>, rounded: Value<'a>) -> Value<'a> {
    // With twice the exponent's bias added, both halves come out biased.
    let biased = rounded.bits() + 254;
    let half = biased >> 1;
    x * (half << 23).seen_as(Lane::F32) * ((biased - half) << 23).seen_as(Lane::F32)
}

fn exp_m1_near_zero(x: Value) -> Value {
    polynomial(x, &EXP_M1_FIT).mul_add(x * x, x)
}

fn exp(x: Value) -> Value {
    let (rounded, rest) = split_at_powers_of_two(x.at_least(-110.0).at_most(90.0));
    scale(exp_m1_near_zero(rest) + 1.0, rounded)
}

/// With `−x = n ln 2 − r`. Where `2ⁿ` overflows the result is subnormal, so one step of scaling is enough.
fn sigmoid(x: Value) -> Value {
    const BIASED_ROUNDER: f64 = ROUNDER + 127.0;
    let x = x.at_least(-89.0).at_most(20.0);
    let biased = x.mul_add(-LOG2_E, BIASED_ROUNDER);
    let power = biased - BIASED_ROUNDER;
    let rest = power.mul_add(LN_2 - LN_2_HIGH, power.mul_add(LN_2_HIGH, x));
    let [a, b, c, d, e] = EXP_M1_FIT;
    1.0 / polynomial(rest, &[a, -b, c, -d, e, -1.0, 1.0]).mul_add((biased.bits() << 23).seen_as(Lane::F32), 1.0)
}

/// For `|x| ≤ 20`.
fn exp_m1(x: Value) -> Value {
    let (rounded, rest) = split_at_powers_of_two(x);
    let scale = power_of_two(rounded);
    exp_m1_near_zero(rest).mul_add(scale, scale - 1.0)
}

fn log(x: Value) -> Value {
    let is_subnormal = x.lt(f64::from(f32::MIN_POSITIVE));
    let normal = is_subnormal.select(x * f64::from(1 << 24), x).bits();
    // With m = x / 2ⁿ between √½ and √2, ln m = 2 atanh t for t = (m − 1) / (m + 1).
    let exponent = (normal - i64::from(((SQRT_2 / 2.0) as f32).to_bits())).unary(Unary::ShiftRightSigned(23));
    let excess = (normal - (exponent << 23)).seen_as(Lane::F32) - 1.0;
    let t = excess / (excess + 2.0);
    let tail = polynomial(t * t, &[2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]).mul_add(t * t, 0.0 - excess);
    let power = (exponent - (is_subnormal & 24)).convert(Lane::F32);
    let finite = power.mul_add(LN_2_HIGH, power.mul_add(LN_2 - LN_2_HIGH, t.mul_add(tail, excess)));

    let not_positive = x.eq(0.0).select(x.literal(f64::NEG_INFINITY), f64::NAN);
    x.gt(0.0).select(x.lt(f64::INFINITY).select(finite, x), not_positive)
}
