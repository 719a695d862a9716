//! hipDNN's two file formats. Both hold a [`Stored`] graph, which refers to tensors by uid.

mod binary;
mod container;
pub mod flat;
mod json;
mod literal;

use std::collections::HashMap;

pub use container::{Container, SavedPlan};
use ferrodnn_ir::Scalar;
pub(crate) use json::{read_attributes, write_attributes};
pub(crate) use literal::MEMBERS as LITERAL_MEMBERS;
use uuid::Uuid;

use crate::schema::{Field, OpSchema, Record, Table, Value};
use crate::tensor::Origin;
use crate::{Context, DataType, Graph, Node, Op, Result, Tensor, ensure, error, limits};

/// The content of each field of a record, with uids for tensors.
pub(crate) type Values = Vec<Value<i64>>;

/// A graph as files and descriptors hold it.
#[derive(Default)]
pub(crate) struct Stored {
    pub settings: Values,
    pub version: Option<[u32; 3]>,
    pub id: Option<Uuid>,
    pub tensors: Vec<StoredTensor>,
    pub nodes: Vec<StoredNode>,
}

pub(crate) struct StoredTensor {
    pub values: Values,
    pub value: Option<Scalar>,
}

pub(crate) struct StoredNode {
    pub name: String,
    pub compute_data_type: Option<DataType>,
    pub schema: &'static OpSchema,
    pub values: Values,
}

impl StoredNode {
    /// Its numbers. Only a node that is stored for JSON may lack them.
    pub fn table(&self) -> &'static Table {
        self.schema.table().expect("an operation without a table is carried by a custom one")
    }
}

impl StoredTensor {
    /// The tensor, without its ragged offset.
    pub fn unlinked(&self) -> Tensor {
        let values = self.values.iter().map(|value| value.clone().try_map(|_| Err(())).unwrap_or(Value::Absent));
        Tensor { value: self.value, ..Tensor::from_values(&mut { values }) }
    }
}

impl Stored {
    /// Takes a graph whose defaults are resolved.
    pub fn new(graph: &Graph) -> Self {
        Self::with_operations(graph, Op::to_stored)
    }

    /// The same for JSON, which has node types for more operations.
    fn for_json(graph: &Graph) -> Self {
        Self::with_operations(graph, |op| if op.schema().json().is_some() { op.clone() } else { op.to_stored() })
    }

    fn with_operations(graph: &Graph, stored: fn(&Op) -> Op) -> Self {
        let tensor =
            |id| StoredTensor { values: to_store(graph, Tensor::FIELDS, graph[id].values()), value: graph[id].value };
        let node = |node: &Node| {
            let op = stored(&node.op);
            let (name, compute_data_type) = (node.name.clone(), node.compute_data_type);
            let values = to_store(graph, op.schema().fields(), op.values());
            StoredNode { name, compute_data_type, schema: op.schema(), values }
        };
        Self {
            settings: to_store(graph, Graph::FIELDS, graph.values()),
            version: graph.min_required_engine_api_version,
            id: graph.id.map(Uuid::from_u128),
            tensors: graph.tensors().into_iter().map(tensor).collect(),
            nodes: graph.nodes.iter().map(node).collect(),
        }
    }

    fn check_lengths(&self) -> Result<()> {
        let check = |fields: &mut dyn Iterator<Item = &Field>, values: &Values| {
            let mut entries = fields.zip(values);
            entries
                .try_for_each(|(field, value)| check_length(value.len(), field.kind.most_entries()).at(|| field.name))
        };
        check(&mut Graph::FIELDS.iter(), &self.settings)?;
        for (position, tensor) in self.tensors.iter().enumerate() {
            check(&mut Tensor::FIELDS.iter(), &tensor.values).at(|| format!("tensors[{position}]"))?;
        }
        for (position, node) in self.nodes.iter().enumerate() {
            let name = check_length(node.name.len(), limits::ENTRIES).at(|| "name");
            name.and(check(&mut node.schema.fields(), &node.values)).at(|| format!("nodes[{position}]"))?;
        }
        Ok(())
    }

