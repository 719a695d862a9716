//! The loops around the kernel of a product.

use std::ops::Range;

use ferrodnn_ir::{Routing, View};

use super::right::Block;
use super::{Blocking, Epilogue, Left, MOST_PRODUCTS, Results, Right, Staged};
use crate::cuts::{chunks, shifted, unflatten};
use crate::kernels::{Multiplier, Panels};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::wishes::{Wishes, Wishlist};

/// The sums in a strip: the epilogue should find them in the first-level cache.
const STRIP_CELLS: usize = 4096;
/// A multiple of the height of every whole register tile, and enough of those to pay for starting on a panel.
const STRIP_UNIT: usize = 48;

pub(crate) struct Nest<E: 'static, L> {
    title: &'static str,
    multiplier: Multiplier<E>,
    blocking: Blocking,
    factors: Vec<(L, Right<E>)>,
    results: Results<E>,
    /// The rows that go through the epilogue at once.
    strip: usize,
    /// By product: a strip or, if they are [kept](Blocking::keeps_sums), a chunk.
    sums: Vec<Region<E>>,
    /// With these starts, each matrix of the batch sums over its own segment of the terms.
    segments: Option<View>,
    wishlist: Wishlist,
}

/// A job at one piece of its terms.
#[derive(Clone)]
struct Visit {
    job: usize,
    batch: usize,
    split: usize,
    block: usize,
    /// The pieces of the rows.
    chunk: Range<usize>,
    depth: Range<usize>,
    /// The number of the piece, among the job's.
    number: usize,
    is_last: bool,
}

impl Visit {
    /// Tells apart the blocks of the right factor.
    fn key(&self) -> [usize; 3] {
        [self.batch, self.block, self.depth.start]
    }
}

impl<E: Cell, L: Left<E>> Nest<E, L> {
    pub fn new(
        planner: &mut Planner,
        title: &'static str,
        multiplier: Multiplier<E>,
        blocking: Blocking,
        factors: Vec<(L, Right<E>)>,
        epilogue: &Epilogue,
    ) -> Self {
        planner.limit_thread_count(blocking.jobs());
        let pitch = blocking.cols.size.next_multiple_of(multiplier.kernels.lanes());
        let strip = (STRIP_CELLS / (pitch * factors.len()) / STRIP_UNIT).max(1) * STRIP_UNIT;
        let rows = if blocking.keeps_sums() {
            blocking.chunks.size * blocking.rows.most()
        } else {
            strip.min(blocking.rows.most())
        };
        let sums = factors.iter().map(|_| planner.scratch.local(rows * pitch)).collect();
        let results = Results::new(planner, epilogue, factors.len(), blocking.splits.count());
        Self {
            title,
            multiplier,
            blocking,
            factors,
            results,
            strip,
            sums,
            segments: None,
            wishlist: Wishlist::new(&mut planner.scratch),
        }
    }

    /// The blocking must have one split, and the right factor may not be packed ahead.
    pub(super) fn over_segments(self, starts: Option<&View>) -> Self {
        Self { segments: starts.cloned(), ..self }
    }

    fn visit(&self, frame: Frame, job: usize, number: usize) -> Visit {
        let Blocking { batch, cols, chunks, depth, splits, .. } = self.blocking;
        let [batch, split, block, chunk] = unflatten(job, [batch, splits.count(), cols.count(), chunks.count()]);
        let (depth, is_last) = match &self.segments {
            Some(starts) => {
                let terms = Routing::segment(batch, starts, depth.len, frame.integers());
                let start = terms.start + number * depth.size;
                (start..terms.end.min(start + depth.size), start + depth.size >= terms.end)
            }
            None => (depth.piece(splits.piece(split).start + number), number + 1 == splits.piece(split).len()),
        };
        Visit { job, batch, split, block, chunk: chunks.piece(chunk), depth, number, is_last }
    }

    /// The visit that the thread is likely to make next.
    fn after(&self, frame: Frame, &Visit { job, number, is_last, .. }: &Visit) -> Option<Visit> {
        let (job, number) = if is_last { (job + 1, 0) } else { (job, number + 1) };
        (job < self.blocking.jobs()).then(|| self.visit(frame, job, number))
    }

