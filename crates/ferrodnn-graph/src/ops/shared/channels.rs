//! The per-channel tensors and sums of the batch normalizations.

use ferrodnn_ir::{Expr, Space};

use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::{Result, Sampler, TensorId, ensure, strides};

/// `[1, C, 1, ..]` for an `x` of these dims.
pub fn dims(x: &[i64]) -> Vec<i64> {
    x.iter().enumerate().map(|(axis, &size)| if axis == 1 { size } else { 1 }).collect()
}

/// Checks that each connected input has one value per channel of `x`, and completes each connected output to that.
pub fn infer(node: &mut Shapes, x: TensorId, inputs: &[Option<TensorId>], outputs: &[Option<TensorId>]) -> Result<()> {
    let dims = dims(&node.at_least(x, 2)?);
    inputs.iter().try_for_each(|&input| node.expect(input, &dims))?;
    outputs
        .iter()
        .try_for_each(|&output| node.output(output, &dims, Strides::Order(strides::channels_last(dims.len()))))
}

/// Checks that `x` has enough elements for statistics.
pub fn check_population(node: &Shapes, x: TensorId) -> Result<()> {
    let dims = node.dims(x);
    let rule = format_args!("has dims {dims:?}, but a channel needs more than one value to have a variance");
    node.require(x, dims.iter().product::<i64>() > dims[1], rule)
}

/// A space over `x` whose reductions give one result per channel.
pub fn space(node: &Lowering, x: TensorId, peer_stats: &[TensorId]) -> Result<Space> {
    let remedy = "no public source defines their layout, so leave them out and combine statistics between graphs";
    ensure!(peer_stats.is_empty(), Unsupported, "peer_stats are declined: {remedy}");
    let dims = node.view(x).dims;
    Ok(Space::reducing(&dims, (0..dims.len()).filter(|&axis| axis != 1)))
}

/// `y`, with the per-channel factors multiplied first.
pub fn normalize<'s>(x: Expr<'s>, mean: Expr<'s>, inv_variance: Expr<'s>, scale: Expr<'s>, bias: Expr<'s>) -> Expr<'s> {
    (x - mean) * (inv_variance * scale) + bias
}

/// A subject with enough values in each channel for a variance that is not mostly rounding error.
pub fn sample_population(draw: &mut Sampler) -> (TensorId, Vec<i64>) {
    let mut subject = draw.subject(2..=5);
    while subject.1.iter().product::<i64>() < 6 * subject.1[1] {
        subject = draw.fresh_subject(2..=5);
    }
    subject
}
