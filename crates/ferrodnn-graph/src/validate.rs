//! Defaults, the order of nodes, and the rules that every graph obeys.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use crate::lower::sizes;
use crate::schema::{Role, require};
use crate::shape::Shapes;
use crate::tensor::check_value_type;
use crate::{Context, DataType, Graph, Layout, Node, Result, Tensor, TensorId, ensure, error, limits, strides};

/// A graph that has passed validation: its nodes are in order, and every tensor has a uid, a type and a layout.
#[derive(Clone, Debug)]
pub struct ValidGraph {
    graph: Arc<Graph>,
    inputs: Arc<[TensorId]>,
    outputs: Arc<[TensorId]>,
    /// The graph as it was given, if it has named sizes. This one is that at their typical values.
    source: Option<Arc<Graph>>,
}

impl ValidGraph {
    /// The tensors that no node produces, constant scalars aside.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that a node produces and that are not virtual.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// The inputs and then the outputs: every tensor for which the caller supplies a buffer.
    pub fn operands(&self) -> impl Iterator<Item = TensorId> + Clone {
        self.inputs.iter().chain(self.outputs.iter()).copied()
    }

    /// Whether a tensor is one of the [inputs](Self::inputs).
    pub fn is_input(&self, tensor: TensorId) -> bool {
        self.inputs.binary_search(&tensor).is_ok()
    }

    /// Whether a tensor is one of the [outputs](Self::outputs).
    pub fn is_output(&self, tensor: TensorId) -> bool {
        self.outputs.binary_search(&tensor).is_ok()
    }

    /// The graph with named sizes that this one is an instance of.
    #[doc(hidden)]
    pub fn source(&self) -> Option<&Graph> {
        self.source.as_deref()
    }

    /// The value that each named size has in it.
    #[doc(hidden)]
    pub fn typical_sizes(&self) -> Vec<i64> {
        self.source().map_or(Vec::new(), |source| source.sizes.values.clone())
    }

    /// A tensor's uid.
    pub fn uid(&self, tensor: TensorId) -> i64 {
        self[tensor].uid.unwrap_or_default()
    }

    /// A tensor's type, dims and strides.
    pub fn layout(&self, tensor: TensorId) -> Layout {
        let Tensor { data_type, dims, strides, .. } = &self[tensor];
        Layout::new(data_type.unwrap_or(DataType::Float), sizes(dims), sizes(strides))
    }
}

impl Deref for ValidGraph {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Graph {
    /// Checks the graph against every rule, and fills in all that it leaves open. Tensor ids stay valid.
    pub fn validate(&self) -> Result<ValidGraph> {
        if !self.sizes.names.is_empty() {
            return Ok(ValidGraph { source: Some(self.clone().into()), ..self.validate_at(&self.sizes.values)? });
        }
        ensure!(!self.nodes.is_empty(), "the graph has no nodes");
        let mut graph = self.with_defaults()?;
        graph.sort()?;
        graph.widen(self);
        let produced = graph.infer()?;
        let real: BTreeSet<_> = graph.tensors().into_iter().filter(|&id| !graph[id].is_virtual).collect();
        let (outputs, mut inputs): (Vec<_>, Vec<_>) = real.into_iter().partition(|id| produced.contains(id));
        inputs.retain(|&id| graph[id].value.is_none() || graph[id].is_runtime_scalar);
        let acts_on_its_own = graph.nodes.iter().any(|node| node.op.tensors(Role::Output).is_empty());
        ensure!(!outputs.is_empty() || acts_on_its_own, "every result is virtual: mark at least one as an output");
        Ok(ValidGraph { graph: graph.into(), inputs: inputs.into(), outputs: outputs.into(), source: None })
    }

    /// Validates the plain graph for a value of each named size.
    #[doc(hidden)]
    pub fn validate_at(&self, sizes: &[i64]) -> Result<ValidGraph> {
        let named =
            || Vec::from_iter(self.sizes.names.iter().zip(sizes).map(|(name, size)| format!("{name} = {size}")));
        self.at(sizes).and_then(|graph| graph.validate()).at(|| format!("with {}", named().join(", ")))
    }

    /// A value for each named size: the one that is given by name, or else the one in `values`.
    #[doc(hidden)]
    pub fn size_values(&self, values: &[i64], given: &[(&str, i64)]) -> Result<Vec<i64>> {
        self.sizes.overridden(values, given)
    }

    /// The graph as it is saved and packed: with uids, types, dims and strides everywhere, and its nodes in order.
    ///
    /// Shapes are checked only if some must be inferred, so a graph that cannot run can still be stored.
    pub fn resolved(&self) -> Result<Self> {
        let advice = "which hipDNN's formats cannot hold: store what with_sizes gives";
        ensure!(self.sizes.names.is_empty(), Unsupported, "the graph has named sizes, {advice}");
        let mut graph = self.with_defaults()?;
        let sorted = graph.sort();
        graph.widen(self);
        if graph.tensors().into_iter().any(|id| graph[id].dims.is_empty() || graph[id].strides.is_empty()) {
            sorted?;
            graph.infer()?;
        }
        Ok(graph)
    }

