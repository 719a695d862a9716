//! Where sums go: through the epilogue or, if their K was split among jobs, first to be added up.

use std::ops::Range;

use ferrodnn_ir::Body;

use crate::evaluator::{Axes, Evaluator, Pace, Ports};
use crate::kernels::{Function, Kernels};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Broadcast, Extent, Tile};
use crate::tiling::{Tiling, unflatten};

/// Code over a result, and how that is seen as a batch of matrices.
#[derive(Clone)]
pub(crate) struct Epilogue<'a> {
    pub dims: &'a [usize],
    pub body: &'a Body,
    pub axes: Axes,
}

pub(crate) struct Results<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    epilogue: Evaluator<E>,
    /// The numbers of matrices, rows and columns.
    sizes: [usize; 3],
    gemms: usize,
    splits: usize,
    /// A whole result for each GEMM of each split. They are added in order, so every run gives the same bits.
    partial: Region<E>,
}

impl<E: Cell> Results<E> {
    pub fn new(planner: &mut Planner, epilogue: &Epilogue, gemms: usize, splits: usize) -> Self {
        let sizes = epilogue.axes.sizes(epilogue.dims);
        let copies = if splits > 1 { gemms * splits } else { 0 };
        Self {
            kernels: planner.kernels(),
            epilogue: Evaluator::epilogue(planner, epilogue.dims, epilogue.body, &epilogue.axes, Pace::Arithmetic),
            sizes,
            gemms,
            splits,
            partial: planner.scratch.shared(copies * sizes.iter().product::<usize>()),
        }
    }

    /// The output itself, if sums can be left there as they are.
    #[inline]
    pub fn in_place(&self, frame: Frame, batch: usize, rows: &Range<usize>, col: usize) -> Option<Tile<E>> {
        (self.gemms * self.splits == 1).then(|| self.epilogue.whole_in_place(frame, batch, rows, col))?
    }

    /// Queues the memory that delivering a rectangle will touch.
    pub fn prefetch(
        &self,
        frame: Frame,
        batch: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        if self.splits == 1 {
            self.epilogue.prefetch(frame, batch, rows, cols, queue)
        }
    }

    fn partial(&self, frame: Frame, split: usize, gemm: usize, [batch, row, col]: [usize; 3]) -> Tile<E> {
        let [matrices, rows, cols] = self.sizes;
        frame.tile(&self.partial, cols).from(((gemm * self.splits + split) * matrices + batch) * rows + row, col)
    }

    /// Takes one split's sums for a rectangle, with a port for each GEMM.
    ///
    /// Each split must deliver each cell once.
    #[inline]
    pub fn deliver(
        &self,
        frame: Frame,
        split: usize,
        batch: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        sums: Ports<E>,
    ) {
        if self.splits == 1 {
            return self.epilogue.apply(frame, batch, rows, cols, sums);
        }
        for gemm in 0..self.gemms {
            let to = self.partial(frame, split, gemm, [batch, rows.start, cols.start]);
            self.kernels.map(Function::Copy, &[Broadcast::of(sums(gemm)); 3], to, Extent::of(&rows, &cols));
        }
    }

    /// The run must have delivered everything.
    pub fn finish(&self, run: &Run) {
        let [matrices, rows, cols] = self.sizes;
        let (spacing, cols) = (matrices * rows * cols, Tiling::even(cols, 128, 16));
        let rows = Tiling::even(rows, 4096 / cols.size, 16);
        let counts = [matrices, rows.count(), cols.count()];
        run.for_each(if self.splits > 1 { counts.iter().product() } else { 0 }, |frame, job| {
            let [batch, row, col] = unflatten(job, counts);
            let (rows, cols) = (rows.piece(row), cols.piece(col));
            let total = |gemm| self.partial(frame, 0, gemm, [batch, rows.start, cols.start]);
            for gemm in 0..self.gemms {
                self.kernels.add_up(total(gemm), spacing, self.splits, Extent::of(&rows, &cols));
            }
            self.epilogue.apply(frame, batch, rows.clone(), cols.clone(), &total);
        });
    }
}
