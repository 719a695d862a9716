//! The ways to run `hopper/product.cuh`, and what each costs.

use super::{MMA_DEPTH, MMA_ROWS, WARPGROUP};
use crate::Target;
use crate::kernel::{Grid, Int, Kernel};
use crate::plan::Planner;

/// The shape of a block's work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    /// The warpgroups that multiply, and the blocks of 64 rows that each takes.
    pub consumers: usize,
    pub blocks: usize,
    /// The columns of each of the products.
    pub columns: usize,
    pub products: usize,
    /// With two resident blocks, one's epilogue hides behind the other's products.
    pub blocks_per_sm: usize,
    /// The blocks that take neighbouring rows, and share each copy of the right factor.
    pub cluster: usize,
}

impl Tile {
    /// Every tile whose sums fit the registers.
    pub fn all(products: usize) -> impl Iterator<Item = Self> {
        let shapes =
            [(2, 1, 1), (2, 2, 1), (2, 4, 1), (1, 1, 1), (1, 1, 2), (1, 2, 2), (1, 4, 2), (2, 1, 2), (2, 2, 2)];
        let tiles = shapes.into_iter().flat_map(move |(consumers, blocks, blocks_per_sm)| {
            [256, 192, 128, 96, 64, 32, 16].map(|width| Self {
                consumers,
                blocks,
                columns: width / products,
                products,
                blocks_per_sm,
                cluster: 1,
            })
        });
        let is_issued = |tile: &Self| tile.products == 1 || tile.columns.is_multiple_of(32) && tile.columns != 96;
        // The assembler also wants one instruction to fit the registers that a thread starts with.
        let fits = |tile: &Self| {
            let at_start = 65_536 / (tile.blocks_per_sm * (1 + tile.consumers) * WARPGROUP);
            tile.blocks * tile.width() / 2 <= (tile.registers()[1] - 40).min(128) && tile.width() / 2 + 26 <= at_start
        };
        let paired =
            |tile: Self| (tile.blocks_per_sm == 1 && tile.width() >= 96).then_some(Self { cluster: 2, ..tile });
        tiles.filter(is_issued).filter(fits).flat_map(move |tile| [Some(tile), paired(tile)]).flatten()
    }

    pub fn row_blocks(self) -> usize {
        self.consumers * self.blocks
    }

    /// How many clusters cover this many blocks of rows.
    pub fn row_tiles(self, blocks: usize) -> usize {
        blocks.div_ceil(self.row_blocks() * self.cluster)
    }

    /// The columns of one instruction.
    pub fn width(self) -> usize {
        self.products * self.columns
    }

    /// Whether a factor that is contiguous across the columns can be cut into whole panels.
    pub fn suits_transposed(self) -> bool {
        self.columns != 96
    }

    /// The rows that are copied for `depth` of such a factor, or of one that is contiguous along the depth.
    pub fn column_rows(self, depth: usize, is_transposed: bool) -> usize {
        if is_transposed { self.products * self.columns.div_ceil(64) * depth } else { self.width() }
    }

    /// How many clusters are resident at once.
    fn slots(self, target: &Target) -> usize {
        (target.multiprocessors * self.blocks_per_sm / self.cluster).max(1)
    }

    /// A producer's registers, and a consumer's.
    fn registers(self) -> [usize; 2] {
        match (self.consumers, self.blocks_per_sm) {
            (1, _) => [40, 216],
            (_, 1) => [40, 232],
            _ => [32, 104],
        }
    }
}

/// What a tile would have to do for a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub tile: Tile,
    /// The clusters' tiles in the result, and the stages that each takes when its depth is not split.
    pub tiles: usize,
    pub steps: usize,
    /// What a stage takes of shared memory, and the bytes and rows that are copied of each factor.
    pub stage_bytes: usize,
    pub copied_bytes: [usize; 2],
    pub copied_rows: [usize; 2],
    /// The summed elements in a stage.
    pub depth: usize,
    /// Whether the copy engine can store the results, and if not, how many bytes of them are neighbours in a tile.
    pub stores_boxes: bool,
    pub store_run_bytes: usize,
}

/// A way to do some [`Work`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub work: Work,
    pub splits: usize,
    pub stages: usize,
    /// The slabs that each warp has for the copy engine to store from; 0 if it does not.
    pub slabs: usize,
}

const SECTOR_BYTES: f64 = 32.0;
const MOST_STAGES: usize = 8;
/// What the driver keeps of a multiprocessor's shared memory for each block.
const RESERVED_BYTES: usize = 1024;
const BARRIER_BYTES: usize = 16 * MOST_STAGES;

