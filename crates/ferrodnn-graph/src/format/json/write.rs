//! From a graph to JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ferrodnn_ir::{DataType, Scalar};
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::{COMPUTE_TYPE, VERSION_KEY, VERSION_PARTS};
use crate::format::literal::{Literal, MEMBERS};
use crate::format::{Stored, StoredNode, StoredTensor};
use crate::schema::{Field, FieldType, Kind, Record, Value};
use crate::{Graph, Tensor};

type Object<'a> = BTreeMap<Cow<'static, str>, Entry<'a>>;

#[derive(Clone)]
enum Entry<'a> {
    /// Text that stays on one line.
    Line(Box<RawValue>),
    Object(Object<'a>),
    Tensors(&'a [StoredTensor]),
    Nodes(&'a [StoredNode]),
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Line(text) => text.serialize(serializer),
            Self::Object(object) => object.serialize(serializer),
            Self::Tensors(tensors) => serializer.collect_seq(tensors.iter().map(tensor_object)),
            Self::Nodes(nodes) => serializer.collect_seq(nodes.iter().map(node_object)),
        }
    }
}

const INFALLIBLE: &str = "every key is text";

pub fn write(graph: &Stored, is_indented: bool) -> String {
    let mut object = attributes(Graph::FIELDS, &graph.settings);
    object.insert("tensors".into(), Entry::Tensors(&graph.tensors));
    object.insert("nodes".into(), Entry::Nodes(&graph.nodes));
    if let Some(version) = graph.version {
        object.insert(VERSION_KEY.into(), line(BTreeMap::from_iter(VERSION_PARTS.into_iter().zip(version))));
    }
    if let Some(id) = graph.id {
        object.insert("id".into(), line(id.to_string()));
    }
    match is_indented {
        true => serde_json::to_string_pretty(&object).expect(INFALLIBLE) + "\n",
        false => serde_json::to_string(&object).expect(INFALLIBLE),
    }
}

/// An object of the fields that are present.
pub fn write_attributes<'a>(fields: impl IntoIterator<Item = &'a Field>, values: &[Value<i64>]) -> String {
    serde_json::to_string(&attributes(fields, values)).expect(INFALLIBLE)
}

fn tensor_object(tensor: &StoredTensor) -> Object<'static> {
    let mut object = attributes(Tensor::FIELDS, &tensor.values);
    if let Some(Literal { member, stored }) = Literal::of(&tensor.unlinked()) {
        let (name, _, stored_type) = MEMBERS[member];
        let value = match stored {
            _ if stored_type == DataType::Boolean => line(stored.is_true()),
            Scalar::Float(value) => float(value),
            Scalar::Int(value) => line(value),
        };
        object.extend([("value_type".into(), line(name)), ("value".into(), value)]);
    }
    object
}

fn node_object(node: &StoredNode) -> Object<'static> {
    let mut sections = BTreeMap::<_, Object>::new();
    let (type_name, layout) = node.schema.json().expect("an operation without a node type is carried by a custom one");
    for (field, value) in node.schema.fields().zip(&node.values) {
        if let Some(entry) = entry(field, value).or_else(|| layout.writes_null.then(|| line(()))) {
            let section = sections.entry(layout.section(field.role)).or_default();
            // hipDNN ignores the spelling that it does not know.
            section.extend(field.old_key.map(|key| (key.into(), entry.clone())));
            section.insert(field.key(), entry);
        }
    }
    let mut object = sections.remove(&None).unwrap_or_default();
    object.extend(sections.into_iter().filter_map(|(key, section)| Some((key?.into(), Entry::Object(section)))));
    object.extend([("name".into(), line(&node.name)), ("type".into(), line(type_name))]);
    object.extend(attributes([&COMPUTE_TYPE], &[node.compute_data_type.to_value().map(|_| 0)]));
    object
}

fn attributes<'a>(fields: impl IntoIterator<Item = &'a Field>, values: &[Value<i64>]) -> Object<'static> {
    fields.into_iter().zip(values).filter_map(|(field, value)| Some((field.key(), entry(field, value)?))).collect()
}

fn entry(field: &Field, value: &Value<i64>) -> Option<Entry<'static>> {
    Some(match (value, field.kind) {
        (&Value::Member(member), Kind::Mode(mode)) if field.is_json_number => line(mode.members[member].stored.value),
        (&Value::Member(member), Kind::Mode(mode)) => line(mode.json_case(mode.members[member].json)),
        (_, Kind::Mode(mode)) => line(mode.json_case(mode.unset?)),
        (Value::Tensor(number) | Value::Int(number), _) => line(number),
        (Value::Tensors(list) | Value::Ints(list), _) => line(list),
        (Value::Bool(value), _) => line(value),
        (&Value::Float(bits), _) => float(f32::from_bits(bits).into()),
        (Value::Text(text), _) => line(text),
        (Value::Bytes(bytes), _) => line(bytes),
        (Value::Absent | Value::Member(_), _) => return None,
    })
}

/// JSON has no numbers for `inf`, `-inf` and `nan`, so they are strings.
fn float(value: f64) -> Entry<'static> {
    if value.is_finite() { line(value) } else { line(value.to_string().to_lowercase()) }
}

fn line(value: impl Serialize) -> Entry<'static> {
    Entry::Line(to_raw_value(&value).expect(INFALLIBLE))
}
