//! hipDNN's FlatBuffers format for graphs.

use ferrodnn_ir::{DataType, Scalar};
use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, Push, PushAlignment, UnionWIPOffset, WIPOffset};
use uuid::Uuid;

use super::flat::{Position, Reader, entry};
use super::literal::{Literal, MEMBERS};
use super::{Stored, StoredNode, StoredTensor, Values, check_length};
use crate::schema::{Field, FieldType, Kind, Mode, Presence, Record, Value};
use crate::{Context, Graph, Result, Tensor, error, limits, ops};

type Offset = WIPOffset<UnionWIPOffset>;
type Indirect = ForwardsUOffset<Position>;

/// The slots that no declared field occupies.
mod slot {
    pub const GRAPH_TENSORS: u16 = 4;
    pub const GRAPH_NODES: u16 = 5;
    pub const GRAPH_VERSION: u16 = 8;
    pub const GRAPH_ID: u16 = 9;
    pub const NODE_NAME: u16 = 0;
    pub const NODE_COMPUTE_TYPE: u16 = 1;
    pub const NODE_TAG: u16 = 2;
    pub const NODE_ATTRIBUTES: u16 = 3;
    pub const TENSOR_VALUE_TAG: u16 = 6;
    pub const TENSOR_VALUE: u16 = 7;
}

/// A struct of `N` bytes.
struct Struct<const N: usize>([u8; N]);

impl<const N: usize> Push for Struct<N> {
    type Output = [u8; N];

    unsafe fn push(&self, destination: &mut [u8], _: usize) {
        destination[..N].copy_from_slice(&self.0);
    }

    fn alignment() -> PushAlignment {
        PushAlignment::new(4)
    }
}

pub(super) fn write(graph: &Stored) -> Vec<u8> {
    let builder = &mut FlatBufferBuilder::new();
    let tensors: Vec<_> = graph.tensors.iter().map(|tensor| write_tensor(builder, tensor)).collect();
    let nodes: Vec<_> = graph.nodes.iter().map(|node| write_node(builder, node)).collect();
    let (tensors, nodes) = (builder.create_vector(&tensors), builder.create_vector(&nodes));
    let root = write_table(builder, Graph::FIELDS, &graph.settings, |builder| {
        builder.push_slot_always(entry(slot::GRAPH_TENSORS), tensors);
        builder.push_slot_always(entry(slot::GRAPH_NODES), nodes);
        if let Some(version) = graph.version {
            let bytes = std::array::from_fn(|byte| version[byte / 4].to_le_bytes()[byte % 4]);
            builder.push_slot_always(entry(slot::GRAPH_VERSION), Struct::<12>(bytes));
        }
        if let Some(id) = graph.id {
            builder.push_slot_always(entry(slot::GRAPH_ID), Struct(id.into_bytes()));
        }
    });
    builder.finish_minimal(root);
    builder.finished_data().to_vec()
}

fn write_tensor(builder: &mut FlatBufferBuilder, tensor: &StoredTensor) -> Offset {
    let literal = Literal::of(&tensor.unlinked()).map(|Literal { member, stored }| {
        let stored_type = MEMBERS[member].2;
        let bits = stored.encode(stored_type);
        let offset = match stored_type.bits() {
            64 => builder.push(bits).as_union_value(),
            32 => builder.push(bits as u32).as_union_value(),
            _ => builder.push(bits as u8).as_union_value(),
        };
        (member as u8 + 1, offset)
    });
    write_table(builder, Tensor::FIELDS, &tensor.values, |builder| {
        if let Some((tag, offset)) = literal {
            builder.push_slot_always(entry(slot::TENSOR_VALUE_TAG), tag);
            builder.push_slot_always(entry(slot::TENSOR_VALUE), offset);
        }
    })
}

