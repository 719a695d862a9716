//! The loop nest of a routine: over rows, and in each over unrolled vectors, single vectors and a masked tail.
//!
//! A row of the usual width ends in one block for all that the unrolled loop leaves, so that short rows are unrolled too.

use iced_x86::Register::{CL, CX, EAX, ECX, ESI, RAX, RDX};
use iced_x86::{Code, MemoryOperand};

use super::allocate;
use super::assembler::Physical::{Immediate, Memory, Register};
use super::assembler::{Assembler, COLUMN, FRAME, Label, Physical};
use super::machine::{Address, Counter, Op, Storage, Target};
use super::select::Selector;
use crate::scalar::program::{Effect, Operation, Program};
use crate::scalar::{LESS_UNROLLED, MOST_UNROLLED};

/// The vectors that are tried, each with the instructions for which its block may have one spill. A long chain gains more
/// from a second vector than many spills cost.
const UNROLLINGS: [(usize, usize); 2] = [(MOST_UNROLLED, 16), (LESS_UNROLLED, 4)];

pub(super) struct Assembled {
    pub bytes: Vec<u8>,
    /// Where the code starts among them.
    pub entry: usize,
    pub locals_size: usize,
}

pub(super) fn assemble(program: &Program, target: Target, usual_cols: usize) -> Assembled {
    let mut selector = Selector::new(program, target);
    let (tile, row_start, row_end) = (selector.tile(), selector.row_start(), selector.row_end());
    let (single, tail) = (selector.points(1, false), selector.points(1, true));
    let unrolled = unrolled(&mut selector);
    let (vectors, lanes) = (unrolled.as_ref().map_or(1, |(vectors, _)| *vectors), target.lanes());
    let rest = usual_cols % (vectors * lanes);
    let usual_end = (rest > lanes).then(|| selector.points(rest.div_ceil(lanes), !rest.is_multiple_of(lanes)));
    let Selector { mut storage, tail_buffers, .. } = selector;

    let entry = storage.constants.len();
    let assembler = Assembler::new(&program.parameters, std::mem::take(&mut storage.constants));
    let mut emitter = Emitter { program, assembler, storage };
    emitter.enter(vectors);
    emitter.block(&tile);
    let next_row = emitter.assembler.here();
    emitter.block(&row_start);
    emitter.assembler.emit(Code::Xor_r32_rm32, &[Register(ESI); 2]);
    if let Some((_, block)) = &unrolled {
        emitter.repeat(block, vectors, Counter::UnrolledColumns);
    }
    let has_ended = usual_end.map(|block| emitter.end_row(&block, rest, &tail_buffers));
    emitter.repeat(&single, 1, Counter::WholeColumns);
    emitter.tail(&tail, &tail_buffers);
    has_ended.into_iter().for_each(|jump| emitter.assembler.land(jump));
    emitter.block(&row_end);
    emitter.advance_row();
    emitter.assembler.jump_back(Code::Jne_rel32_64, next_row);
    emitter.leave();

    let locals_size = emitter.storage.frame_size - crate::scalar::arguments_size(program.parameters.len());
    Assembled { bytes: emitter.assembler.finish(), entry, locals_size }
}

/// The block of the most vectors that seldom spills, and their number.
fn unrolled(selector: &mut Selector) -> Option<(usize, Vec<Op>)> {
    UNROLLINGS.into_iter().find_map(|(count, ops_per_spill)| {
        let block = selector.points(count, false);
        (allocate::spills(&block, &selector.storage) <= block.len() / ops_per_spill).then_some((count, block))
    })
}

struct Emitter<'a> {
    program: &'a Program,
    assembler: Assembler<'a>,
    storage: Storage,
}

