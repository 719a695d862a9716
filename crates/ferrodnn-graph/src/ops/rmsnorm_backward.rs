use super::Operation;
use super::shared::positive;
use super::shared::rows::Rows;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// The gradients of RMS normalization.
    pub fn rmsnorm_backward(dy: TensorId, x: TensorId, scale: TensorId, inv_rms: TensorId) -> RmsNormBackward {
        /// The gradient of the result.
        Input dy: TensorId = (0, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_DY_EXT = 3500),
        /// The forward input.
        Input x: TensorId = (1, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_X_EXT = 3501),
        /// The forward factor.
        Input scale: TensorId = (2, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_SCALE_EXT = 3502),
        /// The saved `1 / √(mean(x²) + epsilon)`.
        Input inv_rms: TensorId = (3, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_INV_RMS_EXT = 3503),
        /// The gradient of `x`, laid out as `x`.
        Output dx: TensorId = (4, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_DX_EXT = 3504),
        /// The gradient of the factor, laid out as `scale`.
        Output dscale: TensorId = (5, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_DSCALE_EXT = 3505),
        /// The gradient of the term, laid out as `scale`.
        Output dbias: Option<TensorId> = (6, HIPDNN_ATTR_OPERATION_RMSNORM_BACKWARD_DBIAS_EXT = 3506),
    }

    stored as {
        table: RMSNormBackwardAttributes = 17,
        descriptor: HIPDNN_BACKEND_OPERATION_RMSNORM_BACKWARD_DESCRIPTOR_EXT = 33,
        operation_type: HIPDNN_OPERATION_TYPE_RMSNORM_BACKWARD_EXT = 19,
        compute_type: HIPDNN_ATTR_RMSNORM_BACKWARD_COMP_TYPE_EXT = 3507,
        json: Json::NESTED,
    }
}

impl Operation for RmsNormBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (dims, parameter) = (node.dims(self.x), node.dims(self.scale));
        let rows = Rows::of_rmsnorm(&dims, &parameter)?;
        node.expect(self.dy, &dims)?;
        rows.expect_parameter(node, self.scale)?;
        rows.expect_statistic(node, Some(self.inv_rms))?;
        node.output(self.dx, &dims, Strides::Of(self.x))?;
        node.output(self.dscale, &parameter, Strides::Of(self.scale))?;
        node.output(self.dbias, &parameter, Strides::Of(self.scale))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let rows = Rows::of_rmsnorm(&node.graph[self.x].dims, &node.graph[self.scale].dims)?;
        let inv_rms = rows.statistic(node, self.inv_rms);

        let space = rows.along();
        let [dy, x, scale] = [self.dy, self.x, self.scale].map(|id| node.load(&space, id));
        let (scaled, normalized) = (dy * scale, x * space.load(&inv_rms));
        node.store(&space, self.dx, (scaled - normalized * (scaled * normalized).mean()) * space.load(&inv_rms));
        node.program.push_loop(space);

        let space = rows.across();
        let [dy, x] = [self.dy, self.x].map(|id| node.load(&space, id));
        node.store(&space, self.dscale, (dy * (x * space.load(&inv_rms))).sum());
        node.store(&space, self.dbias, dy.sum());
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (dy, dims) = draw.subject(2..=4);
        let (parameter, statistic) = Rows::sample(draw, &dims);
        let op = rmsnorm_backward(dy, draw.input(&dims), draw.input(&parameter), draw.input(&statistic));
        let dbias = draw.maybe(|_| TensorId::NEW);
        draw.add(op.dbias(dbias));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.inv_rms)])
    }
}
