use ferrodnn_ir::View;

use super::Operation;
use super::shared::rows::Rows;
use super::shared::{DEFAULT_EPSILON, all_or_none, positive};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, Scalar, TensorId};

operation! {
    /// The gradients of layer normalization. Without saved statistics they are computed again.
    pub fn layernorm_backward(dy: TensorId, x: TensorId, scale: TensorId) -> LayernormBackward {
        /// The gradient of the result.
        Input dy: TensorId = (0, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_DY_EXT = 3600),
        /// The forward input.
        Input x: TensorId = (1, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_X_EXT = 3601),
        /// The forward factor.
        Input scale: TensorId = (2, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_SCALE_EXT = 3602),
        /// The saved mean.
        Input mean: Option<TensorId> = (3, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_MEAN_EXT = 3603),
        /// The saved `1 / √(variance + epsilon)`.
        Input inv_variance: Option<TensorId> = (4, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_INV_VARIANCE_EXT = 3604),
        /// A scalar, for statistics that are computed again; 1e-5 if absent.
        Input epsilon: Option<TensorId> = (5, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_EPSILON_EXT = 3605)
            .also_known_as("epsilon_uid"),
        /// The gradient of `x`, laid out as `x`.
        Output dx: TensorId = (6, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_DX_EXT = 3606),
        /// The gradient of the factor, laid out as `scale`.
        Output dscale: TensorId = (7, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_DSCALE_EXT = 3607),
        /// The gradient of the term, laid out as `scale`.
        Output dbias: TensorId = (8, HIPDNN_ATTR_OPERATION_LAYERNORM_BACKWARD_DBIAS_EXT = 3608),
        /// How many trailing axes are normalized; 0 means those that `scale` covers.
        Attribute normalized_dim_count: i64 = (9, HIPDNN_ATTR_LAYERNORM_BACKWARD_NORMALIZED_DIM_COUNT_EXT = 3609),
    }

    stored as {
        table: LayernormBackwardAttributes = 20,
        descriptor: HIPDNN_BACKEND_OPERATION_LAYERNORM_BACKWARD_DESCRIPTOR_EXT = 35,
        operation_type: HIPDNN_OPERATION_TYPE_LAYERNORM_BACKWARD_EXT = 20,
        compute_type: HIPDNN_ATTR_LAYERNORM_BACKWARD_COMP_TYPE_EXT = 3610,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for LayernormBackward {
    fn check(&self, _: &Graph) -> Result<()> {
        all_or_none("mean and inv_variance", &[self.mean, self.inv_variance])
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (dims, parameter) = (node.dims(self.x), node.dims(self.scale));
        let rows = Rows::of_layernorm(&dims, &parameter, self.normalized_dim_count)?;
        node.expect(self.dy, &dims)?;
        rows.expect_parameter(node, self.scale)?;
        rows.expect_statistic(node, self.mean)?;
        rows.expect_statistic(node, self.inv_variance)?;
        node.expect_scalar(self.epsilon)?;
        node.output(self.dx, &dims, Strides::Of(self.x))?;
        node.output(self.dscale, &parameter, Strides::Of(self.scale))?;
        node.output(self.dbias, &parameter, Strides::Of(self.scale))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let rows =
            Rows::of_layernorm(&node.graph[self.x].dims, &node.graph[self.scale].dims, self.normalized_dim_count)?;
        let [mean, inv_variance] = match self.mean.zip(self.inv_variance) {
            Some((mean, inv_variance)) => [mean, inv_variance].map(|id| rows.statistic(node, id)),
            None => self.recompute_statistics(node, &rows),
        };

        let space = rows.along();
        let [dy, x, scale] = [self.dy, self.x, self.scale].map(|id| node.load(&space, id));
        let (scaled, normalized) = (dy * scale, (x - space.load(&mean)) * space.load(&inv_variance));
        let projected = scaled - scaled.mean() - normalized * (scaled * normalized).mean();
        node.store(&space, self.dx, projected * space.load(&inv_variance));
        node.program.push_loop(space);

        let space = rows.across();
        let [dy, x] = [self.dy, self.x].map(|id| node.load(&space, id));
        node.store(&space, self.dscale, (dy * ((x - space.load(&mean)) * space.load(&inv_variance))).sum());
        node.store(&space, self.dbias, dy.sum());
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (dy, dims) = draw.subject(2..=4);
        let (parameter, statistic) = Rows::sample(draw, &dims);
        let mut op = layernorm_backward(dy, draw.input(&dims), draw.input(&parameter));
        if draw.chance(0.6) {
            op = op.mean(draw.input(&statistic)).inv_variance(draw.input(&statistic));
        } else if draw.chance(0.5) || parameter.iter().product::<i64>() < 6 {
            op = op.epsilon(draw.scalar(0.125));
        }
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([self.inv_variance, self.epsilon])
    }
}

impl LayernormBackward {
    fn recompute_statistics(&self, node: &mut Lowering, rows: &Rows) -> [View; 2] {
        let views = ["mean", "inv_variance"].map(|name| node.temporary(name, &rows.counts()));
        let space = rows.along();
        let x = node.load(&space, self.x);
        let epsilon =
            self.epsilon.map_or_else(|| space.constant(Scalar::Float(DEFAULT_EPSILON)), |id| node.load(&space, id));
        space.store(&views[0], x.mean());
        space.store(&views[1], (x.variance() + epsilon).rsqrt());
        node.program.push_loop(space);
        views
    }
}
