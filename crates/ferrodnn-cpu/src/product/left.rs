//! The left factor of a product, whose cells are broadcast one at a time.

use std::ops::Range;

use super::Blocking;
use crate::planner::Planner;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::surface::{Axes, Formula, Surface};
use crate::tile::{Address, Tile};
use crate::wishes::Wishes;

/// Some rows of the left factor, as [`Panels`](crate::kernels::Panels) takes them.
#[derive(Clone, Copy)]
pub(crate) struct Staged<'a, E> {
    pub rows: &'a [Address<E>],
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
}

pub(crate) trait Left<E>: Send + Sync + 'static {
    /// Readies a piece of the rows for a piece of the terms, each with its repeats. They last until the next call.
    ///
    /// The pieces must be those of the blocking.
    fn stage<'a>(&'a self, frame: Frame<'a>, batch: usize, rows: Range<usize>, depth: Range<usize>) -> Staged<'a, E>;

    /// Lists the memory that staging will read.
    fn wish(&self, frame: Frame, batch: usize, rows: Range<usize>, depth: Range<usize>, wishes: &mut Wishes);
}

/// A matrix, which is copied unless its rows can be used where they are.
pub(super) struct Matrix<E: 'static> {
    reader: Surface<E>,
    is_column_major: bool,
    cells: Region<E>,
    pitch: usize,
    rows: Region<Address<E>>,
}

impl<E: Cell> Matrix<E> {
    pub fn new(planner: &mut Planner, formula: &Formula, axes: &Axes, blocking: &Blocking) -> Self {
        let is_column_major = Self::is_column_major(planner, formula, axes);
        let reader = Surface::reader(planner, formula, &if is_column_major { axes.transposed() } else { axes.clone() });
        let (rows, depth) = (blocking.rows.size, blocking.depth.size);
        let (lines, pitch) = match is_column_major {
            true => (depth, if rows < 16 { rows } else { staggered::<E>(rows) }),
            false => (if reader.is_direct() { 0 } else { rows }, staggered::<E>(depth)),
        };
        Self {
            reader,
            is_column_major,
            cells: planner.scratch.local(lines * pitch),
            pitch,
            rows: planner.scratch.local(rows),
        }
    }

    /// Such strips must be shallow to fit the first-level cache, which only pays if they are fetched ahead. Otherwise
    /// rows are transposed as they are copied, unless they are too few for that.
    pub fn is_column_major(planner: &Planner, formula: &Formula, axes: &Axes) -> bool {
        let [_, rows, _] = axes.sizes(&formula.dims);
        (planner.core.fetches_factors() || rows < 16)
            && formula.step(&axes.rows) == Some(1)
            && formula.step(&axes.cols).is_some_and(|step| step != 1)
    }
}

impl<E: Cell> Left<E> for Matrix<E> {
    fn wish(&self, frame: Frame, batch: usize, rows: Range<usize>, depth: Range<usize>, wishes: &mut Wishes) {
        let (rows, cols) = if self.is_column_major { (depth, rows) } else { (rows, depth) };
        self.reader.wish(frame, batch, rows, cols, wishes)
    }

    fn stage<'a>(&'a self, frame: Frame<'a>, batch: usize, rows: Range<usize>, depth: Range<usize>) -> Staged<'a, E> {
        let (cells, run_len) = (frame.tile(&self.cells, self.pitch), depth.len());
        let starts = |tile: Tile<E>, count| (0..count).map(move |row| tile.address(row, 0));
        let (rows, step) = if self.is_column_major {
            self.reader.read(frame, batch, depth, rows.clone(), cells);
            (frame.list(&self.rows, starts(cells.with_pitch(1), rows.len())), self.pitch)
        } else if self.reader.is_direct() {
            let mut row = rows.start;
            let runs = std::iter::from_fn(|| {
                let (tile, regular) =
                    (row < rows.end).then(|| self.reader.in_place(frame, batch, row, depth.start))??;
                let count = regular.min(rows.end - row);
                row += count;
                Some(starts(tile, count))
            });
            (frame.list(&self.rows, runs.flatten()), 1)
        } else {
            self.reader.read(frame, batch, rows.clone(), depth, cells);
            (frame.list(&self.rows, starts(cells, rows.len())), 1)
        };
        Staged { rows, runs: &[0], run_len, step }
    }
}
