use ferrodnn_ir::Reduction::{Max, Min, Product};
use ferrodnn_ir::Space;

use super::Operation;
use crate::lower::Lowering;
use crate::schema::{Json, Mode};
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId};

mode! {
    /// What a reduction makes of its elements. A NaN among them gives NaN.
    pub enum ReductionMode, default Add {
        /// The sum.
        Add = (ADD = 1, HIPDNN_REDUCE_TENSOR_ADD = 1),
        /// The product.
        Mul = (MUL = 2, HIPDNN_REDUCE_TENSOR_MUL = 2),
        /// The least.
        Min = (MIN_OP = 3, HIPDNN_REDUCE_TENSOR_MIN = 3) as "min",
        /// The greatest.
        Max = (MAX_OP = 4, HIPDNN_REDUCE_TENSOR_MAX = 4) as "max",
        /// The greatest magnitude.
        Amax = (AMAX = 5, HIPDNN_REDUCE_TENSOR_AMAX = 5),
        /// The mean.
        Avg = (AVG = 6, HIPDNN_REDUCE_TENSOR_AVG = 6),
        /// The sum of magnitudes.
        Norm1 = (NORM1 = 7, HIPDNN_REDUCE_TENSOR_NORM1 = 7),
        /// The root of the sum of squares.
        Norm2 = (NORM2 = 8, HIPDNN_REDUCE_TENSOR_NORM2 = 8),
        /// The product of those that are not 0.
        MulNoZeros = (MUL_NO_ZEROS = 9, HIPDNN_REDUCE_TENSOR_MUL_NO_ZEROS = 9),
    }
    stored as {
        c_type: hipdnnReduceTensorOp_t,
        tag: HIPDNN_TYPE_REDUCTION_OPERATOR_TYPE = 28,
        unset: Some("NOT_SET"),
        json_upper_case: false,
    }
}

operation! {
    /// Combines the elements along each axis on which `y` has size 1. Integers and booleans are combined exactly.
    pub fn reduction(mode: ReductionMode, x: TensorId) -> Reduction {
        /// The input.
        Input x: TensorId = (1, HIPDNN_ATTR_OPERATION_REDUCTION_XDESC = 3200).stored_as("in_tensor_uid"),
        /// The result, laid out like `x`. Each of its dims is that of `x`, or 1. Give them, or the axes.
        Output y: TensorId = (2, HIPDNN_ATTR_OPERATION_REDUCTION_YDESC = 3201).stored_as("out_tensor_uid"),
        /// How elements are combined.
        Attribute mode: ReductionMode = (0, HIPDNN_ATTR_REDUCTION_OPERATOR = 3202),
        /// Has no effect, since every reduction is deterministic.
        Attribute is_deterministic: bool = (3, HIPDNN_ATTR_REDUCTION_IS_DETERMINISTIC = 3204),
    }

    stored as {
        table: ReductionAttributes = 18,
        descriptor: HIPDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR = 31,
        operation_type: HIPDNN_OPERATION_TYPE_REDUCTION_EXT = 17,
        compute_type: HIPDNN_ATTR_REDUCTION_COMP_TYPE = 3203,
        json: Json::FLAT,
    }
}

impl Operation for Reduction {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (from, to) = (node.dims(self.x), node.reduced(self.y, &node.dims(self.x))?);
        node.require(self.y, to.len() == from.len(), format_args!("has dims {to:?}, but needs the rank of {from:?}"))?;
        node.expect_broadcast(self.y, &from)?;
        node.output(self.y, &to, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(!matches!(self.mode, ReductionMode::Avg | ReductionMode::Norm2))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (input, output) = (node.view(self.x), node.view(self.y));
        let space = Space::reducing(&input.dims, (0..output.dims.len()).filter(|&axis| output.dims[axis] == 1));
        let x = space.load(&input);
        let result = match self.mode {
            ReductionMode::Add => x.sum(),
            ReductionMode::Mul => x.reduce(Product),
            ReductionMode::Min => x.reduce(Min),
            ReductionMode::Max => x.reduce(Max),
            ReductionMode::Amax => x.abs().reduce(Max),
            ReductionMode::Avg => x.mean(),
            ReductionMode::Norm1 => x.abs().sum(),
            ReductionMode::Norm2 => (x * x).sum().sqrt(),
            ReductionMode::MulNoZeros => x.eq(0).select(1, x).reduce(Product),
        };
        space.store(&output, result);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let mode = draw.pick(ReductionMode::ALL);
        let multiplies = matches!(mode, ReductionMode::Mul | ReductionMode::MulNoZeros);
        let (x, dims) = if multiplies { draw.fresh_subject(1..=5) } else { draw.subject(1..=5) };
        let dims: Vec<_> = dims.into_iter().map(|dim| draw.pick(&[1, dim])).collect();
        let y = draw.result(&dims);
        if !draw.graph[x].is_virtual && !matches!(mode, ReductionMode::Avg | ReductionMode::Norm2) && draw.chance(0.25)
        {
            let integer = draw.pick(&[DataType::Int8, DataType::Int32, DataType::Boolean]);
            draw.retype(x, integer);
            draw.retype(y, DataType::Int64);
        }
        let is_deterministic = draw.chance(0.5);
        draw.add(reduction(mode, x).y(y).is_deterministic(is_deterministic));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        let multiplies = matches!(self.mode, ReductionMode::Mul | ReductionMode::MulNoZeros);
        multiplies.then_some((self.x, Domain::Between(0.95, 1.05))).into_iter().collect()
    }
}
