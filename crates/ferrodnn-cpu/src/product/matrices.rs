//! Plans a product of plain matrices, whichever way round suits their layouts.

use ferrodnn_ir::View;

use super::left::Matrix;
use super::thin::Thin;
use super::{Blocking, Epilogue, Line, Nest, Problem, Right};
use crate::kernels::Multiplier;
use crate::planner::Planner;
use crate::processor::Costs;
use crate::simd::Cell;
use crate::surface::{Axes, Formula};

/// One side of each product. The columns of its axes are the terms.
#[derive(Clone)]
pub(crate) struct Side {
    pub formulas: Vec<Formula>,
    pub axes: Axes,
}

#[derive(Clone)]
pub(crate) struct Matrices<'a> {
    pub left: Side,
    pub right: Side,
    pub epilogue: Epilogue<'a>,
}

/// The cycles, per cell, of moving a tensor to or from tiles with these columns and rows.
pub(crate) fn moving_cost(costs: &Costs, formula: &Formula, cols: &[usize], rows: &[usize]) -> f64 {
    let computing = costs.prologue_operation * formula.operations() as f64;
    computing
        + match (formula.step(cols), formula.step(rows)) {
            (Some(0 | 1), _) => costs.copying,
            (_, Some(1)) => costs.transposing,
            _ => costs.gathering,
        }
}

impl Side {
    /// The numbers of matrices, of their rows, and of terms.
    pub(super) fn sizes(&self) -> [usize; 3] {
        self.axes.sizes(&self.formulas[0].dims)
    }

    fn paired(&self) -> Option<Self> {
        let axis = *self.axes.cols.iter().rfind(|&&axis| self.formulas[0].dims[axis] > 1)?;
        let formulas = self.formulas.iter().map(|formula| formula.paired(axis)).collect::<Option<_>>()?;
        Some(Self { formulas, axes: self.axes.clone() })
    }
}

impl Matrices<'_> {
    pub fn plan<E: Cell>(mut self, planner: &mut Planner) {
        let mut ways = [self.clone(), self.clone().transposed()].map(Self::folded).into_iter();
        if let Some(way) = ways.find(|way| Thin::<E>::suits(planner, way)) {
            return Thin::<E>::plan(planner, &way);
        }
        let mut multiplier = Multiplier::<E>::new(planner.isa);
        if let Some(of_pairs) = Multiplier::of_pairs(planner.isa)
            && let Some(sides) = self.left.paired().zip(self.right.paired())
        {
            (multiplier, (self.left, self.right)) = (of_pairs, sides);
        }
        let [straight, turned] = [self.clone(), self.transposed()].map(|way| {
            let way = way.folded();
            let problem = way.problem::<E>(planner);
            (problem.block(planner, multiplier).cycles, problem, way)
        });
        let (_, problem, way) = if planner.prefers(turned.0 < straight.0) { turned } else { straight };
        let blocking = problem.block(planner, multiplier);
        way.add(planner, multiplier, blocking, None);
    }

    pub(super) fn plan_segments<E: Cell>(mut self, planner: &mut Planner, starts: &View) {
        self.right.formulas.iter_mut().for_each(Formula::treat_as_variable);
        let multiplier = Multiplier::<E>::new(planner.isa);
        let blocking = Problem { can_split: false, ..self.problem::<E>(planner) }.block(planner, multiplier);
        self.add(planner, multiplier, blocking, Some(starts));
    }

    fn add<E: Cell>(
        &self,
        planner: &mut Planner,
        multiplier: Multiplier<E>,
        blocking: Blocking,
        segments: Option<&View>,
    ) {
        let Self { left, right, epilogue } = self;
        let factors = left.formulas.iter().zip(&right.formulas).map(|(a, b)| {
            (
                Matrix::new(planner, a, &left.axes, &blocking),
                Right::new(planner, b, &right.axes.transposed(), &blocking),
            )
        });
        let factors = factors.collect();
        let nest = Nest::new(planner, "a matrix product", multiplier, blocking, factors, epilogue);
        planner.add(nest.over_segments(segments));
    }

    /// `Cᵀ = Bᵀ × Aᵀ`.
    fn transposed(self) -> Self {
        Self {
            left: self.right,
            right: self.left,
            epilogue: Epilogue { axes: self.epilogue.axes.transposed(), ..self.epilogue },
        }
    }

    /// Matrices of the batch that share their right factor become more rows of one.
    fn folded(mut self) -> Self {
        for at in (0..self.right.axes.batch.len()).rev() {
            if self.right.formulas.iter().all(|formula| formula.repeats_along(self.right.axes.batch[at])) {
                self.right.axes.batch.remove(at);
                for axes in [&mut self.left.axes, &mut self.epilogue.axes] {
                    axes.rows.insert(0, axes.batch.remove(at));
                }
            }
        }
        self
    }

    fn problem<E: Cell>(&self, planner: &Planner) -> Problem {
        let Self { left, right, epilogue } = self;
        let (costs, a, b) = (planner.costs(), &left.formulas[0], &right.formulas[0]);
        let ([batch, rows, depth], [_, cols, _]) = (left.sizes(), right.sizes());
        let is_column_major = Matrix::<E>::is_column_major(planner, a, &left.axes);
        let staging = match a.as_view() {
            Some(view) if view.data_type == E::TYPE && a.step(&left.axes.cols) == Some(1) => costs.a_in_place,
            _ if is_column_major => costs.a_column_major + moving_cost(costs, a, &left.axes.rows, &left.axes.cols),
            _ => moving_cost(costs, a, &left.axes.cols, &left.axes.rows),
        };
        let (packing, deepest) = Right::<E>::terms(planner, b, &right.axes.transposed(), rows);
        let stored = Formula::of(&epilogue.body.stores[0].view);
        Problem {
            batch,
            rows: Line::Plain(rows),
            cols,
            depth: Line::Plain(depth),
            products: left.formulas.len(),
            tallest: if is_column_major { 48 } else { 96 },
            deepest: deepest.or(is_column_major.then_some(256)),
            spread: 1.0,
            staging,
            packing,
            storing: moving_cost(costs, &stored, &epilogue.axes.cols, &epilogue.axes.rows),
            can_split: true,
        }
    }
}
