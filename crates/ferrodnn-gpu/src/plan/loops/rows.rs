//! Loops with reductions.

use ferrodnn_ir::{Binary, DataType, Loop, Op, Reduction, Scalar, Space, Store, packed_strides};

use super::teams::{RESIDENT_THREADS, Teams};
use super::{plan_space, vector_counts};
use crate::body::{Vectorized, define_passes};
use crate::kernel::{Divisor, Grid, Kernel};
use crate::plan::Planner;

pub(super) fn plan(planner: &mut Planner, rows: &Loop) {
    match Teams::new(planner, rows) {
        teams if teams.parts > 1 => plan_split(planner, rows, teams),
        teams if teams.is_resident => plan_whole(planner, &with_two_pass_variance(rows), teams),
        teams => plan_whole(planner, rows, teams),
    }
}

/// One launch for all passes, and one more if there are sums across rows.
fn plan_whole(planner: &mut Planner, rows: &Loop, teams: Teams) {
    let (mut kernel, mut grid) = describe(planner, "loop/rows", rows, teams);
    let summed: Vec<_> = rows.body.stores.iter().filter(|store| store.across_rows).collect();
    kernel.constant("RESIDENT", teams.is_resident).constant("SUMS_ACROSS", summed.len());
    let holding = if teams.is_resident { "held in registers" } else { "swept once per pass" };
    let method = format!("{} threads per row, vectors of {}, {holding}", teams.team, teams.vector);
    if summed.is_empty() {
        return planner.launch(kernel, grid, method);
    }

    let real = rows.body.precision().data_type();
    grid.blocks = grid.blocks.min(planner.target.multiprocessors * grid.blocks_per_sm);
    grid.shared_bytes = grid.shared_bytes.max(real.bytes(teams.threads * teams.vector));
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
        let terms = partial_sums.sliced(0, sum, 1, 1).reshaped(&total.dims).expect("scratch is packed");
        space.store(&total, space.load(&terms).sum());
    }
    plan_space(planner, space, rows.body.precision());
}

/// For each pass, a launch that sweeps parts of the rows and one that merges their results.
fn plan_split(planner: &mut Planner, rows: &Loop, teams: Teams) {
    let passes = rows.passes();
    let reducers = passes.iter().map(|pass| pass.reductions.len()).sum::<usize>().max(1);
    let dims = [reducers, (teams.parts + 1) * rows.rows() * reducer_bytes(rows)];
    let cells = planner.buffers.scratch(DataType::Uint8, &dims, &packed_strides(&dims));
    for (number, pass) in passes.iter().enumerate() {
        let is_last = number + 1 == passes.len();
        for merges in [false, true].into_iter().take(if pass.reductions.is_empty() { 1 } else { 2 }) {
            let own = if merges { Teams::merging(rows, teams.parts) } else { teams };
            let (mut kernel, mut grid) = describe(planner, "loop/split_rows", rows, own);
            kernel.constant("THIS_PASS", number).constant("MERGES", merges);
            kernel.constant("FINISHES_ROWS", is_last && (merges || pass.reductions.is_empty()));
            kernel.field("cells", &cells).field("parts", teams.parts).field("row_blocks", Divisor(grid.blocks));
            grid.blocks *= if merges { 1 } else { teams.parts };
            let sweeping = format!("rows in {} parts, vectors of {}", teams.parts, teams.vector);
            planner.launch(kernel, grid, if merges { "parts merged".into() } else { sweeping });
        }
    }
}

fn describe(planner: &Planner, template: &'static str, rows: &Loop, teams: Teams) -> (Kernel, Grid) {
    let last = rows.dims.len() - 1;
    let mut kernel = Kernel::new(template);
    kernel.constant("TEAM", teams.team).constant("ITEMS", teams.items);
    kernel.field("rows", teams.rows).field("row_vectors", teams.row_vectors);
    kernel.field("sizes", vector_counts(&rows.dims, teams.vector));
    define_passes(&mut kernel, rows, &Vectorized::new(&rows.body, last, teams.vector, &planner.buffers));
    let cells = if rows.reduced[last] { teams.threads / 32 } else { teams.threads * teams.vector };
    let grid = Grid {
        blocks: teams.row_blocks(),
        threads: teams.threads,
        blocks_per_sm: RESIDENT_THREADS / teams.threads,
        shared_bytes: if teams.team > 1 { cells * reducer_bytes(rows) } else { 0 },
    };
    (kernel, grid)
}

/// Room for any of the loop's reducers.
fn reducer_bytes(rows: &Loop) -> usize {
    let has_variance = rows.body.ops.iter().any(|op| matches!(op, Op::Reduce(Reduction::Variance, _)));
    if has_variance { rows.body.precision().data_type().bytes(4) } else { size_of::<i64>() }
}

/// A row in registers is swept twice for nothing, and plain sums are cheaper to merge than running variances.
fn with_two_pass_variance(rows: &Loop) -> Loop {
    let body = rows.body.rewritten(|body, op| {
        let Op::Reduce(Reduction::Variance, x) = op else { return body.push(op) };
        let count = body.constant(body.type_of(x), Scalar::Float(rows.row_len() as f64));
        let mean_of = |body: &mut ferrodnn_ir::Body, term| {
            let sum = body.push(Op::Reduce(Reduction::Sum, term));
            body.push(Op::Binary(Binary::Div, sum, count))
        };
        let mean = mean_of(body, x);
        let distance = body.push(Op::Binary(Binary::Sub, x, mean));
        let square = body.push(Op::Binary(Binary::Mul, distance, distance));
        mean_of(body, square)
    });
    Loop { body, ..rows.clone() }
}
