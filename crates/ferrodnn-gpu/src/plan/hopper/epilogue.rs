//! The code of the epilogue that a schedule has chosen.

use super::exit::{COLUMN, Exit};
use super::tiling::Schedule;
use crate::body::{Elementwise, Vectorized};
use crate::kernel::{FieldValue, KernelBuilder, TensorMap, codec};
use crate::plan::gemm::epilogue::{StagedEpilogue, TileAxes, define_prefetch};
use crate::plan::planner::Planner;

/// `outputs` gives the tensor maps for slabs of some width.
pub(super) fn define(
    planner: &Planner,
    kernel: &mut KernelBuilder,
    schedule: Schedule,
    map: &Elementwise,
    lines: TileAxes,
    outputs: impl FnOnce(usize) -> Vec<TensorMap>,
) {
    let (accumulators, slab) = (schedule.work.tile.accumulators, schedule.work.slab());
    if schedule.exit() == Exit::Staged {
        return StagedEpilogue { slab: schedule.staged_slab(), accumulators }.define(planner, kernel, map, lines);
    }
    kernel.alias("Real", "float").constant("RANK", map.dims.len()).constant("ACCUMULATORS", accumulators);
    define_prefetch(kernel, "");
    if schedule.exit() == Exit::Boxes {
        kernel.alias("Output", codec(map.output().data_type)).field("outputs", FieldValue::array(outputs(slab)));
        Vectorized::new(&map.body, COLUMN, 2, &planner.buffers).define_formula(kernel, "Epilogue");
        kernel.constant("SLAB", slab).constant("SLABS", schedule.slabs).part("hopper/box_epilogue");
    } else {
        Vectorized::new(&map.body, COLUMN, 1, &planner.buffers).define_formula(kernel, "Epilogue");
        kernel.field("output", map.output()).part("hopper/row_epilogue");
    }
}
