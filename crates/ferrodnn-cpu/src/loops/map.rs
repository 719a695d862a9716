//! Loops without reductions.

use ferrodnn_ir::Loop;

use super::{POINTS_PER_JOB, views};
use crate::evaluator::{Axes, Evaluator, Pace};
use crate::planner::Planner;
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tiling::Tiling;

/// The columns of a tile that some tensor holds transposed. It has rows enough to use whole cache lines of that one too.
const TRANSPOSED_WIDTH: usize = 64;

struct Map<E: 'static> {
    evaluator: Evaluator<E>,
    rows: Tiling,
    cols: Tiling,
}

pub(super) fn plan<E: Cell>(planner: &mut Planner, kernel: &Loop, threads: usize) {
    let last = kernel.dims.len().checked_sub(1);
    let mut axes = Axes::new([], 0..last.unwrap_or(0), last);
    let mut transposed = views(kernel).filter(|view| view.strides.last().is_some_and(|&stride| stride > 1));
    let crossing = transposed.find_map(|view| view.strides.iter().position(|&stride| stride == 1));
    axes.rows.sort_by_key(|&axis| Some(axis) == crossing);

    let [_, rows, cols] = axes.sizes(&kernel.dims);
    let points = POINTS_PER_JOB.min((rows * cols).div_ceil(threads));
    let mut evaluator = Evaluator::epilogue(planner, &kernel.dims, &kernel.body, &axes, Pace::STREAMING);
    if crossing.is_some() {
        evaluator = evaluator.at_most_wide(TRANSPOSED_WIDTH.max(POINTS_PER_JOB / 16 / rows).min(2048));
    }
    let cols = Tiling::even(cols, if crossing.is_some() { points / rows.min(32) } else { points }, 64);
    planner.add(Map::<E> { evaluator, rows: Tiling::even(rows, points / cols.size, 1), cols });
}

impl<E: Cell> Step for Map<E> {
    fn method(&self) -> String {
        format!("one pass in {}", E::TYPE)
    }

    fn run(&self, run: &Run) {
        let across = self.cols.count();
        run.for_each(self.rows.count() * across, |frame, job| {
            let (rows, cols) = (self.rows.piece(job / across), self.cols.piece(job % across));
            self.evaluator.apply(frame, 0, rows, cols, &|_| unreachable!("a map has no ports"));
        });
    }
}
