//! Machine code gives what the interpreter does, and both give what the IR's own arithmetic does.

use ferrodnn_ir::{Binary, Body, DataType, Kind, Op, Reduction, Scalar, Type, Unary, ValueId, uniform};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::lower::math::error_bound;
use super::{Argument, Input, Output, Parameter, Routine, Shape, lower};
use crate::isa::Isa;

const ELEMENTARY: [Unary; 18] = {
    use Unary::*;
    [Neg, Abs, Ceil, Floor, Round, Sqrt, Rsqrt, Exp, Exp2, ExpM1, Log, Log1p, Sin, Cos, Tan, Tanh, Sigmoid, Erf]
};
/// Fills outputs beforehand, so that a write outside the tile shows.
const UNTOUCHED: u8 = 0x5a;
/// The elements between the end of a row and the next.
const GAP: usize = 3;

/// A body with its memory. The first parameters are the inputs, and value `i` is parameter `i`.
#[derive(Clone, Debug, Default)]
struct Case {
    rows: usize,
    cols: usize,
    body: Body,
    parameters: Vec<Parameter>,
    memory: Vec<Vec<u8>>,
    inputs: Vec<(ValueId, Input)>,
    outputs: Vec<Output>,
}

impl Case {
    fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols, ..Self::default() }
    }

    fn position(&self, parameter: usize, row: usize, col: usize) -> usize {
        let Shape { by_row, by_col } = self.parameters[parameter].shape;
        row * usize::from(by_row) * (self.cols + GAP) + col * usize::from(by_col)
    }

    fn parameter(&mut self, data_type: DataType, shape: Shape, values: &[Scalar]) -> usize {
        let len = self.rows * (self.cols + GAP);
        let mut bytes = vec![UNTOUCHED; data_type.bytes(len)];
        values.iter().cycle().take(len).enumerate().for_each(|(at, value)| value.write(data_type, &mut bytes, at));
        self.parameters.push(Parameter { data_type, shape });
        self.memory.push(bytes);
        self.parameters.len() - 1
    }

    fn input(&mut self, data_type: DataType, shape: Shape, values: &[Scalar]) -> ValueId {
        let parameter = self.parameter(data_type, shape, values);
        let value = self.body.push(Op::Accumulator(Type::of(data_type), parameter));
        self.inputs.push((value, Input::Element(parameter)));
        value
    }

    fn store(&mut self, value: ValueId, data_type: DataType, is_streamed: bool) -> usize {
        let parameter = self.parameter(data_type, Shape::FULL, &[]);
        self.outputs.push(Output::Store { parameter, value, is_streamed });
        parameter
    }

    /// The elements of each parameter after a run.
    fn run(&self, isa: Isa, may_emit: bool) -> Vec<Vec<Scalar>> {
        #[derive(Clone)]
        #[repr(align(64))]
        struct Aligned(#[expect(dead_code, reason = "it is reached through pointers")] [u8; 64]);

        let program = lower(&self.body, self.parameters.clone(), &self.inputs, &self.outputs);
        let should_be_native = may_emit && Routine::can_emit(&program, isa);
        // Some tiles are not of the usual width.
        let routine = Routine::new(program, isa, may_emit, self.cols + self.rows / 3);
        assert_eq!(routine.is_native(), should_be_native);
        let (mut memory, mut frame) = (self.memory.clone(), vec![Aligned([0; 64]); routine.frame_size().div_ceil(64)]);
        let frame = frame.as_mut_ptr().cast::<Argument>();
        for (number, (bytes, parameter)) in memory.iter_mut().zip(&self.parameters).enumerate() {
            let pitch = parameter.data_type.bytes(self.position(number, 1, 0));
            // SAFETY: the frame has room for the arguments.
            unsafe { frame.add(number).write(Argument { start: bytes.as_mut_ptr(), pitch }) };
        }
        // SAFETY: the frame is as the routine wants it, and each parameter has memory of its own for the whole tile.
        unsafe { routine.run(frame, self.rows, self.cols) };
        crate::simd::fence();
        memory.iter().zip(&self.parameters).map(|(bytes, parameter)| elements(parameter.data_type, bytes)).collect()
    }

    /// The same by the definition of each operation.
    fn expected(&self) -> Vec<Vec<Scalar>> {
        let mut memory = self.memory.clone();
        for (row, col) in (0..self.rows).flat_map(|row| (0..self.cols).map(move |col| (row, col))) {
            let place = |parameter: usize| (self.parameters[parameter].data_type, self.position(parameter, row, col));
            let read = |memory: &[Vec<u8>], at: usize| Scalar::read(place(at).0, &memory[at], place(at).1);
            let values = self.body.propagate(|op, values: &[Scalar]| {
                self.body.type_of(values.len()).convert(match *op {
                    Op::Accumulator(_, parameter) => read(&memory, parameter),
                    Op::Constant(_, constant) => constant,
                    Op::Unary(function, x) => function.apply(values[x]),
                    Op::Binary(function, x, y) => function.apply(values[x], values[y]),
                    Op::Select(condition, x, y) => values[if values[condition].is_true() { x } else { y }],
                    Op::Cast(_, x) => values[x],
                    Op::Round(data_type, x) => values[x].rounded(data_type),
                    Op::RoundUp(data_type, x) => values[x].rounded_up(data_type),
                    Op::Wrap(data_type, x) => values[x].wrapped(data_type),
                    Op::Uniform(x, y, z) => {
                        Scalar::Float(uniform(values[x].as_i64(), values[y].as_i64(), values[z].as_i64()).into())
                    }
                    _ => unreachable!("{op:?} has no exact result"),
                })
            });
            for output in &self.outputs {
                let (parameter, result) = match *output {
                    Output::Store { parameter, value, .. } => (parameter, values[value]),
                    Output::Reduce { parameter, value, reduction } => {
                        (parameter, reduction.combiner().unwrap().apply(read(&memory, parameter), values[value]))
                    }
                    _ => continue,
                };
                result.write(place(parameter).0, &mut memory[parameter], place(parameter).1);
            }
        }
        memory.iter().zip(&self.parameters).map(|(bytes, parameter)| elements(parameter.data_type, bytes)).collect()
    }

    /// Appends an operation on earlier values, which are converted to suit it.
    fn extend(&mut self, step: Step, picks: [Index; 3], own: Type) {
        let body = &mut self.body;
        let [x, y, z] = picks.map(|pick| pick.index(body.ops.len()));
        let number = own.max(Type::I64);
        let real = own.max(Type::F32);
        let op = match step {
            Step::Constant(value) => Op::Constant(own, own.convert(value)),
            Step::Unary(Unary::Not) => Op::Unary(Unary::Not, body.cast(x, Type::Bool)),
            Step::Unary(function @ (Unary::Neg | Unary::Abs)) => Op::Unary(function, body.cast(x, number)),
            Step::Unary(function) => Op::Unary(function, body.cast(x, real)),
            Step::Binary(function) => {
                let own = match function {
                    Binary::And | Binary::Or => Type::Bool,
                    Binary::Rem => real,
                    _ if function.is_bitwise() => Type::I64,
                    _ => number,
                };
                Op::Binary(function, body.cast(x, own), body.cast(y, own))
            }
            Step::MulAdd => Op::MulAdd(body.cast(x, real), body.cast(y, real), body.cast(z, real)),
            Step::Select => Op::Select(body.cast(x, Type::Bool), body.cast(y, own), body.cast(z, own)),
            Step::Round(data_type) if data_type.is_float() => Op::Round(data_type, body.cast(x, real)),
            Step::Round(data_type) => Op::Round(data_type, body.cast(x, Type::of(data_type))),
            Step::RoundUp(data_type) if data_type.is_float() => Op::RoundUp(data_type, body.cast(x, real)),
            Step::RoundUp(data_type) => Op::Wrap(data_type, body.cast(x, Type::I64)),
            Step::Uniform => Op::Uniform(body.cast(x, Type::I64), body.cast(y, Type::I64), body.cast(z, Type::I64)),
        };
        body.push(op);
    }
}

