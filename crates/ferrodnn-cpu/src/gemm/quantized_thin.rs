//! A few rows times constant quantized weights, which go from memory to registers and are never written out.

use super::quantized_b::QuantizedB;
use super::{MOST_GEMMS, Matrices, Results};
use crate::evaluator::Evaluator;
use crate::kernels::{Along, CodedPanel, CodedProduct, Kernels, Microkernel, PANEL_VECTORS, Panels};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Extent, Tile};
use crate::tiling::{Tiling, chunks, unflatten};

/// The length of K that is summed in registers. Its codes stay in the cache from one register tile to the next.
const KC: usize = 512;
/// More rows pay for writing the weights out.
const MOST_TILES: usize = 2;
/// The rows of weights that are written out at once, where they have to be, in whole words.
const DECODED_ROWS: usize = 64;
const MOST_COLUMNS_PER_JOB: usize = 256;

pub(super) struct QuantizedThin<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    microkernel: Microkernel<E>,
    /// One for each GEMM, or one that all share.
    a: Vec<Evaluator>,
    b: Vec<QuantizedB<E>>,
    gemms: usize,
    /// The numbers of matrices and rows, and K.
    sizes: [usize; 3],
    /// In whole panels.
    cols: Tiling,
    panel: usize,
    spare: Vec<Region<E>>,
    /// By GEMM, the sums of its A that its offsets are multiplied by.
    totals: Vec<Region<E>>,
    decoded: Region<E>,
    sums: Region<E>,
    results: Results<E>,
}

impl<E: Cell> QuantizedThin<E> {
    /// B must be quantized.
    pub fn suits(planner: &Planner, Matrices { a, .. }: &Matrices) -> bool {
        a.sizes()[1] <= MOST_TILES * planner.kernels::<E>().registers() / 4
    }

    /// Chooses the thread count, and gives the pieces of the columns with the cycles of all the work.
    fn tiling(planner: &mut Planner, Matrices { gemms, a, b, .. }: &Matrices) -> (Tiling, f64) {
        let ([batch, rows, k], [_, cols, _], lanes) = (a.sizes(), b.sizes(), planner.kernels::<E>().lanes());
        let per_vector = planner.costs().decoding + rows as f64 * planner.costs().fma;
        let work = per_vector * (gemms * batch) as f64 * (cols.div_ceil(lanes) * k) as f64;
        let (threads, panel) = (planner.choose_thread_count(work), PANEL_VECTORS * lanes);
        (Tiling::even(cols, (batch * cols / (8 * threads)).clamp(panel, MOST_COLUMNS_PER_JOB), panel), work)
    }

    /// The cycles of the slowest thread, and the rows and columns of a job.
    pub fn cycles(planner: &mut Planner, matrices @ Matrices { a, .. }: &Matrices) -> (f64, [usize; 2]) {
        let ((cols, work), [batch, rows, k]) = (Self::tiling(planner, matrices), a.sizes());
        let staging: f64 = a.formulas.iter().map(|it| it.computing_cost(planner, &a.axes.cols, &a.axes.rows)).sum();
        (work / planner.thread_count() as f64 + staging * (batch * rows * k) as f64, [rows, cols.size])
    }

    pub fn plan(planner: &mut Planner, matrices @ &Matrices { gemms, ref a, ref b, ref epilogue }: &Matrices) {
        let (sizes @ [batch, rows, k], (cols, _)) = (a.sizes(), Self::tiling(planner, matrices));
        let (kernels, axes) = (planner.kernels::<E>(), b.axes.transposed());
        let panel = PANEL_VECTORS * kernels.lanes();
        planner.limit_thread_count(batch * cols.count());
        let b = Vec::from_iter(b.formulas.iter().map(|it| QuantizedB::new(planner, it, &axes).expect("it suits")));
        let blocks = b.iter().cycle().take(gemms).map(|b| b.blocks_of_offsets().map_or(0, Tiling::count));
        let step = Self {
            totals: blocks.map(|count| planner.scratch.local(rows * count)).collect(),
            kernels,
            microkernel: Microkernel::new(planner.isa),
            decoded: planner.scratch.local(DECODED_ROWS * panel),
            a: a.formulas.iter().map(|formula| Evaluator::reader::<E>(planner, formula, &a.axes)).collect(),
            b,
            gemms,
            sizes,
            cols,
            panel,
            spare: a.formulas.iter().map(|_| planner.scratch.local(rows * staggered::<E>(k))).collect(),
            sums: planner.scratch.local(gemms * rows * cols.size.next_multiple_of(panel)),
            results: Results::in_pieces(planner, epilogue, gemms, 1, [Tiling::new(rows, rows), cols]),
        };
        planner.add(step);
    }

