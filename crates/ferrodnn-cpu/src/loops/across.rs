//! Sums across the rows of a loop, such as the gradient of a norm's scale.

use ferrodnn_ir::{Body, Op, Reduction, Type, View};

use super::rows::RowTiling;
use crate::evaluator::{Axes, Evaluator, Output, Pace, Port, Task, element_type};
use crate::planner::Planner;
use crate::scalar::Shape;
use crate::scratch::{Frame, Region, staggered};
use crate::step::Run;
use crate::tile::ByteTile;
use crate::tiling::Tiling;

/// The sums that one job finishes.
const SUMS_PER_JOB: usize = 256;

/// One store's partial sums: a row for each job, and one for their total.
pub(super) struct Across {
    sums: Region<u8>,
    jobs: usize,
    len: usize,
    /// The bytes of one sum.
    size: usize,
    /// Adds the rows of port 0 to the one of port 1.
    adder: Evaluator,
    writer: Evaluator,
}

impl Across {
    pub fn new(planner: &mut Planner, view: &View, own: Type, tiling: &RowTiling) -> Self {
        let (jobs, len, size) = (tiling.jobs.count(), tiling.parts.len, element_type(own).bytes(1));
        let mut body = Body { ops: vec![Op::Accumulator(own, 0)], ..Body::default() };
        let (dims, matrix) = ([jobs, len], Axes::new([], [0], [1]));
        let total = Output::Reduce(0, Reduction::Sum, Port { number: 1, shape: Shape::BY_COL });
        let adder = Evaluator::new(
            planner,
            &Task { outputs: vec![total], ..Task::new(&dims, &matrix, &body, Pace::Arithmetic) },
        );
        body.store(view.clone(), 0);
        let writer = Evaluator::epilogue(
            planner,
            &view.dims,
            &body,
            &Axes::new([], [], tiling.within.clone()),
            Pace::Arithmetic,
        );
        Self { sums: planner.scratch.shared((jobs + 1) * staggered::<u8>(len * size)), jobs, len, size, adder, writer }
    }

    pub fn of_job(&self, frame: Frame, job: usize) -> ByteTile {
        frame.tile(&self.sums, staggered::<u8>(self.len * self.size)).from(job, 0).bytes()
    }

    pub fn begin(&self, frame: Frame, job: usize) {
        self.of_job(frame, job).typed::<u8>().address(0, 0).clear(self.len * self.size);
    }

    /// Adds up the jobs' sums and stores them. The run must have finished all its jobs.
    pub fn finish(&self, run: &Run) {
        let pieces = Tiling::even(self.len, SUMS_PER_JOB, 16);
        run.for_each(pieces.count(), |frame, piece| {
            let cols = pieces.piece(piece);
            let [parts, total] = [0, self.jobs].map(|job| self.of_job(frame, job).from(0, cols.start * self.size));
            total.typed::<u8>().address(0, 0).clear(cols.len() * self.size);
            self.adder.apply(frame, 0, 0..self.jobs, cols.clone(), &|port| [parts, total][port]);
            self.writer.apply(frame, 0, 0..1, cols, &|_| total);
        });
    }
}
