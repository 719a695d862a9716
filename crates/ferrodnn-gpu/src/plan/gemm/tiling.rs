//! The ways to run `gemm/portable.cu`, and what each costs.

use ferrodnn_ir::DataType;

use crate::target::{ACCESS_BYTES, Mma, Target, Vendor};

/// The rows and columns of a block's tile, and of each warp's.
const TILES: &[[usize; 4]] = &[
    [128, 256, 64, 64],
    [256, 128, 64, 64],
    [128, 128, 64, 64],
    [256, 64, 64, 64],
    [128, 128, 64, 32],
    [128, 64, 64, 32],
    [128, 64, 32, 32],
    [64, 64, 32, 32],
    [256, 32, 64, 32],
    [128, 16, 32, 16],
    [32, 32, 16, 16],
    [16, 64, 16, 16],
];
/// The same for three accumulators, each of which takes a third of a warp's columns.
const TRIPLE_TILES: &[[usize; 4]] = &[[128, 192, 64, 48], [128, 96, 64, 48], [64, 96, 32, 48], [32, 96, 16, 48]];
/// Plain arithmetic also has these, with the groups of warps that share K. A small result fills the GPU that way without
/// a second launch.
const PLAIN_TILES: &[([usize; 4], usize)] = &[
    ([64, 64, 32, 32], 2),
    ([64, 32, 32, 32], 4),
    ([32, 32, 32, 32], 8),
    ([16, 32, 16, 32], 8),
    ([32, 96, 32, 48], 4),
    ([32, 48, 32, 48], 8),
    ([16, 48, 16, 48], 8),
];
/// With so many sums in a thread, a step lasts long enough for operands to come by way of registers.
const INTERLEAVED_SUMS: usize = 128;
/// The bytes of a line that a stage holds for each group.
const DEPTHS: [usize; 2] = [64, 128];
/// The steps that a split must keep, to be worth its partial sums.
const LEAST_STEPS: usize = 8;
const MOST_STAGES: usize = 4;
/// Of an operand, that a thread loads for a stage. It keeps a bit for each in one register.
const MOST_RUNS: usize = 32;
const LINE_BYTES: usize = 128;
/// The registers of a thread if 16 warps share a multiprocessor, and if 8 do.
const REGISTERS: [(usize, usize); 2] = [(16, 128), (8, 255)];
/// Those that a thread needs beside its sums and its loads.
const SPARE_REGISTERS: usize = 56;
const WMMA_BLOCK_REGISTERS: usize = 8;

/// The cost model's constants, in instructions that a multiprocessor issues.
mod issue {
    /// The multiply-adds of one instruction: on the tensor cores in 16 bits, and in plain arithmetic.
    pub const MMA_WORK: usize = 256;
    pub const FMA_WORK: usize = crate::target::NARROW_WARP;
    /// The bytes of shared memory that one instruction's time reads: as matrices, and for plain arithmetic.
    pub const MATRIX_BYTES: usize = 32;
    pub const PLAIN_BYTES: usize = 16;
    /// For one load from global memory, with its address and its way into shared memory.
    pub const GLOBAL_LOAD: usize = 16;
    /// For a step's barrier, and thrice that if the copies have had only one step to arrive.
    pub const BARRIER: usize = 200;
    /// The bytes of a line whose steps take as long as starting a block and its epilogue.
    pub const RAMP_BYTES: usize = 128;
    /// With few warps, a ring of stages takes as long as its loads.
    pub const LATENCY: f64 = 3000.0;
    /// For one more kernel that adds partial sums.
    pub const JOIN: f64 = 20_000.0;
}

/// How an operand is read: `run` elements at a time, along K or across the tile's lines.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub axis: usize,
    pub run: usize,
    pub across: bool,
    /// Whether `cp.async` can bring its runs as they are.
    pub is_copy: bool,
}

/// How an operand reaches shared memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    /// Whether neighbours there are neighbouring lines.
    pub is_transposed: bool,
    /// Whether runs go there by themselves, and not through registers.
    pub is_async: bool,
}

