//! From a body of the IR to a tile program.

mod builder;
mod convert;
mod integer;
pub(super) mod math;

use ferrodnn_ir::{Binary as Function, Body, DataType, Kind, Op, Reduction, Scalar, Type, Unary, ValueId};

use self::builder::{Builder, Value};
use self::integer::Integer;
use super::program::{Binary, Effect, Lane, Operation, Parameter, Program, Shape};

/// Where a value comes from that the body does not compute. The numbers are those of parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    /// The parameter's element, converted by value.
    Element(usize),
    /// The parameter's address, plus this weight times the column. It is never above `greatest`.
    Index { parameter: usize, weight: usize, greatest: usize },
}

/// What becomes of a value. The numbers are those of parameters.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Output {
    Store {
        parameter: usize,
        value: ValueId,
        is_streamed: bool,
    },
    /// The bits of two bfloat16 values go to one 32-bit element.
    Pair {
        parameter: usize,
        low: ValueId,
        high: ValueId,
    },
    /// It is combined with the parameter's element, which is of its type and one for each row or for each column.
    Reduce {
        parameter: usize,
        value: ValueId,
        reduction: Reduction,
    },
    /// See [`Effect::Prefetch`].
    Prefetch {
        parameter: usize,
        lead: usize,
    },
}

impl Output {
    pub fn values(self) -> impl Iterator<Item = ValueId> {
        let values = match self {
            Self::Store { value, .. } | Self::Reduce { value, .. } => [Some(value), None],
            Self::Pair { low, high, .. } => [Some(low), Some(high)],
            Self::Prefetch { .. } => [None; 2],
        };
        values.into_iter().flatten()
    }
}

/// The program that makes `outputs`. Each load, index, accumulator and reduction that they need must be among `inputs`.
pub(crate) fn lower(
    body: &Body,
    parameters: Vec<Parameter>,
    inputs: &[(ValueId, Input)],
    outputs: &[Output],
) -> Program {
    let input = |value| inputs.iter().find(|(own, _)| *own == value).map(|&(_, input)| input);
    let needed = body.needs(outputs.iter().flat_map(|output| output.values()), |value| input(value).is_some());
    let builder = Builder::default();
    let mut lowering = Lowering { builder: &builder, body, parameters: &parameters, values: Vec::new() };
    for (value, needed) in needed.into_iter().enumerate() {
        let lowered = needed.then(|| match input(value) {
            Some(input) => lowering.input(input).cast(body.type_of(value)),
            None => lowering.compute(value),
        });
        lowering.values.push(lowered);
    }
    let effects = outputs.iter().map(|&output| lowering.effect(output)).collect();
    Program { parameters, instructions: builder.finish(), effects }
}

/// A value of the IR, in a register.
#[derive(Clone, Copy)]
enum Typed<'a> {
    /// A 32-bit mask.
    Bool(Value<'a>),
    Int(Integer<'a>),
    /// With the float that it is the nearest to, if it is: going straight from there to a narrow integer is quicker.
    RoundedInt(Integer<'a>, Value<'a>),
    Float(Value<'a>),
}

impl<'a> Typed<'a> {
    fn mask(mask: Value<'a>) -> Self {
        Self::Bool(mask.bits().convert(Lane::I32))
    }

    fn as_bool(self) -> Value<'a> {
        let mask = match self {
            Self::Bool(mask) => mask,
            Self::Int(x) | Self::RoundedInt(x, _) => !x.value.eq(0),
            Self::Float(x) => x.binary(Binary::Ne, 0.0),
        };
        mask.bits().convert(Lane::I32)
    }

    fn as_int(self) -> Integer<'a> {
        match self {
            Self::Bool(mask) => Integer::of_type(mask >> 31, DataType::Boolean),
            Self::Int(x) | Self::RoundedInt(x, _) => x,
            Self::Float(x) => convert::to_integer(x, DataType::Int64),
        }
    }

    fn as_float(self, lane: Lane) -> Value<'a> {
        match self {
            Self::Float(x) => x.convert(lane),
            _ => convert::to_float(self.as_int(), lane),
        }
    }

    fn cast(self, to: Type) -> Self {
        match (to, self) {
            (Type::Bool, _) => Self::Bool(self.as_bool()),
            (Type::I64, Self::Float(x)) => Self::RoundedInt(self.as_int(), x),
            (Type::I64, _) => Self::Int(self.as_int()),
            (Type::F32, _) => Self::Float(self.as_float(Lane::F32)),
            (Type::F64, _) => Self::Float(self.as_float(Lane::F64)),
        }
    }

    /// The value after storing it as `data_type`.
    fn rounded(self, data_type: DataType) -> Self {
        match (Kind::of(data_type), self) {
            (Kind::Bool, _) => self.cast(Type::Bool),
            (Kind::Int, Self::Float(x) | Self::RoundedInt(_, x)) => Self::Int(convert::to_integer(x, data_type)),
            (Kind::Int, _) => Self::Int(self.as_int().saturated(data_type)),
            (Kind::Float, Self::Float(x)) => Self::Float(convert::rounded(x, data_type)),
            (Kind::Float, _) => self.cast(Type::of(data_type)).rounded(data_type),
        }
    }

    /// What storing it in a parameter takes.
    fn encoded(self, parameter: Parameter) -> Value<'a> {
        match (parameter.data_type, self) {
            (DataType::Half, Self::Float(x)) if x.lane == Lane::F32 => x,
            (DataType::BFloat16, Self::Float(x)) if x.lane == Lane::F32 => convert::bfloat_bits(x),
            (DataType::BFloat16, _) => self.rounded(DataType::BFloat16).as_float(Lane::F32) >> 16,
            (data_type, _) if data_type.is_float() => self.rounded(data_type).as_float(parameter.lane()),
            (data_type, _) => self.rounded(data_type).as_int().value.convert(parameter.lane()),
        }
    }
}

