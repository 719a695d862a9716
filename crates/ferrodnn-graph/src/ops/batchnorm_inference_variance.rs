use ferrodnn_ir::Space;

use super::Operation;
use super::shared::{channels, positive};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Batch normalization with a given mean and variance: `y = scale · (x − mean) / √(variance + epsilon) + bias`.
    /// Every parameter and statistic is `[1, C, 1, ..]`.
    pub fn batchnorm_inference_variance_ext(
        x: TensorId, mean: TensorId, variance: TensorId, scale: TensorId, bias: TensorId, epsilon: TensorId
    ) -> BatchnormInferenceVariance {
        /// `[N, C, ..]`.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_X_EXT = 1900),
        /// The mean of each channel.
        Input mean: TensorId = (1, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_MEAN_EXT = 1901),
        /// The variance of each channel.
        Input variance: TensorId = (2, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_VARIANCE_EXT = 1902),
        /// The factor of each channel.
        Input scale: TensorId = (3, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_SCALE_EXT = 1903),
        /// The term of each channel.
        Input bias: TensorId = (4, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_BIAS_EXT = 1904),
        /// The result, laid out as `x`.
        Output y: TensorId = (5, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_Y_EXT = 1905),
        /// A scalar.
        Input epsilon: TensorId = (6, HIPDNN_ATTR_OPERATION_BATCHNORM_INFERENCE_VARIANCE_EPSILON_EXT = 1906),
    }

    stored as {
        table: BatchnormInferenceAttributesVarianceExt = 8,
        descriptor: HIPDNN_BACKEND_OPERATION_BATCHNORM_INFERENCE_VARIANCE_DESCRIPTOR_EXT = 21,
        operation_type: HIPDNN_OPERATION_TYPE_BATCHNORM_INFERENCE_VARIANCE_EXT = 6,
        compute_type: HIPDNN_ATTR_BATCHNORM_INF_VAR_COMP_TYPE_EXT = 1907,
        json: Json::NESTED,
    }
}

impl Operation for BatchnormInferenceVariance {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        channels::infer(node, self.x, &[self.mean, self.variance, self.scale, self.bias].map(Some), &[])?;
        node.expect_scalar(self.epsilon)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let space = Space::new(&node.view(self.x).dims);
        let [x, mean, variance, scale, bias, epsilon] =
            [self.x, self.mean, self.variance, self.scale, self.bias, self.epsilon].map(|id| node.load(&space, id));
        node.store(&space, self.y, channels::normalize(x, mean, (variance + epsilon).rsqrt(), scale, bias));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(2..=5);
        let [mean, variance, scale, bias] = [(); 4].map(|()| draw.input(&channels::dims(&dims)));
        let epsilon = draw.scalar(0.125);
        draw.add(batchnorm_inference_variance_ext(x, mean, variance, scale, bias, epsilon));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.variance), Some(self.epsilon)])
    }
}
