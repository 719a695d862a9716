//! hipDNN's JSON: written as its reader demands, and read leniently.

use ferrodnn_ir::{DataType, Scalar};
use serde_json::{Map, Value as Json, json};

use super::literal::{Literal, MEMBERS};
use super::{Stored, StoredNode, StoredTensor, Values};
use crate::schema::{Field, FieldType, Kind, Record, Role, Value};
use crate::{Context, Graph, Result, Tensor, ensure, error, ops};

type Object = Map<String, Json>;

const NAME: Field = Field::new::<String>(Role::Attribute, "name", "");
const COMPUTE_TYPE: Field = Field::new::<Option<DataType>>(Role::Attribute, "compute_data_type", "");
const VERSION_KEY: &str = "min_required_engine_api_version";
const VERSION_PARTS: [&str; 3] = ["major", "minor", "patch"];

pub(super) fn write(graph: &Stored) -> Json {
    let mut object = write_attributes(Graph::FIELDS, &graph.settings);
    object.insert("tensors".into(), graph.tensors.iter().map(write_tensor).collect());
    object.insert("nodes".into(), graph.nodes.iter().map(write_node).collect());
    if let Some(version) = graph.version {
        object.insert(VERSION_KEY.into(), VERSION_PARTS.into_iter().zip(version).collect());
    }
    if let Some(id) = graph.id {
        object.insert("id".into(), id.to_string().into());
    }
    object.into()
}

fn write_tensor(tensor: &StoredTensor) -> Json {
    let mut object = write_attributes(Tensor::FIELDS, &tensor.values);
    if let Some(Literal { member, stored }) = Literal::of(&tensor.unlinked()) {
        let (name, _, stored_type) = MEMBERS[member];
        let value = match stored {
            _ if stored_type == DataType::Boolean => stored.is_true().into(),
            Scalar::Float(value) => write_float(value),
            Scalar::Int(value) => value.into(),
        };
        object.extend([("value_type".into(), name.into()), ("value".into(), value)]);
    }
    object.into()
}

fn write_node(node: &StoredNode) -> Json {
    let compute_type = write_value(&COMPUTE_TYPE, &node.compute_data_type.to_value().map(|_| 0));
    let mut object = json!({ "name": node.name, "type": node.table.name, "compute_data_type": compute_type });
    let layout = node.table.json;
    for (field, value) in node.schema.fields().zip(&node.values) {
        let value = write_value(field, value);
        if !value.is_null() || layout.writes_null {
            let section = layout.section(field.role).into_iter().fold(&mut object, |node, key| &mut node[key]);
            // hipDNN ignores the spelling that it does not know.
            for key in [&*field.key()].into_iter().chain(field.old_key) {
                section[key] = value.clone();
            }
        }
    }
    object
}

/// An object of the fields that are present.
pub(crate) fn write_attributes<'a>(fields: impl IntoIterator<Item = &'a Field>, values: &[Value<i64>]) -> Object {
    let entries = fields.into_iter().zip(values).map(|(field, value)| (field.key().into(), write_value(field, value)));
    entries.filter(|(_, value)| !value.is_null()).collect()
}

fn write_value(field: &Field, value: &Value<i64>) -> Json {
    match (value, field.kind) {
        (&Value::Member(member), Kind::Mode(mode)) if field.is_json_number => mode.members[member].stored.value.into(),
        (&Value::Member(member), Kind::Mode(mode)) => mode.json_case(mode.members[member].json).into(),
        (_, Kind::Mode(mode)) => mode.unset.map(|name| mode.json_case(name)).into(),
        (Value::Tensor(number) | Value::Int(number), _) => json!(number),
        (Value::Tensors(list) | Value::Ints(list), _) => json!(list),
        (Value::Bool(value), _) => json!(value),
        (&Value::Float(bits), _) => write_float(f32::from_bits(bits).into()),
        (Value::Text(text), _) => json!(text),
        (Value::Bytes(bytes), _) => json!(bytes),
        (Value::Absent | Value::Member(_), _) => Json::Null,
    }
}

/// JSON has no numbers for `inf`, `-inf` and `nan`, so they are strings.
fn write_float(value: f64) -> Json {
    if value.is_finite() { value.into() } else { value.to_string().to_lowercase().into() }
}

pub(super) fn read(text: &str) -> Result<Stored> {
    let root: Json = serde_json::from_str(text).map_err(|cause| error!(Invalid, "not valid JSON: {cause}"))?;
    ensure!(root.is_object(), "a graph is a JSON object with the keys \"tensors\" and \"nodes\"");
    let version = |version: &Json| -> Result<_> {
        let [major, minor, patch] =
            VERSION_PARTS.map(|part| integer(&version[part]).at(|| format!("{VERSION_KEY}.{part}")));
        Ok([major?, minor?, patch?])
    };
    let id = |id: &Json| id.as_str().and_then(|id| id.parse().ok()).ok_or_else(|| expected("a UUID", id));
    Ok(Stored {
        settings: read_attributes(Graph::FIELDS, &root)?,
        version: present(&root, VERSION_KEY).map(version).transpose()?,
        id: present(&root, "id").map(id).transpose().at(|| "id")?,
        tensors: read_objects(&root, "tensors", read_tensor)?,
        nodes: read_objects(&root, "nodes", read_node)?,
    })
}

fn read_objects<T>(root: &Json, key: &str, read: fn(&Json) -> Result<T>) -> Result<Vec<T>> {
    let list = root[key].as_array().ok_or_else(|| error!(Invalid, "the graph has no array {key:?}"))?;
    let read = |item: &Json| if item.is_object() { read(item) } else { Err(expected("an object", item)) };
    list.iter().enumerate().map(|(position, item)| read(item).at(|| format!("{key}[{position}]"))).collect()
}

