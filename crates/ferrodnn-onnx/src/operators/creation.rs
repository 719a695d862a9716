//! Constants, ranges and other tensors that come from sizes.

use ferrodnn_graph::{Result, Scalar, axis_among, ensure};

use super::Rule::{Like, One};
use super::Rules;
use crate::ElementType::{Float, Int64};
use crate::builder::{Operand, Value};
use crate::node::{Node, missing};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("Constant", "value value_float value_floats value_int value_ints", One(constant)),
    ("ConstantOfShape", "value", One(constant_of_shape)),
    ("Range", "stash_type", Like(range)),
    ("EyeLike", "dtype k", One(eye_like)),
    ("OneHot", "axis", One(one_hot)),
    ("Trilu", "upper", Like(trilu)),
];

fn constant<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let b = n.builder;
    let ints = |list: &[i64]| b.table(Int64, &[list.len() as i64], list.iter().map(|&it| Scalar::Int(it)));
    let floats = |list: &[f32]| b.table(Float, &[list.len() as i64], list.iter().map(|&it| Scalar::Float(it.into())));
    let forms = [
        n.tensor("value")?,
        n.optional_int("value_int")?.map(|number| number.value(b)),
        n.optional_float("value_float")?.map(|number| number.value(b)),
        n.ints("value_ints")?.map(ints),
        n.floats("value_floats")?.map(floats),
    ];
    forms.into_iter().flatten().next().ok_or_else(|| missing("value"))
}

fn constant_of_shape<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let value = n.tensor("value")?.unwrap_or_else(|| 0.0.value(n.builder));
    Ok(value.single()?.expand(&n.input(0)?.integers()?))
}

/// Narrow floats are counted in 32 bits, whatever `stash_type` says.
fn range<'b>(n: &Node<'b>, start: Value<'b>) -> Result<Value<'b>> {
    let [start, limit, delta] = [start.single()?, n.alike(1)?.single()?, n.alike(2)?.single()?];
    let count = if start.ty.is_float() {
        let [start, limit, delta] = [start.floats()?[0], limit.floats()?[0], delta.floats()?[0]];
        Dim::Fixed(((limit - start) / delta).ceil() as i64)
    } else {
        let (span, delta) = (limit.integer()? - start.integer()?, delta.integer()?);
        ensure!(delta != 0, "its delta is 0");
        if delta > 0 { span.div_ceil(delta) } else { (span * -1).div_ceil(delta * -1) }
    };
    Ok(n.builder.arange(start.ty.widened(), start, delta, count.max(0)))
}

/// The column minus the row, over the last two axes.
fn diagonals(x: Value) -> Result<Value> {
    let &[rows, columns] = x.shape.last_chunk().ok_or_else(|| missing("second axis"))?;
    Ok(x.builder.positions(columns, 1, 2) - x.builder.positions(rows, 0, 2))
}

fn eye_like<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    x.dims::<2>()?;
    Ok(diagonals(x)?.equals(n.int("k", 0)?).cast(n.element_type("dtype")?.unwrap_or(x.ty)))
}

fn trilu<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (diagonal, k) = (diagonals(x)?, n.optional(1)?.map_or(Ok(0.value(n.builder)), Value::single)?);
    let is_kept = if n.flag("upper", true)? { diagonal.at_least(k) } else { diagonal.at_most(k) };
    Ok(is_kept.select(x, n.builder.full(x.ty, &[], 0.0)))
}

fn one_hot<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (indices, depth, values) = (n.input(0)?.cast(Int64), n.input(1)?.cast(Int64).integer()?, n.input(2)?.flatten());
    let (axis, rank) = (axis_among(n.int("axis", -1)?, indices.rank() + 1)?, indices.rank() + 1);
    let wrapped = if n.opset >= 11 { indices.less(0).select(indices + depth, indices) } else { indices };
    let is_hot = wrapped.unsqueeze(axis).equals(n.builder.positions(depth, axis, rank));
    Ok(is_hot.select(values.at(0, 1), values.at(0, 0)))
}
