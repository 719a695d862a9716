use ferrodnn_ir::Kind;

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
        let space = groups.reducing_from(2);
        let x = space.load(&groups.image(node, self.x)).cast(Kind::Float);
        let [scale, bias] = [self.scale, self.bias].map(|id| id.map(|id| space.load(&groups.parameter(node, id))));
        let (mean, inv_variance) = (x.mean(), (x.variance() + node.load(&space, self.epsilon)).rsqrt());
        let scaled = (x - mean) * scale.map_or(inv_variance, |scale| inv_variance * scale);
        space.store(&groups.image(node, self.y), bias.map_or(scaled, |bias| scaled + bias));
        for (id, statistic) in self.mean.zip(Some(mean)).into_iter().chain(self.inv_variance.zip(Some(inv_variance))) {
            space.store(&groups.leading(&node.view(id)), statistic);
        }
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
