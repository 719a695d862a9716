//! Plans a GEMM of plain matrices, whichever way round suits their layouts.

use ferrodnn_ir::View;

use super::operand_a::MatrixA;
use super::quantized_b::QuantizedB;
use super::quantized_thin::QuantizedThin;
use super::thin::Thin;
use super::{Blocking, Dimension, Epilogue, Nest, OperandB, Operands, Problem};
use crate::evaluator::{Axes, Formula};
use crate::integer;
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::simd::{Cell, CellFormat};

/// The A, or the transposed B, of each GEMM, or one that all share. The columns of its axes are K.
#[derive(Clone)]
pub(crate) struct Side {
    pub formulas: Vec<Formula>,
    pub axes: Axes,
}

#[derive(Clone)]
pub(crate) struct Matrices<'a> {
    pub gemms: usize,
    pub a: Side,
    pub b: Side,
    pub epilogue: Epilogue<'a>,
}

/// The cycles, per cell, of moving a tensor to or from tiles with these columns and rows.
pub(crate) fn moving_cost(planner: &Planner, formula: &Formula, cols: &[usize], rows: &[usize]) -> f64 {
    let costs = planner.costs();
    formula.computing_cost(planner, cols, rows)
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

    fn lie_alike(&self) -> bool {
        let lies_along_k = |formula: &Formula| formula.step(&self.axes.cols) == Some(1);
        self.formulas.iter().all(|formula| lies_along_k(formula) == lies_along_k(&self.formulas[0]))
    }

    fn is_quantized<E: Cell>(&self, planner: &Planner) -> bool {
        self.formulas.iter().all(|formula| QuantizedB::<E>::block(planner, formula, &self.axes.transposed()).is_some())
    }

    fn grouped(&self, count: usize) -> Option<Self> {
        let axis = *self.axes.cols.iter().rfind(|&&axis| self.formulas[0].dims[axis] > 1)?;
        let formulas = self.formulas.iter().map(|formula| formula.grouped(axis, count)).collect::<Option<_>>()?;
        Some(Self { formulas, axes: self.axes.clone() })
    }
}

/// How the GEMMs are multiplied.
enum Method<E: 'static> {
    Thin,
    QuantizedThin,
    Nest(Microkernel<E>, Box<Blocking>),
}

