//! The choice between the two epilogues of a Hopper product.

use ferrodnn_ir::{Op, View};

use super::tiling::Schedule;
use crate::body::{Map, Vectorized};
use crate::kernel::{Kernel, TensorMap, Value, codec};
use crate::plan::Planner;
use crate::plan::product::{Lines, Staged};

/// Every epilogue has its columns along this axis.
pub(super) const COLUMN: usize = 0;

/// Whether `hopper/box_epilogue.cuh` can run a map whose rows lie along `row_axes`.
pub(super) fn stores_boxes(planner: &Planner, map: &Map, row_axes: std::ops::Range<usize>) -> bool {
    let output = map.output();
    let is_line =
        |view: &View| view.strides[COLUMN] == 0 || view.strides[row_axes.clone()].iter().all(|&stride| stride == 0);
    map.body.stores.len() == 1
        && output.data_type.bits() == 16
        && planner.buffers.is_aligned(output, COLUMN, TensorMap::UNIT_BYTES / 2)
        && map.body.ops.iter().filter_map(Op::view).all(is_line)
        // The copy engine stores whole units.
        && map.dims[COLUMN].is_multiple_of(TensorMap::UNIT_BYTES / 2)
        && Vectorized::new(&map.body, COLUMN, 2, &planner.buffers).vector == 2
}

/// The bytes of the output that lie side by side in a tile.
pub(super) fn store_run_bytes(map: &Map, lines: Lines) -> usize {
    let (axis, run) = lines.rows.filter(|_| Staged::runs_down_rows(map, lines)).unwrap_or(lines.columns);
    map.output().data_type.bytes(if map.output().strides[axis] == 1 { run } else { 1 })
}

/// `outputs` gives the tensor maps for slabs of some width.
pub(super) fn define(
    planner: &Planner,
    kernel: &mut Kernel,
    schedule: Schedule,
    map: &Map,
    lines: Lines,
    outputs: impl FnOnce(usize) -> Vec<TensorMap>,
) {
    let (products, slab) = (schedule.work.tile.products, schedule.work.slab());
    if schedule.slabs == 0 {
        return Staged { slab: schedule.staged_slab(), products }.define(planner, kernel, map, lines);
    }
    kernel.alias("Real", "float").alias("Output", codec(map.output().data_type)).constant("RANK", map.dims.len());
    kernel.constant("SLAB", slab).constant("SLABS", schedule.slabs).constant("PRODUCTS", products);
    kernel.field("outputs", Value::array(outputs(slab)));
    Vectorized::new(&map.body, COLUMN, 2, &planner.buffers).define_formula(kernel, "Epilogue");
    kernel.part("hopper/box_epilogue");
}
