//! The tiles and rings of `hopper/attention.cuh`.

use ferrodnn_ir::{Placement, Sequence};

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::{COLUMN, HEAD, ROW, is_contiguous};
use super::sweep::{Family, ScoreSweep, ScoreTile};
use crate::kernel::{BoxAxis, Grid, KernelBuilder, TensorMap};
use crate::plan::hopper::{MMA_ROWS, MOST_SIZE, WARPGROUP, takes};
use crate::plan::planner::Planner;
use crate::plan::repack::Boxed;

pub(super) const BLOCKS_PER_SM: usize = 1;
const PANEL: usize = 64;
const MOST_COLUMNS: usize = 256;
const MOST_STAGES: usize = 8;
/// The shared memory that the owned tiles and the shortest ring may take.
const TILE_BYTES: usize = 208 << 10;
/// Enough to keep the tiles after them aligned.
const BARRIER_BYTES: usize = 1024;

/// What the cost model adds to a tile's scores, in positions along either side.
mod overhead {
    /// The streamed positions' worth that starting and finishing takes: a job, and each of its steps.
    pub const JOB_KEYS: usize = 128;
    pub const STEP_KEYS: f64 = 16.0;
    /// The owned rows' worth that streaming takes, and the rows below which a tile gets no faster.
    pub const ROWS: usize = 16;
    pub const LEAST_ROWS: usize = 96;
}

/// Marks the operands as Hopper's if its kernels can take them, after copying dense ones that need it.
pub(super) fn prepare(planner: &mut Planner, operands: &mut AttentionOperands) {
    let layout = Boxed { element: operands.element, inner: COLUMN, batch_rank: 0 };
    let suits = |sequence: &Sequence| {
        let fits = layout.fits(planner, &sequence.view) && is_contiguous(planner, sequence);
        let may_copy = sequence.placement == Placement::Dense && !planner.is_frugal;
        sequence.view.dims[COLUMN] <= MOST_COLUMNS
            && sequence.view.dims.iter().all(|&size| size < MOST_SIZE)
            && (fits || may_copy)
    };
    operands.is_for_hopper = takes(planner, operands.element) && operands.all().all(suits);
    if operands.is_for_hopper {
        for sequence in [&mut operands.q, &mut operands.k, &mut operands.v].into_iter().chain(&mut operands.d_o) {
            // Gathering reads whole units, so a row that ends inside one needs the copy's zeros.
            let is_whole = is_contiguous(planner, sequence);
            sequence.view =
                if is_whole { layout.prepare(planner, &sequence.view) } else { layout.copy(planner, &sequence.view) };
        }
    }
}

pub(super) fn padded_widths(operands: &AttentionOperands) -> [usize; 2] {
    operands.widths().map(|width| width.next_multiple_of(PANEL))
}

/// Whether one consumer has the registers for the gradients of both keys and values.
pub(super) fn holds_both_gradients(operands: &AttentionOperands) -> bool {
    padded_widths(operands).iter().sum::<usize>() <= MOST_COLUMNS
}

/// The two tiles and the fragments of `hopper/attention_dq.cuh`.
fn exchange_bytes(goal: Goal, rows: usize, step: usize) -> usize {
    if goal == Goal::AllGradients { 2 * 2 * rows * step + 4 * rows * PANEL } else { 0 }
}

/// The tiles whose sums fit the registers, and whose rings fit shared memory.
pub(super) fn tiles(operands: &AttentionOperands, goal: Goal) -> Vec<ScoreTile> {
    let [head_dim, width] = padded_widths(operands);
    let registers = |step: usize| match goal {
        Goal::Output | Goal::Dv => width / 2 + step * 3 / 4,
        Goal::Dq | Goal::RoundedDq | Goal::Dk | Goal::DMask => head_dim / 2 + step,
        Goal::DkAndDv | Goal::AllGradients => (head_dim + width) / 2 + step * 5 / 4 - 16,
    };
    let fits = |&(consumers, step): &(usize, usize)| {
        let owned = consumers * MMA_ROWS * if goal == Goal::Output { head_dim } else { head_dim + width };
        registers(step) <= if consumers == 3 { 128 } else { 192 }
            && 2 * (owned + 3 * step * head_dim.max(width)) + exchange_bytes(goal, consumers * MMA_ROWS, step)
                <= TILE_BYTES
    };
    let shapes = [(3, 128), (2, 128), (3, 64), (2, 64), (1, 128), (1, 64)].into_iter().filter(fits);
    let shapes = shapes.filter(|&(consumers, _)| goal == Goal::Output || consumers < 3);
    shapes
        .map(|(consumers, step)| ScoreTile {
            family: Family::Hopper,
            rows: consumers * MMA_ROWS,
            step,
            width,
            pack: 1,
            splits: 1,
        })
        .collect()
}

