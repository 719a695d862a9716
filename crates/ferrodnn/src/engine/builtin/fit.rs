//! Makes a [`Stencil`] of a graph with named sizes, and keeps track of where it is known to be right.
//!
//! The graph is lowered and fused at the points of a small grid, with the same answers from the cost model at each, so
//! that the passes decide alike. Their result then holds wherever the lowered program has the same polynomials. A
//! quotient, a bound or a shape rule can break that, so it is checked against real lowerings at the corners of a box,
//! which grows as sizes come that lie outside it.

use std::cell::{Cell, RefCell};

use ferrodnn_graph::Lowered;
use ferrodnn_ir::{Backend, CompileOptions, Family, Grid, Outline, Polynomials, Primitive, Stencil};

use super::ports::Ports;
use super::variables::Variables;
use super::{Compiled, Compiler};
use crate::{Graph, ValidGraph};

/// With up to this many variables each may be squared, as the length of a sequence is in a mask. With more, none may.
const MOST_QUADRATIC: usize = 3;
const MOST_VARIABLES: usize = 5;
/// How far from the present sizes a grid starts along each variable. Sizes that happen to be equal, or to divide each
/// other, let the passes do what they cannot elsewhere; the samples then disagree, and the next row is tried.
const SHIFTS: [[i64; MOST_VARIABLES]; 3] = [[3, 7, 13, 19, 29], [11, 23, 5, 37, 17], [-4, -5, -6, -7, -8]];
/// The box reaches ahead to this many times a size, and at least to this size.
const REACH: i64 = 8;
const LEAST_REACH: i64 = 256;
/// How often a corner that fails is moved halfway back.
const RETREATS: u32 = 6;
/// The sizes along the box's diagonal that a device is shown.
const EXAMPLES: usize = 7;
/// Beyond this, arithmetic on a coordinate might overflow.
const LARGEST: i64 = 1 << 48;

pub(super) struct Fit {
    variables: Variables,
    lowered: Stencil,
    fused: Stencil,
    ports: (Ports, Polynomials),
    /// The corners of the box.
    least: Vec<i64>,
    greatest: Vec<i64>,
    family: Option<Box<dyn Family>>,
}

/// What is being fitted.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub compiler: &'a Compiler,
    pub backend: &'a dyn Backend,
    /// At its typical sizes.
    pub graph: &'a ValidGraph,
    pub source: &'a Graph,
    pub options: &'a CompileOptions<'a>,
}

struct Sample {
    lowered: Outline,
    fused: Outline,
    ports: Ports,
}

impl Subject<'_> {
    fn lower(&self, sizes: &[i64]) -> Option<(ValidGraph, Lowered)> {
        let graph = self.source.validate_at(sizes).ok()?;
        let lowered = self.compiler.lower(&graph).ok()?;
        Some((graph, lowered))
    }

    /// The cost model is asked only what `answers` does not hold yet.
    fn sample(&self, sizes: &[i64], answers: &RefCell<Vec<Option<f64>>>) -> Option<Sample> {
        let (graph, Lowered { program, buffers }) = self.lower(sizes)?;
        let (costs, asked) = (self.backend.costs(&program, self.options), Cell::new(0));
        let fused = self.options.passes.run(&program, &|primitive: &Primitive| {
            let (mut answers, number) = (answers.borrow_mut(), asked.replace(asked.get() + 1));
            if number == answers.len() {
                answers.push(costs.cost(primitive));
            }
            answers[number]
        });
        let ports = Ports::new(&graph, &buffers, &fused, self.compiler);
        Some(Sample { lowered: Outline::new(program, self.options), fused: Outline::new(fused, self.options), ports })
    }
}

impl Fit {
    /// A fit for the last sizes in `history`, and others that differ from them as the earlier ones do.
    pub fn new(subject: Subject, history: &[Vec<i64>]) -> Option<Self> {
        let eligible = subject.source.polynomial_sizes();
        let choices = [true, false].map(|is_hopeful| Variables::explaining(history, &eligible, is_hopeful));
        let mut choices = Vec::from_iter(choices.into_iter().flatten());
        choices.dedup();
        choices.iter().flat_map(|variables| SHIFTS.map(|shifts| (variables.clone(), shifts))).find_map(
            |(variables, shifts)| {
                let point = variables.point_of(history.last()?).filter(|point| point.len() <= MOST_VARIABLES)?;
                let origin = point.iter().zip(shifts).map(|(size, shift)| size.clamp(&0, &LARGEST) + shift).collect();
                let counts = vec![if point.len() <= MOST_QUADRATIC { 3 } else { 2 }; point.len()];
                Self::through(subject, variables, Grid { origin, counts })
            },
        )
    }

