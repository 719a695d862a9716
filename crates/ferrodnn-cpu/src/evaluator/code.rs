//! Turns a body into instructions on tiles.

use ferrodnn_ir::{Binary, Body, Kind, Op, Precision, Reduction, Scalar, Store, Type, ValueId, View};

use super::access::Access;
use crate::kernels::{Along, Function, cell};
use crate::prefetch::PREFETCHED_BYTES;
use crate::simd::Cell;

/// Whether a value changes from row to row of a tile, and from column to column. Only what changes is computed.
///
/// A value that changes one way has its cells adjacent, whichever way that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub by_row: bool,
    pub by_col: bool,
}

impl Shape {
    pub const FULL: Self = Self { by_row: true, by_col: true };

    /// That of the results of a reduction.
    pub fn of_fold(along: Along) -> Self {
        Self { by_row: along == Along::Rows, by_col: along == Along::Columns }
    }

    fn or(self, other: Self) -> Self {
        Self { by_row: self.by_row | other.by_row, by_col: self.by_col | other.by_col }
    }
}

/// A value that the caller has in a port.
#[derive(Clone, Copy)]
pub(crate) struct Given {
    pub value: ValueId,
    pub port: usize,
    pub shape: Shape,
}

/// What becomes of a value.
#[derive(Clone)]
pub(crate) enum Output {
    Store(Store),
    Port {
        value: ValueId,
        port: usize,
    },
    /// Two bfloat16 values go to a port in one cell.
    Pairs {
        low: ValueId,
        high: ValueId,
        port: usize,
    },
    /// It is taken into the [state](crate::kernels::Fold::state) in a port.
    Fold {
        value: ValueId,
        port: usize,
        reduction: Reduction,
        along: Along,
    },
}

impl Output {
    fn takes(&self, given: ValueId) -> bool {
        match *self {
            Self::Store(Store { value, .. }) | Self::Port { value, .. } | Self::Fold { value, .. } => value == given,
            Self::Pairs { .. } => false,
        }
    }
}

/// Where an instruction's value comes from. Operands are the numbers of earlier instructions.
pub(super) enum Source<E> {
    Port(usize),
    Constant(E),
    /// A tensor, which is used where it is.
    Tensor(Access),
    Load(Access),
    LoadBlocks(Access, Vec<usize>),
    Index(Vec<usize>),
    Map(Function, [usize; 3]),
    /// A function of `f32` values that are held in `f64` cells.
    Single(Function, [usize; 3]),
}

pub(super) struct Instruction<E> {
    pub source: Source<E>,
    pub shape: Shape,
}

pub(super) enum Sink {
    Store(Access),
    Port(usize),
    Fold { port: usize, reduction: Reduction, kind: Kind, along: Along },
}

pub(super) struct Code<E> {
    pub instructions: Vec<Instruction<E>>,
    /// Where the instructions' values go, in the end.
    pub sinks: Vec<(usize, Sink)>,
    pub row_axis: usize,
    /// Whether rows have several blocks of a chain.
    pub is_wide: bool,
}

impl<E: Cell> Code<E> {
    /// The body has the axes of an evaluator, and the stores among `outputs`, in their order.
    pub fn new(body: &Body, row_axis: usize, cols: usize, given: &[Given], outputs: &[Output]) -> Self {
        let (mut stores, may_be_overwritten) = (body.stores.iter(), !body.stores.is_empty() && outputs.len() > 1);
        let mut code = Self { instructions: Vec::new(), sinks: Vec::new(), row_axis, is_wide: cols >= 128 };
        code.instructions = body.propagate(|op, known: &[Instruction<E>]| {
            let value = known.len();
            match given.iter().find(|given| given.value == value) {
                Some(given) => Instruction { source: Source::Port(given.port), shape: given.shape },
                None => code.translate(
                    body,
                    op,
                    known,
                    may_be_overwritten && outputs.iter().any(|output| output.takes(value)),
                ),
            }
        });
        for output in outputs {
            let sink = match *output {
                Output::Store(ref store) => {
                    (store.value, Sink::Store(code.access(&stores.next().expect("the body has it").view)))
                }
                Output::Port { value, port } => (value, Sink::Port(port)),
                Output::Fold { value, port, reduction, along } => {
                    (value, Sink::Fold { port, reduction, kind: body.kind(value), along })
                }
                Output::Pairs { low, high, port } => {
                    code.instructions.push(map(Function::Pair, [low, high, high], &code.instructions));
                    (code.instructions.len() - 1, Sink::Port(port))
                }
            };
            code.sinks.push(sink);
        }
        code.prune();
        code
    }

    /// Stores the tensors that will have left the caches before they are read past them.
    pub fn stream_large_stores(&mut self, least_bytes: usize) {
        for (_, sink) in &mut self.sinks {
            if let Sink::Store(access) = sink {
                access.is_streamed = access.bytes >= least_bytes;
            }
        }
    }