impl Work {
    /// The schedules that fit: with the depth whole and, if that leaves multiprocessors idle, in up to `most_splits`.
    pub fn schedules(self, planner: &Planner, most_splits: usize) -> impl Iterator<Item = Schedule> + use<> {
        let (target, slots) = (planner.target, self.tile.slots(&planner.target));
        let most = if planner.is_frugal { 1 } else { most_splits };
        let mut counts: Vec<_> = [0, 1, 2].iter().map(|waves| (waves * slots / self.tiles).clamp(1, most)).collect();
        // No split may be left empty.
        counts.iter_mut().for_each(|count| *count = most_splits.div_ceil(most_splits.div_ceil(*count)));
        counts.dedup();
        counts.into_iter().filter_map(move |splits| self.schedule(&target, splits))
    }

    fn schedule(self, target: &Target, splits: usize) -> Option<Schedule> {
        let room = (target.shared_bytes + RESERVED_BYTES) / self.tile.blocks_per_sm - RESERVED_BYTES - BARRIER_BYTES;
        let with_slabs = |slabs| {
            let empty = Schedule { work: self, splits, stages: 0, slabs };
            Schedule {
                stages: (room.saturating_sub(empty.staging_bytes()) / self.stage_bytes).min(MOST_STAGES),
                ..empty
            }
        };
        let per_job = self.tile.blocks * self.tile.columns / self.slab();
        let slabs = (1..=per_job).rev().filter(|&slabs| per_job.is_multiple_of(slabs));
        let options: Vec<_> =
            if self.stores_boxes && splits == 1 { slabs.map(with_slabs).collect() } else { vec![with_slabs(0)] };
        let best = options.into_iter().filter(|schedule| schedule.stages >= 2);
        best.min_by(|a, b| a.clocks(target).total_cmp(&b.clocks(target)))
    }

    /// The columns that pass through shared memory at once.
    pub fn slab(self) -> usize {
        [64, 32, 16].into_iter().find(|&slab| self.tile.columns.is_multiple_of(slab)).expect("columns come in sixteens")
    }
}

/// The cost model's constants, in clocks of one multiprocessor, fitted to what `examples/sweep.rs` measures.
mod clocks {
    /// How much longer the tensor cores take than their rating, since power limits them.
    pub const SLOWDOWN: f64 = 1.05;
    /// Per byte that is copied into shared memory, during which the tensor cores cannot read it.
    pub const FILL: f64 = 0.0104;
    /// Per byte from the second-level cache, and per row of a box.
    pub const LOAD: f64 = 0.0175;
    pub const ROW: f64 = 1.9;
    /// For each stage.
    pub const STEP: f64 = 90.0;
    /// What a step waits for its copies in a ring of two: a fixed part, and a share of their duration.
    pub const LATENCY: f64 = 150.0;
    pub const STALL: f64 = 0.4;
    /// Per byte of results.
    pub const STORE: f64 = 0.09;
    /// For each job's epilogue; per element that a warpgroup stores in boxes; and per vector that it stores itself.
    pub const EPILOGUE: f64 = 400.0;
    pub const BOXED: f64 = 0.02;
    pub const STAGED: f64 = 0.12;
    /// The share of the stores that a warp waits for, among those that its slabs cannot hold.
    pub const OVERFLOW: f64 = 0.55;
    /// The share of one resident block's time that the other fails to hide.
    pub const UNHIDDEN: f64 = 0.25;
    /// How many times a first stage's copies and a last tile's stores count, with nothing to hide behind.
    pub const RAMP: f64 = 2.0;
    /// For one more kernel that adds partial sums, and per byte of them.
    pub const JOIN: f64 = 1500.0;
    pub const PARTIAL: f64 = 0.14;
    /// For starting and ending blocks in pairs.
    pub const PAIR: f64 = 1000.0;
}

impl Schedule {
    pub fn jobs(self) -> usize {
        self.work.tiles * self.splits
    }

    /// The staged epilogue's slab, which is narrower if two blocks share a multiprocessor.
    pub fn staged_slab(self) -> usize {
        let tile = self.work.tile;
        self.work.slab().min(if tile.products > 1 || tile.consumers * tile.blocks_per_sm > 2 { 32 } else { 64 })
    }

    fn staging_bytes(self) -> usize {
        let row_bytes = match self.slabs {
            0 => 4 * self.staged_slab() * self.work.tile.products,
            slabs => 2 * self.work.slab() * slabs,
        };
        self.work.tile.consumers * MMA_ROWS * row_bytes
    }

