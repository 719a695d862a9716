//! Reductions in scalar code, as loops and epilogues both make them: in parts, which are then joined in a fixed order.
//!
//! A variance takes one sweep. It sums the distances from a shift, and their squares. The shift is the mean of the first
//! eighth of the part's terms, which is near enough to the mean of all for cancellation to cost at most three bits.

mod state;

use std::ops::Range;

use ferrodnn_ir::{Binary, Body, Op, Reduction, ValueId};

pub(crate) use self::state::States;
use self::state::{PORTS, SHIFT, SQUARES, State};
use crate::evaluator::{Evaluator, Output, Pace, Port, Ports, Task};
use crate::planner::Planner;
use crate::scalar::Shape;
use crate::scratch::Frame;
use crate::tile::ByteTile;

/// A shift is taken from one in this many terms, and from all of a few.
const SAMPLED_SHARE: usize = 8;
const LEAST_SAMPLED: usize = 16;

fn sampled_terms(terms: usize) -> usize {
    terms.div_ceil(SAMPLED_SHARE).next_multiple_of(LEAST_SAMPLED).min(terms)
}

/// The reductions of a body, and the ports that hold their states.
pub(crate) struct Reductions {
    /// The body, with what its variances sum.
    pub body: Body,
    states: Vec<State>,
    /// By state.
    values: Vec<Terms>,
    /// Whether there is a result for each row of a tile, or for each column.
    pub shape: Shape,
    first_port: usize,
}

/// The values of one reduction.
struct Terms {
    result: ValueId,
    term: ValueId,
    /// For a variance: the shift, the term's distance from it, and the square of that.
    centered: Option<[ValueId; 3]>,
}

impl Reductions {
    /// Their ports come after `first_port` others.
    pub fn new(body: &Body, shape: Shape, first_port: usize) -> Self {
        let mut this = Self { body: body.clone(), states: Vec::new(), values: Vec::new(), shape, first_port };
        for (result, op) in body.ops.iter().enumerate() {
            let Op::Reduce(reduction, term) = *op else { continue };
            let centered = (reduction == Reduction::Variance).then(|| {
                // Any operation will do for the shift, since a port gives it.
                let shift = this.body.ops.len();
                let (distance, square) =
                    (Op::Binary(Binary::Sub, term, shift), Op::Binary(Binary::Mul, shift + 1, shift + 1));
                this.body.ops.extend([op.clone(), distance, square]);
                [shift, shift + 1, shift + 2]
            });
            this.states.push(State { reduction, result: body.type_of(result) });
            this.values.push(Terms { result, term, centered });
        }
        this
    }

    /// The number after that of their last port.
    pub fn end_port(&self) -> usize {
        self.first_port + PORTS * self.states.len()
    }

    /// The items of scratch that the [`States`] of this many results take.
    pub fn len(&self, results: usize) -> usize {
        PORTS * self.states.len() * States::pitch(results)
    }

    /// The tile of one of their ports.
    #[inline]
    pub fn port(&self, states: States, port: usize) -> ByteTile {
        let own = port - self.first_port;
        states.row(own, self.states[own / PORTS])
    }

    /// The results and the shifts, for a task in whose tiles they have this shape.
    pub fn given(&self, shape: Shape) -> impl Iterator<Item = (ValueId, Port)> {
        self.values.iter().enumerate().flat_map(move |(state, terms)| {
            let port = |row| Port { number: self.first_port + PORTS * state + row, shape };
            [(terms.result, port(0))].into_iter().chain(terms.centered.map(|[shift, ..]| (shift, port(SHIFT))))
        })
    }