    /// Raises the plugin API version to what the graph's features need.
    pub(crate) fn stamp_version(&mut self) {
        let minor = |tensor: &Tensor| match tensor {
            _ if tensor.ragged_offset_multiplier != 1 => 4,
            _ if tensor.ragged_offset.is_some() || tensor.alignment != Tensor::DEFAULT_ALIGNMENT => 3,
            _ if tensor.is_runtime_scalar => 2,
            _ => 0,
        };
        let minor =
            self.tensors().into_iter().map(|id| minor(&self[id])).fold(self.is_override_shape_enabled.into(), u32::max);
        self.min_required_engine_api_version = self.min_required_engine_api_version.max(Some([1, minor, 0]));
    }

    fn with_defaults(&self) -> Result<Self> {
        ensure!(
            self.nodes.len() <= limits::NODES,
            "the graph has {} nodes; the limit is {}",
            self.nodes.len(),
            limits::NODES
        );
        let mut graph = self.clone();
        for node in &mut graph.nodes {
            require(node.op.schema().fields(), &node.op.values()).at(|| node.label())?;
            for (field, id) in node.op.ports() {
                ensure!(
                    self.get(id).is_some(),
                    NotSet,
                    "{}: {} is no tensor of this graph",
                    node.label(),
                    field.label()
                );
            }
            node.compute_data_type = node.compute_data_type.or(self.compute_data_type);
            ensure!(
                node.compute_data_type.is_some(),
                NotSet,
                "{}: neither it nor the graph has a compute type",
                node.label()
            );
        }
        let (used, mut uids) = (self.tensors(), HashSet::new());
        ensure!(
            used.len() <= limits::TENSORS,
            "the graph has {} tensors; the limit is {}",
            used.len(),
            limits::TENSORS
        );
        for uid in used.iter().filter_map(|&id| self[id].uid) {
            ensure!(uids.insert(uid), "two tensors have uid {uid}");
        }
        // A tensor that no node uses may still be looked up by its uid.
        uids.extend(self.tensors.iter().filter_map(|tensor| tensor.uid));
        let mut unused_uids = (0..).filter(|uid| !uids.contains(uid));
        for id in used {
            let tensor = &mut graph[id];
            tensor.uid = tensor.uid.or_else(|| unused_uids.next());
            self.complete(tensor).at(|| tensor.label())?;
        }
        graph.stamp_version();
        Ok(graph)
    }

    /// Gives a tensor its type, and checks what files and descriptors rely on.
    fn complete(&self, tensor: &mut Tensor) -> Result<()> {
        let (default, which) = if tensor.is_virtual {
            (self.intermediate_data_type, "an intermediate")
        } else {
            (self.io_data_type, "an io")
        };
        let data_type = tensor.data_type.or(default);
        let data_type =
            data_type.ok_or_else(|| error!(NotSet, "give it a data type, or the graph {which} data type"))?;
        tensor.data_type = Some(data_type);
        if let Some(value) = &mut tensor.value {
            check_value_type(data_type)?;
            *value = value.rounded(data_type);
        }
        if let Some(offsets) = tensor.ragged_offset {
            let is_plain = self.get(offsets).is_some_and(|it| !it.is_virtual && it.ragged_offset.is_none());
            ensure!(is_plain, "its ragged offsets must be a tensor of this graph that is neither virtual nor ragged");
        }
        Ok(())
    }

    /// Puts producers before their consumers, and otherwise keeps the order.
    fn sort(&mut self) -> Result<()> {
        let mut producers = vec![None; self.tensors.len()];
        for (position, node) in self.nodes.iter().enumerate() {
            for id in node.op.tensors(Role::Output) {
                if let Some(other) = producers[id.index].replace(position) {
                    let (tensor, other) = (self[id].label(), self.nodes[other].label());
                    return Err(error!(Invalid, "{tensor} is written by both {other} and {}", node.label()));
                }
            }
        }
        let (mut consumers, mut waiting) = (vec![Vec::new(); self.nodes.len()], vec![0_usize; self.nodes.len()]);
        for (position, node) in self.nodes.iter().enumerate() {
            let offsets = node.op.ports().into_iter().filter_map(|(_, id)| self[id].ragged_offset);
            for producer in node.op.tensors(Role::Input).into_iter().chain(offsets).filter_map(|id| producers[id.index])
            {
                consumers[producer].push(position);
                waiting[position] += 1;
            }
        }
        let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|&node| waiting[node] == 0).map(Reverse).collect();
        let mut sorted = Vec::with_capacity(self.nodes.len());
        while let Some(Reverse(position)) = ready.pop() {
            sorted.push(self.nodes[position].clone());
            for &consumer in &consumers[position] {
                waiting[consumer] -= 1;
                ready.extend((waiting[consumer] == 0).then_some(Reverse(consumer)));
            }
        }
        if let Some(stuck) = waiting.iter().position(|&count| count > 0) {
            return Err(error!(Invalid, "the graph has a cycle, on which {} depends", self.nodes[stuck].label()));
        }
        self.nodes = sorted;
        Ok(())
    }

