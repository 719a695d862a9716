//! Sorting and top-k: a merge sort by ranks, with a launch for each level.

use ferrodnn_ir::{DataType, Sort, View, packed_strides};

use super::planner::Planner;
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};

const THREADS: usize = 256;
/// The single keys that the first level compares with each other, and the runs that each later one merges.
const FIRST_FAN_IN: usize = 64;
const FAN_IN: usize = 8;

pub(super) fn plan(planner: &mut Planner, sort: &Sort) {
    plan_levels(planner, sort, None, None);
}

/// `sorted` gets the keys in their order. Negative integers have `wrap` added first.
pub(super) fn plan_levels(planner: &mut Planner, sort: &Sort, sorted: Option<&View>, mut wrap: Option<usize>) {
    let (rows, &[count]) = sort.keys.dims.split_at(sort.keys.dims.len() - 1) else { unreachable!("keys have an axis") };
    let wanted = sort.order.dims[rows.len()];
    let (mut keys, mut positions, mut run_length) = (sort.keys.clone(), None, 1);
    // Levels write to two places in turn.
    let lengths = std::iter::successors(Some(FIRST_FAN_IN), |length| Some(length * FAN_IN));
    let room = lengths.take_while(|&length| length < count).map(|length| count.div_ceil(length) * length.min(wanted));
    let dims = [rows, &[room.max().unwrap_or(0).min(count)]].concat();
    let mut spare = [None, None];

    for level in 0.. {
        let fan_in = if level == 0 { FIRST_FAN_IN } else { FAN_IN };
        let (runs, kept, next_length) = (count.div_ceil(run_length), run_length.min(wanted), run_length * fan_in);
        let is_last = next_length >= count;
        let mut scratch = |data_type| planner.buffers.scratch(data_type, &dims, &packed_strides(&dims));
        let (order, next_keys) = match is_last {
            true => (sort.order.clone(), sorted.cloned()),
            false => spare[level % 2]
                .get_or_insert_with(|| (scratch(DataType::Int64), Some(scratch(keys.data_type.widened()))))
                .clone(),
        };
        let slots = rows.iter().product::<usize>() * runs * kept;

        let mut kernel = KernelBuilder::new("ordered/sort");
        kernel.constant("FAN_IN", fan_in).constant("DESCENDING", sort.descending).constant("WRAPS", wrap.is_some());
        kernel.field("keys", &keys).optional("positions", positions.as_ref());
        kernel.field("order", &order).optional("sorted", next_keys.as_ref());
        kernel.field("slots", slots).field("sizes", FieldValue::array(sort.keys.dims.iter().copied().map(Divisor)));
        kernel.field("count", count).field("run_length", run_length).field("runs", Divisor(runs));
        kernel.field("kept", Divisor(kept)).field("next_kept", next_length.min(wanted));
        kernel.field("first_step", 1_usize << kept.ilog2()).field("wrap", wrap.take().unwrap_or(0));
        let method = format!("runs of {} keys sorted", next_length.min(count));
        planner.launch(kernel, Grid::covering(slots, THREADS), method);
        let (false, Some(next_keys)) = (is_last, next_keys) else { return };
        (keys, positions, run_length) = (next_keys, Some(order), next_length);
    }
}
