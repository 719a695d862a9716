use super::shared::positive;
use super::shared::rows::Rows;
use super::{NormFwdPhase, Operation};
use crate::lower::Lowering;
use crate::schema::{Json, Mode};
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// RMS normalization: `y = scale · x / √(mean(x²) + epsilon) + bias`.
    ///
    /// The mean is over the trailing axes on which `scale` has the sizes of `x`, and never over the first.
    pub fn rmsnorm(x: TensorId, scale: TensorId, epsilon: TensorId) -> RmsNorm {
        /// The input, of rank 2 or more.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_RMSNORM_X_EXT = 2400),
        /// The factor, with the normalized dims after any number of 1s.
        Input scale: TensorId = (1, HIPDNN_ATTR_OPERATION_RMSNORM_SCALE_EXT = 2401),
        /// A scalar.
        Input epsilon: TensorId = (2, HIPDNN_ATTR_OPERATION_RMSNORM_EPSILON_EXT = 2402),
        /// The result, laid out as `x`.
        Output y: TensorId = (3, HIPDNN_ATTR_OPERATION_RMSNORM_Y_EXT = 2403),
        /// The term, with the normalized dims after any number of 1s.
        Input bias: Option<TensorId> = (4, HIPDNN_ATTR_OPERATION_RMSNORM_BIAS_EXT = 2404),
        /// `1 / √(mean(x²) + epsilon)`, with 1 on the normalized axes or without them.
        Output inv_rms: Option<TensorId> = (5, HIPDNN_ATTR_OPERATION_RMSNORM_INV_RMS_EXT = 2405),
        /// Whether the builder creates `inv_rms`.
        Attribute forward_phase: NormFwdPhase = (6, HIPDNN_ATTR_OPERATION_RMSNORM_FWD_PHASE_EXT = 2406),
    }

    stored as {
        table: RMSNormAttributes = 10,
        descriptor: HIPDNN_BACKEND_OPERATION_RMSNORM_DESCRIPTOR_EXT = 23,
        operation_type: HIPDNN_OPERATION_TYPE_RMSNORM_EXT = 10,
        compute_type: HIPDNN_ATTR_RMSNORM_COMP_TYPE_EXT = 2407,
        json: Json::NESTED,
    }
}

impl Operation for RmsNorm {
    fn prepare(&mut self, _: &mut Graph) {
        if self.forward_phase == NormFwdPhase::Training {
            self.inv_rms.get_or_insert_default();
        }
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let rows = Rows::of_rmsnorm(&node.dims(self.x), &node.dims(self.scale))?;
        rows.expect_parameter(node, self.scale)?;
        rows.expect_parameter(node, self.bias)?;
        node.expect_scalar(self.epsilon)?;
        rows.output_statistic(node, self.inv_rms, self.x)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let rows = Rows::of_rmsnorm(&node.graph[self.x].dims, &node.graph[self.scale].dims)?;
        let space = rows.along();
        let [x, scale, epsilon] = [self.x, self.scale, self.epsilon].map(|id| node.load(&space, id));
        let inv_rms = ((x * x).mean() + epsilon).rsqrt();
        let y = x * inv_rms * scale;
        node.store(&space, self.y, self.bias.map_or(y, |bias| y + node.load(&space, bias)));
        if let Some(id) = self.inv_rms {
            space.store(&rows.statistic(node, id), inv_rms);
        }
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(2..=4);
        let (parameter, _) = Rows::sample(draw, &dims);
        let op = rmsnorm(x, draw.input(&parameter), draw.scalar(0.125));
        let op = op.bias(draw.maybe(|draw| draw.input(&parameter))).forward_phase(draw.pick(NormFwdPhase::ALL));
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.epsilon)])
    }
}