    /// The tensors that pass through the caches at every point, and are too large to stay there.
    pub fn traffic(&self) -> Vec<Access> {
        let loads = self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction { source: Source::Tensor(access) | Source::Load(access), shape: Shape::FULL } => Some(access),
            _ => None,
        });
        let stores =
            self.sinks.iter().filter_map(|(_, sink)| if let Sink::Store(access) = sink { Some(access) } else { None });
        loads.chain(stores).filter(|access| access.bytes >= PREFETCHED_BYTES && !access.is_streamed).cloned().collect()
    }

    fn access(&self, view: &View) -> Access {
        Access::new(view, self.row_axis)
    }

    /// With `must_copy`, a load is not left in its tensor, where a store might overwrite it first.
    fn translate(&self, body: &Body, op: &Op, known: &[Instruction<E>], must_copy: bool) -> Instruction<E> {
        let shape = op.strides().map_or(Shape::default(), |strides| Shape {
            by_row: strides[self.row_axis] != 0,
            by_col: strides[strides.len() - 1] != 0,
        });
        let leaf = |source, shape| Instruction { source, shape };
        let arithmetic = |function, operands| match map(function, operands, known) {
            Instruction { shape, .. } if E::IS_DOUBLE && body.type_of(known.len()) == Type::F32 => {
                Instruction { source: Source::Single(function, operands), shape }
            }
            plain => plain,
        };
        match *op {
            Op::Constant(_, constant) => leaf(Source::Constant(cell(constant, body.kind(known.len()))), shape),
            Op::Load(ref view) => {
                let access = self.access(view);
                let step = if shape.by_col { access.col_stride() } else { access.row_stride() };
                let is_usable = view.data_type == E::TYPE && step <= 1 && !must_copy;
                leaf(if is_usable { Source::Tensor(access) } else { Source::Load(access) }, shape)
            }
            Op::LoadBlock(ref view, ref blocks) => {
                leaf(Source::LoadBlocks(self.access(view), blocks.clone()), Shape::FULL)
            }
            Op::Index(ref weights) => leaf(Source::Index(weights.clone()), shape),
            // The outputs need none of these that is not given.
            Op::Accumulator(..) | Op::Reduce(..) => leaf(Source::Constant(E::default()), shape),
            Op::Unary(function, x) => arithmetic(Function::Unary(function, body.kind(x)), [x; 3]),
            Op::Binary(function, x, y) => arithmetic(Function::Binary(function, body.kind(x)), [x, y, y]),
            Op::MulAdd(x, y, z) => arithmetic(Function::MulAdd, [x, y, z]),
            Op::Select(x, y, z) => map(Function::Select, [x, y, z], known),
            Op::Cast(to, x) => map(Function::Cast { from: body.kind(x), to }, [x; 3], known),
            Op::Round(data_type, x) => map(Function::Round(data_type), [x; 3], known),
            Op::Wrap(data_type, x) => map(Function::Wrap(data_type), [x; 3], known),
            Op::RoundUp(data_type, x) => map(Function::RoundUp(data_type), [x; 3], known),
            Op::Uniform(x, y, z) => map(Function::Uniform, [x, y, z], known),
        }
    }

    /// Drops what nothing reads.
    fn prune(&mut self) {
        let mut is_read = vec![false; self.instructions.len()];
        self.sinks.iter().for_each(|&(value, _)| is_read[value] = true);
        for (at, instruction) in self.instructions.iter().enumerate().rev() {
            if let (Source::Map(_, operands) | Source::Single(_, operands), true) = (&instruction.source, is_read[at]) {
                operands.iter().for_each(|&x| is_read[x] = true);
            }
        }
        let mut numbers = Vec::new();
        for (mut instruction, is_read) in std::mem::take(&mut self.instructions).into_iter().zip(is_read) {
            numbers.push(self.instructions.len());
            if let Source::Map(_, operands) | Source::Single(_, operands) = &mut instruction.source {
                *operands = operands.map(|x| numbers[x]);
            }
            self.instructions.extend(is_read.then_some(instruction));
        }
        self.sinks.iter_mut().for_each(|(value, _)| *value = numbers[*value]);
    }
}

fn map<E>(function: Function, operands: [usize; 3], known: &[Instruction<E>]) -> Instruction<E> {
    let shape = operands.iter().fold(Shape::default(), |shape, &x| shape.or(known[x].shape));
    Instruction { source: Source::Map(function, operands), shape }
}

/// Whether a body needs `f64` cells: for its floats, or for integers that an `f32` may not hold exactly.
pub(crate) fn needs_doubles(dims: &[usize], body: &Body) -> bool {
    const EXACT: usize = 1 << f32::MANTISSA_DIGITS;
    let is_integer = |value| body.kind(value) == Kind::Int;
    body.precision() == Precision::Double
        || body.ops.iter().enumerate().any(|(value, op)| match op {
            Op::Constant(_, Scalar::Int(constant)) => constant.unsigned_abs() > EXACT as u64,
            Op::Load(view) | Op::LoadBlock(view, _) => is_integer(value) && view.data_type.bits() > 8,
            Op::Index(weights) => {
                weights.iter().zip(dims).map(|(weight, size)| weight * (size - 1)).sum::<usize>() > EXACT
            }
            Op::Binary(Binary::Min | Binary::Max, ..) => false,
            Op::Unary(..) | Op::Binary(..) | Op::Reduce(..) => is_integer(value),
            Op::Uniform(..) | Op::Wrap(..) => true,
            // The rounding of a float to an integer is exact in its own cell, but a bound of the type may not be.
            Op::Round(data_type, _) => is_integer(value) && data_type.bits() > 8,
            _ => false,
        })
}
