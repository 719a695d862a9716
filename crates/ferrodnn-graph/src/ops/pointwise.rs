use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ferrodnn_ir::{Expr, Kind, Space};

use super::Operation;
use crate::lower::Lowering;
use crate::schema::{Json, Mode};
use crate::shape::Shapes;
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

mode! {
    /// A function of `x = in_0`, or of `a = in_0` and `b = in_1`. A gradient takes `dy = in_0` and the forward input
    /// `x = in_1`.
    pub enum PointwiseMode, default Identity {
        /// `|x|`.
        Abs = (ABS = 1, HIPDNN_POINTWISE_ABS = 1),
        /// `a + b`.
        Add = (ADD = 2, HIPDNN_POINTWISE_ADD = 2),
        /// `a + b²`.
        AddSquare = (ADD_SQUARE = 3, HIPDNN_POINTWISE_ADD_SQUARE = 3),
        /// `in_0` where `in_2` is true, and `in_1` elsewhere.
        BinarySelect = (BINARY_SELECT = 4, HIPDNN_POINTWISE_BINARY_SELECT = 4),
        /// `⌈x⌉`.
        Ceil = (CEIL = 5, HIPDNN_POINTWISE_CEIL = 5),
        /// `a = b`.
        CmpEq = (CMP_EQ = 6, HIPDNN_POINTWISE_CMP_EQ = 6),
        /// `a ≥ b`.
        CmpGe = (CMP_GE = 7, HIPDNN_POINTWISE_CMP_GE = 7),
        /// `a > b`.
        CmpGt = (CMP_GT = 8, HIPDNN_POINTWISE_CMP_GT = 8),
        /// `a ≤ b`.
        CmpLe = (CMP_LE = 9, HIPDNN_POINTWISE_CMP_LE = 9),
        /// `a < b`.
        CmpLt = (CMP_LT = 10, HIPDNN_POINTWISE_CMP_LT = 10),
        /// `a ≠ b`.
        CmpNeq = (CMP_NEQ = 11, HIPDNN_POINTWISE_CMP_NEQ = 11),
        /// `a / b`; into an integer output, integers truncate and give 0 where `b` is 0.
        Div = (DIV = 12, HIPDNN_POINTWISE_DIV = 12),
        /// The gradient of `elu_fwd`.
        EluBwd = (ELU_BWD = 13, HIPDNN_POINTWISE_ELU_BWD = 13),
        /// `x` if it is positive, and otherwise `elu_alpha · (eˣ − 1)`.
        EluFwd = (ELU_FWD = 14, HIPDNN_POINTWISE_ELU_FWD = 14),
        /// The error function.
        Erf = (ERF = 15, HIPDNN_POINTWISE_ERF = 15),
        /// `eˣ`.
        Exp = (EXP = 16, HIPDNN_POINTWISE_EXP = 16),
        /// `⌊x⌋`.
        Floor = (FLOOR = 17, HIPDNN_POINTWISE_FLOOR = 17),
        /// The gradient of `gelu_approx_tanh_fwd`.
        GeluApproxTanhBwd = (GELU_APPROX_TANH_BWD = 18, HIPDNN_POINTWISE_GELU_APPROX_TANH_BWD = 18),
        /// `½x · (1 + tanh(√(2/π) · (x + 0.044715x³)))`.
        GeluApproxTanhFwd = (GELU_APPROX_TANH_FWD = 19, HIPDNN_POINTWISE_GELU_APPROX_TANH_FWD = 19),
        /// The gradient of `gelu_fwd`.
        GeluBwd = (GELU_BWD = 20, HIPDNN_POINTWISE_GELU_BWD = 20),
        /// `x · Φ(x)`, with the normal distribution `Φ`.
        GeluFwd = (GELU_FWD = 21, HIPDNN_POINTWISE_GELU_FWD = 21),
        /// Each element's coordinate along `axis`; `in_0` gives only the shape.
        GenIndex = (GEN_INDEX = 22, HIPDNN_POINTWISE_GEN_INDEX = 22),
        /// `x`, converted to the output's type.
        Identity = (IDENTITY = 23, HIPDNN_POINTWISE_IDENTITY = 23),
        /// The natural logarithm.
        Log = (LOG = 24, HIPDNN_POINTWISE_LOG = 24),
        /// Whether both are other than 0.
        LogicalAnd = (LOGICAL_AND = 25, HIPDNN_POINTWISE_LOGICAL_AND = 25),
        /// `x = 0`.
        LogicalNot = (LOGICAL_NOT = 26, HIPDNN_POINTWISE_LOGICAL_NOT = 26),
        /// Whether either is other than 0.
        LogicalOr = (LOGICAL_OR = 27, HIPDNN_POINTWISE_LOGICAL_OR = 27),
        /// The greater, or NaN if either is.
        Max = (MAX_OP = 28, HIPDNN_POINTWISE_MAX = 28),
        /// The lesser, or NaN if either is.
        Min = (MIN_OP = 29, HIPDNN_POINTWISE_MIN = 29),
        /// `a · b`.
        Mul = (MUL = 30, HIPDNN_POINTWISE_MUL = 30),
        /// `−x`.
        Neg = (NEG = 31, HIPDNN_POINTWISE_NEG = 31),
        /// `1 / x`.
        Reciprocal = (RECIPROCAL = 32, HIPDNN_POINTWISE_RECIPROCAL = 32),
        /// The gradient of `relu_fwd`: the slope at the lower clip, and 1 at the upper.
        ReluBwd = (RELU_BWD = 33, HIPDNN_POINTWISE_RELU_BWD = 33),
        /// `x` between the clips, with a slope below the lower one; NaN stays NaN.
        ReluFwd = (RELU_FWD = 34, HIPDNN_POINTWISE_RELU_FWD = 34),
        /// `1 / √x`.
        Rsqrt = (RSQRT = 35, HIPDNN_POINTWISE_RSQRT = 35),
        /// The gradient of `sigmoid_fwd`.
        SigmoidBwd = (SIGMOID_BWD = 36, HIPDNN_POINTWISE_SIGMOID_BWD = 36),
        /// `σ(x) = 1 / (1 + e⁻ˣ)`.
        SigmoidFwd = (SIGMOID_FWD = 37, HIPDNN_POINTWISE_SIGMOID_FWD = 37),
        /// The sine.
        Sin = (SIN = 38, HIPDNN_POINTWISE_SIN = 38),
        /// The gradient of `softplus_fwd`.
        SoftplusBwd = (SOFTPLUS_BWD = 39, HIPDNN_POINTWISE_SOFTPLUS_BWD = 39),
        /// `ln(1 + exp(βx)) / β` with `β = softplus_beta`, and `x` itself once `βx > 20`.
        SoftplusFwd = (SOFTPLUS_FWD = 40, HIPDNN_POINTWISE_SOFTPLUS_FWD = 40),
        /// `√x`.
        Sqrt = (SQRT = 41, HIPDNN_POINTWISE_SQRT = 41),
        /// `a − b`.
        Sub = (SUB = 42, HIPDNN_POINTWISE_SUB = 42),
        /// The gradient of `swish_fwd`.
        SwishBwd = (SWISH_BWD = 43, HIPDNN_POINTWISE_SWISH_BWD = 43),
        /// `x · σ(swish_beta · x)`.
        SwishFwd = (SWISH_FWD = 44, HIPDNN_POINTWISE_SWISH_FWD = 44),
        /// The tangent.
        Tan = (TAN = 45, HIPDNN_POINTWISE_TAN = 45),
        /// The gradient of `tanh_fwd`.
        TanhBwd = (TANH_BWD = 46, HIPDNN_POINTWISE_TANH_BWD = 46),
        /// The hyperbolic tangent.
        TanhFwd = (TANH_FWD = 47, HIPDNN_POINTWISE_TANH_FWD = 47),
    }
    stored as {
        c_type: hipdnnPointwiseMode_t,
        tag: HIPDNN_TYPE_POINTWISE_MODE = 25,
        unset: Some("UNSET"),
        json_upper_case: false,
    }
}

