//! The tile program: lanewise instructions in single-assignment form, for vectors of any length.

use ferrodnn_ir::DataType;

/// How an instruction treats the 32 or 64 bits of each lane. A mask is an integer with all its bits set, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    pub fn is_wide(self) -> bool {
        matches!(self, Self::I64 | Self::F64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The integer of the same width.
    pub fn bits(self) -> Self {
        if self.is_wide() { Self::I64 } else { Self::I32 }
    }

    /// The bits of the nearest value.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::I32 => (value as i32).cast_unsigned().into(),
            Self::I64 => (value as i64).cast_unsigned(),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
        }
    }
}

/// Whether a value changes from row to row of a tile, and from column to column. It is computed only that often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub by_row: bool,
    pub by_col: bool,
}

impl Shape {
    pub const UNIFORM: Self = Self { by_row: false, by_col: false };
    pub const BY_ROW: Self = Self { by_row: true, by_col: false };
    pub const BY_COL: Self = Self { by_row: false, by_col: true };
    pub const FULL: Self = Self { by_row: true, by_col: true };

    pub fn or(self, other: Self) -> Self {
        Self { by_row: self.by_row | other.by_row, by_col: self.by_col | other.by_col }
    }
}

/// Memory that a program reads or writes. If it changes by column, a row's elements are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parameter {
    /// One that [`Parameter::can_hold`].
    pub data_type: DataType,
    pub shape: Shape,
}

impl Parameter {
    /// Whether programs load and store this type. The others are converted to `f32` on their way.
    pub fn can_hold(data_type: DataType) -> bool {
        use DataType::*;
        matches!(data_type, Float | Double | Half | BFloat16 | Int64 | Int32 | Int8 | Uint8 | Boolean)
    }

    pub fn element_size(self) -> usize {
        self.data_type.bytes(1)
    }

    /// What a load gives. Narrow integers and the bits of a bfloat16 are extended, and a store cuts them off again.
    pub(super) fn lane(self) -> Lane {
        match self.data_type {
            DataType::Float | DataType::Half => Lane::F32,
            DataType::Double => Lane::F64,
            DataType::Int64 => Lane::I64,
            _ => Lane::I32,
        }
    }
}

/// The place in [`Program::instructions`] of the one that gives a value.
pub(super) type Register = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Unary {
    Sqrt,
    Floor,
    Ceil,
    /// With ties to even.
    Round,
    /// The nearest half, as an `f32`.
    RoundToHalf,
    ShiftLeft(u8),
    ShiftRight(u8),
    /// Of 32 bits only.
    ShiftRightSigned(u8),
    /// From this lane: between the floats, between the integers, or between `I32` and a float. A float goes to the nearest
    /// integer, or to the least if that does not fit.
    Convert(Lane),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats only.
    Div,
    /// NaN if either is.
    Min,
    Max,
    /// The second if either is NaN, which is quicker.
    MinOrSecond,
    MaxOrSecond,
    And,
    Or,
    Xor,
    /// The comparisons give masks.
    Eq,
    Lt,
    /// Of floats only, like `Le`.
    Ne,
    Le,
}

impl Binary {
    #[cfg(target_arch = "x86_64")]
    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor | Self::Eq | Self::Ne)
    }

    /// What leaves a reduction's result as it is.
    pub fn neutral(self, lane: Lane) -> u64 {
        lane.encode(match self {
            Self::Mul => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
            _ => 0.0,
        })
    }
}

/// What is left to a library, one 64-bit lane at a time. Only the interpreter runs a program that has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Call {
    Function(ferrodnn_ir::Unary),
    OfFloats(ferrodnn_ir::Binary),
    OfIntegers(ferrodnn_ir::Binary),
    RoundUp(DataType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Constant(u64),
    /// The element of the parameter with this number.
    Load(usize),
    /// The address of the parameter's row, which is how a caller passes an integer that grows by row.
    Address(usize),
    /// The point's column in the tile.
    Column,
    Unary(Unary, Register),
    Binary(Binary, Register, Register),
    /// `a × b + c`, rounded once where the processor can.
    MulAdd(Register, Register, Register),
    /// The second where the first, a mask of the same width, is set, and otherwise the third.
    Select(Register, Register, Register),
    Call(Call, Register, Register),
}

impl Operation {
    pub fn operands(self) -> impl Iterator<Item = Register> {
        let (registers, count) = match self {
            Self::Constant(_) | Self::Load(_) | Self::Address(_) | Self::Column => ([0; 3], 0),
            Self::Unary(_, x) => ([x; 3], 1),
            Self::Binary(_, x, y) | Self::Call(_, x, y) => ([x, y, y], 2),
            Self::MulAdd(x, y, z) | Self::Select(x, y, z) => ([x, y, z], 3),
        };
        registers.into_iter().take(count)
    }

