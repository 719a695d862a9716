//! Convolution wgrad.

use super::exit::{COLUMN, Exit};
use super::output::TileOutput;
use super::pixels::BoxGeometry;
use super::tiling::{BlockTile, TileWork, chunks};
use super::{MMA_ROWS, epilogue};
use crate::kernel::{Divisor, FieldValue, Int, KernelBuilder};
use crate::plan::gemm::convolution::{CHANNEL, ConvProblem};
use crate::plan::gemm::epilogue::{Splits, TileAxes};
use crate::plan::planner::Planner;

pub(in crate::plan) fn plan(planner: &mut Planner, convolution: &ConvProblem) {
    let geometry = BoxGeometry::new(planner, convolution);
    let ([c, k], groups, [x, y, z]) = (convolution.group_channels(), convolution.groups, geometry.axes);
    let strides = geometry.slides.map(|slide| slide.stride);
    let map = convolution.epilogue.arranged(&[Some(CHANNEL), x, y, z, Some(0)]);
    let lines = TileAxes { columns: (COLUMN, c), rows: None };
    let column_tiles = |tile: BlockTile, chunk| {
        (c.div_ceil(chunk) * geometry.filter.iter().product::<usize>() * chunk).div_ceil(tile.columns)
    };
    let row_tiles = |tile: BlockTile, slices: usize| k.div_ceil(tile.row_blocks() / slices * MMA_ROWS);

    let mut candidates = Vec::new();
    for boxes in geometry.boxes(geometry.pixels(&geometry.b.dims), strides, false) {
        for (tile, chunk) in BlockTile::all(1).flat_map(|tile| chunks(c, false).map(move |chunk| (tile, chunk))) {
            let panels = tile.columns / chunk;
            if !tile.columns.is_multiple_of(chunk) || (boxes.shared_taps > 1 && panels != boxes.shared_taps) {
                continue;
            }
            // Slices make partial sums.
            let may_slice = !planner.is_frugal && k < tile.row_blocks() * MMA_ROWS;
            let slices = if may_slice { tile.row_blocks() / k.div_ceil(MMA_ROWS).next_power_of_two() } else { 1 };
            let b_bytes = slices * panels / boxes.shared_taps * 2 * chunk * boxes.rows();
            let work = TileWork {
                tile,
                tiles: column_tiles(tile, chunk) * row_tiles(tile, slices) * groups,
                steps: boxes.count().div_ceil(slices),
                stage_bytes: (tile.row_blocks() * 2 * MMA_ROWS * MMA_ROWS + b_bytes).next_multiple_of(1024),
                copied_bytes: tile.row_blocks() * 2 * MMA_ROWS * k.min(MMA_ROWS) + b_bytes,
                copied_rows: boxes.effort(tile.row_blocks() * MMA_ROWS + b_bytes / (2 * chunk)),
                stage_k: MMA_ROWS,
                exit: Exit::Staged,
                output: TileOutput::of(&map, lines),
            };
            candidates.extend(work.schedules(planner, work.steps).map(|schedule| (schedule, boxes, chunk, slices)));
        }
    }
    let target = planner.target;
    let (schedule, boxes, chunk, slices) = planner.choose(candidates, |(schedule, ..)| schedule.clocks(&target));
    let TileWork { tile, steps, .. } = schedule.work;

    let splits = Splits::new(planner, &map, 1, schedule.splits * slices, COLUMN);
    let mut kernel = KernelBuilder::new("hopper/wgrad");
    let grid = schedule.define(&mut kernel, &target);
    geometry.define(&mut kernel, boxes, chunk);
    kernel
        .constant("SLICES", slices)
        .field("a", geometry.tensor_map(&geometry.b, MMA_ROWS, boxes.extents(MMA_ROWS), [1; 3]));
    kernel.field("b", FieldValue::array([geometry.tensor_map(&geometry.a, chunk, boxes.copied_extents(), strides)]));
    kernel.field("groups", Divisor(groups)).field("group_columns", Int(c)).field("group_rows", Int(k));
    kernel
        .field("column_tiles", Divisor(column_tiles(tile, chunk)))
        .field("row_tiles", Divisor(row_tiles(tile, slices)));
    kernel.field("steps", Int(steps)).field("steps_per_split", Int(steps.div_ceil(schedule.splits)));
    epilogue::define(planner, &mut kernel, schedule, &splits.map, lines, None);
    planner.launch(kernel, grid, format!("{}, {}", schedule.method(), boxes.method()));
    splits.finish(planner);
}
