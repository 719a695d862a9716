//! A few rows times a matrix that lies along K, as when a linear layer takes one token.
//!
//! Packing that matrix would cost more than multiplying by it, and the few rows would leave most lanes idle.

use super::{Matrices, Results, Side};
use crate::evaluator::{Evaluator, Formula};
use crate::kernels::{Dots, Kernels, STREAMS};
use crate::planner::Planner;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::Extent;
use crate::tiling::{Tiling, chunks, unflatten};

/// The length of K that is taken at once. Converted, it fits the first-level cache.
const KC: usize = 1024;
const MOST_COLUMNS_PER_JOB: usize = 64;
/// With a shorter K, adding up the lanes takes longer than the products. With fewer sums, threads had better share
/// each.
const MIN_K: usize = 64;
const LEAST_COLUMNS: usize = 32;

pub(super) struct Thin<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    /// Both have their columns along K.
    operands: Vec<[Evaluator; 2]>,
    /// The numbers of matrices and rows, and K.
    sizes: [usize; 3],
    cols: Tiling,
    spare: [Region<E>; 2],
    sums: Region<E>,
    results: Results<E>,
}

impl<E: Cell> Thin<E> {
    pub fn suits(planner: &Planner, Matrices { a, b, .. }: &Matrices) -> bool {
        let ([batch, rows, k], [_, cols, _]) = (a.sizes(), b.sizes());
        let lies_along_k = |formula: &Formula| !formula.is_constant(planner) && formula.step(&b.axes.cols) == Some(1);
        2 * rows <= planner.kernels::<E>().lanes()
            && k >= MIN_K
            && batch * cols >= LEAST_COLUMNS
            && b.formulas.iter().all(lies_along_k)
    }

    /// Chooses the thread count, and gives the pieces of the columns with the cycles of all the work.
    fn tiling(planner: &mut Planner, Matrices { gemms, a, b, .. }: &Matrices) -> (Tiling, f64) {
        let ([batch, _, k], [_, cols, _]) = (a.sizes(), b.sizes());
        let computing = b.formulas[0].computing_cost(planner, &b.axes.cols, &b.axes.rows);
        let work = (planner.costs().thin_gemm + computing) * (gemms * batch) as f64 * (cols * k) as f64;
        let threads = planner.choose_thread_count(work);
        (Tiling::even(cols, (batch * cols / (4 * threads)).clamp(STREAMS, MOST_COLUMNS_PER_JOB), STREAMS), work)
    }

    /// The cycles of the slowest thread, and the rows and columns of a job.
    pub fn cycles(planner: &mut Planner, matrices @ Matrices { gemms, a, .. }: &Matrices) -> (f64, [usize; 2]) {
        let ((cols, work), [batch, rows, k]) = (Self::tiling(planner, matrices), a.sizes());
        let staging = a.formulas[0].computing_cost(planner, &a.axes.cols, &a.axes.rows) * (rows * k) as f64;
        ((work + staging * (gemms * batch * cols.count()) as f64) / planner.thread_count() as f64, [rows, cols.size])
    }

    pub fn plan(planner: &mut Planner, matrices @ &Matrices { gemms, ref a, ref b, ref epilogue }: &Matrices) {
        let (sizes @ [_, rows, _], (cols, _)) = (a.sizes(), Self::tiling(planner, matrices));
        let mut reader = |side: &Side, gemm: usize| {
            Evaluator::reader::<E>(planner, &side.formulas[gemm % side.formulas.len()], &side.axes)
        };
        let operands = (0..gemms).map(|gemm| [reader(a, gemm), reader(b, gemm)]).collect();
        let step = Self {
            kernels: planner.kernels(),
            operands,
            sizes,
            cols,
            spare: [rows, STREAMS].map(|rows| planner.scratch.local(rows * staggered::<E>(KC))),
            sums: planner.scratch.local(gemms * rows * cols.size),
            results: Results::in_pieces(planner, epilogue, gemms, 1, [Tiling::new(rows, rows), cols]),
        };
        planner.add(step);
    }

    fn work(&self, frame: Frame, job: usize) {
        let [batch, rows, k] = self.sizes;
        let [batch, piece] = unflatten(job, [batch, self.cols.count()]);
        let cols = self.cols.piece(piece);
        let sums = |gemm: usize| frame.tile(&self.sums, self.cols.size).from(gemm * rows, 0);
        let [spare_a, spare_b] = self.spare.each_ref().map(|region| frame.tile(region, staggered::<E>(KC)));
        for (gemm, [reader_a, reader_b]) in self.operands.iter().enumerate() {
            sums(gemm).fill(Extent { rows, cols: cols.len() }, E::default());
            for k_range in chunks(0..k, KC) {
                let a = reader_a.fetch(frame, batch, 0..rows, k_range.clone(), spare_a);
                for strip in chunks(cols.clone(), STREAMS) {
                    let b = reader_b.fetch(frame, batch, strip.clone(), k_range.clone(), spare_b);
                    let dots = Dots { a, b, len: k_range.len(), c: sums(gemm).from(0, strip.start - cols.start) };
                    self.kernels.add_dots(&dots, Extent { rows, cols: strip.len() });
                }
            }
        }
        self.results.deliver(frame, 0, batch, 0..rows, cols, &sums);
    }
}

impl<E: Cell> Step for Thin<E> {
    fn method(&self) -> String {
        format!("dot products in {}, blocks {}×{}{}", E::TYPE, self.sizes[1], self.cols.size, self.results.method())
    }

    fn run(&self, run: &Run) {
        // The jobs divide the results among them.
        run.for_each(self.sizes[0] * self.cols.count(), |frame, job| self.work(frame, job));
        self.results.finish(run);
    }
}
