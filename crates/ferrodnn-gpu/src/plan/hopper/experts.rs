//! A mixture of experts, as GEMMs on a copy of its rows in which every segment starts a tile.

use ferrodnn_ir::{Contraction, DataType, View};

use super::matmul::{WgmmaGemm, layouts};
use super::tiling::BlockTile;
use super::{MMA_ROWS, MOST_SIZE, takes};
use crate::body::Elementwise;
use crate::kernel::{Grid, KernelBuilder};
use crate::plan::gemm::matmul::Gemm;
use crate::plan::planner::Planner;

/// The columns that `gemm/pack_segments.cu` moves at once.
const RUN: usize = 8;

pub(in crate::plan) fn applies(planner: &Planner, contraction: &Contraction) -> bool {
    let is_small = |dims: &[usize]| dims.iter().all(|&size| size < MOST_SIZE / 256);
    takes(planner, element(planner, contraction))
        && !planner.is_frugal
        && is_small(&contraction.dims)
        && contraction.operand_reads().all(|view| is_small(&view.dims))
}

fn element(planner: &Planner, contraction: &Contraction) -> DataType {
    planner.target.operand_type(contraction.operands().map(|operand| operand.view.data_type), contraction.accumulator())
}

/// `packing` is a kernel with the routing's fields.
pub(in crate::plan) fn plan_routed(
    planner: &mut Planner,
    contraction: &Contraction,
    segments: usize,
    mut packing: KernelBuilder,
) {
    let (a, b, rows) = (&contraction.pairs[0].a.view, &contraction.pairs[0].b.view, contraction.dims[0]);
    let unit = if rows / segments > MMA_ROWS { 2 * MMA_ROWS } else { MMA_ROWS };
    let tiles = rows / unit + segments;
    let [table, tile_experts] = [tiles * unit, tiles].map(|len| planner.buffers.scratch(DataType::Int32, &[len], &[1]));
    packing.constant("ROUTED", true).field("table", &table).field("tile_experts", &tile_experts);
    let a = pack(planner, packing, a, element(planner, contraction), [rows, unit, tiles]);

    let epilogue = Elementwise { dims: contraction.dims.clone(), body: contraction.epilogue.clone() }.arranged(&[
        None,
        Some(0),
        Some(1),
    ]);
    let matmul = Gemm { a, b: vec![b.clone()], epilogue };
    let mut gemm = WgmmaGemm::new(planner, &matmul, layouts(planner, &matmul));
    gemm.scatters_rows();
    let schedule = gemm.choose(planner, BlockTile::all(1), |schedule| {
        schedule.splits == 1 && schedule.work.tile.row_blocks() * MMA_ROWS == unit
    });
    let mut kernel = KernelBuilder::new("hopper/routed");
    kernel.field("table", &table).field("tile_experts", &tile_experts);
    gemm.launch(planner, schedule, kernel, "");
}

pub(in crate::plan) fn plan_segmented(planner: &mut Planner, contraction: &Contraction, mut packing: KernelBuilder) {
    let (ferrodnn_ir::OperandPair { a, b }, segments) = (&contraction.pairs[0], contraction.dims[0]);
    let (rows, element) = (a.view.dims[0], element(planner, contraction));
    let table = planner.buffers.scratch(DataType::Int32, &[segments + 1], &[1]);
    packing.constant("ROUTED", false).field("table", &table).field("tokens", rows);
    let [a, b] = [a, b].map(|operand| {
        pack(planner, packing.clone(), &operand.view, element, [rows, MMA_ROWS, rows / MMA_ROWS + segments])
    });

    let epilogue = Elementwise { dims: contraction.dims.clone(), body: contraction.epilogue.clone() };
    let matmul = Gemm { a: a.permuted(&[0, 2, 1]), b: vec![b], epilogue };
    let mut gemm = WgmmaGemm::new(planner, &matmul, layouts(planner, &matmul));
    gemm.sizes[2] = rows.div_ceil(segments);
    let schedule = gemm.choose(planner, BlockTile::all(1), |schedule| schedule.splits == 1);
    let mut kernel = KernelBuilder::new("hopper/segmented");
    kernel.field("table", &table);
    gemm.launch(planner, schedule, kernel, "");
}

/// Packs `rows` routed rows of a matrix into `tiles` of `unit` rows, and gives the copy as a batch of one.
fn pack(
    planner: &mut Planner,
    mut kernel: KernelBuilder,
    from: &View,
    element: DataType,
    [rows, unit, tiles]: [usize; 3],
) -> View {
    let (columns, padded) = (from.dims[1], from.dims[1].next_multiple_of(RUN));
    let to = planner.buffers.scratch(element, &[tiles * unit, padded], &[padded, 1]);
    kernel.constant("UNIT", unit).constant("CONTIGUOUS", columns == padded && planner.buffers.is_aligned(from, 1, RUN));
    kernel.field("from", from).field("to", &to).field("rows", rows).field("columns", columns);
    planner.launch(kernel, Grid::covering(tiles * unit * planner.target.warp(), 256), "segments packed");
    to.with_axes([(1, 0), (tiles * unit, padded), (columns, 1)])
}
