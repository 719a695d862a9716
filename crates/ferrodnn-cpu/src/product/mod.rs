//! Matrix products, and the loop nest that convolutions share with them.
//!
//! A block of the right factor is packed into panels a few vectors wide, and stays in the second-level cache while the
//! rows of the left one stream past it. Those rows are read where they are whenever they can be. Each strip of results
//! goes through the epilogue as soon as it is summed.

mod blocking;
mod left;
mod matrices;
mod nest;
mod results;
mod right;
mod routed;
mod thin;

use ferrodnn_ir::{Contraction, Operand, OperandPair, View};

pub(crate) use blocking::{Blocking, Line, Problem};
pub(crate) use left::{Left, Staged};
pub(crate) use matrices::{Matrices, Side, moving_cost};
pub(crate) use nest::Nest;
pub(crate) use results::{Epilogue, Results};
pub(crate) use right::Right;
pub(crate) use routed::plan as plan_routed;

use crate::planner::Planner;
use crate::simd::Cell;
use crate::surface::{Axes, Formula};

/// The most products that one epilogue reads.
const MOST_PRODUCTS: usize = 4;

pub(crate) fn accepts(contraction: &Contraction) -> bool {
    contraction.pairs.len() <= MOST_PRODUCTS
}

pub(crate) fn plan_matmul<E: Cell>(planner: &mut Planner, contraction: &Contraction) {
    let formulas =
        |pick: fn(&OperandPair) -> &Operand| contraction.pairs.iter().map(pick).map(Formula::of_factor).collect();
    matrices(contraction, formulas(|product| &product.a), formulas(|product| &product.b)).plan::<E>(planner);
}

/// A batch of products over all the rows, of which each takes only its own segment.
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
        left: Side { formulas: a, axes: axes.clone() },
        right: Side { formulas: b, axes: axes.transposed() },
        epilogue: Epilogue { dims: &contraction.dims, body: &contraction.epilogue, axes },
    }
}
