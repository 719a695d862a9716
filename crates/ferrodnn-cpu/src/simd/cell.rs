//! The two float types in which tiles are held.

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
}
