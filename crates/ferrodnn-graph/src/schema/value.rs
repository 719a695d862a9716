//! Fields without their Rust types, and the way there and back.

use std::convert::Infallible;

use super::{Field, Kind, ModeSchema, Presence};
use crate::TensorId;

/// The content of one field. `T` refers to a tensor: an id in a graph, a uid in a file, or a descriptor.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<T = TensorId> {
    /// Nothing.
    Absent,
    /// One tensor.
    Tensor(T),
    /// A list of tensors.
    Tensors(Vec<T>),
    /// A boolean.
    Bool(bool),
    /// An integer of either width.
    Int(i64),
    /// The bits of an `f32`, so that a NaN equals itself.
    Float(u32),
    /// A list of integers of either width.
    Ints(Vec<i64>),
    /// Text.
    Text(String),
    /// Opaque bytes.
    Bytes(Vec<u8>),
    /// A position in [`ModeSchema::members`].
    Member(usize),
}

impl<T> Value<T> {
    /// Whether it is absent or an empty list, which hipDNN does not tell apart.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of its elements, or of a text's bytes.
    pub fn len(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Tensors(list) => list.len(),
            Self::Ints(list) => list.len(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 1,
        }
    }

    /// The tensors that it refers to.
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Tensors(tensors) => tensors,
            _ => &[],
        }
    }

    /// Refers to the tensors in another way.
    pub fn try_map<U, E>(self, mut convert: impl FnMut(T) -> Result<U, E>) -> Result<Value<U>, E> {
        Ok(match self {
            Self::Tensor(tensor) => Value::Tensor(convert(tensor)?),
            Self::Tensors(tensors) => Value::Tensors(tensors.into_iter().map(convert).collect::<Result<_, E>>()?),
            Self::Absent => Value::Absent,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(bits) => Value::Float(bits),
            Self::Ints(list) => Value::Ints(list),
            Self::Text(text) => Value::Text(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Member(member) => Value::Member(member),
        })
    }

    /// Refers to the tensors in another way.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Value<U> {
        let Ok(value) = self.try_map(|tensor| Ok::<_, Infallible>(convert(tensor)));
        value
    }
}

/// A struct whose fields are declared.
pub trait Record: Default {
    /// The fields, a shared group's aside.
    const FIELDS: &[Field];

    /// The content of every field, a shared group's last.
    fn values(&self) -> Vec<Value>;

    /// Takes a value for every field, in the same order.
    fn from_values(values: &mut impl Iterator<Item = Value>) -> Self;
}

/// A Rust type that a field can have. The type decides the field's kind and presence.
pub trait FieldType: Sized {
    /// What it holds.
    const KIND: Kind;
    /// Whether it may be left out.
    const PRESENCE: Presence;

    /// Forgets the type.
    fn to_value(&self) -> Value;

    /// `None` if the value is absent.
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! field_types {
    ($($type:ty: $kind:ident, $presence:ident, $variant:ident, $to:expr, $from:expr;)*) => {$(
        impl FieldType for $type {
            const KIND: Kind = Kind::$kind;
            const PRESENCE: Presence = Presence::$presence;

            fn to_value(&self) -> Value {
                Value::$variant($to(self.clone()))
            }

            fn from_value(value: Value) -> Option<Self> {
                if let Value::$variant(content) = value { Some($from(content)) } else { None }
            }
        }
    )*};
}

// Whoever makes a value of kind `I32` or `I32s` has checked its range.
field_types! {
    TensorId: Tensor, Required, Tensor, TensorId::from, TensorId::from;
    Vec<TensorId>: Tensors, Defaulted, Tensors, Vec::from, Vec::from;
    bool: Bool, Defaulted, Bool, bool::from, bool::from;
    i32: I32, Defaulted, Int, i64::from, narrow;
    i64: I64, Defaulted, Int, i64::from, i64::from;
    f32: F32, Required, Float, float_bits, f32::from_bits;
    Vec<i32>: I32s, Required, Ints, widen_all, narrow_all;
    Vec<i64>: I64s, Required, Ints, Vec::from, Vec::from;
    String: Text, Defaulted, Text, String::from, String::from;
    Vec<u8>: Bytes, Defaulted, Bytes, Vec::from, Vec::from;
}

/// JSON has only one NaN, so all count as that.
fn float_bits(value: f32) -> u32 {
    if value.is_nan() { f32::NAN } else { value }.to_bits()
}

fn narrow(value: i64) -> i32 {
    value as i32
}

fn narrow_all(list: Vec<i64>) -> Vec<i32> {
    list.into_iter().map(narrow).collect()
}

fn widen_all(list: Vec<i32>) -> Vec<i64> {
    list.into_iter().map(i64::from).collect()
}

impl<T: FieldType> FieldType for Option<T> {
    const KIND: Kind = T::KIND;
    const PRESENCE: Presence = Presence::Optional;

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Absent, T::to_value)
    }

    fn from_value(value: Value) -> Option<Self> {
        Some(T::from_value(value))
    }
}

/// An enum that a field can hold.
pub trait Mode: Copy + PartialEq + 'static {
    /// Its names and numbers.
    const SCHEMA: &ModeSchema;
    /// The members, in the schema's order.
    const ALL: &[Self];
}

impl<M: Mode> FieldType for M {
    const KIND: Kind = Kind::Mode(M::SCHEMA);
    // An enum that has a number for "not set" has no default in files or in C.
    const PRESENCE: Presence = if M::SCHEMA.unset.is_some() { Presence::Required } else { Presence::Defaulted };

    fn to_value(&self) -> Value {
        M::ALL.iter().position(|member| member == self).map_or(Value::Absent, Value::Member)
    }

    fn from_value(value: Value) -> Option<Self> {
        if let Value::Member(position) = value { M::ALL.get(position).copied() } else { None }
    }
}
