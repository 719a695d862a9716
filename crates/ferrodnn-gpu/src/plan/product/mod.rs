//! Matrix products and convolutions: which kernels take which.

mod convolution;
mod depthwise;
mod digits;
mod epilogue;
mod matmul;
mod portable;
mod quantized;
mod reshape;
mod routed;

pub(super) use convolution::{CHANNEL, Convolution};
pub(super) use epilogue::{Lines, Splits, Staged};
use ferrodnn_ir::{Contraction, Form, Op, View};
pub(super) use matmul::Matmul;

use super::{Planner, hopper};
use crate::body::Map;

/// Block scales stay out of epilogues, whose axes are cut and joined freely. So do floats wider than the sums, for which a
/// tile leaves no registers.
pub(super) fn accepts(planner: &Planner, contraction: &Contraction) -> bool {
    let has_prologue = contraction.operands().any(|factor| factor.prologue.is_some());
    let is_matmul = contraction.form == Form::Matmul;
    let factors_suit = match &contraction.pairs[..] {
        [product] => !has_prologue || (is_matmul && quantized::accepts(product)),
        [first, second] if is_matmul && !has_prologue && first.a == second.a => {
            let [first, second] = [first, second].map(|product| &product.b.view);
            let is_aligned = |view: &View| planner.buffers.starts_aligned(view, 128);
            View { buffer: first.buffer, ..second.clone() } == *first && is_aligned(first) && is_aligned(second)
        }
        _ => false,
    };
    factors_suit
        && contraction.epilogue.precision() == contraction.accumulator()
        && !contraction.epilogue.ops.iter().any(|op| matches!(op, Op::LoadBlock(..)))
}

pub(super) fn plan(planner: &mut Planner, contraction: &Contraction) {
    match &contraction.form {
        Form::Matmul => match hopper::fp8::Fp8Matmul::of(planner, contraction) {
            Some(fp8) => fp8.plan(planner),
            None if quantized::applies(contraction) => quantized::plan(planner, contraction),
            None => Matmul::of(contraction).plan(planner),
        },
        Form::Convolution(geometry) => Convolution::of(contraction, geometry).plan(planner),
        Form::Routed(routing) => routed::plan_routed(planner, contraction, routing),
        Form::Segmented(starts) => routed::plan_segmented(planner, contraction, starts),
    }
}

fn epilogue_of(contraction: &Contraction) -> Map {
    Map { dims: contraction.dims.clone(), body: contraction.epilogue.clone() }
}
