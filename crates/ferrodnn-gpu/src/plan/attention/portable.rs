//! The tiles of `attention/mma.cuh`, and for what that cannot take, the one of `attention/tiles.cuh`.

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::is_contiguous;
use super::sweep::{Family, ScoreSweep, ScoreTile};
use crate::kernel::{Grid, KernelBuilder};
use crate::plan::planner::Planner;
use crate::target::{Target, Vendor};

const FRAGMENT_ROWS: usize = 16;
const LEAST_WARPS: usize = 4;
/// The general kernels' tile, which fits 64 KiB of shared memory.
const ROWS: usize = 64;
const MOST_ROW_BYTES: usize = 256;
/// The sums that a thread can hold, and those that leave registers for a third block.
const MOST_SUMS: usize = 192;
const FEW_SUMS: usize = 96;
/// AMD's operands come by way of registers, which leaves fewer for sums. And a lane, which may have half the scores of a
/// row's step, keeps a bit for each in one word.
const AMD_LIMITS: (usize, usize) = (128, 64);
const PAIR_BYTES: usize = 8;

pub(super) fn tiles(target: &Target, operands: &AttentionOperands, goal: Goal) -> Vec<ScoreTile> {
    let ([head_dim, width], element) = (operands.widths(), operands.element);
    let tile = |family, [rows, step]: [usize; 2], width| ScoreTile { family, rows, step, width, pack: 1, splits: 1 };
    let shapes = [[128, 128], [128, 64], [64, 128], [64, 64], [64, 32]];
    let pipelined =
        shapes.into_iter().map(|shape| tile(Family::Pipelined, shape, head_dim.max(width).next_multiple_of(16)));
    let (most_sums, most_step) = if target.vendor() == Vendor::Amd { AMD_LIMITS } else { (MOST_SUMS, usize::MAX) };
    let fits = |tile: &ScoreTile| {
        sums(target, tile, goal) <= most_sums
            && tile.step <= most_step
            && shared_bytes(target, tile, operands, goal) <= target.shared_bytes
    };
    let is_pipelined = element.bits() == 16 && matches!(goal, Goal::Output | Goal::Dq | Goal::DkAndDv);
    let tiles = Vec::from_iter(pipelined.filter(|tile| is_pipelined && fits(tile)));
    if !tiles.is_empty() {
        return tiles;
    }
    let step = if goal == Goal::DkAndDv && element.bits() == 16 { 64 } else { 128 } / element.bytes(1);
    let width = head_dim.max(width).next_multiple_of(32).min(MOST_ROW_BYTES / element.bytes(1));
    vec![tile(Family::General, [ROWS, step], width)]
}

/// The forward pass has the registers for two fragments in a warp, which halves what it reads of shared memory.
fn warps(tile: &ScoreTile, goal: Goal) -> usize {
    if goal == Goal::Output { LEAST_WARPS } else { tile.rows / FRAGMENT_ROWS }
}

/// Those of one thread.
fn sums(target: &Target, tile: &ScoreTile, goal: Goal) -> usize {
    let columns = match goal {
        Goal::Output => tile.width + tile.step,
        Goal::Dq => tile.width + 2 * tile.step,
        _ => 2 * (tile.width + tile.step),
    };
    tile.rows * columns / (warps(tile, goal) * target.warp())
}

fn shared_bytes(target: &Target, tile: &ScoreTile, operands: &AttentionOperands, goal: Goal) -> usize {
    let ScoreTile { rows, step, width, .. } = *tile;
    let bytes = |lines, k| target.tile_bytes(operands.element, lines, k);
    match (tile.family, goal) {
        (Family::General, _) => bytes(operands.sides(goal)[0].len() * rows + step, width) + bytes(rows, step),
        (_, Goal::Output) => bytes(rows + 2 * step, width),
        _ => bytes(2 * rows + 4 * step, width) + 2 * step * PAIR_BYTES,
    }
}

/// As many as the registers allow.
pub(super) fn blocks_per_sm(target: &Target, &ScoreSweep { ref tile, goal, .. }: &ScoreSweep) -> usize {
    let is_light =
        if tile.family == Family::General { goal == Goal::Output } else { sums(target, tile, goal) <= FEW_SUMS };
    (2 + usize::from(is_light && target.vendor() == Vendor::Nvidia)) * LEAST_WARPS / warps(tile, goal)
}

pub(super) fn define(planner: &Planner, kernel: &mut KernelBuilder, sweep: &ScoreSweep) -> Grid {
    let sides = sweep.operands.sides(sweep.goal);
    kernel.constant("OWNED_TILES", sides[0].len());
    for (name, side) in ["own", "stream"].into_iter().zip(&sides) {
        let flags = side.iter().map(|sequence| is_contiguous(planner, sequence));
        kernel.constants(&format!("{}_CONTIGUOUS", name.to_uppercase()), flags);
        for (number, &sequence) in side.iter().enumerate() {
            kernel.field(&format!("{name}{number}"), sequence);
        }
    }
    Grid {
        blocks: sweep.jobs(),
        threads: warps(&sweep.tile, sweep.goal) * planner.target.warp(),
        blocks_per_sm: blocks_per_sm(&planner.target, sweep),
        shared_bytes: shared_bytes(&planner.target, &sweep.tile, sweep.operands, sweep.goal),
    }
}
