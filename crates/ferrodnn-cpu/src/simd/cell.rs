//! The two float types in which tiles are held, and what else their bits may hold.

use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Sub};

use ferrodnn_ir::DataType;

pub(crate) trait Cell:
    Copy
    + Debug
    + Default
    + PartialOrd
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    const TYPE: DataType;
    const IS_DOUBLE: bool = size_of::<Self>() == 8;

    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
    /// The cell with the bits of this `f32`. Only an `f32` cell is sure to keep them all.
    fn from_bits(bits: u32) -> Self;
    fn to_bits(self) -> u32;
}

/// What the cells of a GEMM's operands hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellFormat {
    /// A value of the cell's type.
    Single,
    /// Two bfloat16 values.
    Pairs,
    /// Two `i16` words. Sums are then `i32` bit patterns.
    Words,
    /// Four bytes, of A and of B. Sums are then `i32` bit patterns.
    Quads { are_signed: [bool; 2] },
}

impl CellFormat {
    /// The values that follow each other along K in one cell.
    pub fn k_pack(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Pairs | Self::Words => 2,
            Self::Quads { .. } => 4,
        }
    }
}

impl Cell for f32 {
    const TYPE: DataType = DataType::Float;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn from_bits(bits: u32) -> Self {
        Self::from_bits(bits)
    }

    #[inline(always)]
    fn to_bits(self) -> u32 {
        self.to_bits()
    }
}

impl Cell for f64 {
    const TYPE: DataType = DataType::Double;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    fn from_bits(bits: u32) -> Self {
        f32::from_bits(bits).into()
    }

    fn to_bits(self) -> u32 {
        (self as f32).to_bits()
    }
}
