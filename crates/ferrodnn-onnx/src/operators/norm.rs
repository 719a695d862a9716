//! Normalization.

use ferrodnn_graph::ops::{self, ElementwiseMode, ReductionMode};
use ferrodnn_graph::{Result, axes_among, ensure};

use super::Rule::{Like, Many};
use super::Rules;
use super::window::Window;
use crate::ElementType::{self, Float};
use crate::builder::{Operand, Value};
use crate::node::Node;
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("BatchNormalization", "epsilon momentum spatial training_mode", Many(batch_norm)),
    ("InstanceNormalization", "epsilon", Like(instance_norm)),
    ("GroupNormalization", "epsilon num_groups stash_type", Like(group_norm)),
    ("LayerNormalization", "axis epsilon stash_type", Many(layer_norm)),
    ("RMSNormalization", "axis epsilon stash_type", Many(|n| Ok(rms_norm(n)?[..1].to_vec()))),
    // ONNX Runtime's earlier name for it, which it puts in the default domain.
    ("SimplifiedLayerNormalization", "axis epsilon stash_type", Many(|n| Ok(rms_norm(n)?.to_vec()))),
    ("MeanVarianceNormalization", "axes epsilon", Like(mean_variance_norm)),
    ("LpNormalization", "axis p", Like(lp_norm)),
    ("LRN", "alpha beta bias size", Like(local_response_norm)),
];

/// The mean, and the biased variance.
fn moments<'b>(x: Value<'b>, axes: &[usize]) -> [Value<'b>; 2] {
    let mean = x.mean(axes);
    let centred = x - mean;
    [mean, (centred * centred).mean(axes)]
}

/// In the type that its statistics are computed in, if that is wider than ours would be.
fn stashed<'b>(n: &Node<'b>) -> Result<(Value<'b>, ElementType)> {
    let (x, ty) = (n.input(0)?, n.element_type("stash_type")?.unwrap_or(Float));
    Ok((if ty == ElementType::Double { x.cast(ty) } else { x }, ty))
}

fn batch_norm<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (x, epsilon, momentum) = (n.input(0)?, n.float("epsilon", 1e-5)?, n.float("momentum", 0.9)?);
    ensure!(n.flag("spatial", true)?, Unsupported, "statistics for each activation are not supported");
    let channel = usize::from(x.rank() > 1);
    x.axis(channel as i64)?;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| Ok(n.input(position)?.along(channel, x.rank())));
    let (scale, bias, given) = (scale?, bias?, [mean?, variance?]);
    let is_training = n.flag("training_mode", false)?;
    let others = Vec::from_iter((0..x.rank()).filter(|&axis| axis != channel));
    let used @ [mean, variance] = if is_training { moments(x, &others) } else { given };
    let y = (x - mean) * (scale * (variance + epsilon).rsqrt()) + bias;
    let running =
        given.iter().zip(used).map(|(&old, new)| (old * momentum + new * (1.0 - momentum)).flatten().cast(old.ty));
    Ok([y.cast(x.ty)].into_iter().chain(running.filter(|_| is_training)).collect())
}

/// With a scale and a bias for each channel.
pub fn by_groups<'b>(x: Value<'b>, groups: Dim<'b>, [scale, bias]: [Value<'b>; 2], epsilon: f64) -> Value<'b> {
    let op = ops::group_norm(x.id, epsilon.value(x.builder).id, groups.get()).scale(scale.id).bias(bias.id);
    x.builder.apply(op, x.ty.widened(), &x.shape)
}

fn instance_norm<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (groups, parameters, epsilon) = (x.shape[x.axis(1)?], [n.alike(1)?, n.alike(2)?], n.float("epsilon", 1e-5)?);
    // Exporters write a group norm as this, between two reshapes that would fix the image's layout.
    if let Some(image) = x.before_reshape().filter(|image| image.rank() > 2 && x.rank() == 3)
        && image.shape[0].is_always(x.shape[0])
        && (image.shape[1] % groups).is_always(0)
    {
        let parameters = parameters.map(|each| each.flatten().repeat_each(0, image.shape[1] / groups));
        return Ok(by_groups(image, groups, parameters, epsilon).reshape(&x.shape));
    }
    Ok(by_groups(x, groups, parameters, epsilon))
}

