//! Reductions, and running ones.

use ferrodnn_graph::Result;
use ferrodnn_graph::ops::ReductionMode::{self, *};
use ferrodnn_graph::ops::{self, ElementwiseMode};

use super::Rule::{Like, One};
use super::Rules;
use crate::ElementType::Int64;
use crate::builder::Value;
use crate::node::Node;

pub const RULES: Rules = &[
    ("ReduceSum", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Add))),
    ("ReduceMean", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Avg))),
    ("ReduceProd", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Mul))),
    ("ReduceMin", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Min))),
    ("ReduceMax", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Max))),
    ("ReduceL1", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Norm1))),
    ("ReduceL2", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x, Norm2))),
    ("ReduceSumSquare", "axes keepdims noop_with_empty_axes", Like(|n, x| plain(n, x * x, Add))),
    ("ReduceLogSum", "axes keepdims noop_with_empty_axes", Like(|n, x| Ok(plain(n, x, Add)?.log()))),
    ("ReduceLogSumExp", "axes keepdims noop_with_empty_axes", Like(|n, x| over_axes(n, x, log_sum_exp))),
    ("ArgMax", "axis keepdims select_last_index", One(|n| arg_extreme(n, true))),
    ("ArgMin", "axis keepdims select_last_index", One(|n| arg_extreme(n, false))),
    ("CumSum", "exclusive reverse", Like(|n, x| running(n, x, 0.0, cumulative_sum))),
    ("CumProd", "exclusive reverse", Like(|n, x| running(n, x, 1.0, |x, axis| prefix_scan(x, axis, |a, b| a * b)))),
    ("LogCumSumExp", "axis", Like(|n, x| Ok(prefix_scan(x, n.axis(x, 0)?, log_add_exp)))),
];

fn plain<'b>(n: &Node<'b>, x: Value<'b>, mode: ReductionMode) -> Result<Value<'b>> {
    over_axes(n, x, |x, axes| x.reduce(mode, axes))
}

fn over_axes<'b>(n: &Node<'b>, x: Value<'b>, reduce: impl Fn(Value<'b>, &[usize]) -> Value<'b>) -> Result<Value<'b>> {
    let mut axes = n.axes(1, x.rank())?.unwrap_or_default();
    if !n.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..x.rank());
    }
    keeping_dims(n, reduce(x, &axes), &axes)
}

fn keeping_dims<'b>(n: &Node<'b>, reduced: Value<'b>, axes: &[usize]) -> Result<Value<'b>> {
    let others = (0..reduced.rank()).filter(|axis| !axes.contains(axis)).map(|axis| reduced.shape[axis]);
    Ok(if n.flag("keepdims", true)? { reduced } else { reduced.reshape(&Vec::from_iter(others)) })
}

fn log_sum_exp<'b>(x: Value<'b>, axes: &[usize]) -> Value<'b> {
    let greatest = x.reduce(Max, axes);
    let shift = greatest.abs().equals(f64::INFINITY).select(0.0, greatest);
    (x - shift).exp().sum(axes).log() + shift
}

/// For elements whose greatest is 0. Its term is left out of the sum, which keeps the digits of a result near 0.
pub fn log_sum_exp_of_shifted<'b>(x: Value<'b>, axes: &[usize]) -> Value<'b> {
    let is_greatest = x.equals(0.0);
    let ties = is_greatest.select(1.0, 0.0).sum(axes) - 1.0;
    (is_greatest.select(0.0, x.exp()).sum(axes) + ties).apply(ElementwiseMode::Log1p)
}

fn log_add_exp<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    // Two infinities of one sign have no difference.
    let distance = a.equals(b).select(0.0, (a - b).abs());
    a.max(b) + (-distance).exp().apply(ElementwiseMode::Log1p)
}

/// The first of equals. The axis stays.
pub fn position_of_extreme(x: Value, axis: usize, is_greatest: bool) -> Value {
    let shape = x.shape_with(axis, x.shape[axis].min(1));
    x.builder.apply(ops::argmax(x.id, axis as i64).largest(is_greatest), Int64, &shape)
}

fn arg_extreme<'b>(n: &Node<'b>, is_greatest: bool) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let position = match n.flag("select_last_index", false)? {
        true => -position_of_extreme(x.flip(axis), axis, is_greatest) + (x.shape[axis] - 1),
        false => position_of_extreme(x, axis, is_greatest),
    };
    keeping_dims(n, position, &[axis])
}

fn running<'b>(
    n: &Node<'b>,
    x: Value<'b>,
    identity: f64,
    scan: fn(Value<'b>, usize) -> Value<'b>,
) -> Result<Value<'b>> {
    let (axis, is_reversed) = (x.axis(n.input(1)?.integer()?.get())?, n.flag("reverse", false)?);
    let oriented = |x: Value<'b>| if is_reversed { x.flip(axis) } else { x };
    let mut terms = oriented(x);
    if n.flag("exclusive", false)? {
        terms = terms.pad_axis(axis, dims![1, 0], identity).narrow(axis, 0, x.shape[axis]);
    }
    Ok(oriented(scan(terms, axis)))
}

pub fn cumulative_sum(x: Value, axis: usize) -> Value {
    x.builder.apply(ops::cumsum(x.id, axis as i64), x.ty.widened(), &x.shape)
}

/// Hillis and Steele's scan: each round combines every element with the one twice as far back as in the last.
fn prefix_scan<'b>(x: Value<'b>, axis: usize, combine: fn(Value<'b>, Value<'b>) -> Value<'b>) -> Value<'b> {
    let size = x.shape[axis];
    let distances =
        std::iter::successors(Some(1), |distance| Some(distance * 2)).take_while(|&distance| size > distance);
    distances.fold(x.cast(x.ty.widened()), |x, distance| {
        let combined = combine(x.narrow(axis, 0, size - distance), x.narrow(axis, distance, size - distance));
        x.builder.concat(&[x.narrow(axis, 0, distance), combined], axis)
    })
}
