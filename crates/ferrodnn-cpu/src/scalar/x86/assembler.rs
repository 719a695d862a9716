//! Encodes instructions, and knows what the general registers hold.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::machine::Address;
use crate::scalar::{Argument, Parameter};

pub(super) const FRAME: Register = Register::RDI;
pub(super) const COLUMN: Register = Register::RSI;
/// The registers for the rows of parameters. The caller expects those from [`FIRST_SAVED`] on to be kept.
const POINTERS: [Register; 10] = {
    use Register::*;
    [R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15]
};
const FIRST_SAVED: usize = 4;

/// An operand as the processor sees it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Physical {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(i32),
}

/// A place in the code, or the end of a jump that has no target yet.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

pub(super) struct Assembler<'a> {
    encoder: Encoder,
    len: usize,
    /// Each forward jump, and its target.
    jumps: Vec<(Label, Label)>,
    parameters: &'a [Parameter],
    /// By parameter, the register that holds the address of its row, unless the frame does.
    pub pointers: Vec<Option<Register>>,
}

impl<'a> Assembler<'a> {
    /// The code starts after these constants.
    pub fn new(parameters: &'a [Parameter], constants: Vec<u8>) -> Self {
        let mut free = POINTERS.into_iter();
        let pointers = parameters.iter().map(|parameter| parameter.shape.by_col.then(|| free.next())?).collect();
        let (mut encoder, len) = (Encoder::new(64), constants.len());
        encoder.set_buffer(constants);
        Self { encoder, len, jumps: Vec::new(), parameters, pointers }
    }

    /// The registers in use that must be restored before returning.
    pub fn saved_registers(&self) -> Vec<Register> {
        self.pointers.iter().flatten().skip(FIRST_SAVED).copied().collect()
    }

    /// A field of a parameter's argument: 0 is its start, and 1 its pitch.
    pub fn argument(&mut self, parameter: usize, field: usize) -> Physical {
        self.locate(Address::Frame(parameter * size_of::<Argument>() + field * size_of::<usize>()))
    }

    /// The operand for an address. It may take `rax`, until the next call.
    pub fn locate(&mut self, address: Address) -> Physical {
        Physical::Memory(match address {
            Address::Frame(offset) => MemoryOperand::with_base_displ(FRAME, offset as i64),
            Address::Constant(offset) => MemoryOperand::with_base_displ(Register::RIP, offset as i64),
            Address::Element { parameter, offset } => {
                let base = self.pointers[parameter].unwrap_or_else(|| {
                    let start = self.argument(parameter, 0);
                    self.emit(Code::Mov_r64_rm64, &[Physical::Register(Register::RAX), start]);
                    Register::RAX
                });
                let parameter = self.parameters[parameter];
                let (index, scale) = if parameter.shape.by_col {
                    (COLUMN, parameter.element_size() as u32)
                } else {
                    (Register::None, 1)
                };
                MemoryOperand::with_base_index_scale_displ_size(base, index, scale, offset as i64, (offset != 0).into())
            }
        })
    }

    pub fn emit(&mut self, code: Code, operands: &[Physical]) {
        self.emit_masked(code, operands, Register::None);
    }

    /// Lanes that the opmask leaves out are zero in a register, and untouched in memory.
    pub fn emit_masked(&mut self, code: Code, operands: &[Physical], opmask: Register) {
        use Physical::{Immediate as I, Memory as M, Register as R};
        let instruction = match *operands {
            [] => Ok(Instruction::with(code)),
            [R(a)] => Instruction::with1(code, a),
            [M(a)] => Instruction::with1(code, a),
            [R(a), R(b)] => Instruction::with2(code, a, b),
            [R(a), M(b)] => Instruction::with2(code, a, b),
            [R(a), I(b)] => Instruction::with2(code, a, b),
            [M(a), R(b)] => Instruction::with2(code, a, b),
            [R(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), M(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), I(c)] => Instruction::with3(code, a, b, c),
            [R(a), M(b), I(c)] => Instruction::with3(code, a, b, c),
            [M(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
            [M(a), R(b), I(c)] => Instruction::with3(code, a, b, c),
            [R(a), R(b), R(c), R(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), M(c), R(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), R(c), I(d)] => Instruction::with4(code, a, b, c, d),
            [R(a), R(b), M(c), I(d)] => Instruction::with4(code, a, b, c, d),
            _ => unreachable!("no instruction in use takes {operands:?}"),
        };
        self.encode(instruction.map(|mut instruction| {
            instruction.set_op_mask(opmask);
            instruction.set_zeroing_masking(opmask != Register::None && matches!(operands, [R(_), ..]));
            instruction
        }));
    }

    fn encode(&mut self, instruction: Result<Instruction, IcedError>) {
        let len = instruction.and_then(|instruction| self.encoder.encode(&instruction, self.len as u64));
        self.len += len.expect("only instructions that exist are selected");
    }

    pub fn here(&self) -> Label {
        Label(self.len)
    }

    /// The jump must have a 32-bit displacement.
    pub fn jump_back(&mut self, jump: Code, target: Label) {
        self.encode(Instruction::with_branch(jump, target.0 as u64));
    }

    /// A jump to where [`land`](Self::land) is called.
    pub fn jump_ahead(&mut self, jump: Code) -> Label {
        self.jump_back(jump, self.here());
        self.here()
    }

    pub fn land(&mut self, jump: Label) {
        self.jumps.push((jump, self.here()));
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.encoder.take_buffer();
        for (Label(end), Label(target)) in self.jumps {
            bytes[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        bytes
    }
}
