//! The tiles of `attention/tiles.cuh`, which fit 64 KiB of shared memory.

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::is_contiguous;
use super::sweep::{ScoreSweep, ScoreTile};
use crate::kernel::{Grid, KernelBuilder};
use crate::plan::planner::Planner;

pub(super) const FORWARD_BLOCKS_PER_SM: usize = 3;
const BACKWARD_BLOCKS_PER_SM: usize = 2;
const ROWS: usize = 64;
const MOST_ROW_BYTES: usize = 256;

/// The columns that a tile holds of each row.
fn chunk(operands: &AttentionOperands) -> usize {
    let [head_dim, width] = operands.widths();
    head_dim.max(width).next_multiple_of(32).min(MOST_ROW_BYTES / operands.element.bytes(1))
}

pub(super) fn tile(operands: &AttentionOperands, goal: Goal) -> ScoreTile {
    let step =
        if goal == Goal::DkAndDv && operands.element.bits() == 16 { 64 } else { 128 } / operands.element.bytes(1);
    ScoreTile { rows: ROWS, step, width: chunk(operands), pack: 1, splits: 1 }
}

pub(super) fn define(planner: &Planner, kernel: &mut KernelBuilder, sweep: &ScoreSweep) -> Grid {
    let (sides, chunk, step) = (sweep.operands.sides(sweep.goal), chunk(sweep.operands), sweep.tile.step);
    kernel.constant("CHUNK", chunk).constant("OWNED_TILES", sides[0].len());
    for (name, side) in ["own", "stream"].into_iter().zip(&sides) {
        let flags = side.iter().map(|sequence| is_contiguous(planner, sequence));
        kernel.constants(&format!("{}_CONTIGUOUS", name.to_uppercase()), flags);
        for (number, &sequence) in side.iter().enumerate() {
            kernel.field(&format!("{name}{number}"), sequence);
        }
    }
    let row_bytes = |columns| sweep.operands.element.bytes(columns) + 16;
    let shared_bytes = (sides[0].len() * ROWS + step) * row_bytes(chunk) + ROWS * row_bytes(step);
    Grid {
        blocks: sweep.jobs(),
        threads: 2 * ROWS,
        blocks_per_sm: if sweep.goal == Goal::Output { FORWARD_BLOCKS_PER_SM } else { BACKWARD_BLOCKS_PER_SM },
        shared_bytes,
    }
}
