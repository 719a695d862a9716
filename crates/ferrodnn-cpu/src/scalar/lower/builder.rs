//! Instructions written as formulas.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops;

use crate::scalar::program::{Binary, Call, Instruction, Lane, Operation, Register, Shape, Unary};

/// Collects instructions, each only once.
#[derive(Default)]
pub(super) struct Builder {
    instructions: RefCell<Vec<Instruction>>,
    known: RefCell<HashMap<Instruction, Register>>,
}

/// A register, and how its lanes are to be treated.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    builder: &'a Builder,
    pub register: Register,
    pub lane: Lane,
}

impl Builder {
    /// An instruction without operands.
    pub fn leaf(&self, operation: Operation, lane: Lane, shape: Shape) -> Value<'_> {
        let (instruction, mut instructions) = (Instruction { operation, lane, shape }, self.instructions.borrow_mut());
        let register = *self.known.borrow_mut().entry(instruction).or_insert_with(|| {
            instructions.push(instruction);
            instructions.len() - 1
        });
        Value { builder: self, register, lane }
    }

    pub fn constant(&self, lane: Lane, bits: u64) -> Value<'_> {
        let bits = if lane.is_wide() { bits } else { bits & u64::from(u32::MAX) };
        self.leaf(Operation::Constant(bits), lane.bits(), Shape::UNIFORM).seen_as(lane)
    }

    pub fn finish(self) -> Vec<Instruction> {
        self.instructions.into_inner()
    }
}

/// A value, or a literal that takes the lane of the value beside it.
pub(super) trait Term<'a>: Copy {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Term<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a> Term<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.builder.constant(other.lane, other.lane.encode(self))
    }
}

/// An integer stands for its bits.
impl<'a> Term<'a> for i64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.builder.constant(other.lane, self.cast_unsigned())
    }
}

impl<'a> Value<'a> {
    fn apply(self, operation: Operation, lane: Lane) -> Self {
        let shape_of = |register: Register| self.builder.instructions.borrow()[register].shape;
        let shape = operation.operands().map(shape_of).fold(Shape::UNIFORM, Shape::or);
        self.builder.leaf(operation, lane, shape)
    }

    /// The same bits.
    pub fn seen_as(self, lane: Lane) -> Self {
        debug_assert_eq!(self.lane.is_wide(), lane.is_wide());
        Self { lane, ..self }
    }

    pub fn bits(self) -> Self {
        self.seen_as(self.lane.bits())
    }

    /// A literal of the same lane.
    pub fn literal(self, value: impl Term<'a>) -> Self {
        value.beside(self)
    }

    pub fn unary(self, function: Unary) -> Self {
        self.apply(Operation::Unary(function, self.register), self.lane)
    }

    /// See [`Unary::Convert`].
    pub fn convert(self, to: Lane) -> Self {
        if to == self.lane { self } else { self.apply(Operation::Unary(Unary::Convert(self.lane), self.register), to) }
    }

    pub fn binary(self, function: Binary, other: impl Term<'a>) -> Self {
        self.apply(Operation::Binary(function, self.register, other.beside(self).register), self.lane)
    }

    pub fn call(self, call: Call, other: Self) -> Self {
        self.apply(Operation::Call(call, self.register, other.register), self.lane)
    }

    pub fn mul_add(self, factor: impl Term<'a>, term: impl Term<'a>) -> Self {
        self.apply(
            Operation::MulAdd(self.register, factor.beside(self).register, term.beside(self).register),
            self.lane,
        )
    }

    pub fn eq(self, other: impl Term<'a>) -> Self {
        self.binary(Binary::Eq, other).bits()
    }

    pub fn lt(self, other: impl Term<'a>) -> Self {
        self.binary(Binary::Lt, other).bits()
    }

    pub fn gt(self, other: impl Term<'a>) -> Self {
        other.beside(self).lt(self)
    }

    /// Of a mask of any width.
    pub fn select(self, then: Self, otherwise: impl Term<'a>) -> Self {
        let (mask, otherwise) = (self.convert(then.lane.bits()), otherwise.beside(then));
        let operation = Operation::Select(mask.register, then.register, otherwise.register);
        self.apply(operation, then.lane.bits()).seen_as(then.lane)
    }

    /// NaN stays. The bound is none.
    pub fn at_least(self, bound: impl Term<'a>) -> Self {
        bound.beside(self).binary(if self.lane.is_float() { Binary::MaxOrSecond } else { Binary::Max }, self)
    }

    pub fn at_most(self, bound: impl Term<'a>) -> Self {
        bound.beside(self).binary(if self.lane.is_float() { Binary::MinOrSecond } else { Binary::Min }, self)
    }

    /// Of a float.
    pub fn abs(self) -> Self {
        self & if self.lane.is_wide() { i64::MAX } else { i32::MAX.into() }
    }

    /// The float, negated where `other` has its sign bit set.
    pub fn flip_sign(self, other: Self) -> Self {
        self ^ (other & -0.0)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident: $function:ident),*) => {$(
        impl<'a, T: Term<'a>> ops::$operator<T> for Value<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$function, other)
            }
        }

        impl<'a> ops::$operator<Value<'a>> for f64 {
            type Output = Value<'a>;
            fn $method(self, other: Value<'a>) -> Value<'a> {
                self.beside(other).binary(Binary::$function, other)
            }
        }
    )*};
}

operators!(Add::add: Add, Sub::sub: Sub, Mul::mul: Mul, Div::div: Div);
operators!(BitAnd::bitand: And, BitOr::bitor: Or, BitXor::bitxor: Xor);

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self ^ -1
    }
}

impl ops::Shl<u8> for Value<'_> {
    type Output = Self;
    fn shl(self, count: u8) -> Self {
        self.bits().unary(Unary::ShiftLeft(count))
    }
}

/// Zeros come in.
impl ops::Shr<u8> for Value<'_> {
    type Output = Self;
    fn shr(self, count: u8) -> Self {
        self.bits().unary(Unary::ShiftRight(count))
    }
}