    /// The tasks of a pass that makes some of them besides what `task` does: that, and the one that finds their shifts.
    pub fn pass<'a>(&self, mut task: Task<'a>, made: &[ValueId]) -> PassTasks<'a> {
        task.given.extend(self.given(self.shape));
        let mut sampler = Task { outputs: Vec::new(), pace: Pace::Arithmetic, ..task.clone() };
        let states = Vec::from_iter((0..self.states.len()).filter(|&state| made.contains(&self.values[state].result)));
        for &state in &states {
            let port = |row| Port { number: self.first_port + PORTS * state + row, shape: self.shape };
            let sum = |value, row| Output::Reduce(value, Reduction::Sum, port(row));
            match self.values[state] {
                Terms { term, centered: Some([_, distance, square]), .. } => {
                    sampler.outputs.push(sum(term, SHIFT));
                    task.outputs.extend([sum(distance, 0), sum(square, SQUARES)]);
                }
                Terms { term, .. } => task.outputs.push(Output::Reduce(term, self.states[state].reduction, port(0))),
            }
        }
        PassTasks {
            task,
            sampler: Some(sampler).filter(|sampler| !sampler.outputs.is_empty()),
            states,
            shape: self.shape,
        }
    }
}

pub(crate) struct PassTasks<'a> {
    task: Task<'a>,
    sampler: Option<Task<'a>>,
    shape: Shape,
    states: Vec<usize>,
}

impl PassTasks<'_> {
    /// As [`Task::cycles`], for rectangles that are each a part.
    pub fn cycles(&self, planner: &Planner, rectangle: [usize; 2]) -> f64 {
        let sampling = self.sampler.as_ref().map_or(0.0, |sampler| {
            let (mut sampled, along) = (rectangle, usize::from(self.shape.by_row));
            sampled[along] = sampled_terms(rectangle[along]);
            sampler.cycles(planner, sampled) * sampled[along] as f64 / rectangle[along] as f64
        });
        self.task.cycles(planner, rectangle) + sampling
    }

    pub fn plan(self, planner: &mut Planner) -> ReducingPass {
        ReducingPass {
            evaluator: Evaluator::new(planner, &self.task),
            sampler: self.sampler.map(|sampler| Evaluator::new(planner, &sampler)),
            states: self.states,
        }
    }
}

/// A sweep that takes terms into some states. A part's terms may come in several calls of its evaluator.
pub(crate) struct ReducingPass {
    pub evaluator: Evaluator,
    sampler: Option<Evaluator>,
    states: Vec<usize>,
}

/// A rectangle of one matrix: its number, rows and columns.
pub(crate) type Rectangle = (usize, Range<usize>, Range<usize>);

impl ReducingPass {
    pub fn reduces(&self) -> bool {
        !self.states.is_empty()
    }

    /// Whether a port is of one of the states that it makes.
    #[inline]
    pub fn makes(&self, reductions: &Reductions, port: usize) -> bool {
        self.states.contains(&((port - reductions.first_port) / PORTS))
    }

    /// Readies the states for a part of `terms` terms, of which the rectangle has the first.
    pub fn begin(
        &self,
        reductions: &Reductions,
        frame: Frame,
        states: States,
        first: Rectangle,
        terms: usize,
        ports: Ports,
    ) {
        let (batch, mut rows, mut cols) = first;
        let (results, sampled) =
            if reductions.shape.by_row { (rows.len(), &mut cols) } else { (cols.len(), &mut rows) };
        self.states.iter().for_each(|&state| reductions.states[state].begin(states, state, results));
        if let Some(sampler) = &self.sampler {
            let count = sampled_terms(terms).min(sampled.len());
            sampled.end = sampled.start + count;
            sampler.apply(frame, batch, rows, cols, ports);
            self.states.iter().for_each(|&state| reductions.states[state].find_shifts(states, state, results, count));
        }
    }

    /// Joins the states of parts, each given with its number of terms, into some results. Those may take a part's place.
    pub fn join(
        &self,
        reductions: &Reductions,
        parts: impl Iterator<Item = (States, usize)> + Clone,
        to: States,
        results: usize,
    ) {
        self.states.iter().for_each(|&state| reductions.states[state].join(parts.clone(), to, state, results));
    }
}