    fn through(subject: Subject, variables: Variables, grid: Grid) -> Option<Self> {
        let answers = RefCell::default();
        let sample = |point: &Vec<i64>| subject.sample(&variables.sizes_at(point), &answers);
        // One more point shows a higher degree, and most quotients. Taken first, it shows sizes that are invalid too.
        let beyond = Vec::from_iter(grid.origin.iter().zip(&grid.counts).map(|(origin, &count)| origin + count as i64));
        let (witness, samples) = (sample(&beyond)?, grid.points().iter().map(sample).collect::<Option<Vec<_>>>()?);
        let numbers = Vec::from_iter(samples.iter().map(|sample| sample.ports.numbers()));
        let (lowered, fused): (Vec<_>, Vec<_>) =
            samples.into_iter().map(|sample| (sample.lowered, sample.fused)).unzip();
        let mut fit = Self {
            lowered: Stencil::through(&grid, &lowered).filter(|own| own.gives(&beyond, &witness.lowered))?,
            fused: Stencil::through(&grid, &fused).filter(|own| own.gives(&beyond, &witness.fused))?,
            ports: (witness.ports, Polynomials::through(&grid, &numbers)?),
            variables,
            least: grid.origin,
            greatest: beyond,
            family: None,
        };
        fit.fused.promise_only_lasting_alignment(&fused);
        let (least, greatest) = (fit.least.clone(), fit.greatest.clone());
        fit.least = fit.furthest(subject, &least, reach_back).unwrap_or(least);
        fit.greatest = fit.furthest(subject, &greatest, reach).unwrap_or(greatest);
        fit.family = Some(subject.backend.family(&fit.examples(), subject.options).ok()?);
        Some(fit)
    }

    /// Whether these sizes differ from those that it was made for only as it allows.
    pub fn has_variables_for(&self, sizes: &[i64]) -> bool {
        self.variables.point_of(sizes).is_some()
    }

    /// `None` if the graph must be compiled for these sizes by themselves, which will also tell if they are invalid.
    pub fn compile(&mut self, subject: Subject, sizes: &[i64]) -> Option<Compiled> {
        let point =
            self.variables.point_of(sizes).filter(|point| point.iter().all(|size| (0..LARGEST).contains(size)))?;
        let outline = self.fused.at(&point)?;
        let corner =
            |own: &[i64], pick: fn(i64, i64) -> i64| Vec::from_iter(own.iter().zip(&point).map(|(&a, &b)| pick(a, b)));
        let (least, greatest) = (corner(&self.least, i64::min), corner(&self.greatest, i64::max));
        if least != self.least {
            self.least = self.furthest(subject, &least, reach_back)?;
        }
        if greatest != self.greatest {
            self.greatest = self.furthest(subject, &greatest, reach)?;
        }
        let ports = self.ports.0.with_numbers(&self.ports.1.at(&point)?);
        let executable = self.family.as_mut()?.member(outline, subject.options).ok()?;
        Some(subject.compiler.assemble(subject.graph, executable, ports))
    }

    /// A corner at which the stencil is right, from `near` on towards where `far` takes each coordinate.
    fn furthest(&self, subject: Subject, near: &[i64], far: fn(i64) -> i64) -> Option<Vec<i64>> {
        let retreat = |times: u32| Vec::from_iter(near.iter().map(|&size| size + (far(size) - size) / (1 << times)));
        let mut corners = Vec::from_iter((0..RETREATS).map(retreat).chain([near.to_vec()]));
        corners.dedup();
        corners.into_iter().find(|corner| {
            subject.lower(&self.variables.sizes_at(corner)).is_some_and(|(graph, Lowered { program, buffers })| {
                self.ports.1.at(corner) == Some(Ports::new(&graph, &buffers, &program, subject.compiler).numbers())
                    && self.lowered.gives(corner, &Outline::new(program, subject.options))
            })
        })
    }

    /// Evenly spaced in their logarithms.
    fn examples(&self) -> Vec<Outline> {
        let point = |step: usize| {
            let between = |(&least, &greatest): (&i64, &i64)| {
                (least as f64 * (greatest as f64 / least as f64).powf(step as f64 / (EXAMPLES - 1) as f64)) as i64
            };
            Vec::from_iter(self.least.iter().zip(&self.greatest).map(between))
        };
        (0..EXAMPLES).filter_map(|step| self.fused.at(&point(step))).collect()
    }
}

fn reach(size: i64) -> i64 {
    (REACH * size).max(LEAST_REACH)
}

/// Not 2 for all sizes: equal ones let lowering do what it cannot elsewhere.
fn reach_back(size: i64) -> i64 {
    size.min(2 + size / (4 * REACH))
}