/// What a tiling depends on.
pub(super) struct Workload {
    pub target: Target,
    pub element: DataType,
    pub is_tf32: bool,
    pub readings: [Reading; 2],
    pub accumulators: usize,
    pub k: usize,
    pub may_split: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub rows: usize,
    pub columns: usize,
    pub warp_rows: usize,
    pub warp_columns: usize,
    pub k: usize,
    pub k_groups: usize,
    pub stages: usize,
    pub blocks_per_sm: usize,
    pub splits: usize,
}

impl Tiling {
    pub fn warps(self) -> usize {
        self.rows / self.warp_rows * (self.columns / self.warp_columns) * self.k_groups
    }

    /// What adding up the groups takes of shared memory.
    pub fn group_bytes(self, element: DataType) -> usize {
        if self.k_groups > 1 { element.bytes(self.k_groups * self.rows * self.columns) } else { 0 }
    }
}

impl Workload {
    /// Every tiling that fits, each with the splits that fill the GPU. `tiles` counts those of the result.
    pub fn tilings(&self, tiles: impl Fn(Tiling) -> usize) -> Vec<Tiling> {
        let shapes = if self.accumulators == 3 { TRIPLE_TILES } else { TILES };
        let shapes =
            shapes.iter().map(|&shape| (shape, 1)).chain(PLAIN_TILES.iter().copied().filter(|_| self.is_plain()));
        let shapes = shapes.filter(|([.., warp_columns], _)| {
            warp_columns.is_multiple_of(16 * self.accumulators)
                && warp_columns.is_multiple_of(3) == (self.accumulators == 3)
        });
        // Plain arithmetic is slow enough to hide a barrier at any depth.
        let depths = if self.is_plain() { &DEPTHS[..1] } else { &DEPTHS[..] };
        let tilings = shapes.flat_map(|shape| depths.iter().filter_map(move |&bytes| self.fitted(shape, bytes)));
        let split = |whole: Tiling| {
            let filling = self.target.multiprocessors * whole.blocks_per_sm / tiles(whole);
            let most = if self.may_split { self.k / (whole.k * LEAST_STEPS) } else { 1 };
            Tiling { splits: filling.min(most).max(1), ..whole }
        };
        tilings.map(split).collect()
    }

    pub fn stage_bytes(&self, tiling: Tiling) -> usize {
        self.target.tile_bytes(self.element, tiling.rows + tiling.columns, tiling.k)
    }

    pub fn threads(&self, tiling: Tiling) -> usize {
        tiling.warps() * self.target.warp()
    }

    /// Those of one thread.
    fn sums(&self, tiling: Tiling) -> usize {
        tiling.warp_rows * tiling.warp_columns / self.target.warp()
    }

    fn mma(&self) -> Option<Mma> {
        self.target.mma(self.element)
    }

    fn is_plain(&self) -> bool {
        self.mma().is_none() && !self.is_tf32
    }

    /// Whether it takes the tiles of `gemm/interleaved_tile.cuh`.
    pub fn interleaves(&self, tiling: Tiling) -> bool {
        (self.target.vendor(), self.element, self.is_tf32) == (Vendor::Nvidia, DataType::Float, false)
            && self.sums(tiling) >= INTERLEAVED_SUMS
            && self.readings.iter().all(|reading| !reading.across && reading.run == 4)
    }

    /// The loads for `mma.sync` in 16 bits transpose for free, and so does plain arithmetic with its right operand.
    pub fn deliveries(&self, tiling: Tiling) -> [Delivery; 2] {
        [0, 1].map(|side| {
            let Reading { across, is_copy, .. } = self.readings[side];
            let is_transposed = across && if self.is_plain() { side == 1 } else { self.mma() == Some(Mma::Sync) };
            Delivery { is_transposed, is_async: is_copy && across == is_transposed && !self.interleaves(tiling) }
        })
    }

