//! Loops without reductions.

use ferrodnn_ir::Loop;

use super::{POINTS_PER_JOB, views};
use crate::evaluator::{Axes, Evaluator, Pace, Task};
use crate::planner::Planner;
use crate::step::{Run, Step};
use crate::tiling::Tiling;

/// The columns of a tile that some tensor holds transposed. It has rows enough to use whole cache lines of that one too.
const TRANSPOSED_WIDTH: usize = 64;

/// A map as a matrix, and its jobs.
pub(super) struct MapPlan {
    axes: Axes,
    widest: usize,
    rows: Tiling,
    cols: Tiling,
}

impl MapPlan {
    pub fn new(kernel: &Loop, threads: usize) -> Self {
        let last = kernel.dims.len().checked_sub(1);
        let mut axes = Axes::new([], 0..last.unwrap_or(0), last);
        let mut transposed = views(kernel).filter(|view| view.strides.last().is_some_and(|&stride| stride > 1));
        let crossing = transposed.find_map(|view| view.strides.iter().position(|&stride| stride == 1));
        axes.rows.sort_by_key(|&axis| Some(axis) == crossing);

        let [_, rows, cols] = axes.sizes(&kernel.dims);
        let points = POINTS_PER_JOB.min((rows * cols).div_ceil(threads));
        let widest = crossing.map_or(usize::MAX, |_| TRANSPOSED_WIDTH.max(POINTS_PER_JOB / 16 / rows));
        let cols = Tiling::even(cols, if crossing.is_some() { points / rows.min(32) } else { points }, 64);
        Self { axes, widest, rows: Tiling::even(rows, points / cols.size, 1), cols }
    }

    fn task<'a>(&'a self, kernel: &'a Loop) -> Task<'a> {
        Task { widest: self.widest, ..Task::storing(&kernel.dims, &self.axes, &kernel.body, Pace::STREAMING) }
    }

    pub fn cycles(&self, planner: &Planner, kernel: &Loop) -> f64 {
        self.task(kernel).cycles(planner, [self.rows.size, self.cols.size])
    }

    pub fn add(self, planner: &mut Planner, kernel: &Loop) {
        let evaluator = Evaluator::new(planner, &self.task(kernel));
        planner.add(Map { evaluator, rows: self.rows, cols: self.cols });
    }
}

struct Map {
    evaluator: Evaluator,
    rows: Tiling,
    cols: Tiling,
}

impl Step for Map {
    fn method(&self) -> String {
        format!("one pass, {}", self.evaluator.method())
    }

    fn run(&self, run: &Run) {
        let across = self.cols.count();
        run.for_each(self.rows.count() * across, |frame, job| {
            let (rows, cols) = (self.rows.piece(job / across), self.cols.piece(job % across));
            self.evaluator.apply(frame, 0, rows, cols, &|_| unreachable!("a map has no ports"));
        });
    }
}
