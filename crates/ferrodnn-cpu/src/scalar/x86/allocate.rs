//! Register allocation for one straight-line block, which is encoded as it goes.
//!
//! When registers run out, the value whose next use is furthest away gives up its own.

use std::collections::HashMap;

use iced_x86::{Code, Register};

use super::assembler::{Assembler, Physical};
use super::machine::{Address, Op, Operand, Residence, Size, Storage, Virtual};
use super::opcodes;

/// Encodes a block, and says how many values it had to spill.
pub(super) fn encode(block: &[Op], storage: &mut Storage, assembler: &mut Assembler) -> usize {
    let mut uses: HashMap<Virtual, Vec<usize>> = HashMap::new();
    for (at, op) in block.iter().enumerate().rev() {
        op.inputs().into_iter().for_each(|x| uses.entry(x).or_default().push(at));
    }
    let holders = vec![None; storage.target.registers() - storage.pinned];
    let mut allocator = Allocator { storage, assembler, uses, holders, now: 0, spills: HashMap::new() };
    for (at, op) in block.iter().enumerate() {
        allocator.now = at;
        allocator.encode(op);
    }
    allocator.spills.len()
}

struct Allocator<'a, 'b> {
    storage: &'a mut Storage,
    assembler: &'a mut Assembler<'b>,
    /// The places of the instructions that have yet to read each value, the next one last.
    uses: HashMap<Virtual, Vec<usize>>,
    /// By register.
    holders: Vec<Option<Virtual>>,
    now: usize,
    spills: HashMap<Virtual, Address>,
}

impl Allocator<'_, '_> {
    fn encode(&mut self, op: &Op) {
        let target = self.storage.target;
        match *op {
            Op::Plain { code, ref operands, result, mask } => self.plain(code, operands, result, mask),
            Op::MulAdd { is_wide, terms: [a, b, c], result } => {
                let is_spent = |x| self.is_last_use(x) && self.holders.contains(&Some(x));
                let (a, b) = if is_spent(b) && !is_spent(a) { (b, a) } else { (a, b) };
                let (form, [overwritten, second, third]) = match self.register_of(b) {
                    Some(_) if is_spent(c) && !is_spent(a) => (2, [c, b, a]),
                    None if is_spent(c) && !is_spent(a) => (2, [c, a, b]),
                    None if self.register_of(c).is_some() => (0, [a, c, b]),
                    _ => (1, [a, b, c]),
                };
                let operands =
                    [Operand::Overwritten(overwritten), Operand::Vector(second, Size::Full), Operand::Source(third)];
                self.plain(target.code(opcodes::mul_add(is_wide)[form]), &operands, result, Register::None);
            }
            Op::Assign { to, from } => match self.storage.residences[to].expect("only variables are assigned") {
                Residence::Pinned(register) => self.copy(register, from),
                Residence::Memory(slot) => {
                    let register = self.fetch(from);
                    self.store(slot, register);
                }
            },
            Op::Stream { to, from } => {
                let register = self.fetch(from);
                let operands = [self.assembler.locate(to), self.physical(register, Size::Full)];
                let (low_byte, misalignment) = (Physical::Register(Register::DL), target.bytes() as i32 - 1);
                self.assembler.emit(Code::Lea_r64_m, &[Physical::Register(Register::RDX), operands[0]]);
                self.assembler.emit(Code::Test_rm8_imm8, &[low_byte, Physical::Immediate(misalignment)]);
                let is_aligned = self.assembler.jump_ahead(Code::Je_rel32_64);
                self.assembler.emit(target.code(opcodes::STORE), &operands);
                let is_done = self.assembler.jump_ahead(Code::Jmp_rel32_64);
                self.assembler.land(is_aligned);
                self.assembler.emit(target.code(opcodes::STREAM), &operands);
                self.assembler.land(is_done);
            }
        }
        op.inputs().into_iter().for_each(|x| _ = self.uses.get_mut(&x).and_then(Vec::pop));
        for holder in &mut self.holders {
            holder.take_if(|x| self.uses.get(x).is_none_or(Vec::is_empty));
        }
    }

