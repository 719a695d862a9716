//! Straight-line scalar code, run at every point of an iteration space.

mod expr;
mod rounding;
mod space;
mod types;
mod vocabulary;

pub use expr::{Expr, Term};
pub use space::Space;
pub use types::{Kind, Precision, Type};
pub use vocabulary::{Binary, Reduction, Unary};

use crate::{DataType, Scalar, View};

/// The place in [`Body::ops`] of the operation that gives a value.
pub type ValueId = usize;

/// One scalar operation. Views and weights have one entry per axis of the space, and stride 0 where its size is 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A literal.
    Constant(Type, Scalar),
    /// The view's element at this point.
    Load(View),
    /// The view's element at this point's index divided by a block size per axis, rounding down.
    LoadBlock(View, Vec<usize>),
    /// The element that lies an integer offset past the view's at this point.
    ///
    /// An offset outside `0..reach` gives zero. One that is too great also fails the run, and a negative one does not.
    Gather {
        /// The elements at offset 0.
        view: View,
        /// The distance, counted in elements.
        offset: ValueId,
        /// The number of offsets that stay in the buffer at every point.
        reach: usize,
    },
    /// The integer `Σ index[axis] × weights[axis]`.
    Index(Vec<usize>),
    /// In an epilogue, this point's sum for the contraction's operand pair with this number.
    Accumulator(Type, usize),
    /// A function of one value.
    Unary(Unary, ValueId),
    /// A function of two values of one type.
    Binary(Binary, ValueId, ValueId),
    /// `a × b + c`, of floats. A device contracts no other product and sum, unless it approximates the result anyway.
    MulAdd(ValueId, ValueId, ValueId),
    /// The second value where the first, a boolean, is true, and otherwise the third.
    Select(ValueId, ValueId, ValueId),
    /// The value as another type, by the rules of [`Type::convert`].
    Cast(Type, ValueId),
    /// The value after storing it as an element of its own kind and loading that: [`Scalar::rounded`].
    Round(DataType, ValueId),
    /// The float after [`Scalar::rounded_up`].
    RoundUp(DataType, ValueId),
    /// The integer that has the low bits of this one in a narrower type: [`Scalar::wrapped`].
    Wrap(DataType, ValueId),
    /// [`uniform`](crate::uniform) of three integers: seed, offset and counter.
    Uniform(ValueId, ValueId, ValueId),
    /// The value combined over the reduced axes.
    Reduce(Reduction, ValueId),
}

impl Op {
    /// The values that it reads.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> + use<> {
        let (values, count) = match *self {
            Self::Constant(..) | Self::Load(_) | Self::LoadBlock(..) | Self::Index(_) | Self::Accumulator(..) => {
                ([0; 3], 0)
            }
            Self::Gather { offset: x, .. }
            | Self::Unary(_, x)
            | Self::Cast(_, x)
            | Self::Round(_, x)
            | Self::RoundUp(_, x)
            | Self::Wrap(_, x)
            | Self::Reduce(_, x) => ([x; 3], 1),
            Self::Binary(_, x, y) => ([x, y, y], 2),
            Self::MulAdd(x, y, z) | Self::Select(x, y, z) | Self::Uniform(x, y, z) => ([x, y, z], 3),
        };
        values.into_iter().take(count)
    }

    /// The same operation on other values.
    pub fn renumbered(&self, new: impl Fn(ValueId) -> ValueId) -> Self {
        match *self {
            Self::Constant(..) | Self::Load(_) | Self::LoadBlock(..) | Self::Index(_) | Self::Accumulator(..) => {
                self.clone()
            }
            Self::Gather { ref view, offset, reach } => Self::Gather { view: view.clone(), offset: new(offset), reach },
            Self::Unary(function, x) => Self::Unary(function, new(x)),
            Self::Binary(function, x, y) => Self::Binary(function, new(x), new(y)),
            Self::Select(x, y, z) => Self::Select(new(x), new(y), new(z)),
            Self::MulAdd(x, y, z) => Self::MulAdd(new(x), new(y), new(z)),
            Self::Cast(to, x) => Self::Cast(to, new(x)),
            Self::Wrap(data_type, x) => Self::Wrap(data_type, new(x)),
            Self::Round(data_type, x) => Self::Round(data_type, new(x)),
            Self::RoundUp(data_type, x) => Self::RoundUp(data_type, new(x)),
            Self::Uniform(x, y, z) => Self::Uniform(new(x), new(y), new(z)),
            Self::Reduce(reduction, x) => Self::Reduce(reduction, new(x)),
        }
    }

    /// The view that it loads from.
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Load(view) | Self::LoadBlock(view, _) | Self::Gather { view, .. } => Some(view),
            _ => None,
        }
    }

    /// How a load or an index moves along each axis. A gather moves with its offset too.
    pub fn strides(&self) -> Option<&[usize]> {
        match self {
            Self::Index(weights) => Some(weights),
            _ => self.view().map(|view| &*view.strides),
        }
    }
}

