//! From JSON to a graph.

use std::borrow::Cow;

use ferrodnn_ir::{DataType, Scalar};

use super::text::{Json, Object};
use super::{COMPUTE_TYPE, NAME, VERSION_KEY, VERSION_PARTS};
use crate::format::literal::{Literal, MEMBERS};
use crate::format::{Stored, StoredNode, StoredTensor, Values};
use crate::schema::{Field, FieldType, Kind, Record, Value};
use crate::{Context, Graph, Result, Tensor, ensure, error, limits, ops};

/// The objects within a node that may hold its fields.
const SECTIONS: [&str; 4] = ["inputs", "outputs", "parameters", "attributes"];

pub fn read(text: &str) -> Result<Stored> {
    let root = Json::parse(text)?.object().at(|| "a graph has the keys \"tensors\" and \"nodes\"")?;
    check_keys(&[&root], Graph::FIELDS, &["tensors", "nodes", "id", VERSION_KEY])?;
    let items = |key: &str, most| {
        root.get(key).ok_or_else(|| error!(Invalid, "the graph has no array {key:?}"))?.items(most).at(|| key)
    };
    let (tensors, nodes) = (items("tensors", limits::TENSORS)?, items("nodes", limits::NODES)?);
    let id = |id: Json| id.string()?.parse().map_err(|_| id.is_not("a UUID"));
    Ok(Stored {
        settings: read_fields(Graph::FIELDS, &root)?,
        version: root.get(VERSION_KEY).map(read_version).transpose().at(|| VERSION_KEY)?,
        id: root.get("id").map(id).transpose().at(|| "id")?,
        tensors: read_each("tensors", tensors, read_tensor)?,
        nodes: read_each("nodes", nodes, read_node)?,
    })
}

/// The fields of a text that is one object. No version guards it, so a key that a later release added is an error.
pub fn read_attributes<'a>(fields: impl Iterator<Item = &'a Field> + Clone, text: &str) -> Result<Values> {
    let object = Json::parse(text)?.object()?;
    check_keys(&[&object], fields.clone(), &[])?;
    if let Some(key) = object.keys().find(|&key| fields.clone().all(|field| field.key() != key)) {
        return Err(error!(Unsupported, "there is no attribute \"{key:.60}\"; it may be from a newer ferrodnn"));
    }
    read_fields(fields, &object)
}

fn read_each<T>(key: &str, items: Vec<Json>, read: fn(&Object) -> Result<T>) -> Result<Vec<T>> {
    let read =
        |(position, item): (usize, Json)| item.object().and_then(|it| read(&it)).at(|| format!("{key}[{position}]"));
    items.into_iter().enumerate().map(read).collect()
}

fn read_version(version: Json) -> Result<[u32; 3]> {
    let version = version.object()?;
    let [major, minor, patch] = VERSION_PARTS.map(|part| version.get(part).unwrap_or(Json::NULL).integer().at(|| part));
    Ok([major?, minor?, patch?])
}

fn read_tensor(object: &Object) -> Result<StoredTensor> {
    check_keys(&[object], Tensor::FIELDS, &["value", "value_type"])?;
    ensure!(object.get("uid").is_some(), NotSet, "uid is not set");
    let mut tensor = StoredTensor { values: read_fields(Tensor::FIELDS, object)?, value: None };
    let Some(name) = object.get("value_type") else {
        ensure!(object.get("value").is_none(), NotSet, "value is given without a value_type, such as \"Float32Value\"");
        return Ok(tensor);
    };
    let member = position_among(name, MEMBERS.iter().map(|&(name, ..)| name)).at(|| "value_type")?;
    let value = object.get("value").unwrap_or(Json::NULL);
    let stored = match MEMBERS[member].2 {
        DataType::Boolean => value.boolean().map(|value| Scalar::Int(value.into())),
        DataType::Uint8 => value.integer::<u8>().map(|value| Scalar::Int(value.into())),
        DataType::Int32 => value.integer::<i32>().map(|value| Scalar::Int(value.into())),
        DataType::Int64 => value.integer().map(Scalar::Int),
        _ => value.float().map(Scalar::Float),
    };
    tensor.value = Some(Literal { member, stored: stored.at(|| "value")? }.value(tensor.unlinked().data_type));
    Ok(tensor)
}

