//! The iteration space that a formula is written in.

use std::cell::RefCell;

use crate::{Binary, Body, Expr, Kind, Loop, Op, Precision, Scalar, Store, Term, Type, View};

/// A [`Loop`] being written. Views are broadcast to its dims, aligned from the right.
///
/// Its floats have no width yet. They all get the same one, that of the node, when the loop is finished.
#[derive(Debug)]
pub struct Space {
    dims: Vec<usize>,
    reduced: Vec<bool>,
    pub(super) body: RefCell<Body>,
}

impl Space {
    /// A space for elementwise work.
    pub fn new(dims: &[usize]) -> Self {
        Self::reducing(dims, [])
    }

    /// A space in which [`Expr::sum`] and its kin combine values over `axes`.
    pub fn reducing(dims: &[usize], axes: impl IntoIterator<Item = usize>) -> Self {
        let mut reduced = vec![false; dims.len()];
        axes.into_iter().for_each(|axis| reduced[axis] = dims[axis] > 1);
        Self { dims: dims.to_vec(), reduced, body: RefCell::default() }
    }

    /// The number of values that a reduction combines.
    pub fn row_len(&self) -> usize {
        self.dims.iter().zip(&self.reduced).filter(|(_, reduced)| **reduced).map(|(size, _)| size).product()
    }

    /// A literal.
    pub fn constant(&self, value: Scalar) -> Expr<'_> {
        self.push(Op::Constant(if let Scalar::Int(_) = value { Type::I64 } else { Type::F64 }, value))
    }

    /// The view's element at each point.
    pub fn load(&self, view: &View) -> Expr<'_> {
        self.push(Op::Load(view.broadcast(&self.dims)))
    }

    /// The element of a view that has one for each block of the space; edge blocks may be partial.
    pub fn load_blocks(&self, view: &View, block: &[usize]) -> Expr<'_> {
        let counts: Vec<_> = self.dims.iter().zip(block).map(|(size, block)| size.div_ceil(*block)).collect();
        let view = View { dims: self.dims.clone(), ..view.broadcast(&counts) };
        let block: Vec<_> =
            block.iter().zip(&counts).map(|(&block, &count)| if count == 1 { 1 } else { block }).collect();
        self.push(if block.iter().all(|&size| size == 1) { Op::Load(view) } else { Op::LoadBlock(view, block) })
    }

    /// [`Op::Gather`].
    pub fn gather<'a>(&'a self, view: &View, offset: Expr<'a>, reach: usize) -> Expr<'a> {
        self.push(Op::Gather { view: view.broadcast(&self.dims), offset: offset.cast(Kind::Int).value, reach })
    }

    /// The view's element at each point. Where it is not valid, the run fails as for an index out of range.
    pub fn load_checked<'a>(&'a self, view: &View, is_valid: Expr<'a>) -> Expr<'a> {
        self.gather(view, is_valid.select(0, 1), 1)
    }

    /// A literal integer that follows from sizes.
    pub fn size(&self, size: usize) -> Expr<'_> {
        self.constant(Scalar::Int(size as i64))
    }

    /// Each point's coordinate along an axis, as an integer.
    pub fn coordinate(&self, axis: usize) -> Expr<'_> {
        self.push(Op::Index((0..self.dims.len()).map(|i| usize::from(i == axis && self.dims[i] > 1)).collect()))
    }

    /// Each point's place in row-major order, as an integer.
    pub fn position(&self) -> Expr<'_> {
        let strides = crate::packed_strides(&self.dims);
        self.push(Op::Index(
            strides.iter().zip(&self.dims).map(|(&step, &size)| step * usize::from(size > 1)).collect(),
        ))
    }

    /// [`uniform`](crate::uniform) of three integers.
    pub fn uniform<'a>(&'a self, seed: Expr<'a>, offset: Expr<'a>, counter: Expr<'a>) -> Expr<'a> {
        let [seed, offset, counter] = [seed, offset, counter].map(|x| x.cast(Kind::Int).value);
        self.push(Op::Uniform(seed, offset, counter))
    }

    /// Stores a value in a view that has the space's dims or, for a result of reductions, 1 on every reduced axis.
    pub fn store<'a>(&'a self, view: &View, value: impl Term<'a>) {
        let value = value.into_expr(self).cast(Kind::of(view.data_type)).value;
        self.body.borrow_mut().stores.push(Store { view: view.broadcast(&self.dims), value, across_rows: false });
    }

    /// The loop, with floats of `least` precision or more. A load that `constant` knows the value of becomes a literal.
    pub(crate) fn finish(self, least: Precision, constant: impl Fn(&View) -> Option<Scalar>) -> Loop {
        let mut formula = self.body.into_inner();
        formula.prune();
        let mut body = typed(&formula, least.max(needed_precision(&formula)).into(), constant);
        contract_products(&mut body);
        Loop::new(&self.dims, &self.reduced, body).expect("every store fits its space")
    }

    pub(super) fn push(&self, op: Op) -> Expr<'_> {
        Expr { space: self, value: self.body.borrow_mut().push(op) }
    }
}

