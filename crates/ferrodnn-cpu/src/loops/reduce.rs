//! Loops with reductions.
//!
//! A block is a few of the loop's rows. Where there are enough blocks, a thread takes one through all the passes while it
//! is in cache. Otherwise, and where rows are too long to sum accurately in one go, each pass is split along the rows, and
//! the threads meet after it.

use std::ops::Range;

use ferrodnn_ir::{Binary, Loop, Op, Pass, Reduction, Unary, ValueId};

use super::POINTS_PER_JOB;
use super::across::Across;
use super::state::State;
use crate::evaluator::{Axes, Evaluator, Given, Output, Pace, Shape, Task};
use crate::kernels::Along;
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::Tile;
use crate::tiling::Tiling;

/// The points in a block of short rows.
const POINTS_PER_BLOCK: usize = 16384;
/// The rows in a block, when they lie down the columns of tiles.
const COLUMNS_PER_BLOCK: usize = 256;
/// The most tiles that are added to one sum in the precision of the cells.
const TILES_PER_SUM: usize = 256;

/// The ports of its evaluators are the states of the reductions, then the kept values, then the sums across rows.
struct Reduce<E: 'static> {
    /// How a row of the loop lies in the tiles.
    along: Along,
    blocks: Tiling,
    /// The blocks of each job, when rows are whole.
    jobs: Tiling,
    splits: Tiling,
    states: Vec<State>,
    /// Each with the numbers of the states that it makes.
    passes: Vec<(Evaluator<E>, Vec<usize>)>,
    row_stores: Option<Evaluator<E>>,
    /// Two rows for each state; with splits, that for each block and each of its parts, and one more for their total.
    state_cells: Region<E>,
    /// Costly values that a later pass needs again, each for a whole block.
    kept: Vec<Region<E>>,
    across: Vec<Across<E>>,
}