fn elements(data_type: DataType, bytes: &[u8]) -> Vec<Scalar> {
    (0..bytes.len() / data_type.bytes(1)).map(|at| Scalar::read(data_type, bytes, at)).collect()
}

/// The first parameter and element that differ. All NaNs are alike, and so are both zeros unless they are `signed`.
fn difference(got: &[Vec<Scalar>], expected: &[Vec<Scalar>], signed: bool) -> Option<(usize, usize, Scalar, Scalar)> {
    let differ = |a: Scalar, b: Scalar| {
        let (x, y) = (a.as_f64(), b.as_f64());
        (a != b || signed && x.to_bits() != y.to_bits()) && !(x.is_nan() && y.is_nan())
    };
    got.iter().zip(expected).enumerate().find_map(|(parameter, (got, expected))| {
        (0..got.len()).find(|&at| differ(got[at], expected[at])).map(|at| (parameter, at, got[at], expected[at]))
    })
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Constant(Scalar),
    Unary(Unary),
    Binary(Binary),
    MulAdd,
    Select,
    Round(DataType),
    /// Or, for an integer type, wrap.
    RoundUp(DataType),
    Uniform,
}

/// Small numbers, ties and limits of the types, and any bits at all.
fn scalars() -> impl Strategy<Value = Scalar> {
    prop_oneof![
        (-40..40).prop_map(|quarters| Scalar::Float(f64::from(quarters) / 4.0)),
        (-9.0..9.0).prop_map(Scalar::Float),
        (0..64_u32, -2..3_i64, select(&[1, -1][..]))
            .prop_map(|(bit, off, sign)| Scalar::Int((1_i64 << bit).wrapping_add(off).wrapping_mul(sign))),
        (-150..130, 0..64).prop_map(|(exponent, steps)| Scalar::Float(f64::from(steps) * 2_f64.powi(exponent))),
        any::<i64>().prop_map(Scalar::Int),
        select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, f64::MAX][..]).prop_map(Scalar::Float),
    ]
}

