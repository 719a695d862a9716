//! Machine instructions on virtual vector registers, and the places of what lives outside them.

use iced_x86::{Code, Register};

use crate::isa::Isa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Avx2,
    Avx512,
}

/// An instruction in its AVX2 form and in its AVX-512 form.
pub(super) type Opcode = [Code; 2];

/// The part of a vector register that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Xmm,
    Half,
    Full,
}

impl Target {
    pub fn of(isa: Isa) -> Option<Self> {
        if isa >= Isa::Avx512 { Some(Self::Avx512) } else { (isa >= Isa::Avx2).then_some(Self::Avx2) }
    }

    /// The bytes in a vector.
    pub fn bytes(self) -> usize {
        32 << self as usize
    }

    /// The points that a vector takes. A 64-bit value takes two registers for them.
    pub fn lanes(self) -> usize {
        self.bytes() / 4
    }

    pub fn registers(self) -> usize {
        16 << self as usize
    }

    pub fn code(self, opcode: Opcode) -> Code {
        opcode[self as usize]
    }

    pub fn register(self, number: usize, size: Size) -> Register {
        let first = match (size, self) {
            (Size::Xmm, _) | (Size::Half, Self::Avx2) => Register::XMM0,
            (Size::Half, Self::Avx512) | (Size::Full, Self::Avx2) => Register::YMM0,
            (Size::Full, Self::Avx512) => Register::ZMM0,
        };
        first + number as u32
    }
}

/// A vector that one instruction gives, or that has a [`Residence`] from the start.
pub(super) type Virtual = usize;

/// Where a vector is while no block has it in a register.
#[derive(Clone, Copy, Debug)]
pub(super) enum Residence {
    Memory(Address),
    /// A register that is kept for it.
    Pinned(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Address {
    /// This many bytes past a parameter's element at the current column.
    Element { parameter: usize, offset: usize },
    /// An offset in the frame.
    Frame(usize),
    /// An offset among the constants, which come before the code.
    Constant(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Result(Size),
    Vector(Virtual, Size),
    /// A whole vector, in a register or in memory.
    Source(Virtual),
    /// A vector whose register gets the result.
    Overwritten(Virtual),
    Opmask(Register),
    Memory(Address),
    Immediate(u8),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Plain {
        code: Code,
        operands: [Option<Operand>; 4],
        result: Virtual,
        /// The opmask that limits it, or [`Register::None`].
        mask: Register,
    },
    /// `a × b + c`. Which of its three forms is best depends on what is still needed afterwards.
    MulAdd { is_wide: bool, terms: [Virtual; 3], result: Virtual },
    /// Sets a vector that has a residence.
    Assign { to: Virtual, from: Virtual },
    /// A store that goes past the caches if its address is aligned.
    Stream { to: Address, from: Virtual },
}

impl Op {
    pub fn inputs(&self) -> [Option<Virtual>; 4] {
        match *self {
            Self::Plain { operands, .. } => operands.map(|operand| match operand? {
                Operand::Vector(x, _) | Operand::Source(x) | Operand::Overwritten(x) => Some(x),
                _ => None,
            }),
            Self::MulAdd { terms: [a, b, c], .. } => [Some(a), Some(b), Some(c), None],
            Self::Assign { from, .. } | Self::Stream { from, .. } => [Some(from), None, None, None],
        }
    }

    pub fn result(&self) -> Option<Virtual> {
        if let Self::Plain { result, .. } | Self::MulAdd { result, .. } = *self { Some(result) } else { None }
    }
}

/// The frame: the arguments, then these counters, then vectors.
#[derive(Clone, Copy, Debug)]
pub(super) enum Counter {
    RowsLeft,
    Columns,
    /// The columns that the unrolled loop takes.
    UnrolledColumns,
    /// The columns in whole vectors.
    WholeColumns,
    /// The columns after those.
    TailColumns,
    /// The current column, if the program asks for it.
    Column,
}

/// What the blocks of one routine share.
pub(super) struct Storage {
    pub target: Target,
    /// By virtual register.
    pub residences: Vec<Option<Residence>>,
    pub constants: Vec<u8>,
    /// The registers at the top that are [pinned](Residence::Pinned).
    pub pinned: usize,
    counters: usize,
    pub frame_size: usize,
}

impl Storage {
    pub fn new(target: Target, parameters: usize) -> Self {
        let counters = crate::scalar::arguments_size(parameters);
        Self { target, residences: Vec::new(), constants: Vec::new(), pinned: 0, counters, frame_size: counters + 64 }
    }

    pub fn counter(&self, counter: Counter) -> Address {
        Address::Frame(self.counters + 8 * counter as usize)
    }

    pub fn vector(&mut self, residence: Option<Residence>) -> Virtual {
        self.residences.push(residence);
        self.residences.len() - 1
    }

    /// Room for a vector in the frame.
    pub fn slot(&mut self) -> Address {
        self.frame_size += self.target.bytes();
        Address::Frame(self.frame_size - self.target.bytes())
    }

    /// A vector that lasts from one block to the next.
    pub fn variable(&mut self) -> Virtual {
        let slot = self.slot();
        self.vector(Some(Residence::Memory(slot)))
    }

    /// The same in a register, while a third of them can be spared.
    pub fn accumulator(&mut self) -> Virtual {
        if self.pinned >= self.target.registers() / 3 {
            return self.variable();
        }
        self.pinned += 1;
        self.vector(Some(Residence::Pinned(self.target.registers() - self.pinned)))
    }

    /// A vector of 32-bit words, given by lane.
    pub fn constant(&mut self, word: impl Fn(usize) -> u32) -> Virtual {
        let address = Address::Constant(self.constants.len());
        self.constants.extend((0..self.target.lanes()).flat_map(|lane| word(lane).to_le_bytes()));
        self.vector(Some(Residence::Memory(address)))
    }
}
