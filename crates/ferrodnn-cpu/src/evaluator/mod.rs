//! The tile evaluator: scalar code over a space that is seen as a batch of matrices.
//!
//! The planners think in matrices of cells, and tensors have any rank, strides and type. An [`Evaluator`] joins the
//! two: it runs a body on any rectangle of one matrix, with some values coming from or going to tiles that the caller
//! holds.

mod access;
mod code;
mod formula;
mod homes;
mod machine;
mod stages;

use std::ops::Range;

use ferrodnn_ir::{Body, Op, Type, View};

pub(crate) use code::{Given, Output, Shape, needs_doubles};
pub(crate) use formula::{Formula, as_pairs};

use self::access::{Access, Spot};
use self::machine::Machine;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Extent, Tile};

/// What limits an evaluator's speed, and so how it treats memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Arithmetic between its calls, during which the caller has its memory [prefetched](Evaluator::prefetch).
    Arithmetic,
    /// Memory. It fetches this many cells ahead by itself, and streams its large stores.
    Memory { lead: usize },
}

impl Pace {
    /// A page of `f32` cells ahead: the processor does not look across pages.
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

/// What an evaluator computes.
pub(crate) struct Task<'a> {
    pub dims: &'a [usize],
    /// The operations; its stores are only those among the outputs.
    pub body: &'a Body,
    pub given: Vec<Given>,
    pub outputs: Vec<Output>,
    pub pace: Pace,
}

/// The caller's tiles, by number. Each starts at the first row and column of the rectangle.
pub(crate) type Ports<'a, E> = &'a dyn Fn(usize) -> Tile<E>;

pub(crate) struct Evaluator<E: 'static> {
    /// The axes that are left after joining all that can be: those of the batch, then the rows, then the columns.
    dims: Vec<usize>,
    groups: [Range<usize>; 3],
    widest: usize,
    machine: Machine<E>,
    index: Region<usize>,
    traffic: Vec<Access>,
}

impl<E: Cell> Evaluator<E> {
    pub fn new(planner: &mut Planner, task: Task, axes: &Axes) -> Self {
        let Task { dims, body, given, outputs, pace } = task;
        let stores = outputs
            .iter()
            .filter_map(|output| if let Output::Store(store) = output { Some(store.clone()) } else { None });
        let body = Body { stores: stores.collect(), ..body.clone() };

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
        let body =
            body.reindexed(&dims, |strides| pick(strides, 0), |blocks| pick(blocks, 1)).expect("picking cannot fail");
        let mut code = code::Code::new(&body, groups[1].end - 1, dims[dims.len() - 1], &given, &outputs);
        let mut lead = 0;
        if let Pace::Memory { lead: cells } = pace {
            code.stream_large_stores(planner.streamed_bytes());
            lead = cells;
        }
        Self {
            traffic: code.traffic(),
            index: planner.scratch.local(dims.len()),
            dims,
            groups,
            widest: usize::MAX,
            machine: Machine::new(planner, code, lead),
        }
    }

    /// The evaluator whose [`read`](Self::read) gives a formula's values.
    pub fn reader(planner: &mut Planner, formula: &Formula, axes: &Axes) -> Self {
        let task = Task {
            dims: &formula.dims,
            body: &formula.body,
            given: Vec::new(),
            outputs: vec![formula.output.clone()],
            pace: Pace::Arithmetic,
        };
        let mut reader = Self::new(planner, task, axes);
        reader.traffic.retain(|_| planner.core.prefetches_operands());
        reader
    }

    /// The evaluator that makes a body's stores, with each [`Op::Accumulator`] from the port of that number.
    pub fn epilogue(planner: &mut Planner, dims: &[usize], body: &Body, axes: &Axes, pace: Pace) -> Self {
        let given = body.ops.iter().enumerate().filter_map(|(value, op)| match *op {
            Op::Accumulator(_, port) => Some(Given { value, port, shape: Shape::FULL }),
            _ => None,
        });
        let outputs = body.stores.iter().cloned().map(Output::Store).collect();
        Self::new(planner, Task { dims, body, given: given.collect(), outputs, pace }, axes)
    }

    /// The evaluator whose [`write`](Self::write) stores floats in a view.
    pub fn writer(planner: &mut Planner, view: &View, axes: &Axes) -> Self {
        let mut body = Body { ops: vec![Op::Accumulator(Type::of(E::TYPE), 0)], ..Body::default() };
        body.store(view.clone(), 0);
        Self::epilogue(planner, &view.dims, &body, axes, Pace::Arithmetic)
    }