operation! {
    /// An elementwise function of one to three inputs, which broadcast when they are aligned from the right.
    ///
    /// Arithmetic on integer and boolean inputs is exact. Floats round to even when they are stored as integers, and
    /// integers saturate.
    pub fn pointwise(mode: PointwiseMode, in_0: TensorId) -> Pointwise {
        /// The first input.
        Input in_0: TensorId = (5, HIPDNN_ATTR_OPERATION_POINTWISE_IN_0_EXT = 2200),
        /// The result, laid out as the first input that has its dims. Given dims may be larger than every input's.
        Output out_0: TensorId = (8, HIPDNN_ATTR_OPERATION_POINTWISE_OUT_0_EXT = 2201),
        /// The second input.
        Input in_1: Option<TensorId> = (6, HIPDNN_ATTR_OPERATION_POINTWISE_IN_1_EXT = 2202),
        /// The third input.
        Input in_2: Option<TensorId> = (7, HIPDNN_ATTR_OPERATION_POINTWISE_IN_2_EXT = 2203),
        /// The function.
        Attribute mode: PointwiseMode = (0, HIPDNN_ATTR_POINTWISE_MODE = 2300).stored_as("operation"),
        /// Where ReLU bends; 0 if absent.
        Attribute relu_lower_clip: Option<f32> = (1, HIPDNN_ATTR_POINTWISE_RELU_LOWER_CLIP = 2301),
        /// The greatest result of ReLU; no limit if absent.
        Attribute relu_upper_clip: Option<f32> = (2, HIPDNN_ATTR_POINTWISE_RELU_UPPER_CLIP = 2302),
        /// The slope of ReLU below the lower clip; 0 if absent.
        Attribute relu_lower_clip_slope: Option<f32> = (3, HIPDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE = 2303),
        /// The `β` of swish; 1 if absent.
        Attribute swish_beta: Option<f32> = (9, HIPDNN_ATTR_POINTWISE_SWISH_BETA = 2304),
        /// The `α` of ELU; 1 if absent.
        Attribute elu_alpha: Option<f32> = (10, HIPDNN_ATTR_POINTWISE_ELU_ALPHA = 2305),
        /// The `β` of softplus; 1 if absent.
        Attribute softplus_beta: Option<f32> = (11, HIPDNN_ATTR_POINTWISE_SOFTPLUS_BETA = 2306),
        /// The axis of `gen_index`.
        Attribute axis: Option<i64> = (4, HIPDNN_ATTR_POINTWISE_AXIS = 2308).stored_as("axis_tensor_uid"),
    }

    stored as {
        table: PointwiseAttributes = 2,
        descriptor: HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 18,
        operation_type: HIPDNN_OPERATION_TYPE_POINTWISE_EXT = 8,
        compute_type: HIPDNN_ATTR_POINTWISE_MATH_PREC = 2307,
        json: Json::NESTED.attributes_in("inputs").with_nulls(),
    }
}