    /// Gives a bit for each row that has a total which is not finite.
    fn sum_blocks(&self, a: Tile<E>, blocks: Tiling, totals: Tile<E>) -> u64 {
        let (rows, whole, rest) = (self.sizes[1], blocks.len / blocks.size, blocks.len % blocks.size);
        totals.fill(Extent { rows, cols: blocks.count() }, E::default());
        for row in 0..rows {
            let terms = a.from(row, 0).with_pitch(blocks.size);
            self.kernels.add_sums(
                terms,
                Extent { rows: whole, cols: blocks.size },
                Along::Rows,
                totals.address(row, 0),
            );
            if rest > 0 {
                let last = Extent { rows: 1, cols: rest };
                self.kernels.add_sums(terms.from(whole, 0), last, Along::Rows, totals.address(row, whole));
            }
        }
        let is_finite = |row| (0..blocks.count()).all(|block| totals.get(row, block).to_f64().is_finite());
        (0..rows).filter(|&row| !is_finite(row)).map(|row| 1 << row).sum()
    }

    /// `C = A × B` for the rows that have their bit set, with each weight whole. An infinity times a weight's code and times its
    /// offset may have opposite signs, or the code be zero, and either would give a NaN.
    #[cold]
    fn multiply_decoded(&self, frame: Frame, a: Tile<E>, rows: u64, b: &CodedPanel<E>, c: Tile<E>) {
        let decoded = frame.tile(&self.decoded, self.panel);
        for k in chunks(0..self.sizes[2], DECODED_ROWS) {
            self.kernels.decode(b, k.clone(), 0..self.panel, decoded);
            for row in (0..self.sizes[1]).filter(|row| rows >> row & 1 != 0) {
                for cols in chunks(0..self.panel, self.microkernel.nr) {
                    let (rows, b, c) = (&[a.address(row, 0)], decoded.from(0, cols.start), c.from(row, cols.start));
                    let (runs, run_len, cols, accumulate) = (&[k.start], k.len(), cols.len(), k.start > 0);
                    let panels = Panels { rows, runs, run_len, step: 1, b, c, cols, accumulate };
                    self.microkernel.multiply(&panels, &mut PrefetchQueue::default());
                }
            }
        }
    }

    /// Does a thread's jobs. Its rows of A last from one to the next.
    fn work(&self, frame: Frame, jobs: &mut dyn Iterator<Item = usize>) {
        let ([batch, rows, k], pitch) = (self.sizes, self.cols.size.next_multiple_of(self.panel));
        let sums = |gemm: usize| frame.tile(&self.sums, pitch).from(gemm * rows, 0);
        let (mut fetched, mut a, mut unbounded) = (None, [None; MOST_GEMMS], [0; MOST_GEMMS]);
        for job in jobs {
            let [batch, piece] = unflatten(job, [batch, self.cols.count()]);
            let is_new = fetched.replace(batch) != Some(batch);
            if is_new {
                for ((reader, spare), slot) in self.a.iter().zip(&self.spare).zip(&mut a) {
                    *slot = Some(reader.fetch(frame, batch, 0..rows, 0..k, frame.tile(spare, staggered::<E>(k))));
                }
            }
            let cols = self.cols.piece(piece);
            for (gemm, (a, b)) in a.iter().flatten().cycle().zip(self.b.iter().cycle()).take(self.gemms).enumerate() {
                let blocks = b.blocks_of_offsets();
                let totals = frame.tile(&self.totals[gemm], blocks.map_or(0, Tiling::count));
                if let Some(blocks) = blocks.filter(|_| is_new) {
                    unbounded[gemm] = self.sum_blocks(*a, blocks, totals);
                }
                sums(gemm).fill(Extent { rows, cols: pitch }, E::default());
                for col in cols.clone().step_by(self.panel) {
                    b.prefetch_next(frame, batch, col / self.panel);
                    let (b, c) = (b.panel(frame, batch, col / self.panel), sums(gemm).from(0, col - cols.start));
                    for k in chunks(0..k, KC) {
                        self.kernels.multiply_coded(&CodedProduct { a: a.from(0, k.start), totals, rows, b, k, c });
                    }
                    if unbounded[gemm] != 0 {
                        self.multiply_decoded(frame, *a, unbounded[gemm], &b, c);
                    }
                }
            }
            self.results.deliver(frame, 0, batch, 0..rows, cols, &sums);
        }
    }
}

impl<E: Cell> Step for QuantizedThin<E> {
    fn method(&self) -> String {
        let (rows, cols) = (self.sizes[1], self.cols.size);
        format!("quantized weights decoded in registers to {}, blocks {rows}×{cols}{}", E::TYPE, self.results.method())
    }

    fn pack_constants(&self, run: &Run, are_new: &[bool]) {
        self.b.iter().for_each(|b| b.pack_constants(run, are_new));
    }

    fn run(&self, run: &Run) {
        // The jobs divide the results among them.
        run.share(self.sizes[0] * self.cols.count(), |frame, jobs| self.work(frame, jobs));
        self.results.finish(run);
    }
}
