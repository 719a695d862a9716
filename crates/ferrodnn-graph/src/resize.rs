//! The same graph with smaller shapes.

use std::collections::{HashMap, HashSet};

use crate::validate::check_layout;
use crate::{Context, Graph, Node, Place, Result, Tensor, TensorId, ValidGraph, ensure, error};

/// The dims and strides that a tensor has in one execution.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShapeOverride {
    /// The tensor's uid.
    pub uid: i64,
    /// As many dims as it has in the graph, none of them larger.
    pub dims: Vec<i64>,
    /// Any strides that the graph could have given it.
    pub strides: Vec<i64>,
}

impl ShapeOverride {
    /// Gives the tensor with this uid these dims and strides.
    pub fn new(uid: i64, dims: impl Into<Vec<i64>>, strides: impl Into<Vec<i64>>) -> Self {
        Self { uid, dims: dims.into(), strides: strides.into() }
    }
}

/// How a virtual tensor that no override names gets its dims.
enum Follower {
    /// From its node's shape rule.
    Inferred,
    /// From [`ValidGraph::following`].
    Sized,
}

impl ValidGraph {
    /// The graph with these shapes. Virtual tensors that are not named follow their node's inputs.
    #[doc(hidden)]
    pub fn resized(&self, overrides: &[ShapeOverride]) -> Result<Self> {
        Ok(self.reshaped(overrides)?.0)
    }

    /// The same, with named sizes for the numbers that changed, so that one plan serves all overrides of this kind.
    #[doc(hidden)]
    pub fn generalized(&self, overrides: &[ShapeOverride]) -> Result<Graph> {
        let (resized, followers) = self.reshaped(overrides)?;
        let mut naming = Naming { graph: Graph::clone(&resized), changes: Vec::new() };
        for id in self.tensors() {
            match followers.get(&id) {
                Some(Follower::Inferred) => {
                    (naming.graph[id].dims, naming.graph[id].strides) = (Vec::new(), Vec::new())
                }
                Some(Follower::Sized) => {
                    naming.graph[id].strides.clear();
                    naming.vary(id, &self[id])?;
                }
                None => naming.vary(id, &self[id])?,
            }
        }
        Ok(naming.graph)
    }

    fn reshaped(&self, overrides: &[ShapeOverride]) -> Result<(Self, HashMap<TensorId, Follower>)> {
        let ids: HashMap<_, _> = self.tensors().into_iter().map(|id| (self.uid(id), id)).collect();
        let (mut graph, mut named) = (Graph::clone(self), HashSet::new());
        for ShapeOverride { uid, dims, strides } in overrides {
            let &id =
                ids.get(uid).ok_or_else(|| error!(Invalid, "a shape is given for uid {uid}, which no tensor has"))?;
            let (label, largest) = (self[id].label(), &self[id].dims);
            ensure!(named.insert(id), "{label} is given two shapes");
            let fits = dims.len() == largest.len() && dims.iter().zip(largest).all(|(size, most)| size <= most);
            ensure!(fits, "{label} is given dims {dims:?}, which do not fit in the plan's {largest:?}");
            (graph[id].dims, graph[id].strides) = (dims.clone(), strides.clone());
            check_layout(&graph[id]).at(|| label)?;
        }
        let (mut original, mut followers) = (Graph::clone(self), HashMap::new());
        for node in &self.nodes {
            let mut free = node.op.outputs();
            free.retain(|id| self[*id].is_virtual && !named.contains(id));
            for id in free {
                let (follower, dims) = match original.infers(node, id) {
                    true => (Follower::Inferred, Vec::new()),
                    false => (Follower::Sized, self.following(node, id, &graph)),
                };
                followers.insert(id, follower);
                (graph[id].dims, graph[id].strides) = (dims, Vec::new());
            }
            graph.infer_outputs(node)?;
        }
        Ok((graph.validate()?, followers))
    }

    /// The new dims of an output that its node cannot infer, such as a reduction's: an axis that had the size of the
    /// first input's keeps having it.
    fn following(&self, node: &Node, output: TensorId, resized: &Graph) -> Vec<i64> {
        let mut dims = self[output].dims.clone();
        if let Some(&input) = node.op.inputs().first().filter(|&&input| self[input].dims.len() == dims.len()) {
            let changes = self[input].dims.iter().zip(&resized[input].dims);
            dims.iter_mut()
                .zip(changes)
                .filter(|(size, (old, _))| **size == **old)
                .for_each(|(size, (_, new))| *size = *new);
        }
        dims
    }
}

/// Gives one name to all the numbers that changed alike.
struct Naming {
    graph: Graph,
    /// For each size, its declared value and its new one.
    changes: Vec<(i64, i64)>,
}

impl Naming {
    /// An axis of size 1 is planned differently from any other, so that number stays as it is.
    fn formula(&mut self, declared: i64, given: i64) -> Result<String> {
        if given == declared || given <= 1 {
            return Ok(given.to_string());
        }
        let known = self.changes.iter().position(|&change| change == (declared, given));
        let name = format!("size{}", known.unwrap_or(self.changes.len()));
        if known.is_none() {
            self.changes.push((declared, given));
            self.graph.name_size(&name, given)?;
        }
        Ok(name)
    }

    /// A stride that spans another axis is the product of that one's size and stride.
    fn vary(&mut self, id: TensorId, declared: &Tensor) -> Result<()> {
        let Tensor { dims, strides, .. } = self.graph[id].clone();
        let sizes = declared.dims.iter().zip(&dims).map(|(&declared, &given)| self.formula(declared, given));
        let (sizes, mut steps) = (sizes.collect::<Result<Vec<_>>>()?, vec![String::new(); strides.len()]);
        let mut order = Vec::from_iter(0..strides.len());
        order.sort_by_key(|&axis| strides[axis]);
        for axis in order {
            let spans =
                |&inner: &usize| strides[inner] < strides[axis] && strides[inner] * dims[inner] == strides[axis];
            steps[axis] = match (0..strides.len()).find(spans) {
                Some(inner) => format!("{} * {}", steps[inner], sizes[inner]),
                None => self.formula(declared.strides[axis], strides[axis])?,
            };
        }
        sizes.iter().enumerate().try_for_each(|(axis, size)| self.graph.vary(Place::Dim(id, axis), size))?;
        steps.iter().enumerate().try_for_each(|(axis, step)| self.graph.vary(Place::Stride(id, axis), step))
    }
}

impl Graph {
    /// Whether the node would give its output the dims that it has, if it had none.
    fn infers(&mut self, node: &Node, output: TensorId) -> bool {
        let tensor = self[output].clone();
        self[output].dims.clear();
        let agrees = self.infer_outputs(node).is_ok() && self[output].dims == tensor.dims;
        self[output] = tensor;
        agrees
    }
}
