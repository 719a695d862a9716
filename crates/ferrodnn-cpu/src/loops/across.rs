//! Sums across the rows of a loop, such as the gradient of a norm's scale.

use ferrodnn_ir::{Kind, Reduction, Type, View};

use super::state::State;
use crate::evaluator::{Axes, Evaluator};
use crate::kernels::{Along, Fold, Kernels};
use crate::planner::Planner;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Broadcast, Extent, Tile};
use crate::tiling::Tiling;

const SUM: State = State { reduction: Reduction::Sum, result: Type::F64 };

/// One store's partial sums: a row for each job, and one for their total.
pub(super) struct Across<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    sums: Region<E>,
    jobs: usize,
    len: usize,
    writer: Evaluator<E>,
}

impl<E: Cell> Across<E> {
    /// `axes` are those along a row.
    pub fn new(planner: &mut Planner, view: &View, axes: &[usize], jobs: usize) -> Self {
        let axes = Axes::new([], [], axes.iter().copied());
        let [.., len] = axes.sizes(&view.dims);
        let sums = planner.scratch.shared((jobs + 1) * staggered::<E>(len));
        Self { kernels: planner.kernels(), sums, jobs, len, writer: Evaluator::writer(planner, view, &axes) }
    }

    pub fn of_job(&self, frame: Frame, job: usize) -> Tile<E> {
        frame.tile(&self.sums, staggered::<E>(self.len)).from(job, 0)
    }

    pub fn begin(&self, frame: Frame, job: usize) {
        SUM.begin(self.of_job(frame, job), self.len)
    }

    /// Adds up the jobs' sums and stores them.
    ///
    /// The run must have finished all its jobs.
    pub fn finish(&self, run: &Run) {
        let tiling = Tiling::even(self.len, 256, 16);
        run.for_each(tiling.count(), |frame, piece| {
            let cols = tiling.piece(piece);
            let (parts, state) =
                (self.of_job(frame, 0).from(0, cols.start), self.of_job(frame, self.jobs).from(0, cols.start));
            let fold = Fold { reduction: SUM.reduction, kind: Kind::Float, along: Along::Columns, state, seen: 0 };
            SUM.begin(state, cols.len());
            self.kernels.fold(&fold, Broadcast::of(parts), Extent { rows: self.jobs, cols: cols.len() });
            self.writer.write(frame, 0, 0..1, cols, state);
        });
    }
}
