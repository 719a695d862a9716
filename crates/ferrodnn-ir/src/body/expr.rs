//! Bodies written as formulas.

use std::ops;

use super::rounding::may_stay_unrounded;
use crate::{Binary, DataType, Kind, Op, Reduction, Scalar, Space, Unary, ValueId};

/// A value at each point of a [`Space`]. Operands of different kinds are converted to the greater.
#[derive(Clone, Copy, Debug)]
pub struct Expr<'a> {
    pub(super) space: &'a Space,
    pub(super) value: ValueId,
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
    unary_methods!(round: Round, cos: Cos);
    binary_methods!(fmod: Rem, pow: Pow, shift_left: ShiftLeft, shift_right: ShiftRight);
    binary_methods!(bit_and: BitAnd, bit_or: BitOr, bit_xor: BitXor);
    binary_methods!(min: Min, max: Max, eq: Eq, ne: Ne, lt: Lt, le: Le);

    /// What the value is.
    pub fn kind(self) -> Kind {
        self.space.body.borrow().kind(self.value)
    }

    /// The value as another kind.
    pub fn cast(self, kind: Kind) -> Self {
        if self.kind() == kind {
            return self;
        }
        let stored = self.as_stored().value;
        Self { value: self.space.body.borrow_mut().cast(stored, kind.widest()), ..self }
    }

    /// A load's value as it is in its tensor, even if the node that computes that is fused with this one.
    pub fn as_stored(self) -> Self {
        let loaded = self.space.body.borrow().ops[self.value].view().map(|view| view.data_type);
        loaded.filter(|&data_type| may_stay_unrounded(data_type)).map_or(self, |data_type| self.rounded(data_type))
    }

    /// The integer that has this one's low bits in `data_type`.
    pub fn wrapped(self, data_type: DataType) -> Self {
        let x = self.cast(Kind::Int);
        if data_type == DataType::Int64 { x } else { self.space.push(Op::Wrap(data_type, x.value)) }
    }

    /// The value without its fraction.
    pub fn trunc(self) -> Self {
        self.lt(0).select(self.ceil(), self.floor())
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
            Unary::Ceil | Unary::Floor | Unary::Round if self.kind() != Kind::Float => return self,
            Unary::Ceil | Unary::Floor | Unary::Round => self.as_stored(),
            Unary::Neg | Unary::Abs => self.at_least(Kind::Int),
            _ => self.cast(Kind::Float),
        };
        self.space.push(Op::Unary(function, x.value))
    }

    fn binary(self, function: Binary, other: impl Term<'a>) -> Self {
        let other = other.into_expr(self.space);
        let kind = match function {
            Binary::And | Binary::Or => Kind::Bool,
            Binary::Rem => Kind::Float,
            _ if function.is_bitwise() => Kind::Int,
            _ => self.kind().max(other.kind()).max(Kind::Int),
        };
        let is_step = function.compares() || function == Binary::Rem;
        let [x, y] = [self, other].map(|x| if is_step { x.as_stored() } else { x }.cast(kind).value);
        self.space.push(Op::Binary(function, x, y))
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