    /// Does a thread's jobs. Its packed blocks last from one to the next.
    fn work(&self, frame: Frame, jobs: &mut dyn Iterator<Item = usize>) {
        let (mut packed, mut blocks) = (None, [None; MOST_PRODUCTS]);
        let wishes = &mut self.wishlist.open(frame);
        for job in jobs {
            let mut upcoming = Some(self.visit(frame, job, 0));
            while let Some(visit) = upcoming.take_if(|visit| visit.job == job) {
                if packed.replace(visit.key()) != Some(visit.key()) {
                    for ((_, right), slot) in self.factors.iter().zip(&mut blocks) {
                        *slot = Some(right.block(frame, visit.batch, visit.block, visit.depth.clone()));
                    }
                }
                upcoming = self.after(frame, &visit);
                for piece in visit.chunk.clone() {
                    wishes.clear();
                    match &upcoming {
                        _ if piece + 1 < visit.chunk.end => self.wish(frame, &visit, piece + 1, false, wishes),
                        Some(next) => self.wish(frame, next, next.chunk.start, next.key() != visit.key(), wishes),
                        None => {}
                    }
                    self.take_rows(frame, &visit, piece, &blocks, wishes);
                }
            }
        }
    }

    fn wish(&self, frame: Frame, visit: &Visit, piece: usize, needs_blocks: bool, wishes: &mut Wishes) {
        let (cuts, rows) = (self.blocking.rows, self.blocking.rows.piece(piece));
        for (left, right) in self.factors.iter().filter(|_| !visit.depth.is_empty()) {
            left.wish(frame, visit.batch, rows.clone(), visit.depth.clone(), wishes);
            if needs_blocks {
                right.wish(frame, visit.batch, visit.block, visit.depth.clone(), wishes);
            }
        }
        for (_, rows) in cuts.spans(rows.clone(), 0..rows.len() * cuts.repeats).filter(|_| visit.is_last) {
            self.results.wish(frame, visit.batch, rows, self.blocking.cols.piece(visit.block), wishes);
        }
    }

    fn take_rows(&self, frame: Frame, visit: &Visit, piece: usize, blocks: &[Option<Block<E>>], wishes: &mut Wishes) {
        let Visit { batch, split, ref depth, number, is_last, .. } = *visit;
        let (cuts, rows, cols) =
            (self.blocking.rows, self.blocking.rows.piece(piece), self.blocking.cols.piece(visit.block));
        let (pitch, mut staged) = (cols.len().next_multiple_of(self.multiplier.kernels.lanes()), [None; MOST_PRODUCTS]);
        for ((left, _), slot) in self.factors.iter().zip(&mut staged) {
            *slot = Some(left.stage(frame, batch, rows.clone(), depth.clone()));
        }
        for strip in chunks(0..rows.len() * cuts.repeats, self.strip) {
            let first =
                if self.blocking.keeps_sums() { (piece - visit.chunk.start) * cuts.most() + strip.start } else { 0 };
            let is_plain = number == 0 && is_last && cuts.repeats == 1;
            let output = is_plain
                .then(|| self.results.in_place(frame, batch, &shifted(&strip, rows.start), cols.start))
                .flatten();
            let sums = |product: usize| output.unwrap_or_else(|| frame.tile(&self.sums[product], pitch).from(first, 0));
            for (product, (left, right)) in staged.iter().flatten().zip(blocks.iter().flatten()).enumerate() {
                let (rows, Staged { runs, run_len, step, .. }) = (&left.rows[strip.clone()], *left);
                for (panel, cols) in chunks(0..cols.len(), self.blocking.panel).enumerate() {
                    let (b, c, cols) = (right.panel(panel), sums(product).from(0, cols.start), cols.len());
                    self.multiplier
                        .multiply(&Panels { rows, runs, run_len, step, b, c, cols, accumulate: number > 0 }, wishes);
                }
            }
            if is_last && output.is_none() {
                for (at, rows) in cuts.spans(rows.clone(), strip) {
                    self.results.deliver(frame, split, batch, rows, cols.clone(), &|product| sums(product).from(at, 0));
                }
            }
        }
    }
}

impl<E: Cell, L: Left<E>> Step for Nest<E, L> {
    fn method(&self) -> String {
        let Blocking { rows, chunks, cols, panel, depth, splits, .. } = self.blocking;
        let cells = if self.multiplier.takes_pairs() { "pairs of bfloat16".into() } else { E::TYPE.to_string() };
        let split = if splits.count() > 1 { format!(", each sum split in {}", splits.count()) } else { String::new() };
        let (height, tall) = (self.multiplier.height(panel), chunks.size * rows.most());
        format!(
            "{} in {cells}, tiles {height}×{panel}, blocks {tall}×{}×{}{split}",
            self.title,
            cols.size,
            depth.most()
        )
    }

    fn pack_constants(&mut self, run: &Run) {
        self.factors.iter().for_each(|(_, right)| right.pack_constants(run));
    }

    fn run(&self, run: &Run) {
        // The jobs divide the sums among them, and are all done before those are added up.
        run.share(self.blocking.jobs(), |frame, jobs| self.work(frame, jobs));
        self.results.finish(run);
    }
}
