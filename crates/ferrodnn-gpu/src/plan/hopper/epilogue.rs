//! The choice between the three epilogues of a Hopper product.

use ferrodnn_ir::{Op, View};

use super::tiling::Schedule;
use crate::body::{Map, Vectorized};
use crate::kernel::{Kernel, TensorMap, Value, codec};
use crate::plan::Planner;
use crate::plan::product::{Lines, Staged};

/// Every epilogue has its columns along this axis.
pub(super) const COLUMN: usize = 0;

/// How results leave the registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    /// `hopper/box_epilogue.cuh`.
    Boxes,
    /// `hopper/row_epilogue.cuh`.
    Rows,
    /// `product/epilogue.cuh`.
    Staged,
}

impl Exit {
    /// The fastest that can run a map whose rows lie along `row_axes`.
    pub fn of(planner: &Planner, map: &Map, row_axes: std::ops::Range<usize>) -> Self {
        const UNIT: usize = TensorMap::UNIT_BYTES / 2;
        let (output, buffers) = (map.output(), &planner.buffers);
        let is_line =
            |view: &View| view.strides[COLUMN] == 0 || view.strides[row_axes.clone()].iter().all(|&stride| stride == 0);
        let is_simple = map.body.stores.len() == 1 && map.body.ops.iter().filter_map(Op::view).all(is_line);
        let is_aligned = buffers.is_aligned(output, COLUMN, UNIT) && map.dims[COLUMN].is_multiple_of(UNIT);
        if !is_simple
            || output.data_type.bits() != 16
            || output.strides[COLUMN] != 1
            || !buffers.starts_aligned(output, UNIT)
        {
            Self::Staged
        } else if is_aligned && Vectorized::new(&map.body, COLUMN, 2, buffers).vector == 2 {
            Self::Boxes
        } else {
            Self::Rows
        }
    }

    /// What takes its place for tiles that are no boxes of the output, unless they are.
    pub fn unless_boxed(self, is_boxed: bool) -> Self {
        if self == Self::Boxes && !is_boxed { Self::Rows } else { self }
    }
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
    if schedule.exit() == Exit::Staged {
        return Staged { slab: schedule.staged_slab(), products }.define(planner, kernel, map, lines);
    }
    kernel.alias("Real", "float").constant("RANK", map.dims.len()).constant("PRODUCTS", products);
    if schedule.exit() == Exit::Boxes {
        kernel.alias("Output", codec(map.output().data_type)).field("outputs", Value::array(outputs(slab)));
        Vectorized::new(&map.body, COLUMN, 2, &planner.buffers).define_formula(kernel, "Epilogue");
        kernel.constant("SLAB", slab).constant("SLABS", schedule.slabs).part("hopper/box_epilogue");
    } else {
        Vectorized::new(&map.body, COLUMN, 1, &planner.buffers).define_formula(kernel, "Epilogue");
        kernel.field("output", map.output()).part("hopper/row_epilogue");
    }
}
