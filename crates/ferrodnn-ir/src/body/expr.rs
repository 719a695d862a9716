//! Bodies written as formulas.

use std::cell::RefCell;
use std::ops;

use crate::{Binary, Body, DataType, Kind, Loop, Op, Precision, Reduction, Scalar, Store, Unary, ValueId, View};

/// A [`Loop`] being written. Views are broadcast to its dims, aligned from the right.
#[derive(Debug)]
pub struct Space {
    dims: Vec<usize>,
    reduced: Vec<bool>,
    body: RefCell<Body>,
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
        self.push(Op::Constant(value))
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

    pub(crate) fn finish(self, least: Precision) -> Loop {
        let mut body = self.body.into_inner();
        body.prune();
        // A lone double, such as an epsilon, is no reason to work on whole tensors in f64.
        let tensors =
            body.loads().filter(|view| view.distinct() > 1).chain(body.stores.iter().map(|store| &store.view));
        body.precision = tensors.map(|view| Precision::holding(view.data_type)).fold(least, Precision::max);
        Loop::new(&self.dims, &self.reduced, body).expect("every store fits its space")
    }

    fn push(&self, op: Op) -> Expr<'_> {
        Expr { space: self, value: self.body.borrow_mut().push(op) }
    }
}

/// A value at each point of a [`Space`]. Operands of different kinds are converted to the greater.
#[derive(Clone, Copy, Debug)]
pub struct Expr<'a> {
    space: &'a Space,
    value: ValueId,
}

/// An expression or a literal.
pub trait Term<'a> {
    /// The term as an expression of `space`.
    fn into_expr(self, space: &'a Space) -> Expr<'a>;
}

impl<'a> Term<'a> for Expr<'a> {
    fn into_expr(self, _: &'a Space) -> Expr<'a> {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn into_expr(self, space: &'a Space) -> Expr<'a> {
        space.constant(Scalar::Float(self))
    }
}

impl<'a> Term<'a> for i64 {
    fn into_expr(self, space: &'a Space) -> Expr<'a> {
        space.constant(Scalar::Int(self))
    }
}

macro_rules! unary_methods {
    ($($method:ident: $function:ident),*) => {$(
        #[doc = concat!("[`Unary::", stringify!($function), "`] of the value.")]
        pub fn $method(self) -> Self {
            self.unary(Unary::$function)
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident: $function:ident),*) => {$(
        #[doc = concat!("[`Binary::", stringify!($function), "`] of the two values.")]
        pub fn $method(self, other: impl Term<'a>) -> Self {
            self.binary(Binary::$function, other)
        }
    )*};
}

impl<'a> Expr<'a> {
    unary_methods!(abs: Abs, ceil: Ceil, floor: Floor, sqrt: Sqrt, rsqrt: Rsqrt, exp: Exp, exp2: Exp2, exp_m1: ExpM1);
    unary_methods!(log: Log, log_1p: Log1p, sin: Sin, tan: Tan, tanh: Tanh, sigmoid: Sigmoid, erf: Erf);
    binary_methods!(min: Min, max: Max, eq: Eq, ne: Ne, lt: Lt, le: Le);

    /// What the value is.
    pub fn kind(self) -> Kind {
        self.space.body.borrow().kind(self.value)
    }

    /// The value as another kind.
    pub fn cast(self, kind: Kind) -> Self {
        let value = self.space.body.borrow_mut().cast(self.value, kind);
        Self { value, ..self }
    }

    /// Whether the value is greater.
    pub fn gt(self, other: impl Term<'a>) -> Self {
        other.into_expr(self.space).lt(self)
    }

    /// Whether the value is greater or equal.
    pub fn ge(self, other: impl Term<'a>) -> Self {
        other.into_expr(self.space).le(self)
    }

    /// `then` where the value is true, and `otherwise` elsewhere.
    pub fn select(self, then: impl Term<'a>, otherwise: impl Term<'a>) -> Self {
        let (then, otherwise) = (then.into_expr(self.space), otherwise.into_expr(self.space));
        let kind = then.kind().max(otherwise.kind());
        self.space.push(Op::Select(self.cast(Kind::Bool).value, then.cast(kind).value, otherwise.cast(kind).value))
    }

    /// The value after storing it as `data_type`.
    pub fn rounded(self, data_type: DataType) -> Self {
        self.space.push(Op::Round(data_type, self.cast(Kind::of(data_type)).value))
    }

    /// The least value of `data_type` that is no less than this one, which is not negative; at most the greatest.
    pub fn rounded_up(self, data_type: DataType) -> Self {
        self.space.push(Op::RoundUp(data_type, self.cast(Kind::Float).value))
    }

    /// The sum over the reduced axes.
    pub fn sum(self) -> Self {
        self.reduce(Reduction::Sum)
    }

    /// The mean over the reduced axes.
    pub fn mean(self) -> Self {
        self.sum() / self.space.row_len() as f64
    }

    /// The biased variance over the reduced axes.
    pub fn variance(self) -> Self {
        self.reduce(Reduction::Variance)
    }

    /// The value combined over the reduced axes.
    pub fn reduce(self, reduction: Reduction) -> Self {
        let x = self.at_least(if reduction == Reduction::Variance { Kind::Float } else { Kind::Int });
        match (self.space.row_len(), reduction) {
            (1, Reduction::Variance) => x.binary(Binary::Sub, x),
            (1, _) => x,
            _ => self.space.push(Op::Reduce(reduction, x.value)),
        }
    }

    fn at_least(self, kind: Kind) -> Self {
        self.cast(self.kind().max(kind))
    }

    fn unary(self, function: Unary) -> Self {
        let x = match function {
            Unary::Not => self.cast(Kind::Bool),
            Unary::Ceil | Unary::Floor if self.kind() != Kind::Float => return self,
            Unary::Neg | Unary::Abs => self.at_least(Kind::Int),
            _ => self.cast(Kind::Float),
        };
        self.space.push(Op::Unary(function, x.value))
    }

    fn binary(self, function: Binary, other: impl Term<'a>) -> Self {
        let other = other.into_expr(self.space);
        let kind = match function {
            Binary::And | Binary::Or => Kind::Bool,
            _ => self.kind().max(other.kind()).max(Kind::Int),
        };
        self.space.push(Op::Binary(function, self.cast(kind).value, other.cast(kind).value))
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident: $function:ident),*) => {$(
        impl<'a, T: Term<'a>> ops::$operator<T> for Expr<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$function, other)
            }
        }

        impl<'a> ops::$operator<Expr<'a>> for f64 {
            type Output = Expr<'a>;
            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.into_expr(other.space).binary(Binary::$function, other)
            }
        }
    )*};
}

operators!(Add::add: Add, Sub::sub: Sub, Mul::mul: Mul, Div::div: Div, BitAnd::bitand: And, BitOr::bitor: Or);

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}
