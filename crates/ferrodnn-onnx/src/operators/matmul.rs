//! Matrix products.

use ferrodnn_graph::{Result, ensure, error};

use super::Rule::Like;
use super::{Rules, quantization, written_out};
use crate::builder::Value;
use crate::node::Node;
use crate::sizes::{Dim, volume};

pub const RULES: Rules = &[
    ("MatMul", "", Like(|n, a| product(a, n.alike(1)?))),
    ("Gemm", "alpha beta transA transB", Like(gemm)),
    ("GroupedMatMul", "transB", Like(grouped_matmul)),
    ("Einsum", "equation", Like(|n, _| einsum(n))),
];

/// As attention or on integers, if that is what the operands stand for.
pub fn product<'b>(a: Value<'b>, b: Value<'b>) -> Result<Value<'b>> {
    written_out::attention(a, b).map(Ok).or_else(|| quantization::matmul(a, b)).unwrap_or_else(|| a.matmul(b))
}

/// The transpose, if the flag with this name is set.
pub fn transposed_if<'b>(n: &Node<'b>, flag: &str, x: Value<'b>) -> Result<Value<'b>> {
    Ok(if n.flag(flag, false)? { quantization::transposed(x) } else { x })
}

fn gemm<'b>(n: &Node<'b>, a: Value<'b>) -> Result<Value<'b>> {
    let (a, b) = (transposed_if(n, "transA", a)?, transposed_if(n, "transB", n.alike(1)?)?);
    b.dims::<2>()?;
    let (y, beta) = (product(a, b)?.scaled(n.float("alpha", 1.0)?), n.float("beta", 1.0)?);
    Ok(n.optional(2)?.filter(|_| beta != 0.0).map_or(y, |c| y + c.scaled(beta)))
}

fn grouped_matmul<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (weights, groups) = (transposed_if(n, "transB", n.alike(1)?)?, n.input(2)?);
    let ([rows, k], _, _) = (x.dims()?, weights.dims::<3>()?, groups.dims::<2>()?);
    let y = x.reshape(&dims![rows, 1, 1, k]).matmul(weights.gather(0, groups)?)?.squeeze(2);
    n.optional(3)?.map_or(Ok(y), |bias| Ok(y + bias.with_rank(2).gather(0, groups)?))
}

/// A letter, or for the axes of an ellipsis their place from its end, which sorts them first and in order.
type Label = i32;

/// A tensor with a label on each axis.
struct Factor<'b> {
    value: Value<'b>,
    labels: Vec<Label>,
}

fn einsum<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (equation, operands) = (n.text("equation", "")?.replace(' ', ""), n.all_alike()?);
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    ensure!(terms.split(',').count() == operands.len(), "{equation:?} does not suit {} operands", operands.len());
    crate::node::unrolled((operands.len() as i64).into())?;
    let mut factors = Vec::new();
    for (term, value) in terms.split(',').zip(operands) {
        let labels = labels_of(term, value.rank().saturating_sub(term.replace("...", "").len()))?;
        ensure!(labels.len() == value.rank(), "{term:?} does not suit the shape {:?}", value.shape);
        factors.push(Factor { value, labels });
    }
    let mut all = Vec::from_iter(factors.iter().flat_map(|factor| factor.labels.clone()));
    all.sort_unstable();
    let wanted = match result {
        Some(result) => labels_of(result, all.first().map_or(0, |first| (-first).max(0) as usize))?,
        None => all.chunk_by(i32::eq).filter(|run| run[0] < 0 || run.len() == 1).map(|run| run[0]).collect(),
    };
    let mut so_far = factors.pop().expect("there is an operand").without_repeats()?;
    while let Some(next) = factors.pop() {
        let is_needed =
            |label: &Label| wanted.contains(label) || factors.iter().any(|later| later.labels.contains(label));
        so_far = next.without_repeats()?.contracted(so_far, is_needed)?;
    }
    let result = so_far.summed(|label| wanted.contains(label));
    let is_whole = wanted.len() == result.labels.len() && result.labels.iter().all(|label| wanted.contains(label));
    ensure!(is_whole, "the result of {equation:?} has an unknown or a repeated letter");
    Ok(result.ordered(&wanted))
}

fn labels_of(term: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, after, ellipsis) =
        term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, ellipsis));
    let letter = |letter: char| letter.is_ascii_alphabetic().then_some(letter as Label);
    let labels = before.chars().map(letter).chain((-(ellipsis as Label)..0).map(Some)).chain(after.chars().map(letter));
    labels.collect::<Option<_>>().ok_or_else(|| error!(Invalid, "{term:?} is no term of an equation"))
}

impl<'b> Factor<'b> {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// A label that comes twice picks a diagonal.
    fn without_repeats(mut self) -> Result<Self> {
        for axis in (0..self.labels.len()).rev() {
            if let Some(first) = self.axis(self.labels[axis]).filter(|&first| first < axis) {
                let positions = self.value.builder.positions(self.value.shape[first], first, self.value.rank());
                self.value = self.value.take(&[(axis, positions)])?.squeeze(axis);
                self.labels.remove(axis);
            }
        }
        Ok(self)
    }

    fn summed(mut self, stays: impl Fn(&Label) -> bool) -> Self {
        let (kept, axes): (Vec<_>, Vec<_>) = (0..self.labels.len()).partition(|&axis| stays(&self.labels[axis]));
        if !axes.is_empty() {
            self.value =
                self.value.sum(&axes).reshape(&Vec::from_iter(kept.iter().map(|&axis| self.value.shape[axis])));
            self.labels.retain(stays);
        }
        self
    }

    fn ordered(&self, labels: &[Label]) -> Value<'b> {
        self.value.permute(&Vec::from_iter(labels.iter().filter_map(|&label| self.axis(label))))
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Dim<'b>> {
        labels.iter().filter_map(|&label| Some(self.value.shape[self.axis(label)?])).collect()
    }

    /// One batched matrix product.
    fn contracted(self, other: Self, is_needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let a = self.summed(|label| is_needed(label) || other.labels.contains(label));
        let b = other.summed(|label| is_needed(label) || a.labels.contains(label));
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, k): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| is_needed(label));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|label| !shared.contains(label)));
        let matrices = |x: &Self, first: &[Label], second: &[Label]| {
            let shape = [x.sizes(&batch), vec![volume(&x.sizes(first)), volume(&x.sizes(second))]].concat();
            x.ordered(&[&batch, first, second].concat()).reshape(&shape)
        };
        let y = matrices(&a, &rows, &k).matmul(matrices(&b, &k, &columns))?;
        let value = y.reshape(&[&y.shape[..batch.len()], &a.sizes(&rows), &b.sizes(&columns)].concat());
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}
