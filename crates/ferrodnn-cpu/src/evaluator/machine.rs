//! Runs stages on one tile. Each is a call to a vector kernel, so a tile of many cells pays little for the choice.

use ferrodnn_ir::{Kind, Reduction, Scalar};

use super::Ports;
use super::access::{self, Access, Spot};
use super::code::{Code, Instruction, Shape, Sink, Source};
use super::stages::{Home, Slot, Stage, Stages};
use crate::kernels::{Along, Chain, Fold, Kernels, cell};
use crate::planner::Planner;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::{Cell, MOST_LANES};
use crate::tile::{Address, Broadcast, Extent, Tile};

/// The cells in a register: a few of them fit in the first-level cache.
const CELLS: usize = 2048;

pub(super) struct Machine<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    singles: &'static dyn Kernels<f32>,
    work: Work<E>,
    row_axis: usize,
}

enum Work<E> {
    /// All that the code does is to move a tensor to a port, or the other way.
    Read(Access, usize),
    Write(usize, Access),
    Stages {
        stages: Stages<E>,
        registers: Region<E>,
        /// Whether any register holds a cell for every point. Others take at most a vector for each row.
        has_full_registers: bool,
        /// Where each slot's value is, and then the same for work that is [turned](Shape::is_turned).
        operands: Region<Broadcast<E>>,
    },
}

impl<E: Cell> Machine<E> {
    pub fn new(planner: &mut Planner, code: Code<E>, lead: usize) -> Self {
        let row_axis = code.row_axis;
        let work = match (&code.instructions[..], &code.sinks[..]) {
            ([Instruction { source: Source::Tensor(access) | Source::Load(access), .. }], [(_, Sink::Port(port))]) => {
                Work::Read(access.clone(), *port)
            }
            ([Instruction { source: Source::Port(port), shape: Shape::FULL }], [(_, Sink::Store(access))]) => {
                Work::Write(*port, access.clone())
            }
            _ => {
                let stages = Stages::new(code, lead);
                let registers = planner.scratch.local(stages.registers * staggered::<E>(CELLS));
                let has_full_registers = stages
                    .slots
                    .iter()
                    .any(|slot| matches!(slot, Slot { home: Home::Register(_), shape: Shape::FULL }));
                Work::Stages {
                    registers,
                    has_full_registers,
                    operands: planner.scratch.local(2 * stages.slots.len()),
                    stages,
                }
            }
        };
        Self { kernels: planner.kernels(), singles: planner.kernels(), work, row_axis }
    }

    /// The largest spot of at most this many columns.
    #[inline]
    pub fn largest(&self, cols: usize) -> Extent {
        match self.work {
            Work::Stages { has_full_registers, .. } => {
                let cols = cols.min(CELLS);
                Extent { rows: CELLS / if has_full_registers { cols.max(MOST_LANES) } else { MOST_LANES }, cols }
            }
            _ => Extent { rows: usize::MAX, cols },
        }
    }

    /// The tensor, if the code only moves it and that needs no conversion.
    #[inline]
    pub fn direct(&self) -> Option<&Access> {
        match &self.work {
            Work::Read(access, _) | Work::Write(_, access) => {
                Some(access).filter(|access| access.holds_tiles::<E>() && !access.is_streamed)
            }
            Work::Stages { .. } => None,
        }
    }

    /// The spot must be no larger than the [largest](Self::largest).
    pub fn run(&self, frame: Frame, spot: &Spot, ports: Ports<E>) {
        let port = |&port: &usize| ports(port).from(spot.row, spot.col);
        // SAFETY: the tensors and ports cover this spot, and the regions are the thread's.
        unsafe {
            match &self.work {
                Work::Read(access, to) => {
                    access::load(self.kernels, access.strided(frame, spot.index), port(to), spot.extent)
                }
                Work::Write(from, access) => self.store(frame, spot, Broadcast::of(port(from)), access),
                Work::Stages { stages: Stages { slots, stages, .. }, registers, operands, .. } => {
                    let (registers, operands) =
                        (frame.tile(registers, staggered::<E>(CELLS)), frame.at(operands).start);
                    for (at, slot) in slots.iter().enumerate() {
                        let mut operand = slot.shape.operand(Self::locate(frame, spot, ports, registers, slot));
                        if let Home::LaneSums(_) = slot.home {
                            operand.pitch = self.kernels.lanes();
                            operand.start.cast_mut().write_bytes(0, spot.extent.rows * operand.pitch);
                        }
                        operands.add(at).write(operand);
                        if !slot.shape.by_col {
                            operands.add(slots.len() + at).write(Broadcast {
                                pitch: 0,
                                step: operand.pitch,
                                ..operand
                            });
                        }
                    }
                    let (straight, turned) =
                        std::slice::from_raw_parts(operands, 2 * slots.len()).split_at(slots.len());
                    stages.iter().for_each(|stage| self.perform(frame, spot, ports, stage, slots, [straight, turned]));
                }
            }
        }
    }

