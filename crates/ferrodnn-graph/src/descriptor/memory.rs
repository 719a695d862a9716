//! Tensor, operation and graph descriptors, with hipDNN's rules and statuses.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Backend, Elements, IS_BY_VALUE, OPERATIONS, VALUE, graph_fields, operation_fields, tensor_fields};
use crate::abi::{attribute, element_size, kind, status, tag};
use crate::schema::{Field, Kind, OpSchema, Record, Table, Value, require};
use crate::tensor::check_value_type;
use crate::{Context, Graph, Result, Tensor, TensorId, ensure, error, ops};

/// A shared reference to a tensor, operation or graph descriptor.
#[derive(Clone)]
pub struct Descriptor(Arc<Shared>);

struct Shared {
    subject: Subject,
    fields: Vec<Field>,
    state: RwLock<State>,
}

#[derive(Clone, Copy)]
enum Subject {
    Tensor,
    Operation(&'static OpSchema, &'static Table),
    Graph,
}

struct State {
    values: Vec<Value<Descriptor>>,
    is_finalized: bool,
}

/// The content of an attribute, with what a get call must know about its kind.
pub struct Reply {
    /// The type tag that the caller must name.
    pub tag: i32,
    /// All of the elements. Text ends in NUL.
    pub elements: Elements<Descriptor>,
    /// Whether they are text, which must still end in NUL when it is cut short.
    pub is_text: bool,
    /// Whether a buffer that is too small is an error, and not a reason to cut them short.
    pub must_fit: bool,
}

#[doc(hidden)] // The way to it is through `InMemory`; these are for the C library.
impl Descriptor {
    /// An empty descriptor of this `hipdnnBackendDescriptorType_t`.
    pub fn new(descriptor_type: i32) -> Result<Self> {
        let operation = ops::tables().find(|(_, table)| table.descriptor.value == descriptor_type);
        match (descriptor_type, operation) {
            (kind::BACKEND_TENSOR_DESCRIPTOR, _) => Ok(Self::of(Subject::Tensor, tensor_fields())),
            (kind::BACKEND_OPERATIONGRAPH_DESCRIPTOR, _) => Ok(Self::graph()),
            (_, Some((schema, table))) => {
                Ok(Self::of(Subject::Operation(schema, table), operation_fields(schema, table)))
            }
            (other, None) => Err(error!(Backend(status::NOT_SUPPORTED), "descriptor type {other} is not supported")),
        }
    }

    /// An empty graph descriptor.
    pub fn graph() -> Self {
        Self::of(Subject::Graph, graph_fields())
    }

    fn of(subject: Subject, fields: Vec<Field>) -> Self {
        let state = RwLock::new(State { values: fields.iter().map(Field::unset).collect(), is_finalized: false });
        Self(Arc::new(Shared { subject, fields, state }))
    }

    /// Whether it is a graph descriptor.
    pub fn is_graph(&self) -> bool {
        matches!(self.0.subject, Subject::Graph)
    }

    /// Whether it has been finalized, after which it never changes.
    pub fn is_finalized(&self) -> bool {
        self.read().is_finalized
    }

    /// The type tag of an attribute that can be set now.
    pub fn settable_tag(&self, attribute: i32) -> Result<i32> {
        ensure!(!self.is_finalized(), Backend(status::NOT_INITIALIZED), "the descriptor is already finalized");
        Ok(self.field(attribute)?.1.kind.tag())
    }

    /// Sets an attribute. The operations of a graph are appended to; anything else is replaced.
    pub fn set(&self, attribute: i32, elements: Elements<Self>) -> Result<()> {
        let (position, field) = self.field(attribute)?;
        let value = elements.decode(field.kind).at(|| field.label())?;
        ensure!(!value.is_empty() || field.kind.tag() == tag::CHAR, "{} needs at least one element", field.label());
        value.tensors().iter().try_for_each(|argument| self.check_argument(argument)).at(|| field.label())?;
        if let (Subject::Tensor, Value::Bytes(bytes)) = (self.0.subject, &value) {
            self.check_value(bytes)?;
        }
        let mut state = self.write();
        ensure!(!state.is_finalized, Backend(status::NOT_INITIALIZED), "the descriptor is already finalized");
        match (&mut state.values[position], value) {
            (Value::Tensors(operations), Value::Tensors(more)) if self.is_graph() => operations.extend(more),
            (old, new) => *old = new,
        }
        Ok(())
    }

    /// Checks that everything required is set, and that the operation's own rule holds. Shapes are not compared.
    pub fn finalize(&self) -> Result<()> {
        let values = self.read().values.clone();
        require(&self.0.fields, &values)?;
        match self.0.subject {
            Subject::Tensor => {
                let Tensor { dims, strides, .. } = self.to_tensor();
                ensure!(dims.len() == strides.len(), "there are {} dims and {} strides", dims.len(), strides.len());
                if let Some(Value::Bytes(bytes)) = values.last() {
                    self.check_value(bytes)?;
                }
            }
            Subject::Operation(schema, _) => {
                let mut graph = Graph::default();
                let values = values.into_iter().map(|value| value.map(|tensor| graph.tensor(tensor.to_tensor())));
                schema.default_op().with_values(values.collect()).operation().check(&graph)?;
            }
            Subject::Graph => self.check_tensors_of_graph()?,
        }
        self.write().is_finalized = true;
        Ok(())
    }

