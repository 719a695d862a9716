//! Elementwise functions, reductions and matrix products.
//!
//! Results have the widened type of their operands, so that an operator rounds or wraps only once, when it casts back.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use ferrodnn_graph::ops::{self, ElementwiseMode, Pointwise, PointwiseMode, ReductionMode};
use ferrodnn_graph::{Op, Result, ensure};

use super::{Builder, Source, Value, broadcast};
use crate::ElementType::{self, Bool, Double, Float, Int64};
use crate::sizes::{Dim, volume};

/// A value, or a number that stands for one.
pub trait Operand<'b>: Copy {
    fn value(self, builder: &'b Builder<'b>) -> Value<'b>;
}

impl<'b> Operand<'b> for Value<'b> {
    fn value(self, _: &'b Builder<'b>) -> Self {
        self
    }
}

/// It keeps all its digits beside a double, and widens nothing.
impl<'b> Operand<'b> for f64 {
    fn value(self, builder: &'b Builder<'b>) -> Value<'b> {
        builder.define(Float, &[], Source::Number(self))
    }
}

impl<'b> Operand<'b> for Dim<'b> {
    fn value(self, builder: &'b Builder<'b>) -> Value<'b> {
        builder.define(Int64, &[], Source::Integers(vec![self]))
    }
}

impl<'b> Operand<'b> for i64 {
    fn value(self, builder: &'b Builder<'b>) -> Value<'b> {
        Dim::Fixed(self).value(builder)
    }
}

fn promoted(operands: &[Value]) -> ElementType {
    [Double, Float].into_iter().find(|&wide| operands.iter().any(|x| x.ty.widened() == wide)).unwrap_or(Int64)
}

/// The type of a result that is one of the two.
fn either<'b>(a: Value<'b>, b: Value<'b>) -> ElementType {
    if a.ty == b.ty { a.ty } else { promoted(&[a, b]) }
}

macro_rules! binary {
    ($($method:ident: $mode:ident),*) => {$(
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.zip(PointwiseMode::$mode, other)
        }
    )*};
}

macro_rules! unary {
    ($($method:ident: $mode:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.map(PointwiseMode::$mode)
        }
    )*};
}

macro_rules! operators {
    ($($trait:ident, $method:ident: $mode:ident;)*) => {$(
        impl<'b, T: Operand<'b>> $trait<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.zip(PointwiseMode::$mode, other)
            }
        }
    )*};
}

operators! {
    Add, add: Add;
    Sub, sub: Sub;
    Mul, mul: Mul;
    Div, div: Div;
    BitAnd, bitand: LogicalAnd;
    BitOr, bitor: LogicalOr;
}

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { self.map(PointwiseMode::Neg) } else { self * -1 }
    }
}

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.equals(0)
    }
}

impl<'b> Value<'b> {
    binary!(equals: CmpEq, differs: CmpNeq, less: CmpLt, greater: CmpGt, at_most: CmpLe, at_least: CmpGe, min: Min, max: Max);
    unary!(abs: Abs, exp: Exp, log: Log, sqrt: Sqrt, rsqrt: Rsqrt, reciprocal: Reciprocal, floor: Floor);
    unary!(tanh: TanhFwd, sigmoid: SigmoidFwd);

    pub fn map(self, mode: PointwiseMode) -> Self {
        self.map_with(mode, |op| op)
    }

    /// A function of one operand that has attributes.
    pub fn map_with(self, mode: PointwiseMode, set: impl FnOnce(Pointwise) -> Pointwise) -> Self {
        let keeps_integers = matches!(mode, PointwiseMode::Abs | PointwiseMode::ReluFwd);
        let ty = if keeps_integers || self.ty.is_float() { self.ty.widened() } else { Float };
        self.builder.apply(set(ops::pointwise(mode, self.id)), ty, &self.shape)
    }

    pub fn zip(self, mode: PointwiseMode, other: impl Operand<'b>) -> Self {
        use PointwiseMode::*;
        let other = other.value(self.builder);
        let ty = match mode {
            CmpEq | CmpNeq | CmpLt | CmpGt | CmpLe | CmpGe | LogicalAnd | LogicalOr => Bool,
            Min | Max => either(self, other),
            _ => promoted(&[self, other]),
        };
        self.builder.broadcasting(ops::pointwise(mode, self.id).in_1(other.id), ty, [self, other], |[a, b]| {
            let truth = |answer: bool| Dim::Fixed(answer.into());
            Some(match mode {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div if a >= 0 && b > 0 => a / b,
                Min => a.min(b),
                Max => a.max(b),
                CmpEq => truth(a == b),
                CmpNeq => truth(a != b),
                CmpLt => truth(a < b),
                CmpGt => truth(a > b),
                CmpLe => truth(a <= b),
                CmpGe => truth(a >= b),
                LogicalAnd => truth(a != 0 && b != 0),
                LogicalOr => truth(a != 0 || b != 0),
                _ => return None,
            })
        })
    }

    /// Of a condition.
    pub fn select(self, then: impl Operand<'b>, otherwise: impl Operand<'b>) -> Self {
        let (a, b) = (then.value(self.builder), otherwise.value(self.builder));
        let op = ops::pointwise(PointwiseMode::BinarySelect, a.id).in_1(b.id).in_2(self.id);
        self.builder.broadcasting(op, either(a, b), [a, b, self], |[a, b, holds]| Some(if holds != 0 { a } else { b }))
    }

    /// Times a factor, with no node if that is 1.
    pub fn scaled(self, factor: f64) -> Self {
        if factor == 1.0 { self } else { self * factor }
    }

