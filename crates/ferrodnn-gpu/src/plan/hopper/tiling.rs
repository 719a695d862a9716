//! The ways to run `hopper/gemm.cuh`, and what each costs.

use super::exit::Exit;
use super::output::TileOutput;
use super::{MMA_K, MMA_ROWS, WARPGROUP};
use crate::kernel::{Grid, Int, KernelBuilder};
use crate::plan::gemm::epilogue::Splits;
use crate::plan::planner::Planner;
use crate::target::{ACCESS_BYTES, REGISTERS, Target};

/// The shape of a block's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockTile {
    /// The warpgroups that multiply, and the blocks of 64 rows that each takes.
    pub consumers: usize,
    pub blocks: usize,
    /// The columns of each accumulator.
    pub columns: usize,
    pub accumulators: usize,
    /// With two resident blocks, one's epilogue hides behind the other's main loop.
    pub blocks_per_sm: usize,
    /// The same is true of two teams of consumers in one block, which share its ring.
    pub teams: usize,
    /// Whether two blocks, one above the other, share the fetching of their right operand.
    pub is_paired: bool,
}

impl BlockTile {
    /// Every tile that any kernel takes.
    pub fn all(accumulators: usize) -> impl Iterator<Item = Self> {
        const SHAPES: &[[usize; 4]] = &[
            [2, 1, 1, 1],
            [2, 2, 1, 1],
            [2, 4, 1, 1],
            [1, 1, 1, 1],
            [1, 1, 2, 1],
            [1, 2, 2, 1],
            [1, 4, 2, 1],
            [2, 1, 2, 1],
            [2, 2, 2, 1],
        ];
        Self::of_shapes(SHAPES, accumulators)
    }

    /// Those, and the ones of 192 rows, which may spare a last wave that is nearly empty.
    pub fn all_for_dense_rows(accumulators: usize) -> impl Iterator<Item = Self> {
        Self::all(accumulators).chain(Self::of_shapes(&[[3, 1, 1, 1]], accumulators))
    }

    /// Those too, and the ones in teams and in pairs.
    pub fn all_for_matmuls(accumulators: usize) -> impl Iterator<Item = Self> {
        let tiles =
            Self::all_for_dense_rows(accumulators).chain(Self::of_shapes(&[[1, 1, 1, 2], [1, 2, 1, 2]], accumulators));
        tiles.flat_map(|tile| {
            let may_pair = tile.blocks_per_sm == 1 && tile.width() >= 128;
            [tile].into_iter().chain(may_pair.then_some(Self { is_paired: true, ..tile }))
        })
    }

    /// The tiles of these consumers, blocks, blocks per multiprocessor and teams, whose sums fit the registers.
    fn of_shapes(shapes: &[[usize; 4]], accumulators: usize) -> impl Iterator<Item = Self> {
        let tiles = shapes.iter().flat_map(move |&[consumers, blocks, blocks_per_sm, teams]| {
            [256, 192, 128, 96, 64, 32, 16].map(|width| Self {
                consumers,
                blocks,
                columns: width / accumulators,
                accumulators,
                blocks_per_sm,
                teams,
                is_paired: false,
            })
        });
        let is_issued = |tile: &Self| tile.accumulators == 1 || tile.columns.is_multiple_of(32) && tile.columns != 96;
        // The assembler also wants one instruction to fit the registers that a thread starts with.
        let fits = |tile: &Self| {
            let at_start = REGISTERS / (tile.blocks_per_sm * tile.threads());
            tile.sums()
                <= (tile.registers()[1] - SPARE_REGISTERS).min(if tile.teams > 1 { MOST_TEAM_SUMS } else { MOST_SUMS })
                && tile.width() / 2 + ASSEMBLER_REGISTERS <= at_start
        };
        tiles.filter(is_issued).filter(fits)
    }

    /// Those that a consumer's thread holds.
    fn sums(self) -> usize {
        self.blocks * self.width() / 2
    }

    fn threads(self) -> usize {
        (1 + self.teams * self.consumers) * WARPGROUP
    }

    /// The blocks that work together.
    pub fn cluster(self) -> usize {
        1 + usize::from(self.is_paired)
    }

    pub fn row_blocks(self) -> usize {
        self.consumers * self.blocks
    }

    /// The columns of one instruction.
    pub fn width(self) -> usize {
        self.accumulators * self.columns
    }

    /// Whether an operand that is contiguous across the columns can be cut into whole panels.
    pub fn suits_transposed(self) -> bool {
        self.columns != 96
    }

    /// The rows that are copied for `k` of such an operand, or of one that is contiguous along K.
    pub fn column_rows(self, k: usize, is_transposed: bool) -> usize {
        if is_transposed { self.accumulators * self.columns.div_ceil(64) * k } else { self.width() }
    }

