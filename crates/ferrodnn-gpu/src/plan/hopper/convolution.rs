//! Convolution fprop and dgrad.

use std::ops::Range;

use ferrodnn_ir::{Direction, View};

use super::epilogue::Boxing;
use super::exit::{COLUMN, Exit};
use super::output::TileOutput;
use super::pixels::{BoxGeometry, Boxes};
use super::tiling::{BlockTile, TileWork, chunks};
use super::{elements_in, epilogue, note_precision, units_of};
use crate::kernel::{BoxAxis, Divisor, FieldValue, Int, KernelBuilder, TensorMap};
use crate::plan::gemm::convolution::{CHANNEL, ConvProblem};
use crate::plan::gemm::epilogue::{Splits, TileAxes};
use crate::plan::planner::Planner;

/// The epilogue's axes of pixels.
const ROW_AXES: Range<usize> = 1..5;

pub(in crate::plan) fn plan(planner: &mut Planner, convolution: &ConvProblem) {
    let geometry = BoxGeometry::new(planner, convolution);
    let (is_dgrad, groups, [c, k]) =
        (convolution.direction == Direction::Dgrad, convolution.groups, convolution.group_channels());
    let strides = geometry.slides.map(|slide| slide.stride);
    let (gemm_k, columns, phases, steps) = if is_dgrad { (k, c, strides, [1; 3]) } else { (c, k, [1; 3], strides) };
    let (pixels, phase_count) = (geometry.pixels(&convolution.epilogue.dims), phases.iter().product::<usize>());
    let in_phase = std::array::from_fn(|axis| pixels[axis].div_ceil(phases.get(axis).copied().unwrap_or(1)));

    let [x, y, z] = geometry.axes;
    let map = convolution.epilogue.arranged(&[Some(CHANNEL), x, y, z, Some(0)]);
    let lines = |boxes: Boxes| {
        let run = 1 << boxes.bits[0].min(pixels[0].trailing_zeros() as usize);
        TileAxes { columns: (COLUMN, columns), rows: Some((1, if phases[0] == 1 { run } else { 1 })) }
    };
    let has_every_phase = (0..3).all(|axis| pixels[axis] >= phases[axis]);
    let exit = Exit::of(planner, &map, ROW_AXES, phase_count).unless_boxed(has_every_phase);
    let taps = geometry.filter.iter().product::<usize>().div_ceil(phase_count);
    let element = geometry.a.data_type;
    let (k_units, b_transposed) = (units_of(element, gemm_k), is_dgrad && element.bits() == 16);

    let mut candidates = Vec::new();
    for boxes in geometry.boxes(in_phase, steps, map.output().strides[1] == 1) {
        let output = TileOutput::of(&map, lines(boxes));
        for tile in BlockTile::all_for_dense_rows(1).filter(|tile| !b_transposed || tile.suits_transposed()) {
            for chunk in chunks(k_units, groups > 1) {
                let (a_bytes, b_bytes) = (2 * chunk * boxes.rows(), 2 * chunk * tile.columns * boxes.shared_taps);
                let work = TileWork {
                    tile,
                    tiles: boxes.count().div_ceil(tile.row_blocks())
                        * columns.div_ceil(tile.columns)
                        * groups
                        * phase_count,
                    steps: k_units.div_ceil(chunk) * taps.div_ceil(boxes.shared_taps),
                    stage_bytes: (tile.row_blocks() * a_bytes.next_multiple_of(1024) + b_bytes).next_multiple_of(1024),
                    copied_bytes: tile.row_blocks() * a_bytes + b_bytes,
                    copied_rows: boxes.effort(tile.row_blocks() * boxes.rows())
                        + tile.column_rows(chunk, b_transposed) * boxes.shared_taps,
                    stage_k: chunk * boxes.shared_taps,
                    // A box would reach into the next group.
                    exit: exit.unless_boxed(groups == 1 || columns.is_multiple_of(tile.columns)),
                    output,
                };
                candidates
                    .extend(work.schedules(planner, k_units.div_ceil(chunk)).map(|schedule| (schedule, boxes, chunk)));
            }
        }
    }
    let target = planner.target;
    let (schedule, boxes, chunk) = planner.choose(candidates, |(schedule, ..)| schedule.clocks(&target));
    let tile = schedule.work.tile;

    let splits = Splits::new(planner, &map, 1, schedule.splits, COLUMN);
    let mut kernel = KernelBuilder::new("hopper/convolution");
    let grid = schedule.define(&mut kernel, &target);
    geometry.define(&mut kernel, boxes, chunk);
    let channels = elements_in(element, chunk);
    let matrix = match (is_dgrad, b_transposed) {
        (false, _) => [(Some(CHANNEL), channels), (Some(0), tile.columns)],
        (true, false) => [(Some(0), channels), (Some(CHANNEL), tile.columns)],
        (true, true) => [(Some(CHANNEL), tile.columns.min(64)), (Some(0), channels)],
    };
    let filter_box = [matrix[0], matrix[1], (x, 1), (y, 1), (z, boxes.shared_taps)];
    kernel
        .constant("DGRAD", is_dgrad)
        .field("a", geometry.tensor_map(&geometry.a, channels, boxes.copied_extents(), steps));
    kernel.field(
        "b",
        FieldValue::array([TensorMap::new(&geometry.b, &filter_box.map(|(axis, count)| BoxAxis::new(axis, count)))]),
    );
    kernel.constant("BUNDLE", convolution.bundle);
    if convolution.bundle > 1 {
        let in_order = |view: &View| {
            let axis = |axis: Option<usize>| axis.map_or((1, 0), |axis| (view.dims[axis], view.strides[axis]));
            view.with_axes([Some(CHANNEL), x, y, z, Some(0)].map(axis))
        };
        kernel.field("inputs", &in_order(&geometry.a)).field("filter", &in_order(&geometry.b));
        kernel.field("input_pixels", FieldValue::array(geometry.pixels(&geometry.a.dims)));
    }
    kernel.field("pixels", FieldValue::array(pixels)).field("groups", Divisor(groups));
    kernel.field("group_columns", Int(columns)).field("group_k", Int(gemm_k));
    kernel.field("column_tiles", Divisor(columns.div_ceil(tile.columns)));
    kernel.field("row_tiles", Divisor(boxes.count().div_ceil(tile.row_blocks())));
    kernel.field("chunks", Int(k_units.div_ceil(chunk)));
    kernel.field("chunks_per_split", Int(k_units.div_ceil(chunk).div_ceil(schedule.splits)));
    let maps = |view: &View, slab| {
        let parts = (0..phase_count).map(|phase| phase_of(view, phases, phase));
        Vec::from_iter(parts.map(|part| boxes.slab_map(&part, slab)))
    };
    let boxing = Boxing { row_axes: ROW_AXES, maps: &maps };
    epilogue::define(planner, &mut kernel, schedule, &splits.map, lines(boxes), Some(boxing));
    let prefix = note_precision(planner, element);
    planner.launch(kernel, grid, format!("{prefix}{}, {}", schedule.method(), boxes.method()));
    splits.finish(planner);
}

/// The pixels of the phase with this number, which counts x fastest, in one of the epilogue's tensors.
fn phase_of(tensor: &View, phases: [usize; 3], mut number: usize) -> View {
    let mut view = tensor.clone();
    for (axis, step) in ROW_AXES.zip(phases) {
        let first = number % step;
        view = view.sliced(axis, first, (view.dims[axis] - first).div_ceil(step), step);
        number /= step;
    }
    view
}
