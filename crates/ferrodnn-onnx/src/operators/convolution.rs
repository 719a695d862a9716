//! Convolutions.

use ferrodnn_graph::ops;
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Like, Many};
use super::filtering::{biased, convolve, taps, window};
use super::window::{Window, per_axis, spatial};
use super::{Rules, activation, quantization};
use crate::builder::Value;
use crate::node::Node;
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("Conv", "auto_pad dilations group kernel_shape pads strides", Like(conv)),
    (
        "ConvTranspose",
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        Like(conv_transpose),
    ),
    ("CausalConvWithState", "activation dilation", Many(causal_conv)),
];

fn conv<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let w = n.alike(1)?;
    let window = window(n, x, w)?;
    let y = match quantization::convolve(x, w, &window) {
        Some(y) => y,
        None => convolve(x, w.dequantized_early()?, &window),
    };
    Ok(biased(y, n.optional(2)?))
}

fn conv_transpose<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (w, image) = (n.alike(1)?.dequantized_early()?, spatial(x)?);
    let (mut window, axes) = (Window::stated(n, taps(n, w)?)?, image.len());
    ensure!(w.rank() == x.rank(), "a filter of {:?} does not suit the shape {:?}", w.shape, x.shape);
    let extra = per_axis(n, "output_padding", axes, 0)?;
    let stated = n.ints("output_shape")?.and_then(|shape| shape.get(shape.len().checked_sub(axes)?..));
    let mut shape = vec![x.shape[0], w.shape[1] * n.int("group", 1)?];
    let mut margins = Vec::new();
    for (axis, &size) in image.iter().enumerate() {
        let reached = (size - 1) * window.strides[axis] + window.reach(axis);
        let wanted = stated.map(|shape| shape[axis].into()).or(window.same.map(|_| size * window.strides[axis]));
        if let Some(wanted) = wanted {
            let total = reached + extra[axis] - wanted;
            window.share(axis, total.max(0), window.same == Some(true));
            window.after[axis] = window.after[axis] + total.min(0);
        }
        // No tap reaches what is added beyond the padding.
        let after = window.after[axis] - extra[axis];
        let margin = if after <= -window.strides[axis] { after * -1 } else { Dim::Fixed(0) };
        window.after[axis] = after.max(0);
        shape.push(reached - window.before[axis] - after - margin);
        margins.push(margin);
    }
    let op = ops::conv_dgrad(x.id, w.id, window.convolution());
    let [y] = n.builder.step(op, window.padding(), [(x.ty.widened(), &shape)]);
    let y = margins.into_iter().enumerate().fold(y, |y, (axis, margin)| y.pad_axis(2 + axis, dims![0, margin], 0.0));
    Ok(biased(y, n.optional(2)?))
}

fn causal_conv<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (x, w, dilation) =
        (n.input(0)?, n.alike(1)?, n.optional_int("dilation")?.map_or(Ok(1), |_| n.positive("dilation"))?);
    let ([_, _, length], [_, _, taps]) = (x.dims()?, w.dims()?);
    let window = Window { dilations: vec![dilation], ..Window::stated(n, vec![taps.get()])? };
    let history = window.reach(0) - 1;
    let past = n.optional(3)?.unwrap_or_else(|| n.builder.full(x.ty, &x.shape_with(2, history), 0.0));
    let whole = n.builder.concat(&[past.with_rank(3), x], 2);
    let mut y = biased(convolve(whole, w, &window), n.optional(2)?).cast(x.ty);
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = activation::swish(y, 1.0).cast(x.ty);
    }
    Ok(vec![y, whole.narrow(2, length, history)])
}