fn read_node(object: &Object) -> Result<StoredNode> {
    let types = Vec::from_iter(ops::SCHEMAS.iter().filter_map(|&schema| Some((schema, schema.json()?))));
    let names = types.iter().map(|(_, (name, _))| *name);
    let (schema, (_, layout)) = types[position_among(object.get("type").unwrap_or(Json::NULL), names).at(|| "type")?];
    let mut sections = Vec::new();
    for key in SECTIONS {
        sections.extend(object.get(key).map(Json::object).transpose().at(|| key)?.map(|section| (key, section)));
    }
    let all: Vec<_> = [object].into_iter().chain(sections.iter().map(|(_, section)| section)).collect();
    let others = [&["type", NAME.name, COMPUTE_TYPE.name], &SECTIONS[..]].concat();
    check_keys(&all, schema.fields(), &others).at(|| schema.function)?;
    // Revisions of hipDNN disagree about where a field stands, so look in its own place first and then in the others.
    let read = |field: &Field| {
        let own = sections.iter().filter(|(key, _)| layout.section(field.role) == Some(key));
        read_field(field, own.map(|(_, section)| section).chain(all.iter().copied()))
    };
    let [name, compute_type] = [NAME, COMPUTE_TYPE].map(|field| read_field(&field, [object]));
    Ok(StoredNode {
        name: if let Value::Text(name) = name? { name } else { String::new() },
        compute_data_type: DataType::from_value(compute_type?.map(|_| Default::default())),
        schema,
        values: schema.fields().map(read).collect::<Result<_>>().at(|| schema.function)?,
    })
}

/// Unknown keys are ignored, as in hipDNN, unless that would drop a tensor or hide a slip of the pen.
fn check_keys<'a>(objects: &[&Object], fields: impl IntoIterator<Item = &'a Field>, others: &[&str]) -> Result<()> {
    let spellings = |field: &Field| [field.key()].into_iter().chain(field.old_key.map(Cow::from));
    let known: Vec<_> = fields.into_iter().flat_map(spellings).chain(others.iter().map(|&key| key.into())).collect();
    for key in objects.iter().flat_map(|object| object.keys()).filter(|key| known.iter().all(|known| known != key)) {
        let missing = known.iter().filter(|known| objects.iter().all(|object| object.get(known).is_none()));
        if let Some((_, meant)) = missing.filter_map(|known| Some((slips(key, known)?, known))).min() {
            return Err(error!(Invalid, "there is no key {key:?}; is {meant:?} meant?"));
        }
        ensure!(!key.ends_with("_tensor_uid"), "there is no port \"{key:.60}\"");
    }
    Ok(())
}

/// The letters that were added, dropped, changed or swapped, if they are few enough for `typed` to mean `known`.
fn slips(typed: &str, known: &str) -> Option<usize> {
    let most = if known.len() < 8 { 1 } else { 2 };
    let is_as_long = typed.len().abs_diff(known.len()) <= most;
    is_as_long.then(|| strsim::osa_distance(&typed.to_lowercase(), known)).filter(|&slips| slips <= most)
}

fn read_fields<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Object) -> Result<Values> {
    fields.into_iter().map(|field| read_field(field, [object])).collect()
}

fn read_field<'a>(field: &Field, objects: impl IntoIterator<Item = &'a Object<'a>>) -> Result<Value<i64>> {
    let key = field.key();
    let found = objects.into_iter().find_map(|object| object.get(&key).or_else(|| object.get(field.old_key?)));
    found.map_or(Ok(field.unset()), |json| read_value(field.kind, json).at(|| key))
}

fn read_value(kind: Kind, json: Json) -> Result<Value<i64>> {
    let most = kind.most_entries();
    Ok(match kind {
        Kind::Tensor => Value::Tensor(json.integer()?),
        Kind::Tensors => Value::Tensors(json.list(most, Json::integer)?),
        Kind::Bool => Value::Bool(json.boolean()?),
        Kind::I32 => Value::Int(json.integer::<i32>()?.into()),
        Kind::I64 => Value::Int(json.integer()?),
        Kind::F32 => Value::Float((json.float()? as f32).to_bits()),
        Kind::I32s => Value::Ints(json.list(most, |item| item.integer::<i32>().map(i64::from))?),
        Kind::I64s => Value::Ints(json.list(most, Json::integer)?),
        Kind::Text => Value::Text(json.string()?),
        Kind::Bytes => Value::Bytes(json.list(most, Json::integer)?),
        Kind::Mode(mode) => match json.integer() {
            Ok(number) => mode.by_stored_number(number)?,
            Err(_) => mode.by_name(&json.string()?)?,
        },
    })
}

/// The place of a name, in any letter case, among the known ones.
fn position_among<'a>(name: Json, known: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
    let position = name.string().ok().and_then(|name| known.clone().position(|it| name.eq_ignore_ascii_case(it)));
    position.ok_or_else(|| name.is_not(format_args!("one of {}", known.collect::<Vec<_>>().join(", "))))
}
