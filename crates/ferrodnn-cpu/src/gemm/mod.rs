//! GEMMs, and the loop nest that convolutions share with them.
//!
//! A block of B is packed into panels a few vectors wide, and stays in the second-level cache while the
//! rows of A stream past it. Those rows are read where they are whenever they can be. Each strip of results
//! goes through the epilogue as soon as it is summed.

mod blocking;
mod epilogue;
mod matrices;
mod nest;
mod operand_a;
mod operand_b;
mod quantized_b;
mod quantized_thin;
mod results;
mod routed;
mod thin;

use ferrodnn_ir::{Contraction, Operand, OperandPair, View};

pub(crate) use blocking::{Blocking, Dimension, Problem};
pub(crate) use epilogue::{Epilogue, PlannedEpilogue};
pub(crate) use matrices::{Matrices, Side, moving_cost};
pub(crate) use nest::{Nest, Operands};
pub(crate) use operand_a::{OperandA, Staged};
pub(crate) use operand_b::OperandB;
pub(crate) use results::Results;
pub(crate) use routed::plan as plan_routed;

use crate::evaluator::{Axes, Formula};
use crate::planner::Planner;
use crate::simd::Cell;

/// The most GEMMs that one epilogue reads.
const MOST_GEMMS: usize = 4;

pub(crate) fn plan_matmul<E: Cell>(planner: &mut Planner, contraction: &Contraction) {
    of_matmul(contraction).plan::<E>(planner);
}

/// The cycles that the slowest thread is expected to compute for, if the GEMM can run.
pub(crate) fn cycles<E: Cell>(planner: &mut Planner, contraction: &Contraction) -> Option<f64> {
    (contraction.pairs.len() <= MOST_GEMMS).then(|| of_matmul(contraction).cycles::<E>(planner))?
}

fn of_matmul(contraction: &Contraction) -> Matrices<'_> {
    let formulas = |pick: fn(&OperandPair) -> &Operand| {
        let mut formulas = Vec::from_iter(contraction.pairs.iter().map(pick).map(Formula::of_operand));
        if formulas.iter().all(|formula| *formula == formulas[0]) {
            formulas.truncate(1);
        }
        formulas
    };
    Matrices {
        gemms: contraction.pairs.len(),
        ..matrices(contraction, formulas(|pair| &pair.a), formulas(|pair| &pair.b))
    }
}

/// A batch of GEMMs over all the rows, of which each takes only its own segment.
pub(crate) fn plan_segmented<E: Cell>(planner: &mut Planner, contraction: &Contraction, starts: &View) {
    let OperandPair { a, b } = &contraction.pairs[0];
    let batched =
        |view: &View| vec![Formula::of(&view.with_axes([(contraction.dims[0], 0)].into_iter().chain(view.axes())))];
    matrices(contraction, batched(&a.view.permuted(&[1, 0])), batched(&b.view)).plan_segments::<E>(planner, starts);
}

fn matrices(contraction: &Contraction, a: Vec<Formula>, b: Vec<Formula>) -> Matrices<'_> {
    let batch_rank = contraction.dims.len() - 2;
    let axes = Axes::new(0..batch_rank, [batch_rank], [batch_rank + 1]);
    Matrices {
        gemms: 1,
        a: Side { formulas: a, axes: axes.clone() },
        b: Side { formulas: b, axes: axes.transposed() },
        epilogue: Epilogue { dims: &contraction.dims, body: &contraction.epilogue, axes },
    }
}
