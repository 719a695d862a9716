use ferrodnn_ir::Space;

use super::Operation;
use crate::lower::{Lowering, sizes};
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// Multiplies each block of elements by its scale. A product that reads the result applies the scales as it loads.
    pub fn block_scale_dequantize(x: TensorId, scale: TensorId) -> BlockScaleDequantize {
        /// The quantized values.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC = 2807),
        /// One value for each block, partial ones included, with the rank of `x`.
        Input scale: TensorId = (1, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_SCALE_DESC = 2808),
        /// The result, laid out as `x`.
        Output y: TensorId = (2, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC = 2809),
        /// The size of a block along the trailing axes.
        Attribute block_size: Vec<i32> = (3, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE = 2810),
        /// Whether the factor is `2^−scale`, and not the scale itself.
        Attribute is_negative_scale: bool = (4, HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_NEG_SCALE = 2811),
    }

    stored as {
        table: BlockScaleDequantizeAttributes = 13,
        descriptor: HIPDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR = 28,
        operation_type: HIPDNN_OPERATION_TYPE_BLOCK_SCALE_DEQUANTIZE_EXT = 15,
        compute_type: HIPDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC = 2812,
        json: Json::NESTED,
    }
}

impl Operation for BlockScaleDequantize {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (dims, block_size) = (node.dims(self.x), &self.block_size);
        let fits = block_size.len() <= dims.len() && block_size.iter().all(|&size| size > 0);
        ensure!(fits, "block_size is {block_size:?}, but needs 1 to {} positive entries", dims.len());
        node.expect(self.scale, &self.block_counts(&dims))?;
        node.output(self.y, &dims, Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let x = node.view(self.x);
        let space = Space::new(&x.dims);
        let scale = space.load_blocks(&node.view(self.scale), &sizes(&self.block(x.dims.len())));
        let factor = if self.is_negative_scale { (-scale).exp2() } else { scale };
        node.store(&space, self.y, space.load(&x) * factor);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        use DataType::*;
        let (x, dims) = draw.fresh_subject(1..=4);
        let narrow = draw.pick(&[Fp8E4M3, Fp8E5M2, Fp8E4M3Fnuz, Fp8E5M2Fnuz, Fp6E2M3, Fp6E3M2, Fp4E2M1, Int8, Int4]);
        draw.retype(x, narrow);
        let block_size: Vec<_> = (0..draw.between(1..=dims.len() as i64)).map(|_| draw.pick(&[1, 3, 16, 32])).collect();
        let op = block_scale_dequantize(x, TensorId::NEW).block_size(block_size).is_negative_scale(draw.chance(0.2));
        let scale_type = draw.pick(&[Fp8E8M0, Fp8E4M3, Float]);
        let scale = draw.typed(&op.block_counts(&dims), scale_type);
        draw.add(op.scale(scale));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        vec![(self.scale, Domain::Between(0.125, 0.5))]
    }
}

impl BlockScaleDequantize {
    /// The size of a block along every axis.
    fn block(&self, rank: usize) -> Vec<i64> {
        std::iter::repeat_n(1, rank - self.block_size.len())
            .chain(self.block_size.iter().map(|&size| size.into()))
            .collect()
    }

    fn block_counts(&self, dims: &[i64]) -> Vec<i64> {
        dims.iter().zip(self.block(dims.len())).map(|(size, block)| (size + block - 1) / block).collect()
    }
}