impl Emitter<'_> {
    fn counter(&mut self, counter: Counter) -> Physical {
        self.assembler.locate(self.storage.counter(counter))
    }

    fn block(&mut self, block: &[Op]) {
        allocate::encode(block, &mut self.storage, &mut self.assembler);
    }

    /// The rows come in `rsi`, and the columns in `rdx`.
    fn enter(&mut self, unrolled: usize) {
        for register in self.assembler.saved_registers() {
            self.assembler.emit(Code::Push_r64, &[Register(register)]);
        }
        let (rows, lanes) = (self.counter(Counter::RowsLeft), self.storage.target.lanes() as i32);
        self.assembler.emit(Code::Mov_rm64_r64, &[rows, Register(COLUMN)]);
        for (counter, bits) in [
            (Counter::Columns, -1),
            (Counter::UnrolledColumns, -lanes * unrolled as i32),
            (Counter::WholeColumns, -lanes),
            (Counter::TailColumns, lanes - 1),
        ] {
            let counter = self.counter(counter);
            self.assembler.emit(Code::Mov_r32_imm32, &[Register(EAX), Immediate(bits)]);
            self.assembler.emit(Code::And_r64_rm64, &[Register(RAX), Register(RDX)]);
            self.assembler.emit(Code::Mov_rm64_r64, &[counter, Register(RAX)]);
        }
        for (parameter, pointer) in self.assembler.pointers.clone().into_iter().enumerate() {
            let start = self.assembler.argument(parameter, 0);
            pointer
                .into_iter()
                .for_each(|pointer| self.assembler.emit(Code::Mov_r64_rm64, &[Register(pointer), start]));
        }
    }

    fn leave(&mut self) {
        for register in self.assembler.saved_registers().into_iter().rev() {
            self.assembler.emit(Code::Pop_r64, &[Register(register)]);
        }
        self.assembler.emit(Code::VEX_Vzeroupper, &[]);
        self.assembler.emit(Code::Retnq, &[]);
    }

    /// Runs a block of points at each column up to a counter.
    fn repeat(&mut self, block: &[Op], vectors: usize, end: Counter) {
        let end = self.counter(end);
        self.assembler.emit(Code::Cmp_r64_rm64, &[Register(COLUMN), end]);
        let (is_empty, again) = (self.assembler.jump_ahead(Code::Jae_rel32_64), self.assembler.here());
        self.points(block);
        let step = Immediate((vectors * self.storage.target.lanes()) as i32);
        self.assembler.emit(Code::Add_rm64_imm32, &[Register(COLUMN), step]);
        self.assembler.emit(Code::Cmp_r64_rm64, &[Register(COLUMN), end]);
        self.assembler.jump_back(Code::Jb_rel32_64, again);
        self.assembler.land(is_empty);
    }

    fn points(&mut self, block: &[Op]) {
        if self.program.instructions.iter().any(|instruction| instruction.operation == Operation::Column) {
            let column = self.counter(Counter::Column);
            self.assembler.emit(Code::Mov_rm32_r32, &[column, Register(ESI)]);
        }
        self.block(block);
    }

    /// Runs a block if exactly this many columns are left, and then takes the jump that it gives.
    fn end_row(&mut self, block: &[Op], cols: usize, buffers: &[Option<Address>]) -> Label {
        let (end, lanes) = (self.counter(Counter::Columns), self.storage.target.lanes());
        self.assembler
            .emit(Code::Lea_r64_m, &[Register(RAX), Memory(MemoryOperand::with_base_displ(COLUMN, cols as i64))]);
        self.assembler.emit(Code::Cmp_r64_rm64, &[Register(RAX), end]);
        let is_unusual = self.assembler.jump_ahead(Code::Jne_rel32_64);
        self.with_tail(block, cols - cols % lanes, if cols.is_multiple_of(lanes) { &[] } else { buffers });
        let has_ended = self.assembler.jump_ahead(Code::Jmp_rel32_64);
        self.assembler.land(is_unusual);
        has_ended
    }

    fn tail(&mut self, block: &[Op], buffers: &[Option<Address>]) {
        let end = self.counter(Counter::Columns);
        self.assembler.emit(Code::Cmp_r64_rm64, &[Register(COLUMN), end]);
        let is_empty = self.assembler.jump_ahead(Code::Jae_rel32_64);
        self.with_tail(block, 0, buffers);
        self.assembler.land(is_empty);
    }

    /// Runs a block whose tail starts this many columns on.
    fn with_tail(&mut self, block: &[Op], first: usize, buffers: &[Option<Address>]) {
        let is_stored = |own: usize| {
            self.program
                .effects
                .iter()
                .any(|effect| matches!(*effect, Effect::Store { parameter, .. } if parameter == own))
        };
        let buffered = buffers.iter().enumerate().filter_map(|(parameter, buffer)| Some((parameter, (*buffer)?)));
        let (outputs, inputs): (Vec<_>, Vec<_>) = buffered.partition(|&(parameter, _)| is_stored(parameter));
        inputs.into_iter().for_each(|(parameter, buffer)| self.copy_tail(parameter, first, buffer, true));
        self.points(block);
        outputs.into_iter().for_each(|(parameter, buffer)| self.copy_tail(parameter, first, buffer, false));
    }

    /// Copies the last elements of a row, one by one, to a buffer in the frame or back.
    fn copy_tail(&mut self, parameter: usize, first: usize, buffer: Address, is_input: bool) {
        let Address::Frame(buffer) = buffer else { unreachable!("buffers are in the frame") };
        let size = self.program.parameters[parameter].element_size() as u32;
        let (first, count) = (
            self.assembler.locate(Address::Element { parameter, offset: first * size as usize }),
            self.counter(Counter::TailColumns),
        );
        self.assembler.emit(Code::Lea_r64_m, &[Register(RAX), first]);
        self.assembler.emit(Code::Mov_r64_rm64, &[Register(RDX), count]);
        let last = |base, start: usize| {
            Memory(MemoryOperand::with_base_index_scale_displ_size(base, RDX, size, start as i64 - i64::from(size), 1))
        };
        let (from, to) =
            if is_input { (last(RAX, 0), last(FRAME, buffer)) } else { (last(FRAME, buffer), last(RAX, 0)) };
        let (load, store, element) = match size {
            1 => (Code::Movzx_r32_rm8, Code::Mov_rm8_r8, CL),
            _ => (Code::Movzx_r32_rm16, Code::Mov_rm16_r16, CX),
        };
        let again = self.assembler.here();
        self.assembler.emit(load, &[Register(ECX), from]);
        self.assembler.emit(store, &[to, Register(element)]);
        self.assembler.emit(Code::Dec_rm64, &[Register(RDX)]);
        self.assembler.jump_back(Code::Jne_rel32_64, again);
    }

    /// Leaves the zero flag set after the last row.
    fn advance_row(&mut self) {
        for (number, _) in self.program.parameters.iter().enumerate().filter(|(_, parameter)| parameter.shape.by_row) {
            let [start, pitch] = [0, 1].map(|field| self.assembler.argument(number, field));
            match self.assembler.pointers[number] {
                Some(pointer) => self.assembler.emit(Code::Add_r64_rm64, &[Register(pointer), pitch]),
                None => {
                    self.assembler.emit(Code::Mov_r64_rm64, &[Register(RAX), pitch]);
                    self.assembler.emit(Code::Add_rm64_r64, &[start, Register(RAX)]);
                }
            }
        }
        let rows = self.counter(Counter::RowsLeft);
        self.assembler.emit(Code::Dec_rm64, &[rows]);
    }
}
