//! How the tiles of an evaluator are found in a tensor.

use ferrodnn_ir::View;

use crate::scratch::Frame;
use crate::tile::{Extent, Strided};

/// A tile of an evaluator. It moves along the innermost axes of the rows and of the columns alone.
pub(super) struct Spot<'a> {
    /// The index of its first point.
    pub index: &'a [usize],
    /// Its place in the caller's rectangle.
    pub row: usize,
    pub col: usize,
    pub extent: Extent,
}

/// A view with the axes of an evaluator.
#[derive(Clone)]
pub(super) struct Access {
    pub view: View,
    /// The size of the tensor.
    pub bytes: usize,
    pub row_stride: usize,
    pub col_stride: usize,
    row_axis: usize,
}

impl Access {
    pub fn new(view: &View, row_axis: usize) -> Self {
        let (row_stride, col_stride) = (view.strides[row_axis], view.strides[view.strides.len() - 1]);
        Self { view: view.clone(), bytes: view.data_type.bytes(view.span()), row_stride, col_stride, row_axis }
    }

    /// The same tiles, bounded so that they may be moved by any offset below `reach`.
    pub fn reaching(self, reach: usize) -> Self {
        Self { view: self.view.with_axes(self.view.axes().chain([(reach, 1)])), ..self }
    }

    /// Whether the elements of a row are adjacent.
    pub fn has_dense_rows(&self) -> bool {
        self.col_stride == 1 || self.view.dims.last() == Some(&1)
    }

    #[inline]
    pub fn strided(&self, frame: Frame, index: &[usize]) -> Strided {
        let first = frame.strided(&self.view, self.view.position(index));
        Strided { row_stride: self.row_stride, col_stride: self.col_stride, ..first }
    }

    /// Visits the parts of a tile of a tensor that has one element for each block: each with its first row and column.
    pub fn for_each_block(
        &self,
        frame: Frame,
        blocks: &[usize],
        spot: &Spot,
        mut visit: impl FnMut(Strided, [usize; 2], Extent),
    ) {
        let (view, col_axis) = (&self.view, blocks.len() - 1);
        let first: usize =
            spot.index.iter().zip(blocks).zip(&view.strides).map(|((i, block), stride)| i / block * stride).sum();
        // The runs along an axis within which the position moves evenly: where each starts, its length, position and stride.
        let runs = |axis: usize, len: usize| {
            let (block, stride, skipped) = (blocks[axis], view.strides[axis], spot.index[axis] % blocks[axis]);
            let (run, within) = if block == 1 { (len, stride) } else { (block, 0) };
            (0..(skipped + len).div_ceil(run)).map(move |number| {
                let start = (number * run).saturating_sub(skipped);
                (start, len.min((number + 1) * run - skipped) - start, number * stride, within)
            })
        };
        for (row, rows, down, row_stride) in runs(self.row_axis, spot.extent.rows) {
            for (col, cols, across, col_stride) in runs(col_axis, spot.extent.cols) {
                let from =
                    Strided { row_stride, col_stride, ..frame.strided(view, view.offset + first + down + across) };
                visit(from, [row, col], Extent { rows, cols });
            }
        }
    }
}
