//! Activations, and softmax.

use ferrodnn_graph::ops::PointwiseMode::*;
use ferrodnn_graph::ops::{ElementwiseMode, ReductionMode};
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Like, Many};
use super::{Rules, reduction};
use crate::ElementType;
use crate::builder::Value;
use crate::node::Node;

pub const RULES: Rules = &[
    ("Relu", "", Like(|_, x| Ok(x.map(ReluFwd)))),
    ("LeakyRelu", "alpha", Like(|n, x| Ok(leaky_relu(x, n.float("alpha", 0.01)?)))),
    ("PRelu", "", Like(|n, x| Ok(x.less(0).select(x * n.alike(1)?, x)))),
    ("ThresholdedRelu", "alpha", Like(|n, x| Ok(x.greater(n.float("alpha", 1.0)?).select(x, 0.0)))),
    ("Elu", "alpha", Like(|n, x| Ok(elu(x, n.float("alpha", 1.0)?)))),
    ("Selu", "alpha gamma", Like(|n, x| Ok(elu(x, n.float("alpha", 1.673_263_2)?) * n.float("gamma", 1.050_701)?))),
    ("Celu", "alpha", Like(celu)),
    ("Gelu", "approximate", Like(gelu)),
    ("GeGLU", "approximate", Like(|n, x| Ok(gelu(n, x)?.cast(x.ty) * n.alike(1)?))),
    ("Sigmoid", "", Like(|_, x| Ok(x.sigmoid()))),
    ("HardSigmoid", "alpha beta", Like(|n, x| Ok(hard_sigmoid(x, n.float("alpha", 0.2)?, n.float("beta", 0.5)?)))),
    ("Swish", "alpha", Like(|n, x| Ok(swish(x, n.float("alpha", 1.0)?)))),
    ("SwiGLU", "alpha", Like(|n, x| Ok(swish(x, n.float("alpha", 1.0)?).cast(x.ty) * n.alike(1)?))),
    ("HardSwish", "", Like(|_, x| Ok(x * hard_sigmoid(x, 1.0 / 6.0, 0.5)))),
    ("Softplus", "", Like(|_, x| Ok(softplus(x)))),
    ("Softsign", "", Like(|_, x| Ok(softsign(x)))),
    ("Mish", "", Like(|_, x| Ok(x * softplus(x).tanh()))),
    ("Shrink", "bias lambd", Like(shrink)),
    ("Softmax", "axis", Like(|n, x| along_rows(n, x, Value::softmax))),
    ("LogSoftmax", "axis", Like(|n, x| along_rows(n, x, log_softmax))),
    ("Hardmax", "axis", Like(|n, x| along_rows(n, x, hardmax))),
    ("Dropout", "ratio seed", Many(dropout)),
];

pub fn leaky_relu(x: Value, slope: f64) -> Value {
    x.map_with(ReluFwd, |op| op.relu_lower_clip_slope(slope as f32))
}

pub fn elu(x: Value, alpha: f64) -> Value {
    x.map_with(EluFwd, |op| op.elu_alpha(alpha as f32))
}

pub fn hard_sigmoid(x: Value, alpha: f64, beta: f64) -> Value {
    (x * alpha + beta).clamp(0.0, 1.0)
}

pub fn swish(x: Value, alpha: f64) -> Value {
    x.map_with(SwishFwd, |op| op.swish_beta(Some(alpha as f32).filter(|&alpha| alpha != 1.0)))
}

pub fn softplus(x: Value) -> Value {
    x.max(0.0) + (-x.abs()).exp().apply(ElementwiseMode::Log1p)
}

pub fn softsign(x: Value) -> Value {
    x / (x.abs() + 1.0)
}

fn celu<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let alpha = n.float("alpha", 1.0)?;
    Ok(x.max(0.0) + ((x / alpha).apply(ElementwiseMode::Expm1) * alpha).min(0.0))
}

fn gelu<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    Ok(x.map(n.choice("approximate", &[("none", GeluFwd), ("tanh", GeluApproxTanhFwd)])?))
}

fn shrink<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (bias, threshold) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    Ok(x.less(-threshold).select(x + bias, x.greater(threshold).select(x - bias, 0.0)))
}

/// Before opset 13 a row is all the axes from `axis` on.
fn along_rows<'b>(n: &Node<'b>, x: Value<'b>, function: fn(Value<'b>, usize) -> Value<'b>) -> Result<Value<'b>> {
    if n.opset >= 13 {
        return Ok(function(x, n.axis(x, -1)?));
    }
    let axis = n.axis(x, 1)?;
    Ok(function(x.merge(axis..x.rank()), axis).reshape(&x.shape))
}

pub fn log_softmax(x: Value, axis: usize) -> Value {
    let shifted = x - x.reduce(ReductionMode::Max, &[axis]);
    shifted - reduction::log_sum_exp_of_shifted(shifted, &[axis])
}

fn hardmax(x: Value, axis: usize) -> Value {
    x.builder.positions(x.shape[axis], axis, x.rank()).equals(reduction::position_of_extreme(x, axis, true))
}

/// It drops nothing, so its attributes have no effect.
fn dropout<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (x, ratio) = (n.input(0)?, n.optional(1)?);
    let is_training = n.optional(2)?.map(Value::integer).transpose()?.is_some_and(|mode| mode != 0);
    let drops = is_training && ratio.map(Value::floats).transpose()?.is_none_or(|ratio| ratio != [0.0]);
    ensure!(!drops, Unsupported, "training_mode draws random numbers, which is not supported");
    Ok(vec![x, n.builder.full(if n.opset < 10 { x.ty } else { ElementType::Bool }, &x.shape, 1.0)])
}