    /// A producer's registers, and a consumer's.
    fn registers(self) -> [usize; 2] {
        match (self.teams * self.consumers, self.blocks_per_sm) {
            (1, _) => [40, 216],
            (3, _) => [32, 160],
            (_, 1) => [40, 232],
            _ => [32, 104],
        }
    }
}

/// What a tile would have to do for a GEMM.
#[derive(Clone, Copy, Debug)]
pub(super) struct TileWork {
    pub tile: BlockTile,
    /// The tiles in the result, and the stages that each takes when its K is not split.
    pub tiles: usize,
    pub steps: usize,
    /// What a stage takes of shared memory, how much of that is copied, and in how many rows.
    pub stage_bytes: usize,
    pub copied_bytes: usize,
    pub copied_rows: usize,
    /// The summed elements in a stage.
    pub stage_k: usize,
    /// How whole sums can leave, and what that takes.
    pub exit: Exit,
    pub output: TileOutput,
}

/// A way to do some [`TileWork`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub work: TileWork,
    pub splits: usize,
    pub stages: usize,
    /// The slabs that each warp has for TMA to store from; 0 if it does not.
    pub slabs: usize,
}

const SECTOR_BYTES: f64 = 32.0;
const SUM_BYTES: usize = 4;
const RESULT_BYTES: usize = 2;
/// How many bytes of partial sums are neighbours in a tile.
const PARTIAL_RUN_BYTES: usize = 64;
/// The registers that a consumer needs beside its sums, and the most sums that it holds.
const SPARE_REGISTERS: usize = 40;
const MOST_SUMS: usize = 128;
/// A team may hold more if its epilogue is light.
const MOST_TEAM_SUMS: usize = 192;
/// The registers that the assembler wants beside those of one instruction.
const ASSEMBLER_REGISTERS: usize = 26;
const MOST_STAGES: usize = 8;
/// For the ring's stages, and for each consumer warp's operands.
const BARRIER_BYTES: usize = 16 * MOST_STAGES + 96;

impl TileWork {
    /// The schedules that fit: with K whole and, if that leaves multiprocessors idle, in up to `most_splits`.
    pub fn schedules(self, planner: &Planner, most_splits: usize) -> impl Iterator<Item = Schedule> + use<> {
        let (target, slots) = (planner.target, planner.target.multiprocessors * self.tile.blocks_per_sm);
        let most = if planner.is_frugal { 1 } else { most_splits };
        let mut counts: Vec<_> = [0, 1, 2].iter().map(|waves| (waves * slots / self.tiles).clamp(1, most)).collect();
        // No split may be left empty.
        counts.iter_mut().for_each(|count| *count = most_splits.div_ceil(most_splits.div_ceil(*count)));
        counts.dedup();
        counts.into_iter().filter_map(move |splits| self.schedule(&target, splits))
    }

    fn schedule(self, target: &Target, splits: usize) -> Option<Schedule> {
        let room = target.shared_bytes_among(self.tile.blocks_per_sm) - BARRIER_BYTES;
        let with_slabs = |slabs| {
            let empty = Schedule { work: self, splits, stages: 0, slabs };
            Schedule {
                stages: (room.saturating_sub(empty.staging_bytes()) / self.stage_bytes).min(MOST_STAGES),
                ..empty
            }
        };
        let per_job = self.tile.blocks * self.tile.columns / self.slab();
        let options: Vec<_> = match self.exit {
            Exit::Boxes { inputs: 0, .. } if splits == 1 => {
                (1..=per_job).rev().filter(|&slabs| per_job.is_multiple_of(slabs)).map(with_slabs).collect()
            }
            Exit::Boxes { .. } if splits == 1 => vec![with_slabs(per_job)],
            _ => vec![with_slabs(0)],
        };
        let has_room = self.tile.sums() <= MOST_SUMS;
        let best =
            options.into_iter().filter(|own| own.stages >= 2 && (has_room || (splits == 1 && self.output.is_light)));
        best.min_by(|a, b| a.clocks(target).total_cmp(&b.clocks(target)))
    }

    /// The columns that pass through shared memory at once.
    pub fn slab(self) -> usize {
        [64, 32, 16].into_iter().find(|&slab| self.tile.columns.is_multiple_of(slab)).expect("columns come in sixteens")
    }
}