    #[inline]
    fn locate(
        frame: Frame,
        spot: &Spot,
        ports: Ports<E>,
        registers: Tile<E>,
        Slot { home, shape }: &Slot<E>,
    ) -> Tile<E> {
        match home {
            Home::Port(port) => shape.within(ports(*port), spot),
            // SAFETY: the constant outlives the run, and is only read.
            Home::Constant(constant) => unsafe { Address::new((&raw const *constant).cast_mut(), 1) }.tile(0),
            Home::Tensor(access, lead) => access.strided(frame, spot.index).as_tile().from(0, *lead),
            Home::Register(register) | Home::LaneSums(register) => {
                registers.address(*register, 0).tile(spot.extent.cols)
            }
            Home::Nowhere => registers.with_pitch(spot.extent.cols),
        }
    }

    #[inline]
    fn store(&self, frame: Frame, spot: &Spot, value: Broadcast<E>, access: &Access) {
        access::store(self.kernels, value, access.strided(frame, spot.index), spot.extent, access.is_streamed)
    }

    #[inline]
    unsafe fn perform(
        &self,
        frame: Frame,
        spot: &Spot,
        ports: Ports<E>,
        stage: &Stage,
        slots: &[Slot<E>],
        operands: [&[Broadcast<E>]; 2],
    ) {
        let shape = match *stage {
            Stage::Load(slot, _)
            | Stage::LoadBlocks(slot, ..)
            | Stage::Index(slot, _)
            | Stage::Cells(slot, ..)
            | Stage::Single(slot, ..) => slots[slot].shape,
            Stage::Chain { shape, .. } => shape,
            Stage::Store(..) | Stage::FoldLanes { .. } | Stage::Fold { .. } => Shape::FULL,
        };
        let (extent, is_turned) = (shape.extent(spot.extent), shape.is_turned());
        let operands = operands[usize::from(is_turned)];
        let tile = |slot: usize| operands[slot].tile();
        // SAFETY: the caller's promise is passed on, and the stages write each slot before they read it.
        unsafe {
            match *stage {
                Stage::Load(slot, ref access) => {
                    let from = access.strided(frame, spot.index);
                    access::load(self.kernels, if is_turned { from.transposed() } else { from }, tile(slot), extent);
                }
                Stage::LoadBlocks(slot, ref access, ref blocks) => {
                    access.load_blocks(self.kernels, frame, blocks, spot, tile(slot))
                }
                Stage::Index(slot, ref weights) => {
                    let first: usize = spot.index.iter().zip(weights).map(|(i, weight)| i * weight).sum();
                    let (to, down) = (tile(slot), weights[self.row_axis]);
                    let across = if is_turned { down } else { weights[weights.len() - 1] };
                    extent.for_each(|row, col| {
                        *to.at(row, col) = cell(Scalar::Int((first + row * down + col * across) as i64), Kind::Int)
                    });
                }
                Stage::Cells(slot, function, inputs) => {
                    self.kernels.map(function, &inputs.map(|x| operands[x]), tile(slot), extent)
                }
                Stage::Single(slot, function, inputs) => {
                    self.singles.map_wide(function, &inputs.map(|x| operands[x]), tile(slot), extent)
                }
                Stage::Chain { first, ref links, ref upcoming, .. } => {
                    self.kernels.follow(&Chain { operands, first, links, upcoming }, extent)
                }
                Stage::Store(value, ref access) => self.store(frame, spot, operands[value], access),
                Stage::FoldLanes { sums, port } => {
                    let state = Shape::of_fold(Along::Rows).within(ports(port), spot);
                    let fold =
                        Fold { reduction: Reduction::Sum, kind: Kind::Float, along: Along::Rows, state, seen: 0 };
                    self.kernels.fold(
                        &fold,
                        Broadcast::of(tile(sums)),
                        Extent { cols: self.kernels.lanes(), ..extent },
                    );
                }
                Stage::Fold { value, port, reduction, kind, along } => {
                    let state = Shape::of_fold(along).within(ports(port), spot);
                    let seen = if along == Along::Rows { spot.col } else { spot.row };
                    self.kernels.fold(&Fold { reduction, kind, along, state, seen }, operands[value], extent);
                }
            }
        }
    }
}

impl Shape {
    /// Whether the value has a cell for each row, and so is worked on as one row.
    #[inline]
    fn is_turned(self) -> bool {
        self.by_row && !self.by_col
    }

    /// The cells that are computed.
    #[inline]
    fn extent(self, tile: Extent) -> Extent {
        match (self.by_row, self.by_col) {
            (true, true) => tile,
            (true, false) => Extent { rows: 1, cols: tile.rows },
            (false, true) => Extent { rows: 1, cols: tile.cols },
            (false, false) => Extent { rows: 1, cols: 1 },
        }
    }

    /// A spot's part of a port.
    #[inline]
    fn within<E>(self, port: Tile<E>, spot: &Spot) -> Tile<E> {
        let (row, col) = (spot.row * usize::from(self.by_row), spot.col * usize::from(self.by_col));
        if self.is_turned() { port.from(0, row) } else { port.from(row, col) }
    }

    #[inline]
    fn operand<E>(self, cells: Tile<E>) -> Broadcast<E> {
        let pitch = if self == Self::FULL { cells.pitch } else { self.by_row.into() };
        Broadcast { start: cells.start, pitch, step: self.by_col.into(), bounds: cells.bounds }
    }
}
