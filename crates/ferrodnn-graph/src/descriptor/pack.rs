//! From a graph to descriptors, and back.

use std::collections::HashMap;

use ferrodnn_ir::{DataType, Scalar};

use super::{Backend, Elements, IS_BY_VALUE, OPERATIONS, VALUE, graph_fields, operation_fields, tensor_fields};
use crate::abi::{attribute, kind, status, tag};
use crate::format::{Stored, StoredNode, StoredTensor, Values};
use crate::schema::{Field, FieldType, Kind, Presence, Record, Value};
use crate::{Context, ErrorKind, Graph, Result, Tensor, ensure, error, ops};

/// Turns a graph into a graph descriptor, after [resolving its defaults](Graph::resolved).
///
/// The descriptor is not finalized, as that takes a handle. Each tensor becomes one descriptor, which its operations
/// share.
pub fn pack<B: Backend>(backend: &B, graph: &Graph) -> Result<B::Descriptor> {
    let Stored { settings, tensors, nodes, .. } = Stored::new(&graph.resolved()?);
    let pending = tensors.into_iter().map(|tensor| (tensor.unlinked().uid.unwrap_or_default(), tensor)).collect();
    let mut packer = Packer { backend, pending, packed: HashMap::new() };
    let operations = nodes.into_iter().map(|node| packer.operation(node)).collect::<Result<Vec<_>>>()?;
    let settings = settings.into_iter().map(|value| value.map(|_| unreachable!("no setting is a tensor")));
    let values = settings.chain([Value::Tensors(operations.iter().collect())]);
    let descriptor = backend.create(kind::BACKEND_OPERATIONGRAPH_DESCRIPTOR).at(|| "graph")?;
    for (field, value) in graph_fields().iter().zip(values) {
        set(backend, &descriptor, field, value).at(|| format!("graph {}", field.label()))?;
    }
    Ok(descriptor)
}

struct Packer<'a, B: Backend> {
    backend: &'a B,
    pending: HashMap<i64, StoredTensor>,
    packed: HashMap<i64, B::Descriptor>,
}

impl<B: Backend> Packer<'_, B> {
    fn operation(&mut self, node: StoredNode) -> Result<B::Descriptor> {
        let table = node.table();
        let StoredNode { name, compute_data_type, schema, mut values } = node;
        values.extend([compute_data_type.to_value().map(|_| 0), Value::Text(name)]);
        self.record(
            table.descriptor.value,
            &schema.function.replace('_', " "),
            &operation_fields(schema, table),
            values,
        )
    }

    /// Packs a tensor at its first use.
    fn tensor(&mut self, uid: i64) -> Result<()> {
        let Some(mut tensor) = self.pending.remove(&uid) else { return Ok(()) };
        let value = tensor.unlinked().value_bits();
        let bytes = value.map(|(data_type, bits)| bits.to_le_bytes()[..data_type.bytes(1)].to_vec());
        tensor.values.push(bytes.map_or(Value::Absent, Value::Bytes));
        let descriptor =
            self.record(kind::BACKEND_TENSOR_DESCRIPTOR, &format!("uid {uid}"), &tensor_fields(), tensor.values)?;
        self.packed.insert(uid, descriptor);
        Ok(())
    }

    fn record(&mut self, kind: i32, subject: &str, fields: &[Field], values: Values) -> Result<B::Descriptor> {
        let descriptor = self.backend.create(kind).at(|| subject)?;
        for (field, value) in fields.iter().zip(values) {
            let place = || format!("{subject} {}", field.label());
            value.tensors().iter().try_for_each(|&uid| self.tensor(uid)).at(place)?;
            set(self.backend, &descriptor, field, value.map(|uid| &self.packed[&uid])).at(place)?;
        }
        self.backend.finalize(&descriptor).at(|| subject)?;
        Ok(descriptor)
    }
}

fn set<B: Backend>(backend: &B, target: &B::Descriptor, field: &Field, value: Value<&B::Descriptor>) -> Result<()> {
    if value.is_empty() {
        return Ok(());
    }
    backend.set(target, field.attribute.value, field.kind.tag(), Elements::encode(field.kind, value))
}

/// Rebuilds the graph from a graph descriptor, finalized or not, with one tensor for each uid.
pub fn unpack<B: Backend>(backend: &B, descriptor: &B::Descriptor) -> Result<Graph> {
    let mut unpacker = Unpacker { backend, tensors: Vec::new(), seen: Default::default() };
    let settings = unpacker.record(descriptor, "graph", Graph::FIELDS)?;
    let operations = get(backend, descriptor, &OPERATIONS).at(|| "graph operations")?;
    let nodes = operations.tensors().iter().map(|operation| unpacker.operation(operation)).collect::<Result<_>>()?;
    let mut graph = Stored { settings, tensors: unpacker.tensors, nodes, ..Stored::default() }.into_graph()?;
    graph.stamp_version();
    Ok(graph)
}

