//! What an evaluator is asked to compute, and over which matrices.

use std::ops::Range;

use ferrodnn_ir::{Body, DataType, Op, Reduction, Store, Type, ValueId};

use crate::scalar::Shape;

/// What limits an evaluator's speed, and so how it treats memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Arithmetic between its calls, during which the caller has its memory [prefetched](super::Evaluator::prefetch).
    Arithmetic,
    /// Memory. It fetches this many elements ahead by itself, and streams its large stores.
    Memory { lead: usize },
}

impl Pace {
    /// A page of `f32` elements ahead: the processor does not look across pages.
    pub const STREAMING: Self = Self::Memory { lead: 1024 };
}

/// The axes of a space that number its matrices, their rows and their columns, each in row-major order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Axes {
    pub batch: Vec<usize>,
    pub rows: Vec<usize>,
    pub cols: Vec<usize>,
}

impl Axes {
    pub fn new(
        batch: impl IntoIterator<Item = usize>,
        rows: impl IntoIterator<Item = usize>,
        cols: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self { batch: Vec::from_iter(batch), rows: Vec::from_iter(rows), cols: Vec::from_iter(cols) }
    }

    pub fn transposed(&self) -> Self {
        Self { batch: self.batch.clone(), rows: self.cols.clone(), cols: self.rows.clone() }
    }

    /// The numbers of matrices, rows and columns.
    pub fn sizes(&self, dims: &[usize]) -> [usize; 3] {
        [&self.batch, &self.rows, &self.cols].map(|axes| axes.iter().map(|&axis| dims[axis]).product())
    }
}

/// A tile that the caller holds. Its elements are of [the type](element_type) of the value that passes through it. If
/// that changes only by row or only by column, they are adjacent.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub number: usize,
    pub shape: Shape,
}

impl Port {
    pub fn full(number: usize) -> Self {
        Self { number, shape: Shape::FULL }
    }
}

/// The type that holds a value exactly.
pub(crate) fn element_type(own: Type) -> DataType {
    match own {
        Type::Bool => DataType::Boolean,
        Type::I64 => DataType::Int64,
        Type::F32 => DataType::Float,
        Type::F64 => DataType::Double,
    }
}

/// The type of the elements in which the caller gives a value. A GEMM's sums of integers take 32 bits.
pub(super) fn given_type(body: &Body, value: ValueId) -> DataType {
    match body.ops[value] {
        Op::Accumulator(Type::I64, _) => DataType::Int32,
        _ => element_type(body.type_of(value)),
    }
}

/// What becomes of a value.
#[derive(Clone)]
pub(crate) enum Output {
    Store(Store),
    Copy(ValueId, Port),
    /// Two bfloat16 values go to one `f32` element.
    Pair([ValueId; 2], Port),
    /// An integer goes to one element of 32 bits, which hold it.
    Word(ValueId, Port),
    /// It is combined with what the port holds for its row, or for its column.
    Reduce(ValueId, Reduction, Port),
}

#[derive(Clone)]
pub(crate) struct Task<'a> {
    pub dims: &'a [usize],
    pub axes: &'a Axes,
    /// The operations; its stores are only those among the outputs.
    pub body: &'a Body,
    /// The values that the caller has.
    pub given: Vec<(ValueId, Port)>,
    pub outputs: Vec<Output>,
    pub pace: Pace,
    /// The most columns of a tile. It then has more rows.
    pub widest: usize,
}

impl<'a> Task<'a> {
    /// A task without outputs yet. Each [`Op::Accumulator`] comes from the port of that number.
    pub fn new(dims: &'a [usize], axes: &'a Axes, body: &'a Body, pace: Pace) -> Self {
        let given = body.ops.iter().enumerate().filter_map(|(value, op)| match *op {
            Op::Accumulator(_, port) => Some((value, Port::full(port))),
            _ => None,
        });
        Self { dims, axes, body, given: given.collect(), outputs: Vec::new(), pace, widest: usize::MAX }
    }

