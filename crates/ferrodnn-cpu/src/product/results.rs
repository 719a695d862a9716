//! Where sums go: through the epilogue or, if their terms were split among jobs, first to be added up.

use std::ops::Range;

use ferrodnn_ir::Body;

use crate::cuts::{Cuts, unflatten};
use crate::kernels::{Function, Kernels};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::surface::{Axes, Pace, Ports, Surface};
use crate::tile::{Broadcast, Extent, Tile};
use crate::wishes::Wishes;

/// Code over a result, and how that is seen as a batch of matrices.
#[derive(Clone)]
pub(crate) struct Epilogue<'a> {
    pub dims: &'a [usize],
    pub body: &'a Body,
    pub axes: Axes,
}

pub(crate) struct Results<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    epilogue: Surface<E>,
    /// The numbers of matrices, rows and columns.
    sizes: [usize; 3],
    products: usize,
    splits: usize,
    /// A whole result for each product of each split. They are added in order, so every run gives the same bits.
    partial: Region<E>,
}

impl<E: Cell> Results<E> {
    pub fn new(planner: &mut Planner, epilogue: &Epilogue, products: usize, splits: usize) -> Self {
        let sizes = epilogue.axes.sizes(epilogue.dims);
        let copies = if splits > 1 { products * splits } else { 0 };
        Self {
            kernels: planner.kernels(),
            epilogue: Surface::epilogue(planner, epilogue.dims, epilogue.body, &epilogue.axes, Pace::Arithmetic),
            sizes,
            products,
            splits,
            partial: planner.scratch.shared(copies * sizes.iter().product::<usize>()),
        }
    }

    /// The output itself, if sums can be left there as they are.
    #[inline]
    pub fn in_place(&self, frame: Frame, batch: usize, rows: &Range<usize>, col: usize) -> Option<Tile<E>> {
        (self.products * self.splits == 1).then(|| self.epilogue.whole_in_place(frame, batch, rows, col))?
    }

    /// Lists the memory that delivering a rectangle will touch.
    pub fn wish(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, wishes: &mut Wishes) {
        if self.splits == 1 {
            self.epilogue.wish(frame, batch, rows, cols, wishes)
        }
    }

    fn partial(&self, frame: Frame, split: usize, product: usize, [batch, row, col]: [usize; 3]) -> Tile<E> {
        let [matrices, rows, cols] = self.sizes;
        frame.tile(&self.partial, cols).from(((product * self.splits + split) * matrices + batch) * rows + row, col)
    }

    /// Takes one split's sums for a rectangle, with a port for each product.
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
        for product in 0..self.products {
            let to = self.partial(frame, split, product, [batch, rows.start, cols.start]);
            self.kernels.map(Function::Copy, &[Broadcast::of(sums(product)); 3], to, Extent::of(&rows, &cols));
        }
    }

    /// The run must have delivered everything.
    pub fn finish(&self, run: &Run) {
        let [matrices, rows, cols] = self.sizes;
        let (spacing, cols) = (matrices * rows * cols, Cuts::even(cols, 128, 16));
        let rows = Cuts::even(rows, 4096 / cols.size, 16);
        let counts = [matrices, rows.count(), cols.count()];
        run.for_each(if self.splits > 1 { counts.iter().product() } else { 0 }, |frame, job| {
            let [batch, row, col] = unflatten(job, counts);
            let (rows, cols) = (rows.piece(row), cols.piece(col));
            let total = |product| self.partial(frame, 0, product, [batch, rows.start, cols.start]);
            for product in 0..self.products {
                self.kernels.add_up(total(product), spacing, self.splits, Extent::of(&rows, &cols));
            }
            self.epilogue.apply(frame, batch, rows.clone(), cols.clone(), &total);
        });
    }
}
