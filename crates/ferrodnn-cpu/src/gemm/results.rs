//! Where sums go: through the epilogue or, if their K was split among jobs, first to be added up.

use std::ops::Range;

use super::epilogue::{Epilogue, PlannedEpilogue};
use crate::evaluator::Pace;
use crate::kernels::Kernels;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Extent, Strided, Tile};
use crate::tiling::{Tiling, unflatten};

pub(crate) struct Results<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    epilogue: PlannedEpilogue,
    /// The numbers of matrices, rows and columns.
    sizes: [usize; 3],
    gemms: usize,
    splits: usize,
    /// A whole result for each GEMM of each split. They are added in order, so every run gives the same bits.
    partial: Region<E>,
    /// The pieces of the rows and of the columns in which that is done.
    pieces: [Tiling; 2],
}

impl<E: Cell> Results<E> {
    pub fn new(planner: &mut Planner, epilogue: &Epilogue, gemms: usize, splits: usize) -> Self {
        let [_, rows, cols] = epilogue.axes.sizes(epilogue.dims);
        debug_assert!(!epilogue.reduces());
        Self::in_pieces(planner, epilogue, gemms, splits, [rows, cols].map(|len| Tiling::new(len, len)))
    }

    /// For an epilogue that may reduce. Without splits, results come in these pieces of the rows and of the columns, each
    /// piece's rows in order.
    pub fn in_pieces(
        planner: &mut Planner,
        epilogue: &Epilogue,
        gemms: usize,
        splits: usize,
        mut pieces: [Tiling; 2],
    ) -> Self {
        let sizes @ [_, rows, cols] = epilogue.axes.sizes(epilogue.dims);
        if splits > 1 {
            let cols = Tiling::even(cols, 128, 16);
            pieces = [Tiling::even(rows, 4096 / cols.size, 16), cols];
        }
        let copies = if splits > 1 { gemms * splits } else { 0 };
        Self {
            kernels: planner.kernels(),
            epilogue: epilogue.plan(planner, pieces, Pace::Arithmetic),
            sizes,
            gemms,
            splits,
            partial: planner.scratch.shared(copies * sizes.iter().product::<usize>()),
            pieces,
        }
    }

    /// What the epilogue adds to a step's method.
    pub fn method(&self) -> &'static str {
        self.epilogue.method()
    }

    /// The output itself, if sums can be left there as they are.
    #[inline]
    pub fn in_place(&self, frame: Frame, batch: usize, rows: &Range<usize>, col: usize) -> Option<Tile<E>> {
        (self.gemms * self.splits == 1).then(|| self.epilogue.evaluator().whole_in_place(frame, batch, rows, col))?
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
            self.epilogue.evaluator().prefetch(frame, batch, rows, cols, queue)
        }
    }

    fn partial(&self, frame: Frame, split: usize, gemm: usize, [batch, row, col]: [usize; 3]) -> Tile<E> {
        let [matrices, rows, cols] = self.sizes;
        frame.tile(&self.partial, cols).from(((gemm * self.splits + split) * matrices + batch) * rows + row, col)
    }

    /// Takes one split's sums for a rectangle, with a tile for each GEMM.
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
        sums: &dyn Fn(usize) -> Tile<E>,
    ) {
        if self.splits == 1 {
            return self.epilogue.apply(frame, (batch, rows, cols), &|gemm| sums(gemm).bytes());
        }
        for gemm in 0..self.gemms {
            let to = self.partial(frame, split, gemm, [batch, rows.start, cols.start]);
            self.kernels.load(Strided::of(sums(gemm)), to, Extent::of(&rows, &cols));
        }
    }

    /// The run must have delivered everything.
    pub fn finish(&self, run: &Run) {
        let ([rows, cols], spacing) = (self.pieces, self.sizes.iter().product());
        let counts = [self.sizes[0], rows.count(), cols.count()];
        run.for_each(if self.splits > 1 { counts.iter().product() } else { 0 }, |frame, job| {
            let [batch, row, col] = unflatten(job, counts);
            let (rows, cols) = (rows.piece(row), cols.piece(col));
            let total = |gemm| self.partial(frame, 0, gemm, [batch, rows.start, cols.start]);
            for gemm in 0..self.gemms {
                self.kernels.add_up(total(gemm), spacing, self.splits, Extent::of(&rows, &cols));
            }
            self.epilogue.apply(frame, (batch, rows.clone(), cols.clone()), &|gemm| total(gemm).bytes());
        });
        self.epilogue.finish(run);
    }
}