    /// The task of making the body's stores.
    pub fn storing(dims: &'a [usize], axes: &'a Axes, body: &'a Body, pace: Pace) -> Self {
        Self { outputs: body.stores.iter().cloned().map(Output::Store).collect(), ..Self::new(dims, axes, body, pace) }
    }

    /// The space with the fewest axes, and the body over it, with the stores among the outputs.
    ///
    /// An epilogue whose tensors all lie down the columns is turned, so that only its sums need transposing.
    pub(super) fn joined(&self) -> (JoinedSpace, Body) {
        let (space, body) = self.joined_along(self.axes, false);
        let views = body.loads().chain(body.stores.iter().map(|store| &store.view));
        let strides = views.map(|view| (view.strides[space.row_axis()], view.strides[space.dims.len() - 1]));
        let full = Vec::from_iter(strides.filter(|&(down, across)| down != 0 && across != 0));
        let only_stores = self.outputs.iter().all(|output| matches!(output, Output::Store(_)));
        let is_epilogue =
            only_stores && self.given.iter().all(|(_, port)| port.shape == Shape::FULL) && !self.given.is_empty();
        let is_turned =
            is_epilogue && full.len() > self.given.len() && full.iter().all(|&(down, across)| down == 1 && across > 1);
        if is_turned { self.joined_along(&self.axes.transposed(), true) } else { (space, body) }
    }

    fn joined_along(&self, axes: &Axes, is_turned: bool) -> (JoinedSpace, Body) {
        let stores =
            self.outputs.iter().filter_map(|output| if let Output::Store(store) = output { Some(store) } else { None });
        let (dims, body) = (self.dims, Body { ops: self.body.ops.clone(), stores: stores.cloned().collect() });

        // A joined axis moves as the innermost of its parts.
        let mut joined: Vec<(usize, Option<usize>)> = Vec::new();
        let groups = [&axes.batch, &axes.rows, &axes.cols].map(|group| {
            let start = joined.len();
            for &axis in group.iter().filter(|&&axis| dims[axis] > 1) {
                match joined[start..].last_mut() {
                    Some((size, Some(outer))) if body.can_join(*outer, axis, dims[axis]) => {
                        (*size, *outer) = (*size * dims[axis], axis)
                    }
                    _ => joined.push((dims[axis], Some(axis))),
                }
            }
            if joined.len() == start {
                joined.push((1, None));
            }
            start..joined.len()
        });
        let pick = |per_axis: &[usize], absent| {
            Some(joined.iter().map(|(_, axis)| axis.map_or(absent, |axis| per_axis[axis])).collect())
        };
        let dims: Vec<usize> = joined.iter().map(|&(size, _)| size).collect();
        let body = body.reindexed(&dims, |strides| pick(strides, 0), |blocks| pick(blocks, 1));
        (JoinedSpace { dims, groups, is_turned }, body.expect("picking cannot fail"))
    }
}

/// The axes that are left after joining all that can be.
pub(super) struct JoinedSpace {
    pub dims: Vec<usize>,
    /// Those of the batch, then the rows, then the columns. Each has at least one.
    pub groups: [Range<usize>; 3],
    /// Whether its rows are the caller's columns.
    pub is_turned: bool,
}

impl JoinedSpace {
    /// The axis along which a tile's rows follow each other. Its columns follow the last.
    pub fn row_axis(&self) -> usize {
        self.groups[1].end - 1
    }

    /// The most columns of a tile, for a caller whose tiles have at most `widest`.
    pub fn width(&self, widest: usize) -> usize {
        self.dims[self.dims.len() - 1].min(if self.is_turned { usize::MAX } else { widest })
    }

    /// Sets a group's part of `index` from a position, and says how many positions are left on its innermost axis.
    #[inline]
    pub fn place(&self, group: usize, mut position: usize, index: &mut [usize]) -> usize {
        let Range { start, end } = self.groups[group];
        for axis in (start + 1..end).rev() {
            (position, index[axis]) = (position / self.dims[axis], position % self.dims[axis]);
        }
        index[start] = position;
        self.dims[end - 1] - index[end - 1]
    }
}