struct Unpacker<'a, B> {
    backend: &'a B,
    tensors: Vec<StoredTensor>,
    seen: std::collections::HashSet<i64>,
}

impl<B: Backend> Unpacker<'_, B> {
    fn operation(&mut self, descriptor: &B::Descriptor) -> Result<StoredNode> {
        let number = self.backend.get(descriptor, attribute::OPERATION_TYPE_EXT, tag::OPERATION_TYPE_EXT, 1);
        let number = number.and_then(|number| number.decode(Kind::I32)).at(|| "operation type")?;
        let found = ops::tables()
            .find(|(_, table)| matches!(number, Value::Int(n) if n == i64::from(table.operation_type.value)));
        let (schema, table) = found.ok_or_else(|| error!(Unsupported, "operation type: it is from a newer hipDNN"))?;
        let mut values =
            self.record(descriptor, &schema.function.replace('_', " "), &operation_fields(schema, table))?;
        let mut last = || values.pop().unwrap_or(Value::Absent).map(|_| Default::default());
        let (name, compute_data_type) = (String::from_value(last()).unwrap_or_default(), DataType::from_value(last()));
        Ok(StoredNode { name, compute_data_type, schema, values })
    }

    /// Unpacks a tensor unless its uid is known, and returns that.
    fn tensor(&mut self, descriptor: &B::Descriptor) -> Result<i64> {
        let Value::Int(uid) = get(self.backend, descriptor, &Tensor::FIELDS[0]).at(|| "uid")? else {
            return Err(error!(NotSet, "uid is not set"));
        };
        if self.seen.insert(uid) {
            let subject = format!("uid {uid}");
            let mut tensor = StoredTensor { values: self.record(descriptor, &subject, Tensor::FIELDS)?, value: None };
            if let Some(data_type) = tensor.unlinked().data_type {
                tensor.value = self.value(descriptor, data_type).at(|| format!("{subject} value"))?;
            }
            self.tensors.push(tensor);
        }
        Ok(uid)
    }

    fn value(&self, descriptor: &B::Descriptor, data_type: DataType) -> Result<Option<Scalar>> {
        if !matches!(get(self.backend, descriptor, &IS_BY_VALUE)?, Value::Bool(true)) {
            return Ok(None);
        }
        match self.backend.get(descriptor, VALUE.attribute.value, tag::CHAR, size_of::<u64>())? {
            Elements::Plain(bytes) if bytes.len() >= data_type.bytes(1) => Ok(Some(Scalar::read(data_type, &bytes, 0))),
            _ => Err(error!(Invalid, "it is shorter than a {data_type}")),
        }
    }

    fn record(&mut self, descriptor: &B::Descriptor, subject: &str, fields: &[Field]) -> Result<Values> {
        let mut read = |field: &Field| {
            let value = get(self.backend, descriptor, field)?;
            ensure!(field.presence != Presence::Required || !value.is_empty(), NotSet, "it is not set");
            value.try_map(|tensor| self.tensor(&tensor))
        };
        fields.iter().map(|field| read(field).at(|| format!("{subject} {}", field.label()))).collect()
    }
}

fn get<B: Backend>(backend: &B, source: &B::Descriptor, field: &Field) -> Result<Value<B::Descriptor>> {
    let (attribute, tag) = (field.attribute.value, field.kind.tag());
    let is_text = matches!(field.kind, Kind::Text);
    let count = if field.kind.is_list() || field.presence == Presence::Optional || field.is_recent {
        match backend.count(source, attribute, tag) {
            // An older backend does not know the attribute, so it cannot have been set.
            Err(error)
                if error.kind() == ErrorKind::Backend(status::NOT_SUPPORTED) && (is_text || !field.kind.is_list()) =>
            {
                0
            }
            count => count?,
        }
    } else {
        1
    };
    if count == 0 {
        return Ok(field.unset());
    }
    let mut elements = backend.get(source, attribute, tag, count)?;
    ensure!(elements.count(tag) == count, "the backend announced {count} elements and gave {}", elements.count(tag));
    if let (Elements::Plain(bytes), true) = (&mut elements, is_text) {
        bytes.pop(); // the terminating NUL
    }
    elements.decode(field.kind)
}
