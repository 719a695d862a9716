use ferrodnn_ir::{Expr, Kind, Space};

use super::Operation;
use crate::lower::{Lowering, wrapping};
use crate::schema::Mode;
use crate::shape::Shapes;
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

mode! {
    /// A function of `a`, of `a` and `b`, or of all three inputs.
    pub enum ElementwiseMode, default Cos {
        /// The cosine.
        Cos = "cos",
        /// The nearest whole number, with ties to even.
        Round = "round",
        /// `a` without its fraction.
        Trunc = "trunc",
        /// `2ᵃ`.
        Exp2 = "exp2",
        /// `eᵃ − 1`, accurate near 0.
        Expm1 = "expm1",
        /// `ln(1 + a)`, accurate near 0.
        Log1p = "log1p",
        /// `aᵇ`. A negative power of an integer is truncated.
        Pow = "pow",
        /// The remainder of `trunc_divide`, which has the sign of `a`.
        Fmod = "fmod",
        /// The remainder of `floor_divide`, which has the sign of `b`.
        Remainder = "remainder",
        /// `⌊a / b⌋`.
        FloorDivide = "floor_divide",
        /// `a / b` without its fraction.
        TruncDivide = "trunc_divide",
        /// The bits that both have.
        BitwiseAnd = "bitwise_and",
        /// The bits that either has.
        BitwiseOr = "bitwise_or",
        /// The bits that only one has.
        BitwiseXor = "bitwise_xor",
        /// The bits that `a` lacks.
        BitwiseNot = "bitwise_not",
        /// `a · 2ᵇ`; 0 for a negative `b`.
        ShiftLeft = "shift_left",
        /// `⌊a / 2ᵇ⌋`; a negative `b` shifts every bit out.
        ShiftRight = "shift_right",
        /// 1 or −1; 0 for 0 and NaN.
        Sign = "sign",
        /// `a + c · (b − a)`, which is `b` itself where `c` is 1.
        Lerp = "lerp",
    }
}

operation! {
    /// The elementwise functions that `pointwise` lacks, as PyTorch defines them. Inputs broadcast in the same way.
    ///
    /// Integers are exact and wrap around, and their quotients and remainders are 0 for a divisor of 0. Functions of bits
    /// take integers and booleans. This operation is ferrodnn's own.
    pub fn elementwise(mode: ElementwiseMode, a: TensorId) -> Elementwise {
        /// The first input.
        Input a: TensorId = (),
        /// The second input.
        Input b: Option<TensorId> = (),
        /// The third input.
        Input c: Option<TensorId> = (),
        /// The result, laid out as the first input that has its dims. Given dims may be larger than every input's.
        Output y: TensorId = (),
        /// The function.
        Attribute mode: ElementwiseMode = (),
    }

    stored as "ferrodnn.elementwise"
}

impl ElementwiseMode {
    fn arity(self) -> usize {
        use ElementwiseMode::*;
        match self {
            Cos | Round | Trunc | Exp2 | Expm1 | Log1p | BitwiseNot | Sign => 1,
            Lerp => 3,
            _ => 2,
        }
    }

    fn takes_bits(self) -> bool {
        use ElementwiseMode::*;
        matches!(self, BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseNot | ShiftLeft | ShiftRight)
    }

    fn keeps_integers(self) -> bool {
        !matches!(self, Self::Cos | Self::Exp2 | Self::Expm1 | Self::Log1p | Self::Lerp)
    }
}