/// Relative only: the padded scores of the busiest multiprocessor, each dearer in a smaller tile.
pub(super) fn cost(sweep: &ScoreSweep, multiprocessors: usize) -> f64 {
    let ScoreTile { rows, step, .. } = sweep.tile;
    let diagonal = if sweep.attention.band.right.is_some() || sweep.is_triangular() { rows.max(step) } else { 0 };
    let streamed = sweep.lengths()[1].next_multiple_of(step) + diagonal + overhead::JOB_KEYS;
    (sweep.jobs().div_ceil(multiprocessors) * (rows.max(overhead::LEAST_ROWS) + overhead::ROWS) * streamed) as f64
        * (1.0 + overhead::STEP_KEYS / step as f64)
}

pub(super) fn define(planner: &Planner, kernel: &mut KernelBuilder, sweep: &ScoreSweep, units: usize) -> Grid {
    let (ScoreSweep { operands, tile, goal, .. }, [head_dim, width]) = (sweep, padded_widths(sweep.operands));
    let is_gathered =
        sweep.attention.lengths.is_some() || operands.all().any(|sequence| sequence.placement != Placement::Dense);
    let sides = operands.sides(*goal);
    for (name, side, [heads, rows]) in
        [("own", &sides[0], [tile.pack, tile.rows / tile.pack]), ("stream", &sides[1], [1, tile.step])]
    {
        let axes = [(COLUMN, PANEL), (HEAD, heads), (ROW, rows), (0, 1)].map(|(axis, count)| BoxAxis::new(axis, count));
        for (number, &sequence) in side.iter().enumerate() {
            let name = format!("{name}{number}");
            if is_gathered {
                kernel.field(&name, sequence)
            } else {
                kernel.field(&name, TensorMap::new(&sequence.view, &axes))
            };
        }
    }

    let owned_bytes = 2 * tile.rows * if sides[0].len() == 1 { head_dim } else { head_dim + width };
    let stage_bytes = 2 * tile.step * head_dim.max(width) + if goal.owns_keys() { 1024 } else { 0 };
    let other_bytes = BARRIER_BYTES + exchange_bytes(*goal, tile.rows, tile.step);
    let stages = |owned_stages| {
        (planner.target.shared_bytes - other_bytes).saturating_sub(owned_stages * owned_bytes) / stage_bytes
    };
    let owned_stages = if stages(2) >= 4 { 2 } else { 1 };
    let (stages, consumers) = (stages(owned_stages).min(MOST_STAGES), tile.rows / MMA_ROWS);
    let [producer, consumer] = match (consumers, is_gathered || sweep.spans().is_some()) {
        (3, _) => [32, 160],
        (_, true) => [40, 232],
        (_, false) => [24, 240],
    };
    kernel
        .include("hopper/ptx")
        .constant("HEAD_DIM", head_dim)
        .constant("GATHERED", is_gathered)
        .constant("CONSUMERS", consumers);
    kernel.constant("OWNED_TILES", sides[0].len()).constant("OWNED_STAGES", owned_stages);
    kernel.constant("STAGES", stages).constant("STAGE_BYTES", stage_bytes);
    kernel.constant("PRODUCER_REGISTERS", producer).constant("CONSUMER_REGISTERS", consumer);
    Grid {
        blocks: units.min(planner.target.multiprocessors),
        threads: (1 + consumers) * WARPGROUP,
        blocks_per_sm: BLOCKS_PER_SM,
        shared_bytes: owned_stages * owned_bytes + stages * stage_bytes + other_bytes,
    }
}
