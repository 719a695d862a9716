//! The tile evaluator: scalar code over a space that is seen as a batch of matrices.
//!
//! The planners think in matrices of cells, and tensors have any rank, strides and type. An [`Evaluator`] joins the
//! two: it runs a body on any rectangle of one matrix, with some values coming from or going to tiles that the caller
//! holds.

mod access;
mod code;
mod compiled;
mod estimate;
mod formula;
mod gather;
mod task;
mod transfer;

use std::ops::Range;

use ferrodnn_ir::{Body, DataType, Op};

pub(crate) use formula::{Formula, as_cells};
pub(crate) use task::{Axes, Output, Pace, Port, Task, element_type};

use self::access::{Access, Spot};
use self::code::{Code, TileLimits};
use self::compiled::Compiled;
use self::task::JoinedSpace;
use self::transfer::Transfer;
use crate::planner::Planner;
use crate::prefetch::{PREFETCHED_BYTES, PrefetchQueue};
use crate::scalar::Shape;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{ByteTile, Extent, Tile};

/// The caller's tiles, by the number of their [`Port`]. Each starts at the first row and column of the rectangle.
pub(crate) type Ports<'a> = &'a dyn Fn(usize) -> ByteTile;

pub(crate) struct Evaluator {
    space: JoinedSpace,
    widest: usize,
    work: Work,
    index: Region<usize>,
    /// The tensors that pass through the caches at every point, and are too large to stay there.
    traffic: Vec<Access>,
}

enum Work {
    Move(Move, Transfer),
    Compute(Box<Compiled>, TileLimits),
}

/// All that a task does is to move a tensor to a port of floats, or the other way.
struct Move {
    access: Access,
    port: usize,
    port_type: DataType,
    is_load: bool,
    is_streamed: bool,
}

impl Move {
    /// Whether the tensor's rows are tiles of the port's type as they stand.
    #[inline]
    fn is_direct(&self, space: &JoinedSpace) -> bool {
        let is_dense = space.groups[2].len() == 1 && self.access.has_dense_rows();
        is_dense && self.access.view.data_type == self.port_type && !self.is_streamed
    }

    fn of(task: &Task, body: &Body, row_axis: usize, streamed_bytes: usize) -> Option<Self> {
        let given = |value| task.given.iter().find(|(own, _)| *own == value).map(|&(_, port)| port);
        let (value, port, view, is_load) = match task.outputs[..] {
            [Output::Copy(value, port)] => {
                let loaded = if let Op::Cast(_, x) = body.ops[value] { x } else { value };
                let Op::Load(view) = &body.ops[loaded] else { return None };
                (value, port, Some(view).filter(|view| view.data_type != DataType::Int64)?, true)
            }
            [Output::Store(ref store)] => (store.value, given(store.value)?, &body.stores[0].view, false),
            _ => return None,
        };
        let (access, port_type) = (Access::new(view, row_axis), element_type(body.type_of(value)));
        let is_streamed = !is_load && task.pace != Pace::Arithmetic && access.bytes >= streamed_bytes;
        (port.shape == Shape::FULL && port_type.is_float()).then_some(Self {
            access,
            port: port.number,
            port_type,
            is_load,
            is_streamed,
        })
    }
}

impl Evaluator {
    pub fn new(planner: &mut Planner, task: &Task) -> Self {
        let (space, body) = task.joined();
        let (work, traffic) = match Move::of(task, &body, space.row_axis(), planner.streamed_bytes()) {
            Some(plain @ Move { is_streamed, .. }) => {
                let is_fetched = !is_streamed && plain.access.bytes >= PREFETCHED_BYTES;
                let traffic = Vec::from_iter(is_fetched.then(|| plain.access.clone()));
                (Work::Move(plain, Transfer::new(planner)), traffic)
            }
            None => {
                let mut code = Code::new(task, &space, body, planner.streamed_bytes());
                let (limits, traffic) = (code.limits(), std::mem::take(&mut code.traffic));
                (Work::Compute(Box::new(Compiled::new(planner, code, space.row_axis())), limits), traffic)
            }
        };
        Self { index: planner.scratch.local(space.dims.len()), widest: space.width(task.widest), space, work, traffic }
    }

    /// The evaluator whose [`read`](Self::read) gives a formula's values as cells.
    pub fn reader<E: Cell>(planner: &mut Planner, formula: &Formula, axes: &Axes) -> Self {
        let mut reader = formula.with_task::<E, _>(axes, |task| Self::new(planner, task));
        reader.traffic.retain(|_| planner.core.prefetches_operands());
        reader
    }

