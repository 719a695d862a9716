//! The scalar code that a GEMM's sums go through.
//!
//! It may reduce all the rows of each matrix, or all the columns. Each piece of those then has partial results of its own,
//! which are joined in order at the end.

use ferrodnn_ir::{Body, Op, Store};

use super::MOST_GEMMS;
use crate::evaluator::{Axes, Evaluator, Output, Pace, Ports, Task};
use crate::planner::Planner;
use crate::reduction::{PassTasks, Rectangle, ReducingPass, Reductions, States};
use crate::scalar::Shape;
use crate::scratch::{Frame, Region};
use crate::step::Run;
use crate::tiling::{Tiling, unflatten};

/// The results that one job joins and stores.
const RESULTS_PER_JOB: usize = 32;

/// Code over a result, and how that is seen as a batch of matrices.
#[derive(Clone)]
pub(crate) struct Epilogue<'a> {
    pub dims: &'a [usize],
    pub body: &'a Body,
    pub axes: Axes,
}

impl Epilogue<'_> {
    /// A store of results does not move along the axes that they were reduced over.
    fn is_reduced(&self, store: &Store, axis: usize) -> bool {
        self.dims[axis] > 1 && store.view.strides[axis] == 0
    }

    fn stores_results(&self, store: &Store) -> bool {
        (0..self.dims.len()).any(|axis| self.is_reduced(store, axis))
    }

    /// Whether it was [narrowed](crate::integer::narrowed), and takes the sums of bytes as `i32`.
    pub fn sums_integers(&self) -> bool {
        crate::integer::takes_integers(self.body)
    }

    pub fn reduces(&self) -> bool {
        self.body.stores.iter().any(|store| self.stores_results(store))
    }

    /// Whether it has a result for each row or for each column, if it reduces exactly the others.
    fn shape(&self) -> Option<Shape> {
        let store = self.body.stores.iter().find(|store| self.stores_results(store))?;
        let reduces_exactly = |axes: &[usize]| {
            (0..self.dims.len())
                .all(|axis| self.is_reduced(store, axis) == (self.dims[axis] > 1 && axes.contains(&axis)))
        };
        [(&self.axes.cols, Shape::BY_ROW), (&self.axes.rows, Shape::BY_COL)]
            .into_iter()
            .find_map(|(axes, shape)| reduces_exactly(axes).then_some(shape))
    }

    pub fn can_run(&self) -> bool {
        !self.reduces() || self.shape().is_some()
    }

    fn reductions(&self) -> Option<Reductions> {
        let shape = if self.reduces() { self.shape()? } else { Shape::UNIFORM };
        Some(Reductions::new(self.body, shape, MOST_GEMMS))
    }

    fn tasks<'a>(&'a self, reductions: &'a Reductions, widest: usize, pace: Pace) -> PassTasks<'a> {
        let stores = self.body.stores.iter().filter(|store| !self.stores_results(store)).cloned().map(Output::Store);
        let task =
            Task { outputs: stores.collect(), widest, ..Task::new(self.dims, &self.axes, &reductions.body, pace) };
        let made = (0..self.body.ops.len()).filter(|&value| matches!(self.body.ops[value], Op::Reduce(..)));
        reductions.pass(task, &Vec::from_iter(made))
    }

    /// The cycles that it takes on one thread, in pieces of this many rows and columns, if it can run.
    pub fn cycles(&self, planner: &Planner, piece @ [rows, cols]: [usize; 2]) -> Option<f64> {
        let reductions = self.reductions()?;
        let points = self.dims.iter().map(|&size| size as f64).product::<f64>();
        let partials =
            points / if reductions.shape.by_row { cols } else { rows } as f64 * reductions.len(8) as f64 / 8.0;
        if partials * size_of::<u64>() as f64 > planner.allowance() as f64 {
            return None;
        }
        let finishing =
            if self.reduces() { partials * planner.costs().joining + 2.0 * planner.launching() } else { 0.0 };
        Some(self.tasks(&reductions, cols, Pace::Arithmetic).cycles(planner, piece) + finishing)
    }

    /// Sums will come in these pieces of the rows and of the columns, each piece's rows in order.
    pub fn plan(&self, planner: &mut Planner, pieces: [Tiling; 2], pace: Pace) -> PlannedEpilogue {
        let reductions = self.reductions().expect("fusion makes only the reductions that have a cost");
        let pass = self.tasks(&reductions, pieces[1].size, pace).plan(planner);
        let partials = self.reduces().then(|| {
            let [matrices, rows, cols] = self.axes.sizes(self.dims);
            let (parts, results, kept) = match reductions.shape.by_row {
                true => (pieces[1], rows, &self.axes.rows),
                false => (pieces[0], cols, &self.axes.cols),
            };
            let axes = Axes::new(self.axes.batch.clone(), [], kept.clone());
            let mut writer = Task::new(self.dims, &axes, &reductions.body, Pace::Arithmetic);
            writer.given.extend(reductions.given(Shape::BY_COL));
            writer
                .outputs
                .extend(self.body.stores.iter().filter(|store| self.stores_results(store)).cloned().map(Output::Store));
            let states = planner.scratch.shared(matrices * parts.count() * reductions.len(results));
            Partials { matrices, parts, results, states, writer: Evaluator::new(planner, &writer) }
        });
        PlannedEpilogue { reductions, pass, partials }
    }
}

