//! Instruction selection: the straight-line blocks of a routine, on virtual registers.

mod arithmetic;
mod memory;

use std::collections::HashMap;

use iced_x86::{Code, Register};

use super::machine::{Address, Counter, Op, Opcode, Operand, Size, Storage, Target, Virtual};
use super::opcodes;
use crate::scalar::program::{self, Binary, Effect, Instruction, Lane, Level, Operation, Program};

/// The vectors of one value: two for 64-bit lanes, and otherwise the same twice.
type Halves = [Virtual; 2];

/// The opmasks of the last columns of a row, for the lower and the upper half of a 64-bit value. The first serves for 32.
const TAIL_OPMASKS: [Register; 2] = [Register::K1, Register::K2];

pub(super) struct Selector<'a> {
    program: &'a Program,
    schedule: Vec<program::Register>,
    pub storage: Storage,
    /// The block being written.
    ops: Vec<Op>,
    /// By register of the program, if it is computed outside the loop over points.
    hoisted: Vec<Halves>,
    /// By effect, if it reduces.
    accumulators: Vec<Option<Virtual>>,
    /// The mask of the last columns of a row, in 32 bits and in 64.
    tail_masks: [Halves; 2],
    /// By parameter. AVX2 cannot mask narrow elements, so the last ones of a row pass through the frame.
    pub tail_buffers: Vec<Option<Address>>,
    constants: HashMap<u64, Virtual>,
}

impl<'a> Selector<'a> {
    pub fn new(program: &'a Program, target: Target) -> Self {
        let mut storage = Storage::new(target, program.parameters.len());
        let reduces = program.effects.iter().map(|effect| matches!(effect, Effect::Reduce { .. }));
        Self {
            program,
            schedule: program.schedule(),
            accumulators: reduces.map(|reduces| reduces.then(|| storage.accumulator())).collect(),
            storage,
            ops: Vec::new(),
            hoisted: vec![[0; 2]; program.instructions.len()],
            tail_masks: [[0; 2]; 2],
            tail_buffers: vec![None; program.parameters.len()],
            constants: HashMap::new(),
        }
    }

    /// What runs once.
    pub fn tile(&mut self) -> Vec<Op> {
        let count = self.broadcast(4, self.storage.counter(Counter::TailColumns));
        let numbers = self.storage.constant(|lane| lane as u32);
        let mask = self.binary(Binary::Lt, Lane::I32, numbers, count);
        if self.storage.target == Target::Avx512 {
            let [low, high] = TAIL_OPMASKS.map(Operand::Opmask);
            self.push(Code::EVEX_Vpmovd2m_kr_zmm, &[low, Operand::Vector(mask, Size::Full)]);
            self.push(Code::VEX_Kshiftrw_kr_kr_imm8, &[high, low, Operand::Immediate(8)]);
        }
        self.tail_masks[0] = self.export([mask; 2]);
        if self.schedule.iter().any(|&register| self.program.instructions[register].lane.is_wide()) {
            let wide = self.convert(Lane::I32, Lane::I64, [mask; 2]);
            self.tail_masks[1] = self.export(wide);
        }
        self.hoist(Level::Tile)
    }

    pub fn row_start(&mut self) -> Vec<Op> {
        for (parameter, _, combine, sums) in self.reductions() {
            let lane = self.program.parameters[parameter].lane();
            let from = self.constant(lane, combine.neutral(lane));
            self.ops.push(Op::Assign { to: sums, from });
        }
        self.hoist(Level::Row)
    }

    /// The work on `count` vectors of points, taken in turns so that their latencies overlap. The last may be the
    /// tail of a row.
    pub fn points(&mut self, count: usize, has_tail: bool) -> Vec<Op> {
        let (program, is_tail) = (self.program, |vector: usize| has_tail && vector + 1 == count);
        for effect in &program.effects {
            if let Effect::Prefetch { parameter, lead } = *effect {
                self.prefetch(parameter, lead, count);
            }
        }
        let mut values = vec![self.hoisted.clone(); count];
        for register in self.schedule.clone() {
            for (vector, values) in values.iter_mut().enumerate().filter(|_| program.level(register) == Level::Point) {
                values[register] = self.instruction(register, values, vector, is_tail(vector));
            }
            for (parameter, _, combine, sums) in self.reductions().into_iter().filter(|own| own.1 == register) {
                let terms = values.iter().map(|values| values[register]).collect();
                self.accumulate(combine, program.parameters[parameter].lane(), sums, terms, has_tail);
            }
        }
        for effect in &program.effects {
            if let Effect::Store { parameter, value, is_streamed } = *effect {
                for (vector, values) in values.iter().enumerate() {
                    self.store(parameter, values[value], vector, is_tail(vector), is_streamed);
                }
            }
        }
        std::mem::take(&mut self.ops)
    }

    pub fn row_end(&mut self) -> Vec<Op> {
        for (parameter, _, combine, sums) in self.reductions() {
            let lane = self.program.parameters[parameter].lane();
            let (total, [before, _]) = (self.combine_lanes(combine, lane, sums), self.load(parameter, 0, false));
            let result = Operand::Vector(self.binary(combine, lane, before, total), Size::Xmm);
            let store = if lane.is_wide() { opcodes::STORE_FIRST_WIDE } else { opcodes::STORE_FIRST };
            self.op(store, &[Operand::Memory(Address::Element { parameter, offset: 0 }), result]);
        }
        std::mem::take(&mut self.ops)
    }