fn held_types() -> impl Strategy<Value = DataType> {
    select(Vec::from_iter(DataType::ALL.iter().copied().filter(|&data_type| Parameter::can_hold(data_type))))
}

fn shapes() -> impl Strategy<Value = Shape> {
    select(&[Shape::FULL, Shape::FULL, Shape::BY_COL, Shape::BY_ROW, Shape::UNIFORM][..])
}

/// With `exact`, only operations that have one right result.
fn cases(exact: bool, most_steps: usize) -> impl Strategy<Value = Case> {
    use Binary::*;
    // The sign of the lesser of two zeros is open, and a division would show it.
    let binaries =
        [&[Add, Sub, Mul, Eq, Ne, Lt, Le, And, Or][..], if exact { &[Div, Rem] } else { &[Min, Max] }].concat();
    let unaries = ELEMENTARY[..if exact { 6 } else { 18 }].iter();
    let steps = prop_oneof![
        2 => scalars().prop_map(Step::Constant),
        3 => select(Vec::from_iter(unaries.copied().chain([Unary::Not]))).prop_map(Step::Unary),
        8 => select(binaries).prop_map(Step::Binary),
        2 => select(&[BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight][..]).prop_map(Step::Binary),
        2 => Just(if exact { Step::Select } else { Step::MulAdd }),
        2 => Just(Step::Select),
        2 => select(DataType::ALL).prop_map(Step::Round),
        1 => select(DataType::ALL).prop_map(Step::RoundUp),
        1 => Just(Step::Uniform),
    ];
    let types =
        select(if exact { &[Type::F32, Type::I64, Type::F64, Type::Bool][..] } else { &[Type::F32, Type::I64] });
    let inputs = prop::collection::vec((held_types(), shapes(), prop::collection::vec(scalars(), 1..40)), 1..14);
    let steps = prop::collection::vec((steps, any::<[Index; 3]>(), types), 0..most_steps);
    let stores = prop::collection::vec((any::<Index>(), held_types(), any::<bool>()), 1..most_steps / 2);
    (1..4_usize, 1..150_usize, inputs, steps, stores).prop_map(|(rows, cols, inputs, steps, stores)| {
        let mut case = Case::new(rows, cols);
        inputs.iter().for_each(|(data_type, shape, values)| _ = case.input(*data_type, *shape, values));
        steps.into_iter().for_each(|(step, picks, own)| case.extend(step, picks, own));
        for (pick, data_type, is_streamed) in stores {
            let value = case.body.ops.len() - 1 - pick.index(case.body.ops.len());
            let keeps_type = data_type.is_float() && case.body.kind(value) == Kind::Float;
            let value = if keeps_type { value } else { case.body.cast(value, Type::of(data_type)) };
            case.store(value, data_type, is_streamed);
        }
        case
    })
}

