//! The loops around the microkernel of a GEMM.

use std::ops::Range;

use ferrodnn_ir::{Routing, View};

use super::operand_b::BlockB;
use super::{Blocking, Epilogue, MOST_GEMMS, OperandA, OperandB, Results, Staged};
use crate::kernels::{Microkernel, Panels};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::{Frame, Region};
use crate::simd::{Cell, CellFormat, TILE_SIDE};
use crate::step::{Run, Step};
use crate::tiling::{chunks, shifted, unflatten};

/// The sums in a strip: the epilogue should find them in the first-level cache.
const STRIP_CELLS: usize = 4096;
/// A multiple of the height of every whole register tile, and enough of those to pay for starting on a panel.
const STRIP_UNIT: usize = 48;

/// The A and the B of each GEMM. Where a side has only one, they all share it.
pub(crate) struct Operands<E: 'static, L> {
    pub gemms: usize,
    pub a: Vec<L>,
    pub b: Vec<OperandB<E>>,
}

impl<E, L> Operands<E, L> {
    pub fn single(a: L, b: OperandB<E>) -> Self {
        Self { gemms: 1, a: vec![a], b: vec![b] }
    }
}

pub(crate) struct Nest<E: 'static, L> {
    title: &'static str,
    microkernel: Microkernel<E>,
    blocking: Blocking,
    operands: Operands<E, L>,
    results: Results<E>,
    /// The rows that go through the epilogue at once.
    strip: usize,
    /// By GEMM: a strip or, if they are [kept](Blocking::keeps_sums), a chunk.
    sums: Vec<Region<E>>,
    /// Whether jobs go through all the blocks for one chunk of rows, and not the other way round. That suits tall chunks and
    /// narrow blocks that need no packing: A stays in the cache, and a thread writes whole rows.
    goes_by_rows: bool,
    /// With these starts, each matrix of the batch sums over its own segment of K.
    segments: Option<View>,
    prefetch_buffer: PrefetchBuffer,
}

/// A job at one piece of its K.
#[derive(Clone)]
struct Visit {
    job: usize,
    batch: usize,
    split: usize,
    block: usize,
    /// The pieces of the rows.
    chunk: Range<usize>,
    k: Range<usize>,
    /// The number of the piece, among the job's.
    number: usize,
    is_last: bool,
}

impl Visit {
    /// Tells apart the blocks of B.
    fn key(&self) -> [usize; 3] {
        [self.batch, self.block, self.k.start]
    }
}

impl<E: Cell, L: OperandA<E>> Nest<E, L> {
    pub fn new(
        planner: &mut Planner,
        title: &'static str,
        microkernel: Microkernel<E>,
        blocking: Blocking,
        operands: Operands<E, L>,
        epilogue: &Epilogue,
    ) -> Self {
        planner.limit_thread_count(blocking.jobs());
        let pitch = blocking.cols.size.next_multiple_of(microkernel.lanes);
        let mc = microkernel.mc(blocking.rows.most(), blocking.panel);
        let unit = match operands.a[0].line() {
            _ if !microkernel.uses_tiles() => mc.unwrap_or(STRIP_UNIT),
            // Whole lines, which take an even number of tile registers.
            Some(line) if line <= 8 * TILE_SIDE => line << (line.div_ceil(TILE_SIDE) % 2),
            _ => microkernel.mr(blocking.panel),
        };
        let strip = (STRIP_CELLS / (pitch * operands.gemms) / unit).max(1) * unit;
        let rows = if blocking.keeps_sums() {
            blocking.chunks.size * blocking.rows.most()
        } else {
            strip.min(blocking.rows.most())
        };
        let sums = (0..operands.gemms).map(|_| planner.scratch.local(rows * pitch)).collect();
        let results = Results::in_pieces(
            planner,
            epilogue,
            operands.gemms,
            blocking.splits.count(),
            [blocking.rows, blocking.cols],
        );
        Self {
            title,
            microkernel,
            blocking,
            goes_by_rows: mc.is_some() && operands.b.iter().all(OperandB::is_packed_ahead),
            operands,
            results,
            strip,
            sums,
            segments: None,
            prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
        }
    }

