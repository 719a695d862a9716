//! The tiles and rings of `hopper/attention.cuh`.

use ferrodnn_ir::{Placement, Sequence};

use super::sweep::{Factors, Goal, Sweep, Tile};
use super::{COLUMN, HEAD, ROW, is_contiguous};
use crate::kernel::{BoxAxis, Grid, Kernel, TensorMap};
use crate::plan::Planner;
use crate::plan::hopper::{MMA_ROWS, MOST_SIZE, WARPGROUP, takes};
use crate::plan::repack::Boxed;

const PANEL: usize = 64;
const MOST_COLUMNS: usize = 256;
const MOST_STAGES: usize = 8;
/// Enough to keep the tiles after them aligned.
const BARRIER_BYTES: usize = 1024;

/// Marks the factors as Hopper's if its kernels can take them, after copying dense ones that need it.
pub(super) fn prepare(planner: &mut Planner, factors: &mut Factors) {
    let layout = Boxed { element: factors.element, inner: COLUMN, batch_rank: 0 };
    let suits = |sequence: &Sequence| {
        let fits = layout.fits(planner, &sequence.view) && is_contiguous(planner, sequence);
        let may_copy = sequence.placement == Placement::Dense && !planner.is_frugal;
        sequence.view.dims[COLUMN] <= MOST_COLUMNS
            && sequence.view.dims.iter().all(|&size| size < MOST_SIZE)
            && (fits || may_copy)
    };
    factors.is_for_hopper = takes(planner, factors.element) && factors.all().all(suits);
    if factors.is_for_hopper {
        for sequence in [&mut factors.q, &mut factors.k, &mut factors.v].into_iter().chain(&mut factors.d_o) {
            // Gathering reads whole units, so a row that ends inside one needs the copy's zeros.
            let is_whole = is_contiguous(planner, sequence);
            sequence.view =
                if is_whole { layout.prepare(planner, &sequence.view) } else { layout.copy(planner, &sequence.view) };
        }
    }
}

pub(super) fn padded_widths(factors: &Factors) -> [usize; 2] {
    factors.widths().map(|width| width.next_multiple_of(PANEL))
}

/// Whether one consumer has the registers for the gradients of both keys and values.
pub(super) fn holds_both_gradients(factors: &Factors) -> bool {
    padded_widths(factors).iter().sum::<usize>() <= MOST_COLUMNS
}

/// The two tiles and the fragments of `hopper/attention_dq.cuh`.
fn exchange_bytes(goal: Goal, rows: usize, step: usize) -> usize {
    if goal == Goal::AllGradients { 2 * 2 * rows * step + 4 * rows * PANEL } else { 0 }
}

/// The tiles whose sums fit the registers, and whose rings fit shared memory.
pub(super) fn tiles(factors: &Factors, goal: Goal) -> Vec<Tile> {
    let [depth, width] = padded_widths(factors);
    let registers = |step: usize| match goal {
        Goal::Output | Goal::Dv => width / 2 + step * 3 / 4,
        Goal::Dq | Goal::Dk | Goal::DMask => depth / 2 + step,
        Goal::DkAndDv | Goal::AllGradients => (depth + width) / 2 + step * 5 / 4 - 16,
    };
    let fits = |&(consumers, step): &(usize, usize)| {
        let owned = consumers * MMA_ROWS * if goal == Goal::Output { depth } else { depth + width };
        registers(step) <= if consumers == 3 { 128 } else { 192 }
            && 2 * (owned + 3 * step * depth.max(width)) + exchange_bytes(goal, consumers * MMA_ROWS, step) <= 208 << 10
    };
    let shapes = [(3, 128), (2, 128), (3, 64), (2, 64), (1, 128), (1, 64)].into_iter().filter(fits);
    let shapes = shapes.filter(|&(consumers, _)| goal == Goal::Output || consumers < 3);
    shapes.map(|(consumers, step)| Tile { rows: consumers * MMA_ROWS, step, width, pack: 1, splits: 1 }).collect()
}

pub(super) fn define(planner: &Planner, kernel: &mut Kernel, sweep: &Sweep, units: usize) -> Grid {
    let (Sweep { factors, tile, goal, .. }, [depth, width]) = (sweep, padded_widths(sweep.factors));
    let is_gathered =
        sweep.attention.lengths.is_some() || factors.all().any(|sequence| sequence.placement != Placement::Dense);
    let sides = factors.sides(*goal);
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

    let owned_bytes = 2 * tile.rows * if sides[0].len() == 1 { depth } else { depth + width };
    let stage_bytes = 2 * tile.step * depth.max(width) + if goal.owns_keys() { 1024 } else { 0 };
    let other_bytes = BARRIER_BYTES + exchange_bytes(*goal, tile.rows, tile.step);
    let stages = |owned_stages| {
        (planner.target.shared_bytes - other_bytes).saturating_sub(owned_stages * owned_bytes) / stage_bytes
    };
    let owned_stages = if stages(2) >= 4 { 2 } else { 1 };
    let (stages, consumers) = (stages(owned_stages).min(MOST_STAGES), tile.rows / MMA_ROWS);
    let [producer, consumer] = match (consumers, is_gathered) {
        (3, _) => [32, 160],
        (_, true) => [40, 232],
        (_, false) => [24, 240],
    };
    kernel
        .include("hopper/ptx")
        .constant("DEPTH", depth)
        .constant("GATHERED", is_gathered)
        .constant("CONSUMERS", consumers);
    kernel.constant("OWNED_TILES", sides[0].len()).constant("OWNED_STAGES", owned_stages);
    kernel.constant("STAGES", stages).constant("STAGE_BYTES", stage_bytes);
    kernel.constant("PRODUCER_REGISTERS", producer).constant("CONSUMER_REGISTERS", consumer);
    Grid {
        blocks: units.min(planner.target.multiprocessors),
        threads: (1 + consumers) * WARPGROUP,
        blocks_per_sm: 1,
        shared_bytes: owned_stages * owned_bytes + stages * stage_bytes + other_bytes,
    }
}