    /// The content of an attribute.
    pub fn get(&self, attribute: i32) -> Result<Reply> {
        let state = self.read();
        ensure!(
            state.is_finalized || self.is_graph(),
            Backend(status::NOT_INITIALIZED),
            "the descriptor is not finalized"
        );
        let plain = |tag, bytes| Ok(Reply { tag, elements: Elements::Plain(bytes), is_text: false, must_fit: true });
        let has_value = matches!(state.values.last(), Some(Value::Bytes(_)));
        match self.0.subject {
            Subject::Tensor if attribute == IS_BY_VALUE.attribute.value => {
                return plain(tag::BOOLEAN, vec![has_value.into()]);
            }
            Subject::Tensor => ensure_value(attribute, has_value)?,
            Subject::Operation(_, table) if attribute == attribute::OPERATION_TYPE_EXT => {
                return plain(tag::OPERATION_TYPE_EXT, table.operation_type.value.to_ne_bytes().to_vec());
            }
            _ => {}
        }
        let (position, field) = self.field(attribute)?;
        let mut elements = Elements::encode(field.kind, state.values[position].clone());
        let is_text = matches!(field.kind, Kind::Text);
        if let (Elements::Plain(bytes), true) = (&mut elements, is_text) {
            bytes.push(0);
        }
        let must_fit = [VALUE, OPERATIONS].iter().any(|whole| whole.attribute.value == attribute);
        Ok(Reply { tag: field.kind.tag(), elements, is_text, must_fit })
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn field(&self, attribute: i32) -> Result<(usize, &Field)> {
        let found = self.0.fields.iter().enumerate().find(|(_, field)| field.attribute.value == attribute);
        found.ok_or_else(|| error!(Backend(status::NOT_SUPPORTED), "this descriptor has no attribute {attribute}"))
    }

    /// The descriptors that this one holds.
    fn parts(&self) -> Vec<Self> {
        self.read().values.iter().flat_map(Value::tensors).cloned().collect()
    }

    /// What a tensor descriptor says, its value and ragged offset aside.
    fn to_tensor(&self) -> Tensor {
        Tensor::from_values(&mut self.read().values.iter().map(|value| value.clone().map(|_| TensorId::NEW)))
    }

    fn check_argument(&self, argument: &Self) -> Result<()> {
        if self.is_graph() {
            let is_operation = matches!(argument.0.subject, Subject::Operation(..));
            ensure!(is_operation, Backend(status::NOT_SUPPORTED), "expected an operation descriptor");
        } else {
            ensure!(matches!(argument.0.subject, Subject::Tensor), "expected a tensor descriptor");
        }
        ensure!(argument.is_finalized(), Backend(status::BAD_PARAM_NOT_FINALIZED), "the descriptor is not finalized");
        Ok(())
    }

    fn check_value(&self, bytes: &[u8]) -> Result<()> {
        let data_type =
            self.to_tensor().data_type.ok_or_else(|| error!(NotSet, "set the data type before the value"))?;
        check_value_type(data_type)?;
        ensure!(
            bytes.len() == data_type.bytes(1),
            "a {data_type} value has {} bytes, not {}",
            data_type.bytes(1),
            bytes.len()
        );
        Ok(())
    }

    fn check_tensors_of_graph(&self) -> Result<()> {
        let mut by_uid = HashMap::new();
        for owner in self.parts().iter().flat_map(Self::parts) {
            let offsets = owner.parts();
            for offset in offsets.iter().map(Self::to_tensor) {
                let is_plain = !offset.is_virtual && offset.ragged_offset.is_none();
                ensure!(is_plain, "{} holds ragged offsets, so it cannot be virtual or ragged", offset.label());
            }
            for descriptor in offsets.into_iter().chain([owner]) {
                let uid = descriptor.to_tensor().uid.unwrap_or_default();
                let first = by_uid.entry(uid).or_insert_with(|| descriptor.clone());
                ensure!(Arc::ptr_eq(&first.0, &descriptor.0), "two tensor descriptors have uid {uid}");
            }
        }
        Ok(())
    }
}

/// Unlike other attributes, a value that is absent cannot be asked for.
fn ensure_value(attribute: i32, has_value: bool) -> Result<()> {
    ensure!(has_value || attribute != VALUE.attribute.value, "the tensor has no value");
    Ok(())
}

/// The backend whose descriptors live in this process's memory, without a C library in between.
#[derive(Clone, Copy, Debug, Default)]
pub struct InMemory;

impl Backend for InMemory {
    type Descriptor = Descriptor;

    fn create(&self, kind: i32) -> Result<Descriptor> {
        Descriptor::new(kind)
    }

    fn set(&self, target: &Descriptor, attribute: i32, tag: i32, new: Elements<&Descriptor>) -> Result<()> {
        check_tag(tag, target.settable_tag(attribute)?)?;
        let owned = match new {
            Elements::Plain(bytes) => Elements::Plain(bytes),
            Elements::Descriptors(descriptors) => Elements::Descriptors(descriptors.into_iter().cloned().collect()),
        };
        target.set(attribute, owned)
    }

    fn finalize(&self, target: &Descriptor) -> Result<()> {
        target.finalize()
    }

    fn count(&self, source: &Descriptor, attribute: i32, tag: i32) -> Result<usize> {
        Ok(self.get(source, attribute, tag, usize::MAX)?.count(tag))
    }

    fn get(&self, source: &Descriptor, attribute: i32, tag: i32, capacity: usize) -> Result<Elements<Descriptor>> {
        let mut reply = source.get(attribute)?;
        check_tag(tag, reply.tag)?;
        match &mut reply.elements {
            Elements::Plain(bytes) => bytes.truncate(capacity.saturating_mul(element_size(tag))),
            Elements::Descriptors(descriptors) => descriptors.truncate(capacity),
        }
        Ok(reply.elements)
    }
}

fn check_tag(given: i32, expected: i32) -> Result<()> {
    ensure!(given == expected, "the attribute has type {expected}, not {given}");
    Ok(())
}
