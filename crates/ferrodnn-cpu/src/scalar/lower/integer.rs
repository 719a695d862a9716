//! Integers. The IR's have 64 bits, but most are known to fit in 32, and then take half the registers and instructions.

use ferrodnn_ir::{Binary as Function, DataType};

use super::builder::Value;
use super::convert::{TWO_TO_52, to_integer, unsigned_to_double};
use crate::scalar::program::{Binary, Call, Lane, Unary};

/// An integer, with the least and greatest values that it can have.
#[derive(Clone, Copy)]
pub(super) struct Integer<'a> {
    pub value: Value<'a>,
    pub range: (i64, i64),
}

const ANY: (i64, i64) = (i64::MIN, i64::MAX);

fn lane_for((least, greatest): (i64, i64)) -> Lane {
    if i32::try_from(least).and(i32::try_from(greatest)).is_ok() { Lane::I32 } else { Lane::I64 }
}

impl<'a> Integer<'a> {
    /// The value may have either width.
    pub fn new(value: Value<'a>, range: (i64, i64)) -> Self {
        Self { value: value.convert(lane_for(range)), range }
    }

    pub fn any(value: Value<'a>) -> Self {
        Self::new(value, ANY)
    }

    pub fn of_type(value: Value<'a>, data_type: DataType) -> Self {
        Self::new(value, data_type.integer_range().expect("the type is an integer"))
    }

    /// Any integer of the value's width.
    fn filling(value: Value<'a>) -> Self {
        Self::of_type(value, if value.lane.is_wide() { DataType::Int64 } else { DataType::Int32 })
    }

    pub fn literal(self, value: i64) -> Self {
        Self::new(self.value.convert(lane_for((value, value))).literal(value), (value, value))
    }

    pub fn wide(self) -> Value<'a> {
        self.value.convert(Lane::I64)
    }

    /// Both in the wider one's lane.
    fn matched(self, other: Self) -> (Value<'a>, Value<'a>) {
        if self.value.lane == other.value.lane { (self.value, other.value) } else { (self.wide(), other.wide()) }
    }

    pub fn arithmetic(self, function: Function, other: Self) -> Self {
        let ((a, b), (c, d)) = (self.range, other.range);
        // The extremes of a sum or a product lie at those of its operands.
        let wrapping = |binary, exact: fn(i64, i64) -> Option<i64>| {
            let corners = [exact(a, c), exact(a, d), exact(b, c), exact(b, d)].into_iter().collect::<Option<Vec<_>>>();
            let range = corners.and_then(|all| all.iter().copied().min().zip(all.iter().copied().max())).unwrap_or(ANY);
            let lane = lane_for(range);
            Self::new(self.value.convert(lane).binary(binary, other.value.convert(lane)), range)
        };
        let (x, y) = self.matched(other);
        match function {
            Function::Add => wrapping(Binary::Add, i64::checked_add),
            Function::Sub => wrapping(Binary::Sub, i64::checked_sub),
            Function::Mul => wrapping(Binary::Mul, i64::checked_mul),
            Function::Min => Self::new(x.binary(Binary::Min, y), (a.min(c), b.min(d))),
            Function::Max => Self::new(x.binary(Binary::Max, y), (a.max(c), b.max(d))),
            Function::BitAnd if a >= 0 || c >= 0 => {
                Self::new(x & y, (0, if a >= 0 { b } else { d }.min(if c >= 0 { d } else { b })))
            }
            Function::BitAnd => Self::filling(x & y),
            Function::BitOr => Self::filling(x | y),
            Function::BitXor => Self::filling(x ^ y),
            Function::ShiftLeft => Self::any(shifted(self.wide(), other, |x, count| x << count)),
            Function::ShiftRight => {
                // Zeros come in, so a negative number is complemented before and after.
                let sign = self.value.lt(0);
                Self::new(shifted(self.value ^ sign, other, |x, count| x >> count) ^ sign, (a.min(0), b.max(0)))
            }
            // A quotient of doubles is never so near a whole number that it is rounded across it.
            Function::Div if x.lane == Lane::I32 => {
                let quotient = x.convert(Lane::F64) / y.convert(Lane::F64);
                let whole =
                    y.eq(0).select(quotient.literal(0.0), quotient.abs().unary(Unary::Floor).flip_sign(quotient));
                let size = a.abs().max(b.abs());
                match lane_for((-size, size)) {
                    Lane::I32 => Self::new(whole.convert(Lane::I32), (-size, size)),
                    _ => Self::new(to_integer(whole, DataType::Int64).value, (-size, size)),
                }
            }
            Function::Div => Self::any(quotient(x, y)),
            _ => Self::any(self.wide().call(Call::OfIntegers(function), other.wide())),
        }
    }

    /// A mask, of either width.
    pub fn compare(self, function: Function, other: Self) -> Value<'a> {
        let (x, y) = self.matched(other);
        match function {
            Function::Eq => x.eq(y),
            Function::Ne => !x.eq(y),
            Function::Lt => x.lt(y),
            _ => !y.lt(x),
        }
    }

    pub fn select(mask: Value<'a>, then: Self, otherwise: Self) -> Self {
        let (x, y) = then.matched(otherwise);
        Self::new(mask.select(x, y), (then.range.0.min(otherwise.range.0), then.range.1.max(otherwise.range.1)))
    }

    pub fn negated(self) -> Self {
        self.literal(0).arithmetic(Function::Sub, self)
    }

    /// The nearest value of an integer type.
    pub fn saturated(mut self, data_type: DataType) -> Self {
        let (least, greatest) = data_type.integer_range().expect("the type is an integer");
        if self.range.0 < least {
            self = self.arithmetic(Function::Max, self.literal(least));
        }
        if self.range.1 > greatest {
            self = self.arithmetic(Function::Min, self.literal(greatest));
        }
        self
    }

    /// The value of an integer type that has the same low bits.
    pub fn wrapped(self, data_type: DataType) -> Self {
        let (low, unused) = (self.value.convert(Lane::I32), 32_u8.saturating_sub(data_type.bits() as u8));
        let value = match data_type {
            DataType::Int64 => return self,
            DataType::Int32 => low,
            DataType::Uint8 => low & 0xff,
            DataType::Boolean => (low & 0xff).at_most(1),
            _ => (low << unused).unary(Unary::ShiftRightSigned(unused)),
        };
        Self::of_type(value, data_type)
    }
}

