//! Graphs as hipDNN backend descriptors.
//!
//! [`pack`] and [`unpack`] make the calls that hipDNN's frontend makes, on any [`Backend`]. [`InMemory`] is the backend
//! behind our own C library.

mod elements;
mod memory;
mod pack;

pub use elements::Elements;
pub use memory::{Descriptor, InMemory, Reply};
pub use pack::{pack, unpack};

use crate::abi::{Constant, attribute};
use crate::schema::{Field, OpSchema, Presence, Record, Role, Table};
use crate::{DataType, Graph, Result, Tensor, TensorId};

/// The five descriptor calls of a hipDNN backend. The numbers are those of the C header.
pub trait Backend {
    /// A reference to a descriptor, which dropping releases.
    type Descriptor;

    /// `hipdnnBackendCreateDescriptor`.
    fn create(&self, kind: i32) -> Result<Self::Descriptor>;

    /// `hipdnnBackendSetAttribute`.
    fn set(&self, target: &Self::Descriptor, attribute: i32, tag: i32, new: Elements<&Self::Descriptor>) -> Result<()>;

    /// `hipdnnBackendFinalize`.
    fn finalize(&self, target: &Self::Descriptor) -> Result<()>;

    /// `hipdnnBackendGetAttribute` without a buffer: how many elements the attribute has.
    fn count(&self, source: &Self::Descriptor, attribute: i32, tag: i32) -> Result<usize>;

    /// `hipdnnBackendGetAttribute` with room for `capacity` elements.
    fn get(
        &self,
        source: &Self::Descriptor,
        attribute: i32,
        tag: i32,
        capacity: usize,
    ) -> Result<Elements<Self::Descriptor>>;
}

/// An attribute that descriptors have and that no declaration lists.
const fn undeclared<T: crate::schema::FieldType>(name: &'static str, attribute: i32) -> Field {
    Field::new::<T>(Role::Attribute, name, "").at(0, Constant { name, value: attribute })
}

const NAME: Field = undeclared::<String>("name", attribute::OPERATION_NAME_EXT);
const VALUE: Field = undeclared::<Vec<u8>>("value", attribute::TENSOR_VALUE_EXT);
const IS_BY_VALUE: Field = undeclared::<bool>("by-value flag", attribute::TENSOR_IS_BY_VALUE);
const OPERATIONS: Field =
    undeclared::<Vec<TensorId>>("operations", attribute::OPERATIONGRAPH_OPS).presence(Presence::Required);

/// The attributes of a tensor descriptor. The value comes last, because its size depends on the type.
fn tensor_fields() -> Vec<Field> {
    [Tensor::FIELDS, &[VALUE]].concat()
}

/// The attributes of an operation descriptor: its fields, its compute type and its name.
fn operation_fields(schema: &OpSchema, table: &Table) -> Vec<Field> {
    schema.fields().copied().chain([undeclared::<DataType>("compute type", table.compute_type.value), NAME]).collect()
}

/// The attributes of a graph descriptor, its operations last.
fn graph_fields() -> Vec<Field> {
    [Graph::FIELDS, &[OPERATIONS]].concat()
}
