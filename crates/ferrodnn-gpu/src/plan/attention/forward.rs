//! The forward pass, which is split along the keys when queries are too few to fill the GPU.

use ferrodnn_ir::{Attention, AttentionPass, Sequence, packed_strides};

use super::goal::Goal;
use super::sequence::{HEAD, ROW, add_sequence, new_kernel};
use super::sweep::ScoreSweep;
use super::{dispatch, hopper, portable};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::plan::planner::Planner;

/// With fewer queries than this, the heads that share keys and values share a tile too.
const FEW_QUERIES: usize = 64;
/// The steps that a split must keep, to be worth its partial results.
const LEAST_STEPS: usize = 2;
/// The steps' worth that starting a job takes, and merging the splits.
const JOB_STEPS: usize = 1;
const MERGE_STEPS: usize = 2;
/// How many times the splits of a decoding step may fill the GPU.
const DECODING_WAVES: usize = 4;

pub(super) fn plan(planner: &mut Planner, attention: &Attention) {
    let AttentionPass::Forward { o, stats, max, sum_exp } = &attention.pass else {
        unreachable!("this is the forward pass")
    };
    let statistics = [stats, max, sum_exp].map(Option::as_ref);
    let (operands, dims) = (dispatch::prepare(planner, attention, None), &o.view.dims);
    let shares_both =
        |heads: &usize| [&operands.k, &operands.v].iter().all(|shared| operands.group(shared).is_multiple_of(*heads));
    let pack =
        if dims[ROW] < FEW_QUERIES { (1..=FEW_QUERIES.min(dims[HEAD])).rfind(shares_both).unwrap_or(1) } else { 1 };
    let pack = planner.settle("pack", pack, |known| (known == 1).then_some(1));
    let mut sweep = dispatch::choose(planner, attention, &operands, Goal::Output, pack);
    sweep.tile.splits = planner.settle_splits(splits(planner, &sweep), true);
    let (mut kernel, grid, method) = dispatch::describe(planner, &sweep);
    if sweep.tile.splits == 1 {
        add_results(planner, &mut kernel, o, statistics);
        return planner.launch(kernel, grid, method);
    }

    let parts = sweep.tile.splits * dims[0];
    let [part_o, part_max, part_sum_exp] = [dims[3], 1, 1].map(|width| {
        let dims = [parts, dims[HEAD], dims[ROW], width];
        planner.buffers.scratch(attention.precision.data_type(), &dims, &packed_strides(&dims))
    });
    let [o_parts, max_parts, sum_exp_parts] = [&part_o, &part_max, &part_sum_exp].map(Sequence::dense);
    add_results(planner, &mut kernel, &o_parts, [None, Some(&max_parts), Some(&sum_exp_parts)]);
    planner.launch(kernel, grid, method);

    let mut merge = new_kernel("attention/merge", attention);
    add_results(planner, &mut merge, o, statistics);
    merge.field("part_o", &part_o).field("part_max", &part_max).field("part_sum_exp", &part_sum_exp);
    merge.field("parts", parts).field("batches", dims[0]).field("elements", o.view.volume());
    merge.field("sizes", FieldValue::array(dims.iter().copied().map(Divisor)));
    planner.launch(merge, Grid::covering(o.view.volume(), 128), "parts merged");
}

fn add_results(
    planner: &Planner,
    kernel: &mut KernelBuilder,
    o: &Sequence,
    [stats, max, sum_exp]: [Option<&Sequence>; 3],
) {
    add_sequence(planner, kernel, "o", o);
    kernel.optional("stats", stats).optional("max", max).optional("sum_exp", sum_exp);
}

/// The count that leaves the busiest multiprocessor the fewest steps.
fn splits(planner: &Planner, sweep: &ScoreSweep) -> usize {
    let slots = planner.target.multiprocessors
        * if sweep.operands.is_for_hopper {
            hopper::BLOCKS_PER_SM
        } else {
            portable::blocks_per_sm(&planner.target, sweep)
        };
    let (jobs, steps) = (sweep.jobs(), sweep.lengths()[1].div_ceil(sweep.tile.step));
    let is_decoding = sweep.lengths()[0] < FEW_QUERIES;
    let most = if planner.is_frugal {
        1
    } else {
        (if is_decoding { DECODING_WAVES } else { 1 } * slots / jobs).min(steps / LEAST_STEPS)
    };
    let cost = |&splits: &usize| {
        (jobs * splits).div_ceil(slots) * (steps.div_ceil(splits) + JOB_STEPS)
            + if splits > 1 { MERGE_STEPS } else { 0 }
    };
    (1..=most).min_by_key(cost).unwrap_or(1)
}