    /// Each one's parameter, term, function and accumulator.
    fn reductions(&self) -> Vec<(usize, program::Register, Binary, Virtual)> {
        let reduction = |(effect, sums): (&Effect, &Option<Virtual>)| match *effect {
            Effect::Reduce { parameter, value, combine } => Some((parameter, value, combine, (*sums)?)),
            _ => None,
        };
        self.program.effects.iter().zip(&self.accumulators).filter_map(reduction).collect()
    }

    /// Computes the values of an outer level, and keeps those that inner ones read.
    fn hoist(&mut self, level: Level) -> Vec<Op> {
        let program = self.program;
        let mut is_exported = vec![false; program.instructions.len()];
        let readers = self.schedule.iter().filter(|&&reader| program.level(reader) != level);
        let read = readers.flat_map(|&reader| program.instructions[reader].operation.operands());
        read.chain(program.effects.iter().filter_map(|effect| effect.value())).for_each(|x| is_exported[x] = true);

        let mut values = self.hoisted.clone();
        for register in self.schedule.clone().into_iter().filter(|&register| program.level(register) == level) {
            values[register] = self.instruction(register, &values, 0, false);
            if is_exported[register] {
                self.hoisted[register] = self.export(values[register]);
            }
        }
        std::mem::take(&mut self.ops)
    }

    /// The same value, where later blocks can find it.
    fn export(&mut self, [low, high]: Halves) -> Halves {
        let mut keep = |from: Virtual| {
            if self.storage.residences[from].is_some() {
                return from;
            }
            let to = self.storage.variable();
            self.ops.push(Op::Assign { to, from });
            to
        };
        if low == high { [keep(low); 2] } else { [keep(low), keep(high)] }
    }

    fn instruction(&mut self, register: program::Register, values: &[Halves], vector: usize, is_tail: bool) -> Halves {
        let Instruction { operation, lane, shape } = self.program.instructions[register];
        // The halves of a value that is the same in all columns are the same too.
        let differ = lane.is_wide() && shape.by_col;
        let mut on_halves = |select: &mut dyn FnMut(&mut Self, usize) -> Virtual| {
            let low = select(self, 0);
            [low, if differ { select(self, 1) } else { low }]
        };
        match operation {
            Operation::Constant(bits) => [self.constant(lane, bits); 2],
            Operation::Load(parameter) => self.load(parameter, vector, is_tail),
            Operation::Address(parameter) => {
                [self.broadcast(8, Address::Frame(parameter * size_of::<crate::scalar::Argument>())); 2]
            }
            Operation::Column => {
                let (column, first) = (self.storage.counter(Counter::Column), vector * self.storage.target.lanes());
                let (column, numbers) =
                    (self.broadcast(4, column), self.storage.constant(|lane| (first + lane) as u32));
                [self.binary(Binary::Add, Lane::I32, column, numbers); 2]
            }
            Operation::Unary(program::Unary::Convert(from), x) => {
                let [low, high] = self.convert(from, lane, values[x]);
                [low, if differ { high } else { low }]
            }
            Operation::Unary(function, x) => on_halves(&mut |this, half| this.unary(function, lane, values[x][half])),
            Operation::Binary(function, x, y) => {
                on_halves(&mut |this, half| this.binary(function, lane, values[x][half], values[y][half]))
            }
            Operation::MulAdd(x, y, z) => on_halves(&mut |this, half| {
                let (terms, result) = ([x, y, z].map(|term| values[term][half]), this.storage.vector(None));
                this.ops.push(Op::MulAdd { is_wide: lane.is_wide(), terms, result });
                result
            }),
            Operation::Select(mask, x, y) => {
                on_halves(&mut |this, half| this.select(values[mask][half], values[x][half], values[y][half]))
            }
            Operation::Call(..) => unreachable!("a program with calls is interpreted"),
        }
    }

    /// Combines the terms pairwise, so that only one instruction waits for the accumulator.
    fn accumulate(&mut self, combine: Binary, lane: Lane, sums: Virtual, terms: Vec<Halves>, has_tail: bool) {
        let halves = 1 + usize::from(lane.is_wide());
        let mut terms = Vec::from_iter(terms.iter().flat_map(|term| term[..halves].to_vec()));
        let last = terms.len() - halves;
        for (term, mask) in terms[last..].iter_mut().zip(self.tail_masks[halves - 1]).filter(|_| has_tail) {
            let neutral = self.constant(lane, combine.neutral(lane));
            *term = self.select(mask, *term, neutral);
        }
        while terms.len() > 1 {
            terms = terms
                .chunks(2)
                .map(|pair| pair.get(1).map_or(pair[0], |&other| self.binary(combine, lane, pair[0], other)))
                .collect();
        }
        let from = self.binary(combine, lane, terms[0], sums);
        self.ops.push(Op::Assign { to: sums, from });
    }

    fn constant(&mut self, lane: Lane, bits: u64) -> Virtual {
        let bits = if lane.is_wide() { bits } else { bits << 32 | bits };
        *self.constants.entry(bits).or_insert_with(|| self.storage.constant(|word| (bits >> (word % 2 * 32)) as u32))
    }

    fn op(&mut self, opcode: Opcode, operands: &[Operand]) -> Virtual {
        self.push(self.storage.target.code(opcode), operands)
    }

    fn push(&mut self, code: Code, operands: &[Operand]) -> Virtual {
        self.push_masked(code, operands, Register::None)
    }

    /// Gives the result, which nothing may read if the operands name none.
    fn push_masked(&mut self, code: Code, operands: &[Operand], mask: Register) -> Virtual {
        let result = self.storage.vector(None);
        self.ops.push(Op::Plain { code, operands: std::array::from_fn(|at| operands.get(at).copied()), result, mask });
        result
    }
}
