use ferrodnn_ir::Space;

use super::Operation;
use super::shared::{channels, positive};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Batch normalization with given statistics: `y = scale · (x − mean) · inv_variance + bias`. Every parameter and
    /// statistic is `[1, C, 1, ..]`.
    pub fn batchnorm_inference(
        x: TensorId, mean: TensorId, inv_variance: TensorId, scale: TensorId, bias: TensorId
    ) -> BatchnormInference {
        /// `[N, C, ..]`.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_X_EXT = 1800),
        /// The mean of each channel.
        Input mean: TensorId = (1, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_MEAN_EXT = 1801),
        /// `1 / √(variance + epsilon)` of each channel.
        Input inv_variance: TensorId = (2, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_INV_VARIANCE_EXT = 1802),
        /// The factor of each channel.
        Input scale: TensorId = (3, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_SCALE_EXT = 1803),
        /// The term of each channel.
        Input bias: TensorId = (4, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_BIAS_EXT = 1804),
        /// The result, laid out as `x`.
        Output y: TensorId = (5, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_Y_EXT = 1805),
    }

    stored as {
        table: BatchnormInferenceAttributes = 1,
        descriptor: HIPDNN_BACKEND_OPERATION_BATCHNORM_INFERENCE_DESCRIPTOR_EXT = 17,
        operation_type: HIPDNN_OPERATION_TYPE_BATCHNORM_INFERENCE_EXT = 4,
        compute_type: HIPDNN_ATTR_BATCHNORM_INF_COMP_TYPE_EXT = 1806,
        json: Json::NESTED,
    }
}

impl Operation for BatchnormInference {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        channels::infer(node, self.x, &[self.mean, self.inv_variance, self.scale, self.bias].map(Some), &[])?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let space = Space::new(&node.view(self.x).dims);
        let [x, mean, inv_variance, scale, bias] =
            [self.x, self.mean, self.inv_variance, self.scale, self.bias].map(|id| node.load(&space, id));
        node.store(&space, self.y, channels::normalize(x, mean, inv_variance, scale, bias));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(2..=5);
        let [mean, inv_variance, scale, bias] = [(); 4].map(|()| draw.input(&channels::dims(&dims)));
        draw.add(batchnorm_inference(x, mean, inv_variance, scale, bias));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.inv_variance)])
    }
}