/// The cost model's constants, roughly in clocks of one multiprocessor. They were fitted to rank tiles as
/// `examples/sweep.rs` times them, over some 60 layers, and overstate the time itself.
mod clocks {
    /// Per column of one instruction, at the tensor cores' rating.
    pub const MMA: f64 = 0.5;
    /// What an instruction takes to read shared memory: for its left operand, and per column of its right one.
    pub const READ_A: f64 = 16.0;
    pub const READ_B: f64 = 0.25;
    /// How much longer the tensor cores take than their rating, since power limits them.
    pub const SLOWDOWN: f64 = 1.14;
    /// Per byte that is copied into shared memory, during which the tensor cores cannot read it.
    pub const FILL: f64 = 0.0133;
    /// Per byte from the second-level cache, and per row of a box.
    pub const LOAD: f64 = 0.0176;
    pub const ROW: f64 = 2.2;
    /// For each stage: a fixed part, and a share of its copies.
    pub const STEP: f64 = 220.0;
    pub const CONTENTION: f64 = 0.11;
    /// What a step waits for its copies in a ring of two: a fixed part, and a share of their duration.
    pub const LATENCY: f64 = 1460.0;
    pub const STALL: f64 = 0.2;
    /// Per byte of results, and the columns' worth that starting a row adds.
    pub const STORE: f64 = 0.082;
    pub const NARROW: f64 = 32.0;
    /// Below how many columns that slows unaligned rows in proportion.
    pub const CUT: f64 = 256.0;
    /// For each job's epilogue; per element that a warpgroup stores in boxes; and per vector that it stores itself.
    pub const EPILOGUE: f64 = 260.0;
    pub const BOXED: f64 = 0.04;
    pub const STAGED: f64 = 0.12;
    /// Per instruction of a result's formula: alone, and beside the other team's main loop.
    pub const INSTRUCTION: f64 = 0.008;
    pub const TEAM_INSTRUCTION: f64 = 0.016;
    pub const STAGED_TEAM_INSTRUCTION: f64 = 0.04;
    /// The share of the stores that a warp waits for, among those that its slabs cannot hold.
    pub const OVERFLOW: f64 = 0.37;
    /// The share of one resident block's time that the other fails to hide, and the same for teams that store quickly.
    pub const UNHIDDEN: f64 = 0.27;
    pub const TEAM_UNHIDDEN: f64 = 0.12;
    /// How many times a first stage's copies and a last tile's stores count, with nothing to hide behind.
    pub const RAMP: f64 = 3.7;
    /// For one more kernel that adds partial sums, and per byte of them.
    pub const JOIN: f64 = 1200.0;
    pub const PARTIAL: f64 = 0.29;
}

impl Schedule {
    pub fn jobs(self) -> usize {
        self.work.tiles * self.splits
    }

    /// What reaches the source.
    pub fn kind(&self) -> (BlockTile, [usize; 3], bool) {
        (self.work.tile, [self.work.stage_k, self.stages, self.slabs], self.splits > 1)
    }

    pub fn exit(self) -> Exit {
        if self.splits > 1 { Exit::Staged } else { self.work.exit }
    }

    /// The staged epilogue's slab, which is narrower if two blocks share a multiprocessor.
    pub fn staged_slab(self) -> usize {
        let tile = self.work.tile;
        self.work.slab().min(
            if tile.accumulators > 1 || tile.consumers * tile.blocks_per_sm > 2 || tile.sums() > MOST_SUMS {
                32
            } else {
                64
            },
        )
    }

    fn staging_bytes(self) -> usize {
        let row_bytes = match self.exit() {
            Exit::Boxes { inputs, outputs } => 2 * self.work.slab() * self.slabs * inputs.max(outputs),
            Exit::Rows => 2 * self.work.tile.columns + 16,
            Exit::Staged => 4 * self.staged_slab() * self.work.tile.accumulators,
        };
        self.work.tile.teams * self.work.tile.consumers * MMA_ROWS * row_bytes
    }

