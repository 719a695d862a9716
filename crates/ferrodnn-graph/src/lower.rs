//! From a valid graph to a program of primitives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ferrodnn_ir::{BufferId, DataType, Expr, Kind, OpaqueCall, Program, Space, View, dense_strides, packed_strides};

use crate::ops::CustomOp;
use crate::{Context, Layout, Node, Result, Tensor, TensorId, ValidGraph, ensure, strides};

/// Finds the code behind custom operations.
pub trait CustomOps {
    /// The code for a node of this graph, and the bytes of workspace that it needs.
    fn prepare(&self, graph: &ValidGraph, node: &Node, op: &CustomOp) -> Result<(Arc<dyn OpaqueCall>, usize)>;
}

/// For graphs that have no custom operation.
#[derive(Clone, Copy, Debug)]
pub struct NoCustomOps;

impl CustomOps for NoCustomOps {
    fn prepare(&self, _: &ValidGraph, _: &Node, _: &CustomOp) -> Result<(Arc<dyn OpaqueCall>, usize)> {
        Err(crate::error!(Unsupported, "no custom operation is registered"))
    }
}

/// A graph's program.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// The primitives, not yet fused.
    pub program: Program,
    /// The buffer of each of the graph's [operands](ValidGraph::operands).
    pub buffers: Vec<BufferId>,
}

impl ValidGraph {
    /// Lowers every node. An error means that the graph is valid but cannot be run.
    #[doc(hidden)]
    pub fn lower(&self, custom_ops: &dyn CustomOps) -> Result<Lowered> {
        let rigid = self.nodes.iter().filter(|node| node.op.operation().needs_declared_strides());
        let rigid = rigid.flat_map(|node| node.op.ports()).map(|(_, id)| id).collect();
        let mut lowering = Lowering {
            graph: self,
            node: &self.nodes[0],
            custom_ops,
            program: Program::default(),
            ragged_starts: HashMap::new(),
            views: HashMap::new(),
            rigid,
        };
        for id in self.tensors() {
            lowering.declare(id).at(|| self[id].label())?;
        }
        let buffers = self.operands().map(|id| lowering.views[&id].buffer).collect();
        for node in &self.nodes {
            let operation = node.op.operation();
            for (field, id) in node.op.ports() {
                let is_understood = self[id].ragged_offset.is_none() || operation.ragged_ports().contains(&id);
                ensure!(is_understood, Unsupported, "{}: its {} cannot be ragged", node.label(), field.label());
            }
            let name = if node.name.is_empty() { node.op.schema().function } else { &node.name };
            lowering.program.begin_node(name, node.compute_data_type.unwrap_or(DataType::Float));
            lowering.node = node;
            operation.lower(&mut lowering).at(|| node.label())?;
        }
        Ok(Lowered { program: lowering.program, buffers })
    }
}

/// What an operation's lowering is written with.
pub(crate) struct Lowering<'a> {
    pub graph: &'a ValidGraph,
    pub node: &'a Node,
    pub custom_ops: &'a dyn CustomOps,
    pub program: Program,
    /// Ragged offsets times a multiplier, which several tensors usually share.
    pub ragged_starts: HashMap<(TensorId, i64), View>,
    views: HashMap<TensorId, View>,
    /// The tensors whose strides are more than a hint even if they are virtual.
    rigid: HashSet<TensorId>,
}

