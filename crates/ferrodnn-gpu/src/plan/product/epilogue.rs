//! What becomes of a product's sums: the epilogue at once, or partial sums first if the depth is split.

use ferrodnn_ir::{Loop, Op, Reduction, View, dense_strides};

use crate::body::{Map, Vectorized};
use crate::kernel::Kernel;
use crate::plan::{Planner, loops};

/// How a tile lies in the output: for its columns and its rows, the axis that neighbours lie along and the length of
/// their unbroken runs.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct Lines {
    pub columns: (usize, usize),
    pub rows: Option<(usize, usize)>,
}

/// The parts into which a product's depth is cut. They are added in a fixed order, so results do not vary.
pub(in crate::plan) struct Splits {
    /// What the product's kernel runs. It has one more axis than the epilogue, for the split.
    pub map: Map,
    epilogue: Map,
    partial_sums: Vec<View>,
}

impl Splits {
    /// Partial sums are contiguous along `column_axis`.
    pub fn new(planner: &mut Planner, epilogue: &Map, products: usize, count: usize, column_axis: usize) -> Self {
        let epilogue = with_split_axis(epilogue);
        if count == 1 {
            return Self { map: epilogue.clone(), epilogue, partial_sums: Vec::new() };
        }
        let (mut dims, mut nesting) = (epilogue.dims.clone(), epilogue.output().strides.clone());
        let last = dims.len() - 1;
        nesting.iter_mut().for_each(|stride| *stride += 1);
        (dims[last], nesting[last], nesting[column_axis]) = (count, usize::MAX, 0);
        let (precision, strides) = (epilogue.body.precision(), dense_strides(&dims, &nesting));
        let partial_sums: Vec<_> =
            (0..products).map(|_| planner.buffers.scratch(precision.data_type(), &dims, &strides)).collect();
        Self { map: Map::storing(&partial_sums, precision), epilogue, partial_sums }
    }

    /// What a kernel's description says of its splits.
    pub fn note(count: usize) -> String {
        if count > 1 { format!(", the depth in {count} parts") } else { String::new() }
    }

    /// Adds the parts and runs the epilogue, if there are several.
    pub fn finish(self, planner: &mut Planner) {
        if !self.partial_sums.is_empty() {
            plan_on_sums(planner, &self.epilogue, &self.partial_sums);
        }
    }
}

fn with_split_axis(map: &Map) -> Map {
    map.arranged(&(0..map.dims.len()).map(Some).chain([None]).collect::<Vec<_>>())
}

/// Runs an epilogue on a product that is in memory.
pub(super) fn plan_on_stored(planner: &mut Planner, epilogue: &Map, product: &View) {
    plan_on_sums(planner, &with_split_axis(epilogue), &[product.with_axes(product.axes().chain([(1, 0)]))]);
}

/// The products are the sums of `terms` along their last axis, which has size 1 in the epilogue.
pub(super) fn plan_on_sums(planner: &mut Planner, epilogue: &Map, terms: &[View]) {
    let dims = terms[0].dims.clone();
    let reduced: Vec<_> = (0..dims.len()).map(|axis| axis + 1 == dims.len() && dims[axis] > 1).collect();
    let widened = epilogue.body.reindexed(&dims, |strides| Some(strides.to_vec()), |_| None);
    let body = widened.expect("an epilogue has no block scales").rewritten(|body, op| {
        let Op::Accumulator(_, number) = op else { return body.push(op) };
        let term = body.push(Op::Load(terms[number].broadcast(&dims)));
        if reduced.contains(&true) { body.push(Op::Reduce(Reduction::Sum, term)) } else { term }
    });
    loops::plan(planner, &Loop { dims, reduced, body }.simplified());
}

/// The epilogue of `product/epilogue.cuh`, which takes any map.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct Staged {
    pub slab: usize,
    pub products: usize,
}

impl Staged {
    /// For fragments of this many columns.
    pub fn new(columns: usize, products: usize) -> Self {
        let slab = [64, 32, 16].into_iter().find(|&slab| columns.is_multiple_of(slab) && slab * products <= 64);
        Self { slab: slab.expect("columns come in sixteens"), products }
    }

    pub fn bytes_per_warp(self, map: &Map) -> usize {
        map.body.precision().data_type().bytes(self.products * 16 * self.slab)
    }

    /// Whether the output is contiguous down the tile's rows rather than along them.
    pub fn runs_down_rows(map: &Map, lines: Lines) -> bool {
        let is_contiguous = |(axis, _): (usize, usize)| map.output().strides[axis] == 1;
        !is_contiguous(lines.columns) && lines.rows.is_some_and(is_contiguous)
    }

    pub fn define(self, planner: &Planner, kernel: &mut Kernel, map: &Map, lines: Lines) {
        let down_rows = lines.rows.filter(|_| Self::runs_down_rows(map, lines));
        let (axis, run) = down_rows.unwrap_or(lines.columns);
        kernel.constant("SLAB", self.slab).constant("PRODUCTS", self.products);
        kernel.constant("VECTOR_DOWN_ROWS", down_rows.is_some());
        let code = Vectorized::new(&map.body, axis, run, &planner.buffers);
        code.define_map(kernel);
        if down_rows.is_none() {
            code.define_prefetch(kernel);
        }
        kernel.part("product/epilogue");
    }
}
