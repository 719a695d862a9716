//! The types of a body's values.

use crate::{DataType, Scalar};

/// The type of one value. Nothing is converted implicitly, so what a value is fused with never changes its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Type {
    /// True or false.
    Bool,
    /// An integer, whose arithmetic wraps.
    I64,
    /// IEEE 754 binary32.
    F32,
    /// IEEE 754 binary64.
    F64,
}

impl Type {
    /// The type that an element is loaded as.
    pub fn of(data_type: DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Bool,
            DataType::Double => Self::F64,
            _ if data_type.is_float() => Self::F32,
            _ => Self::I64,
        }
    }

    /// The type without its width.
    pub fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::I64 => Kind::Int,
            Self::F32 | Self::F64 => Kind::Float,
        }
    }

    /// The nearest value of this type, with ties to even. Anything but zero is true.
    #[inline]
    pub fn convert(self, value: Scalar) -> Scalar {
        match (self, value) {
            (Self::Bool, _) => Scalar::Int(value.is_true().into()),
            (Self::I64, _) => Scalar::Int(value.as_i64()),
            (Self::F32, Scalar::Int(integer)) => Scalar::Float((integer as f32).into()),
            (Self::F32, Scalar::Float(float)) => Scalar::Float((float as f32).into()),
            (Self::F64, _) => Scalar::Float(value.as_f64()),
        }
    }
}

/// What a value is, whatever its width. In a formula, arithmetic on mixed kinds takes the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Kind {
    Bool,
    Int,
    Float,
}

impl Kind {
    /// The kind of a type's elements.
    pub fn of(data_type: DataType) -> Self {
        Type::of(data_type).kind()
    }

    /// The type that holds every value of the kind.
    pub fn widest(self) -> Type {
        match self {
            Self::Bool => Type::Bool,
            Self::Int => Type::I64,
            Self::Float => Type::F64,
        }
    }
}

/// The least width in which floats are computed and summed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Precision {
    /// `f32`.
    #[default]
    Single,
    /// `f64`.
    Double,
}

impl Precision {
    /// The precision for work on values of this type.
    pub fn holding(data_type: DataType) -> Self {
        match data_type {
            DataType::Double | DataType::Int32 | DataType::Int64 => Self::Double,
            _ => Self::Single,
        }
    }

    /// The type of its floats.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Single => DataType::Float,
            Self::Double => DataType::Double,
        }
    }
}

impl From<Precision> for Type {
    fn from(precision: Precision) -> Self {
        Self::of(precision.data_type())
    }
}
