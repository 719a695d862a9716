use super::Operation;
use super::shared::{all_or_none, channels, positive};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Batch normalization for training: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the
    /// biased variance of each channel. Every parameter and statistic is `[1, C, 1, ..]`.
    ///
    /// The builder creates `mean` and `inv_variance`, and the next running statistics if the previous ones are given.
    pub fn batchnorm(x: TensorId, scale: TensorId, bias: TensorId, epsilon: TensorId) -> Batchnorm {
        /// `[N, C, ..]`, with more than one value in each channel.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_BATCHNORM_X_EXT = 2900),
        /// The factor of each channel.
        Input scale: TensorId = (1, HIPDNN_ATTR_OPERATION_BATCHNORM_SCALE_EXT = 2901),
        /// The term of each channel.
        Input bias: TensorId = (2, HIPDNN_ATTR_OPERATION_BATCHNORM_BIAS_EXT = 2902),
        /// A scalar.
        Input epsilon: TensorId = (3, HIPDNN_ATTR_OPERATION_BATCHNORM_EPSILON_EXT = 2903),
        /// The result, laid out as `x`.
        Output y: TensorId = (8, HIPDNN_ATTR_OPERATION_BATCHNORM_Y_EXT = 2904),
        /// The running mean so far.
        Input prev_running_mean: Option<TensorId> = (5, HIPDNN_ATTR_OPERATION_BATCHNORM_PREV_RUNNING_MEAN_EXT = 2905),
        /// The running variance so far.
        Input prev_running_variance: Option<TensorId> =
            (6, HIPDNN_ATTR_OPERATION_BATCHNORM_PREV_RUNNING_VARIANCE_EXT = 2906),
        /// A scalar: the weight of this batch in the running statistics.
        Input momentum: Option<TensorId> = (7, HIPDNN_ATTR_OPERATION_BATCHNORM_MOMENTUM_EXT = 2907),
        /// The mean of this batch.
        Output mean: Option<TensorId> = (9, HIPDNN_ATTR_OPERATION_BATCHNORM_MEAN_EXT = 2908),
        /// `1 / √(variance + epsilon)` of this batch.
        Output inv_variance: Option<TensorId> = (10, HIPDNN_ATTR_OPERATION_BATCHNORM_INV_VARIANCE_EXT = 2909),
        /// The running mean with this batch. It may take the place of the previous one.
        Output next_running_mean: Option<TensorId> = (11, HIPDNN_ATTR_OPERATION_BATCHNORM_NEXT_RUNNING_MEAN_EXT = 2910),
        /// The running variance with the unbiased variance of this batch. It may take the place of the previous one.
        Output next_running_variance: Option<TensorId> =
            (12, HIPDNN_ATTR_OPERATION_BATCHNORM_NEXT_RUNNING_VARIANCE_EXT = 2911),
        /// Statistics of other devices. They are stored, but no engine accepts any.
        Input peer_stats: Vec<TensorId> = (4, HIPDNN_ATTR_OPERATION_BATCHNORM_PEER_STATS_EXT = 2913),
    }

    stored as {
        table: BatchnormAttributes = 4,
        descriptor: HIPDNN_BACKEND_OPERATION_BATCHNORM_DESCRIPTOR_EXT = 27,
        operation_type: HIPDNN_OPERATION_TYPE_BATCHNORM_EXT = 7,
        compute_type: HIPDNN_ATTR_BATCHNORM_COMP_TYPE_EXT = 2912,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for Batchnorm {
    fn prepare(&mut self, _: &mut Graph) {
        self.mean.get_or_insert_default();
        self.inv_variance.get_or_insert_default();
        if self.prev_running_mean.is_some() {
            self.next_running_mean.get_or_insert_default();
            self.next_running_variance.get_or_insert_default();
        }
    }

    fn check(&self, _: &Graph) -> Result<()> {
        all_or_none("mean and inv_variance", &[self.mean, self.inv_variance])?;
        let running =
            [self.prev_running_mean, self.prev_running_variance, self.next_running_mean, self.next_running_variance];
        all_or_none("the four running statistics and momentum", &[&running[..], &[self.momentum]].concat())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let inputs = [Some(self.scale), Some(self.bias), self.prev_running_mean, self.prev_running_variance];
        let outputs = [self.mean, self.inv_variance, self.next_running_mean, self.next_running_variance];
        channels::infer(node, self.x, &inputs, &outputs)?;
        channels::check_population(node, self.x)?;
        node.expect_scalar(self.epsilon)?;
        node.expect_scalar(self.momentum)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let space = channels::space(node, self.x, &self.peer_stats)?;
        let [x, scale, bias, epsilon] = [self.x, self.scale, self.bias, self.epsilon].map(|id| node.load(&space, id));
        let (mean, variance) = (x.mean(), x.variance());
        let inv_variance = (variance + epsilon).rsqrt();
        node.store(&space, self.y, channels::normalize(x, mean, inv_variance, scale, bias));
        node.store(&space, self.mean, mean);
        node.store(&space, self.inv_variance, inv_variance);
        let count = space.row_len() as f64;
        let running = [
            (self.prev_running_mean, mean, self.next_running_mean),
            (self.prev_running_variance, variance * (count / (count - 1.0)), self.next_running_variance),
        ];
        for (previous, current, next) in running {
            if let (Some(previous), Some(momentum)) = (previous, self.momentum) {
                let momentum = node.load(&space, momentum);
                node.store(&space, next, (1.0 - momentum) * node.load(&space, previous) + momentum * current);
            }
        }
        node.program.push_loop(space);
        Ok(())
    }

    fn declined(&self) -> &'static [&'static str] {
        &["`peer_stats`"]
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = channels::sample_population(draw);
        let [scale, bias, mean, variance] = [(); 4].map(|()| draw.input(&channels::dims(&dims)));
        let mut op = batchnorm(x, scale, bias, draw.scalar(0.125));
        if draw.chance(0.5) {
            op = op.prev_running_mean(mean).prev_running_variance(variance).momentum(draw.scalar(0.1));
        }
        draw.add(op);
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.epsilon), self.prev_running_variance])
    }
}
