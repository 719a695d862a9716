//! Plans a GEMM of plain matrices, whichever way round suits their layouts.

use ferrodnn_ir::View;

use super::operand_a::MatrixA;
use super::thin::Thin;
use super::{Blocking, Dimension, Epilogue, Nest, OperandB, Problem};
use crate::evaluator::{Axes, Formula};
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::processor::Costs;
use crate::simd::Cell;

/// The A, or the transposed B, of each GEMM. The columns of its axes are K.
#[derive(Clone)]
pub(crate) struct Side {
    pub formulas: Vec<Formula>,
    pub axes: Axes,
}

#[derive(Clone)]
pub(crate) struct Matrices<'a> {
    pub a: Side,
    pub b: Side,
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
    /// The numbers of matrices and of their rows, and K.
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
        let mut microkernel = Microkernel::<E>::new(planner.isa);
        if let Some(paired) = Microkernel::packing(planner.isa, 2)
            && let Some(sides) = self.a.paired().zip(self.b.paired())
        {
            (microkernel, (self.a, self.b)) = (paired, sides);
        }
        let [straight, turned] = [self.clone(), self.transposed()].map(|way| {
            let way = way.folded();
            let problem = way.problem::<E>(planner);
            (problem.block(planner, microkernel).cycles, problem, way)
        });
        let (_, problem, way) = if planner.prefers(turned.0 < straight.0) { turned } else { straight };
        let blocking = problem.block(planner, microkernel);
        way.add(planner, microkernel, blocking, None);
    }

    pub(super) fn plan_segments<E: Cell>(mut self, planner: &mut Planner, starts: &View) {
        self.b.formulas.iter_mut().for_each(Formula::treat_as_variable);
        let microkernel = Microkernel::<E>::new(planner.isa);
        let blocking = Problem { can_split: false, ..self.problem::<E>(planner) }.block(planner, microkernel);
        self.add(planner, microkernel, blocking, Some(starts));
    }

    fn add<E: Cell>(
        &self,
        planner: &mut Planner,
        microkernel: Microkernel<E>,
        blocking: Blocking,
        segments: Option<&View>,
    ) {
        let Self { a, b, epilogue } = self;
        let operands = a.formulas.iter().zip(&b.formulas).map(|(formula_a, formula_b)| {
            (
                MatrixA::new(planner, formula_a, &a.axes, &blocking),
                OperandB::new(planner, formula_b, &b.axes.transposed(), &blocking),
            )
        });
        let operands = operands.collect();
        let nest = Nest::new(planner, "a matrix product", microkernel, blocking, operands, epilogue);
        planner.add(nest.over_segments(segments));
    }

    /// `Cᵀ = Bᵀ × Aᵀ`.
    fn transposed(self) -> Self {
        Self { a: self.b, b: self.a, epilogue: Epilogue { axes: self.epilogue.axes.transposed(), ..self.epilogue } }
    }

    /// Matrices of the batch that share their B become more rows of one.
    fn folded(mut self) -> Self {
        for at in (0..self.b.axes.batch.len()).rev() {
            if self.b.formulas.iter().all(|formula| formula.repeats_along(self.b.axes.batch[at])) {
                self.b.axes.batch.remove(at);
                for axes in [&mut self.a.axes, &mut self.epilogue.axes] {
                    axes.rows.insert(0, axes.batch.remove(at));
                }
            }
        }
        self
    }

    fn problem<E: Cell>(&self, planner: &Planner) -> Problem {
        let Self { a, b, epilogue } = self;
        let (costs, formula_a, formula_b) = (planner.costs(), &a.formulas[0], &b.formulas[0]);
        let ([batch, rows, k], [_, cols, _]) = (a.sizes(), b.sizes());
        let is_column_major = MatrixA::<E>::is_column_major(planner, formula_a, &a.axes);
        let staging = match formula_a.as_view() {
            Some(view) if view.data_type == E::TYPE && formula_a.step(&a.axes.cols) == Some(1) => costs.a_in_place,
            _ if is_column_major => costs.a_column_major + moving_cost(costs, formula_a, &a.axes.rows, &a.axes.cols),
            _ => moving_cost(costs, formula_a, &a.axes.cols, &a.axes.rows),
        };
        let (packing, max_kc) = OperandB::<E>::cost_and_max_kc(planner, formula_b, &b.axes.transposed(), rows);
        let stored = Formula::of(&epilogue.body.stores[0].view);
        Problem {
            batch,
            rows: Dimension::Plain(rows),
            cols,
            k: Dimension::Plain(k),
            gemms: a.formulas.len(),
            tallest: if is_column_major { 48 } else { 96 },
            max_kc: max_kc.or(is_column_major.then_some(256)),
            spread: 1.0,
            staging,
            packing,
            storing: moving_cost(costs, &stored, &epilogue.axes.cols, &epilogue.axes.rows),
            can_split: true,
        }
    }
}