/// Without those that add only microkernels to the one before.
fn isas() -> impl Iterator<Item = Isa> {
    Isa::available().filter(|isa| !matches!(isa, Isa::NeonDot | Isa::Amx))
}

fn backends() -> impl Iterator<Item = (Isa, bool)> {
    isas().flat_map(|isa| [(isa, false), (isa, true)])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn machine_code_gives_the_bits_of_the_interpreter(case in cases(false, 60)) {
        for isa in isas() {
            prop_assert_eq!(difference(&case.run(isa, true), &case.run(isa, false), true), None, "with {}", isa);
        }
    }

    #[test]
    fn exact_operations_give_what_the_ir_defines(case in cases(true, 16)) {
        let expected = case.expected();
        for (isa, may_emit) in backends() {
            prop_assert_eq!(difference(&case.run(isa, may_emit), &expected, false), None, "with {}, {}", isa, may_emit);
        }
    }

    #[test]
    fn reductions_take_in_every_term_once(
        (rows, cols) in (1..4_usize, 1..300_usize),
        reductions in prop::collection::vec(
            (
                select(&[Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max][..]),
                select(&[DataType::Float, DataType::Double, DataType::Int64][..]),
                (shapes(), select(&[Shape::BY_ROW, Shape::BY_COL][..])),
                prop::collection::vec(prop_oneof![200 => (-9..9).prop_map(f64::from), 1 => Just(f64::NAN)], 1..40),
            ),
            1..14,
        ),
    ) {
        let mut case = Case::new(rows, cols);
        for (reduction, data_type, (shape, along), terms) in reductions {
            // Sums of small integers, and products of signs, are exact in any order.
            let exact = |&term: &f64| Scalar::Float(if reduction == Reduction::Product { term.signum() } else { term });
            let value = case.input(data_type, shape, &Vec::from_iter(terms.iter().map(exact)));
            let parameter = case.parameter(data_type, along, &[Scalar::Int(3)]);
            case.outputs.push(Output::Reduce { parameter, value, reduction });
        }
        let expected = case.expected();
        for (isa, may_emit) in backends() {
            prop_assert_eq!(difference(&case.run(isa, may_emit), &expected, false), None, "with {}, {}", isa, may_emit);
        }
    }
}

#[test]
fn quotients_of_wide_integers_are_exact() {
    let near = |x: i64| [x.wrapping_sub(1), x, x.wrapping_add(1)].into_iter().flat_map(|x| [x, x.wrapping_neg()]);
    let numbers = Vec::from_iter((0..64).map(|bit| 1 << bit).chain((0..40).map(|n| 3_i64.pow(n))).flat_map(near));
    // An estimate is most easily wrong beside a multiple of the divisor.
    let pairs = numbers.iter().flat_map(|&x| numbers.iter().map(move |&y| (x, y)));
    let pairs = pairs.flat_map(|(x, y)| [0, 1].map(|less| (x - x.checked_rem(y).unwrap_or(0), less, y)));
    let pairs = Vec::from_iter(pairs.map(|(multiple, less, y)| (multiple.wrapping_sub(less), y)));
    let mut case = Case::new(1, pairs.len());
    let (xs, ys): (Vec<_>, Vec<_>) = pairs.iter().map(|&(x, y)| (Scalar::Int(x), Scalar::Int(y))).unzip();
    let [x, y] = [xs, ys].map(|values| case.input(DataType::Int64, Shape::FULL, &values));
    let quotient = case.body.push(Op::Binary(Binary::Div, x, y));
    case.store(quotient, DataType::Int64, false);
    let expected = case.expected();
    for (isa, may_emit) in backends() {
        assert_eq!(difference(&case.run(isa, may_emit), &expected, false), None, "with {isa}, {may_emit}");
    }
}

