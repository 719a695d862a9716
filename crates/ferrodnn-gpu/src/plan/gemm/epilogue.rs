//! What becomes of a GEMM's sums: the epilogue at once, or partial sums first if K is split.

use ferrodnn_ir::{Contraction, Loop, Op, Reduction, View, dense_strides};

use crate::body::{Elementwise, Vectorized};
use crate::kernel::KernelBuilder;
use crate::plan::loops;
use crate::plan::planner::Planner;

/// How a tile lies in the output: for its columns and its rows, the axis that neighbours lie along and the length of
/// their unbroken runs.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct TileAxes {
    pub columns: (usize, usize),
    pub rows: Option<(usize, usize)>,
}

/// Split-K: the parts into which a GEMM's K is cut. They are added in a fixed order, so results do not vary.
pub(in crate::plan) struct Splits {
    /// What the GEMM's kernel runs. It has one more axis than the epilogue, for the split.
    pub map: Elementwise,
    epilogue: Elementwise,
    partial_sums: Vec<View>,
}

impl Splits {
    /// Partial sums are contiguous along `column_axis`.
    pub fn new(
        planner: &mut Planner,
        epilogue: &Elementwise,
        accumulators: usize,
        count: usize,
        column_axis: usize,
    ) -> Self {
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
            (0..accumulators).map(|_| planner.buffers.scratch(precision.data_type(), &dims, &strides)).collect();
        Self { map: Elementwise::storing(&partial_sums, precision), epilogue, partial_sums }
    }

    /// What a kernel's description says of its splits.
    pub fn note(count: usize) -> String {
        if count > 1 { format!(", K in {count} parts") } else { String::new() }
    }

    /// Adds the parts and runs the epilogue, if there are several.
    pub fn finish(self, planner: &mut Planner) {
        if !self.partial_sums.is_empty() {
            plan_on_sums(planner, &self.epilogue, &self.partial_sums);
        }
    }
}

pub(in crate::plan) fn epilogue_of(contraction: &Contraction) -> Elementwise {
    Elementwise { dims: contraction.dims.clone(), body: contraction.epilogue.clone() }
}

fn with_split_axis(map: &Elementwise) -> Elementwise {
    map.arranged(&(0..map.dims.len()).map(Some).chain([None]).collect::<Vec<_>>())
}

/// Runs an epilogue on sums that are in memory.
pub(in crate::plan) fn plan_on_stored(planner: &mut Planner, epilogue: &Elementwise, sums: &View) {
    plan_on_sums(planner, &with_split_axis(epilogue), &[sums.with_axes(sums.axes().chain([(1, 0)]))]);
}

/// The accumulators are the sums of `parts` along their last axis, which has size 1 in the epilogue.
pub(in crate::plan) fn plan_on_sums(planner: &mut Planner, epilogue: &Elementwise, parts: &[View]) {
    let dims = parts[0].dims.clone();
    let reduced: Vec<_> = (0..dims.len()).map(|axis| axis + 1 == dims.len() && dims[axis] > 1).collect();
    let widened = epilogue.body.reindexed(&dims, |strides| Some(strides.to_vec()), |_| None);
    let body = widened.expect("an epilogue has no block scales").rewritten(|body, op| {
        let Op::Accumulator(_, number) = op else { return body.push(op) };
        let part = body.push(Op::Load(parts[number].broadcast(&dims)));
        if reduced.contains(&true) { body.push(Op::Reduce(Reduction::Sum, part)) } else { part }
    });
    loops::plan(planner, &Loop { dims, reduced, body }.simplified());
}

/// The epilogue of `gemm/epilogue.cuh`, which takes any map.
#[derive(Clone, Copy, Debug)]
pub(in crate::plan) struct StagedEpilogue {
    pub slab: usize,
    pub accumulators: usize,
}

impl StagedEpilogue {
    /// For fragments of this many columns.
    pub fn new(columns: usize, accumulators: usize) -> Self {
        let slab = [64, 32, 16].into_iter().find(|&slab| columns.is_multiple_of(slab) && slab * accumulators <= 64);
        Self { slab: slab.expect("columns come in sixteens"), accumulators }
    }

    pub fn bytes_per_warp(self, map: &Elementwise) -> usize {
        map.body.precision().data_type().bytes(self.accumulators * 16 * self.slab)
    }

    /// Whether the output is contiguous down the tile's rows rather than along them.
    pub fn runs_down_rows(map: &Elementwise, lines: TileAxes) -> bool {
        let is_contiguous = |(axis, _): (usize, usize)| map.output().strides[axis] == 1;
        !is_contiguous(lines.columns) && lines.rows.is_some_and(is_contiguous)
    }

    pub fn define(self, planner: &Planner, kernel: &mut KernelBuilder, map: &Elementwise, lines: TileAxes) {
        let down_rows = lines.rows.filter(|_| Self::runs_down_rows(map, lines));
        let (axis, run) = down_rows.unwrap_or(lines.columns);
        kernel.constant("SLAB", self.slab).constant("ACCUMULATORS", self.accumulators);
        kernel.constant("VECTOR_DOWN_ROWS", down_rows.is_some());
        // A slab must have a vector for each lane.
        let longest = (16 * self.slab / planner.target.warp()).min(1 << run.trailing_zeros());
        let code = Vectorized::new(&map.body, axis, longest, &planner.buffers);
        code.define_map(kernel);
        define_prefetch(kernel, &if down_rows.is_none() { code.prefetches() } else { String::new() });
        kernel.part("gemm/epilogue");
    }
}

/// Defines `prefetch_operands`, which makes these calls.
pub(in crate::plan) fn define_prefetch(kernel: &mut KernelBuilder, calls: &str) {
    kernel.constant("PREFETCHES", !calls.is_empty());
    kernel.code(&format!("DEVICE void prefetch_operands(const Params& p, const Index (&at)[RANK]) {{\n{calls}}}\n"));
}