fn read_tensor(object: &Json) -> Result<StoredTensor> {
    ensure!(present(object, "uid").is_some(), NotSet, "uid is not set");
    let mut tensor = StoredTensor { values: read_attributes(Tensor::FIELDS, object)?, value: None };
    let Some(name) = present(object, "value_type") else {
        ensure!(
            present(object, "value").is_none(),
            NotSet,
            "value is given without a value_type, such as \"Float32Value\""
        );
        return Ok(tensor);
    };
    let names = MEMBERS.map(|(name, ..)| name);
    let member = names.iter().position(|known| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(known)));
    let member = member.ok_or_else(|| expected(&format!("one of {}", names.join(", ")), name)).at(|| "value_type")?;
    let value = &object["value"];
    let stored = match MEMBERS[member].2 {
        DataType::Boolean => boolean(value).map(|value| Scalar::Int(value.into())),
        DataType::Uint8 => integer::<u8>(value).map(|value| Scalar::Int(value.into())),
        DataType::Int32 => integer::<i32>(value).map(|value| Scalar::Int(value.into())),
        DataType::Int64 => integer(value).map(Scalar::Int),
        _ => float(value).map(Scalar::Float),
    };
    tensor.value = Some(Literal { member, stored: stored.at(|| "value")? }.value(tensor.unlinked().data_type));
    Ok(tensor)
}

fn read_node(object: &Json) -> Result<StoredNode> {
    let kind = &object["type"];
    let found =
        ops::tables().find(|(_, table)| kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case(table.name)));
    let (schema, table) = found.ok_or_else(|| {
        let known: Vec<_> = ops::tables().map(|(_, table)| table.name).collect();
        error!(Invalid, "type: {}", expected(&format!("one of {}", known.join(", ")), kind))
    })?;
    // Revisions of hipDNN disagree about where a field stands, so look in its own place first and then in the others.
    let read = |field: &Field| {
        let own = table.json.section(field.role).map_or(object, |section| &object[section]);
        let others = ["inputs", "outputs", "parameters", "attributes"].map(|section| &object[section]);
        read_field(field, [own, object].into_iter().chain(others))
    };
    let [name, compute_type] = [NAME, COMPUTE_TYPE].map(|field| read_field(&field, [object]));
    Ok(StoredNode {
        name: if let Value::Text(name) = name? { name } else { String::new() },
        compute_data_type: DataType::from_value(compute_type?.map(|_| Default::default())),
        schema,
        table,
        values: schema.fields().map(read).collect::<Result<_>>().at(|| schema.function)?,
    })
}

/// The fields of one object.
pub(crate) fn read_attributes<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Json) -> Result<Values> {
    fields.into_iter().map(|field| read_field(field, [object])).collect()
}

fn read_field<'a>(field: &Field, objects: impl IntoIterator<Item = &'a Json>) -> Result<Value<i64>> {
    let key = field.key();
    let found =
        objects.into_iter().find_map(|object| present(object, &key).or_else(|| present(object, field.old_key?)));
    found.map_or(Ok(field.unset()), |json| read_value(field.kind, json).at(|| key))
}

fn read_value(kind: Kind, json: &Json) -> Result<Value<i64>> {
    Ok(match kind {
        Kind::Tensor => Value::Tensor(integer(json)?),
        Kind::Tensors => Value::Tensors(integers(json)?),
        Kind::Bool => Value::Bool(boolean(json)?),
        Kind::I32 => Value::Int(integer::<i32>(json)?.into()),
        Kind::I64 => Value::Int(integer(json)?),
        Kind::F32 => Value::Float((float(json)? as f32).to_bits()),
        Kind::I32s => Value::Ints(integers::<i32>(json)?.into_iter().map(i64::from).collect()),
        Kind::I64s => Value::Ints(integers(json)?),
        Kind::Text => Value::Text(json.as_str().ok_or_else(|| expected("a string", json))?.to_owned()),
        Kind::Bytes => Value::Bytes(integers(json)?),
        Kind::Mode(mode) => match json.as_str() {
            Some(name) => mode.by_name(name)?,
            None => mode.by_stored_number(json.as_i64().ok_or_else(|| expected("a name", json))?)?,
        },
    })
}

fn present<'a>(object: &'a Json, key: &str) -> Option<&'a Json> {
    object.get(key).filter(|value| !value.is_null())
}

fn boolean(json: &Json) -> Result<bool> {
    json.as_bool().ok_or_else(|| expected("true or false", json))
}

fn float(json: &Json) -> Result<f64> {
    let non_finite = || json.as_str()?.parse::<f64>().ok().filter(|value| !value.is_finite());
    json.as_f64().or_else(non_finite).ok_or_else(|| expected("a number, \"inf\", \"-inf\" or \"nan\"", json))
}

fn integer<T: TryFrom<i64>>(json: &Json) -> Result<T> {
    let value = json.as_i64().and_then(|value| value.try_into().ok());
    value.ok_or_else(|| expected(&format!("an integer that fits {}", std::any::type_name::<T>()), json))
}

fn integers<T: TryFrom<i64>>(json: &Json) -> Result<Vec<T>> {
    json.as_array().ok_or_else(|| expected("an array of integers", json))?.iter().map(integer).collect()
}

fn expected(what: &str, found: &Json) -> crate::Error {
    error!(Invalid, "expected {what}, found {:.60}", found.to_string())
}
