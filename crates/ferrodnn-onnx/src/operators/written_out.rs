//! Finds the operations that an exporter has written out as several operators, by looking behind a node's inputs.
//!
//! The nodes that are passed over are dropped, unless something else needs them.

use std::f64::consts::SQRT_2;

use ferrodnn_graph::Op;
use ferrodnn_graph::ops::PointwiseMode::*;
use ferrodnn_graph::ops::ReductionMode;

use super::attention::Attention;
use super::reduction::log_sum_exp_of_shifted;
use crate::ElementType::Float;
use crate::builder::Value;
use crate::sizes::are_always_equal;

/// A score that a mask sets to less than this is the same as one to which it adds that.
const ABSORBING: f64 = -1e30;

/// The most factors, or masks, that are looked behind. Scores may have a causal mask, one for padding and a relative bias.
const DEEPEST: usize = 3;

/// The operands of a sum or a product, in both orders.
fn commuted<'b>(operands: Option<[Value<'b>; 2]>) -> impl Iterator<Item = [Value<'b>; 2]> {
    operands.into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}

/// As something else times a constant number.
fn without_factor(x: Value) -> (Value, f64) {
    let peeled = |&(x, total): &(_, f64)| {
        let quotient = Value::operands_of(x, Div).and_then(|[x, divisor]| Some((x, divisor.constant()?.recip())));
        let product = || commuted(x.operands_of(Mul)).find_map(|[x, factor]| Some((x, factor.constant()?)));
        let (inner, factor) = quotient.or_else(product)?;
        let is_float_alike = inner.ty.is_float() && inner.rank() == x.rank();
        (is_float_alike && (total * factor).is_normal()).then(|| (inner.before_rounding(), total * factor))
    };
    std::iter::successors(Some((x.before_rounding(), 1.0)), peeled).take(DEEPEST + 1).last().unwrap_or((x, 1.0))
}

/// `a · b`. GELU's `x · (1 + erf(x / √2))` becomes twice the operation, whose half a later factor takes.
pub fn product<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let gelu = commuted(Some([a, b])).find_map(|[x, gate]| {
        let ((gate, outer), (x, inner)) = (without_factor(gate), without_factor(x));
        let [erf, _] = commuted(gate.operands_of(Add)).find(|[_, one]| one.constant() == Some(1.0))?;
        let (argument, slope) = without_factor(erf.operands_of::<1>(Erf)?[0]);
        let is_gelu = argument.id == x.id && (slope * SQRT_2 - 1.0).abs() < 1e-7 && x.ty == Float;
        is_gelu.then(|| x.map(GeluFwd).scaled(2.0 * outer * inner))
    });
    let halved = || {
        let [doubled, _] = commuted(Some([a, b])).find(|[_, half]| half.rank() <= 1 && half.constant() == Some(0.5))?;
        Some(without_factor(doubled))
            .filter(|(x, factor)| *factor == 2.0 && x.operands_of::<1>(GeluFwd).is_some())
            .map(|it| it.0)
    };
    gelu.or_else(halved).filter(|y| y.rank() == a.rank().max(b.rank())).unwrap_or_else(|| a * b)
}

/// `a / b`. A norm divides each row by one root, whose reciprocal is cheaper to multiply by.
pub fn quotient<'b>(a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let is_per_row =
        |root: &Value<'b>| root.shape.last().is_some_and(|size| size.is_always(1)) && !root.volume().is_always(1);
    match b.operands_of(Sqrt).filter(|_| is_per_row(&b) && a.ty.is_float()) {
        Some([square]) => a * square.rsqrt(),
        None => a / b,
    }
}

/// `ln x`. A log-softmax takes that of `Σ exp(s − max s)`, which is near 1 for a confident model.
pub fn logarithm(x: Value) -> Value {
    let of_softmax = || {
        let sum = x.before_rounding();
        let [shifted] = reduced(sum, ReductionMode::Add)?.before_rounding().operands_of(Exp)?;
        let [scores, greatest] = shifted.before_rounding().operands_of(Sub)?;
        let is_shifted =
            reduced(greatest, ReductionMode::Max)?.id == scores.id && are_always_equal(&greatest.shape, &sum.shape);
        let axes = Vec::from_iter((0..sum.rank()).filter(|&axis| sum.shape[axis].is_always(1)));
        is_shifted.then(|| log_sum_exp_of_shifted(shifted, &axes))
    };
    of_softmax().unwrap_or_else(|| x.log())
}

/// What it is this reduction of.
fn reduced(x: Value, mode: ReductionMode) -> Option<Value> {
    let (op, inputs) = x.producer()?;
    matches!(op, Op::Reduction(op) if op.mode == mode).then(|| inputs[0])
}

