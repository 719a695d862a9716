//! The backward pass: a sweep for the queries' gradient and one for the keys' and values', so that no sum is shared.
//! Where sums may be unordered, Hopper needs only the second.

use ferrodnn_ir::{Attention, AttentionPass, Sequence, View, packed_strides};

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::{COLUMN, HEAD, ROW, add_sequence, new_kernel};
use super::sweep::ScoreSweep;
use super::{dispatch, hopper};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::plan::loops;
use crate::plan::planner::Planner;

/// Queries are padded to a multiple of every tile and step.
const QUERY_UNIT: usize = 128;

pub(super) fn plan(planner: &mut Planner, attention: &Attention) {
    let AttentionPass::Backward { o, d_o, stats, dq, dk, dv, d_mask } = &attention.pass else {
        unreachable!("this is the backward pass")
    };
    let operands = dispatch::prepare(planner, attention, Some(d_o));
    let shares_heads = dk.view.dims[HEAD] == dv.view.dims[HEAD];
    let sums_both = shares_heads && (!operands.is_for_hopper || hopper::holds_both_gradients(&operands));
    let may_share = planner.preferences.allow_unordered_sums && !planner.is_frugal;
    let dq_sums = (may_share && sums_both && operands.is_for_hopper)
        .then(|| per_query(planner, attention, hopper::padded_widths(&operands)[0]));
    let pairs = plan_pairs(planner, attention, [o, d_o, stats], dq_sums.as_ref());
    let goals: &[_] = match sums_both {
        _ if dq_sums.is_some() => &[(Goal::AllGradients, Some(dk), Some(dv))],
        true => &[(Goal::Dq, Some(dq), None), (Goal::DkAndDv, Some(dk), Some(dv))],
        false => &[(Goal::Dq, Some(dq), None), (Goal::Dk, Some(dk), None), (Goal::Dv, None, Some(dv))],
    };
    let portable = AttentionOperands { is_for_hopper: false, ..operands.clone() };
    for &(goal, first, second) in goals {
        // Hopper's kernels keep one head of both keys and values for a whole job.
        let operands = if goal.owns_keys() && !shares_heads { &portable } else { &operands };
        let sweep = dispatch::choose(planner, attention, operands, goal, 1);
        let (mut kernel, grid, method) = dispatch::describe(planner, &sweep);
        add_gradients(planner, &mut kernel, &pairs, [first, second]);
        add_dq_sums(&mut kernel, dq_sums.as_ref());
        planner.launch(kernel, grid, method);
    }
    if dq_sums.is_some() {
        planner.step.has_unordered_sums = true;
        let sweep = dispatch::choose(planner, attention, &portable, Goal::RoundedDq, 1);
        let (mut kernel, grid, _) = dispatch::describe(planner, &sweep);
        add_gradients(planner, &mut kernel, &pairs, [Some(dq), None]);
        add_dq_sums(&mut kernel, dq_sums.as_ref());
        planner.launch(kernel, Grid { shared_bytes: 0, ..grid }, "rounding dq");
    }
    if let Some(d_mask) = d_mask {
        let sweep = dispatch::choose(planner, attention, &portable, Goal::DMask, 1);
        plan_mask_gradient(planner, sweep, &pairs, dq, d_mask);
    }
}

/// A scratch tensor of `[B, H, padded queries, columns]`.
fn per_query(planner: &mut Planner, attention: &Attention, columns: usize) -> View {
    let q = &attention.q.view.dims;
    let dims = [q[0], q[HEAD], q[ROW].next_multiple_of(QUERY_UNIT), columns];
    planner.buffers.scratch(attention.precision.data_type(), &dims, &packed_strides(&dims))
}

/// Plans `attention/delta.cu`, which also clears the sums, and gives its result.
fn plan_pairs(
    planner: &mut Planner,
    attention: &Attention,
    [o, d_o, stats]: [&Sequence; 3],
    dq_sums: Option<&View>,
) -> View {
    const THREADS_PER_ROW: usize = 8;
    let pairs = per_query(planner, attention, 2);
    let mut kernel = new_kernel("attention/delta", attention);
    add_dq_sums(&mut kernel, dq_sums);
    add_sequence(planner, &mut kernel, "o", o);
    add_sequence(planner, &mut kernel, "d_o", d_o);
    kernel.field("forward_stats", stats).field("pairs", &pairs).field("heads", Divisor(pairs.dims[HEAD]));
    kernel.field("padded_queries", Divisor(pairs.dims[ROW]));
    planner.launch(kernel, Grid::covering(pairs.volume() / 2 * THREADS_PER_ROW, 256), "the rows' dot products");
    pairs
}

fn add_dq_sums(kernel: &mut KernelBuilder, sums: Option<&View>) {
    kernel.optional("dq_sums", sums).optional("dq_columns", sums.map(|sums| sums.dims[COLUMN]));
}

fn add_gradients(planner: &Planner, kernel: &mut KernelBuilder, pairs: &View, gradients: [Option<&Sequence>; 2]) {
    kernel.field("pairs", pairs).field("padded_queries", pairs.dims[ROW]);
    for (name, gradient) in ["first", "second"].into_iter().zip(gradients) {
        kernel.constant(&format!("WANTS_{}", name.to_uppercase()), gradient.is_some());
        match gradient {
            Some(sequence) => add_sequence(planner, kernel, &format!("d_{name}"), sequence),
            None => drop(kernel.constant(&format!("D_{}_CONTIGUOUS", name.to_uppercase()), false)),
        }
    }
}

/// Along queries or keys on which the mask repeats, the kernel leaves one tile's worth to be added up afterwards.
fn plan_mask_gradient(planner: &mut Planner, sweep: ScoreSweep, pairs: &View, dq: &Sequence, d_mask: &View) {
    let units = [1, 1, sweep.tile.rows, sweep.tile.step];
    let repeats = |axis: usize| d_mask.strides[axis] == 0;
    let tiles = |axis: usize| d_mask.dims[axis].div_ceil(units[axis]);
    let distinct = [0, 1, 2, 3].map(|axis| if repeats(axis) { 1 } else { tiles(axis) });
    let repeated = [0, 1, 2, 3].map(|axis| tiles(axis) / distinct[axis]);
    let dims =
        [0, 1, 2, 3].map(|axis| if repeats(axis) { units[axis].min(d_mask.dims[axis]) } else { d_mask.dims[axis] });
    let total = View { dims: dims.to_vec(), ..d_mask.clone() };
    let needs_sum = total.distinct() < total.volume();
    let written = match needs_sum {
        true => planner.buffers.scratch(pairs.data_type, &dims, &packed_strides(&dims)),
        false => total.clone(),
    };

    let (mut kernel, grid, method) = dispatch::describe(planner, &sweep);
    add_gradients(planner, &mut kernel, pairs, [Some(dq), None]);
    kernel.field("d_mask", &written).field("d_mask_sizes", FieldValue::array([dims[2], dims[3]]));
    kernel
        .field("distinct", FieldValue::array(distinct.map(Divisor)))
        .field("repeats", FieldValue::array(repeated.map(Divisor)));
    kernel.field("repeat_count", repeated.iter().product::<usize>());
    planner.launch(kernel, Grid { blocks: distinct.iter().product(), ..grid }, method);
    if needs_sum {
        loops::plan_sum(planner, &written, &total);
    }
}
