//! The graph and its builder.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Index, IndexMut};

use ferrodnn_ir::DataType;

use crate::schema::{Record, Role, Value};
use crate::sizes::Sizes;
use crate::tensor::Origin;
use crate::{Op, Tensor, TensorId, Widening};

/// Operations, and the tensors between them.
///
/// Building a graph cannot fail: mistakes are reported when it is validated, planned or saved. Two graphs are equal if
/// their settings and nodes are, and the tensors that those use.
///
/// Indexing gives a tensor, and panics if the id is from another graph.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Any text.
    pub name: String,
    /// The compute type of nodes that state none.
    pub compute_data_type: Option<DataType>,
    /// The type of virtual tensors that state none.
    pub intermediate_data_type: Option<DataType>,
    /// The type of other tensors that state none.
    pub io_data_type: Option<DataType>,
    /// The engine to use, if it accepts the graph.
    pub preferred_engine_id: Option<i64>,
    /// Whether a plan is to accept other shapes at execution.
    pub is_override_shape_enabled: bool,
    /// The oldest plugin API that understands the graph. Saving raises it to what the graph's features need.
    pub min_required_engine_api_version: Option<[u32; 3]>,
    /// The UUID that the C API gives a graph when it is finalized. Equality ignores it.
    pub id: Option<u128>,
    /// For front ends in which the io type may be left out. Resolving the graph applies it, so no file holds it.
    #[doc(hidden)]
    pub widening: Widening,
    pub(crate) origin: Origin,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) sizes: Sizes,
    /// The axes of reductions, by their results. Resolving the graph turns them into dims, so no file holds them.
    pub(crate) reduced_axes: BTreeMap<TensorId, Vec<i64>>,
}

record!(Graph {
    Attribute name: String = (0, HIPDNN_ATTR_OPERATIONGRAPH_NAME_EXT = 608),
    Attribute compute_data_type: Option<DataType> = (1, HIPDNN_ATTR_OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT = 604)
        .also_known_as("compute_type"),
    Attribute intermediate_data_type: Option<DataType> =
        (2, HIPDNN_ATTR_OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT = 605).also_known_as("intermediate_type"),
    Attribute io_data_type: Option<DataType> = (3, HIPDNN_ATTR_OPERATIONGRAPH_IO_DATA_TYPE_EXT = 606)
        .also_known_as("io_type"),
    Attribute preferred_engine_id: Option<i64> = (6, HIPDNN_ATTR_OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT = 607),
    Attribute is_override_shape_enabled: bool = (7, HIPDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT = 609),
});

/// One operation in a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// Any text; it need not be unique.
    pub name: String,
    /// The least precision of the arithmetic. Without one, the graph's applies.
    pub compute_data_type: Option<DataType>,
    /// The operation, with its tensors and attributes.
    pub op: Op,
}

impl Node {
    /// How messages refer to it: `conv_wgrad "layer1"`.
    pub fn label(&self) -> String {
        let function = self.op.schema().function;
        if self.name.is_empty() { function.to_owned() } else { format!("{function} {:?}", self.name) }
    }
}

impl Graph {
    /// An empty graph whose inputs and outputs have this type. Intermediates and arithmetic are `Float`, or `Double`
    /// if that is the type given.
    pub fn new(io_data_type: DataType) -> Self {
        let wide = Some(if io_data_type == DataType::Double { DataType::Double } else { DataType::Float });
        Self {
            io_data_type: Some(io_data_type),
            intermediate_data_type: wide,
            compute_data_type: wide,
            ..Self::default()
        }
    }

    /// Adds a tensor.
    pub fn tensor(&mut self, tensor: Tensor) -> TensorId {
        self.tensors.push(tensor);
        self.origin.id(self.tensors.len() - 1)
    }

    /// Adds a row-major tensor of the graph's io type.
    pub fn input(&mut self, name: &str, dims: impl Into<Vec<i64>>) -> TensorId {
        self.tensor(Tensor::new(dims).name(name))
    }

    /// Makes a virtual tensor an output of the graph, for which the caller supplies a buffer.
    ///
    /// # Panics
    /// If the id is from another graph.
    pub fn output(&mut self, tensor: TensorId) -> &mut Tensor {
        self[tensor].is_virtual = false;
        &mut self[tensor]
    }

    /// Adds an operation, and returns it with a new virtual tensor on each output that was not connected.
    pub fn add<O: Into<Op> + TryFrom<Op>>(&mut self, op: O) -> O {
        let mut op = op.into();
        op.operation_mut().prepare(self);
        let name = format!("{}_{}", op.schema().name, self.nodes.len());
        let values = op.schema().fields().zip(op.values()).map(|(field, value)| match field.role {
            Role::Output => value.map(|id| {
                let id = if id == TensorId::NEW { self.tensor(Tensor::intermediate()) } else { id };
                if self.get(id).is_some_and(|new| new.is_virtual && new.name.is_empty()) {
                    self[id].name = format!("{name}::{}", field.name.to_uppercase());
                }
                id
            }),
            _ => value,
        });
        let op = op.with_values(values.collect());
        self.nodes.push(Node { name, compute_data_type: None, op: op.clone() });
        O::try_from(op).unwrap_or_else(|_| unreachable!("the operation keeps its type"))
    }

