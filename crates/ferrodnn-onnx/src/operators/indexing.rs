//! Gathering, scattering and selecting.

use ferrodnn_graph::ops::{self, ElementwiseMode, ScatterMode};
use ferrodnn_graph::{Result, TensorId, ensure};

use super::Rule::{Like, Many};
use super::Rules;
use crate::ElementType::Int64;
use crate::builder::Value;
use crate::node::Node;
use crate::sizes::volume;

pub const RULES: Rules = &[
    ("Gather", "axis", Like(|n, x| x.gather(n.axis(x, 0)?, n.input(1)?))),
    ("GatherElements", "axis", Like(gather_elements)),
    ("GatherND", "batch_dims", Like(gather_nd)),
    ("Scatter", "axis", Like(scatter_elements)),
    ("ScatterElements", "axis reduction", Like(scatter_elements)),
    ("ScatterND", "reduction", Like(scatter_nd)),
    ("TensorScatter", "axis mode", Like(tensor_scatter)),
    ("ReverseSequence", "batch_axis time_axis", Like(reverse_sequence)),
    ("TopK", "axis k largest sorted", Many(top_k)),
];

fn gather_elements<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    x.take(&coordinates(x, n.axis(x, 0)?, n.input(1)?)?)
}

fn scatter_elements<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    x.scatter(&coordinates(x, n.axis(x, 0)?, n.input(1)?)?, n.alike(2)?, scatter_mode(n)?)
}

/// The indices, and the positions along each other axis that they cover only a part of.
fn coordinates<'b>(x: Value<'b>, axis: usize, indices: Value<'b>) -> Result<Vec<(usize, Value<'b>)>> {
    ensure!(indices.rank() == x.rank(), "indices of {:?} do not suit data of {:?}", indices.shape, x.shape);
    let partial = (0..x.rank()).filter(|&other| other != axis && indices.shape[other] != x.shape[other]);
    let positions = partial.map(|other| (other, x.builder.positions(indices.shape[other], other, x.rank())));
    Ok(positions.chain([(axis, indices)]).collect())
}

fn scatter_mode(n: &Node) -> Result<ScatterMode> {
    use ScatterMode::*;
    n.choice("reduction", &[("none", Replace), ("add", Add), ("mul", Mul), ("min", Min), ("max", Max)])
}

/// Tuples of indices along the last axis, as a list for each axis of `x` after `batch`. Returns their length too.
fn tuples<'b>(x: Value<'b>, indices: Value<'b>, batch: usize) -> Result<(Vec<(usize, Value<'b>)>, usize)> {
    let last = indices.axis(-1)?;
    let length = indices.shape[last].get() as usize;
    let fits = batch <= last && length > 0 && batch + length <= x.rank();
    ensure!(fits, "indices of {:?} do not suit data of {:?}", indices.shape, x.shape);
    let rows = indices.merge(batch..last);
    let list = |entry: usize| rows.at(batch + 1, entry as i64).surrounded(0, x.rank() - batch - 1);
    Ok(((0..length).map(|entry| (batch + entry, list(entry))).collect(), length))
}

fn gather_nd<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (indices, batch) = (n.input(1)?, x.axis(n.int("batch_dims", 0)?)?);
    let (lists, length) = tuples(x, indices, batch)?;
    Ok(x.take(&lists)?.reshape(&[&indices.shape[..indices.rank() - 1], &x.shape[batch + length..]].concat()))
}

fn scatter_nd<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let indices = n.input(1)?;
    let (lists, length) = tuples(x, indices, 0)?;
    let count = volume(&indices.shape[..indices.rank() - 1]);
    let updates = n.alike(2)?.reshape(&[&[count], &dims![1].repeat(length - 1)[..], &x.shape[length..]].concat());
    x.scatter(&lists, updates, scatter_mode(n)?)
}

fn tensor_scatter<'b>(n: &Node<'b>, cache: Value<'b>) -> Result<Value<'b>> {
    let (update, axis, rank) = (n.alike(1)?, n.axis(cache, -2)?, cache.rank());
    ensure!(update.rank() == rank, "an update of {:?} does not suit a cache of {:?}", update.shape, cache.shape);
    let mut places = n.builder.positions(update.shape[axis], axis, rank);
    if let Some(starts) = n.optional(2)? {
        places = places + starts.along(0, rank);
    }
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        places = places.combine(ElementwiseMode::Remainder, cache.shape[axis]);
    }
    cache.scatter(&[(axis, places)], update, ScatterMode::Replace)
}

fn reverse_sequence<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (batch, time) = (x.axis(n.int("batch_axis", 1)?)?, x.axis(n.int("time_axis", 0)?)?);
    let (lengths, steps) = (n.input(1)?.along(batch, x.rank()), n.builder.positions(x.shape[time], time, x.rank()));
    x.take(&[(time, steps.less(lengths).select(lengths - 1 - steps, steps))])
}

/// It always sorts, which `sorted = 0` allows too.
fn top_k<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    let (axis, last) = (n.axis(x, -1)?, x.rank() - 1);
    let k = n.optional_int("k")?.map_or_else(|| n.input(1)?.integer(), |k| Ok(k.into()))?;
    let rows = x.move_axis(axis, last);
    let (op, shape) = (ops::topk(rows.id, k.hint(), n.flag("largest", true)?), rows.shape_with(last, k));
    let [indices, values] =
        n.builder.step(op.values(TensorId::NEW), vec![("k", vec![k])], [(Int64, &shape), (x.ty, &shape)]);
    Ok(vec![values.move_axis(last, axis), indices.move_axis(last, axis)])
}
