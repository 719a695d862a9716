//! How the tiles of an evaluator are found in a tensor.

use ferrodnn_ir::{DataType, Kind, Scalar, View};

use crate::kernels::{Kernels, cell, scalar};
use crate::scratch::Frame;
use crate::simd::Cell;
use crate::tile::{Broadcast, Extent, Strided, Tile};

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
    /// Whether it is stored past the caches.
    pub is_streamed: bool,
    row_axis: usize,
}

impl Access {
    pub fn new(view: &View, row_axis: usize) -> Self {
        Self { view: view.clone(), bytes: view.data_type.bytes(view.span()), is_streamed: false, row_axis }
    }

    pub fn row_stride(&self) -> usize {
        self.view.strides[self.row_axis]
    }

    pub fn col_stride(&self) -> usize {
        self.view.strides[self.view.strides.len() - 1]
    }

    /// Whether the tensor's rows are tiles as they stand.
    pub fn holds_tiles<E: Cell>(&self) -> bool {
        self.view.data_type == E::TYPE && (self.col_stride() == 1 || self.view.dims.last() == Some(&1))
    }

    #[inline]
    pub fn strided(&self, frame: Frame, index: &[usize]) -> Strided {
        Strided {
            row_stride: self.row_stride(),
            col_stride: self.col_stride(),
            ..frame.strided(&self.view, self.view.position(index))
        }
    }

    /// Loads a tile of a tensor that has one element for each block.
    pub fn load_blocks<E: Cell>(
        &self,
        kernels: &dyn Kernels<E>,
        frame: Frame,
        blocks: &[usize],
        spot: &Spot,
        to: Tile<E>,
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
                load(kernels, from, to.from(row, col), Extent { rows, cols });
            }
        }
    }
}

/// Whether cells hold a tensor's elements as the bits of integers, which the kernels do not convert.
fn holds_bits<E: Cell>(tile: Strided) -> bool {
    E::IS_DOUBLE && Kind::of(tile.data_type) == Kind::Int
}

#[inline]
pub(super) fn load<E: Cell>(kernels: &dyn Kernels<E>, from: Strided, to: Tile<E>, extent: Extent) {
    match from.data_type {
        _ if !holds_bits::<E>(from) => kernels.load(from, to, extent),
        DataType::Uint8 => load_integers::<u8, E>(from, to, extent),
        DataType::Int8 => load_integers::<i8, E>(from, to, extent),
        DataType::Int32 => load_integers::<i32, E>(from, to, extent),
        DataType::Int64 => load_integers::<i64, E>(from, to, extent),
        _ => extent.for_each(|row, col| to.set(row, col, cell(from.read(row, col), Kind::Int))),
    }
}

#[inline]
pub(super) fn store<E: Cell>(
    kernels: &dyn Kernels<E>,
    from: Broadcast<E>,
    to: Strided,
    extent: Extent,
    streaming: bool,
) {
    match to.data_type {
        _ if !holds_bits::<E>(to) => kernels.store(from, to, extent, streaming),
        DataType::Uint8 => store_integers(from, to, extent, |x| x.clamp(0, u8::MAX.into()) as u8),
        DataType::Int8 => store_integers(from, to, extent, |x| x.clamp(i8::MIN.into(), i8::MAX.into()) as i8),
        DataType::Int32 => store_integers(from, to, extent, |x| x.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        DataType::Int64 => store_integers(from, to, extent, |x| x),
        _ => extent.for_each(|row, col| to.write(row, col, scalar(from.cell(row, col), Kind::Int))),
    }
}

/// A loop for each type, which compilers vectorise.
fn load_integers<T: Copy + Into<i64>, E: Cell>(from: Strided, to: Tile<E>, extent: Extent) {
    extent.for_each(|row, col| {
        to.set(row, col, cell(Scalar::Int(from.address::<T>(row, col).get().into()), Kind::Int));
    });
}

fn store_integers<T, E: Cell>(from: Broadcast<E>, to: Strided, extent: Extent, narrow: impl Fn(i64) -> T) {
    extent.for_each(|row, col| {
        to.address(row, col).set(narrow(scalar(from.cell(row, col), Kind::Int).as_i64()));
    });
}
