//! What each pass of a loop with reductions computes, and what it keeps for later ones.

use ferrodnn_ir::{Binary, Loop, Op, Pass, Reduction, Unary, ValueId};

use super::rows::RowTiling;
use super::views;
use crate::evaluator::{Output, Pace, Port, Task};
use crate::planner::Planner;
use crate::reduction::{PassTasks, Reductions};
use crate::scalar::Shape;

/// Writing a value down and reading it again pays if computing it takes this many instructions.
const WORTH_KEEPING: usize = 5;

/// The ports of their tasks are those of the reductions, then the kept values, then the sums across rows.
pub(super) struct Passes {
    passes: Vec<Pass>,
    pub reductions: Reductions,
    /// The values that are kept for a whole block, each with the pass that computes it.
    pub kept: Vec<(ValueId, usize)>,
}

impl Passes {
    pub fn new(kernel: &Loop, tiling: &RowTiling) -> Self {
        let passes = kernel.passes();
        let kept = if tiling.fits_cache {
            worth_keeping(kernel, &passes, tiling.axes.cols.last().copied())
        } else {
            Vec::new()
        };
        Self { passes, reductions: Reductions::new(&kernel.body, tiling.shape, 0), kept }
    }

    pub fn tasks<'a>(&'a self, kernel: &'a Loop, tiling: &'a RowTiling) -> impl Iterator<Item = PassTasks<'a>> {
        let (first_kept, across) =
            (self.reductions.end_port(), Shape { by_row: tiling.shape.by_col, by_col: tiling.shape.by_row });
        let kept = self.kept.iter().zip(first_kept..).map(|(&(value, pass), port)| (pass, value, Port::full(port)));
        let sums_across = kernel.body.stores.iter().filter(|store| store.across_rows);
        self.passes.iter().enumerate().map(move |(number, pass)| {
            // The next block is fetched while this one is worked on in cache.
            let pace = match (tiling.fits_cache, tiling.shape.by_row) {
                (true, true) => Pace::Memory { lead: tiling.blocks.size * tiling.parts.len },
                (true, false) if number > 0 => Pace::Memory { lead: 0 },
                _ => Pace::STREAMING,
            };
            let mut task =
                Task { widest: tiling.widest, ..Task::new(&kernel.dims, &tiling.axes, &self.reductions.body, pace) };
            for store in &pass.stores {
                task.outputs.push(match sums_across.clone().position(|own| own == store) {
                    Some(at) => {
                        let number = first_kept + self.kept.len() + at;
                        Output::Reduce(store.value, Reduction::Sum, Port { number, shape: across })
                    }
                    None => Output::Store(store.clone()),
                });
            }
            for (first, value, port) in kept.clone() {
                task.outputs.extend((first == number).then_some(Output::Copy(value, port)));
                task.given.extend((first < number).then_some((value, port)));
            }
            self.reductions.pass(task, &pass.reductions)
        })
    }
}

/// The cycles of all the passes, on one thread.
pub(super) fn cycles(planner: &Planner, kernel: &Loop, tiling: &RowTiling) -> f64 {
    let passes = Passes::new(kernel, tiling);
    let (rows, cols) = tiling.rectangle(0..tiling.blocks.size, 0..tiling.parts.size);
    let computing: f64 = passes.tasks(kernel, tiling).map(|pass| pass.cycles(planner, [rows.len(), cols.len()])).sum();
    let reading = |pass| {
        let needed = needs(kernel, pass, |_| false);
        planner.moving(kernel.body.ops.iter().zip(needed).filter(|(_, needed)| *needed).filter_map(|(op, _)| op.view()))
    };
    let moving = match tiling.fits_cache {
        true => planner.moving(views(kernel)),
        false => {
            passes.passes.iter().map(reading).sum::<f64>()
                + planner.moving(kernel.body.stores.iter().map(|store| &store.view))
        }
    };
    computing + moving
}

/// The values that a pass computes or reads, when it has those that are `kept`.
fn needs(kernel: &Loop, pass: &Pass, kept: impl Fn(ValueId) -> bool) -> Vec<bool> {
    let ops = &kernel.body.ops;
    let terms = pass.reductions.iter().flat_map(|&value| ops[value].operands());
    let roots = terms.chain(pass.stores.iter().map(|store| store.value));
    kernel.body.needs(roots, |value| matches!(ops[value], Op::Reduce(..)) || kept(value))
}

/// The values that a later pass would have to compute again at some cost, each with the pass that does so first.
fn worth_keeping(kernel: &Loop, passes: &[Pass], col_axis: Option<usize>) -> Vec<(ValueId, usize)> {
    let (ops, varies) = (&kernel.body.ops, kernel.varies_in_row());
    let weight = |op: &Op| match op {
        Op::Unary(Unary::Not | Unary::Neg | Unary::Abs | Unary::Ceil | Unary::Floor | Unary::Round, _) => 1,
        Op::Binary(Binary::Rem | Binary::Pow, ..) | Op::Gather { .. } => WORTH_KEEPING,
        Op::Unary(..) | Op::Binary(Binary::Div, ..) | Op::Uniform(..) | Op::LoadBlock(..) => WORTH_KEEPING,
        Op::Load(view) if view.data_type.bits() <= 8 || col_axis.is_some_and(|axis| view.strides[axis] > 1) => {
            WORTH_KEEPING
        }
        _ => 1,
    };
    let mut first_pass = vec![None; ops.len()];
    let mut kept: Vec<(ValueId, usize)> = Vec::new();
    for (number, pass) in passes.iter().enumerate() {
        let is_costly = |value: ValueId| {
            let made_of =
                kernel.body.needs([value], |x| !varies[x] || kept.iter().any(|(own, _)| *own == x && x != value));
            (0..=value).filter(|&x| made_of[x] && varies[x]).map(|x| weight(&ops[x])).sum::<usize>() >= WORTH_KEEPING
        };
        // Of the values that earlier passes have, only the last ones matter.
        let needed = needs(kernel, pass, |value| first_pass[value].is_some());
        let known = (0..ops.len())
            .filter(|&value| needed[value] && varies[value])
            .filter_map(|value| Some((value, first_pass[value]?)));
        let new = Vec::from_iter(known.filter(|own| !kept.contains(own) && is_costly(own.0)));
        kept.extend(new);
        (0..ops.len()).filter(|&value| needed[value]).for_each(|value| _ = first_pass[value].get_or_insert(number));
    }
    kept
}
