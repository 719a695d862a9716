//! Element types, and how their values are stored.

mod minifloat;
mod scalar;

use std::fmt;

pub use minifloat::{MiniFloat, Specials};
pub use scalar::Scalar;

/// The type of a tensor's elements.
///
/// Types narrower than a byte are packed: element `i` starts at bit `i × bits`, least significant bit first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE 754 binary32.
    Float,
    /// IEEE 754 binary16.
    Half,
    /// The upper half of a binary32.
    BFloat16,
    /// IEEE 754 binary64.
    Double,
    /// An unsigned 8-bit integer.
    Uint8,
    /// A signed 32-bit integer.
    Int32,
    /// A signed 8-bit integer.
    Int8,
    /// OCP FP8 with 4 exponent bits: NaN but no infinity, up to 448.
    Fp8E4M3,
    /// OCP FP8 with 5 exponent bits: NaN and infinities, up to 57344.
    Fp8E5M2,
    /// A power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN: the scale of a microscaling block.
    Fp8E8M0,
    /// OCP FP4, up to 6.
    Fp4E2M1,
    /// OCP FP6 with 2 exponent bits, up to 7.5.
    Fp6E2M3,
    /// OCP FP6 with 3 exponent bits, up to 28.
    Fp6E3M2,
    /// A signed 4-bit integer.
    Int4,
    /// A signed 64-bit integer.
    Int64,
    /// One byte; anything but zero is true.
    Boolean,
    /// AMD's FP8 with 4 exponent bits, whose NaN takes the place of negative zero; up to 240.
    Fp8E4M3Fnuz,
    /// AMD's FP8 with 5 exponent bits, whose NaN takes the place of negative zero; up to 57344.
    Fp8E5M2Fnuz,
}

impl DataType {
    /// Every type.
    pub const ALL: &[Self] = {
        use DataType::*;
        &[
            Float,
            Half,
            BFloat16,
            Double,
            Uint8,
            Int32,
            Int8,
            Fp8E4M3,
            Fp8E5M2,
            Fp8E8M0,
            Fp4E2M1,
            Fp6E2M3,
            Fp6E3M2,
            Int4,
            Int64,
            Boolean,
            Fp8E4M3Fnuz,
            Fp8E5M2Fnuz,
        ]
    };

    /// The type's name in graph files and messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::Half => "half",
            Self::BFloat16 => "bfloat16",
            Self::Double => "double",
            Self::Uint8 => "uint8",
            Self::Int32 => "int32",
            Self::Int8 => "int8",
            Self::Fp8E4M3 => "fp8_e4m3",
            Self::Fp8E5M2 => "fp8_e5m2",
            Self::Fp8E8M0 => "fp8_e8m0",
            Self::Fp4E2M1 => "fp4_e2m1",
            Self::Fp6E2M3 => "fp6_e2m3",
            Self::Fp6E3M2 => "fp6_e3m2",
            Self::Int4 => "int4",
            Self::Int64 => "int64",
            Self::Boolean => "boolean",
            Self::Fp8E4M3Fnuz => "fp8_e4m3_fnuz",
            Self::Fp8E5M2Fnuz => "fp8_e5m2_fnuz",
        }
    }

    /// The width of one element.
    pub const fn bits(self) -> usize {
        match self {
            Self::Double | Self::Int64 => 64,
            Self::Float | Self::Int32 => 32,
            Self::Half | Self::BFloat16 => 16,
            Self::Fp6E2M3 | Self::Fp6E3M2 => 6,
            Self::Fp4E2M1 | Self::Int4 => 4,
            _ => 8,
        }
    }

    /// The bytes that hold this many elements.
    pub const fn bytes(self, elements: usize) -> usize {
        elements / 8 * self.bits() + (elements % 8 * self.bits()).div_ceil(8)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        self.integer_range().is_none()
    }

    /// The one of `Float`, `Double` and `Int64` that holds every value of the type.
    #[doc(hidden)]
    pub const fn widened(self) -> Self {
        match self {
            Self::Double => Self::Double,
            _ if self.is_float() => Self::Float,
            _ => Self::Int64,
        }
    }

    /// The least and greatest value of an integer or boolean type.
    pub const fn integer_range(self) -> Option<(i64, i64)> {
        match self {
            Self::Boolean => Some((0, 1)),
            Self::Int4 => Some((-8, 7)),
            Self::Uint8 => Some((0, u8::MAX as i64)),
            Self::Int8 => Some((i8::MIN as i64, i8::MAX as i64)),
            Self::Int32 => Some((i32::MIN as i64, i32::MAX as i64)),
            Self::Int64 => Some((i64::MIN, i64::MAX)),
            _ => None,
        }
    }

    /// The least finite value.
    pub fn min_finite(self) -> f64 {
        match self.integer_range() {
            Some((min, _)) => min as f64,
            None if self == Self::Fp8E8M0 => self.max_finite().recip(),
            None => -self.max_finite(),
        }
    }

    /// The greatest finite value.
    pub fn max_finite(self) -> f64 {
        match (self.integer_range(), MiniFloat::of(self)) {
            (Some((_, max)), _) => max as f64,
            (_, Some(format)) => format.max_finite(),
            _ if self == Self::Float => f32::MAX.into(),
            _ => f64::MAX,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
