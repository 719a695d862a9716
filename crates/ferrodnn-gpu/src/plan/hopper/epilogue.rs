//! The code of the epilogue that a schedule has chosen.

use std::ops::Range;

use ferrodnn_ir::View;

use super::exit::{COLUMN, Exit, tiled_loads};
use super::tiling::Schedule;
use crate::body::{Elementwise, Vectorized, define_pairs};
use crate::kernel::{FieldValue, KernelBuilder, TensorMap};
use crate::plan::gemm::epilogue::{StagedEpilogue, TileAxes, define_prefetch};
use crate::plan::planner::Planner;

/// How TMA sees the tensors of an epilogue.
pub(super) struct Boxing<'a> {
    pub row_axes: Range<usize>,
    /// A tensor's map for each phase, with slabs of some width.
    pub maps: &'a dyn Fn(&View, usize) -> Vec<TensorMap>,
}

/// A kernel whose exit is never [`Exit::Boxes`] needs no `boxing`.
pub(super) fn define(
    planner: &Planner,
    kernel: &mut KernelBuilder,
    schedule: Schedule,
    map: &Elementwise,
    lines: TileAxes,
    boxing: Option<Boxing>,
) {
    let (accumulators, slab) = (schedule.work.tile.accumulators, schedule.work.slab());
    kernel.constant("INPUTS", if let Exit::Boxes { inputs, .. } = schedule.exit() { inputs } else { 0 });
    if schedule.exit() == Exit::Staged {
        return StagedEpilogue { slab: schedule.staged_slab(), accumulators }.define(planner, kernel, map, lines);
    }
    kernel.alias("Real", "float").constant("RANK", map.dims.len()).constant("ACCUMULATORS", accumulators);
    define_prefetch(kernel, "");
    let Some(Boxing { row_axes, maps }) = boxing.filter(|_| schedule.exit() != Exit::Rows) else {
        Vectorized::new(&map.body, COLUMN, 1, &planner.buffers).define_formula(kernel, "Epilogue");
        kernel.field("output", map.output()).part("hopper/row_epilogue");
        return;
    };
    let (loads, inputs): (Vec<_>, Vec<_>) = tiled_loads(map, row_axes).unzip();
    let outputs = Vec::from_iter(map.body.stores.iter().map(|store| &store.view));
    let boxes = |views: &[&View]| FieldValue::array(views.iter().map(|view| FieldValue::array(maps(view, slab))));
    kernel.optional("input_boxes", (!inputs.is_empty()).then(|| boxes(&inputs))).field("output_boxes", boxes(&outputs));
    define_pairs(kernel, &Vectorized::new(&map.body, COLUMN, 2, &planner.buffers), &loads);
    kernel.constant("OUTPUTS", outputs.len()).constant("SLAB", slab).constant("SLABS", schedule.slabs);
    kernel.part("hopper/box_epilogue");
}