    /// The time of the busiest multiprocessor.
    pub fn clocks(self, target: &Target) -> f64 {
        let (Self { work, splits, stages, slabs }, tile) = (self, self.work.tile);
        let (width, instructions) = (tile.width() as f64, (tile.row_blocks() * work.depth / MMA_DEPTH) as f64);
        let shared =
            instructions * (16.0 + width / 4.0) + (work.copied_bytes[0] + work.copied_bytes[1]) as f64 * clocks::FILL;
        let own = |[a, b]: [usize; 2]| (a + b / tile.cluster) as f64;
        let copies = (own(work.copied_bytes) * clocks::LOAD).max(own(work.copied_rows) * clocks::ROW);
        let step = (instructions * width / 2.0 * clocks::SLOWDOWN).max(shared).max(copies) + clocks::STEP;
        let stall = (clocks::LATENCY + clocks::STALL * copies) / (stages - 1).pow(2) as f64;
        let steps = work.steps.div_ceil(splits) as f64;

        let elements = (tile.row_blocks() * MMA_ROWS * tile.columns) as f64;
        let (bytes, run_bytes) = if splits > 1 { (4 * tile.products, 64) } else { (2, work.store_run_bytes) };
        let stored = elements * bytes as f64 * clocks::STORE * (SECTOR_BYTES / run_bytes as f64).max(1.0);
        let (own, vector) = (elements / tile.consumers as f64, 1 << (run_bytes.trailing_zeros().clamp(1, 4) - 1));
        let overflow = 1.0 - (slabs * work.slab()) as f64 / (tile.blocks * tile.columns) as f64;
        let epilogue = match slabs {
            0 => own * clocks::STAGED / f64::from(vector) + stored,
            _ => own * clocks::BOXED + stored * overflow * clocks::OVERFLOW,
        };

        let jobs = (self.jobs() * tile.cluster).div_ceil(target.multiprocessors);
        let together = jobs as f64 * (steps * step).max(stored);
        let apart = jobs.div_ceil(tile.blocks_per_sm) as f64 * (steps * (step + stall) + epilogue + clocks::EPILOGUE);
        let unhidden = if tile.blocks_per_sm > 1 { clocks::UNHIDDEN * together.min(apart) } else { 0.0 };
        let partial_bytes =
            (self.jobs() * tile.cluster) as f64 * elements * bytes as f64 / target.multiprocessors as f64;
        let join = if splits > 1 { clocks::JOIN + partial_bytes * clocks::PARTIAL } else { 0.0 };
        together.max(apart)
            + unhidden
            + clocks::RAMP * (copies + stored)
            + join
            + (tile.cluster - 1) as f64 * clocks::PAIR
    }

    /// Defines what `hopper/product.cuh` needs.
    pub fn define(self, kernel: &mut Kernel, target: &Target) -> Grid {
        let (tile, [producer, consumer]) = (self.work.tile, self.work.tile.registers());
        kernel.include("hopper/ptx").field("jobs", Int(self.jobs()));
        kernel
            .constant("CONSUMERS", tile.consumers)
            .constant("BLOCKS", tile.blocks)
            .constant("TILE_COLUMNS", tile.columns);
        kernel.constant("STAGES", self.stages).constant("STAGE_BYTES", self.work.stage_bytes);
        kernel.constant("PRODUCER_REGISTERS", producer).constant("CONSUMER_REGISTERS", consumer);
        let attribute =
            if tile.cluster > 1 { format!("__cluster_dims__({}, 1, 1)", tile.cluster) } else { String::new() };
        kernel.constant("CLUSTER", tile.cluster).code(&format!("#define CLUSTERED {attribute}\n"));
        Grid {
            blocks: self.jobs().min(tile.slots(target)) * tile.cluster,
            threads: (1 + tile.consumers) * WARPGROUP,
            blocks_per_sm: tile.blocks_per_sm,
            shared_bytes: self.stages * self.work.stage_bytes + self.staging_bytes() + BARRIER_BYTES,
        }
    }

    pub fn method(self) -> String {
        let Self { work: Work { tile, depth, .. }, stages, .. } = self;
        let (rows, splits) = (tile.row_blocks() * MMA_ROWS, crate::plan::product::Splits::note(self.splits));
        let warpgroups = format!("{}x{}", tile.blocks_per_sm, tile.consumers);
        let pairs = if tile.cluster > 1 { "pairs of " } else { "" };
        format!(
            "wgmma on {pairs}{rows}x{}x{depth} tiles, {warpgroups} warpgroups, {stages} stages{splits}",
            tile.width()
        )
    }
}

/// The widths of a panel that are worth trying for this many channels: the widest, and those that pad less.
pub(super) fn chunks(channels: usize, must_divide: bool) -> impl Iterator<Item = usize> {
    let suits = move |&chunk: &usize| {
        let pads_less = chunk >= 32 || channels.next_multiple_of(chunk) < channels.next_multiple_of(2 * chunk);
        if must_divide { channels.is_multiple_of(chunk) && pads_less } else { pads_less }
    };
    [64, 32, 16].into_iter().filter(suits)
}
