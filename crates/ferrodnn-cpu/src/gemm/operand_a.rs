//! Operand A of a GEMM, whose cells are broadcast one at a time.

use std::ops::Range;

use super::Blocking;
use crate::evaluator::{Axes, Evaluator, Formula};
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::tile::{Address, Tile};

/// Some rows of A, as [`Panels`](crate::kernels::Panels) takes them.
#[derive(Clone, Copy)]
pub(crate) struct Staged<'a, E> {
    pub rows: &'a [Address<E>],
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
}

pub(crate) trait OperandA<E>: Send + Sync + 'static {
    /// Readies a piece of the rows for a piece of K, each with its repeats. They last until the next call.
    ///
    /// The pieces must be those of the blocking.
    fn stage<'a>(&'a self, frame: Frame<'a>, batch: usize, rows: Range<usize>, k: Range<usize>) -> Staged<'a, E>;

    /// Queues the memory that staging will read.
    fn prefetch(&self, frame: Frame, batch: usize, rows: Range<usize>, k: Range<usize>, queue: &mut PrefetchQueue);

    /// The length of the runs of evenly spaced rows that staging gives, if it gives several.
    fn line(&self) -> Option<usize> {
        None
    }
}

/// A matrix, which is copied unless its rows can be used where they are.
pub(super) struct MatrixA<E: 'static> {
    reader: Evaluator,
    is_column_major: bool,
    cells: Region<E>,
    pitch: usize,
    rows: Region<Address<E>>,
}

impl<E: Cell> MatrixA<E> {
    pub fn new(
        planner: &mut Planner,
        microkernel: Microkernel<E>,
        formula: &Formula,
        axes: &Axes,
        blocking: &Blocking,
    ) -> Self {
        let is_column_major = Self::is_column_major(planner, microkernel, formula, axes);
        let reader =
            Evaluator::reader::<E>(planner, formula, &if is_column_major { axes.transposed() } else { axes.clone() });
        let (rows, k) = (blocking.rows.size, blocking.k.size);
        let (lines, pitch) = match is_column_major {
            true => (k, if rows < 16 { rows } else { staggered::<E>(rows) }),
            false => (if reader.is_direct() { 0 } else { rows }, staggered::<E>(k)),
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
    /// rows are transposed as they are copied, unless they are too few for that. Tile registers take only rows.
    pub fn is_column_major(planner: &Planner, microkernel: Microkernel<E>, formula: &Formula, axes: &Axes) -> bool {
        let [_, rows, _] = axes.sizes(&formula.dims);
        (planner.core.prefetches_operands() || rows < 16)
            && !microkernel.uses_tiles()
            && formula.step(&axes.rows) == Some(1)
            && formula.step(&axes.cols).is_some_and(|step| step != 1)
    }
}

impl<E: Cell> OperandA<E> for MatrixA<E> {
    fn prefetch(&self, frame: Frame, batch: usize, rows: Range<usize>, k: Range<usize>, queue: &mut PrefetchQueue) {
        let (rows, cols) = if self.is_column_major { (k, rows) } else { (rows, k) };
        self.reader.prefetch(frame, batch, rows, cols, queue)
    }

    fn stage<'a>(&'a self, frame: Frame<'a>, batch: usize, rows: Range<usize>, k: Range<usize>) -> Staged<'a, E> {
        let (cells, run_len) = (frame.tile(&self.cells, self.pitch), k.len());
        let starts = |tile: Tile<E>, count| (0..count).map(move |row| tile.address(row, 0));
        let (rows, step) = if self.is_column_major {
            self.reader.read(frame, batch, k, rows.clone(), cells);
            (frame.list(&self.rows, starts(cells.with_pitch(1), rows.len())), self.pitch)
        } else if self.reader.is_direct() {
            let mut row = rows.start;
            let runs = std::iter::from_fn(|| {
                let (tile, regular) = (row < rows.end).then(|| self.reader.in_place(frame, batch, row, k.start))??;
                let count = regular.min(rows.end - row);
                row += count;
                Some(starts(tile, count))
            });
            (frame.list(&self.rows, runs.flatten()), 1)
        } else {
            self.reader.read(frame, batch, rows.clone(), k, cells);
            (frame.list(&self.rows, starts(cells, rows.len())), 1)
        };
        Staged { rows, runs: &[0], run_len, step }
    }
}