pub(crate) struct PlannedEpilogue {
    reductions: Reductions,
    pass: ReducingPass,
    partials: Option<Partials>,
}

struct Partials {
    matrices: usize,
    /// Of the rows or the columns, whichever are reduced.
    parts: Tiling,
    /// The number of the others.
    results: usize,
    /// For each part of each matrix.
    states: Region<u64>,
    /// It has a column for each result.
    writer: Evaluator,
}

impl PlannedEpilogue {
    #[inline]
    pub fn evaluator(&self) -> &Evaluator {
        &self.pass.evaluator
    }

    /// What it adds to a step's method.
    pub fn method(&self) -> &'static str {
        if self.partials.is_some() { ", reducing" } else { "" }
    }

    fn states(&self, partials: &Partials, frame: Frame, matrix: usize, part: usize) -> States {
        let first = (matrix * partials.parts.count() + part) * self.reductions.len(partials.results);
        States::new(frame.at(&partials.states).offset(first), partials.results)
    }

    /// Takes the sums of a rectangle within one piece, with a port for each GEMM.
    #[inline]
    pub fn apply(&self, frame: Frame, (matrix, rows, cols): Rectangle, sums: Ports) {
        let Some(partials) = &self.partials else { return self.evaluator().apply(frame, matrix, rows, cols, sums) };
        let (results, terms) = if self.reductions.shape.by_row { (&rows, &cols) } else { (&cols, &rows) };
        let part = partials.parts.number_of(terms.start);
        let (states, all_terms) =
            (self.states(partials, frame, matrix, part).skipping(results.start), partials.parts.piece(part));
        let ports = |port| if port < MOST_GEMMS { sums(port) } else { self.reductions.port(states, port) };
        if terms.start == all_terms.start {
            self.pass.begin(
                &self.reductions,
                frame,
                states,
                (matrix, rows.clone(), cols.clone()),
                all_terms.len(),
                &ports,
            );
        }
        self.evaluator().apply(frame, matrix, rows, cols, &ports);
    }

    /// Stores the results of reductions. The run must have applied it to every piece.
    pub fn finish(&self, run: &Run) {
        let Some(partials @ &Partials { matrices, parts, results, .. }) = self.partials.as_ref() else { return };
        let runs = Tiling::new(results, RESULTS_PER_JOB);
        run.for_each(matrices * runs.count(), |frame, job| {
            let [matrix, piece] = unflatten(job, [matrices, runs.count()]);
            let results = runs.piece(piece);
            let states = |part| self.states(partials, frame, matrix, part).skipping(results.start);
            let each = (0..parts.count()).map(|part| (states(part), parts.piece(part).len()));
            self.pass.join(&self.reductions, each, states(0), results.len());
            partials.writer.apply(frame, matrix, 0..1, results.clone(), &|port| self.reductions.port(states(0), port));
        });
    }
}
