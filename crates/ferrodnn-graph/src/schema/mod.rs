//! The static description of operations, which all generic code walks.
//!
//! [`operation!`] turns a declaration into a typed struct and an [`OpSchema`]. File formats, descriptors, bindings and
//! generated documents see only the schema, and a [`Value`] for each of its [`Field`]s.

#[macro_use]
mod declare;
mod data_type;
mod value;

use std::borrow::Cow;

pub use value::{FieldType, Mode, Record, Value};

use crate::abi::{Constant, tag};
use crate::{Graph, Op, Result, Sampler, ensure, limits};

/// Everything that is declared about one operation.
#[derive(Debug)]
pub struct OpSchema {
    /// The name of the struct, such as `ConvFprop`.
    pub name: &'static str,
    /// hipDNN's name for the builder function, such as `conv_fprop`.
    pub function: &'static str,
    /// The fields that the builder function takes, in order.
    pub arguments: &'static [&'static str],
    /// What the operation computes, in Markdown.
    pub doc: &'static str,
    /// How files and descriptors hold it.
    pub storage: Storage,
    pub(crate) own_fields: &'static [Field],
    pub(crate) shared_fields: &'static [Field],
    pub(crate) default: fn() -> Op,
    pub(crate) sample: fn(&mut Sampler),
}

impl OpSchema {
    /// The operation's own fields, and then those of the group that it shares with others.
    pub fn fields(&self) -> impl Iterator<Item = &'static Field> + Clone + use<> {
        self.own_fields.iter().chain(self.shared_fields)
    }

    /// The operation with nothing connected and the builder's defaults.
    pub fn default_op(&self) -> Op {
        (self.default)()
    }

    /// The operation with a value for each field.
    pub fn build(&self, values: Vec<Value>) -> Result<Op> {
        require(self.fields(), &values)?;
        Ok(self.default_op().with_values(values))
    }

    /// A small random graph of this operation alone.
    pub fn sample(&self, seed: u64) -> Graph {
        Sampler::chain(seed, [self])
    }

    /// What can be stored and is valid, but no engine of ours runs.
    pub fn declined(&self) -> &'static [&'static str] {
        self.default_op().operation().declined()
    }

    /// hipDNN's table for the operation, if it has one.
    pub fn table(&self) -> Option<&Table> {
        match &self.storage {
            Storage::Table(table) => Some(table),
            Storage::Custom { .. } => None,
        }
    }

    /// The `type` of its nodes in JSON and where their fields stand, unless it is a custom operation there.
    pub fn json(&self) -> Option<(&'static str, Json)> {
        match &self.storage {
            Storage::Table(table) => Some((table.name, table.json)),
            Storage::Custom { json, .. } => *json,
        }
    }
}

/// Checks that every required field has a value.
pub(crate) fn require<'a, T>(fields: impl IntoIterator<Item = &'a Field>, values: &[Value<T>]) -> Result<()> {
    for (field, value) in fields.into_iter().zip(values) {
        ensure!(field.presence != Presence::Required || !value.is_empty(), NotSet, "{} is not set", field.label());
    }
    Ok(())
}

/// How an operation is held in files and descriptors.
#[derive(Debug)]
pub enum Storage {
    /// As one of hipDNN's operations.
    Table(Table),
    /// As a custom operation, whose payload is a JSON object of the attributes, and of the number of
    /// tensors at each port where their order does not imply it.
    Custom {
        /// Its `custom_op_id`.
        id: &'static str,
        /// Its own node type in JSON, if hipDNN has given it one but no lasting numbers.
        json: Option<(&'static str, Json)>,
    },
}

/// hipDNN's names and numbers for an operation.
#[derive(Debug)]
pub struct Table {
    /// The FlatBuffers table, which is also the node's `type` in JSON.
    pub name: &'static str,
    /// Its tag in the `NodeAttributes` union.
    pub tag: u8,
    /// Its `hipdnnBackendDescriptorType_t`.
    pub descriptor: Constant,
    /// Its `hipdnnOperationType_ext_t`.
    pub operation_type: Constant,
    /// The C attribute of the node's compute type.
    pub compute_type: Constant,
    /// Where JSON puts the fields.
    pub json: Json,
}

/// Where the fields of a node stand in JSON, which hipDNN decided anew for each operation.
#[derive(Clone, Copy, Debug)]
pub struct Json {
    /// Whether tensors are listed under `inputs` and `outputs`, and not in the node itself.
    pub nests_ports: bool,
    /// The object that holds the attributes, if not the node itself.
    pub attributes: Option<&'static str>,
    /// Whether an absent field is written as `null`, and not left out.
    pub writes_null: bool,
}

impl Json {
    /// Every field in the node itself.
    pub const FLAT: Self = Self { nests_ports: false, attributes: None, writes_null: false };
    /// Tensors under `inputs` and `outputs`, attributes in the node itself.
    pub const NESTED: Self = Self { nests_ports: true, ..Self::FLAT };