impl Graph {
    /// Adds a [`Pointwise`] node without parameters, and returns its result.
    pub fn pointwise<const N: usize>(&mut self, mode: PointwiseMode, inputs: [TensorId; N]) -> TensorId {
        const { assert!(N >= 1 && N <= 3, "a pointwise node has one to three inputs") };
        self.add(pointwise(mode, inputs[0]).in_1(inputs.get(1).copied()).in_2(inputs.get(2).copied())).out_0
    }
}

impl PointwiseMode {
    fn arity(self) -> usize {
        use PointwiseMode::*;
        match self {
            BinarySelect => 3,
            Add | AddSquare | Sub | Mul | Div | Max | Min | LogicalAnd | LogicalOr => 2,
            CmpEq | CmpNeq | CmpGt | CmpGe | CmpLt | CmpLe => 2,
            EluBwd | GeluApproxTanhBwd | GeluBwd | ReluBwd | SigmoidBwd | SoftplusBwd | SwishBwd | TanhBwd => 2,
            _ => 1,
        }
    }
}

impl Operation for Pointwise {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (mode, inputs) = (self.mode, self.inputs());
        let is_in_order = self.in_2.is_none() || self.in_1.is_some();
        ensure!(inputs.len() == mode.arity() && is_in_order, "{mode:?} takes {} inputs, from in_0 on", mode.arity());
        let dims = node.broadcast_output(self.out_0, &inputs)?;
        let has_axis = self.axis.is_some_and(|axis| (0..dims.len() as i64).contains(&axis));
        ensure!(has_axis || mode != PointwiseMode::GenIndex, "GenIndex needs an axis from 0 to {}", dims.len() - 1);
        Ok(())
    }

    fn promotion(&self) -> Promotion {
        use PointwiseMode::*;
        let keeps_integers = match self.mode {
            Identity | Abs | Neg | Ceil | Floor | GenIndex | BinarySelect => true,
            Add | AddSquare | Sub | Mul | Max | Min => true,
            CmpEq | CmpNeq | CmpGt | CmpGe | CmpLt | CmpLe | LogicalAnd | LogicalOr | LogicalNot => true,
            ReluFwd => self.relu_lower_clip.or(self.relu_upper_clip).or(self.relu_lower_clip_slope).is_none(),
            _ => false,
        };
        Promotion::keeping_integers(keeps_integers).ignoring([self.in_2])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let out = node.view(self.out_0);
        let space = Space::new(&out.dims);
        let inputs = [self.in_0, self.in_1.unwrap_or(self.in_0), self.in_2.unwrap_or(self.in_0)];
        let result = self.formula(&space, inputs.map(|id| node.load(&space, id)), out.data_type);
        let is_cast = self.mode == PointwiseMode::Identity && node.graph[self.in_0].data_type != Some(out.data_type);
        space.store(&out, if is_cast { result.as_stored().rounded(out.data_type) } else { result });
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        use PointwiseMode::*;
        let mode = draw.pick(PointwiseMode::ALL);
        let mode = if draw.chance(0.3) { draw.pick(&[Add, Mul, Sub, ReluFwd, GeluFwd]) } else { mode };
        let compares =
            matches!(mode, CmpEq | CmpNeq | CmpGt | CmpGe | CmpLt | CmpLe | LogicalAnd | LogicalOr | LogicalNot);
        let is_touchy = compares || matches!(mode, Ceil | Floor | Exp | Log | Sqrt | Rsqrt | Reciprocal | Sin | Tan);
        let (in_0, dims) = if is_touchy { draw.fresh_subject(1..=5) } else { draw.subject(1..=5) };
        let mut operand = |data_type: Option<DataType>| {
            let mut dims = dims[draw.between(-3..=dims.len() as i64 - 1).max(0) as usize..].to_vec();
            dims.iter_mut().filter(|_| draw.chance(0.25)).for_each(|dim| *dim = 1);
            if let Some(data_type) = data_type { draw.typed(&dims, data_type) } else { draw.input(&dims) }
        };
        let in_1 = (mode.arity() > 1).then(|| operand(None));
        let in_2 = (mode.arity() > 2).then(|| operand(Some(DataType::Boolean)));
        let mut op = Pointwise { in_1, in_2, ..pointwise(mode, in_0) };
        let mut parameter = |choices: &[f32]| draw.maybe(|draw| draw.pick(choices));
        match mode {
            ReluFwd | ReluBwd if parameter(&[0.0]).is_some() => {
                op.relu_lower_clip = parameter(&[0.0, -0.5]);
                op.relu_upper_clip = parameter(&[1.0, 6.0]);
                op.relu_lower_clip_slope = parameter(&[0.0, 0.125]);
            }
            SwishFwd | SwishBwd => op.swish_beta = parameter(&[0.0, 1.702]),
            EluFwd | EluBwd => op.elu_alpha = parameter(&[0.0, 1.5]),
            SoftplusFwd | SoftplusBwd => op.softplus_beta = parameter(&[0.5, 15.0]),
            GenIndex => op.axis = Some(draw.between(0..=dims.len() as i64 - 1)),
            _ => {}
        }
        let is_exact = compares || matches!(mode, Add | Sub | Mul | Div | Max | Min | Abs | Neg | AddSquare | ReluFwd);
        if is_exact && !draw.graph[in_0].is_virtual && draw.chance(0.3) {
            let integer = draw.pick(&[DataType::Int32, DataType::Int8, DataType::Int64, DataType::Uint8]);
            op.out_0 = draw.result(&dims);
            op.inputs().into_iter().for_each(|input| draw.retype(input, integer));
            draw.retype(op.out_0, if compares { DataType::Boolean } else { integer });
        }
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        use PointwiseMode::*;
        match self.mode {
            Log | Sqrt | Rsqrt | Reciprocal => super::shared::positive([Some(self.in_0)]),
            Div => super::shared::positive([self.in_1]),
            Tan => vec![(self.in_0, Domain::Between(-1.4, 1.4))],
            _ => Vec::new(),
        }
    }
}

