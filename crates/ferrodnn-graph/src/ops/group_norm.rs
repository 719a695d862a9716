use ferrodnn_ir::{Expr, Kind, Space};

use super::Operation;
use super::shared::groups::{self, Groups};
use super::shared::positive;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Group normalization: `y = scale · (x − mean) / √(variance + epsilon) + bias`, with the mean and the biased variance
    /// over each image's group of channels. This operation is ferrodnn's own.
    pub fn group_norm(x: TensorId, epsilon: TensorId, groups: i64) -> GroupNorm {
        /// `[N, C, spatial..]`.
        Input x: TensorId = (),
        /// A scalar.
        Input epsilon: TensorId = (),
        /// `[C]`; 1 if absent.
        Input scale: Option<TensorId> = (),
        /// `[C]`; 0 if absent.
        Input bias: Option<TensorId> = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// `[N, groups]`.
        Output mean: Option<TensorId> = (),
        /// `1 / √(variance + epsilon)`, as `[N, groups]`.
        Output inv_variance: Option<TensorId> = (),
        /// The number of groups, which divides `C`.
        Attribute groups: i64 = (),
    }

    stored as "ferrodnn.group_norm"
}

impl Operation for GroupNorm {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let statistic = groups::infer(node, self.x, self.groups, &[self.scale, self.bias])?;
        node.expect_scalar(self.epsilon)?;
        node.output(self.mean, &statistic, Strides::Packed)?;
        node.output(self.inv_variance, &statistic, Strides::Packed)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion { statistics: self.mean.into_iter().chain(self.inv_variance).collect(), ..Promotion::default() }
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let groups = Groups::new(node, self.x, self.groups);
        let x = groups.image(node, self.x);
        // The layout of a virtual tensor is chosen later.
        let has_long_runs = x.strides[3..].contains(&1) && !node.graph[self.x].is_virtual;
        if x.dims.len() > 3 && !has_long_runs {
            self.lower_by_channels(node, &groups);
            return Ok(());
        }
        let space = groups.reducing_from(2);
        let x = space.load(&x).cast(Kind::Float);
        let factor = self.finish_statistics(node, &groups, &space, [x.mean(), x.variance()]);
        self.normalize(node, &groups, &space, [x.mean(), factor]);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims, groups) = groups::sample(draw);
        let [scale, bias] = [(); 2].map(|()| draw.maybe(|draw| draw.input(&dims[1..2])));
        let (statistic, epsilon) = (draw.maybe(|_| TensorId::NEW), draw.scalar(0.125));
        draw.add(group_norm(x, epsilon, groups).scale(scale).bias(bias).mean(statistic).inv_variance(statistic));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.epsilon)])
    }
}

impl GroupNorm {
    /// A group's variance is the mean of its channels' variances plus the variance of their means.
    fn lower_by_channels(&self, node: &mut Lowering, groups: &Groups) {
        let x = groups.image(node, self.x);
        let real = node.program.precision([&x, &node.view(self.y)]).data_type();
        let [means, variances, centres, factors] =
            ["means", "variances", "centres", "factors"].map(|name| groups.per_channel(node, name, real));

        let space = groups.reducing_from(3);
        let element = space.load(&x).cast(Kind::Float);
        space.store(&means, element.mean());
        space.store(&variances, element.variance());
        node.program.push_loop(space);

        let space = groups.channels_along(2);
        let (mean, variance) =
            (space.load(&means).mean(), space.load(&variances).mean() + space.load(&means).variance());
        space.store(&centres, mean);
        space.store(&factors, self.finish_statistics(node, groups, &space, [mean, variance]));
        node.program.push_loop(space);

        let space = Space::new(&groups.dims);
        self.normalize(node, groups, &space, [space.load(&centres), space.load(&factors)]);
        node.program.push_loop(space);
    }

    /// Stores those that are asked for, and gives each channel's factor.
    fn finish_statistics<'s>(
        &self,
        node: &Lowering,
        groups: &Groups,
        space: &'s Space,
        [mean, variance]: [Expr<'s>; 2],
    ) -> Expr<'s> {
        let inv_variance = (variance + node.load(space, self.epsilon)).rsqrt();
        for (id, statistic) in self.mean.zip(Some(mean)).into_iter().chain(self.inv_variance.zip(Some(inv_variance))) {
            space.store(&groups.leading(&node.view(id)), statistic);
        }
        self.scale.map_or(inv_variance, |scale| inv_variance * space.load(&groups.parameter(node, scale)))
    }

    fn normalize<'s>(&self, node: &Lowering, groups: &Groups, space: &'s Space, [mean, factor]: [Expr<'s>; 2]) {
        let scaled = (space.load(&groups.image(node, self.x)) - mean) * factor;
        let shifted = self.bias.map_or(scaled, |bias| scaled + space.load(&groups.parameter(node, bias)));
        space.store(&groups.image(node, self.y), shifted);
    }
}