pub(super) fn plan<E: Cell>(planner: &mut Planner, kernel: &Loop, threads: usize) {
    let Loop { dims, reduced, body } = kernel;
    let (within, between): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(|&axis| reduced[axis]);
    let (rows, len) = (kernel.rows(), kernel.row_len());
    let sums_across: Vec<_> = body.stores.iter().filter(|store| store.across_rows).collect();

    // The innermost axis goes on the lanes, unless it is too short for that and the other direction is not.
    let innermost = |axes: &[usize]| axes.last().map_or(1, |&axis| dims[axis]);
    let is_poor = |axes: &[usize], other: &[usize]| innermost(axes) < 8 && innermost(other) >= 16;
    let lies_flat = if reduced[dims.len() - 1] { !is_poor(&within, &between) } else { is_poor(&between, &within) };
    let (along, axes, blocks, terms_per_tile) = if lies_flat {
        let blocks = Tiling::even(rows, POINTS_PER_BLOCK / len, 1);
        (Along::Rows, Axes::new([], between, within.clone()), blocks, innermost(&within).min(2048))
    } else {
        let blocks = Tiling::even(rows, COLUMNS_PER_BLOCK, 16);
        (Along::Columns, Axes::new([], within.clone(), between), blocks, innermost(&within).min(8))
    };
    let is_short_of_work = threads > 1 && blocks.count() < 4 * threads;
    let for_threads = if is_short_of_work {
        (16 * threads).div_ceil(blocks.count()).min(len * blocks.size / POINTS_PER_BLOCK)
    } else {
        1
    };
    let parts = if sums_across.is_empty() { for_threads.max(len.div_ceil(TILES_PER_SUM * terms_per_tile)) } else { 1 };
    let splits = Tiling::in_parts(len, parts, 16);
    let per_job = if sums_across.is_empty() { POINTS_PER_JOB / (len * blocks.size) } else { TILES_PER_SUM };
    let jobs = Tiling::even(blocks.count(), per_job.min(blocks.count().div_ceil(4 * threads)), 1);

    let reductions = body.ops.iter().enumerate().filter_map(|(value, op)| match *op {
        Op::Reduce(reduction, term) => Some((value, term, reduction)),
        _ => None,
    });
    let reductions: Vec<_> = reductions.collect();
    let passes = kernel.passes();
    let fits_cache = splits.count() == 1 && blocks.size * len * size_of::<E>() <= planner.cache / 4;
    let kept = if fits_cache { worth_keeping(kernel, &passes) } else { Vec::new() };

    let results =
        reductions.iter().enumerate().map(|(port, &(value, ..))| Given { value, port, shape: Shape::of_fold(along) });
    let mut given: Vec<Given> = results.collect();
    let evaluator = |planner: &mut Planner, given: &[Given], outputs, pace| {
        let evaluator = Evaluator::new(planner, Task { dims, body, given: given.to_vec(), outputs, pace }, &axes);
        if lies_flat { evaluator } else { evaluator.at_most_wide(COLUMNS_PER_BLOCK) }
    };
    let mut planned = Vec::new();
    for (number, pass) in passes.iter().enumerate() {
        let made: Vec<usize> =
            (0..reductions.len()).filter(|&port| pass.reductions.contains(&reductions[port].0)).collect();
        let folds = made.iter().map(|&port| Output::Fold {
            value: reductions[port].1,
            port,
            reduction: reductions[port].2,
            along,
        });
        let stores = pass.stores.iter().map(|store| match sums_across.iter().position(|&own| own == store) {
            Some(at) => Output::Fold {
                value: store.value,
                port: reductions.len() + kept.len() + at,
                reduction: Reduction::Sum,
                along: along.other(),
            },
            None => Output::Store(store.clone()),
        });
        let keeps = kept.iter().zip(reductions.len()..).filter(|((_, first), _)| *first == number);
        let outputs = folds.chain(stores).chain(keeps.clone().map(|(&(value, _), port)| Output::Port { value, port }));
        // The next block is fetched while this one is worked on in cache.
        let pace = match number {
            1 if fits_cache && lies_flat => Pace::Memory { lead: blocks.size * len },
            1.. if fits_cache => Pace::Memory { lead: 0 },
            _ => Pace::STREAMING,
        };
        planned.push((evaluator(planner, &given, outputs.collect(), pace), made));
        given.extend(keeps.map(|(&(value, _), port)| Given { value, port, shape: Shape::FULL }));
    }
    let row_stores: Vec<_> = kernel.row_stores().cloned().map(Output::Store).collect();

    let state_cells = reductions.len() * 2 * blocks.size;
    let step = Reduce::<E> {
        along,
        blocks,
        jobs,
        splits,
        states: reductions
            .iter()
            .map(|&(value, _, reduction)| State { reduction, result: body.type_of(value) })
            .collect(),
        passes: planned,
        row_stores: (!row_stores.is_empty()).then(|| evaluator(planner, &given, row_stores, Pace::Arithmetic)),
        state_cells: match splits.count() {
            1 => planner.scratch.local(state_cells),
            parts => planner.scratch.shared(state_cells * blocks.count() * (parts + 1)),
        },
        kept: kept.iter().map(|_| planner.scratch.local(blocks.size * len)).collect(),
        across: sums_across.iter().map(|store| Across::new(planner, &store.view, &within, jobs.count())).collect(),
    };
    planner.add(step);
}

/// The costly values that more than one pass needs at every point, each with the first such pass.
fn worth_keeping(kernel: &Loop, passes: &[Pass]) -> Vec<(ValueId, usize)> {
    let (ops, varies) = (&kernel.body.ops, kernel.varies_in_row());
    let needs = passes.iter().map(|pass| {
        let terms = pass.reductions.iter().flat_map(|&value| ops[value].operands());
        kernel.body.needs(terms.chain(pass.stores.iter().map(|store| store.value)), |value| {
            matches!(ops[value], Op::Reduce(..))
        })
    });
    let needs: Vec<_> = needs.collect();
    let is_costly = |op: &Op| match op {
        Op::Unary(function, _) => {
            !matches!(function, Unary::Not | Unary::Neg | Unary::Abs | Unary::Ceil | Unary::Floor)
        }
        _ => matches!(op, Op::Binary(Binary::Div, ..) | Op::Uniform(..)),
    };
    let first_of_several = |value: ValueId| {
        let mut users = (0..passes.len()).filter(|&pass| needs[pass][value]);
        users.next().filter(|_| users.next().is_some())
    };
    (0..ops.len())
        .filter(|&value| varies[value] && is_costly(&ops[value]))
        .filter_map(|value| Some((value, first_of_several(value)?)))
        .collect()
}