    /// The blocking must have one split, and B may not be packed ahead.
    pub(super) fn over_segments(self, starts: Option<&View>) -> Self {
        Self { segments: starts.cloned(), ..self }
    }

    fn visit(&self, frame: Frame, job: usize, number: usize) -> Visit {
        let Blocking { batch, cols, chunks, k, splits, .. } = self.blocking;
        let [batch, split, job_of_split] = unflatten(job, [batch, splits.count(), cols.count() * chunks.count()]);
        let (block, chunk) = match self.goes_by_rows {
            true => (job_of_split % cols.count(), job_of_split / cols.count()),
            false => (job_of_split / chunks.count(), job_of_split % chunks.count()),
        };
        let (k, is_last) = match &self.segments {
            Some(starts) => {
                let k_range = Routing::segment(batch, starts, k.len, frame.integers());
                let start = k_range.start + number * k.size;
                (start..k_range.end.min(start + k.size), start + k.size >= k_range.end)
            }
            None => (k.piece(splits.piece(split).start + number), number + 1 == splits.piece(split).len()),
        };
        Visit { job, batch, split, block, chunk: chunks.piece(chunk), k, number, is_last }
    }

    /// The visit that the thread is likely to make next.
    fn after(&self, frame: Frame, &Visit { job, number, is_last, .. }: &Visit) -> Option<Visit> {
        let (job, number) = if is_last { (job + 1, 0) } else { (job, number + 1) };
        (job < self.blocking.jobs()).then(|| self.visit(frame, job, number))
    }

    /// Does a thread's jobs. Its packed blocks last from one to the next.
    fn work(&self, frame: Frame, jobs: &mut dyn Iterator<Item = usize>) {
        let (mut packed, mut blocks) = (None, [None; MOST_GEMMS]);
        let queue = &mut self.prefetch_buffer.open(frame);
        for job in jobs {
            let mut upcoming = Some(self.visit(frame, job, 0));
            while let Some(visit) = upcoming.take_if(|visit| visit.job == job) {
                if packed.replace(visit.key()) != Some(visit.key()) {
                    for (b, slot) in self.operands.b.iter().zip(&mut blocks) {
                        *slot = Some(b.block(frame, visit.batch, visit.block, visit.k.clone()));
                    }
                }
                upcoming = self.after(frame, &visit);
                for piece in visit.chunk.clone() {
                    queue.clear();
                    match &upcoming {
                        _ if piece + 1 < visit.chunk.end => self.prefetch_rows(frame, &visit, piece + 1, queue),
                        Some(next) => self.prefetch_rows(frame, next, next.chunk.start, queue),
                        None => {}
                    }
                    if let Some(next) = upcoming.as_ref().filter(|next| next.key() != visit.key()) {
                        self.prefetch_blocks(frame, next, (piece - visit.chunk.start, visit.chunk.len()), queue);
                    }
                    self.take_rows(frame, &visit, piece, &blocks, queue);
                }
            }
        }
        self.microkernel.release();
    }

    fn prefetch_rows(&self, frame: Frame, visit: &Visit, piece: usize, queue: &mut PrefetchQueue) {
        let (tiling, rows) = (self.blocking.rows, self.blocking.rows.piece(piece));
        for a in self.operands.a.iter().filter(|_| !visit.k.is_empty()) {
            a.prefetch(frame, visit.batch, rows.clone(), visit.k.clone(), queue);
        }
        for (_, rows) in tiling.spans(rows.clone(), 0..rows.len() * tiling.repeats).filter(|_| visit.is_last) {
            self.results.prefetch(frame, visit.batch, rows, self.blocking.cols.piece(visit.block), queue);
        }
    }

