//! Runs the passes of a loop with reductions.

use std::ops::Range;

use ferrodnn_ir::{Loop, Type};

use super::across::Across;
use super::passes::Passes;
use super::rows::RowTiling;
use crate::evaluator::{Axes, Evaluator, Output, Pace, Ports, Task, element_type};
use crate::planner::Planner;
use crate::reduction::{ReducingPass, Reductions, States};
use crate::scalar::Shape;
use crate::scratch::{Frame, Region};
use crate::step::{Run, Step};
use crate::tile::ByteTile;
use crate::tiling::{Tiling, unflatten};

/// The results that one job joins.
const RESULTS_PER_JOIN: usize = 32;

struct Reduce {
    tiling: RowTiling,
    reductions: Reductions,
    passes: Vec<ReducingPass>,
    /// It has a column for each row of the loop.
    row_stores: Option<Evaluator>,
    /// Those of a block; with parts, that for each block and each of its parts, and once more for their total.
    states: Region<u64>,
    /// For a whole block, each with its type.
    kept: Vec<(Region<u8>, Type)>,
    across: Vec<Across>,
}

pub(super) fn plan(planner: &mut Planner, kernel: &Loop, tiling: RowTiling) {
    let passes = Passes::new(kernel, &tiling);
    let planned = Vec::from_iter(passes.tasks(kernel, &tiling).map(|pass| pass.plan(planner)));
    let Passes { reductions, kept, .. } = passes;

    let axes = Axes::new([], [], tiling.between.clone());
    let mut row_stores = Task::new(&kernel.dims, &axes, &reductions.body, Pace::Arithmetic);
    row_stores.given.extend(reductions.given(Shape::BY_COL));
    row_stores.outputs.extend(kernel.row_stores().cloned().map(Output::Store));

    let (per_block, points) = (reductions.len(tiling.blocks.size), tiling.blocks.size * tiling.parts.len);
    let kept = kept.iter().map(|&(value, _)| kernel.body.type_of(value));
    let sums_across = kernel.body.stores.iter().filter(|store| store.across_rows);
    let step = Reduce {
        passes: planned,
        row_stores: (!row_stores.outputs.is_empty()).then(|| Evaluator::new(planner, &row_stores)),
        states: match tiling.parts.count() {
            1 => planner.scratch.local(per_block),
            parts => planner.scratch.shared(per_block * tiling.blocks.count() * (parts + 1)),
        },
        kept: kept.map(|own| (planner.scratch.local(element_type(own).bytes(points)), own)).collect(),
        across: sums_across
            .map(|store| Across::new(planner, &store.view, kernel.body.type_of(store.value), &tiling))
            .collect(),
        reductions,
        tiling,
    };
    planner.add(step);
}

impl Reduce {
    /// The set with this number.
    fn states(&self, frame: Frame, set: usize) -> States {
        let results = self.tiling.blocks.size;
        States::new(frame.at(&self.states).offset(set * self.reductions.len(results)), results)
    }

    /// Takes some terms of some rows through a pass, into states of their own.
    fn sweep(&self, pass: &ReducingPass, frame: Frame, states: States, [rows, terms]: [Range<usize>; 2], ports: Ports) {
        let (count, (rows, cols)) = (terms.len(), self.tiling.rectangle(rows, terms));
        pass.begin(&self.reductions, frame, states, (0, rows.clone(), cols.clone()), count, ports);
        pass.evaluator.apply(frame, 0, rows, cols, ports);
    }

    fn store_rows(&self, frame: Frame, states: States, rows: Range<usize>) {
        if let Some(evaluator) = &self.row_stores {
            evaluator.apply(frame, 0, 0..1, rows, &|port| self.reductions.port(states, port));
        }
    }

    fn run_whole_rows(&self, run: &Run) {
        let RowTiling { jobs, blocks, parts: Tiling { len, .. }, shape, .. } = self.tiling;
        let kept_pitch = if shape.by_row { len } else { blocks.size };
        run.for_each(jobs.count(), |frame, job| {
            let states = self.states(frame, 0);
            let ports = |port: usize| match port.checked_sub(self.reductions.end_port()) {
                None => self.reductions.port(states, port),
                Some(at) => match self.kept.get(at) {
                    Some((region, own)) => {
                        ByteTile { pitch: element_type(*own).bytes(kept_pitch), ..frame.tile(region, 0).bytes() }
                    }
                    None => self.across[at - self.kept.len()].of_job(frame, job),
                },
            };
            self.across.iter().for_each(|sums| sums.begin(frame, job));
            for rows in jobs.piece(job).map(|block| blocks.piece(block)) {
                for pass in &self.passes {
                    self.sweep(pass, frame, states, [rows.clone(), 0..len], &ports);
                    pass.join(&self.reductions, [(states, len)].into_iter(), states, rows.len());
                }
                self.store_rows(frame, states, rows);
            }
        });
        self.across.iter().for_each(|sums| sums.finish(run));
    }

    fn run_split_rows(&self, run: &Run) {
        let RowTiling { blocks, parts, shape, .. } = self.tiling;
        let states = |frame: Frame, block: usize, part: usize| self.states(frame, block * (parts.count() + 1) + part);
        let totals = |frame: Frame, block: usize| states(frame, block, parts.count());
        let (jobs, runs) = (blocks.count() * parts.count(), Tiling::new(blocks.size, RESULTS_PER_JOIN));
        for (number, pass) in self.passes.iter().enumerate() {
            run.for_each(jobs, |frame, job| {
                // Each pass starts with what the one before left in the thread's caches.
                let job = if number % 2 == 0 { job } else { run.mirrored(job, jobs) };
                let (block, part) = match shape.by_row {
                    true => (job / parts.count(), job % parts.count()),
                    false => (job % blocks.count(), job / blocks.count()),
                };
                let (own, totals) = (states(frame, block, part), totals(frame, block));
                let ports =
                    |port| self.reductions.port(if pass.makes(&self.reductions, port) { own } else { totals }, port);
                self.sweep(pass, frame, own, [blocks.piece(block), parts.piece(part)], &ports);
            });
            run.for_each(if pass.reduces() { blocks.count() * runs.count() } else { 0 }, |frame, job| {
                let [block, piece] = unflatten(job, [blocks.count(), runs.count()]);
                let (first, results) = (runs.piece(piece).start, blocks.piece(block).len().min(runs.piece(piece).end));
                let each = (0..parts.count())
                    .map(|part| (states(frame, block, part).skipping(first), parts.piece(part).len()));
                pass.join(&self.reductions, each, totals(frame, block).skipping(first), results.saturating_sub(first));
            });
        }
        run.for_each(if self.row_stores.is_some() { blocks.count() } else { 0 }, |frame, block| {
            self.store_rows(frame, totals(frame, block), blocks.piece(block))
        });
    }
}

impl Step for Reduce {
    fn method(&self) -> String {
        let (passes, parts) = (self.passes.len(), self.tiling.parts.count());
        let split = if parts > 1 { format!(", each split in {parts}") } else { String::new() };
        let (plural, rows) = (if passes == 1 { "" } else { "es" }, self.tiling.blocks.size);
        let how = self.passes.iter().map(|pass| pass.evaluator.method()).max().unwrap_or("compiled");
        format!("{passes} pass{plural} over blocks of {rows} rows{split}, {how}")
    }

    fn run(&self, run: &Run) {
        if self.tiling.parts.count() == 1 { self.run_whole_rows(run) } else { self.run_split_rows(run) }
    }
}
