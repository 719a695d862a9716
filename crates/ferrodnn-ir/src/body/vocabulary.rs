//! The scalar functions that every device implements, with their meaning in `f64` and `i64`.

use crate::Scalar;

/// A function of one value, with a result of the same type. `Neg` and `Abs` take integers too, `Not` takes a boolean,
/// and the others floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are those of mathematics")]
pub enum Unary {
    Not,
    Neg,
    Abs,
    Ceil,
    Floor,
    /// With ties to even.
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Exp2,
    ExpM1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Tanh,
    Sigmoid,
    Erf,
}

impl Unary {
    /// The function's value.
    #[inline]
    pub fn apply(self, value: Scalar) -> Scalar {
        let x = value.as_f64();
        Scalar::Float(match (self, value) {
            (Self::Not, _) => return Scalar::Int((!value.is_true()).into()),
            (Self::Neg, Scalar::Int(x)) => return Scalar::Int(x.wrapping_neg()),
            (Self::Abs, Scalar::Int(x)) => return Scalar::Int(x.wrapping_abs()),
            (Self::Neg, _) => -x,
            (Self::Abs, _) => x.abs(),
            (Self::Ceil, _) => x.ceil(),
            (Self::Floor, _) => x.floor(),
            (Self::Round, _) => x.round_ties_even(),
            (Self::Sqrt, _) => x.sqrt(),
            (Self::Rsqrt, _) => x.sqrt().recip(),
            (Self::Exp, _) => x.exp(),
            (Self::Exp2, _) => x.exp2(),
            (Self::ExpM1, _) => x.exp_m1(),
            (Self::Log, _) => x.ln(),
            (Self::Log1p, _) => x.ln_1p(),
            (Self::Sin, _) => x.sin(),
            (Self::Cos, _) => x.cos(),
            (Self::Tan, _) => x.tan(),
            (Self::Tanh, _) => x.tanh(),
            (Self::Sigmoid, _) => (1.0 + (-x).exp()).recip(),
            (Self::Erf, _) => libm::erf(x),
        })
    }
}

/// A function of two values of one type. `And` and `Or` take booleans, `Rem` floats, those on bits integers, and the
/// others integers or floats.
///
/// `Min` and `Max` give NaN if either value is. Integer division truncates, and gives 0 for a divisor of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are those of mathematics")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The exact remainder of a truncated quotient, as C's `fmod`.
    Rem,
    /// Of floats, as C's `pow`. A negative power of an integer is truncated, and 0 for a base of 0.
    Pow,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    And,
    Or,
    BitAnd,
    BitOr,
    BitXor,
    /// A count outside `0..64` shifts every bit out.
    ShiftLeft,
    /// The same, and copies of the sign come in.
    ShiftRight,
}

impl Binary {
    /// Whether it turns numbers into a boolean.
    pub fn compares(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }

    /// Whether it works on the bits of integers.
    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight)
    }

    /// The function's value.
    #[inline]
    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(match self {
                Self::Add => a.wrapping_add(b),
                Self::Sub => a.wrapping_sub(b),
                Self::Mul => a.wrapping_mul(b),
                Self::Div | Self::Rem if b == 0 => 0,
                Self::Rem => a.wrapping_rem(b),
                Self::Pow => integer_power(a, b),
                Self::BitAnd => a & b,
                Self::BitOr => a | b,
                Self::BitXor => a ^ b,
                Self::ShiftLeft => a.unbounded_shl(u32::try_from(b).unwrap_or(u32::MAX)),
                Self::ShiftRight => a.unbounded_shr(u32::try_from(b).unwrap_or(u32::MAX)),
                Self::Div => a.wrapping_div(b),
                Self::Min | Self::And => a.min(b),
                Self::Max | Self::Or => a.max(b),
                Self::Eq | Self::Ne | Self::Lt | Self::Le => self.compare(a, b),
            }),
            _ => {
                let (a, b) = (a.as_f64(), b.as_f64());
                Scalar::Float(match self {
                    Self::Add => a + b,
                    Self::Sub => a - b,
                    Self::Mul => a * b,
                    Self::Div => a / b,
                    Self::Rem => a % b,
                    Self::Pow => a.powf(b),
                    Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight => f64::NAN,
                    Self::Min | Self::And | Self::Max | Self::Or if a.is_nan() || b.is_nan() => f64::NAN,
                    Self::Min | Self::And => a.min(b),
                    Self::Max | Self::Or => a.max(b),
                    Self::Eq | Self::Ne | Self::Lt | Self::Le => return Scalar::Int(self.compare(a, b)),
                })
            }
        }
    }

    #[inline]
    fn compare<T: PartialOrd>(self, a: T, b: T) -> i64 {
        i64::from(match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            _ => a <= b,
        })
    }
}

/// By squaring, and wrapping around.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    let (mut power, mut bits) = (i64::from(exponent >= 0 || base.unsigned_abs() == 1), exponent.unsigned_abs());
    while bits > 0 {
        power = power.wrapping_mul(if bits & 1 == 1 { base } else { 1 });
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    power
}

/// A way to combine a row of integers or floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least, or NaN if there is one.
    Min,
    /// The greatest, or NaN if there is one.
    Max,
    /// The mean squared distance of floats from their mean. A large mean must not cost it accuracy.
    Variance,
}

impl Reduction {
    /// The function that joins two partial results; `None` for the variance, which needs more state.
    pub fn combiner(self) -> Option<Binary> {
        match self {
            Self::Sum => Some(Binary::Add),
            Self::Product => Some(Binary::Mul),
            Self::Min => Some(Binary::Min),
            Self::Max => Some(Binary::Max),
            Self::Variance => None,
        }
    }
}