    /// The same evaluator, worked on in tiles of at most this many columns, and so of more rows.
    pub fn at_most_wide(self, cols: usize) -> Self {
        Self { widest: cols, ..self }
    }

    /// Sets a group's part of `index` from a position, and says how many positions are left on its innermost axis.
    #[inline]
    fn place(&self, group: usize, mut position: usize, index: &mut [usize]) -> usize {
        let Range { start, end } = self.groups[group];
        for axis in (start + 1..end).rev() {
            (position, index[axis]) = (position / self.dims[axis], position % self.dims[axis]);
        }
        index[start] = position;
        self.dims[end - 1] - index[end - 1]
    }

    /// Runs the task on a rectangle of one matrix.
    ///
    /// The ports must cover the rectangle.
    pub fn apply(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, ports: Ports<E>) {
        let most = self.machine.largest(self.widest.min(cols.len()).min(self.dims[self.dims.len() - 1]).max(1));
        self.for_each_spot(frame, batch, rows, cols, most, |spot| self.machine.run(frame, spot, ports))
    }

    /// Queues the memory that applying it to a rectangle will touch.
    pub fn prefetch(
        &self,
        frame: Frame,
        batch: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        if self.traffic.is_empty() {
            return;
        }
        let add = |spot: &Spot| {
            self.traffic.iter().for_each(|access| queue.add(access.strided(frame, spot.index), spot.extent))
        };
        self.for_each_spot(frame, batch, rows, cols, Extent { rows: usize::MAX, cols: usize::MAX }, add)
    }

    #[inline]
    fn for_each_spot(
        &self,
        frame: Frame,
        batch: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        most: Extent,
        mut visit: impl FnMut(&Spot),
    ) {
        let index = frame.slice(&self.index);
        self.place(0, batch, index);
        let mut row = 0;
        while row < rows.len() {
            let height = self.place(1, rows.start + row, index).min(rows.len() - row).min(most.rows);
            let mut col = 0;
            while col < cols.len() {
                let width = self.place(2, cols.start + col, index).min(cols.len() - col).min(most.cols);
                visit(&Spot { index, row, col, extent: Extent { rows: height, cols: width } });
                col += width;
            }
            row += height;
        }
    }

    /// [`apply`](Self::apply), for a reader.
    #[inline]
    pub fn read(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, to: Tile<E>) {
        self.apply(frame, batch, rows, cols, &|_| to)
    }

    /// [`apply`](Self::apply), for a writer or the epilogue of one GEMM.
    #[inline]
    pub fn write(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, from: Tile<E>) {
        self.apply(frame, batch, rows, cols, &|_| from)
    }

    /// Whether the task only moves cells between a port and a tensor whose rows are tiles as they stand.
    pub fn is_direct(&self) -> bool {
        self.groups[2].len() == 1 && self.machine.direct().is_some()
    }

    /// In a [direct](Self::is_direct) evaluator, the tensor from this row and column on, and how many rows keep its
    /// pitch.
    #[inline]
    pub fn in_place(&self, frame: Frame, batch: usize, row: usize, col: usize) -> Option<(Tile<E>, usize)> {
        let access = self.machine.direct().filter(|_| self.groups[2].len() == 1)?;
        let index = frame.slice(&self.index);
        let [_, rows, _] = [(0, batch), (1, row), (2, col)].map(|(group, position)| self.place(group, position, index));
        Some((access.strided(frame, index).as_tile(), rows))
    }

    /// The tensor itself, if [`in_place`](Self::in_place) gives all these rows.
    #[inline]
    pub fn whole_in_place(&self, frame: Frame, batch: usize, rows: &Range<usize>, col: usize) -> Option<Tile<E>> {
        let (tile, regular) = self.in_place(frame, batch, rows.start, col)?;
        (regular >= rows.len()).then_some(tile)
    }

    /// [`read`](Self::read), unless the values can be used where they are. Says where they are.
    #[inline]
    pub fn fetch(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, spare: Tile<E>) -> Tile<E> {
        self.whole_in_place(frame, batch, &rows, cols.start).unwrap_or_else(|| {
            self.read(frame, batch, rows, cols, spare);
            spare
        })
    }
}
