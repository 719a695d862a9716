use ferrodnn_ir::{Reduction, Space, View};

use super::Operation;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{DataType, Graph, Result, Sampler, Tensor, TensorId, ensure, strides};

operation! {
    /// Quantizes blocks of consecutive elements along one axis, each with a scale of its own.
    ///
    /// The scale is the block's greatest magnitude over the greatest value of `y`'s type, rounded up to its own type.
    /// `y` is `x / scale`, rounded to nearest even, or 0 where the scale is 0. Give both outputs their types.
    pub fn block_scale_quantize(x: TensorId, block_size: i32) -> BlockScaleQuantize {
        /// The input.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_XDESC = 2800),
        /// The quantized values, laid out like `x`.
        Output y: TensorId = (1, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_YDESC = 2801),
        /// The dims of `x` with that of `axis` divided by the block size, laid out like `x`.
        Output scale: TensorId = (2, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_SCALE_DESC = 2802),
        /// The elements in a block, which must divide the size of `axis`.
        Attribute block_size: i32 = (3, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_BLOCK_SIZE = 2803),
        /// The axis that blocks lie along; the last if absent.
        Attribute axis: Option<i64> = (4, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_AXIS_EXT = 2804),
        /// Whether outputs without strides get their axes rotated until `axis` is innermost.
        Attribute transpose: bool = (5, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_TRANSPOSE_EXT = 2805),
    }

    stored as {
        table: BlockScaleQuantizeAttributes = 14,
        descriptor: HIPDNN_BACKEND_OPERATION_BLOCK_SCALE_QUANTIZE_DESCRIPTOR = 26,
        operation_type: HIPDNN_OPERATION_TYPE_BLOCK_SCALE_QUANTIZE_EXT = 13,
        compute_type: HIPDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_MATH_PREC = 2806,
        json: Json::NESTED,
    }
}

impl Operation for BlockScaleQuantize {
    fn check(&self, _: &Graph) -> Result<()> {
        ensure!(self.block_size > 0, "block_size is {}, but must be positive", self.block_size);
        Ok(())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let Tensor { dims, strides, .. } = node.tensor(self.x).clone();
        let (axis, block) = (self.block_axis(dims.len()), i64::from(self.block_size));
        ensure!(axis < dims.len(), "axis is {}, but x has dims {dims:?}", self.axis.unwrap_or_default());
        ensure!(dims[axis] % block == 0, "block_size {block} does not divide axis {axis} of x's dims {dims:?}");
        let mut order = strides::order_of(&strides);
        if self.transpose && self.axis.is_some() {
            let outer = order.iter().position(|&other| other == axis).unwrap_or(0);
            order.rotate_left(outer + 1);
        }
        let mut blocks = dims.clone();
        blocks[axis] /= block;
        node.output(self.y, &dims, Strides::Order(order.clone()))?;
        node.output(self.scale, &blocks, Strides::Order(order))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let axis = self.block_axis(node.view(self.x).dims.len());
        let in_blocks = |id, block: usize| {
            let view: View = node.view(id);
            let mut axes: Vec<_> = view.axes().collect();
            let (size, stride) = axes[axis];
            axes.splice(axis..=axis, [(size / block, stride * block), (block, stride)]);
            view.with_axes(axes)
        };
        let [x, y] = [self.x, self.y].map(|id| in_blocks(id, self.block_size as usize));
        let scales = in_blocks(self.scale, 1);
        let (least, greatest) = (y.data_type.min_finite(), y.data_type.max_finite());
        let space = Space::reducing(&x.dims, [axis + 1]);
        let x = space.load(&x);
        let scale = (x.abs().reduce(Reduction::Max) / greatest).rounded_up(scales.data_type);
        space.store(&y, scale.eq(0.0).select(0.0, (x / scale).max(least).min(greatest)));
        space.store(&scales, scale);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        use DataType::*;
        let (x, dims) = draw.fresh_subject(1..=4);
        let axis = draw.maybe(|draw| draw.between(0..=dims.len() as i64 - 1));
        let block_size = draw.divisor_of(dims[axis.unwrap_or(dims.len() as i64 - 1) as usize]) as i32;
        let y = draw.pick(&[Fp8E4M3, Fp8E5M2, Fp8E4M3Fnuz, Fp8E5M2Fnuz, Fp6E2M3, Fp6E3M2, Fp4E2M1, Int8, Int4]);
        let [y, scale] = [y, Fp8E8M0].map(|data_type| draw.graph.tensor(Tensor::intermediate().data_type(data_type)));
        let transpose = draw.chance(0.3);
        draw.add(block_scale_quantize(x, block_size).axis(axis).transpose(transpose).y(y).scale(scale));
    }
}

impl BlockScaleQuantize {
    /// Out of range if the attribute is.
    fn block_axis(&self, rank: usize) -> usize {
        self.axis.map_or(rank - 1, |axis| axis.try_into().unwrap_or(rank))
    }
}
