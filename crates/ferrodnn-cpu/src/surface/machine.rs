//! Runs instructions on one tile. Each is a call to a vector kernel, so a tile of many cells pays little for the choice.

use ferrodnn_ir::{Kind, Scalar};

use super::Ports;
use super::access::{self, Access, Spot};
use super::code::{Code, Instruction, Shape, Sink, Source};
use crate::kernels::{Along, Extent, Fold, Function, Kernels, Operand, Strided, Tile, cell};
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::Planner;

/// The cells in a register: a few of them fit in the first-level cache.
pub(super) const CELLS: usize = 2048;

/// A tensor of this many bytes will have left the caches before it is read, so it is stored past them.
const STREAMED_BYTES: usize = 16 << 20;

pub(super) struct Machine<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    code: Code<E>,
    registers: Region<E>,
    /// Where each instruction's value is.
    values: Region<Operand<E>>,
}

impl<E: Cell> Machine<E> {
    pub fn new(planner: &mut Planner, code: Code<E>) -> Self {
        let registers = planner.scratch.local(code.registers * staggered::<E>(CELLS));
        Self {
            kernels: E::kernels(planner.isa),
            registers,
            values: planner.scratch.local(code.instructions.len()),
            code,
        }
    }

    /// The tensor, if all that the code does is to move it to or from a port.
    #[inline]
    fn moved(&self) -> Option<&Access> {
        match (&self.code.instructions[..], &self.code.sinks[..]) {
            ([Instruction { source: Source::Tensor(access) | Source::Load(access), .. }], [(_, Sink::Port(_))])
            | ([Instruction { source: Source::Port(_), shape: Shape::FULL, .. }], [(_, Sink::Store(access))]) => {
                Some(access)
            }
            _ => None,
        }
    }

    /// Whether it needs no registers, and so takes tiles of any size.
    #[inline]
    pub fn only_moves(&self) -> bool {
        self.moved().is_some()
    }

    /// The tensor that it moves, if that needs no conversion.
    #[inline]
    pub fn direct(&self) -> Option<&Access> {
        self.moved().filter(|access| access.holds_tiles::<E>())
    }

    /// # Safety
    /// As for [`Surface::apply`](super::Surface::apply), of a spot of at most [`CELLS`] unless it [only moves](Self::only_moves).
    pub unsafe fn run(&self, frame: Frame, spot: &Spot, ports: Ports<E>) {
        let Code { instructions, sinks, .. } = &self.code;
        let (values, registers) = (frame.at(&self.values), frame.tile(&self.registers, staggered::<E>(CELLS)));
        // SAFETY: the caller vouches for the tensors and ports at this spot, which fits a register. Each instruction's
        // entry in `values` is written before a later one reads it.
        unsafe {
            for (at, instruction) in instructions.iter().enumerate() {
                if let [(value, sink)] = &sinks[..]
                    && *value == at
                    && let Some(to) = self.shortcut(frame, spot, ports, instruction, sink)
                {
                    return self.compute(frame, spot, &instruction.source, Shape::FULL, to);
                }
                let Instruction { source, shape, register } = instruction;
                let tile = match source {
                    Source::Constant(constant) => Tile::new((&raw const *constant).cast_mut(), 0),
                    Source::Port(port) => shape.within(ports(*port), spot),
                    Source::Tensor(access) => access.strided(frame, spot.index).as_tile(),
                    _ => {
                        let to = Tile::new(registers.at(*register, 0), spot.extent.cols);
                        self.compute(frame, spot, source, *shape, to);
                        to
                    }
                };
                values.add(at).write(shape.operand(tile));
            }
            for (value, sink) in sinks {
                self.deliver(frame, spot, ports, *values.add(*value), sink);
            }
        }
    }

    /// Where an instruction can put the one result without passing it through a register.
    #[inline]
    fn shortcut(
        &self,
        frame: Frame,
        spot: &Spot,
        ports: Ports<E>,
        instruction: &Instruction<E>,
        sink: &Sink,
    ) -> Option<Tile<E>> {
        let Shape { by_row, by_col } = instruction.shape;
        match (&instruction.source, sink) {
            (Source::Tensor(_) | Source::Load(_) | Source::Map(..), Sink::Port(port)) => {
                Some(ports(*port).from(spot.row, spot.col))
            }
            (Source::Map(..), Sink::Store(access)) if access.holds_tiles::<E>() && !is_streamed(access) => {
                let is_whole = (by_row || spot.extent.rows == 1) && (by_col || spot.extent.cols == 1);
                is_whole.then(|| access.strided(frame, spot.index).as_tile())
            }
            _ => None,
        }
    }

    /// Puts a value in a tile, with at least as many cells as its own shape has.
    #[inline]
    unsafe fn compute(&self, frame: Frame, spot: &Spot, source: &Source<E>, shape: Shape, to: Tile<E>) {
        let (extent, is_turned) = (shape.extent(spot.extent), shape.is_turned());
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match source {
                Source::Map(function, operands) => {
                    let operands = operands.map(|x| *frame.at(&self.values).add(x));
                    let operands =
                        if is_turned { operands.map(|x| Operand { pitch: 0, step: x.pitch, ..x }) } else { operands };
                    self.kernels.map(*function, &operands, to, extent);
                }
                Source::Tensor(access) | Source::Load(access) => {
                    let from = access.strided(frame, spot.index);
                    access::load(self.kernels, if is_turned { from.transposed() } else { from }, to, extent);
                }
                Source::LoadBlocks(access, blocks) => access.load_blocks(self.kernels, frame, blocks, spot, to),
                Source::Index(weights) => {
                    let first: usize = spot.index.iter().zip(weights).map(|(i, weight)| i * weight).sum();
                    let down = weights[self.code.row_axis];
                    let across = if is_turned { down } else { weights[weights.len() - 1] };
                    extent.for_each(|row, col| {
                        *to.at(row, col) = cell(Scalar::Int((first + row * down + col * across) as i64), Kind::Int)
                    });
                }
                Source::Port(_) | Source::Constant(_) => unreachable!("these are used where they are"),
            }
        }
    }

    #[inline]
    unsafe fn deliver(&self, frame: Frame, spot: &Spot, ports: Ports<E>, value: Operand<E>, sink: &Sink) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match *sink {
                Sink::Store(ref access) => {
                    let to: Strided = access.strided(frame, spot.index);
                    access::store(self.kernels, value, to, spot.extent, is_streamed(access));
                }
                Sink::Port(port) => {
                    self.kernels.map(Function::Copy, &[value; 3], ports(port).from(spot.row, spot.col), spot.extent)
                }
                Sink::Fold { port, reduction, kind, along } => {
                    let state = Shape::of_fold(along).within(ports(port), spot);
                    let seen = if along == Along::Rows { spot.col } else { spot.row };
                    self.kernels.fold(&Fold { reduction, kind, along, state, seen }, value, spot.extent);
                }
            }
        }
    }
}

#[inline]
fn is_streamed(access: &Access) -> bool {
    access.bytes >= STREAMED_BYTES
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
    fn operand<E>(self, cells: Tile<E>) -> Operand<E> {
        let pitch = if self == Self::FULL { cells.pitch } else { self.by_row.into() };
        Operand { start: cells.start, pitch, step: self.by_col.into() }
    }
}