#[test]
fn every_narrow_float_is_rounded_to_as_its_codec_does() {
    let ties = (0..=u32::MAX).step_by(1 << 19).flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]);
    let values = Vec::from_iter(ties.map(|bits| Scalar::Float(f32::from_bits(bits).into())));
    for source in [DataType::Float, DataType::Double] {
        let mut case = Case::new(1, values.len());
        let x = case.input(source, Shape::FULL, &values);
        for &data_type in DataType::ALL.iter().filter(|data_type| data_type.is_float() && data_type.bits() < 32) {
            for op in [Op::Round(data_type, x), Op::RoundUp(data_type, x)] {
                let value = case.body.push(op);
                case.store(value, DataType::Float, false);
            }
        }
        let expected = case.expected();
        for (isa, may_emit) in backends() {
            assert_eq!(difference(&case.run(isa, may_emit), &expected, true), None, "from {source} with {isa}");
        }
    }
}

#[test]
fn functions_keep_within_their_stated_error() {
    let specials = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN];
    // These lie very near to multiples of π/2.
    let hardest = [252.898_21, 2.199_938_4e10, 7.729_179e28];
    let floats = (0..=u32::MAX).step_by(20_011).map(f32::from_bits).chain(specials).chain(hardest);
    let values = Vec::from_iter(floats.map(|x| Scalar::Float(x.into())));
    for function in ELEMENTARY {
        let mut case = Case::new(1, values.len());
        let x = case.input(DataType::Float, Shape::FULL, &values);
        let y = case.body.push(Op::Unary(function, x));
        let y = case.store(y, DataType::Float, false);
        for isa in isas() {
            for (&x, got) in values.iter().zip(&case.run(isa, true)[y]) {
                let (got, want) = (got.as_f64(), function.apply(x).as_f64());
                let allowed = want.abs() * error_bound(function) * f64::from(f32::EPSILON);
                let is_near = (got - want).abs() <= allowed.max(f32::MIN_POSITIVE.into());
                let is_same = got as f32 == want as f32 || (got.is_nan() && want.is_nan());
                assert!(is_same || (is_near && want.is_finite()), "{isa}: {function:?}({x:?}) = {got:e}, not {want:e}");
            }
        }
    }
}

#[test]
fn a_power_is_within_one_unit_in_the_last_place() {
    let bases = Vec::from_iter((0..=u32::MAX).step_by(200_003).map(|bits| Scalar::Float(f32::from_bits(bits).into())));
    let near_one = (0..bases.len()).map(|step| Scalar::Float((0.999 + step as f32 * 1e-7).into()));
    let exponents = [0.3_f32, -1.0, 2.0, 3.0, -7.25, 0.001, 41.0, 50_000.0, -1e-9].map(|y| Scalar::Float(y.into()));
    for bases in [Vec::from_iter(near_one), bases] {
        let mut case = Case::new(1, bases.len());
        let [x, y] = [&bases[..], &exponents].map(|values| case.input(DataType::Float, Shape::FULL, values));
        let power = case.body.push(Op::Binary(Binary::Pow, x, y));
        let power = case.store(power, DataType::Float, false);
        let expected = case.expected();
        for isa in isas() {
            for (got, want) in case.run(isa, true)[power].iter().zip(&expected[power]) {
                let [got, want] = [got, want].map(|value| value.as_f64() as f32);
                let is_near = got.to_bits().abs_diff(want.to_bits()) <= 1 || (got.is_nan() && want.is_nan());
                assert!(is_near, "{isa}: {got:e}, not {want:e}");
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The encoder checks each instruction's operands, which needs no such processor.
    #[test]
    fn every_program_assembles_for_avx512(case in prop_oneof![cases(false, 40), cases(true, 40)]) {
        let program = lower(&case.body, case.parameters, &case.inputs, &case.outputs);
        prop_assume!(!program.has_calls());
        prop_assert!(super::x86::MachineCode::of(&program, Isa::Avx512, case.cols).is_some());
    }
}
