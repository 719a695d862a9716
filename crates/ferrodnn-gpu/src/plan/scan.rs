//! Prefix sums.

use std::cmp::Reverse;

use ferrodnn_ir::{Scan, View, dense_strides};

use super::planner::Planner;
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};

const THREADS: usize = 128;
/// The loads that a thread has in flight.
const ITEMS: usize = 8;
/// The threads that keep one multiprocessor busy.
const BUSY_THREADS: usize = 1024;
/// The batches of loads in the shortest part. A row is split only if it has several such parts.
const LEAST_BATCHES: usize = 2;
const LEAST_PARTS: usize = 4;

pub(super) fn plan(planner: &mut Planner, Scan { input, output }: &Scan) {
    let last = input.dims.len() - 1;
    let mut order = Vec::from_iter(0..last);
    order.sort_by_key(|&axis| Reverse(output.strides[axis]));
    order.push(last);
    let (input, output) = (input.permuted(&order), output.permuted(&order));
    let (count, rows) = (input.dims[last], input.volume() / input.dims[last]);
    let warp = planner.target.warp();
    // Neighbouring threads take neighbouring elements: of one row, or of several.
    let group_threads = if count >= warp / 2 && (output.strides[last] == 1 || rows < warp / 4) { warp } else { 1 };
    let batch = ITEMS * group_threads;
    let wanted = planner.target.multiprocessors * BUSY_THREADS / (rows * group_threads);
    let parts = wanted.min(count / (LEAST_BATCHES * batch));
    let part_length =
        count.div_ceil(if parts < LEAST_PARTS || planner.is_frugal { 1 } else { parts }).next_multiple_of(batch);
    let parts = count.div_ceil(part_length);

    let launch = |planner: &mut Planner, output: &View, carries: Option<&View>, only_totals: bool| {
        let (mut kernel, threads) = (KernelBuilder::new("ordered/scan"), rows * parts * group_threads);
        kernel.constant("GROUP_THREADS", group_threads).constant("ITEMS", ITEMS).constant("ONLY_TOTALS", only_totals);
        kernel.field("input", &input).field("output", output).optional("carries", carries);
        kernel.field("sizes", FieldValue::array(input.dims.iter().copied().map(Divisor)));
        kernel.field("threads", threads).field("count", count).field("part_length", part_length);
        let what = if only_totals { "totals" } else { "running sums" };
        planner.launch(
            kernel,
            Grid::covering(threads, THREADS),
            format!("{what} of {parts} parts, {group_threads} threads each"),
        );
    };
    if parts == 1 {
        return launch(planner, &output, None, false);
    }
    let dims = [&input.dims[..last], &[parts]].concat();
    let [totals, carries] =
        [(); 2].map(|()| planner.buffers.scratch(input.data_type, &dims, &dense_strides(&dims, &output.strides)));
    launch(planner, &totals, None, true);
    plan(planner, &Scan { input: totals, output: carries.clone() });
    launch(planner, &output, Some(&carries), false);
}