fn write_node(builder: &mut FlatBufferBuilder, node: &StoredNode) -> Offset {
    let attributes = write_table(builder, node.schema.fields(), &node.values, |_| ());
    let name = builder.create_string(&node.name);
    write_table(builder, [], &[], |builder| {
        builder.push_slot_always(entry(slot::NODE_NAME), name);
        if let Value::Member(member) = node.compute_data_type.to_value() {
            builder
                .push_slot_always(entry(slot::NODE_COMPUTE_TYPE), DataType::SCHEMA.members[member].stored.value as i8);
        }
        builder.push_slot_always(entry(slot::NODE_TAG), node.table().tag);
        builder.push_slot_always(entry(slot::NODE_ATTRIBUTES), attributes);
    })
}

/// Writes a table of these fields, and of whatever `more` adds.
fn write_table<'a, 'b>(
    builder: &mut FlatBufferBuilder<'b>,
    fields: impl IntoIterator<Item = &'a Field>,
    values: &[Value<i64>],
    more: impl FnOnce(&mut FlatBufferBuilder<'b>),
) -> Offset {
    // Lists must be complete before their table starts.
    let fields: Vec<_> = fields
        .into_iter()
        .zip(values)
        .map(|(field, value)| (field, value, write_list(builder, field.kind, value)))
        .collect();
    let table = builder.start_table();
    for (field, value, list) in fields {
        let entry = entry(field.slot);
        match (list, value, field.kind) {
            (Some(list), ..) => builder.push_slot_always(entry, list),
            (_, &Value::Int(number), Kind::I32) => builder.push_slot_always(entry, number as i32),
            (_, &(Value::Int(number) | Value::Tensor(number)), _) => builder.push_slot_always(entry, number),
            (_, &Value::Bool(value), _) => builder.push_slot_always(entry, value),
            (_, &Value::Float(bits), _) => builder.push_slot_always(entry, bits),
            (_, &Value::Member(member), Kind::Mode(mode)) => {
                builder.push_slot_always(entry, mode.members[member].stored.value as i8);
            }
            _ => {}
        }
    }
    more(builder);
    builder.end_table(table).as_union_value()
}

fn write_list(builder: &mut FlatBufferBuilder, kind: Kind, value: &Value<i64>) -> Option<Offset> {
    Some(match (value, kind) {
        (Value::Ints(list), Kind::I32s) => {
            builder.create_vector_from_iter(list.iter().map(|&number| number as i32)).as_union_value()
        }
        (Value::Ints(list) | Value::Tensors(list), _) => builder.create_vector(list).as_union_value(),
        (Value::Text(text), _) => builder.create_string(text).as_union_value(),
        (Value::Bytes(bytes), _) => builder.create_vector(bytes).as_union_value(),
        _ => return None,
    })
}

pub(super) fn read(bytes: &[u8]) -> Result<Stored> {
    Reader::root(bytes, |reader, root| {
        let mut graph = Stored { settings: read_fields(reader, root, Graph::FIELDS)?, ..Stored::default() };
        if let Some(start) = reader.field::<Position>(root, slot::GRAPH_VERSION)? {
            let (parts, _) = reader.structure(start, 12)?.as_chunks();
            graph.version = Some(std::array::from_fn(|part| u32::from_le_bytes(parts[part])));
        }
        if let Some(start) = reader.field::<Position>(root, slot::GRAPH_ID)? {
            graph.id = Uuid::from_slice(reader.structure(start, 16)?).ok();
        }
        let mut tables = |name, slot, most| {
            check_length(reader.len(root, slot)?, most).at(|| name).and_then(|()| reader.list::<Indirect>(root, slot))
        };
        let tensors = tables("tensors", slot::GRAPH_TENSORS, limits::TENSORS)?;
        let nodes = tables("nodes", slot::GRAPH_NODES, limits::NODES)?;
        for (position, table) in tensors.into_iter().enumerate() {
            graph.tensors.push(read_tensor(reader, table).at(|| format!("tensors[{position}]"))?);
        }
        for (position, table) in nodes.into_iter().enumerate() {
            graph.nodes.push(read_node(reader, table).at(|| format!("nodes[{position}]"))?);
        }
        Ok(graph)
    })
}

fn read_tensor(reader: &mut Reader, table: Position) -> Result<StoredTensor> {
    let mut tensor = StoredTensor { values: read_fields(reader, table, Tensor::FIELDS)?, value: None };
    let tag = reader.field::<u8>(table, slot::TENSOR_VALUE_TAG)?.unwrap_or(0);
    if let Some(member) = usize::from(tag).checked_sub(1) {
        let &(.., stored_type) = MEMBERS.get(member).ok_or_else(|| error!(Invalid, "{tag} is no TensorValue"))?;
        let start = reader.field::<Indirect>(table, slot::TENSOR_VALUE)?.ok_or_else(|| error!(Invalid, "no value"))?;
        let stored = Scalar::read(stored_type, reader.structure(start, stored_type.bytes(1))?, 0);
        tensor.value = Some(Literal { member, stored }.value(tensor.unlinked().data_type));
    }
    Ok(tensor)
}

fn read_node(reader: &mut Reader, node: Position) -> Result<StoredNode> {
    let tag = reader.field::<u8>(node, slot::NODE_TAG)?.unwrap_or(0);
    let attributes = reader.field::<Indirect>(node, slot::NODE_ATTRIBUTES)?.filter(|_| tag != 0);
    let attributes = attributes.ok_or_else(|| error!(Invalid, "the node has no operation"))?;
    let found = ops::tables().find(|(_, table)| table.tag == tag);
    let (schema, _) = found.ok_or_else(|| error!(Unsupported, "operation {tag} is from a newer hipDNN"))?;
    let compute_type = reader.field::<i8>(node, slot::NODE_COMPUTE_TYPE)?.unwrap_or(0);
    Ok(StoredNode {
        name: reader.text(node, slot::NODE_NAME)?,
        compute_data_type: DataType::from_value(DataType::SCHEMA.by_stored_number(compute_type.into())?),
        schema,
        values: read_fields(reader, attributes, schema.fields()).at(|| schema.function)?,
    })
}

fn read_fields<'a>(
    reader: &mut Reader,
    table: Position,
    fields: impl IntoIterator<Item = &'a Field>,
) -> Result<Values> {
    fields.into_iter().map(|field| read_field(reader, table, field).at(|| field.key())).collect()
}