    fn plain(&mut self, code: Code, operands: &[Operand], result: Virtual, mask: Register) {
        for operand in operands {
            match *operand {
                Operand::Vector(x, _) => _ = self.fetch(x),
                // Several vectors take a constant in turn, and one load can serve them all.
                Operand::Source(x) if self.is_used_again_at_once(x) && self.holders.contains(&None) => {
                    _ = self.fetch(x)
                }
                _ => {}
            }
        }
        let spent = |x: Virtual| self.holders.iter().position(|&holder| holder == Some(x) && self.is_last_use(x));
        let written = match operands {
            [Operand::Overwritten(x), ..] => Some(spent(*x).unwrap_or_else(|| {
                let register = self.vacate();
                self.copy(register, *x);
                register
            })),
            [Operand::Result(_), ..] => {
                Some(self.holders.iter().flatten().find_map(|&x| spent(x)).unwrap_or_else(|| self.vacate()))
            }
            _ => None,
        };
        let physical = operands.iter().map(|operand| match (*operand, written) {
            (Operand::Result(size), Some(register)) => self.physical(register, size),
            (Operand::Overwritten(_), Some(register)) => self.physical(register, Size::Full),
            (Operand::Vector(x, size), _) => self.physical(self.register_of(x).expect("it was fetched"), size),
            (Operand::Source(x), _) => self.source(x),
            (Operand::Opmask(register), _) => Physical::Register(register),
            (Operand::Memory(address), _) => self.assembler.locate(address),
            (Operand::Immediate(value), _) => Physical::Immediate(value.into()),
            (Operand::Result(_) | Operand::Overwritten(_), None) => unreachable!("the result comes first"),
        });
        let physical = Vec::from_iter(physical);
        self.assembler.emit_masked(code, &physical, mask);
        written.into_iter().for_each(|register| self.holders[register] = Some(result));
    }

    fn is_last_use(&self, x: Virtual) -> bool {
        self.uses.get(&x).is_some_and(|uses| uses.first() == Some(&self.now))
    }

    fn is_used_again_at_once(&self, x: Virtual) -> bool {
        self.uses[&x].contains(&(self.now + 1))
    }

    fn physical(&self, register: usize, size: Size) -> Physical {
        Physical::Register(self.storage.target.register(register, size))
    }

    fn register_of(&self, x: Virtual) -> Option<usize> {
        match self.storage.residences[x] {
            Some(Residence::Pinned(register)) => Some(register),
            _ => self.holders.iter().position(|&holder| holder == Some(x)),
        }
    }

    fn address_of(&self, x: Virtual) -> Option<Address> {
        match self.storage.residences[x] {
            Some(Residence::Memory(address)) => Some(address),
            _ => self.spills.get(&x).copied(),
        }
    }

    /// The value, wherever it is.
    fn source(&mut self, x: Virtual) -> Physical {
        match self.register_of(x) {
            Some(register) => self.physical(register, Size::Full),
            None => self.assembler.locate(self.address_of(x).expect("a value is written before it is read")),
        }
    }

    fn copy(&mut self, register: usize, x: Virtual) {
        let operands = [self.physical(register, Size::Full), self.source(x)];
        self.assembler.emit(self.storage.target.code(opcodes::LOAD), &operands);
    }

    fn store(&mut self, to: Address, register: usize) {
        let operands = [self.assembler.locate(to), self.physical(register, Size::Full)];
        self.assembler.emit(self.storage.target.code(opcodes::STORE), &operands);
    }

    /// The value's register, after loading it if need be.
    fn fetch(&mut self, x: Virtual) -> usize {
        self.register_of(x).unwrap_or_else(|| {
            let register = self.vacate();
            self.copy(register, x);
            self.holders[register] = Some(x);
            register
        })
    }

    /// A free register. The operands of the current instruction are needed soonest, and so keep theirs.
    fn vacate(&mut self) -> usize {
        if let Some(free) = self.holders.iter().position(Option::is_none) {
            return free;
        }
        let held = self.holders.iter().flatten().map(|&x| (x, self.uses[&x].last().map_or(0, |next| next - self.now)));
        // What is in memory already costs nothing to give up.
        let (register, (x, _)) = held
            .enumerate()
            .max_by_key(|&(_, (x, distance))| (distance > 1 && self.address_of(x).is_some(), distance))
            .expect("there are registers");
        if self.address_of(x).is_none() {
            let slot = self.storage.slot();
            self.spills.insert(x, slot);
            self.store(slot, register);
        }
        self.holders[register] = None;
        register
    }
}