    /// With as many resident blocks as its registers allow, and as many stages as then fit.
    fn fitted(
        &self,
        ([rows, columns, warp_rows, warp_columns], k_groups): ([usize; 4], usize),
        depth: usize,
    ) -> Option<Tiling> {
        let k = k_groups * depth / self.element.bytes(1);
        let tiling =
            Tiling { rows, columns, warp_rows, warp_columns, k, k_groups, stages: 2, blocks_per_sm: 1, splits: 1 };
        let threads = self.threads(tiling);
        let runs = [0, 1].map(|side| ([rows, columns][side] * k / self.readings[side].run).div_ceil(threads));
        if runs.iter().any(|&runs| runs > MOST_RUNS) {
            return None;
        }
        let is_async = self.deliveries(tiling).map(|delivery| delivery.is_async);
        let held =
            |side: usize| if is_async[side] { 0 } else { self.element.bytes(self.readings[side].run).div_ceil(4) };
        let loads = [0, 1].into_iter().map(|side| runs[side] * (1 + held(side)));
        let sums = self.sums(tiling) * self.element.bytes(1).div_ceil(4);
        // For WMMA a lane holds whole lines of the blocks in hand.
        let blocks = if self.mma() == Some(Mma::Wmma) { WMMA_BLOCK_REGISTERS * (warp_rows / 16 + 2) } else { 0 };
        let needed = sums + blocks + loads.sum::<usize>() + SPARE_REGISTERS;
        let (warps, _) = REGISTERS.into_iter().find(|&(_, registers)| needed <= registers)?;

        let stages_of = |blocks: usize| self.target.shared_bytes_among(blocks) / self.stage_bytes(tiling);
        let fits = |blocks| {
            stages_of(blocks) >= 2 && tiling.group_bytes(self.element) <= self.target.shared_bytes_among(blocks)
        };
        let blocks_per_sm = (1..=warps / tiling.warps()).rev().find(|&blocks| fits(blocks))?;
        let most = if is_async.contains(&true) { MOST_STAGES } else { 2 };
        Some(Tiling { stages: stages_of(blocks_per_sm).min(most), blocks_per_sm, ..tiling })
    }

    /// Roughly, the instructions that the busiest multiprocessor issues.
    pub fn cost(&self, tiling: Tiling, tiles: usize) -> f64 {
        let (Tiling { rows, columns, warp_rows, warp_columns, k, stages, splits, .. }, element) =
            (tiling, self.element);
        let (work, shared_bytes) = match element.bits() {
            16 => (issue::MMA_WORK, issue::MATRIX_BYTES),
            _ if !self.is_plain() => (issue::MMA_WORK / 2, issue::MATRIX_BYTES),
            _ => (issue::FMA_WORK, issue::PLAIN_BYTES),
        };
        let warp_k = k / tiling.k_groups;
        let shared_loads = tiling.warps() * element.bytes((warp_rows + warp_columns) * warp_k) / shared_bytes;
        let operands = self.readings.iter().zip(self.deliveries(tiling)).zip([rows, columns]);
        let global_loads = operands.map(|((reading, delivery), lines)| {
            // A thread keeps to one K, so the deeper a tile, the fewer threads read a run of neighbours across it.
            let together =
                if reading.across && delivery.is_async { ACCESS_BYTES * self.threads(tiling) / k } else { LINE_BYTES };
            issue::GLOBAL_LOAD * k * lines / reading.run * (1 + LINE_BYTES.div_ceil(together))
                / (2 * self.target.warp())
        });
        // A second block fills the gaps at a barrier, and at the first one's start and end.
        let exposure = if tiling.blocks_per_sm == 1 { 2 } else { 1 };
        let waits = issue::BARRIER * exposure * if stages == 2 && !self.interleaves(tiling) { 3 } else { 1 };
        let step = rows * columns * k / work + shared_loads + global_loads.sum::<usize>() + waits;
        let steps =
            self.k.div_ceil(splits * k) as f64 + (exposure * issue::RAMP_BYTES) as f64 / element.bytes(k) as f64;
        let blocks = (tiles * splits).div_ceil(self.target.multiprocessors);
        let step = ((blocks * step) as f64).max(issue::LATENCY / (stages - 1) as f64);
        steps * step + if splits > 1 { issue::JOIN } else { 0.0 }
    }
}
