//! GEMMs of a few rows, which stream their weights through `gemm/skinny.cu`.

use ferrodnn_ir::{Body, DataType, View};

use super::matmul::Gemm;
use super::weights::{define_weights, run};
use crate::body::Vectorized;
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder, codec};
use crate::plan::planner::Planner;
use crate::target::{ACCESS_BYTES, Mma, NARROW_WARP};

const WARPS: usize = 8;
const BLOCKS_PER_SM: usize = 2;
/// The columns of a block, the rows of one instruction, and the loads along a column that make a block's turn.
const COLUMNS: usize = 16;
const GROUP_ROWS: usize = 8;
const BLOCK_RUNS: usize = WARPS * 8;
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
    let streams =
        |view: &View, k_axis| k.is_multiple_of(run(view)) && planner.buffers.is_aligned(view, k_axis, run(view));
    let are_codes = matches!(matmul.b[0].data_type, DataType::Int4 | DataType::Int8 | DataType::Uint8);
    let (blocks, multiprocessors) = (blocks(matmul), planner.target.multiprocessors);
    // wgmma is faster if its wider tiles fill the GPU too, or if the rows, which every block here reads, outgrow its cache.
    let has_better = planner.target.is_hopper()
        && (blocks > BLOCKS_PER_SM * multiprocessors || element.bytes(rows * k) > CACHED_BYTES);
    planner.target.mma(element) == Some(Mma::Sync)
        && rows <= MOST_ROWS
        && matmul.a.data_type == element
        && streams(&matmul.a, row + 1)
        && matmul.b.iter().all(|b| streams(b, row))
        && (are_codes
            || (matmul.b[0].data_type == element && (k <= LONG_K || 2 * blocks >= multiprocessors) && !has_better))
}

fn blocks(matmul: &Gemm) -> usize {
    matmul.epilogue.dims[..matmul.batch_rank()].iter().product::<usize>() * matmul.sizes()[1].div_ceil(COLUMNS)
}

/// The right operand goes through a [decoding](super::weights::decoding) prologue, if it has one.
pub(in crate::plan) fn plan(planner: &mut Planner, matmul: &Gemm, prologue: Option<&Body>) {
    let (Gemm { a, b, epilogue }, [rows, columns, k]) = (matmul, matmul.sizes());
    let least_groups = rows.div_ceil(GROUP_ROWS).next_power_of_two();
    let row_groups = planner.settle("row groups", least_groups, |known| (known >= least_groups).then_some(known));
    let (runs, most_depth) = (k / run(&b[0]), MOST_DEPTH / (b.len() + usize::from(prologue.is_some())));
    let depth = planner.settle("depth", most_depth.min(runs.div_ceil(BLOCK_RUNS)), Some);
    let (blocks, multiprocessors) = (blocks(matmul), planner.target.multiprocessors);
    let prefetching_blocks = blocks.min(BLOCKS_PER_SM * multiprocessors);
    let prefetched_runs =
        PREFETCHED_BYTES_PER_SM * multiprocessors / (ACCESS_BYTES * prefetching_blocks * b.len() * COLUMNS);

    let mut kernel = KernelBuilder::new("gemm/skinny");
    kernel.alias("Element", codec(a.data_type)).constant("ACCUMULATORS", b.len());
    kernel.constant("ROW_GROUPS", row_groups).constant("DEPTH", depth);
    kernel.field("a", a).field("b", FieldValue::array(b)).field("rows", rows).field("columns", columns).field("k", k);
    kernel.field("sizes", FieldValue::array(epilogue.dims.iter().copied().map(Divisor)));
    kernel.field("column_tiles", Divisor(columns.div_ceil(COLUMNS)));
    kernel.field("prefetching_blocks", prefetching_blocks).field("prefetched_runs", runs.min(prefetched_runs));
    Vectorized::new(&epilogue.body, matmul.batch_rank() + 1, 1, &planner.buffers).define_map(&mut kernel);
    define_weights(planner, &mut kernel, matmul, prologue);
    let shared_bytes = size_of::<f32>() * WARPS * b.len() * row_groups * GROUP_ROWS * (COLUMNS + 4);
    let grid = Grid { blocks, threads: WARPS * NARROW_WARP, blocks_per_sm: BLOCKS_PER_SM, shared_bytes };
    let kind = if b[0].data_type == a.data_type { "" } else { "quantized " };
    planner.launch(kernel, grid, format!("mma.sync on {} rows, with streamed {kind}weights", row_groups * GROUP_ROWS));
}
