//! The loops around the kernel of a product.

use std::ops::Range;

use ferrodnn_ir::{Routing, View};

use super::right::Block;
use super::{Blocking, Epilogue, Left, MOST_PRODUCTS, Results, Right, Staged};
use crate::cuts::{chunks, shifted, unflatten};
use crate::kernels::{Ahead, Multiplier, Panels, Tile};
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Planner, Run, Step};

/// The sums in a strip: the epilogue should find them in the first-level cache.
const STRIP_CELLS: usize = 4096;
/// A multiple of the height of every whole register tile.
const STRIP_UNIT: usize = 24;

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
}

/// A job at one piece of its terms.
struct Visit {
    batch: usize,
    split: usize,
    cols: Range<usize>,
    depth: Range<usize>,
    is_first: bool,
    is_last: bool,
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
        planner.dismiss_beyond(blocking.jobs());
        let pitch = blocking.cols.size.next_multiple_of(multiplier.kernels.lanes());
        let strip = (STRIP_CELLS / (pitch * factors.len()) / STRIP_UNIT).max(1) * STRIP_UNIT;
        let rows = if blocking.keeps_sums() {
            blocking.chunks.size * blocking.rows.most()
        } else {
            strip.min(blocking.rows.most())
        };
        let sums = factors.iter().map(|_| planner.scratch.local(rows * pitch)).collect();
        let results = Results::new(planner, epilogue, factors.len(), blocking.splits.count());
        Self { title, multiplier, blocking, factors, results, strip, sums, segments: None }
    }

    /// The blocking must have one split, and the right factor may not be packed ahead.
    pub(super) fn over_segments(self, starts: Option<&View>) -> Self {
        Self { segments: starts.cloned(), ..self }
    }

    /// Does a thread's jobs. Its packed blocks last from one to the next.
    unsafe fn work(&self, frame: Frame, jobs: &mut dyn Iterator<Item = usize>) {
        let Blocking { batch, cols, chunks, depth, splits, .. } = self.blocking;
        let (mut packed, mut blocks) = (None, [None; MOST_PRODUCTS]);
        for job in jobs {
            let [batch, split, block, chunk] = unflatten(job, [batch, splits.count(), cols.count(), chunks.count()]);
            // SAFETY: the starts are an input of the step.
            let segment = self
                .segments
                .as_ref()
                .map(|starts| Routing::segment(batch, starts, depth.len, unsafe { frame.integers() }));
            let pieces =
                segment.as_ref().map_or(splits.piece(split), |terms| 0..terms.len().div_ceil(depth.size).max(1));
            for piece in pieces.clone() {
                let depth = match &segment {
                    Some(terms) => {
                        terms.start + piece * depth.size..terms.end.min(terms.start + (piece + 1) * depth.size)
                    }
                    None => depth.piece(piece),
                };
                // SAFETY: the pieces are those of the blocking, and the job's results are its own.
                unsafe {
                    if packed.replace((batch, block, piece)) != Some((batch, block, piece)) {
                        for ((_, right), slot) in self.factors.iter().zip(&mut blocks) {
                            *slot = Some(right.block(frame, batch, block, depth.clone()));
                        }
                    }
                    let (is_first, is_last) = (piece == pieces.start, piece + 1 == pieces.end);
                    self.visit(
                        frame,
                        &Visit { batch, split, cols: cols.piece(block), depth, is_first, is_last },
                        chunk,
                        &blocks,
                    );
                }
            }
        }
    }

    unsafe fn visit(&self, frame: Frame, visit: &Visit, chunk: usize, blocks: &[Option<Block<E>>]) {
        let Visit { batch, split, ref cols, ref depth, is_first, is_last } = *visit;
        let (cuts, pitch) = (self.blocking.rows, cols.len().next_multiple_of(self.multiplier.kernels.lanes()));
        let mut staged = [None; MOST_PRODUCTS];
        for (number, rows) in self.blocking.chunks.piece(chunk).map(|piece| cuts.piece(piece)).enumerate() {
            // SAFETY: the caller vouches for the pieces, and the sums have room for a strip or a chunk, as is needed.
            unsafe {
                for ((left, _), slot) in self.factors.iter().zip(&mut staged) {
                    *slot = Some(left.stage(frame, batch, rows.clone(), depth.clone()));
                }
                for strip in chunks(0..rows.len() * cuts.repeats, self.strip) {
                    let first = if self.blocking.keeps_sums() { number * cuts.most() + strip.start } else { 0 };
                    let is_plain = is_first && is_last && cuts.repeats == 1;
                    let output = is_plain
                        .then(|| self.results.in_place(frame, batch, &shifted(&strip, rows.start), cols.start))
                        .flatten();
                    let sums = |product: usize| {
                        output.unwrap_or_else(|| frame.tile(&self.sums[product], pitch).from(first, 0))
                    };
                    for (product, (left, &right)) in staged.iter().flatten().zip(blocks.iter().flatten()).enumerate() {
                        self.multiply(Staged { rows: &left.rows[strip.clone()], ..*left }, right, sums(product), visit);
                    }
                    if is_last && output.is_none() {
                        for (at, rows) in cuts.spans(rows.clone(), strip) {
                            self.results
                                .deliver(frame, split, batch, rows, cols.clone(), &|product| sums(product).from(at, 0));
                        }
                    }
                }
            }
        }
    }

    #[inline]
    unsafe fn multiply(
        &self,
        Staged { rows, runs, run_len, step }: Staged<E>,
        right: Block<E>,
        sums: Tile<E>,
        visit: &Visit,
    ) {
        for (number, cols) in chunks(0..visit.cols.len(), self.blocking.panel).enumerate() {
            let (b, c, cols) = (right.panel(number), sums.from(0, cols.start), cols.len());
            let panels =
                Panels { rows, runs, run_len, step, b, c, cols, accumulate: !visit.is_first, ahead: Ahead::NOTHING };
            // SAFETY: the caller's promise is passed on.
            unsafe { self.multiplier.multiply(&panels) };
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

    unsafe fn pack_constants(&mut self, run: &Run) {
        // SAFETY: the caller's promise is passed on.
        self.factors.iter_mut().for_each(|(_, right)| unsafe { right.pack_constants(run) });
    }

    unsafe fn run(&self, run: &Run) {
        // SAFETY: the jobs divide the sums among them, and are all done before those are added up.
        unsafe {
            run.share(self.blocking.jobs(), |frame, jobs| self.work(frame, jobs));
            self.results.finish(run);
        }
    }
}
