use super::shared::rows::Rows;
use super::shared::{all_or_none, positive};
use super::{NormFwdPhase, Operation};
use crate::lower::Lowering;
use crate::schema::{Json, Mode};
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Layer normalization: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the biased
    /// variance over the trailing axes.
    pub fn layernorm(x: TensorId, scale: TensorId, bias: TensorId, epsilon: TensorId) -> Layernorm {
        /// The input.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_LAYERNORM_X_EXT = 2700),
        /// The factor, with the normalized dims after any number of 1s.
        Input scale: TensorId = (1, HIPDNN_ATTR_OPERATION_LAYERNORM_SCALE_EXT = 2701),
        /// The term, with the normalized dims after any number of 1s.
        Input bias: TensorId = (2, HIPDNN_ATTR_OPERATION_LAYERNORM_BIAS_EXT = 2702),
        /// A scalar.
        Input epsilon: TensorId = (3, HIPDNN_ATTR_OPERATION_LAYERNORM_EPSILON_EXT = 2703),
        /// The result, laid out as `x`.
        Output y: TensorId = (4, HIPDNN_ATTR_OPERATION_LAYERNORM_Y_EXT = 2704),
        /// The mean, with 1 on the normalized axes or without them.
        Output mean: Option<TensorId> = (6, HIPDNN_ATTR_OPERATION_LAYERNORM_MEAN_EXT = 2705),
        /// `1 / √(variance + epsilon)`, with 1 on the normalized axes or without them.
        Output inv_variance: Option<TensorId> = (7, HIPDNN_ATTR_OPERATION_LAYERNORM_INV_VARIANCE_EXT = 2706),
        /// Whether the builder creates the statistics.
        Attribute forward_phase: NormFwdPhase = (8, HIPDNN_ATTR_OPERATION_LAYERNORM_FWD_PHASE_EXT = 2707).json_number(),
        /// How many trailing axes are normalized; 0 means those that `scale` covers.
        Attribute normalized_dim_count: i64 = (5, HIPDNN_ATTR_OPERATION_LAYERNORM_NORMALIZED_DIM_COUNT_EXT = 2709),
    }

    stored as {
        table: LayernormAttributes = 11,
        descriptor: HIPDNN_BACKEND_OPERATION_LAYERNORM_DESCRIPTOR_EXT = 25,
        operation_type: HIPDNN_OPERATION_TYPE_LAYERNORM_EXT = 11,
        compute_type: HIPDNN_ATTR_LAYERNORM_COMP_TYPE_EXT = 2708,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for Layernorm {
    fn prepare(&mut self, _: &mut Graph) {
        if self.forward_phase == NormFwdPhase::Training {
            self.mean.get_or_insert_default();
            self.inv_variance.get_or_insert_default();
        }
    }

    fn check(&self, _: &Graph) -> Result<()> {
        all_or_none("mean and inv_variance", &[self.mean, self.inv_variance])
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let rows = Rows::of_layernorm(&node.dims(self.x), &node.dims(self.scale), self.normalized_dim_count)?;
        rows.expect_parameter(node, self.scale)?;
        rows.expect_parameter(node, self.bias)?;
        node.expect_scalar(self.epsilon)?;
        rows.output_statistic(node, self.mean, self.x)?;
        rows.output_statistic(node, self.inv_variance, self.x)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let rows =
            Rows::of_layernorm(&node.graph[self.x].dims, &node.graph[self.scale].dims, self.normalized_dim_count)?;
        let space = rows.along();
        let [x, scale, bias, epsilon] = [self.x, self.scale, self.bias, self.epsilon].map(|id| node.load(&space, id));
        let (mean, inv_variance) = (x.mean(), (x.variance() + epsilon).rsqrt());
        node.store(&space, self.y, (x - mean) * inv_variance * scale + bias);
        for (id, statistic) in self.mean.zip(Some(mean)).into_iter().chain(self.inv_variance.zip(Some(inv_variance))) {
            space.store(&rows.statistic(node, id), statistic);
        }
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(2..=4);
        let (mut parameter, _) = Rows::sample(draw, &dims);
        let count = parameter.iter().skip_while(|&&size| size == 1).count().max(1);
        if draw.chance(0.3) {
            parameter.drain(..dims.len() - count);
        }
        let op = layernorm(x, draw.input(&parameter), draw.input(&parameter), draw.scalar(0.125));
        let op = op.forward_phase(draw.pick(NormFwdPhase::ALL)).normalized_dim_count(draw.pick(&[0, count as i64]));
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.epsilon)])
    }
}