struct Lowering<'a> {
    builder: &'a Builder,
    body: &'a Body,
    parameters: &'a [Parameter],
    /// By value of the body, if it is needed.
    values: Vec<Option<Typed<'a>>>,
}

impl<'a> Lowering<'a> {
    fn get(&self, value: ValueId) -> Typed<'a> {
        self.values[value].expect("what a needed value reads is needed")
    }

    fn load(&self, number: usize) -> Value<'a> {
        let parameter = self.parameters[number];
        self.builder.leaf(Operation::Load(number), parameter.lane(), parameter.shape)
    }

    fn integer(&self, value: i64) -> Integer<'a> {
        let lane = if i32::try_from(value).is_ok() { Lane::I32 } else { Lane::I64 };
        Integer::new(self.builder.constant(lane, value.cast_unsigned()), (value, value))
    }

    fn input(&self, input: Input) -> Typed<'a> {
        match input {
            Input::Element(number) => match self.parameters[number].data_type {
                DataType::BFloat16 => Typed::Float((self.load(number) << 16).seen_as(Lane::F32)),
                DataType::Boolean => Typed::Bool(self.load(number).gt(0)),
                float if float.is_float() => Typed::Float(self.load(number)),
                integer => Typed::Int(Integer::of_type(self.load(number), integer)),
            },
            Input::Index { parameter, weight, greatest } => {
                let range = (0, greatest as i64);
                let first =
                    self.builder.leaf(Operation::Address(parameter), Lane::I64, self.parameters[parameter].shape);
                let first = Integer::new(first, range).value;
                let column = self.builder.leaf(Operation::Column, Lane::I32, Shape::BY_COL).convert(first.lane);
                let index = match weight {
                    0 => first,
                    1 => first + column,
                    _ => first + column * weight as i64,
                };
                Typed::Int(Integer::new(index, range))
            }
        }
    }

    fn compute(&self, value: ValueId) -> Typed<'a> {
        let own_lane = |x: ValueId| if self.body.type_of(x) == Type::F64 { Lane::F64 } else { Lane::F32 };
        let (int, float) = (|x| self.get(x).as_int(), |x| self.get(x).as_float(own_lane(x)));
        let is_float = |x| self.body.kind(x) == Kind::Float;
        match self.body.ops[value] {
            Op::Constant(own, Scalar::Int(x)) => Typed::Int(self.integer(x)).cast(own),
            Op::Constant(_, Scalar::Float(x)) => {
                Typed::Float(self.builder.constant(own_lane(value), own_lane(value).encode(x)))
            }
            Op::Load(_)
            | Op::LoadBlock(..)
            | Op::Gather { .. }
            | Op::Index(_)
            | Op::Accumulator(..)
            | Op::Reduce(..) => {
                unreachable!("these are inputs")
            }
            Op::Unary(Unary::Not, x) => Typed::Bool(!self.get(x).as_bool()),
            Op::Unary(function, x) if is_float(x) => Typed::Float(math::apply(function, float(x))),
            Op::Unary(Unary::Neg, x) => Typed::Int(int(x).negated()),
            Op::Unary(_, x) => Typed::Int(int(x).arithmetic(Function::Max, int(x).negated())),
            Op::Binary(Function::And, x, y) => Typed::Bool(self.get(x).as_bool() & self.get(y).as_bool()),
            Op::Binary(Function::Or, x, y) => Typed::Bool(self.get(x).as_bool() | self.get(y).as_bool()),
            Op::Binary(Function::Pow, x, y) if is_float(x) => Typed::Float(math::power(float(x), float(y))),
            Op::Binary(Function::Rem, x, y) => Typed::Float(math::remainder(float(x), float(y))),
            Op::Binary(function, x, y) if is_float(x) => {
                let is_number = |x: ValueId| matches!(self.body.ops[x], Op::Constant(_, x) if !x.as_f64().is_nan());
                let result = match (function, if is_number(x) { (y, x) } else { (x, y) }) {
                    (Function::Min, (x, bound)) if is_number(bound) => float(x).at_most(float(bound)),
                    (Function::Max, (x, bound)) if is_number(bound) => float(x).at_least(float(bound)),
                    _ => float(x).binary(instruction_of(function), float(y)),
                };
                if function.compares() { Typed::mask(result) } else { Typed::Float(result) }
            }
            Op::Binary(function, x, y) if function.compares() => Typed::mask(int(x).compare(function, int(y))),
            Op::Binary(function, x, y) => Typed::Int(int(x).arithmetic(function, int(y))),
            Op::MulAdd(x, y, z) => Typed::Float(float(x).mul_add(float(y), float(z))),
            Op::Select(condition, x, y) => {
                let mask = self.get(condition).as_bool();
                match self.body.kind(x) {
                    Kind::Bool => Typed::Bool(mask.select(self.get(x).as_bool(), self.get(y).as_bool())),
                    Kind::Int => Typed::Int(Integer::select(mask, int(x), int(y))),
                    Kind::Float => Typed::Float(mask.select(float(x), float(y))),
                }
            }
            Op::Cast(to, x) => self.get(x).cast(to),
            Op::Round(data_type, x) => self.get(x).rounded(data_type),
            Op::RoundUp(data_type, x) => Typed::Float(convert::rounded_up(float(x), data_type)),
            Op::Wrap(data_type, x) => Typed::Int(int(x).wrapped(data_type)),
            Op::Uniform(seed, offset, counter) => Typed::Float(integer::uniform(int(seed), int(offset), int(counter))),
        }
    }

    fn effect(&self, output: Output) -> Effect {
        let encoded = |value, parameter: usize| self.get(value).encoded(self.parameters[parameter]);
        let store =
            |parameter, value: Value, is_streamed| Effect::Store { parameter, value: value.register, is_streamed };
        match output {
            Output::Store { parameter, value, is_streamed } => store(parameter, encoded(value, parameter), is_streamed),
            Output::Pair { parameter, low, high } => {
                let [low, high] = [low, high].map(|value| self.get(value).as_float(Lane::F32).bits());
                store(parameter, low >> 16 | high & 0xffff_0000, false)
            }
            Output::Reduce { parameter, value, reduction } => {
                let combine = instruction_of(reduction.combiner().expect("a variance is made of sums"));
                let term = encoded(value, parameter);
                match self.parameters[parameter].shape.by_col {
                    true => store(parameter, self.load(parameter).binary(combine, term), false),
                    false => Effect::Reduce { parameter, value: term.register, combine },
                }
            }
            Output::Prefetch { parameter, lead } => Effect::Prefetch { parameter, lead },
        }
    }
}

fn instruction_of(function: Function) -> Binary {
    match function {
        Function::Add => Binary::Add,
        Function::Sub => Binary::Sub,
        Function::Mul => Binary::Mul,
        Function::Div => Binary::Div,
        Function::Min => Binary::Min,
        Function::Max => Binary::Max,
        Function::Eq => Binary::Eq,
        Function::Ne => Binary::Ne,
        Function::Lt => Binary::Lt,
        Function::Le => Binary::Le,
        Function::And => Binary::And,
        Function::Or => Binary::Or,
        _ => unreachable!("{function:?} is no single instruction"),
    }
}
