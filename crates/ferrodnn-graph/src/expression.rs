//! Arithmetic on tensors, written with Rust's operators.

use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::ops::{self, PointwiseMode, ReductionMode};
use crate::{Graph, Tensor, TensorId};

/// Operations on tensors and numbers that [`Graph::compute`] has yet to add: `(x.matmul(w) + bias).relu() * 0.5`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Expression(Vec<Step>);

/// In postfix order.
#[derive(Clone, Debug)]
enum Step {
    Tensor(TensorId),
    Float(f64),
    Integer(i64),
    Unary(PointwiseMode),
    Binary(PointwiseMode),
    Matmul,
    Reduce(ReductionMode, Vec<i64>),
    Reshape(Vec<i64>),
}

impl Graph {
    /// Adds a node for each operation of an expression, and returns its result.
    pub fn compute(&mut self, expression: impl Into<Expression>) -> TensorId {
        let mut stack = Vec::new();
        for step in expression.into().0 {
            let mut pop = || stack.pop().expect("operands come before their operation");
            let result = match step {
                Step::Tensor(id) => id,
                Step::Float(number) => self.tensor(Tensor::constant(number)),
                Step::Integer(number) => self.tensor(Tensor::integer(number)),
                Step::Unary(mode) => self.pointwise(mode, [pop()]),
                Step::Binary(_) | Step::Matmul => match (pop(), pop(), step) {
                    (b, a, Step::Binary(mode)) => self.pointwise(mode, [a, b]),
                    (b, a, _) => self.add(ops::matmul(a, b)).c,
                },
                Step::Reduce(mode, axes) => {
                    let y = self.add(ops::reduction(mode, pop())).y;
                    self.reduce_along(y, axes);
                    y
                }
                Step::Reshape(shape) => self.add(ops::view(pop()).shape(shape)).y,
            };
            stack.push(result);
        }
        stack[0]
    }
}

impl Expression {
    fn then(mut self, operand: Option<Self>, step: Step) -> Self {
        self.0.extend(operand.into_iter().flat_map(|operand| operand.0).chain([step]));
        self
    }
}

macro_rules! leaves {
    ($($type:ty: $step:ident),*) => {$(
        impl From<$type> for Expression {
            fn from(leaf: $type) -> Self {
                Self(vec![Step::$step(leaf)])
            }
        }
    )*};
}

leaves!(TensorId: Tensor, f64: Float, i64: Integer);

macro_rules! operations {
    ($($type:ty),*) => {$(
        impl $type {
            /// The [matrix product](ops::matmul).
            pub fn matmul(self, other: impl Into<Expression>) -> Expression {
                Expression::from(self).then(Some(other.into()), Step::Matmul)
            }

            /// A [pointwise](ops::pointwise) function of one input.
            pub fn map(self, mode: PointwiseMode) -> Expression {
                Expression::from(self).then(None, Step::Unary(mode))
            }

            /// The greater of each element and 0.
            pub fn relu(self) -> Expression {
                self.map(PointwiseMode::ReluFwd)
            }

            /// A [reduction](ops::reduction) along some axes, which stay with size 1. A negative one counts from the end.
            pub fn reduce(self, mode: ReductionMode, axes: impl Into<Vec<i64>>) -> Expression {
                Expression::from(self).then(None, Step::Reduce(mode, axes.into()))
            }

            /// A [view](ops::view) of the same elements with other dims. One of those may be −1.
            pub fn reshape(self, shape: impl Into<Vec<i64>>) -> Expression {
                Expression::from(self).then(None, Step::Reshape(shape.into()))
            }
        }

        impl Neg for $type {
            type Output = Expression;

            fn neg(self) -> Expression {
                self.map(PointwiseMode::Neg)
            }
        }

        operators!($type: Add add, Sub sub, Mul mul, Div div);
    )*};
}

macro_rules! operators {
    ($type:ty: $($trait:ident $method:ident),*) => {$(
        impl<T: Into<Expression>> $trait<T> for $type {
            type Output = Expression;

            fn $method(self, other: T) -> Expression {
                Expression::from(self).then(Some(other.into()), Step::Binary(PointwiseMode::$trait))
            }
        }

        impl $trait<$type> for f64 {
            type Output = Expression;

            fn $method(self, other: $type) -> Expression {
                Expression::from(self).$method(other)
            }
        }
    )*};
}

operations!(TensorId, Expression);