/// A lone double, such as an epsilon, is no reason to work on the tensors beside it in f64. Nor are wide integers,
/// such as indices, in a formula that converts nothing between integers and floats.
fn needed_precision(formula: &Body) -> Precision {
    let mixes = formula.ops.iter().any(|op| match *op {
        Op::Cast(to, x) if !matches!(formula.ops[x], Op::Constant(..)) => {
            matches!((to.kind(), formula.kind(x)), (Kind::Int, Kind::Float) | (Kind::Float, Kind::Int))
        }
        _ => false,
    });
    let counts = |view: &&View| mixes || view.data_type.is_float();
    let decides = |op: &&Op| {
        let is_lone = |view: &View| view.distinct() == 1 && !matches!(op, Op::Gather { .. });
        op.view().is_some_and(|view| !is_lone(view) || Type::of(view.data_type) == Type::F32)
    };
    let has_decider = formula.ops.iter().any(|op| decides(&op));
    let loads = formula.ops.iter().filter(|op| decides(op) || !has_decider).filter_map(Op::view);
    let views = loads.chain(formula.stores.iter().map(|store| &store.view)).filter(counts);
    views.map(|view| Precision::holding(view.data_type)).max().unwrap_or_default()
}

/// The formula with all its arithmetic on floats in `real`.
fn typed(formula: &Body, real: Type, constant: impl Fn(&View) -> Option<Scalar>) -> Body {
    let resolved = |own: Type| if own.kind() == Kind::Float { real } else { own };
    let as_operand = |body: &mut Body, value| body.cast(value, resolved(body.type_of(value)));
    let mut body = formula.rewritten(|body, op| match op {
        Op::Load(ref view) => match constant(view) {
            Some(value) => body.constant(Type::of(view.data_type), value),
            None => body.push(op),
        },
        Op::Cast(to, x) => body.cast(x, resolved(to)),
        Op::Round(data_type, x) => {
            let x = as_operand(body, x);
            body.round(x, data_type)
        }
        _ => {
            let operands: Vec<_> = op.operands().map(|x| (x, as_operand(body, x))).collect();
            body.push(op.renumbered(|x| operands.iter().find(|(old, _)| *old == x).map_or(x, |&(_, new)| new)))
        }
    });
    for Store { view, value, .. } in std::mem::take(&mut body.stores) {
        let value = if body.type_of(value) > real { as_operand(&mut body, value) } else { value };
        body.store(view, value);
    }
    body.prune();
    body
}

/// Joins products to the sums that are their only readers. This is done within one node, before fusion, so that a node
/// gives the same bits in every kernel that computes it.
fn contract_products(body: &mut Body) {
    let mut readers = vec![0; body.ops.len()];
    body.ops
        .iter()
        .flat_map(Op::operands)
        .chain(body.stores.iter().map(|store| store.value))
        .for_each(|x| readers[x] += 1);
    for value in 0..body.ops.len() {
        let (Op::Binary(Binary::Add, x, y), Kind::Float) = (body.ops[value].clone(), body.kind(value)) else {
            continue;
        };
        for (product, term) in [(x, y), (y, x)] {
            if let (&Op::Binary(Binary::Mul, a, b), 1) = (&body.ops[product], readers[product]) {
                body.ops[value] = Op::MulAdd(a, b, term);
            }
        }
    }
    body.prune();
}
