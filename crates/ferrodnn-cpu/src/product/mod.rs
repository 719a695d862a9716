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

use ferrodnn_ir::{Contract, Factor, Product, View};

pub(crate) use blocking::{Blocking, Line, Problem};
pub(crate) use left::{Left, Staged};
pub(crate) use matrices::{Matrices, Side, moving_cost};
pub(crate) use nest::Nest;
pub(crate) use results::{Epilogue, Results};
pub(crate) use right::Right;
pub(crate) use routed::plan as plan_routed;

use crate::simd::Cell;
use crate::step::Planner;
use crate::surface::{Axes, Formula};

/// The most products that one epilogue reads.
const MOST_PRODUCTS: usize = 4;

pub(crate) fn accepts(contract: &Contract) -> bool {
    contract.products.len() <= MOST_PRODUCTS
}

pub(crate) fn plan_matmul<E: Cell>(planner: &mut Planner, contract: &Contract) {
    let formulas = |pick: fn(&Product) -> &Factor| contract.products.iter().map(pick).map(Formula::of_factor).collect();
    matrices(contract, formulas(|product| &product.a), formulas(|product| &product.b)).plan::<E>(planner);
}

/// A batch of products over all the rows, of which each takes only its own segment.
pub(crate) fn plan_segmented<E: Cell>(planner: &mut Planner, contract: &Contract, starts: &View) {
    let Product { a, b } = &contract.products[0];
    let batched =
        |view: &View| vec![Formula::of(&view.with_axes([(contract.dims[0], 0)].into_iter().chain(view.axes())))];
    matrices(contract, batched(&a.view.permuted(&[1, 0])), batched(&b.view)).plan_segments::<E>(planner, starts);
}

fn matrices(contract: &Contract, a: Vec<Formula>, b: Vec<Formula>) -> Matrices<'_> {
    let batch_rank = contract.dims.len() - 2;
    let axes = Axes::new(0..batch_rank, [batch_rank], [batch_rank + 1]);
    Matrices {
        left: Side { formulas: a, axes: axes.clone() },
        right: Side { formulas: b, axes: axes.transposed() },
        epilogue: Epilogue { dims: &contract.dims, body: &contract.epilogue, axes },
    }
}
