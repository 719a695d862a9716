//! Chooses the blocks of a product, by estimating the cycles that each choice takes.

use crate::cuts::Cuts;
use crate::kernels::Multiplier;
use crate::planner::Planner;
use crate::processor::Costs;
use crate::simd::Cell;

/// The most terms that are summed in registers. It bounds the rounding error too.
const DEEPEST: usize = 2048;

/// The rows or the terms of a product.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Line {
    Plain(usize),
    /// Some channels, at each tap of a filter.
    Repeated {
        len: usize,
        repeats: usize,
    },
    /// The pixels of a batch of volumes.
    Pixels([usize; 4]),
}

impl Line {
    pub fn total(self) -> usize {
        match self {
            Self::Plain(len) => len,
            Self::Repeated { len, repeats } => len * repeats,
            Self::Pixels(dims) => dims.iter().product(),
        }
    }

    fn cut(self, most: usize, unit: usize) -> Cuts {
        let even = |len, most, unit| Cuts::even(len, most, if most >= unit { unit } else { 1 });
        match self {
            Self::Plain(len) => even(len, most, unit),
            Self::Repeated { len, repeats } => {
                even(len, (most / repeats).max(16.min(DEEPEST / repeats)), 16).repeated(repeats)
            }
            Self::Pixels(dims) => Cuts::boxes(&dims, most.max(1)),
        }
    }
}

/// A batch of products, with what it costs to get at their cells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub batch: usize,
    pub rows: Line,
    pub cols: usize,
    pub depth: Line,
    pub products: usize,
    /// The most rows of the left factor that are worth staging at once.
    pub tallest: usize,
    /// The most terms in a piece, if the factors set a limit.
    pub deepest: Option<usize>,
    /// The cells that staging takes for each of the left factor's: less than 1 where rows share them.
    pub spread: f64,
    /// The cycles, per cell, of staging the left factor, packing the right one, and storing the result.
    pub staging: f64,
    pub packing: f64,
    pub storing: f64,
    /// Whether the terms of one sum may be shared out among jobs.
    pub can_split: bool,
}

