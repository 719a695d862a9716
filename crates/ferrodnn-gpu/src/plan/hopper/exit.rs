//! The choice between the three epilogues of a Hopper GEMM.

use ferrodnn_ir::{Op, View};

use crate::body::{Elementwise, Vectorized};
use crate::kernel::TensorMap;
use crate::plan::planner::Planner;

/// Every epilogue has its columns along this axis.
pub(super) const COLUMN: usize = 0;

/// How results leave the registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    /// `hopper/box_epilogue.cuh`.
    Boxes,
    /// `hopper/row_epilogue.cuh`.
    Rows,
    /// `gemm/epilogue.cuh`.
    Staged,
}

impl Exit {
    /// The fastest that can run a map whose rows lie along `row_axes`.
    pub fn of(planner: &Planner, map: &Elementwise, row_axes: std::ops::Range<usize>) -> Self {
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
