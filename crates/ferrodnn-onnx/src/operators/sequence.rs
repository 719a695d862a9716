//! Sequences of tensors, which exist only during translation. So do optionals, which here always have a value or none.

use ferrodnn_graph::{Result, axis_among, ensure};

use super::Rule::{Many, One};
use super::{Rules, shape};
use crate::ElementType::Bool;
use crate::builder::{Operand, Source, Value};
use crate::node::{Node, missing, unrolled};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("SequenceEmpty", "dtype", One(|n| n.element_type("dtype").map(|_| n.builder.sequence(Vec::new())))),
    ("SequenceConstruct", "", One(|n| Ok(n.builder.sequence(n.all_alike()?)))),
    ("SequenceLength", "", One(|n| Ok((n.sequence(0)?.len() as i64).value(n.builder)))),
    ("SequenceAt", "", One(|n| n.sequence(0).and_then(|tensors| Ok(tensors[position(n, 1, tensors.len(), 0)?])))),
    ("SequenceInsert", "", One(insert)),
    ("SequenceErase", "", One(erase)),
    ("SequenceMap", "body", Many(map)),
    ("SplitToSequence", "axis keepdims", One(split)),
    ("ConcatFromSequence", "axis new_axis", One(concat)),
    ("OptionalHasElement", "", One(|n| Ok(n.builder.full(Bool, &[], n.any(0).is_some().into())))),
    ("OptionalGetElement", "", One(|n| n.any(0).ok_or_else(|| missing("element")))),
];

/// The position that an input gives, or else the last. It may be `beyond` places past the last tensor.
fn position(n: &Node, input: usize, length: usize, beyond: usize) -> Result<usize> {
    let (length, places) = (length as i64, (length + beyond) as i64);
    let given = n.optional(input)?.map(Value::integer).transpose()?.map_or(places - 1, Dim::get);
    let position = if given < 0 { given + length } else { given };
    ensure!((0..places).contains(&position), "a sequence of {length} tensors has no position {given}");
    Ok(position as usize)
}

fn insert<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let mut tensors = n.sequence(0)?;
    tensors.insert(position(n, 2, tensors.len(), 1)?, n.input(1)?);
    unrolled((tensors.len() as i64).into())?;
    Ok(n.builder.sequence(tensors))
}

fn erase<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let mut tensors = n.sequence(0)?;
    tensors.remove(position(n, 1, tensors.len(), 0)?);
    Ok(n.builder.sequence(tensors))
}

fn map<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (body, inputs, mut results) = (n.graph("body")?, n.rest(0)?, vec![Vec::new(); n.output_count()]);
    for position in 0..n.sequence(0)?.len() {
        let argument = |input: &Value<'b>| match &input.source {
            Source::Sequence(tensors) => tensors.get(position).copied().ok_or_else(|| missing("next tensor")),
            _ => Ok(*input),
        };
        let outputs = n.run(body, &inputs.iter().map(argument).collect::<Result<Vec<_>>>()?)?;
        results.iter_mut().zip(outputs).for_each(|(tensors, output)| tensors.push(output));
    }
    Ok(results.into_iter().map(|tensors| n.builder.sequence(tensors)).collect())
}

fn split<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (x, given, keeps_axis) = (n.input(0)?, n.optional(1)?, n.flag("keepdims", true)?);
    let axis = n.axis(x, 0)?;
    let sizes = match given {
        Some(sizes) if sizes.rank() > 0 => sizes.integers()?,
        _ => {
            let (whole, most) = (x.shape[axis], given.map_or(Ok(Dim::Fixed(1)), Value::integer)?);
            (0..unrolled(whole.div_ceil(most))?).map(|part| (whole - most * part).min(most)).collect()
        }
    };
    let parts = shape::parts(x, axis, &sizes)?.into_iter();
    Ok(n.builder
        .sequence(parts.map(|part| if keeps_axis || given.is_some() { part } else { part.squeeze(axis) }).collect()))
}

fn concat<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (tensors, stacks) = (n.sequence(0)?, n.flag("new_axis", false)?);
    let rank = tensors.first().ok_or_else(|| missing("first tensor"))?.rank();
    let axis = axis_among(n.required_int("axis")?, rank + usize::from(stacks))?;
    Ok(if stacks { n.builder.stack(&tensors, axis) } else { n.builder.concat(&tensors, axis) })
}