/// A value that leaves a body. Its kind is that of the view's type, to which it is converted by [`Scalar::encode`].
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    /// Where it goes. Stride 0 on the reduced axes of a loop means one element per row.
    pub view: View,
    /// What is stored.
    pub value: ValueId,
    /// Whether the float is summed across the rows of a loop first; the view then has stride 0 on the kept axes.
    /// Only fusion makes such a store, so a device may decline them all.
    pub across_rows: bool,
}

/// Operations in single-assignment form, each after its operands, and the stores of their results.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// The operations.
    pub ops: Vec<Op>,
    /// The stores, each to elements of its own.
    pub stores: Vec<Store>,
}

impl Body {
    /// The type of a value.
    pub fn type_of(&self, mut value: ValueId) -> Type {
        loop {
            value = match self.ops[value] {
                Op::Load(ref view) | Op::LoadBlock(ref view, _) | Op::Gather { ref view, .. } => {
                    return Type::of(view.data_type);
                }
                Op::Constant(own, _) | Op::Accumulator(own, _) | Op::Cast(own, _) => return own,
                Op::Round(data_type, _) => return Type::of(data_type),
                Op::Index(_) | Op::Wrap(..) => return Type::I64,
                Op::Uniform(..) => return Type::F32,
                Op::Binary(function, ..) if function.compares() => return Type::Bool,
                Op::Unary(_, x) | Op::Binary(_, x, _) | Op::MulAdd(x, ..) | Op::Select(_, x, _) => x,
                Op::RoundUp(_, x) | Op::Reduce(_, x) => x,
            };
        }
    }

    /// The kind of a value.
    pub fn kind(&self, value: ValueId) -> Kind {
        self.type_of(value).kind()
    }

    /// The widest floats that it works on. A double that is only loaded and narrowed does not count.
    pub fn precision(&self) -> Precision {
        let narrows_load = |op: &&Op| matches!(**op, Op::Cast(Type::F32, x) if self.ops[x].view().is_some());
        let operands = self.ops.iter().filter(|op| !narrows_load(op)).flat_map(Op::operands);
        let mut used = operands.chain(self.stores.iter().map(|store| store.value));
        if used.any(|value| self.type_of(value) == Type::F64) { Precision::Double } else { Precision::Single }
    }

    /// Appends an operation, unless the body has it already.
    pub fn push(&mut self, op: Op) -> ValueId {
        let same = |known: &Op| match (known, &op) {
            (Op::Constant(s, Scalar::Float(a)), Op::Constant(t, Scalar::Float(b))) => {
                (s, a.to_bits()) == (t, b.to_bits())
            }
            _ => *known == op,
        };
        self.ops.iter().position(same).unwrap_or_else(|| {
            self.ops.push(op);
            self.ops.len() - 1
        })
    }

    /// Appends the literal of this type that is nearest to a value.
    pub fn constant(&mut self, own: Type, value: Scalar) -> ValueId {
        self.push(Op::Constant(own, own.convert(value)))
    }

    /// The value as another type.
    pub fn cast(&mut self, value: ValueId, to: Type) -> ValueId {
        match self.ops[value] {
            _ if self.type_of(value) == to => value,
            Op::Constant(_, constant) => self.constant(to, constant),
            // An integer is rounded only once.
            Op::Cast(Type::F64, narrower) if to == Type::F32 => self.cast(narrower, to),
            _ => self.push(Op::Cast(to, value)),
        }
    }

    /// The body with each operation, already renumbered, replaced by the value that `rewrite` appends for it.
    pub fn rewritten(&self, mut rewrite: impl FnMut(&mut Self, Op) -> ValueId) -> Self {
        let mut new = Self::default();
        let values = self.propagate(|op, values| rewrite(&mut new, op.renumbered(|x| values[x])));
        new.stores = self.stores.iter().map(|store| Store { value: values[store.value], ..store.clone() }).collect();
        new
    }

    /// The views that it loads from.
    pub fn loads(&self) -> impl Iterator<Item = &View> {
        self.ops.iter().filter_map(Op::view)
    }

