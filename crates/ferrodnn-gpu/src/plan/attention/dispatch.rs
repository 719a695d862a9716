//! Gives a sweep to Hopper's kernels or to the portable ones.

use ferrodnn_ir::{Attention, Sequence};

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::scores::define_scores;
use super::sequence::{COLUMN, HEAD, new_kernel};
use super::sweep::{Family, ScoreSweep, ScoreTile};
use super::{hopper, portable};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder, codec};
use crate::plan::planner::Planner;

/// The operands, which are copied first where Hopper's kernels need that.
pub(super) fn prepare(planner: &mut Planner, attention: &Attention, d_o: Option<&Sequence>) -> AttentionOperands {
    let mut operands = AttentionOperands::new(&planner.target, attention, d_o);
    hopper::prepare(planner, &mut operands);
    operands
}

/// The sweep with the best tile.
pub(super) fn choose<'a>(
    planner: &mut Planner,
    attention: &'a Attention,
    operands: &'a AttentionOperands,
    goal: Goal,
    pack: usize,
) -> ScoreSweep<'a> {
    let tiles = if operands.is_for_hopper {
        hopper::tiles(operands, goal)
    } else {
        portable::tiles(&planner.target, operands, goal)
    };
    let sweeps = tiles.into_iter().filter(|tile| tile.rows >= pack).map(|tile| ScoreSweep {
        attention,
        operands,
        goal,
        tile: ScoreTile { pack, ..tile },
    });
    let multiprocessors = planner.target.multiprocessors;
    planner.choose(sweeps, |sweep| hopper::cost(sweep, multiprocessors))
}

/// A kernel that needs only its results added, its grid, and its description.
pub(super) fn describe(planner: &Planner, sweep: &ScoreSweep) -> (KernelBuilder, Grid, String) {
    let (ScoreSweep { attention, operands, goal, tile }, dims) = (sweep, &sweep.attention.q.view.dims);
    let template = match (tile.family, goal) {
        (_, Goal::RoundedDq) => "attention/finish_dq",
        (_, Goal::DMask) => "attention/mask_gradient",
        (Family::Hopper, Goal::Output) => "hopper/attention_forward",
        (Family::Hopper, _) => "hopper/attention_backward",
        (Family::Pipelined, Goal::Output) => "attention/mma_forward",
        (Family::Pipelined, _) => "attention/mma_backward",
        (Family::General, Goal::Output) => "attention/forward",
        (Family::General, _) => "attention/backward",
    };
    let mut kernel = new_kernel(template, attention);
    kernel.alias("Element", codec(operands.element)).constant("OWNS_KEYS", goal.owns_keys());
    kernel
        .constant("ROWS", tile.rows)
        .constant("STEP", tile.step)
        .constant("WIDTH", tile.width)
        .constant("PACK", tile.pack);
    kernel
        .field("batches", dims[0])
        .field("heads", dims[HEAD])
        .field("keys", attention.keys)
        .field("head_dim", dims[COLUMN]);
    for (name, side) in ["own_groups", "stream_groups"].into_iter().zip(operands.sides(*goal)) {
        kernel.field(name, FieldValue::array(side.iter().map(|sequence| Divisor(operands.group(sequence)))));
    }
    define_scores(planner, &mut kernel, sweep);
    let units = sweep.define_jobs(&mut kernel, planner.target.multiprocessors);

    let (grid, unit) = match operands.is_for_hopper {
        true => (hopper::define(planner, &mut kernel, sweep, units), "wgmma"),
        false => (portable::define(planner, &mut kernel, sweep), planner.target.multiplier(operands.element)),
    };
    let packing = if tile.pack > 1 { format!(", {} heads to a tile", tile.pack) } else { String::new() };
    let splitting = if tile.splits > 1 { format!(", the keys in {} parts", tile.splits) } else { String::new() };
    let result = goal.result();
    (kernel, grid, format!("{result} by {unit} on {}x{} tiles{packing}{splitting}", tile.rows, tile.step))
}