    /// Puts the attributes under this key.
    pub const fn attributes_in(self, key: &'static str) -> Self {
        Self { attributes: Some(key), ..self }
    }

    /// Writes absent fields as `null`.
    pub const fn with_nulls(self) -> Self {
        Self { writes_null: true, ..self }
    }

    /// The object that holds a field with this role, if not the node itself.
    pub fn section(self, role: Role) -> Option<&'static str> {
        match role {
            Role::Input => self.nests_ports.then_some("inputs"),
            Role::Output => self.nests_ports.then_some("outputs"),
            Role::Attribute => self.attributes,
        }
    }
}

/// One port or attribute.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its name in Rust and Python.
    pub name: &'static str,
    /// What it means, in Markdown.
    pub doc: &'static str,
    /// Whether it is a port, and which way the data goes.
    pub role: Role,
    /// What it holds.
    pub kind: Kind,
    /// Whether it may be left out.
    pub presence: Presence,
    /// Its slot in the FlatBuffers table.
    pub slot: u16,
    /// Its C attribute.
    pub attribute: Constant,
    key: Option<&'static str>,
    pub(crate) old_key: Option<&'static str>,
    pub(crate) is_json_number: bool,
    pub(crate) is_recent: bool,
    pub(crate) default: i64,
}

impl Field {
    pub(crate) const fn new<T: FieldType>(role: Role, name: &'static str, doc: &'static str) -> Self {
        Self {
            name,
            doc,
            role,
            kind: T::KIND,
            presence: T::PRESENCE,
            slot: 0,
            attribute: Constant { name: "", value: 0 },
            key: None,
            old_key: None,
            is_json_number: false,
            is_recent: false,
            default: 0,
        }
    }

    pub(crate) const fn at(self, slot: u16, attribute: Constant) -> Self {
        Self { slot, attribute, ..self }
    }

    /// Files call the field by another name than the usual one.
    pub(crate) const fn stored_as(self, key: &'static str) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Some revisions of hipDNN use this JSON key instead.
    pub(crate) const fn also_known_as(self, key: &'static str) -> Self {
        Self { old_key: Some(key), ..self }
    }

    /// JSON holds the mode's number, and not its name.
    pub(crate) const fn json_number(self) -> Self {
        Self { is_json_number: true, ..self }
    }

    /// An integer that has this value unless it is given.
    pub(crate) const fn defaults_to(self, default: i64) -> Self {
        Self { presence: Presence::Defaulted, default, ..self }
    }

    /// Older revisions of hipDNN lack the field, so files and descriptors get it only if it is not at its default.
    pub(crate) const fn recent(self) -> Self {
        Self { is_recent: true, ..self }
    }

    pub(crate) const fn presence(self, presence: Presence) -> Self {
        Self { presence, ..self }
    }

    /// The field's name in JSON and in the FlatBuffers schema.
    pub fn key(&self) -> Cow<'static, str> {
        match (self.key, self.kind) {
            (Some(key), _) => key.into(),
            (None, Kind::Tensor | Kind::Tensors) => format!("{}_tensor_uid", self.name).into(),
            (None, _) => self.name.into(),
        }
    }

    /// How messages refer to the field: `DY tensor`, `stride`.
    pub fn label(&self) -> String {
        match self.kind {
            Kind::Tensor => format!("{} tensor", self.name.to_uppercase()),
            _ => self.name.to_owned(),
        }
    }

    /// What the field holds when nothing was stored in it.
    pub(crate) fn unset<T>(&self) -> Value<T> {
        match (self.presence, self.kind) {
            (Presence::Defaulted, Kind::Bool) => Value::Bool(false),
            (Presence::Defaulted, Kind::I32 | Kind::I64) => Value::Int(self.default),
            (Presence::Defaulted, Kind::Mode(_)) => Value::Member(0),
            (_, Kind::Text) => Value::Text(String::new()),
            _ => Value::Absent,
        }
    }
}