    /// Whether it has an [`Op::Gather`], which only a loop may.
    pub fn gathers(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Gather { .. }))
    }

    /// The views that it loads from and stores to.
    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let loads = self.ops.iter_mut().filter_map(|op| match op {
            Op::Load(view) | Op::LoadBlock(view, _) | Op::Gather { view, .. } => Some(view),
            _ => None,
        });
        loads.chain(self.stores.iter_mut().map(|store| &mut store.view))
    }

    /// Takes in the operations and stores of another body over the same space.
    pub(crate) fn append(&mut self, other: &Self) {
        let values = other.propagate(|op, values| self.push(op.renumbered(|x| values[x])));
        self.stores.extend(other.stores.iter().map(|store| Store { value: values[store.value], ..store.clone() }));
    }

    /// The same epilogue, for operand pairs that come after `first` others.
    pub(crate) fn with_accumulators_from(mut self, first: usize) -> Self {
        for op in &mut self.ops {
            if let Op::Accumulator(_, number) = op {
                *number += first;
            }
        }
        self
    }

    /// Which values change along any of the axes that `along` picks. A reduction's result does as its operand,
    /// so this is for bodies without reductions; a loop has [`Loop::varies_in_row`](crate::Loop::varies_in_row).
    pub fn varies(&self, along: impl Fn(usize) -> bool) -> Vec<bool> {
        let moves = |strides: &[usize]| strides.iter().enumerate().any(|(axis, &stride)| stride != 0 && along(axis));
        self.propagate(|op, varies| {
            op.strides().is_some_and(moves) || matches!(op, Op::Accumulator(..)) || op.operands().any(|x| varies[x])
        })
    }

    /// Gives each value a fact, from its operation and the facts of the values before it.
    pub fn propagate<T>(&self, mut fact: impl FnMut(&Op, &[T]) -> T) -> Vec<T> {
        let mut facts = Vec::with_capacity(self.ops.len());
        for op in &self.ops {
            facts.push(fact(op, &facts));
        }
        facts
    }

    /// Marks `roots` and what they are computed from, without looking behind values that are `given`.
    pub fn needs(&self, roots: impl IntoIterator<Item = ValueId>, given: impl Fn(ValueId) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.ops.len()];
        roots.into_iter().for_each(|value| needed[value] = true);
        for (value, op) in self.ops.iter().enumerate().rev() {
            if needed[value] && !given(value) {
                op.operands().for_each(|x| needed[x] = true);
            }
        }
        needed
    }

    /// Drops the operations that no store needs.
    pub fn prune(&mut self) {
        let needed = self.needs(self.stores.iter().map(|store| store.value), |_| false);
        let mut new = vec![0; self.ops.len()];
        for (value, op) in std::mem::take(&mut self.ops).iter().enumerate().filter(|&(value, _)| needed[value]) {
            new[value] = self.ops.len();
            self.ops.push(op.renumbered(|x| new[x]));
        }
        self.stores.iter_mut().for_each(|store| store.value = new[store.value]);
    }

    /// Whether every access walks two axes as it would one.
    pub fn can_join(&self, outer: usize, inner: usize, inner_size: usize) -> bool {
        let blocked = |op: &Op| matches!(op, Op::LoadBlock(_, block) if block[outer] > 1 || block[inner] > 1);
        let stored = self.stores.iter().map(|store| &*store.view.strides);
        let mut accesses = self.ops.iter().filter_map(Op::strides).chain(stored);
        !self.ops.iter().any(blocked) && accesses.all(|strides| strides[outer] == strides[inner] * inner_size)
    }

    /// The same code over another space, if `strides` and `blocks` can translate every access.
    pub fn reindexed(
        &self,
        dims: &[usize],
        strides: impl Fn(&[usize]) -> Option<Vec<usize>>,
        blocks: impl Fn(&[usize]) -> Option<Vec<usize>>,
    ) -> Option<Self> {
        let moved = |view: &View| Some(View { dims: dims.to_vec(), strides: strides(&view.strides)?, ..*view });
        let ops = self.ops.iter().map(|op| match op {
            Op::Load(view) => Some(Op::Load(moved(view)?)),
            Op::LoadBlock(view, block) => Some(Op::LoadBlock(moved(view)?, blocks(block)?)),
            &Op::Gather { ref view, offset, reach } => Some(Op::Gather { view: moved(view)?, offset, reach }),
            Op::Index(weights) => Some(Op::Index(strides(weights)?)),
            _ => Some(op.clone()),
        });
        let stores = self.stores.iter().map(|store| Some(Store { view: moved(&store.view)?, ..*store }));
        Some(Self { ops: ops.collect::<Option<_>>()?, stores: stores.collect::<Option<_>>()? })
    }
}