    /// Runs the shape rules of the sorted nodes, and returns the tensors that they produce.
    fn infer(&mut self) -> Result<HashSet<TensorId>> {
        let produced: HashSet<_> = self.nodes.iter().flat_map(|node| node.op.tensors(Role::Output)).collect();
        for id in self.tensors().into_iter().filter(|id| !produced.contains(id)) {
            let tensor = &mut self[id];
            ensure!(!tensor.is_virtual, "{} is virtual, but no node produces it", tensor.label());
            if tensor.strides.is_empty() {
                tensor.strides = strides::nested(&tensor.dims, &strides::packed(tensor.dims.len()));
            }
            check_layout(tensor).at(|| tensor.label())?;
        }
        self.nodes.clone().iter().try_for_each(|node| self.infer_outputs(node))?;
        Ok(produced)
    }

    /// Runs the shape rule of a node whose inputs are complete.
    pub(crate) fn infer_outputs(&mut self, node: &Node) -> Result<()> {
        let operation = node.op.operation();
        operation.check(self).and_then(|()| operation.infer(&mut Shapes::new(self, &node.op))).at(|| node.label())?;
        for id in node.op.tensors(Role::Output) {
            check_output(&self[id]).at(|| format!("{}: {}", node.label(), self[id].label()))?;
        }
        Ok(())
    }
}

pub(crate) fn check_dims(dims: &[i64]) -> Result<()> {
    ensure!(!dims.is_empty(), NotSet, "its dims are not set");
    ensure!(dims.len() <= limits::RANK, "it has rank {}; the limit is {}", dims.len(), limits::RANK);
    ensure!(dims.iter().all(|&dim| dim > 0), "its dims {dims:?} must be positive");
    let count = dims.iter().fold(1_i64, |count, &dim| count.saturating_mul(dim));
    ensure!(count <= limits::ELEMENTS, "its dims {dims:?} give more than 2^48 elements");
    Ok(())
}

pub(crate) fn check_layout(tensor: &Tensor) -> Result<()> {
    let Tensor { dims, strides, .. } = tensor;
    check_dims(dims)?;
    ensure!(strides.len() == dims.len(), "it has {} dims and {} strides", dims.len(), strides.len());
    ensure!(strides.iter().all(|&stride| stride >= 0), "its strides {strides:?} must not be negative");
    let last = dims
        .iter()
        .zip(strides)
        .fold(0_i64, |last, (dim, &stride)| last.saturating_add(stride.saturating_mul(dim - 1)));
    let is_in_reach = last < limits::ELEMENTS && strides.iter().all(|&stride| stride <= limits::ELEMENTS);
    ensure!(is_in_reach, "its strides {strides:?} reach over more than 2^48 elements");
    ensure!(tensor.alignment >= 1, "its alignment {} must be positive", tensor.alignment);
    let multiplier = tensor.ragged_offset_multiplier;
    ensure!(multiplier >= 1, "its ragged_offset_multiplier {multiplier} must be positive");
    ensure!(
        multiplier == 1 || tensor.ragged_offset.is_some(),
        "its ragged_offset_multiplier is {multiplier}, but it has no ragged offsets"
    );
    if tensor.is_by_value() {
        ensure!(dims.iter().all(|&dim| dim == 1), "it is passed by value, so its dims {dims:?} must all be 1");
        ensure!(tensor.ragged_offset.is_none(), "it is passed by value, so it cannot be ragged");
    }
    Ok(())
}

fn check_output(tensor: &Tensor) -> Result<()> {
    check_layout(tensor)?;
    ensure!(!tensor.is_by_value(), "it is passed by value, so no node can write it");
    let Tensor { dims, strides, .. } = tensor;
    ensure!(
        tensor.is_virtual || strides::are_disjoint(dims, strides),
        "its strides {strides:?} make elements of {dims:?} overlap"
    );
    let shares_bytes = !tensor.is_virtual && tensor.data_type.is_some_and(|data_type| data_type.bits() < 8);
    ensure!(
        !shares_bytes || strides::are_dense(dims, strides),
        "its elements share bytes, so its strides must leave no gaps"
    );
    Ok(())
}
