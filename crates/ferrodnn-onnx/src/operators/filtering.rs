//! What convolutions of floats and of codes share.

use ferrodnn_graph::{Result, ensure, ops};

use super::window::{Window, spatial};
use crate::builder::Value;
use crate::node::Node;
use crate::sizes::fixed;

pub fn taps(n: &Node, w: Value) -> Result<Vec<i64>> {
    let taps = fixed(&spatial(w)?);
    ensure!(
        n.ints("kernel_shape")?.is_none_or(|stated| stated == taps),
        "its kernel_shape is not the filter's {taps:?}"
    );
    Ok(taps)
}

/// The geometry of any convolution but a transposed one.
pub fn window<'b>(n: &Node<'b>, x: Value<'b>, w: Value<'b>) -> Result<Window<'b>> {
    let (window, groups) = (Window::over(n, x, taps(n, w)?)?, n.int("group", 1)?);
    ensure!(x.shape[1] == w.shape[1] * groups, "{groups} groups of {:?} do not suit the shape {:?}", w.shape, x.shape);
    Ok(window)
}

pub fn convolve<'b>(x: Value<'b>, w: Value<'b>, window: &Window<'b>) -> Value<'b> {
    let op = ops::conv_fprop(x.id, w.id, window.convolution());
    x.builder.step(op, window.padding(), [(x.ty.widened(), &window.result(x, w.shape[0]))])[0]
}

pub fn biased<'b>(y: Value<'b>, bias: Option<Value<'b>>) -> Value<'b> {
    bias.map_or(y, |bias| y + bias.along(1, y.rank()))
}
