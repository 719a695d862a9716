//! Register allocation for one straight-line block, which is encoded as it goes.
//!
//! When registers run out, the value whose next use is furthest away gives up its own.

use iced_x86::{Code, Register};

use super::assembler::{Assembler, Physical};
use super::machine::{Address, Op, Operand, Residence, Size, Storage, Virtual};
use super::opcodes;

/// The place of a use that never comes.
const NEVER: usize = usize::MAX;

pub(super) fn encode(block: &[Op], storage: &mut Storage, assembler: &mut Assembler) {
    let (mut next_uses, later_uses) = uses(block, storage);
    let holders = vec![None; storage.target.registers() - storage.pinned];
    let mut allocator = Allocator { storage, assembler, next_uses: &mut next_uses, holders, now: 0, inputs: [None; 4] };
    for (at, (op, later)) in block.iter().zip(later_uses).enumerate() {
        (allocator.now, allocator.inputs) = (at, op.inputs());
        op.inputs()
            .into_iter()
            .zip(later)
            .for_each(|(x, next)| x.into_iter().for_each(|x| allocator.next_uses[x] = next));
        allocator.encode(op);
    }
}

/// About how many values a block has no register for.
pub(super) fn spills(block: &[Op], storage: &Storage) -> usize {
    let ((first_uses, later_uses), registers) = (uses(block, storage), storage.target.registers() - storage.pinned);
    let (mut live, mut spills) = (Vec::new(), 0);
    for (op, later) in block.iter().zip(later_uses) {
        live.retain(|&x| !op.inputs().into_iter().zip(later).any(|own| own == (Some(x), NEVER)));
        live.extend(op.result().filter(|&x| first_uses[x] != NEVER));
        // One register is for constants.
        spills += live.drain(..live.len().saturating_sub(registers - 1)).count();
    }
    spills
}

/// Where each value is first used, and for each instruction where its inputs are used after it.
fn uses(block: &[Op], storage: &Storage) -> (Vec<usize>, Vec<[usize; 4]>) {
    let (mut next, mut later) = (vec![NEVER; storage.residences.len()], vec![[NEVER; 4]; block.len()]);
    for (at, op) in block.iter().enumerate().rev() {
        later[at] = op.inputs().map(|x| x.map_or(NEVER, |x| next[x]));
        op.inputs().into_iter().flatten().for_each(|x| next[x] = at);
    }
    (next, later)
}

struct Allocator<'a, 'b> {
    storage: &'a mut Storage,
    assembler: &'a mut Assembler<'b>,
    /// By value, where it is used after the current instruction.
    next_uses: &'a mut [usize],
    /// By register.
    holders: Vec<Option<Virtual>>,
    /// The current instruction's place, and what it reads.
    now: usize,
    inputs: [Option<Virtual>; 4],
}

impl Allocator<'_, '_> {
    fn encode(&mut self, op: &Op) {
        let target = self.storage.target;
        match *op {
            Op::Plain { code, operands, result, mask } => self.plain(code, operands, result, mask),
            Op::MulAdd { is_wide, terms: [a, b, c], result } => {
                let is_spent = |x| self.is_last_use(x) && self.holders.contains(&Some(x));
                let (a, b) = if is_spent(b) && !is_spent(a) { (b, a) } else { (a, b) };
                let (form, [overwritten, second, third]) = match self.register_of(b) {
                    Some(_) if is_spent(c) && !is_spent(a) => (2, [c, b, a]),
                    None if is_spent(c) && !is_spent(a) => (2, [c, a, b]),
                    None if self.register_of(c).is_some() => (0, [a, c, b]),
                    _ => (1, [a, b, c]),
                };
                let operands = [
                    Some(Operand::Overwritten(overwritten)),
                    Some(Operand::Vector(second, Size::Full)),
                    Some(Operand::Source(third)),
                    None,
                ];
                self.plain(target.code(opcodes::mul_add(is_wide)[form]), operands, result, Register::None);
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
        self.holders.iter_mut().for_each(|holder| _ = holder.take_if(|x| self.next_uses[*x] == NEVER));
    }

    fn plain(&mut self, code: Code, operands: [Option<Operand>; 4], result: Virtual, mask: Register) {
        for operand in operands.into_iter().flatten() {
            match operand {
                Operand::Vector(x, _) => _ = self.fetch(x),
                // Several vectors take a constant in turn, and one load can serve them all.
                Operand::Source(x) if self.next_uses[x] == self.now + 1 && self.holders.contains(&None) => {
                    _ = self.fetch(x)
                }
                _ => {}
            }
        }
        let spent =
            |x: Virtual| self.is_last_use(x).then(|| self.holders.iter().position(|&holder| holder == Some(x)))?;
        let written = match operands[0] {
            Some(Operand::Overwritten(x)) => Some(spent(x).unwrap_or_else(|| {
                let register = self.vacate();
                self.copy(register, x);
                register
            })),
            Some(Operand::Result(_)) => {
                Some(self.inputs.into_iter().flatten().find_map(spent).unwrap_or_else(|| self.vacate()))
            }
            _ => None,
        };
        let mut physical = [Physical::Immediate(0); 4];
        for (physical, operand) in physical.iter_mut().zip(operands.into_iter().flatten()) {
            *physical = match (operand, written) {
                (Operand::Result(size), Some(register)) => self.physical(register, size),
                (Operand::Overwritten(_), Some(register)) => self.physical(register, Size::Full),
                (Operand::Vector(x, size), _) => self.physical(self.register_of(x).expect("it was fetched"), size),
                (Operand::Source(x), _) => self.source(x),
                (Operand::Opmask(register), _) => Physical::Register(register),
                (Operand::Memory(address), _) => self.assembler.locate(address),
                (Operand::Immediate(value), _) => Physical::Immediate(value.into()),
                (Operand::Result(_) | Operand::Overwritten(_), None) => unreachable!("the result comes first"),
            };
        }
        self.assembler.emit_masked(code, &physical[..operands.iter().flatten().count()], mask);
        written.into_iter().for_each(|register| self.holders[register] = Some(result));
    }

    fn is_last_use(&self, x: Virtual) -> bool {
        self.next_uses[x] == NEVER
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
        if let Some(Residence::Memory(address)) = self.storage.residences[x] { Some(address) } else { None }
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
        let distance = |x: Virtual| if self.inputs.contains(&Some(x)) { 0 } else { self.next_uses[x] - self.now };
        let held = self.holders.iter().flatten().map(|&x| (x, distance(x)));
        // What is in memory already costs nothing to give up.
        let (register, (x, _)) = held
            .enumerate()
            .max_by_key(|&(_, (x, distance))| (distance > 1 && self.address_of(x).is_some(), distance))
            .expect("there are registers");
        if self.address_of(x).is_none() {
            let slot = self.storage.slot();
            self.storage.residences[x] = Some(Residence::Memory(slot));
            self.store(slot, register);
        }
        self.holders[register] = None;
        register
    }
}