fn group_norm<'b>(n: &Node<'b>, _: Value<'b>) -> Result<Value<'b>> {
    let ((x, _), groups) = (stashed(n)?, Dim::Fixed(n.positive("num_groups")?));
    // Before opset 21 there was a parameter for each group.
    let repeats = if n.opset < 21 { x.shape[x.axis(1)?] / groups } else { Dim::Fixed(1) };
    let parameters = [n.alike(1)?, n.alike(2)?].map(|each| each.flatten().repeat_each(0, repeats));
    Ok(by_groups(x, groups, parameters, n.float("epsilon", 1e-5)?))
}

/// A layer norm over the axes from `axis` on.
pub fn by_rows<'b>(x: Value<'b>, axis: usize, scale: Value<'b>, bias: Option<Value<'b>>, epsilon: f64) -> Value<'b> {
    let (b, row) = (x.builder, &x.shape[axis..]);
    let is_of_row = |parameter: &Value<'b>| parameter.shape == row;
    let [own_scale, own_bias] = [Some(scale), bias].map(|parameter| parameter.filter(is_of_row));
    let own_bias = own_bias.filter(|_| own_scale.is_some());
    let [factor, term] =
        [(own_scale, 1.0), (own_bias, 0.0)].map(|(own, neutral)| own.unwrap_or_else(|| b.full(x.ty, row, neutral)));
    let op = ops::layernorm(x.id, factor.id, term.id, epsilon.value(b).id).normalized_dim_count(row.len() as i64);
    let mut y = b.apply(op, x.ty.widened(), &x.shape);
    if own_scale.is_none() {
        y = y * scale;
    }
    bias.filter(|_| own_bias.is_none()).map_or(y, |bias| y + bias)
}

fn layer_norm<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let ((x, stash), epsilon) = (stashed(n)?, n.float("epsilon", 1e-5)?);
    let axis = n.axis(x, -1)?;
    let y = by_rows(x, axis, n.input(1)?, n.optional(2)?, epsilon).cast(n.input(0)?.ty);
    if n.output_count() == 1 {
        return Ok(vec![y]);
    }
    let [mean, variance] = moments(x, &Vec::from_iter(axis..x.rank()));
    Ok(vec![y, mean.cast(stash), (variance + epsilon).rsqrt().cast(stash)])
}

/// The reciprocal of the root mean square over the axes from `axis` on.
pub fn inverse_rms(x: Value, axis: usize, epsilon: f64) -> Value {
    ((x * x).mean(&Vec::from_iter(axis..x.rank())) + epsilon).rsqrt()
}

fn rms_norm<'b>(n: &Node<'b>) -> Result<[Value<'b>; 2]> {
    let ((x, stash), scale) = (stashed(n)?, n.input(1)?);
    let factor = inverse_rms(x, n.axis(x, -1)?, n.float("epsilon", 1e-5)?);
    Ok([(x * factor * scale).cast(scale.ty), factor.cast(stash)])
}

fn mean_variance_norm<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let [mean, variance] = moments(x, &axes_among(n.ints("axes")?.unwrap_or(&[0, 2, 3]), x.rank())?);
    Ok((x - mean) / (variance.sqrt() + n.float("epsilon", 1e-9)?))
}

fn lp_norm<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let p = n.int("p", 2)?;
    ensure!(p == 1 || p == 2, "its p is {p}, but must be 1 or 2");
    let norm = x.reduce(if p == 1 { ReductionMode::Norm1 } else { ReductionMode::Norm2 }, &[n.axis(x, -1)?]);
    Ok(norm.equals(0.0).select(0.0, x / norm))
}

fn local_response_norm<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (size, channel) = (n.positive("size")?, x.axis(1)?);
    let (before, after) = (dims![(size - 1) / 2].to_vec(), dims![size / 2].to_vec());
    let window = Window { size: vec![size], strides: vec![1], dilations: vec![1], before, after, same: None };
    // The channels are the one spatial axis of a batch of lines.
    let lines = (x * x).merge(2..x.rank()).move_axis(channel, 2);
    let sums = window.sum(lines)?.move_axis(2, channel).reshape(&x.shape);
    let base = sums * (n.float("alpha", 1e-4)? / size as f64) + n.float("bias", 1.0)?;
    Ok(x / base.combine(ElementwiseMode::Pow, n.float("beta", 0.75)?))
}