fn read_field(reader: &mut Reader, table: Position, field: &Field) -> Result<Value<i64>> {
    let slot = field.slot;
    // Writers leave out a required uid that is zero.
    let implied_uid = (field.presence == Presence::Required).then_some(0);
    let value = match field.kind {
        Kind::Tensor => reader.field::<i64>(table, slot)?.or(implied_uid).map(Value::Tensor),
        Kind::Tensors => Some(Value::Tensors(reader.list::<i64>(table, slot)?)),
        Kind::Bool => reader.field::<u8>(table, slot)?.map(|byte| Value::Bool(byte != 0)),
        Kind::I32 => reader.field::<i32>(table, slot)?.map(|number| Value::Int(number.into())),
        Kind::I64 => reader.field::<i64>(table, slot)?.map(Value::Int),
        Kind::F32 => reader.field::<u32>(table, slot)?.map(Value::Float),
        Kind::I32s => Some(Value::Ints(reader.list::<i32>(table, slot)?.into_iter().map(i64::from).collect())),
        Kind::I64s => Some(Value::Ints(reader.list::<i64>(table, slot)?)),
        Kind::Text => Some(Value::Text(reader.text(table, slot)?)),
        Kind::Bytes => Some(Value::Bytes(reader.bytes(table, slot)?.to_vec())),
        Kind::Mode(mode) => Some(mode.by_stored_number(reader.field::<i8>(table, slot)?.unwrap_or(0).into())?),
    };
    Ok(value.unwrap_or_else(|| field.unset()))
}
