//! Field values as the arrays that descriptor calls pass.

use crate::abi::{element_size, tag};
use crate::schema::{Kind, Value};
use crate::{Result, ensure, error};

/// The array of a set or get call.
#[derive(Clone, Debug)]
pub enum Elements<D> {
    /// Numbers, enums or characters, in native byte order.
    Plain(Vec<u8>),
    /// Other descriptors.
    Descriptors(Vec<D>),
}

impl<D> Elements<D> {
    /// How many elements of this type tag there are.
    pub fn count(&self, tag: i32) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len() / element_size(tag),
            Self::Descriptors(descriptors) => descriptors.len(),
        }
    }

    pub(super) fn encode(kind: Kind, value: Value<D>) -> Self {
        let integer = |number: i64| match kind.tag() {
            tag::INT32 => (number as i32).to_ne_bytes().to_vec(),
            _ => number.to_ne_bytes().to_vec(),
        };
        Self::Plain(match (value, kind) {
            (Value::Tensor(descriptor), _) => return Self::Descriptors(vec![descriptor]),
            (Value::Tensors(descriptors), _) => return Self::Descriptors(descriptors),
            (_, Kind::Tensor | Kind::Tensors) => return Self::Descriptors(Vec::new()),
            (Value::Bool(value), _) => vec![value.into()],
            (Value::Int(number), _) => integer(number),
            (Value::Ints(list), _) => list.into_iter().flat_map(integer).collect(),
            (Value::Float(bits), _) => bits.to_ne_bytes().to_vec(),
            (Value::Text(text), _) => text.into_bytes(),
            (Value::Bytes(bytes), _) => bytes,
            (Value::Member(member), Kind::Mode(mode)) => mode.members[member].c.value.to_ne_bytes().to_vec(),
            (Value::Absent | Value::Member(_), _) => Vec::new(),
        })
    }

    pub(super) fn decode(self, kind: Kind) -> Result<Value<D>> {
        let count = self.count(kind.tag());
        ensure!(count == 1 || kind.is_list(), "expected one element, found {count}");
        let bytes = match (self, kind) {
            (Self::Descriptors(mut descriptors), Kind::Tensor) => return Ok(Value::Tensor(descriptors.remove(0))),
            (Self::Descriptors(descriptors), Kind::Tensors) => return Ok(Value::Tensors(descriptors)),
            (Self::Descriptors(_), _) => return Err(error!(Invalid, "expected numbers, found descriptors")),
            (Self::Plain(bytes), _) => bytes,
        };
        let narrow = || bytes.as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word)).collect::<Vec<_>>();
        let wide = || bytes.as_chunks().0.iter().map(|&word| i64::from_ne_bytes(word)).collect::<Vec<_>>();
        Ok(match kind {
            Kind::Tensor | Kind::Tensors => return Err(error!(Invalid, "expected descriptors, found numbers")),
            Kind::Bool => Value::Bool(bytes[0] != 0),
            Kind::I32 => Value::Int(narrow()[0].into()),
            Kind::I64 => Value::Int(wide()[0]),
            Kind::F32 => Value::Float(narrow()[0].cast_unsigned()),
            Kind::I32s => Value::Ints(narrow().into_iter().map(i64::from).collect()),
            Kind::I64s => Value::Ints(wide()),
            Kind::Text => Value::Text(String::from_utf8(bytes).map_err(|cause| error!(Invalid, "{cause}"))?),
            Kind::Bytes => Value::Bytes(bytes),
            Kind::Mode(mode) => mode.by_c_number(narrow()[0])?,
        })
    }
}