    /// The time of the busiest multiprocessor.
    pub fn clocks(self, target: &Target) -> f64 {
        let (Self { work, splits, stages, slabs }, tile) = (self, self.work.tile);
        let (width, instructions) = (tile.width() as f64, (tile.row_blocks() * work.stage_k / MMA_K) as f64);
        let shared = instructions * (clocks::READ_A + width * clocks::READ_B) + work.copied_bytes as f64 * clocks::FILL;
        let fetched = work.copied_bytes - usize::from(tile.is_paired) * work.stage_k * tile.width();
        let copies = (fetched as f64 * clocks::LOAD).max(work.copied_rows as f64 * clocks::ROW);
        let step = (instructions * width * clocks::MMA * clocks::SLOWDOWN).max(shared).max(copies)
            + clocks::STEP
            + clocks::CONTENTION * copies;
        let stall = (clocks::LATENCY + clocks::STALL * copies) / (stages - 1).pow(2) as f64;
        let steps = work.steps.div_ceil(splits) as f64;

        let elements = (tile.row_blocks() * MMA_ROWS * tile.columns) as f64;
        let (bytes, run_bytes) = if splits > 1 {
            (SUM_BYTES * tile.accumulators, PARTIAL_RUN_BYTES)
        } else {
            (
                RESULT_BYTES * if let Exit::Boxes { outputs, .. } = work.exit { outputs } else { 1 },
                work.output.run_bytes,
            )
        };
        let stored = elements
            * bytes as f64
            * clocks::STORE
            * (SECTOR_BYTES / run_bytes as f64).max(1.0)
            * (1.0 + clocks::NARROW / tile.columns as f64);
        // Where tiles cut unaligned rows, two blocks share a sector, which the memory must read before it can write.
        let stored =
            stored * if self.exit() == Exit::Rows { (clocks::CUT / tile.columns as f64).max(1.0) } else { 1.0 };
        let (own, vector) =
            (elements / tile.consumers as f64, 1 << (run_bytes.trailing_zeros().clamp(1, ACCESS_BYTES.ilog2()) - 1));
        let overflow = 1.0 - (slabs * work.slab()) as f64 / (tile.blocks * tile.columns) as f64;
        let epilogue = match self.exit() {
            Exit::Boxes { .. } => own * clocks::BOXED + stored * overflow * clocks::OVERFLOW,
            Exit::Rows => stored,
            Exit::Staged => own * clocks::STAGED / f64::from(vector) + stored,
        };

        let slowed = match self.exit() {
            _ if splits > 1 => 0.0,
            _ if tile.teams == 1 => clocks::INSTRUCTION,
            Exit::Staged => clocks::STAGED_TEAM_INSTRUCTION,
            Exit::Boxes { .. } | Exit::Rows => clocks::TEAM_INSTRUCTION,
        };
        // Boxes of operands travel during all but the first steps.
        let inputs = if let Exit::Boxes { inputs, .. } = self.exit() { inputs } else { 0 };
        let loaded = elements * (inputs * RESULT_BYTES) as f64 * clocks::STORE;
        let waited = if inputs > 0 { (clocks::LATENCY + loaded - (steps - 3.0).max(0.0) * step).max(0.0) } else { 0.0 };
        let epilogue = epilogue + waited + elements * work.output.instructions * slowed;

        let jobs = self.jobs().div_ceil(target.multiprocessors);
        let together = jobs as f64 * (steps * step).max(stored + loaded);
        let apart = jobs.div_ceil(tile.blocks_per_sm * tile.teams) as f64
            * (steps * (step + stall) + epilogue + clocks::EPILOGUE);
        let unhidden = together.min(apart)
            * match (tile.blocks_per_sm, tile.teams, self.exit()) {
                (1, 1, _) => 0.0,
                (1, _, Exit::Boxes { .. } | Exit::Rows) => clocks::TEAM_UNHIDDEN,
                _ => clocks::UNHIDDEN,
            };
        let partial_bytes = self.jobs() as f64 * elements * bytes as f64 / target.multiprocessors as f64;
        let join = if splits > 1 { clocks::JOIN + partial_bytes * clocks::PARTIAL } else { 0.0 };
        together.max(apart) + unhidden + clocks::RAMP * (copies + stored) + join
    }

    /// Defines what `hopper/gemm.cuh` needs.
    pub fn define(self, kernel: &mut KernelBuilder, target: &Target) -> Grid {
        let (tile, [producer, consumer]) = (self.work.tile, self.work.tile.registers());
        kernel.include("hopper/ptx").field("jobs", Int(self.jobs()));
        kernel
            .constant("CONSUMERS", tile.consumers)
            .constant("BLOCKS", tile.blocks)
            .constant("TILE_COLUMNS", tile.columns);
        kernel.constant("TEAMS", tile.teams).constant("PAIRED", tile.is_paired);
        kernel.constant("STAGES", self.stages).constant("STAGE_BYTES", self.work.stage_bytes);
        kernel.constant("PRODUCER_REGISTERS", producer).constant("CONSUMER_REGISTERS", consumer);
        Grid {
            blocks: self.jobs().min(target.multiprocessors / tile.cluster() * tile.cluster() * tile.blocks_per_sm),
            threads: tile.threads(),
            blocks_per_sm: tile.blocks_per_sm,
            shared_bytes: self.stages * self.work.stage_bytes + self.staging_bytes() + BARRIER_BYTES,
        }
    }

    pub fn method(self) -> String {
        let Self { work: TileWork { tile, stage_k, .. }, stages, .. } = self;
        let (rows, splits) = (tile.row_blocks() * MMA_ROWS, Splits::note(self.splits));
        let warpgroups = format!("{}x{}", tile.blocks_per_sm, tile.consumers);
        let teams = if tile.teams > 1 { " in each of two teams" } else { "" };
        let pairs = if tile.is_paired { " in pairs" } else { "" };
        format!(
            "wgmma on {rows}x{}x{stage_k} tiles{pairs}, {warpgroups} warpgroups{teams}, {stages} stages{splits}",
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