    /// About the cycles until its result is ready.
    fn latency(self, lane: Lane) -> usize {
        match self {
            Self::Unary(Unary::Sqrt, _) | Self::Binary(Binary::Div, ..) => 12,
            Self::Unary(Unary::Convert(_), _) => 6,
            Self::Binary(Binary::Mul, ..) | Self::MulAdd(..) => 4,
            Self::Binary(Binary::Add | Binary::Sub, ..) | Self::Unary(Unary::Floor | Unary::Ceil | Unary::Round, _)
                if lane.is_float() =>
            {
                3
            }
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub operation: Operation,
    /// The result has this one's width.
    pub lane: Lane,
    pub shape: Shape,
}

/// What a program does at each point, after all of that point's loads. So a store may take the exact place of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Effect {
    Store {
        parameter: usize,
        value: Register,
        /// Whether it goes past the caches, where its alignment allows.
        is_streamed: bool,
    },
    /// Combines the value, along each row, with the parameter's element for that row.
    Reduce { parameter: usize, value: Register, combine: Binary },
    /// Fetches what lies this many bytes past the parameter's element.
    Prefetch { parameter: usize, lead: usize },
}

impl Effect {
    pub fn value(self) -> Option<Register> {
        match self {
            Self::Store { value, .. } | Self::Reduce { value, .. } => Some(value),
            Self::Prefetch { .. } => None,
        }
    }
}

/// The loop in which an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Tile,
    Row,
    Point,
}

/// A program's instructions, counted in units of the simplest.
pub(crate) struct Work {
    /// For each vector of points.
    pub per_point: usize,
    pub per_row: usize,
    /// The calls of a library for each point.
    pub calls: usize,
    /// The cycles of the longest chain of instructions that a point waits for.
    pub latency: usize,
    /// Whether some value at a point takes two registers.
    pub is_wide: bool,
}

/// What a division, a product of 64-bit integers, and combining the lanes of a reduction each count for.
const DIVISION: usize = 8;
const WIDE_PRODUCT: usize = 6;
const ROW_END: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub(super) parameters: Vec<Parameter>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) effects: Vec<Effect>,
}

impl Program {
    pub(super) fn level(&self, register: Register) -> Level {
        match self.instructions[register].shape {
            Shape { by_col: true, .. } => Level::Point,
            Shape { by_row: true, .. } => Level::Row,
            _ => Level::Tile,
        }
    }

    /// The instructions that the effects need, in running order. A load comes as late as it can, to spare registers.
    pub(super) fn schedule(&self) -> Vec<Register> {
        let operands = |register: Register| self.instructions[register].operation.operands();
        let results = || self.effects.iter().filter_map(|effect| effect.value());
        let mut is_due = vec![false; self.instructions.len()];
        results().for_each(|register| is_due[register] = true);
        for register in (0..is_due.len()).rev() {
            if is_due[register] {
                operands(register).for_each(|operand| is_due[operand] = true);
            }
        }
        let computed = Vec::from_iter((0..is_due.len()).filter(|&at| is_due[at] && operands(at).next().is_some()));
        let uses = computed.into_iter().flat_map(|register| operands(register).chain([register])).chain(results());
        uses.filter(|&register| std::mem::take(&mut is_due[register])).collect()
    }

    pub fn work(&self) -> Work {
        let reductions = self.effects.iter().filter(|effect| matches!(effect, Effect::Reduce { .. })).count();
        let mut work =
            Work { per_point: self.effects.len(), per_row: ROW_END * reductions, calls: 0, latency: 0, is_wide: false };
        let mut ready_at = vec![0; self.instructions.len()];
        for register in self.schedule() {
            let Instruction { operation, lane, shape } = self.instructions[register];
            let weight = match operation {
                Operation::Unary(Unary::Sqrt, _) | Operation::Binary(Binary::Div, ..) => DIVISION,
                Operation::Binary(Binary::Mul, ..) if lane == Lane::I64 => WIDE_PRODUCT,
                _ => 1,
            } << usize::from(lane.is_wide());
            work.per_point += weight * usize::from(shape.by_col);
            work.per_row += weight * usize::from(shape == Shape::BY_ROW);
            work.calls += usize::from(shape.by_col && matches!(operation, Operation::Call(..)));
            if shape.by_col {
                let start = operation.operands().map(|operand| ready_at[operand]).max();
                ready_at[register] = start.map_or(0, |start| start + operation.latency(lane));
                work.latency = work.latency.max(ready_at[register]);
                work.is_wide |= lane.is_wide();
            }
        }
        work
    }

    /// Rounds how far it prefetches, so that it is the same program at many sizes.
    pub fn coarsen_prefetches(&mut self) {
        for effect in &mut self.effects {
            if let Effect::Prefetch { lead, .. } = effect {
                *lead = 1 << lead.checked_ilog2().unwrap_or(0);
            }
        }
    }

    pub fn has_calls(&self) -> bool {
        self.schedule().into_iter().any(|register| matches!(self.instructions[register].operation, Operation::Call(..)))
    }
}