impl Matrices<'_> {
    pub fn plan<E: Cell>(self, planner: &mut Planner) {
        match self.choose::<E>(planner) {
            (way, Method::Thin) => Thin::<E>::plan(planner, &way),
            (way, Method::QuantizedThin) => QuantizedThin::<E>::plan(planner, &way),
            (way, Method::Nest(microkernel, blocking)) => way.add(planner, microkernel, *blocking, None),
        }
    }

    /// The cycles that the slowest thread is expected to compute for, if they can run as one kernel.
    pub fn cycles<E: Cell>(self, planner: &mut Planner) -> Option<f64> {
        // One blocking cannot suit operands that lie differently.
        if !(self.a.lie_alike() && self.b.lie_alike() && self.can_run_epilogue()) {
            return None;
        }
        let (way, method) = self.choose::<E>(planner);
        let (multiplying, piece) = match method {
            Method::Thin => Thin::<E>::cycles(planner, &way),
            Method::QuantizedThin => QuantizedThin::<E>::cycles(planner, &way),
            Method::Nest(_, blocking) => (blocking.cycles, [blocking.rows.size, blocking.cols.size]),
        };
        Some(multiplying + way.epilogue.cycles(planner, piece)? / planner.thread_count() as f64)
    }

    /// Folding joins axes, and other ones if tuning turns the GEMM, which can leave a reduction across rows and columns.
    pub fn can_run_epilogue(&self) -> bool {
        !self.epilogue.reduces()
            || [self.clone(), self.clone().transposed()].into_iter().all(|way| way.folded().epilogue.can_run())
    }

    fn choose<E: Cell>(self, planner: &mut Planner) -> (Self, Method<E>) {
        let ways = [self.clone(), self.clone().transposed()].map(Self::folded);
        if self.epilogue.sums_integers() {
            return Self::choose_nest(
                planner,
                ways.map(|way| way.in_quads(planner).expect("only what can run is narrowed")),
            );
        }
        let singles = Microkernel::new(planner.isa);
        // Only as B are quantized weights packed, whatever the other way round is estimated to take.
        if let Some(way) = ways.iter().find(|way| way.b.is_quantized::<E>(planner)) {
            let method = match QuantizedThin::<E>::suits(planner, way) {
                true => Method::QuantizedThin,
                false => Method::Nest(singles, Box::new(way.problem(planner, singles).block(planner, singles))),
            };
            return (way.clone(), method);
        }
        if let Some(way) = ways.iter().find(|way| Thin::<E>::suits(planner, way)) {
            return (way.clone(), Method::Thin);
        }
        Self::choose_nest(planner, ways.map(|way| way.packed(planner, CellFormat::Pairs).unwrap_or((way, singles))))
    }

    fn choose_nest<E: Cell>(planner: &mut Planner, ways: [(Self, Microkernel<E>); 2]) -> (Self, Method<E>) {
        let [straight, turned] = ways.map(|(way, microkernel)| {
            let problem = way.problem(planner, microkernel);
            (problem.block(planner, microkernel).cycles, problem, microkernel, way)
        });
        let (_, problem, microkernel, way) = if planner.prefers(turned.0 < straight.0) { turned } else { straight };
        (way, Method::Nest(microkernel, Box::new(problem.block(planner, microkernel))))
    }

    /// The same GEMMs with several values in each cell, and their microkernel.
    fn packed<E: Cell>(&self, planner: &Planner, format: CellFormat) -> Option<(Self, Microkernel<E>)> {
        let (a, b) = (self.a.grouped(format.k_pack())?, self.b.grouped(format.k_pack())?);
        Some((Self { a, b, ..self.clone() }, Microkernel::packing(planner.features(), format)?))
    }

    fn in_quads<E: Cell>(&self, planner: &Planner) -> Option<(Self, Microkernel<E>)> {
        self.packed(planner, integer::format_of([self.a.formulas[0].as_view()?, self.b.formulas[0].as_view()?]))
    }

    pub(super) fn plan_segments<E: Cell>(mut self, planner: &mut Planner, starts: &View) {
        self.b.formulas.iter_mut().for_each(Formula::treat_as_variable);
        let microkernel = Microkernel::<E>::new(planner.isa);
        let blocking = Problem { can_split: false, ..self.problem(planner, microkernel) }.block(planner, microkernel);
        self.add(planner, microkernel, blocking, Some(starts));
    }

    fn add<E: Cell>(
        &self,
        planner: &mut Planner,
        microkernel: Microkernel<E>,
        blocking: Blocking,
        segments: Option<&View>,
    ) {
        let Self { gemms, a, b, epilogue } = self;
        let operands = Operands {
            gemms: *gemms,
            a: a.formulas
                .iter()
                .map(|formula| MatrixA::new(planner, microkernel, formula, &a.axes, &blocking))
                .collect(),
            b: b.formulas
                .iter()
                .map(|formula| OperandB::new(planner, formula, &b.axes.transposed(), &blocking))
                .collect(),
        };
        let nest = Nest::new(planner, "a GEMM", microkernel, blocking, operands, epilogue);
        planner.add(nest.over_segments(segments));
    }

    /// `Cᵀ = Bᵀ × Aᵀ`.
    fn transposed(self) -> Self {
        Self {
            gemms: self.gemms,
            a: self.b,
            b: self.a,
            epilogue: Epilogue { axes: self.epilogue.axes.transposed(), ..self.epilogue },
        }
    }

    /// Matrices of the batch that share their B become more rows of one, and those that share their A more columns.
    fn folded(self) -> Self {
        self.with_more_rows().transposed().with_more_rows().transposed()
    }

    fn with_more_rows(mut self) -> Self {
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

    fn problem<E: Cell>(&self, planner: &Planner, microkernel: Microkernel<E>) -> Problem {
        let Self { gemms, a, b, epilogue } = self;
        let (costs, formula_a, formula_b) = (planner.costs(), &a.formulas[0], &b.formulas[0]);
        let ([batch, rows, k], [_, cols, _]) = (a.sizes(), b.sizes());
        let is_column_major = MatrixA::is_column_major(planner, microkernel, formula_a, &a.axes);
        let staging = match formula_a.as_view() {
            Some(view) if view.data_type == E::TYPE && formula_a.step(&a.axes.cols) == Some(1) => costs.a_in_place,
            _ if is_column_major => costs.a_column_major + moving_cost(planner, formula_a, &a.axes.rows, &a.axes.cols),
            _ => moving_cost(planner, formula_a, &a.axes.cols, &a.axes.rows),
        };
        let (packing, max_kc) = OperandB::<E>::cost_and_max_kc(planner, formula_b, &b.axes.transposed(), rows);
        let stored = epilogue.body.stores.iter().map(|store| &store.view).max_by_key(|view| view.distinct());
        let stored = Formula::of(stored.expect("an epilogue stores something"));
        // An operand that the GEMMs share is staged once.
        let share = |side: &Side| side.formulas.len() as f64 / *gemms as f64;
        Problem {
            batch,
            rows: Dimension::Plain(rows),
            cols,
            k: Dimension::Plain(k),
            gemms: *gemms,
            tallest: if is_column_major { 48 } else { 96 },
            max_kc: max_kc.or(is_column_major.then_some(256)),
            spread: 1.0,
            staging: staging * share(a),
            packing: packing * share(b),
            storing: moving_cost(planner, &stored, &epilogue.axes.cols, &epilogue.axes.rows),
            can_split: !epilogue.sums_integers(),
        }
    }
}