/// `√(2/π)` and the cubic coefficient, in GELU's approximation.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

impl Pointwise {
    fn inputs(&self) -> Vec<TensorId> {
        [self.in_0].into_iter().chain(self.in_1).chain(self.in_2).collect()
    }

    fn formula<'s>(&self, space: &'s Space, [a, b, condition]: [Expr<'s>; 3], result: DataType) -> Expr<'s> {
        use PointwiseMode::*;
        let times = |factor: Option<f32>, x: Expr<'s>| factor.map_or(x, |factor| x * f64::from(factor));
        let normal_cdf = |x: Expr<'s>| 0.5 + 0.5 * (x * FRAC_1_SQRT_2).erf();
        // ½(1 + tanh u) is σ(2u), which cannot overflow.
        let approximate_cdf =
            |x: Expr<'s>| (x * (2.0 * GELU_SCALE + 2.0 * GELU_SCALE * GELU_CUBIC * (x * x))).sigmoid();
        let (dy, x) = (a, b);
        match self.mode {
            Identity => a,
            Abs => a.abs(),
            Neg => -a,
            Ceil => a.ceil(),
            Floor => a.floor(),
            Exp => a.exp(),
            Log => a.log(),
            Sqrt => a.sqrt(),
            Rsqrt => a.rsqrt(),
            Reciprocal => 1.0 / a,
            Sin => a.sin(),
            Tan => a.tan(),
            Erf => a.erf(),
            GenIndex => space.coordinate(self.axis.unwrap_or(0) as usize),

            Add => a + b,
            AddSquare => a + b * b,
            Sub => a - b,
            Mul => a * b,
            Div if result.is_float() => a.cast(Kind::Float) / b,
            Div => a / b,
            Max => a.max(b),
            Min => a.min(b),
            CmpEq => a.eq(b),
            CmpNeq => a.ne(b),
            CmpGt => a.gt(b),
            CmpGe => a.ge(b),
            CmpLt => a.lt(b),
            CmpLe => a.le(b),
            LogicalAnd => a & b,
            LogicalOr => a | b,
            LogicalNot => !a,
            BinarySelect => condition.select(a, b),

            ReluFwd => self.relu(a),
            SigmoidFwd => a.sigmoid(),
            TanhFwd => a.tanh(),
            GeluFwd => a * normal_cdf(a),
            GeluApproxTanhFwd => a * approximate_cdf(a),
            SwishFwd => a * times(self.swish_beta, a).sigmoid(),
            EluFwd => a.gt(0.0).select(a, times(self.elu_alpha, a.exp_m1())),
            SoftplusFwd => {
                let scaled = times(self.softplus_beta, a);
                let soft = scaled.exp().log_1p();
                scaled.gt(20.0).select(a, self.softplus_beta.map_or(soft, |beta| soft / f64::from(beta)))
            }

            ReluBwd => self.relu_gradient(dy, x),
            SigmoidBwd => dy * (x.sigmoid() * (1.0 - x.sigmoid())),
            TanhBwd => dy * (1.0 - x.tanh() * x.tanh()),
            GeluBwd => dy * (normal_cdf(x) + x * (0.5 * GELU_SCALE) * (x * x * -0.5).exp()),
            GeluApproxTanhBwd => {
                let (cdf, slope) = (approximate_cdf(x), 2.0 * GELU_SCALE + 6.0 * GELU_SCALE * GELU_CUBIC * (x * x));
                dy * (cdf + x * (cdf * (1.0 - cdf)) * slope)
            }
            SwishBwd => {
                let scaled = times(self.swish_beta, x);
                let gate = scaled.sigmoid();
                dy * (gate + scaled * (gate * (1.0 - gate)))
            }
            EluBwd => x.gt(0.0).select(dy, dy * times(self.elu_alpha, x.exp())),
            SoftplusBwd => dy * times(self.softplus_beta, x).sigmoid(),
        }
    }

    fn relu<'s>(&self, x: Expr<'s>) -> Expr<'s> {
        let low = f64::from(self.relu_lower_clip.unwrap_or(0.0));
        let capped = self.relu_upper_clip.map_or(x, |high| x.min(f64::from(high)));
        match self.relu_lower_clip_slope.map(f64::from).filter(|&slope| slope != 0.0) {
            Some(slope) if low == 0.0 => x.le(0.0).select(x * slope, capped),
            Some(slope) => x.le(low).select(low + slope * (x - low), capped),
            None if low == 0.0 && x.kind() != Kind::Float => capped.max(0),
            None => capped.max(low),
        }
    }

    fn relu_gradient<'s>(&self, dy: Expr<'s>, x: Expr<'s>) -> Expr<'s> {
        let (low, high, slope) = (self.relu_lower_clip, self.relu_upper_clip, self.relu_lower_clip_slope);
        if (low, high, slope) == (None, None, None) {
            return x.gt(0.0).select(dy, 0.0);
        }
        let above = high.map_or(dy, |high| x.gt(f64::from(high)).select(0.0, dy));
        x.le(f64::from(low.unwrap_or(0.0))).select(dy * f64::from(slope.unwrap_or(0.0)), above)
    }
}
