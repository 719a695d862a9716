//! GEMMs and convolutions: which kernels take which.

mod direct;
mod quantized;
mod reshape;
mod routed;

use ferrodnn_ir::{Contraction, Form, Op, View};

use super::gemm::convolution::ConvProblem;
use super::gemm::matmul::Gemm;
use super::planner::Planner;
use super::{depthwise, hopper};

/// Block scales stay out of epilogues, whose axes are cut and joined freely. So do floats wider than the sums, for
/// which a tile leaves no registers.
pub(super) fn accepts(planner: &Planner, contraction: &Contraction) -> bool {
    let has_prologue = contraction.operands().any(|operand| operand.prologue.is_some());
    let is_matmul = contraction.form == Form::Matmul;
    let operands_suit = match &contraction.pairs[..] {
        [pair] => !has_prologue || (is_matmul && quantized::accepts(pair)),
        [first, second] if is_matmul && !has_prologue && first.a == second.a => {
            let [first, second] = [first, second].map(|pair| &pair.b.view);
            let is_aligned = |view: &View| planner.buffers.starts_aligned(view, 128);
            View { buffer: first.buffer, ..second.clone() } == *first && is_aligned(first) && is_aligned(second)
        }
        _ => false,
    };
    operands_suit
        && contraction.epilogue.precision() == contraction.accumulator()
        && !contraction.epilogue.ops.iter().any(|op| matches!(op, Op::LoadBlock(..)))
}

pub(super) fn plan(planner: &mut Planner, contraction: &Contraction) {
    match &contraction.form {
        Form::Matmul => match hopper::fp8::Fp8Gemm::of(planner, contraction) {
            Some(fp8) => fp8.plan(planner),
            None if quantized::applies(contraction) => quantized::plan(planner, contraction),
            None => direct::plan_matmul(planner, &Gemm::of(contraction)),
        },
        Form::Convolution(geometry) => plan_convolution(planner, &ConvProblem::of(contraction, geometry)),
        Form::Routed(routing) => routed::plan_routed(planner, contraction, routing),
        Form::Segmented(starts) => routed::plan_segmented(planner, contraction, starts),
    }
}

fn plan_convolution(planner: &mut Planner, convolution: &ConvProblem) {
    if depthwise::applies(planner, convolution) {
        depthwise::plan(planner, convolution);
    } else if let Some(matmul) = reshape::as_matmul(convolution) {
        direct::plan_matmul(planner, &matmul);
    } else if let Some(bundle) = reshape::bundle_size(planner, convolution) {
        reshape::plan_bundled(planner, convolution, bundle);
    } else if let Some(channels) = reshape::folded_channels(planner, convolution) {
        reshape::plan_folded(planner, convolution, channels);
    } else {
        direct::plan_convolution(planner, convolution);
    }
}