    /// Links the nodes to their tensors.
    pub fn into_graph(self) -> Result<Graph> {
        if let Some([major, minor, patch]) = self.version.filter(|&version| version > limits::ENGINE_API_VERSION) {
            let newest = limits::ENGINE_API_VERSION.map(|part| part.to_string()).join(".");
            return Err(error!(
                Unsupported,
                "the graph needs engine API {major}.{minor}.{patch}; {newest} is the newest known"
            ));
        }
        let (origin, mut ids) = (Origin::default(), HashMap::new());
        for (position, tensor) in self.tensors.iter().enumerate() {
            let uid = tensor.unlinked().uid.unwrap_or_default();
            ensure!(ids.insert(uid, origin.id(position)).is_none(), "two tensors have uid {uid}");
        }
        let link = |value: Value<i64>| {
            value.try_map(|uid| ids.get(&uid).copied().ok_or_else(|| error!(UnknownTensor, "no tensor has uid {uid}")))
        };
        let link_all = |values: Values| values.into_iter().map(link).collect::<Result<Vec<_>>>();
        let mut graph = Graph { origin, ..Graph::from_values(&mut link_all(self.settings)?.into_iter()) };
        (graph.min_required_engine_api_version, graph.id) = (self.version, self.id.map(|id| id.as_u128()));
        for tensor in self.tensors {
            let values = link_all(tensor.values).at(|| "ragged offset")?;
            graph.tensors.push(Tensor { value: tensor.value, ..Tensor::from_values(&mut values.into_iter()) });
        }
        for StoredNode { name, compute_data_type, schema, values } in self.nodes {
            let values = schema.fields().zip(values).map(|(field, value)| link(value).at(|| field.label()));
            let op = values.collect::<Result<_>>().and_then(|values| schema.build(values)?.into_native());
            let op = op.at(|| format!("{} {name:?}", schema.function))?;
            graph.nodes.push(Node { name, compute_data_type, op });
        }
        Ok(graph)
    }
}

impl Graph {
    /// Reads hipDNN's JSON format.
    pub fn from_json(text: &str) -> Result<Self> {
        check_size(text.len())?;
        json::read(text.strip_prefix('\u{feff}').unwrap_or(text))?.into_graph()
    }

    /// Reads hipDNN's FlatBuffers format: a graph, or a container of a graph and a plan.
    pub fn from_binary(bytes: &[u8]) -> Result<Self> {
        check_size(bytes.len())?;
        let bytes = Container::read(bytes)?.map_or(bytes, |container| container.graph);
        let stored = binary::read(bytes).at(|| "the binary graph cannot be read")?;
        stored.check_lengths()?;
        stored.into_graph()
    }

    /// Reads either format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the file is empty");
        // A FlatBuffer starts with an offset that is a multiple of four, which none of these first bytes is.
        match bytes.trim_ascii_start() {
            [b'{' | b'[' | 0xef | 0xfe | 0xff, ..] => Self::from_json(
                str::from_utf8(bytes).map_err(|cause| error!(Invalid, "text must be saved as UTF-8: {cause}"))?,
            ),
            _ => Self::from_binary(bytes),
        }
    }

    /// Writes hipDNN's JSON format, after [resolving the defaults](Self::resolved).
    pub fn to_json(&self) -> Result<String> {
        self.write(Stored::for_json, |stored| json::write(stored, false))
    }

    /// The same, indented for people to read.
    pub fn to_json_pretty(&self) -> Result<String> {
        self.write(Stored::for_json, |stored| json::write(stored, true))
    }

    /// Writes hipDNN's FlatBuffers format, after [resolving the defaults](Self::resolved).
    pub fn to_binary(&self) -> Result<Vec<u8>> {
        self.write(Stored::new, binary::write)
    }

    /// Writes no file that could not be read back.
    fn write<T: AsRef<[u8]>>(&self, store: fn(&Self) -> Stored, format: impl FnOnce(&Stored) -> T) -> Result<T> {
        let stored = store(&self.resolved()?);
        stored.check_lengths()?;
        let file = format(&stored);
        check_size(file.as_ref().len()).map(|()| file)
    }
}

/// The values with uids for tensors, and without the defaults of recent fields.
fn to_store<'a>(graph: &Graph, fields: impl IntoIterator<Item = &'a Field>, values: Vec<Value>) -> Values {
    let stored = |(field, value): (&Field, Value)| match field.is_recent && value == field.unset() {
        true => Value::Absent,
        false => value.map(|id| graph[id].uid.unwrap_or_default()),
    };
    fields.into_iter().zip(values).map(stored).collect()
}

fn check_length(length: usize, most: usize) -> Result<()> {
    ensure!(length <= most, "its length is {length}; the limit is {most}");
    Ok(())
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= limits::FILE_BYTES, "the graph takes {bytes} bytes; the limit is {}", limits::FILE_BYTES);
    Ok(())
}
