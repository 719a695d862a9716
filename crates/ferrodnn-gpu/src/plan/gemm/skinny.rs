//! GEMMs of a few rows, which stream their weights through `gemm/skinny.cu`.

use ferrodnn_ir::View;

use super::matmul::Gemm;
use crate::body::Vectorized;
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder, codec};
use crate::plan::planner::Planner;
use crate::target::WARP;

const WARPS: usize = 8;
const BLOCKS_PER_SM: usize = 2;
/// The columns of a block, the rows of one instruction, the elements of one load, and the K of a block's turn.
const COLUMNS: usize = 16;
const GROUP_ROWS: usize = 8;
const RUN: usize = 8;
const BLOCK_K: usize = WARPS * 64;
const MOST_ROWS: usize = 32;
/// The turns whose weights fill a thread's share of registers, for one accumulator.
const MOST_DEPTH: usize = 4;
/// K is not split between blocks, so past this they must be enough to draw the memory's bandwidth.
const LONG_K: usize = 8192;
/// What a multiprocessor's first-level cache holds.
const CACHED_BYTES: usize = 192 << 10;
/// What the first blocks ask of the second-level cache while the kernel before them drains.
const PREFETCHED_BYTES_PER_SM: usize = 128 << 10;

pub(in crate::plan) fn applies(planner: &Planner, matmul: &Gemm) -> bool {
    let ([rows, _, k], row, element) = (matmul.sizes(), matmul.batch_rank(), matmul.element(&planner.target));
    let streams = |view: &View, k_axis| view.data_type == element && planner.buffers.is_aligned(view, k_axis, RUN);
    let (blocks, multiprocessors) = (blocks(matmul), planner.target.multiprocessors);
    // wgmma is faster if its wider tiles fill the GPU too, or if the rows, which every block here reads, outgrow its cache.
    let has_better = planner.target.is_hopper()
        && (blocks > BLOCKS_PER_SM * multiprocessors || element.bytes(rows * k) > CACHED_BYTES);
    element.bits() == 16
        && rows <= MOST_ROWS
        && k.is_multiple_of(RUN)
        && streams(&matmul.a, row + 1)
        && matmul.b.iter().all(|b| streams(b, row))
        && (k <= LONG_K || 2 * blocks >= multiprocessors)
        && !has_better
}

fn blocks(matmul: &Gemm) -> usize {
    matmul.epilogue.dims[..matmul.batch_rank()].iter().product::<usize>() * matmul.sizes()[1].div_ceil(COLUMNS)
}

pub(in crate::plan) fn plan(planner: &mut Planner, matmul: &Gemm) {
    let (Gemm { a, b, epilogue }, [rows, columns, k]) = (matmul, matmul.sizes());
    let least_groups = rows.div_ceil(GROUP_ROWS).next_power_of_two();
    let row_groups = planner.settle("row groups", least_groups, |known| (known >= least_groups).then_some(known));
    let depth = planner.settle("depth", (MOST_DEPTH / b.len()).min(k.div_ceil(BLOCK_K)), Some);
    let (blocks, multiprocessors) = (blocks(matmul), planner.target.multiprocessors);
    let prefetching_blocks = blocks.min(BLOCKS_PER_SM * multiprocessors);
    let prefetched_k =
        PREFETCHED_BYTES_PER_SM * multiprocessors / a.data_type.bytes(prefetching_blocks * b.len() * COLUMNS);

    let mut kernel = KernelBuilder::new("gemm/skinny");
    kernel.alias("Element", codec(a.data_type)).constant("ACCUMULATORS", b.len());
    kernel.constant("ROW_GROUPS", row_groups).constant("DEPTH", depth);
    kernel.field("a", a).field("b", FieldValue::array(b)).field("rows", rows).field("columns", columns).field("k", k);
    kernel.field("sizes", FieldValue::array(epilogue.dims.iter().copied().map(Divisor)));
    kernel.field("column_tiles", Divisor(columns.div_ceil(COLUMNS)));
    kernel.field("prefetching_blocks", prefetching_blocks).field("prefetched_runs", k.min(prefetched_k) / RUN);
    Vectorized::new(&epilogue.body, matmul.batch_rank() + 1, 1, &planner.buffers).define_map(&mut kernel);
    let shared_bytes = size_of::<f32>() * WARPS * b.len() * row_groups * GROUP_ROWS * (COLUMNS + 4);
    let grid = Grid { blocks, threads: WARPS * WARP, blocks_per_sm: BLOCKS_PER_SM, shared_bytes };
    planner.launch(kernel, grid, format!("mma.sync on {} rows, with streamed weights", row_groups * GROUP_ROWS));
}