impl<E: Cell> Reduce<E> {
    /// A state, in the set with this number.
    fn state(&self, frame: Frame, set: usize, state: usize) -> Tile<E> {
        frame.tile(&self.state_cells, self.blocks.size).from(2 * (set * self.states.len() + state), 0)
    }

    /// Runs an evaluator on some terms of some rows.
    fn apply(
        &self,
        evaluator: &Evaluator<E>,
        frame: Frame,
        rows: Range<usize>,
        terms: Range<usize>,
        ports: impl Fn(usize) -> Tile<E>,
    ) {
        let (rows, cols) = if self.along == Along::Rows { (rows, terms) } else { (terms, rows) };
        evaluator.apply(frame, 0, rows, cols, &ports)
    }

    fn run_whole_rows(&self, run: &Run) {
        let len = self.splits.len;
        let kept_pitch = if self.along == Along::Rows { len } else { self.blocks.size };
        // Each job has its own rows of the tensors and of the sums across them, and the thread's own states.
        run.for_each(self.jobs.count(), |frame, job| {
            let ports = |port: usize| match port.checked_sub(self.states.len()) {
                None => self.state(frame, 0, port),
                Some(at) if at < self.kept.len() => frame.tile(&self.kept[at], kept_pitch),
                Some(at) => self.across[at - self.kept.len()].of_job(frame, job),
            };
            self.across.iter().for_each(|sums| sums.begin(frame, job));
            for rows in self.jobs.piece(job).map(|block| self.blocks.piece(block)) {
                for (evaluator, made) in &self.passes {
                    made.iter().for_each(|&state| self.states[state].begin(ports(state), rows.len()));
                    self.apply(evaluator, frame, rows.clone(), 0..len, ports);
                    made.iter().for_each(|&state| self.states[state].end(ports(state), rows.len(), len));
                }
                self.row_stores.iter().for_each(|evaluator| self.apply(evaluator, frame, rows.clone(), 0..1, ports));
            }
        });
        self.across.iter().for_each(|sums| sums.finish(run));
    }

    fn run_split_rows(&self, run: &Run) {
        let (blocks, parts) = (self.blocks.count(), self.splits.count());
        let state =
            |frame: Frame, block: usize, part: usize, state| self.state(frame, block * (parts + 1) + part, state);
        for (number, (evaluator, made)) in self.passes.iter().enumerate() {
            // Each job has its own points and its own set of states, and only reads the totals.
            run.for_each(blocks * parts, |frame, job| {
                // Each pass starts with what the one before left in the caches.
                let job = if number % 2 == 0 { job } else { blocks * parts - 1 - job };
                let (block, part) =
                    if self.along == Along::Rows { (job / parts, job % parts) } else { (job % blocks, job / blocks) };
                let ports = |port| state(frame, block, if made.contains(&port) { part } else { parts }, port);
                made.iter().for_each(|&port| self.states[port].begin(ports(port), self.blocks.size));
                self.apply(evaluator, frame, self.blocks.piece(block), self.splits.piece(part), ports);
            });
            run.for_each(if made.is_empty() { 0 } else { blocks }, |frame, block| {
                for &port in made {
                    let each = (0..parts).map(|part| (state(frame, block, part, port), self.splits.piece(part).len()));
                    self.states[port].join(each, state(frame, block, parts, port), self.blocks.piece(block).len());
                }
            });
        }
        if let Some(evaluator) = &self.row_stores {
            // Each job stores the results of its own rows.
            run.for_each(blocks, |frame, block| {
                self.apply(evaluator, frame, self.blocks.piece(block), 0..1, |port| state(frame, block, parts, port));
            });
        }
    }
}

impl<E: Cell> Step for Reduce<E> {
    fn method(&self) -> String {
        let (passes, parts) = (self.passes.len(), self.splits.count());
        let split = if parts > 1 { format!(", each split in {parts}") } else { String::new() };
        format!(
            "{passes} pass{} in {} over blocks of {} rows{split}",
            if passes == 1 { "" } else { "es" },
            E::TYPE,
            self.blocks.size
        )
    }

    fn run(&self, run: &Run) {
        if self.splits.count() == 1 { self.run_whole_rows(run) } else { self.run_split_rows(run) }
    }
}
