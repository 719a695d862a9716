//! GEMMs and convolutions: which kernels take which.

mod direct;
mod quantized;
mod reshape;
mod routed;

use ferrodnn_ir::{Contraction, Form, Op, OperandPair, View};

use super::gemm::convolution::ConvProblem;
use super::gemm::matmul::Gemm;
use super::planner::Planner;
use super::{depthwise, hopper};

/// The pairs whose sums a tile holds side by side.
const MOST_PAIRS: usize = 3;
/// So few take less time than launching the copies of their operands would.
const TINY_PRODUCTS: f64 = 2e7;

/// Several pairs share their left operand, and their right ones differ only in where they start.
///
/// Block scales stay out of epilogues, whose axes are cut and joined freely. So do floats wider than the sums, for
/// which a tile leaves no registers, and reductions.
pub(super) fn accepts(planner: &Planner, contraction: &Contraction) -> bool {
    let has_prologue = contraction.operands().any(|operand| operand.prologue.is_some());
    let is_matmul = contraction.form == Form::Matmul;
    let operands_suit = match &contraction.pairs[..] {
        [pair] => !has_prologue || (is_matmul && quantized::accepts(pair)),
        pairs @ [first, others @ ..] if is_matmul && !has_prologue && pairs.len() <= MOST_PAIRS => {
            let is_like_first = |OperandPair { a, b }: &OperandPair| {
                let View { buffer, offset, .. } = first.b.view;
                *a == first.a && View { buffer, offset, ..b.view.clone() } == first.b.view
            };
            others.iter().all(is_like_first)
                && pairs.iter().all(|pair| planner.buffers.starts_aligned(&pair.b.view, 128))
        }
        _ => false,
    };
    operands_suit
        && !contraction.reduces()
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
        let [_, w, y] = convolution.dims();
        let is_tiny = y.iter().chain(&w[1..]).map(|&size| size as f64).product::<f64>() < TINY_PRODUCTS;
        match planner.settle("tiny", is_tiny && planner.variant == 0, Some) {
            true => direct::plan_portable(planner, convolution),
            false => reshape::plan_folded(planner, convolution, channels),
        }
    } else {
        direct::plan_convolution(planner, convolution);
    }
}

#[cfg(test)]
mod tests {
    use ferrodnn_ir::{DataType, Operand, Precision, Program};

    use super::*;
    use crate::body::Elementwise;
    use crate::{Preferences, Target};

    #[test]
    fn up_to_three_right_operands_may_start_anywhere_if_they_are_laid_out_alike() {
        let mut program = Program::default();
        let [a, b, wide] = [64, 64, 256].map(|n| program.input("", DataType::Half, &[64, n], &[n, 1]));
        let c = program.output("", DataType::Half, &[64, 64], &[64, 1]);
        let planner = Planner::new(&program, Target::H100, Preferences::default());
        let accepts = |pairs: &[[&View; 2]]| {
            let Elementwise { dims, body } = Elementwise::storing(&vec![c.clone(); pairs.len()], Precision::Single);
            let pairs = pairs.iter().map(|[a, b]| OperandPair { a: Operand::stored(a), b: Operand::stored(b) });
            accepts(
                &planner,
                &Contraction {
                    form: Form::Matmul,
                    pairs: pairs.collect(),
                    reduced: vec![false; dims.len()],
                    dims,
                    epilogue: body,
                },
            )
        };
        let parts = [0, 64, 131, 192].map(|start| wide.sliced(1, start, 64, 1));
        let pairs = parts.each_ref().map(|part| [&a, part]);
        assert_eq!([2, 3, 4].map(|count| accepts(&pairs[..count])), [true, true, false]);
        assert!(accepts(&[[&a, &a], [&a, &b]]));
        assert!(!accepts(&[[&a, &b], pairs[0]]) && !accepts(&[[&a, &b], [&b, &b]]));
    }
}