    /// Gives the result of a reduction, if it has no dims, those of the input with 1 on these axes.
    #[doc(hidden)]
    pub fn reduce_along(&mut self, result: TensorId, axes: Vec<i64>) {
        self.reduced_axes.insert(result, axes);
    }

    /// The nodes, in the order in which they were added.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes, for changing a name, a compute type or an attribute.
    pub fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    /// The tensors that nodes use, in the order of their first use. Ragged offsets follow their owner.
    pub fn tensors(&self) -> Vec<TensorId> {
        let (mut seen, mut order) = (HashSet::new(), Vec::new());
        for (_, id) in self.nodes.iter().flat_map(|node| node.op.ports()) {
            let mut next = Some(id);
            while let Some(id) = next.filter(|&id| self.get(id).is_some() && seen.insert(id)) {
                order.push(id);
                next = self[id].ragged_offset;
            }
        }
        order
    }

    /// The tensor with this id, unless the id is from another graph.
    pub fn get(&self, id: TensorId) -> Option<&Tensor> {
        self.position(id).map(|index| &self.tensors[index])
    }

    /// The axes along which a tensor without dims is a reduction.
    pub(crate) fn pending_axes(&self, id: TensorId) -> Option<&[i64]> {
        self.reduced_axes.get(&id).filter(|_| self[id].dims.is_empty()).map(|axes| &axes[..])
    }

    /// The greatest rank among some tensors, which is inferred if none of them states one.
    pub(crate) fn rank_among(&self, tensors: &[TensorId]) -> Option<usize> {
        let stated =
            |graph: &Self| tensors.iter().filter_map(|&id| Some(graph.get(id)?.dims.len())).max().filter(|&it| it > 0);
        stated(self).or_else(|| stated(&self.with_sizes(&[]).ok()?.resolved().ok()?))
    }

    fn position(&self, id: TensorId) -> Option<usize> {
        (id.origin == self.origin && id.index < self.tensors.len()).then_some(id.index)
    }

    /// The inverse of [`TensorId::index`].
    #[doc(hidden)]
    pub fn tensor_at(&self, index: usize) -> Option<TensorId> {
        (index < self.tensors.len()).then_some(self.origin.id(index))
    }

    /// The tensor with this uid.
    pub fn tensor_by_uid(&self, uid: i64) -> Option<TensorId> {
        self.tensors.iter().position(|tensor| tensor.uid == Some(uid)).map(|index| self.origin.id(index))
    }

    /// The tensor with this name, if there is exactly one.
    pub fn tensor_by_name(&self, name: &str) -> Option<TensorId> {
        let mut named = (0..self.tensors.len()).map(|index| self.origin.id(index)).filter(|&id| self[id].name == name);
        named.next().filter(|_| named.next().is_none())
    }

    /// The structure alone: without names, uids, an identity, or a preference among engines.
    #[doc(hidden)]
    pub fn anonymous(&self) -> Self {
        let Self { origin, tensors, nodes, reduced_axes, .. } = self.clone();
        let mut graph = Self { origin, tensors, nodes, reduced_axes, ..Self::default() };
        graph.tensors.iter_mut().for_each(|tensor| (tensor.uid, tensor.name) = (None, String::new()));
        graph.nodes.iter_mut().for_each(|node| node.name.clear());
        graph
    }

    /// All that equality compares, with tensors numbered by their first use.
    fn content(&self) -> impl PartialEq + use<'_> {
        let order = self.tensors();
        let mut positions = vec![None; self.tensors.len()];
        for (position, id) in order.iter().enumerate() {
            positions[id.index] = Some(position);
        }
        let renumber = |values: Vec<Value>| -> Vec<_> {
            let values = values.into_iter().map(|value| if value.is_empty() { Value::Absent } else { value });
            values.map(|value| value.map(|id| self.position(id).map(|index| positions[index]))).collect()
        };
        let tensors: Vec<_> = order
            .iter()
            .map(|&id| (renumber(self[id].values()), self[id].value_bits(), self.pending_axes(id)))
            .collect();
        let nodes: Vec<_> = (self.nodes.iter())
            .map(|node| (&node.name, node.compute_data_type, node.op.schema().name, renumber(node.op.values())))
            .collect();
        (self.values(), self.min_required_engine_api_version, self.widening, tensors, nodes, &self.sizes)
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.content() == other.content()
    }
}

const FOREIGN: &str = "the tensor is from another graph";

impl Index<TensorId> for Graph {
    type Output = Tensor;

    fn index(&self, id: TensorId) -> &Tensor {
        &self.tensors[self.position(id).expect(FOREIGN)]
    }
}

impl IndexMut<TensorId> for Graph {
    fn index_mut(&mut self, id: TensorId) -> &mut Tensor {
        let index = self.position(id).expect(FOREIGN);
        &mut self.tensors[index]
    }
}