    /// Queues one of some even parts of the blocks of B, so that memory is kept busy through all the rows before them.
    fn prefetch_blocks(&self, frame: Frame, visit: &Visit, (part, parts): (usize, usize), queue: &mut PrefetchQueue) {
        let [start, end] = [part, part + 1].map(|part| visit.k.start + visit.k.len() * part / parts);
        for b in self.operands.b.iter().filter(|_| start < end) {
            b.prefetch(frame, visit.batch, visit.block, start..end, queue);
        }
    }

    fn take_rows(
        &self,
        frame: Frame,
        visit: &Visit,
        piece: usize,
        blocks: &[Option<BlockB<E>>],
        queue: &mut PrefetchQueue,
    ) {
        let Visit { batch, split, ref k, number, is_last, .. } = *visit;
        let (tiling, rows, cols) =
            (self.blocking.rows, self.blocking.rows.piece(piece), self.blocking.cols.piece(visit.block));
        let (pitch, mut staged) = (cols.len().next_multiple_of(self.microkernel.lanes), [None; MOST_GEMMS]);
        for (a, slot) in self.operands.a.iter().zip(&mut staged) {
            *slot = Some(a.stage(frame, batch, rows.clone(), k.clone()));
        }
        for strip in chunks(0..rows.len() * tiling.repeats, self.strip) {
            let first =
                if self.blocking.keeps_sums() { (piece - visit.chunk.start) * tiling.most() + strip.start } else { 0 };
            let is_plain = number == 0 && is_last && tiling.repeats == 1;
            let output = is_plain
                .then(|| self.results.in_place(frame, batch, &shifted(&strip, rows.start), cols.start))
                .flatten();
            let sums = |gemm: usize| output.unwrap_or_else(|| frame.tile(&self.sums[gemm], pitch).from(first, 0));
            let pairs = staged.iter().flatten().cycle().zip(blocks.iter().flatten().cycle());
            for (gemm, (a, b)) in pairs.take(self.operands.gemms).enumerate() {
                let (rows, Staged { runs, run_len, step, .. }) = (&a.rows[strip.clone()], *a);
                for (panel, cols) in chunks(0..cols.len(), self.blocking.panel).enumerate() {
                    let (b, c, cols) = (b.panel(panel), sums(gemm).from(0, cols.start), cols.len());
                    self.microkernel
                        .multiply(&Panels { rows, runs, run_len, step, b, c, cols, accumulate: number > 0 }, queue);
                }
            }
            if is_last && output.is_none() {
                for (at, rows) in tiling.spans(rows.clone(), strip) {
                    self.results.deliver(frame, split, batch, rows, cols.clone(), &|gemm| sums(gemm).from(at, 0));
                }
            }
        }
    }
}

impl<E: Cell, L: OperandA<E>> Step for Nest<E, L> {
    fn method(&self) -> String {
        let Blocking { rows, chunks, cols, panel, k, splits, .. } = self.blocking;
        let cells = match self.microkernel.format {
            CellFormat::Single => E::TYPE.name(),
            CellFormat::Pairs => "pairs of bfloat16",
            CellFormat::Words => "pairs of words",
            CellFormat::Quads { .. } => "quads of bytes",
        };
        let unit = if self.microkernel.uses_tiles() { " on AMX" } else { "" };
        let split = if splits.count() > 1 { format!(", each sum split in {}", splits.count()) } else { String::new() };
        let (height, tall) = (self.microkernel.mr(panel), chunks.size * rows.most());
        let weights = if self.operands.b.iter().any(OperandB::is_quantized) { " of quantized weights" } else { "" };
        format!(
            "{}{weights} in {cells}{unit}, tiles {height}×{panel}, blocks {tall}×{}×{}{split}{}",
            self.title,
            cols.size,
            k.most(),
            self.results.method()
        )
    }

    fn pack_constants(&self, run: &Run, are_new: &[bool]) {
        self.operands.b.iter().for_each(|b| b.pack_constants(run, are_new));
    }

    fn run(&self, run: &Run) {
        // The jobs divide the sums among them, and are all done before those are added up.
        run.share(self.blocking.jobs(), |frame, jobs| self.work(frame, jobs));
        self.results.finish(run);
    }
}
