//! Chooses the blocks of a GEMM, by estimating the cycles that each choice takes.

use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::processor::Costs;
use crate::simd::Cell;
use crate::tiling::Tiling;

/// The longest piece of K that is summed in registers. It bounds the rounding error too.
const MAX_KC: usize = 2048;

/// The M or the K of a GEMM.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Dimension {
    Plain(usize),
    /// Some channels, at each tap of a filter.
    Repeated {
        len: usize,
        repeats: usize,
    },
    /// The pixels of a batch of volumes.
    Pixels([usize; 4]),
}

impl Dimension {
    pub fn total(self) -> usize {
        match self {
            Self::Plain(len) => len,
            Self::Repeated { len, repeats } => len * repeats,
            Self::Pixels(dims) => dims.iter().product(),
        }
    }

    /// So many rows are staged at once however long they are. A box of pixels shares its borders with others, and
    /// seldom fills its last register tile, so it had better hold many.
    fn least_staged<E: Cell>(self, microkernel: Microkernel<E>, panel: usize) -> usize {
        let mr = microkernel.mr(panel);
        match self {
            // Tile registers are several times as tall.
            Self::Pixels(_) if microkernel.uses_tiles() => 2 * mr,
            Self::Pixels(_) => 10 * mr,
            _ => mr.max(24),
        }
    }

    fn cut(self, most: usize, unit: usize) -> Tiling {
        let even = |len, most, unit| Tiling::even(len, most, if most >= unit { unit } else { 1 });
        match self {
            Self::Plain(len) => even(len, most, unit),
            Self::Repeated { len, repeats } => {
                even(len, (most / repeats).max(16.min(MAX_KC / repeats)), 16).repeated(repeats)
            }
            Self::Pixels(dims) => Tiling::boxes(&dims, most.max(1)),
        }
    }

    /// Somewhat shorter pieces, if some of the threads would otherwise have one more than the rest.
    fn shared(self, pieces: Tiling, threads: usize, unit: usize) -> Option<Tiling> {
        let Self::Plain(len) = self else { return None };
        (pieces.count() > threads && !pieces.count().is_multiple_of(threads))
            .then(|| Tiling::in_parts(len, pieces.count().next_multiple_of(threads), unit))
    }
}

/// A batch of GEMMs, with what it costs to get at their cells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub batch: usize,
    pub rows: Dimension,
    pub cols: usize,
    pub k: Dimension,
    pub gemms: usize,
    /// The most rows of A that are worth staging at once.
    pub tallest: usize,
    /// The longest piece of K, if the operands set a limit.
    pub max_kc: Option<usize>,
    /// The cells that staging takes for each of A's: less than 1 where rows share them.
    pub spread: f64,
    /// The cycles, per cell, of staging A, packing B, and storing the result.
    pub staging: f64,
    pub packing: f64,
    pub storing: f64,
    /// Whether the K of one sum may be shared out among jobs.
    pub can_split: bool,
}

/// A job is one matrix, one block of its columns, one chunk of its rows and one split of its K.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    pub batch: usize,
    /// The rows that are staged at once.
    pub rows: Tiling,
    /// Runs of those pieces.
    pub chunks: Tiling,
    /// The columns that are packed at once, in whole panels.
    pub cols: Tiling,
    pub panel: usize,
    /// The pieces of K that are packed at once.
    pub k: Tiling,
    /// Runs of those pieces.
    pub splits: Tiling,
    /// The estimate, for the slowest thread.
    pub cycles: f64,
}

impl Blocking {
    pub fn jobs(&self) -> usize {
        self.batch * self.splits.count() * self.cols.count() * self.chunks.count()
    }

    /// Whether a job goes through its rows several times, and so has to keep the sums of them all.
    pub fn keeps_sums(&self) -> bool {
        self.splits.size > 1
    }
}

/// 1, 2, 4, and so on, and at last `limit`.
fn doublings(limit: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |&count| (count < limit).then(|| limit.min(2 * count)))
}

