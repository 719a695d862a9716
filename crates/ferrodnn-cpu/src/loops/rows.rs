//! How a loop with reductions is laid over tiles, and cut into jobs.
//!
//! A block is a few of the loop's rows. Where there are enough blocks, a thread takes one through all the passes while it
//! is in cache. Otherwise, and where rows are too long to sum accurately in one go, each pass is split along the rows, and
//! the threads meet after it.

use std::ops::Range;

use ferrodnn_ir::Loop;

use super::{POINTS_PER_JOB, views};
use crate::evaluator::Axes;
use crate::planner::Planner;
use crate::scalar::Shape;
use crate::tiling::Tiling;

/// The points in a block of short rows, and the least in a part that is split off for the sake of threads.
const POINTS_PER_BLOCK: usize = 16384;
/// The rows in a block, when they lie down the columns of tiles: few if it then stays in cache, and otherwise enough for
/// memory to be read in whole pages.
const CACHED_COLUMNS: usize = 256;
const STREAMED_COLUMNS: usize = 1024;
/// The most numbers that are added to one sum, one after the other, in its own precision.
const TERMS_PER_SUM: usize = 1024;
/// The terms that a routine adds up along a row before it adds them to the sum, at the least that pays.
const TERMS_PER_RUN: usize = 512;

pub(super) struct RowTiling {
    /// Whether the results are one for each row of a tile, or for each column.
    pub shape: Shape,
    /// The axes along a row of the loop, and the others.
    pub within: Vec<usize>,
    pub between: Vec<usize>,
    pub axes: Axes,
    pub widest: usize,
    pub blocks: Tiling,
    /// The blocks of each job, when rows are whole.
    pub jobs: Tiling,
    pub parts: Tiling,
    /// Whether a block stays in cache from one pass to the next.
    pub fits_cache: bool,
}

impl RowTiling {
    pub fn new(planner: &Planner, kernel: &Loop, threads: usize) -> Self {
        let Loop { dims, reduced, body } = kernel;
        let (within, between): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(|&axis| reduced[axis]);
        let (rows, len) = (kernel.rows(), kernel.row_len());
        let sums_across = body.stores.iter().any(|store| store.across_rows);
        let element = views(kernel).map(|view| view.data_type.bytes(1)).fold(size_of::<f32>(), usize::max);
        let fits = |rows: usize| rows * len * element <= planner.cache / 4;

        // The innermost axis goes on the lanes, unless it is too short for that and the other direction is not.
        let innermost = |axes: &[usize]| axes.last().map_or(1, |&axis| dims[axis]);
        let is_poor = |axes: &[usize], other: &[usize]| innermost(axes) < 8 && innermost(other) >= 16;
        let lies_flat = if reduced[dims.len() - 1] { !is_poor(&within, &between) } else { is_poor(&between, &within) };
        let (shape, axes, blocks, terms_per_run) = if lies_flat {
            let blocks = Tiling::even(
                rows,
                (POINTS_PER_BLOCK.min(planner.cache / 4 / element) / len).min(rows.div_ceil(threads)),
                1,
            );
            (
                Shape::BY_ROW,
                Axes::new([], between.clone(), within.clone()),
                blocks,
                innermost(&within).min(TERMS_PER_RUN),
            )
        } else {
            let blocks = Tiling::even(
                rows,
                if fits(CACHED_COLUMNS) {
                    CACHED_COLUMNS.min(rows.div_ceil(threads).next_multiple_of(16))
                } else {
                    STREAMED_COLUMNS
                },
                16,
            );
            (Shape::BY_COL, Axes::new([], within.clone(), between.clone()), blocks, 1)
        };

        let shares_well = threads == 1 || blocks.count().is_multiple_of(threads) && fits(blocks.size);
        let is_short_of_work = blocks.count() < 4 * threads && !shares_well;
        let for_threads = (4 * threads).div_ceil(blocks.count()).min(len * blocks.size / POINTS_PER_BLOCK);
        let for_accuracy = len.div_ceil(TERMS_PER_SUM * terms_per_run);
        let parts = match (sums_across, is_short_of_work) {
            (true, _) => 1,
            (false, true) if for_threads > 1 => for_threads.max(for_accuracy).next_multiple_of(threads),
            (false, _) => for_accuracy,
        };
        let parts = Tiling::in_parts(len, parts, if lies_flat { 16 } else { 1 });
        let per_job = if sums_across { TERMS_PER_SUM / blocks.size } else { POINTS_PER_JOB / (len * blocks.size) };
        let jobs = Tiling::even(blocks.count(), per_job.min(blocks.count().div_ceil(4 * threads)), 1);

        let fits_cache = parts.count() == 1 && fits(blocks.size);
        let widest = if lies_flat { usize::MAX } else { blocks.size };
        Self { shape, within, between, axes, widest, blocks, jobs, parts, fits_cache }
    }

    /// The jobs that threads share at a time, and how often they meet before the end.
    pub fn jobs_and_meetings(&self, kernel: &Loop) -> (usize, usize) {
        match self.parts.count() {
            1 => (self.jobs.count(), usize::from(kernel.body.stores.iter().any(|store| store.across_rows))),
            parts => (parts * self.blocks.count(), 2 * kernel.passes().len() - 1),
        }
    }

    /// The rows and columns of the tiles' matrix that hold some terms of some of the loop's rows.
    #[inline]
    pub fn rectangle(&self, rows: Range<usize>, terms: Range<usize>) -> (Range<usize>, Range<usize>) {
        if self.shape.by_row { (rows, terms) } else { (terms, rows) }
    }
}