/// The truncated quotient of 64-bit integers, or 0 for a divisor of 0. Vectors cannot divide those, so it is estimated
/// in doubles, and so is what that leaves over.
fn quotient<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let (x_sign, y_sign) = (x.lt(0), y.lt(0));
    // Without signs, so 2⁶³ is among them.
    let (dividend, divisor) = ((x ^ x_sign) - x_sign, (y ^ y_sign) - y_sign);
    // Four roundings add up to less than 2⁻⁵⁰, so an estimate is too small, by less than 2⁻⁴⁹ of it.
    let reciprocal = (1.0 - 2_f64.powi(-50)) / unsigned_to_double(divisor);
    // The whole part is in the low 52 bits, below the exponent.
    let estimate = |of: Value<'a>, factor: Value<'a>| (unsigned_to_double(of) * factor).unary(Unary::Floor) + TWO_TO_52;
    let coarse = estimate(dividend, reciprocal * 2_f64.powi(-12)) << 12;
    let rest = dividend - coarse * divisor;
    // This is under 2¹⁵, and so at most 1 short.
    let fine = estimate(rest, reciprocal).bits() & 0xffff;
    let is_exact = (rest - fine * divisor - divisor).lt(0);
    let (size, sign) = (coarse + fine + 1 + is_exact, x_sign ^ y_sign);
    ((size ^ sign) - sign) & !y.eq(0)
}

/// Shifts by each bit of the count in turn, since instructions take a literal. A count past the width leaves 0.
fn shifted<'a>(x: Value<'a>, count: Integer<'a>, shift: fn(Value<'a>, u8) -> Value<'a>) -> Value<'a> {
    let width: u8 = if x.lane.is_wide() { 64 } else { 32 };
    if count.range.0 == count.range.1 {
        return u8::try_from(count.range.0)
            .ok()
            .filter(|&count| count < width)
            .map_or(x.literal(0), |count| shift(x, count));
    }
    let steps = (0..width.ilog2()).map(|bit| 1 << bit);
    let shifted = steps.fold(x, |x, step: u8| (count.value & i64::from(step)).eq(0).select(x, shift(x, step)));
    (count.value & -i64::from(width)).eq(0).select(shifted, 0)
}

/// [`uniform`](ferrodnn_ir::uniform).
pub(super) fn uniform<'a>(seed: Integer<'a>, offset: Integer<'a>, counter: Integer<'a>) -> Value<'a> {
    let split_mix = |state: Value<'a>, counter: Integer<'a>| {
        let z = state + (counter.wide() + 1) * 0x9e37_79b9_7f4a_7c15_u64.cast_signed();
        let z = (z ^ (z >> 30)) * 0xbf58_476d_1ce4_e5b9_u64.cast_signed();
        let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11eb_u64.cast_signed();
        z ^ (z >> 31)
    };
    (split_mix(split_mix(seed.wide(), offset), counter) >> 40).convert(Lane::I32).convert(Lane::F32)
        * f64::from(1 << 24).recip()
}
