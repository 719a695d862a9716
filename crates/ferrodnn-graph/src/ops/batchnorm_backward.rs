use super::Operation;
use super::shared::{DEFAULT_EPSILON, all_or_none, channels, positive};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// The gradients of batch normalization for training. Every parameter and statistic is `[1, C, 1, ..]`.
    ///
    /// Without saved statistics they are computed again, with an epsilon of 1e-5.
    pub fn batchnorm_backward(dy: TensorId, x: TensorId, scale: TensorId) -> BatchnormBackward {
        /// The gradient of the result.
        Input dy: TensorId = (0, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_DY_EXT = 2000),
        /// The forward input `[N, C, ..]`, with more than one value in each channel.
        Input x: TensorId = (1, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_X_EXT = 2001),
        /// The forward factor.
        Input scale: TensorId = (4, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_SCALE_EXT = 2002),
        /// The gradient of `x`, laid out as `x`.
        Output dx: TensorId = (6, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_DX_EXT = 2003),
        /// The gradient of the factor.
        Output dscale: TensorId = (7, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_DSCALE_EXT = 2004),
        /// The gradient of the term.
        Output dbias: TensorId = (8, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_DBIAS_EXT = 2005),
        /// The saved mean.
        Input mean: Option<TensorId> = (2, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_MEAN_EXT = 2006),
        /// The saved `1 / √(variance + epsilon)`.
        Input inv_variance: Option<TensorId> = (3, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_INV_VARIANCE_EXT = 2007),
        /// Statistics of other devices. They are stored, but no engine accepts any.
        Input peer_stats: Vec<TensorId> = (5, HIPDNN_ATTR_OPERATION_BATCHNORM_BACKWARD_PEER_STATS_EXT = 2101),
    }

    stored as {
        table: BatchnormBackwardAttributes = 3,
        descriptor: HIPDNN_BACKEND_OPERATION_BATCHNORM_BACKWARD_DESCRIPTOR_EXT = 20,
        operation_type: HIPDNN_OPERATION_TYPE_BATCHNORM_BACKWARD_EXT = 5,
        compute_type: HIPDNN_ATTR_BATCHNORM_BACKWARD_COMP_TYPE_EXT = 2100,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for BatchnormBackward {
    fn check(&self, _: &Graph) -> Result<()> {
        all_or_none("mean and inv_variance", &[self.mean, self.inv_variance])
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let inputs = [Some(self.scale), self.mean, self.inv_variance];
        channels::infer(node, self.x, &inputs, &[Some(self.dscale), Some(self.dbias)])?;
        channels::check_population(node, self.x)?;
        node.expect(self.dy, &node.dims(self.x))?;
        node.output(self.dx, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let space = channels::space(node, self.x, &self.peer_stats)?;
        let load = |id| node.load(&space, id);
        let [dy, x, scale] = [self.dy, self.x, self.scale].map(load);
        let centred = x - self.mean.map_or_else(|| x.mean(), load);
        let inv_variance = self.inv_variance.map_or_else(|| (x.variance() + DEFAULT_EPSILON).rsqrt(), load);
        let (dbias, dscale) = (dy.sum(), (dy * centred).sum() * inv_variance);
        let share = 1.0 / space.row_len() as f64;
        let dx = (dy - dbias * share - centred * (dscale * inv_variance * share)) * (scale * inv_variance);
        node.store(&space, self.dx, dx);
        node.store(&space, self.dscale, dscale);
        node.store(&space, self.dbias, dbias);
        node.program.push_loop(space);
        Ok(())
    }

    fn declined(&self) -> &'static [&'static str] {
        &["`peer_stats`"]
    }

    fn sample(draw: &mut Sampler) {
        let (dy, dims) = channels::sample_population(draw);
        let [scale, mean, inv_variance] = [(); 3].map(|()| draw.input(&channels::dims(&dims)));
        let op = batchnorm_backward(dy, draw.input(&dims), scale);
        let op = if draw.chance(0.5) { op.mean(mean).inv_variance(inv_variance) } else { op };
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([self.inv_variance])
    }
}
