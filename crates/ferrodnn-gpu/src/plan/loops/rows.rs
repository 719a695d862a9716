//! Loops with reductions.

use ferrodnn_ir::{DataType, Loop, Space, Store, packed_strides};

use super::map::vector_counts;
use super::thread_groups::{RESIDENT_THREADS, ThreadGroups};
use crate::body::{Vectorized, define_passes};
use crate::kernel::{Divisor, Grid, KernelBuilder};
use crate::plan::planner::Planner;

/// Gives what is left to plan: the totals of the sums across rows, if there are any.
pub(super) fn plan(planner: &mut Planner, rows: &Loop) -> Option<Space> {
    let best = ThreadGroups::new(planner, rows);
    match planner.settle("thread groups", best, |known| best.like(known, rows)) {
        groups if groups.parts > 1 => {
            plan_split(planner, rows, groups);
            None
        }
        // A row in registers is swept twice for nothing, and plain sums are cheaper to merge than running variances.
        groups if groups.is_resident => plan_whole(planner, &rows.with_two_pass_variance(), groups),
        groups => plan_whole(planner, rows, groups),
    }
}

/// One launch for all passes.
fn plan_whole(planner: &mut Planner, rows: &Loop, groups: ThreadGroups) -> Option<Space> {
    let (mut kernel, mut grid) = describe(planner, "loop/rows", rows, groups);
    let summed: Vec<_> = rows.body.stores.iter().filter(|store| store.across_rows).collect();
    kernel.constant("RESIDENT", groups.is_resident).constant("SUMS_ACROSS", summed.len());
    let holding = if groups.is_resident { "held in registers" } else { "swept once per pass" };
    let method = format!("{} threads per row, vectors of {}, {holding}", groups.group_threads, groups.vector);
    if summed.is_empty() {
        planner.launch(kernel, grid, method);
        return None;
    }

    let real = rows.body.precision().data_type();
    grid.blocks = grid.blocks.min(planner.target.multiprocessors * grid.blocks_per_sm);
    grid.shared_bytes = grid.shared_bytes.max(real.bytes(groups.threads * groups.vector));
    let dims = [summed.len(), grid.blocks, rows.row_len()];
    let partial_sums = planner.buffers.scratch(real, &dims, &packed_strides(&dims));
    kernel.field("partial_sums", &partial_sums);
    planner.launch(kernel, grid, method);
    let total_of = |store: &Store| {
        let in_row = store.view.axes().zip(&rows.reduced).filter(|(_, reduced)| **reduced).map(|(axis, _)| axis);
        store.view.with_axes([(grid.blocks, 0)].into_iter().chain(in_row))
    };
    let space = Space::reducing(&total_of(summed[0]).dims, [0]);
    for (sum, total) in summed.into_iter().map(total_of).enumerate() {
        let parts = partial_sums.sliced(0, sum, 1, 1).reshaped(&total.dims).expect("scratch is packed");
        space.store(&total, space.load(&parts).sum());
    }
    Some(space)
}

/// For each pass, a launch that sweeps parts of the rows and one that merges their results.
fn plan_split(planner: &mut Planner, rows: &Loop, groups: ThreadGroups) {
    let passes = rows.passes();
    let reducers = passes.iter().map(|pass| pass.reductions.len()).sum::<usize>().max(1);
    let dims = [reducers, (groups.parts + 1) * rows.rows() * reducer_bytes(rows)];
    let cells = planner.buffers.scratch(DataType::Uint8, &dims, &packed_strides(&dims));
    // A sweep has no registers to spare, so the last merge makes the rows' own stores.
    let last_merge = passes.iter().rposition(|pass| !pass.reductions.is_empty());
    for (number, pass) in passes.iter().enumerate() {
        for merges in [false, true].into_iter().take(if pass.reductions.is_empty() { 1 } else { 2 }) {
            let own = if merges { ThreadGroups::merging(planner, rows, groups.parts) } else { groups };
            let (mut kernel, mut grid) = describe(planner, "loop/split_rows", rows, own);
            kernel.constant("THIS_PASS", number).constant("MERGES", merges);
            kernel.constant("FINISHES_ROWS", last_merge.is_none_or(|last| merges && number == last));
            kernel.field("cells", &cells).field("parts", groups.parts).field("row_blocks", Divisor(grid.blocks));
            grid.blocks *= if merges { 1 } else { groups.parts };
            let sweeping = format!("rows in {} parts, vectors of {}", groups.parts, groups.vector);
            planner.launch(kernel, grid, if merges { "parts merged".into() } else { sweeping });
        }
    }
}

fn describe(planner: &Planner, template: &'static str, rows: &Loop, groups: ThreadGroups) -> (KernelBuilder, Grid) {
    let last = rows.dims.len() - 1;
    let mut kernel = KernelBuilder::new(template);
    kernel.constant("GROUP_THREADS", groups.group_threads).constant("ITEMS", groups.items);
    kernel.field("rows", groups.rows).field("row_vectors", groups.row_vectors);
    kernel.field("sizes", vector_counts(&rows.dims, groups.vector));
    define_passes(&mut kernel, rows, &Vectorized::new(&rows.body, last, groups.vector, &planner.buffers));
    let cells =
        if rows.reduced[last] { groups.threads / planner.target.warp() } else { groups.threads * groups.vector };
    let grid = Grid {
        blocks: groups.row_blocks(),
        threads: groups.threads,
        blocks_per_sm: RESIDENT_THREADS / groups.threads,
        shared_bytes: if groups.group_threads > 1 { cells * reducer_bytes(rows) } else { 0 },
    };
    (kernel, grid)
}

/// Room for any of the loop's reducers.
fn reducer_bytes(rows: &Loop) -> usize {
    if rows.has_variance() { rows.body.precision().data_type().bytes(4) } else { size_of::<i64>() }
}