impl Problem {
    /// Chooses the thread count, and finds the blocks that they should finish soonest.
    pub fn block<E: Cell>(&self, planner: &mut Planner, microkernel: Microkernel<E>) -> Blocking {
        let (lanes, cache) = (microkernel.lanes, planner.cache / size_of::<E>());
        let panel = Tiling::even(self.cols, microkernel.nr, lanes).size.next_multiple_of(lanes);
        let threads = planner.choose_thread_count(self.work(planner.costs(), microkernel));
        let result_bytes =
            size_of::<E>() * self.gemms * self.batch * self.rows.total() * self.cols.next_multiple_of(lanes);
        let most_splits = if self.can_split { (planner.allowance() / result_bytes).clamp(1, threads) } else { 1 };

        // A microkernel that rewrites B wants many rows at once, and their sums must stay in the cache beside it.
        let mc = microkernel.mc(self.rows.total(), panel).unwrap_or(0);
        let widest = cache / 4 / mc.max(8);
        // It loses less by a short register tile than by one more piece.
        let unit = if mc > 0 { 1 } else { microkernel.mr(panel) };

        let mut best: Option<Blocking> = None;
        for panels in doublings(self.cols.div_ceil(panel).min(widest / panel)) {
            let cols = Tiling::even(self.cols, panels * panel, panel);
            let width = cols.size.next_multiple_of(lanes) * self.gemms;
            for splits in doublings(most_splits) {
                // A block that is soon replaced leaves room for the source of the next.
                let fits_whole = self.k.total() <= (cache / 2 / width).min(MAX_KC);
                let max_kc = (cache / if fits_whole { 2 } else { 4 } / width).min(self.max_kc.unwrap_or(MAX_KC));
                let per_split = self.k.total().div_ceil(splits);
                let k = self.k.cut(per_split.div_ceil(per_split.div_ceil(max_kc.max(1))).next_multiple_of(16), 16);
                let splits = Tiling::in_parts(k.count(), splits, 1);
                let staged = ((cache / 8) as f64 / (k.most() as f64 * self.spread)) as usize;
                for parts in doublings(4 * threads) {
                    let share = self.rows.total().div_ceil(parts);
                    let kept = if splits.size > 1 { cache / 4 / width } else { usize::MAX };
                    let rows = self.rows.cut(
                        staged
                            .min(kept)
                            .max(self.rows.least_staged(microkernel, panel))
                            .min(self.tallest)
                            .max(mc.min(4 * staged))
                            .min(share.max(microkernel.mr(panel).max(8))),
                        unit,
                    );
                    for rows in std::iter::once(rows).chain(self.rows.shared(rows, threads, unit)) {
                        // Small jobs cost nothing while a thread can keep its packed block from one to the next.
                        let per_chunk =
                            if splits.size > 1 { (kept / rows.most()).min(rows.count().div_ceil(parts)) } else { 1 };
                        let chunks = Tiling::even(rows.count(), per_chunk, 1);
                        let mut choice =
                            Blocking { batch: self.batch, rows, chunks, cols, panel, k, splits, cycles: 0.0 };
                        choice.cycles = self.estimate(planner.costs(), &choice, microkernel, threads);
                        best = best.filter(|best| best.cycles <= choice.cycles).or(Some(choice));
                    }
                }
            }
        }
        best.expect("there is always one choice")
    }

    /// Of a cell by a vector.
    fn multiplications<E: Cell>(&self, microkernel: Microkernel<E>) -> f64 {
        let [rows, k] = [self.rows, self.k].map(|dimension| dimension.total() as f64);
        (self.batch * self.gemms) as f64 * rows * k * self.cols.div_ceil(microkernel.lanes) as f64
    }

    /// The cycles of moving each cell of A, B and the result once.
    fn traffic(&self) -> [f64; 3] {
        let [rows, cols, k] = [self.rows.total(), self.cols, self.k.total()].map(|size| size as f64);
        [rows * k * self.spread * self.staging, k * cols * self.packing, rows * cols * self.storing]
            .map(|cycles| cycles * (self.batch * self.gemms) as f64)
    }

    fn work<E: Cell>(&self, costs: &Costs, microkernel: Microkernel<E>) -> f64 {
        self.multiplications(microkernel) * microkernel.cost(costs) + self.traffic().iter().sum::<f64>()
    }

    fn estimate<E: Cell>(&self, costs: &Costs, choice: &Blocking, microkernel: Microkernel<E>, threads: usize) -> f64 {
        let Blocking { rows, chunks, cols, k, splits, .. } = *choice;
        let [staging, packing, storing] = self.traffic();
        let (jobs, blocks) = (choice.jobs(), choice.jobs() / chunks.count());
        let packs = match choice.keeps_sums() {
            true => chunks.count() as f64,
            // A block is packed again by each thread that starts in its middle.
            false if blocks % threads == 0 => 1.0,
            false => jobs.min(blocks + threads - 1) as f64 / blocks as f64,
        };
        let results = (self.batch * self.gemms * rows.total()) as f64 * self.cols as f64;
        let sharing = if splits.count() > 1 { splits.count() as f64 * costs.split_k } else { 0.0 };
        let pieces = (self.batch * rows.count()) as f64 * (cols.count() * k.count()) as f64;
        let overhead = microkernel.overhead(costs, rows.total().div_ceil(rows.count()), choice.panel);
        let total = self.multiplications(microkernel) * (microkernel.cost(costs) + overhead)
            + staging * cols.count() as f64
            + packing * packs
            + storing
            + results * (k.count() as f64 * costs.summing + sharing)
            + pieces * costs.starting;

        // Threads wait for the longest jobs, of which the last may start when the others are almost done.
        let longest = (cols.size as f64 / self.cols as f64)
            * ((chunks.size * rows.size) as f64 / rows.len as f64).min(1.0)
            * ((splits.size * k.size) as f64 / k.len as f64).min(1.0)
            / self.batch as f64;
        let share = (jobs.div_ceil(threads) as f64 * longest).min(1.0 / threads as f64 + longest);
        total * (share + if threads > 1 { costs.straggling * longest } else { 0.0 })
    }
}