    /// The evaluator that makes a body's stores, with each [`Op::Accumulator`] from the port of that number.
    pub fn epilogue(planner: &mut Planner, dims: &[usize], body: &Body, axes: &Axes, pace: Pace) -> Self {
        Self::new(planner, &Task::storing(dims, axes, body, pace))
    }

    /// How its scalar code runs, for people.
    pub fn method(&self) -> &'static str {
        match &self.work {
            Work::Compute(compiled, _) if !compiled.is_native() => "interpreted",
            _ => "compiled",
        }
    }

    /// Runs the task on a rectangle of one matrix, which the ports must cover.
    pub fn apply(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, ports: Ports) {
        let widest = self.widest.min(if self.space.is_turned { rows.len() } else { cols.len() }).max(1);
        match &self.work {
            Work::Compute(compiled, limits) => {
                self.for_each_spot(frame, batch, rows, cols, limits.largest(widest), |spot| {
                    compiled.run(frame, spot, ports)
                })
            }
            &Work::Move(Move { ref access, port, port_type, is_load, is_streamed }, transfer) => {
                self.for_each_spot(frame, batch, rows, cols, Extent { rows: usize::MAX, cols: widest }, |spot| {
                    let (tensor, tile) =
                        (access.strided(frame, spot.index), ports(port).from(spot.row, port_type.bytes(spot.col)));
                    match is_load {
                        true => transfer.load(tensor, tile, port_type, spot.extent),
                        false => transfer.store(tile, port_type, tensor, spot.extent, is_streamed),
                    }
                })
            }
        }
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
        let (index, (rows, cols)) =
            (frame.slice(&self.index), if self.space.is_turned { (cols, rows) } else { (rows, cols) });
        self.space.place(0, batch, index);
        let mut row = 0;
        while row < rows.len() {
            let height = self.space.place(1, rows.start + row, index).min(rows.len() - row).min(most.rows);
            let mut col = 0;
            while col < cols.len() {
                let width = self.space.place(2, cols.start + col, index).min(cols.len() - col).min(most.cols);
                visit(&Spot { index, row, col, extent: Extent { rows: height, cols: width } });
                col += width;
            }
            row += height;
        }
    }

    /// [`apply`](Self::apply), for a reader.
    #[inline]
    pub fn read<E>(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, to: Tile<E>) {
        self.apply(frame, batch, rows, cols, &|_| to.bytes())
    }

    /// [`apply`](Self::apply), for the epilogue of one GEMM.
    #[inline]
    pub fn write<E>(&self, frame: Frame, batch: usize, rows: Range<usize>, cols: Range<usize>, from: Tile<E>) {
        self.apply(frame, batch, rows, cols, &|_| from.bytes())
    }

    /// The tensor, if it can stand in for the port.
    #[inline]
    fn direct(&self) -> Option<&Access> {
        let Work::Move(plain, _) = &self.work else { return None };
        plain.is_direct(&self.space).then_some(&plain.access)
    }

    /// Whether the tensor can be used [in place](Self::in_place) of the port.
    pub fn is_direct(&self) -> bool {
        self.direct().is_some()
    }

    /// In a [direct](Self::is_direct) evaluator, the tensor from this row and column on, and how many rows keep its
    /// pitch.
    #[inline]
    pub fn in_place<E: Cell>(&self, frame: Frame, batch: usize, row: usize, col: usize) -> Option<(Tile<E>, usize)> {
        let access = self.direct().filter(|access| access.view.data_type == E::TYPE)?;
        let index = frame.slice(&self.index);
        let [_, rows, _] =
            [(0, batch), (1, row), (2, col)].map(|(group, position)| self.space.place(group, position, index));
        Some((access.strided(frame, index).as_tile(), rows))
    }

    /// The tensor itself, if [`in_place`](Self::in_place) gives all these rows.
    #[inline]
    pub fn whole_in_place<E: Cell>(
        &self,
        frame: Frame,
        batch: usize,
        rows: &Range<usize>,
        col: usize,
    ) -> Option<Tile<E>> {
        let (tile, regular) = self.in_place(frame, batch, rows.start, col)?;
        (regular >= rows.len()).then_some(tile)
    }

    /// [`read`](Self::read), unless the values can be used where they are. Says where they are.
    #[inline]
    pub fn fetch<E: Cell>(
        &self,
        frame: Frame,
        batch: usize,
        rows: Range<usize>,
        cols: Range<usize>,
        spare: Tile<E>,
    ) -> Tile<E> {
        self.whole_in_place(frame, batch, &rows, cols.start).unwrap_or_else(|| {
            self.read(frame, batch, rows, cols, spare);
            spare
        })
    }
}
