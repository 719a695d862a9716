//! What shape rules are written with. Each check names the port that fails it.

use std::fmt::Display;

use crate::validate::check_dims;
use crate::{Context, DataType, Error, ErrorKind, Graph, Op, Result, Tensor, TensorId, strides};

/// The strides that an output gets if it has none.
#[derive(Clone, Debug)]
pub(crate) enum Strides {
    /// Row-major.
    Packed,
    /// Without gaps, and with axes nested as in this tensor, which has the same rank.
    Like(TensorId),
    /// Exactly those of this tensor if it has the same dims and an output can have them, and otherwise like it.
    Of(TensorId),
    /// Without gaps, and with axes in this order from outermost in.
    Order(Vec<usize>),
}

/// The tensors of one node, while its shape rule runs. The inputs are complete and valid.
pub(crate) struct Shapes<'a> {
    graph: &'a mut Graph,
    op: &'a Op,
}

impl<'a> Shapes<'a> {
    pub fn new(graph: &'a mut Graph, op: &'a Op) -> Self {
        Self { graph, op }
    }

    pub fn tensor(&self, id: TensorId) -> &Tensor {
        &self.graph[id]
    }

    pub fn dims(&self, id: TensorId) -> Vec<i64> {
        self.graph[id].dims.clone()
    }

    /// The dims of a tensor whose rank must be exactly `RANK`.
    pub fn exactly<const RANK: usize>(&self, id: TensorId) -> Result<[i64; RANK]> {
        self.dims(id)
            .try_into()
            .map_err(|dims| self.error(id, format_args!("has dims {dims:?}, but needs rank {RANK}")))
    }

    /// The dims of a tensor whose rank must be `least` or more.
    pub fn at_least(&self, id: TensorId, least: usize) -> Result<Vec<i64>> {
        let dims = self.dims(id);
        self.require(id, dims.len() >= least, format_args!("has dims {dims:?}, but needs rank {least} or more"))?;
        Ok(dims)
    }

    /// The dims of an output that cannot be inferred.
    pub fn given(&self, id: TensorId) -> Result<Vec<i64>> {
        let dims = self.dims(id);
        if dims.is_empty() {
            return Err(Error::new(ErrorKind::NotSet, self.error(id, "needs dims, which cannot be inferred")));
        }
        check_dims(&dims).at(|| self.port(id))?;
        Ok(dims)
    }

    /// The dims of a reduction of a tensor of these: those that are given, or else those that its axes imply.
    pub fn reduced(&self, id: TensorId, from: &[i64]) -> Result<Vec<i64>> {
        let Some(axes) = self.graph.pending_axes(id) else { return self.given(id) };
        let mut dims = from.to_vec();
        axes_among(axes, from.len())?.into_iter().for_each(|axis| dims[axis] = 1);
        Ok(dims)
    }

    /// Checks the dims of a tensor, if it is connected.
    pub fn expect(&self, id: impl Into<Option<TensorId>>, expected: &[i64]) -> Result<()> {
        let Some(id) = id.into() else { return Ok(()) };
        let dims = &self.graph[id].dims;
        self.require(id, dims == expected, format_args!("has dims {dims:?}, but needs {expected:?}"))
    }

    /// Checks that a tensor, if it is connected, has one element.
    pub fn expect_scalar(&self, id: impl Into<Option<TensorId>>) -> Result<()> {
        let Some(id) = id.into() else { return Ok(()) };
        let dims = &self.graph[id].dims;
        self.require(id, dims.iter().all(|&dim| dim == 1), format_args!("has dims {dims:?}, but must be a scalar"))
    }

    /// Checks that a tensor, if it is connected, broadcasts to `target` when the two are aligned from the right.
    pub fn expect_broadcast(&self, id: impl Into<Option<TensorId>>, target: &[i64]) -> Result<()> {
        let Some(id) = id.into() else { return Ok(()) };
        let dims = &self.graph[id].dims;
        let fits = dims.len() <= target.len()
            && dims.iter().rev().zip(target.iter().rev()).all(|(&dim, &size)| dim == size || dim == 1);
        self.require(id, fits, format_args!("has dims {dims:?}, which do not broadcast to {target:?}"))
    }

    /// Checks the type of a tensor, if it is connected.
    pub fn expect_type(&self, id: impl Into<Option<TensorId>>, allowed: &[DataType]) -> Result<()> {
        let Some((id, found)) = id.into().and_then(|id| Some((id, self.graph[id].data_type?))) else { return Ok(()) };
        let names: Vec<_> = allowed.iter().map(|data_type| data_type.name()).collect();
        self.require(id, allowed.contains(&found), format_args!("has type {found}, but needs {}", names.join(" or ")))
    }