/// What a field is to its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Tensors that it reads.
    Input,
    /// Tensors that it writes.
    Output,
    /// Anything else.
    Attribute,
}

/// Whether a field may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It must be set, and not empty.
    Required,
    /// It is zero or empty unless set.
    Defaulted,
    /// It may be absent, which is not the same as zero.
    Optional,
}

/// What a field holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// One tensor.
    Tensor,
    /// A list of tensors.
    Tensors,
    /// A boolean.
    Bool,
    /// A 32-bit integer.
    I32,
    /// A 64-bit integer.
    I64,
    /// A 32-bit float.
    F32,
    /// A list of 32-bit integers.
    I32s,
    /// A list of 64-bit integers.
    I64s,
    /// UTF-8 text.
    Text,
    /// Opaque bytes.
    Bytes,
    /// A member of an enum.
    Mode(&'static ModeSchema),
}

impl Kind {
    /// The `hipdnnBackendAttributeType_t` of the elements.
    pub fn tag(self) -> i32 {
        match self {
            Self::Tensor | Self::Tensors => tag::BACKEND_DESCRIPTOR,
            Self::Bool => tag::BOOLEAN,
            Self::I32 | Self::I32s => tag::INT32,
            Self::I64 | Self::I64s => tag::INT64,
            Self::F32 => tag::FLOAT,
            Self::Text | Self::Bytes => tag::CHAR,
            Self::Mode(mode) => mode.tag.value,
        }
    }

    /// The most elements that a file may give it.
    pub(crate) fn most_entries(self) -> usize {
        if matches!(self, Self::Bytes) { limits::PAYLOAD_BYTES } else { limits::ENTRIES }
    }

    /// Whether it holds any number of elements, and not just one.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Tensors | Self::I32s | Self::I64s | Self::Text | Self::Bytes)
    }
}

/// An enum, which hipDNN numbers in one way in files and in another in C.
#[derive(Debug)]
pub struct ModeSchema {
    /// Its name in Rust and in the FlatBuffers schema.
    pub name: &'static str,
    /// Its name in C; empty for an enum of our own.
    pub c_type: &'static str,
    /// Its `hipdnnBackendAttributeType_t`.
    pub tag: Constant,
    /// What files call the number 0, if that stands for no member.
    pub unset: Option<&'static str>,
    /// Whether JSON spells the members in upper case.
    pub is_json_upper_case: bool,
    /// The members, in the order of the Rust enum.
    pub members: &'static [Member],
}

/// One member of an enum.
#[derive(Debug)]
pub struct Member {
    /// What it means, in Markdown.
    pub doc: &'static str,
    /// Its name and number in files.
    pub stored: Constant,
    /// Its name in JSON, letter case aside.
    pub json: &'static str,
    /// Its name and number in C.
    pub c: Constant,
}

impl ModeSchema {
    /// Whether hipDNN has it, in its files and its C API.
    pub fn is_hipdnns(&self) -> bool {
        !self.c_type.is_empty()
    }

    /// The member with this name in any letter case; absent for the name that stands for none.
    pub fn by_name<T>(&self, name: &str) -> Result<Value<T>> {
        let is = |known: &str| known.eq_ignore_ascii_case(name);
        if self.unset.is_some_and(is) {
            return Ok(Value::Absent);
        }
        self.find(|member| is(member.stored.name) || is(member.json), || format!("{name:?}"))
    }

    /// The member that files give this number; absent for the number that stands for none.
    pub fn by_stored_number<T>(&self, number: i64) -> Result<Value<T>> {
        if number == 0 && self.unset.is_some() {
            return Ok(Value::Absent);
        }
        self.find(|member| i64::from(member.stored.value) == number, || number.to_string())
    }

    /// The member that C gives this number.
    pub fn by_c_number<T>(&self, number: i32) -> Result<Value<T>> {
        self.find(|member| member.c.value == number, || number.to_string())
    }

    /// A name in the letter case that JSON uses for this enum.
    pub fn json_case(&self, name: &str) -> String {
        if self.is_json_upper_case { name.to_uppercase() } else { name.to_lowercase() }
    }

    fn find<T>(&self, matches: impl Fn(&Member) -> bool, given: impl Fn() -> String) -> Result<Value<T>> {
        self.members.iter().position(matches).map(Value::Member).ok_or_else(|| {
            let known: Vec<_> = self.members.iter().map(|member| self.json_case(member.json)).collect();
            crate::error!(Invalid, "{} is no {}; the known ones are {}", given(), self.name, known.join(", "))
        })
    }
}