impl Operation for Elementwise {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (mode, inputs) = (self.mode, self.inputs());
        let is_in_order = self.c.is_none() || self.b.is_some();
        ensure!(inputs.len() == mode.arity() && is_in_order, "{mode:?} takes {} inputs, from a on", mode.arity());
        for &input in inputs.iter().filter(|_| mode.takes_bits()) {
            let is_float = node.tensor(input).data_type.is_some_and(DataType::is_float);
            node.require(input, !is_float, format_args!("holds floats, but {mode:?} takes integers or booleans"))?;
        }
        node.broadcast_output(self.y, &inputs).map(drop)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(self.mode.keeps_integers())
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        use ElementwiseMode::*;
        let y = node.view(self.y);
        let space = Space::new(&y.dims);
        let [a, b, c] = [self.a, self.b.unwrap_or(self.a), self.c.unwrap_or(self.a)].map(|id| node.load(&space, id));
        let (kind, known) = (a.kind().max(b.kind()), self.b.map(|id| &node.graph[id]).filter(|b| !b.is_runtime_scalar));
        let result = match (self.mode, kind) {
            (Cos, _) => a.cos(),
            (Round, _) => a.round(),
            (Trunc, _) => a.trunc(),
            (Exp2, _) => a.exp2(),
            (Expm1, _) => a.exp_m1(),
            (Log1p, _) => a.log_1p(),
            (Sign, _) => a.gt(0).select(1.0, a.lt(0).select(-1.0, 0.0)),
            (Lerp, _) => c.abs().lt(0.5).select(a + c * (b - a), b + (c - 1.0) * (b - a)),
            (Pow, _) if kind == Kind::Float || y.data_type.is_float() => {
                power(a.cast(Kind::Float), b, known.and_then(|b| b.value).map(|value| value.as_f64()))
            }
            (Pow, _) => a.pow(b),
            (TruncDivide, Kind::Float) if y.data_type.is_float() => (a / b).rounded(y.data_type).trunc(),
            (TruncDivide, _) => (a / b).trunc(),
            (Fmod, _) => truncated_remainder(a, b),
            (Remainder, _) => {
                let rest = truncated_remainder(a, b);
                is_past_floor(rest, b).select(rest + b, rest)
            }
            (FloorDivide, Kind::Float) => floored_quotient(a.as_stored(), b.as_stored()),
            (FloorDivide, _) => a / b - is_past_floor(truncated_remainder(a, b), b),
            (BitwiseAnd, Kind::Bool) => a & b,
            (BitwiseOr, Kind::Bool) => a | b,
            (BitwiseNot, Kind::Bool) => !a,
            (BitwiseAnd, _) => a.bit_and(b),
            (BitwiseOr, _) => a.bit_or(b),
            (BitwiseXor, _) => a.bit_xor(b),
            (BitwiseNot, _) => a.bit_xor(-1),
            (ShiftLeft, _) => a.shift_left(b),
            (ShiftRight, _) => a.shift_right(b),
        };
        space.store(&y, wrapping(result, y.data_type));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        use ElementwiseMode::*;
        let mode = draw.pick(ElementwiseMode::ALL);
        let (a, dims) = if mode == Lerp { draw.subject(1..=5) } else { draw.fresh_subject(1..=5) };
        let mut op = elementwise(mode, a).y(draw.result(&dims));
        let mut operand = || {
            let dims = Vec::from_iter(dims.iter().map(|&size| if draw.chance(0.25) { 1 } else { size }));
            draw.input(&dims)
        };
        (op.b, op.c) = ((mode.arity() > 1).then(&mut operand), (mode.arity() > 2).then(&mut operand));
        if mode.takes_bits() || (mode.keeps_integers() && draw.chance(0.4)) {
            let is_logical = matches!(mode, BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseNot) && draw.chance(0.3);
            let integer = draw.pick(&[DataType::Int64, DataType::Int32, DataType::Int8, DataType::Uint8]);
            let ports = op.inputs().into_iter().chain([op.y]);
            ports.for_each(|id| draw.retype(id, if is_logical { DataType::Boolean } else { integer }));
        } else if mode == Pow && draw.chance(0.5) {
            let exponent = draw.pick(&[2.0, 3.0, 0.5, -0.5, -1.0, -2.0, 1.7]);
            op.b = Some(draw.scalar(exponent));
        }
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        use ElementwiseMode::*;
        match self.mode {
            Log1p | Pow => vec![(self.a, Domain::POSITIVE)],
            Fmod | Remainder | FloorDivide | TruncDivide => {
                Vec::from_iter(self.b.map(|b| (b, Domain::Exactly(vec![1, -3, 2, -1, 5]))))
            }
            _ => Vec::new(),
        }
    }
}

impl Elementwise {
    fn inputs(&self) -> Vec<TensorId> {
        [self.a].into_iter().chain(self.b).chain(self.c).collect()
    }
}

/// Of a float. The constant exponents that PyTorch multiplies out are multiplied out here too.
fn power<'s>(a: Expr<'s>, b: Expr<'s>, constant: Option<f64>) -> Expr<'s> {
    match constant {
        Some(2.0) => a * a,
        Some(3.0) => a * a * a,
        Some(0.5) => a.sqrt(),
        Some(-0.5) => a.rsqrt(),
        Some(-1.0) => 1.0 / a,
        Some(-2.0) => 1.0 / (a * a),
        _ => a.pow(b),
    }
}

fn truncated_remainder<'s>(a: Expr<'s>, b: Expr<'s>) -> Expr<'s> {
    if a.kind().max(b.kind()) == Kind::Float { a.fmod(b) } else { b.eq(0).select(0, a - a / b * b) }
}

/// Whether the truncated quotient with this remainder is above the true one.
fn is_past_floor<'s>(rest: Expr<'s>, divisor: Expr<'s>) -> Expr<'s> {
    (rest.lt(0) & divisor.gt(0)) | (rest.gt(0) & divisor.lt(0))
}

/// Python's `//`. It starts from the exact remainder, since `a / b` may round up to a whole number.
fn floored_quotient<'s>(a: Expr<'s>, b: Expr<'s>) -> Expr<'s> {
    let rest = a.fmod(b);
    let quotient = ((a - rest) / b).round() - is_past_floor(rest, b).select(1.0, 0.0);
    b.eq(0).select(a / b, quotient.eq(0).select(a / b * 0.0, quotient))
}