    /// Gives an output, if it is connected, the dims and strides that it lacks, and checks dims that it has.
    pub fn output(&mut self, id: impl Into<Option<TensorId>>, dims: &[i64], rule: Strides) -> Result<()> {
        let Some(id) = id.into() else { return Ok(()) };
        if self.graph[id].dims.is_empty() {
            self.graph[id].dims = dims.to_vec();
        }
        self.expect(id, dims)?;
        check_dims(dims).at(|| self.port(id))?;
        if self.graph[id].strides.is_empty() {
            self.graph[id].strides = self.strides(dims, rule);
        }
        Ok(())
    }

    /// Completes the output of an elementwise function of inputs that broadcast, and gives its dims. Dims that it has may be
    /// larger than every input's.
    pub fn broadcast_output(&mut self, id: TensorId, inputs: &[TensorId]) -> Result<Vec<i64>> {
        let mut dims = Vec::new();
        for &input in inputs {
            let own = self.dims(input);
            dims.splice(..0, vec![1; own.len().saturating_sub(dims.len())]);
            dims.iter_mut().rev().zip(own.into_iter().rev()).for_each(|(dim, own)| *dim = own.max(*dim));
        }
        if !self.dims(id).is_empty() {
            dims = self.given(id)?;
        }
        inputs.iter().try_for_each(|&input| self.expect_broadcast(input, &dims))?;
        let model = inputs.iter().copied().find(|&input| self.dims(input) == dims);
        self.output(id, &dims, model.map_or(Strides::Packed, Strides::Of))?;
        Ok(dims)
    }

    /// Checks that a tensor, if it is connected, holds indices.
    pub fn expect_indices(&self, id: impl Into<Option<TensorId>>) -> Result<()> {
        self.expect_type(id, &[DataType::Int32, DataType::Int64])
    }

    /// An error about a tensor unless the condition holds.
    pub fn require(&self, id: TensorId, condition: bool, complaint: impl Display) -> Result<()> {
        if condition { Ok(()) } else { Err(self.error(id, complaint)) }
    }

    fn error(&self, id: TensorId, complaint: impl Display) -> Error {
        Error::new(ErrorKind::Invalid, format_args!("{} {complaint}", self.port(id)))
    }

    /// How messages refer to a tensor of this node: `w (tensor 2 "filter")`.
    fn port(&self, id: TensorId) -> String {
        let names: Vec<_> = self.op.ports().into_iter().filter(|port| port.1 == id).map(|port| port.0.name).collect();
        let names = if names.is_empty() { "ragged offsets".to_owned() } else { names.join(" and ") };
        format!("{names} ({})", self.graph[id].label())
    }

    fn strides(&self, dims: &[i64], rule: Strides) -> Vec<i64> {
        let order = match rule {
            Strides::Order(order) => order,
            Strides::Of(model)
                if self.graph[model].dims == dims && strides::are_disjoint(dims, &self.graph[model].strides) =>
            {
                return self.graph[model].strides.clone();
            }
            Strides::Of(model) | Strides::Like(model) if self.graph[model].dims.len() == dims.len() => {
                strides::order_of(&self.graph[model].strides)
            }
            _ => strides::packed(dims.len()),
        };
        strides::nested(dims, &order)
    }
}

/// One of `rank` axes. A negative one counts from the end.
pub fn axis_among(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    crate::ensure!((-count..count).contains(&axis), "there is no axis {axis} among {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

/// Several of them, none twice.
pub fn axes_among(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &axis in axes {
        let axis = axis_among(axis, rank)?;
        crate::ensure!(!found.contains(&axis), "axes is {axes:?}, which has axis {axis} twice");
        found.push(axis);
    }
    Ok(found)
}

/// Makes a list that is empty, or has one entry, as long as there are spatial axes.
pub(crate) fn fill_spatial(list: &mut Vec<i64>, axes: usize, default: i64) {
    if list.len() <= 1 {
        list.resize(axes.max(list.len()), list.first().copied().unwrap_or(default));
    }
}

/// Checks a list that has one entry of `least` or more for each spatial axis.
pub(crate) fn check_spatial(name: &str, list: &[i64], axes: usize, least: i64) -> Result<()> {
    let most = crate::limits::SPATIAL_AXES;
    crate::ensure!(axes <= most, "there are {axes} spatial axes; the limit is {most}");
    crate::ensure!(list.len() == axes, "{name} is {list:?}, but there are {axes} spatial axes");
    let range = least..=crate::limits::GEOMETRY;
    crate::ensure!(
        list.iter().all(|entry| range.contains(entry)),
        "{name} is {list:?}, but entries must be in {range:?}"
    );
    Ok(())
}
