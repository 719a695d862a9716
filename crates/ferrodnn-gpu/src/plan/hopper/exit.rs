//! The choice between the three epilogues of a Hopper GEMM.

use std::ops::Range;

use ferrodnn_ir::{ValueId, View};

use crate::body::{Elementwise, Vectorized};
use crate::kernel::TensorMap;
use crate::plan::planner::Planner;

/// Every epilogue has its columns along this axis.
pub(super) const COLUMN: usize = 0;
/// Those that an epilogue may add to the kernel's parameter.
const MOST_MAPS: usize = 12;
/// The most operands, and the most outputs, that a warp has slabs for.
const MOST_BOXED: usize = 3;

/// How results leave the registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    /// `hopper/box_epilogue.cuh`, with the numbers of tensors that TMA moves.
    Boxes { inputs: usize, outputs: usize },
    /// `hopper/row_epilogue.cuh`.
    Rows,
    /// `gemm/epilogue.cuh`.
    Staged,
}

impl Exit {
    /// The fastest that can run a map whose rows lie along `row_axes`, with `phases` tensor maps for each tensor.
    pub fn of(planner: &Planner, map: &Elementwise, row_axes: Range<usize>, phases: usize) -> Self {
        const UNIT: usize = TensorMap::UNIT_BYTES / 2;
        let (body, buffers) = (&map.body, &planner.buffers);
        let operands = Vec::from_iter(tiled_loads(map, row_axes).map(|(_, view)| view));
        let (inputs, outputs) = (operands.len(), body.stores.len());
        let tensors = || operands.iter().copied().chain(body.stores.iter().map(|store| &store.view));
        let has_rows = |view: &View| {
            view.data_type.bits() == 16
                && view.strides[COLUMN] == 1
                && view.distinct() == view.volume()
                && buffers.starts_aligned(view, UNIT)
        };
        if !tensors().all(has_rows) || inputs.max(outputs) > MOST_BOXED {
            return Self::Staged;
        }
        Self::Boxes { inputs, outputs }.unless_boxed(
            (inputs + outputs) * phases <= MOST_MAPS
                && map.dims[COLUMN].is_multiple_of(UNIT)
                && tensors().all(|view| buffers.is_aligned(view, COLUMN, UNIT))
                && Vectorized::new(body, COLUMN, 2, buffers).vector == 2,
        )
    }

    /// What takes its place for tiles that are no boxes of the output, unless they are.
    pub fn unless_boxed(self, is_boxed: bool) -> Self {
        match self {
            Self::Boxes { inputs: 0, outputs: 1 } if !is_boxed => Self::Rows,
            Self::Boxes { .. } if !is_boxed => Self::Staged,
            _ => self,
        }
    }
}

/// The loads that move along both the rows and the columns of a tile, unlike a bias.
pub(super) fn tiled_loads(map: &Elementwise, row_axes: Range<usize>) -> impl Iterator<Item = (ValueId, &View)> {
    let loads = map.body.ops.iter().enumerate().filter_map(|(value, op)| Some((value, op.view()?)));
    loads.filter(move |(_, view)| view.strides[COLUMN] != 0 && view.strides[row_axes.clone()].iter().any(|&it| it != 0))
}