/// The attention that `weights · v` is, if the weights are the softmax of scaled and masked products.
///
/// A query that sees no key then gives zeros, which exporters also ask for by replacing the NaN of its softmax.
pub fn attention<'b>(weights: Value<'b>, v: Value<'b>) -> Option<Value<'b>> {
    let (weights, guarded_bias) = without_guard(weights.before_rounding());
    let (Op::Softmax(_), &[scores]) = weights.before_rounding().producer()? else { return None };
    let (product, mut scale, masks) = without_masks(scores)?;
    if guarded_bias.is_some_and(|bias| !matches!(masks[..], [only] if only.id == without_expansion(bias).id)) {
        return None;
    }
    let (Op::Matmul(_), &[q, k]) = product.producer()? else { return None };
    let [q, k] = [q, k].map(|x| {
        let (inner, factor) = without_factor(x);
        scale *= if inner.ty == v.ty { factor } else { 1.0 };
        if inner.ty == v.ty { inner } else { x }
    });
    let batch = &scores.shape[..scores.rank().checked_sub(2)?];
    let is_batched =
        |x: Value<'b>| x.ty == v.ty && x.rank() == scores.rank() && are_always_equal(&x.shape[..batch.len()], batch);
    let fits = (3..=4).contains(&scores.rank()) && [q, k, v].into_iter().all(is_batched) && v.ty.is_float();
    if !fits
        || !are_always_equal(&product.shape, &scores.shape)
        || !k.shape[k.rank() - 1].is_always(v.shape[v.rank() - 2])
    {
        return None;
    }
    let shape = q.shape_with(q.rank() - 1, v.shape[v.rank() - 1]);
    let [k, v] = [untransposed(k), v].map(|x| without_repeated_heads(x).with_rank(4));
    let mut attention = Attention::new(q.with_rank(4), k, v).ok()?;
    attention.scale = scale;
    masks.into_iter().for_each(|mask| attention.mask(mask));
    Some(attention.fused().ok()?.reshape(&shape))
}

/// `p`, from `where(isnan(p), 0, p)`, or with the bias from `where(max(bias) = −∞, 0, p)`.
fn without_guard(x: Value) -> (Value, Option<Value>) {
    let unguarded = || {
        let [_, p, sees_none] = x.operands_of::<3>(BinarySelect).filter(|[zero, ..]| zero.constant() == Some(0.0))?;
        if sees_none.operands_of(CmpNeq).is_some_and(|[a, b]| a.id == p.id && b.id == p.id) {
            return Some((p, None));
        }
        let [greatest, least] = sees_none.operands_of(CmpEq)?;
        let bias = reduced(greatest, ReductionMode::Max)?;
        let is_of_rows = are_always_equal(&greatest.shape, &bias.shape_with(bias.rank().checked_sub(1)?, 1));
        (is_of_rows && least.constant() == Some(f64::NEG_INFINITY)).then_some((p, Some(bias)))
    };
    unguarded().filter(|(p, _)| are_always_equal(&p.shape, &x.shape)).unwrap_or((x, None))
}

/// A matrix product, its factor, and what is then added to it.
fn without_masks<'b>(scores: Value<'b>) -> Option<(Value<'b>, f64, Vec<Value<'b>>)> {
    let mut candidates = vec![(scores.before_rounding(), Vec::new())];
    while let Some((x, masks)) = candidates.pop() {
        let (product, scale) = without_factor(x);
        if matches!(product.producer(), Some((Op::Matmul(_), _))) {
            return Some((product, scale, masks));
        }
        let mut peel = |inner: Value<'b>, mask: Value<'b>| {
            if masks.len() < DEEPEST && are_always_equal(&inner.shape, &x.shape) && mask.ty.is_float() {
                candidates.push((inner.before_rounding(), [&masks[..], &[mask]].concat()));
            }
        };
        commuted(x.operands_of(Add)).for_each(|[mask, inner]| peel(inner, without_expansion(mask)));
        if let Some([then, otherwise, condition]) = x.operands_of(BinarySelect) {
            let absorbs = |fill: Value<'b>| fill.constant().filter(|&fill| fill < ABSORBING);
            let condition = without_expansion(condition);
            absorbs(otherwise).into_iter().for_each(|fill| peel(then, condition.select(0.0, fill)));
            absorbs(then).into_iter().for_each(|fill| peel(otherwise, condition.select(fill, 0.0)));
        }
    }
    None
}

fn without_expansion(x: Value) -> Value {
    x.before_expand().unwrap_or(x)
}

/// The keys, from their transpose. PyTorch's exporter merges the batch and the heads around that, which can take a copy.
fn untransposed<'b>(k: Value<'b>) -> Value<'b> {
    let merged = k.before_reshape().and_then(Value::before_permute).filter(|&(_, order)| order == [0, 2, 1]);
    let has_its_matrices = |x: &Value<'b>| are_always_equal(&[x.shape[2], x.shape[1]], &k.shape[k.rank() - 2..]);
    match merged.map(|(x, _)| x).filter(has_its_matrices) {
        Some(x) => x.reshape(&k.transposed().shape),
        None => k.transposed(),
    }
}

/// `x`, from `x[:, :, None].expand(..).flatten(1, 2)`, which is what grouped heads mean.
fn without_repeated_heads(heads: Value) -> Value {
    let grouped = || {
        let repeated = heads.before_reshape()?;
        let (x, [batch, groups, _, tokens, width]) = (repeated.before_expand()?, repeated.dims().ok()?);
        let is_grouped = are_always_equal(&x.shape, &dims![batch, groups, 1, tokens, width])
            && are_always_equal(&heads.shape, &repeated.merge(1..3).shape);
        is_grouped.then(|| x.squeeze(2))
    };
    grouped().unwrap_or(heads)
}