/// A job is one matrix, one block of its columns, one chunk of its rows and one split of its terms.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocking {
    pub batch: usize,
    /// The rows that are staged at once.
    pub rows: Cuts,
    /// Runs of those pieces.
    pub chunks: Cuts,
    /// The columns that are packed at once, in whole panels.
    pub cols: Cuts,
    pub panel: usize,
    /// The terms that are packed at once.
    pub depth: Cuts,
    /// Runs of those pieces.
    pub splits: Cuts,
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
    /// Hires threads, and finds the blocks that they should finish soonest.
    pub fn block<E: Cell>(&self, planner: &mut Planner, multiplier: Multiplier<E>) -> Blocking {
        let (lanes, cache) = (multiplier.kernels.lanes(), planner.cache / size_of::<E>());
        let panel = Cuts::even(self.cols, multiplier.width(), lanes).size.next_multiple_of(lanes);
        let threads = planner.choose_thread_count(self.work(planner.costs(), lanes));
        let result_bytes =
            size_of::<E>() * self.products * self.batch * self.rows.total() * self.cols.next_multiple_of(lanes);
        let most_splits = if self.can_split { (planner.allowance() / result_bytes).clamp(1, threads) } else { 1 };

        let mut best: Option<Blocking> = None;
        for panels in doublings(self.cols.div_ceil(panel).min(cache / 2 / 16 / panel)) {
            let cols = Cuts::even(self.cols, panels * panel, panel);
            let width = cols.size.next_multiple_of(lanes) * self.products;
            for splits in doublings(most_splits) {
                // A block that is soon replaced leaves room for the source of the next.
                let fits_whole = self.depth.total() <= (cache / 2 / width).min(DEEPEST);
                let deepest = (cache / if fits_whole { 2 } else { 4 } / width).min(self.deepest.unwrap_or(DEEPEST));
                let per_split = self.depth.total().div_ceil(splits);
                let depth =
                    self.depth.cut(per_split.div_ceil(per_split.div_ceil(deepest.max(1))).next_multiple_of(16), 16);
                let splits = Cuts::in_parts(depth.count(), splits, 1);
                let staged = ((cache / 8) as f64 / (depth.most() as f64 * self.spread)) as usize;
                for parts in doublings(4 * threads) {
                    let share = self.rows.total().div_ceil(parts);
                    let kept = if splits.size > 1 { cache / 4 / width } else { usize::MAX };
                    let rows = self
                        .rows
                        .cut(staged.min(kept).max(24).min(self.tallest).min(share.max(8)), multiplier.height(panel));
                    // Small jobs cost nothing while a thread can keep its packed block from one to the next.
                    let per_chunk =
                        if splits.size > 1 { (kept / rows.most()).min(rows.count().div_ceil(parts)) } else { 1 };
                    let chunks = Cuts::even(rows.count(), per_chunk, 1);
                    let mut choice =
                        Blocking { batch: self.batch, rows, chunks, cols, panel, depth, splits, cycles: 0.0 };
                    choice.cycles = self.estimate(planner.costs(), &choice, lanes, threads);
                    best = best.filter(|best| best.cycles <= choice.cycles).or(Some(choice));
                }
            }
        }
        best.expect("there is always one choice")
    }

    /// The cycles of the multiplications alone.
    fn arithmetic(&self, costs: &Costs, lanes: usize) -> f64 {
        let [rows, depth] = [self.rows, self.depth].map(|line| line.total() as f64);
        (self.batch * self.products) as f64 * rows * depth * self.cols.div_ceil(lanes) as f64 * costs.fma
    }

    /// The cycles of moving each cell of the left factor, the right one and the result once.
    fn traffic(&self) -> [f64; 3] {
        let [rows, cols, depth] = [self.rows.total(), self.cols, self.depth.total()].map(|size| size as f64);
        [rows * depth * self.spread * self.staging, depth * cols * self.packing, rows * cols * self.storing]
            .map(|cycles| cycles * (self.batch * self.products) as f64)
    }

    fn work(&self, costs: &Costs, lanes: usize) -> f64 {
        self.arithmetic(costs, lanes) + self.traffic().iter().sum::<f64>()
    }

    fn estimate(&self, costs: &Costs, choice: &Blocking, lanes: usize, threads: usize) -> f64 {
        let Blocking { rows, chunks, cols, depth, splits, .. } = *choice;
        let [staging, packing, storing] = self.traffic();
        let (jobs, blocks) = (choice.jobs(), choice.jobs() / chunks.count());
        let packs = match choice.keeps_sums() {
            true => chunks.count() as f64,
            // A block is packed again by each thread that starts in its middle.
            false if blocks % threads == 0 => 1.0,
            false => jobs.min(blocks + threads - 1) as f64 / blocks as f64,
        };
        let results = (self.batch * self.products * rows.total()) as f64 * self.cols as f64;
        let sharing = if splits.count() > 1 { splits.count() as f64 * costs.split_k } else { 0.0 };
        let pieces = (self.batch * rows.count()) as f64 * (cols.count() * depth.count()) as f64;
        let total = self.arithmetic(costs, lanes)
            + staging * cols.count() as f64
            + packing * packs
            + storing
            + results * (depth.count() as f64 * costs.summing + sharing)
            + pieces * costs.starting;

        // Threads wait for the longest jobs, of which the last may start when the others are almost done.
        let longest = (cols.size as f64 / self.cols as f64)
            * ((chunks.size * rows.size) as f64 / rows.len as f64).min(1.0)
            * ((splits.size * depth.size) as f64 / depth.len as f64).min(1.0)
            / self.batch as f64;
        let share = (jobs.div_ceil(threads) as f64 * longest).min(1.0 / threads as f64 + longest);
        total * (share + if threads > 1 { costs.straggling * longest } else { 0.0 })
    }
}
