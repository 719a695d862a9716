//! Conversions between integers and floats, and rounding to the narrow floats, with the results that
//! [`Scalar`] gives.

use ferrodnn_ir::{DataType, MiniFloat, Scalar, Specials};

use super::builder::Value;
use super::integer::Integer;
use crate::scalar::program::{Binary, Call, Lane, Unary};

const TWO_TO_32: f64 = (1_u64 << 32) as f64;
/// A double that has this added holds a whole number in its low bits.
pub(super) const TWO_TO_52: f64 = (1_u64 << 52) as f64;
const LOW_HALF: i64 = u32::MAX as i64;

/// The nearest float.
pub(super) fn to_float(Integer { value: x, .. }: Integer, to: Lane) -> Value {
    if x.lane == Lane::I32 {
        return x.convert(to);
    }
    // An integer that a double cannot hold is rounded to odd first, so that the second rounding is as good as the only one.
    let odd = || (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff;
    let x = if to == Lane::F32 { ((x + (1 << 53)) >> 54).eq(0).select(x, odd()) } else { x };
    let high = (x >> 32).convert(Lane::I32).convert(Lane::F64);
    let low = ((x & LOW_HALF).seen_as(Lane::F64) | TWO_TO_52) - TWO_TO_52;
    (high * TWO_TO_32 + low).convert(to)
}

/// The nearest double to 64 bits without a sign.
pub(super) fn unsigned_to_double(x: Value) -> Value {
    const TWO_TO_84: f64 = TWO_TO_52 * TWO_TO_32;
    let high = ((x >> 32).seen_as(Lane::F64) | TWO_TO_84) - (TWO_TO_84 + TWO_TO_52);
    high + ((x & LOW_HALF).seen_as(Lane::F64) | TWO_TO_52)
}

/// The nearest value of an integer type, or 0 for NaN.
pub(super) fn to_integer(x: Value, data_type: DataType) -> Integer {
    let (least, greatest) = data_type.integer_range().expect("the type is an integer");
    let widened = |x| if data_type.bits() < 32 { x } else { Value::convert(x, Lane::F64) };
    let raised = match least {
        0 => widened(x).binary(Binary::MaxOrSecond, widened(x).literal(0.0)),
        _ => widened(x & x.eq(x)).at_least(least as f64),
    };
    let clamped = raised.at_most(greatest as f64);
    if data_type != DataType::Int64 {
        return Integer::of_type(clamped.convert(Lane::I32), data_type);
    }
    let whole = clamped.unary(Unary::Round);
    let high = (whole * TWO_TO_32.recip()).unary(Unary::Floor);
    let low = (whole - high * TWO_TO_32 + TWO_TO_52).bits() & LOW_HALF;
    // The greatest integer is no double, and its neighbour is too great.
    Integer::any(whole.lt(greatest as f64).select(high.convert(Lane::I32).convert(Lane::I64) << 32 | low, greatest))
}

/// The nearest value of a float type, in the lane that loading one gives.
pub(super) fn rounded(x: Value, data_type: DataType) -> Value {
    match (data_type, x.lane, MiniFloat::of(data_type)) {
        (DataType::Double, ..) => x.convert(Lane::F64),
        (DataType::Half, Lane::F32, _) => x.unary(Unary::RoundToHalf),
        (DataType::BFloat16, Lane::F32, _) => (bfloat_bits(x) << 16).seen_as(Lane::F32),
        (.., Some(format)) => quantized(x, data_type, format, Unary::Round).convert(Lane::F32),
        (.., None) => x.convert(Lane::F32),
    }
}

/// The least value of a type that is no less than this one, nor than 0; at most the greatest.
pub(super) fn rounded_up(x: Value, data_type: DataType) -> Value {
    let clamped = x.at_least(0.0).at_most(data_type.max_finite());
    match (data_type, x.lane, MiniFloat::of(data_type)) {
        (.., Some(format)) => quantized(clamped, data_type, format, Unary::Ceil).convert(x.lane),
        (DataType::Float, Lane::F32, _) | (DataType::Double, Lane::F64, _) => clamped,
        _ => x.convert(Lane::F64).call(Call::RoundUp(data_type), x.convert(Lane::F64)).convert(x.lane),
    }
}

/// The bits of the nearest bfloat16 to an `f32`.
pub(super) fn bfloat_bits(x: Value) -> Value {
    x.eq(x).select(x.bits() + (x >> 16 & 1) + 0x7fff, 0x7fc0_0000) >> 16
}

/// A whole number of the format's steps, as `round` gives it.
fn quantized(x: Value, data_type: DataType, format: MiniFloat, round: Unary) -> Value {
    // A format with the exponents of `f32` has steps that an `f32` does not.
    let x = if format.exponent_bits == 8 { x.convert(Lane::F64) } else { x };
    let is_unsigned = format.mantissa_bits == 0;
    let least_binade = 2_f64.powi(if is_unsigned { -format.bias } else { 1 - format.bias });
    let stored = |value: f64| Scalar::Float(value).rounded(data_type).as_f64();

    let size = x.abs().at_most(2.0 * format.max_finite());
    let step = (size & f64::INFINITY).at_least(least_binade) / f64::from(1 << format.mantissa_bits);
    let size = (size / step).unary(round) * step;
    let size = size.gt(format.max_finite()).select(x.literal(stored(f64::INFINITY)), size);
    let value = match format.specials {
        _ if is_unsigned => x.lt(0.0).select(x.literal(f64::NAN), size.at_least(least_binade)),
        // The sum has no negative zero.
        Specials::NegativeZeroNan => size.flip_sign(x) + 0.0,
        _ => size.flip_sign(x),
    };
    x.eq(x).select(value, stored(f64::NAN))
}