impl Lowering<'_> {
    /// Where a tensor's elements are.
    pub fn view(&self, id: TensorId) -> View {
        self.views[&id].clone()
    }

    /// A tensor's element at each point of a space.
    pub fn load<'s>(&self, space: &'s Space, id: TensorId) -> Expr<'s> {
        space.load(&self.views[&id])
    }

    /// Stores a value in a tensor, if one is connected.
    pub fn store<'s>(&self, space: &'s Space, id: impl Into<Option<TensorId>>, value: Expr<'s>) {
        if let Some(id) = id.into() {
            space.store(&self.views[&id], value);
        }
    }

    /// A row-major intermediate of the node's own, in the precision that it works in.
    pub fn temporary(&mut self, name: &str, dims: &[usize]) -> View {
        let data_type = self.program.precision([]).data_type();
        self.program.temporary(name, data_type, dims, &packed_strides(dims))
    }

    /// An intermediate without gaps, whose axes nest as those of `model` do.
    pub fn temporary_like(&mut self, name: &str, data_type: DataType, dims: &[usize], model: &View) -> View {
        self.program.temporary(name, data_type, dims, &dense_strides(dims, &model.strides))
    }

    /// The same values as another type, which are copied only if that is not their own.
    pub fn converted(&mut self, view: &View, data_type: DataType) -> View {
        if view.data_type == data_type {
            return view.clone();
        }
        let (copy, space) = (self.temporary_like("converted", data_type, &view.dims, view), Space::new(&view.dims));
        space.store(&copy, space.load(view).as_stored());
        self.program.push_loop(space);
        copy
    }

    /// Has `fill` compute a tensor in a type that may be wider than its own. Integers then wrap around.
    pub fn fill_as(&mut self, target: &View, data_type: DataType, fill: impl FnOnce(&mut Self, &View)) {
        if target.data_type == data_type {
            return fill(self, target);
        }
        let (wide, space) = (self.temporary_like("wide", data_type, &target.dims, target), Space::new(&target.dims));
        fill(self, &wide);
        space.store(target, wrapping(space.load(&wide), target.data_type));
        self.program.push_loop(space);
    }

    /// Makes `id` hold the elements of `source`, and copies them only if it must.
    pub fn assign(&mut self, id: TensorId, source: View) {
        let target = self.view(id);
        let widens =
            target.data_type == DataType::Float && matches!(source.data_type, DataType::Half | DataType::BFloat16);
        let keeps_values = (target.data_type == source.data_type || widens) && source.data_type.bits() >= 8;
        if self.graph[id].is_virtual && !self.is_rigid(id) && keeps_values {
            self.views.insert(id, source);
        } else {
            self.program.push_copy(&source, &target);
        }
    }

    fn is_rigid(&self, id: TensorId) -> bool {
        self.rigid.contains(&id) || self.graph[id].ragged_offset.is_some()
    }

    fn declare(&mut self, id: TensorId) -> Result<()> {
        let tensor @ Tensor { is_virtual, is_runtime_scalar, .. } = &self.graph[id];
        let (name, &Layout { data_type, ref dims, strides: ref declared }) = (&tensor.label(), &self.graph.layout(id));
        let view = match tensor.value {
            _ if *is_runtime_scalar => self.program.host_scalar(name, data_type, dims),
            Some(value) => self.program.constant(name, data_type, dims, value),
            None if *is_virtual && self.is_rigid(id) => {
                ensure!(strides::are_disjoint(&tensor.dims, &tensor.strides), "its strides make elements overlap");
                self.program.temporary(name, data_type, dims, declared)
            }
            None if *is_virtual => self.program.temporary(name, data_type, dims, &dense_strides(dims, declared)),
            None if self.graph.is_output(id) => self.program.output(name, data_type, dims, declared),
            None => self.program.input(name, data_type, dims, declared),
        };
        self.program.set_alignment(view.buffer, tensor.alignment as usize);
        self.views.insert(id, view);
        Ok(())
    }
}

/// What is stored as `data_type` so that an integer wraps around, as in PyTorch, and does not saturate.
pub(crate) fn wrapping(value: Expr, data_type: DataType) -> Expr {
    if (value.kind(), Kind::of(data_type)) == (Kind::Int, Kind::Int) { value.wrapped(data_type) } else { value }
}

/// Numbers that validation has found not to be negative.
pub(crate) fn sizes(numbers: &[i64]) -> Vec<usize> {
    numbers.iter().map(|&number| number as usize).collect()
}

/// The one axis of a tensor whose other axes have size 1.
pub(crate) fn along(view: View, axis: usize) -> View {
    view.permuted(&[axis])
}