    pub fn clamp(self, least: impl Operand<'b>, greatest: impl Operand<'b>) -> Self {
        self.max(least).min(greatest)
    }

    pub fn is_nan(self) -> Self {
        self.differs(self)
    }

    pub fn apply(self, mode: ElementwiseMode) -> Self {
        let ty = if self.ty == Bool { Bool } else { self.ty.widened() };
        self.builder.apply(ops::elementwise(mode, self.id), ty, &self.shape)
    }

    pub fn combine(self, mode: ElementwiseMode, other: impl Operand<'b>) -> Self {
        let other = other.value(self.builder);
        let (op, ty) = (ops::elementwise(mode, self.id).b(other.id), promoted(&[self, other]));
        self.builder.broadcasting(op, ty, [self, other], |[a, b]| {
            (matches!(mode, ElementwiseMode::Remainder | ElementwiseMode::Fmod) && a >= 0 && b > 0).then(|| a % b)
        })
    }

    /// The operands of the pointwise function that computes it, if that has this mode.
    pub fn operands_of<const N: usize>(self, mode: PointwiseMode) -> Option<[Self; N]> {
        let (op, inputs) = self.producer()?;
        matches!(op, Op::Pointwise(op) if op.mode == mode).then(|| inputs.try_into().ok())?
    }

    /// The axes stay, with size 1.
    pub fn reduce(self, mode: ReductionMode, axes: &[usize]) -> Self {
        use ReductionMode::*;
        let mut shape = self.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = Dim::Fixed(1));
        let ty = match mode {
            Min | Max => self.ty,
            Avg | Norm2 if !self.ty.is_float() => Double,
            _ => self.ty.widened(),
        };
        match (self.integers_at_hand(), mode) {
            (Some([]), Mul) => self.builder.full(ty, &shape, 1.0),
            (Some([]), Min) => self.builder.full(ty, &shape, f64::INFINITY),
            (Some([]), Max) => self.builder.full(ty, &shape, f64::NEG_INFINITY),
            (Some([]), Avg) => self.builder.full(ty, &shape, f64::NAN),
            (Some([]), _) => self.builder.full(ty, &shape, 0.0),
            (Some(integers), Mul) if volume(&shape).is_always(1) => {
                volume(integers).value(self.builder).reshape(&shape)
            }
            _ => self.builder.apply(ops::reduction(mode, self.id), ty, &shape),
        }
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(ReductionMode::Add, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Self {
        self.reduce(ReductionMode::Avg, axes)
    }

    pub fn softmax(self, axis: usize) -> Self {
        let rows = self.move_axis(axis, self.rank() - 1);
        self.builder.apply(ops::softmax(rows.id), self.ty.widened(), &rows.shape).move_axis(self.rank() - 1, axis)
    }

    /// As NumPy's.
    pub fn matmul(self, other: Self) -> Result<Self> {
        ensure!(self.rank().min(other.rank()) > 0, "a scalar is no operand of a matrix product");
        if other.rank() == 1 {
            let product = self.matmul(other.unsqueeze(1))?;
            return Ok(product.squeeze(product.rank() - 1));
        }
        let (&k, rows) = self.shape.split_last().expect("it has an axis");
        let (batch, &[other_k, columns]) = other.shape.split_last_chunk().expect("it has two axes");
        ensure!(k == other_k, "the shapes {:?} and {:?} cannot be multiplied", self.shape, other.shape);
        let (batch, rows) = (broadcast(&rows[..rows.len().saturating_sub(1)], batch)?, rows.last());
        let shape = Vec::from_iter(batch.iter().chain(rows).copied().chain([columns]));
        let ty = promoted(&[self, other]);
        if self.is_empty() || other.is_empty() {
            return Ok(self.builder.full(ty, &shape, 0.0));
        }
        // One matrix on the right makes one GEMM of the whole batch.
        let (a, b, leading) = match other.rank() {
            2 => (self.merge(0..self.rank() - 1), other, vec![volume(&shape[..shape.len() - 1])]),
            _ => {
                let [a, b] = [self, other].map(|x| x.with_rank(batch.len() + 2));
                (a, b, [&batch[..], &[a.shape[batch.len()]]].concat())
            }
        };
        Ok(self.builder.apply(ops::matmul(a.id, b.id), ty, &[&leading[..], &[columns]].concat()).reshape(&shape))
    }
}

impl<'b> Builder<'b> {
    /// An elementwise operation, which `fold` does at once on lists of integers, if it can.
    fn broadcasting<const N: usize>(
        &'b self,
        op: impl Into<Op>,
        ty: ElementType,
        operands: [Value<'b>; N],
        fold: impl Fn([Dim<'b>; N]) -> Option<Dim<'b>>,
    ) -> Value<'b> {
        let shape = match operands.iter().try_fold(Vec::new(), |shape, x| broadcast(&shape, &x.shape)) {
            Ok(shape) => shape,
            Err(mistake) => {
                let highest = operands.into_iter().fold(operands[0], |a, b| if b.rank() > a.rank() { b } else { a });
                return highest.mistaken(&highest.shape, mistake);
            }
        };
        let folded = || {
            let lists = operands.iter().map(|x| x.integers_at_hand()).collect::<Option<Vec<_>>>()?;
            let count = volume(&shape).hint() as usize;
            let are_aligned = lists.iter().all(|list| list.len() == 1 || list.len() == count);
            let element = |at: usize| fold(std::array::from_fn(|side| lists[side][at % lists[side].len()]));
            are_aligned.then(|| (0..count).map(element).collect())?
        };
        match folded() {
            Some(integers) => self.define(ty, &shape, Source::Integers(integers)),
            None => self.apply(op, ty, &shape),
        }
    }
}
