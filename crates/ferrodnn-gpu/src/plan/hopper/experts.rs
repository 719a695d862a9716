//! A mixture of experts, as matrix products on a copy of its rows in which every segment starts a tile.

use ferrodnn_ir::{Contraction, DataType, View};

use super::matmul::{Product, layouts};
use super::{MMA_ROWS, MOST_SIZE, takes};
use crate::body::Map;
use crate::kernel::{Grid, Kernel};
use crate::plan::Planner;
use crate::plan::product::Matmul;
use crate::target::WARP;

/// The columns that `product/pack_segments.cu` moves at once.
const RUN: usize = 8;

pub(in crate::plan) fn applies(planner: &Planner, contraction: &Contraction) -> bool {
    let is_small = |dims: &[usize]| dims.iter().all(|&size| size < MOST_SIZE / 256);
    takes(planner, element(planner, contraction))
        && !planner.is_frugal
        && is_small(&contraction.dims)
        && contraction.operand_reads().all(|view| is_small(&view.dims))
}

fn element(planner: &Planner, contraction: &Contraction) -> DataType {
    planner.target.product_type(contraction.operands().map(|factor| factor.view.data_type), contraction.accumulator())
}

/// `packing` is a kernel with the routing's fields.
pub(in crate::plan) fn plan_routed(
    planner: &mut Planner,
    contraction: &Contraction,
    segments: usize,
    mut packing: Kernel,
) {
    let (a, b, rows) = (&contraction.pairs[0].a.view, &contraction.pairs[0].b.view, contraction.dims[0]);
    let unit = if rows / segments > MMA_ROWS { 2 * MMA_ROWS } else { MMA_ROWS };
    let tiles = rows / unit + segments;
    let [table, tile_experts] = [tiles * unit, tiles].map(|len| planner.buffers.scratch(DataType::Int32, &[len], &[1]));
    packing.constant("ROUTED", true).field("table", &table).field("tile_experts", &tile_experts);
    let a = pack(planner, packing, a, element(planner, contraction), [rows, unit, tiles]);

    let epilogue =
        Map { dims: contraction.dims.clone(), body: contraction.epilogue.clone() }.arranged(&[None, Some(0), Some(1)]);
    let matmul = Matmul { a, b: vec![b.clone()], epilogue };
    let mut product = Product::new(planner, &matmul, layouts(planner, &matmul));
    product.scatters_rows();
    let schedule =
        product.choose(planner, |schedule| schedule.splits == 1 && schedule.work.tile.row_blocks() * MMA_ROWS == unit);
    let mut kernel = Kernel::new("hopper/routed");
    kernel.field("table", &table).field("tile_experts", &tile_experts);
    product.launch(planner, schedule, kernel, "");
}

pub(in crate::plan) fn plan_segmented(planner: &mut Planner, contraction: &Contraction, mut packing: Kernel) {
    let (ferrodnn_ir::OperandPair { a, b }, segments) = (&contraction.pairs[0], contraction.dims[0]);
    let (rows, element) = (a.view.dims[0], element(planner, contraction));
    let table = planner.buffers.scratch(DataType::Int32, &[segments + 1], &[1]);
    packing.constant("ROUTED", false).field("table", &table).field("tokens", rows);
    let [a, b] = [a, b].map(|factor| {
        pack(planner, packing.clone(), &factor.view, element, [rows, MMA_ROWS, rows / MMA_ROWS + segments])
    });

    let epilogue = Map { dims: contraction.dims.clone(), body: contraction.epilogue.clone() };
    let matmul = Matmul { a: a.permuted(&[0, 2, 1]), b: vec![b], epilogue };
    let mut product = Product::new(planner, &matmul, layouts(planner, &matmul));
    product.sizes[2] = rows.div_ceil(segments);
    let schedule = product.choose(planner, |schedule| schedule.splits == 1);
    let mut kernel = Kernel::new("hopper/segmented");
    kernel.field("table", &table);
    product.launch(planner, schedule, kernel, "");
}

/// Packs `rows` routed rows of a matrix into `tiles` of `unit` rows, and gives the copy as a batch of one.
fn pack(
    planner: &mut Planner,
    mut kernel: Kernel,
    from: &View,
    element: DataType,
    [rows, unit, tiles]: [usize; 3],
) -> View {
    let (columns, padded) = (from.dims[1], from.dims[1].next_multiple_of(RUN));
    let to = planner.buffers.scratch(element, &[tiles * unit, padded], &[padded, 1]);
    kernel.constant("UNIT", unit).constant("CONTIGUOUS", columns == padded && planner.buffers.is_aligned(from, 1, RUN));
    kernel.field("from", from).field("to", &to).field("rows", rows).field("columns", columns);
    planner.launch(kernel, Grid::covering(tiles * unit * WARP, 256), "segments packed");
    to.with_axes([(1, 0), (tiles * unit, padded), (columns, 1)])
}
