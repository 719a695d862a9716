//! The tiles of `attention/tiles.cuh`, which fit 64 KiB of shared memory.

use super::is_contiguous;
use super::sweep::{Factors, Goal, Sweep, Tile};
use crate::kernel::{Grid, Kernel};
use crate::plan::Planner;

const ROWS: usize = 64;
const MOST_ROW_BYTES: usize = 256;

/// The columns that a tile holds of each row.
fn chunk(factors: &Factors) -> usize {
    let [depth, width] = factors.widths();
    depth.max(width).next_multiple_of(32).min(MOST_ROW_BYTES / factors.element.bytes(1))
}

pub(super) fn tile(factors: &Factors, goal: Goal) -> Tile {
    let step = if goal == Goal::DkAndDv && factors.element.bits() == 16 { 64 } else { 128 } / factors.element.bytes(1);
    Tile { rows: ROWS, step, width: chunk(factors), pack: 1, splits: 1 }
}

pub(super) fn define(planner: &Planner, kernel: &mut Kernel, sweep: &Sweep) -> Grid {
    let (sides, chunk, step) = (sweep.factors.sides(sweep.goal), chunk(sweep.factors), sweep.tile.step);
    kernel.constant("CHUNK", chunk).constant("OWNED_TILES", sides[0].len());
    for (name, side) in ["own", "stream"].into_iter().zip(&sides) {
        let flags = side.iter().map(|sequence| is_contiguous(planner, sequence));
        kernel.constants(&format!("{}_CONTIGUOUS", name.to_uppercase()), flags);
        for (number, &sequence) in side.iter().enumerate() {
            kernel.field(&format!("{name}{number}"), sequence);
        }
    }
    let row_bytes = |columns| sweep.factors.element.bytes(columns) + 16;
    let shared_bytes = (sides[0].len() * ROWS + step) * row_bytes(chunk) + ROWS * row_bytes(step);
    Grid {
        blocks: sweep.jobs(),
        threads: 2 * ROWS,
        blocks_per_sm: if sweep.goal == Goal::Output { 3 } else { 2 },
        shared_bytes,
    }
}
