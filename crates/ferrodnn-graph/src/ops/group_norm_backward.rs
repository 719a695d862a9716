use ferrodnn_ir::{Expr, Kind, Space};

use super::Operation;
use super::shared::groups::{self, Groups};
use super::shared::positive;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// The gradients of `group_norm`. This operation is ferrodnn's own.
    pub fn group_norm_backward(dy: TensorId, x: TensorId, mean: TensorId, inv_variance: TensorId, groups: i64)
        -> GroupNormBackward
    {
        /// The gradient of the result.
        Input dy: TensorId = (),
        /// `[N, C, spatial..]`.
        Input x: TensorId = (),
        /// What the forward pass gave, as `[N, groups]`.
        Input mean: TensorId = (),
        /// What the forward pass gave, as `[N, groups]`.
        Input inv_variance: TensorId = (),
        /// `[C]`; 1 if absent.
        Input scale: Option<TensorId> = (),
        /// The gradient of `x`, laid out as that.
        Output dx: TensorId = (),
        /// `[C]`.
        Output dscale: Option<TensorId> = (),
        /// `[C]`.
        Output dbias: Option<TensorId> = (),
        /// The number of groups, which divides `C`.
        Attribute groups: i64 = (),
    }

    stored as "ferrodnn.group_norm_backward"
}

impl Operation for GroupNormBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (statistic, dims) = (groups::infer(node, self.x, self.groups, &[self.scale])?, node.dims(self.x));
        node.expect(self.dy, &dims)?;
        node.expect(self.mean, &statistic)?;
        node.expect(self.inv_variance, &statistic)?;
        node.output(self.dscale, &dims[1..2], Strides::Packed)?;
        node.output(self.dbias, &dims[1..2], Strides::Packed)?;
        node.output(self.dx, &dims, Strides::Of(self.x))
    }

    /// All the sums follow from two for each channel of each image, so the tensors are read only twice.
    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let groups = Groups::new(node, self.x, self.groups);
        let per_channel = ["sum of dy", "sum of dy · x"].map(|name| node.temporary(name, &groups.dims[..3]));
        let per_group = ["mean of dy", "mean of dy · x"].map(|name| node.temporary(name, &groups.dims[..2]));
        let [per_channel, per_group] = [per_channel, per_group].map(|views| views.map(|view| groups.leading(&view)));

        let space = groups.reducing_from(3);
        let [dy, normalized, _] = self.terms(node, &groups, &space);
        space.store(&per_channel[0], dy.sum());
        space.store(&per_channel[1], (dy * normalized).sum());
        node.program.push_loop(space);

        let (space, count) = (Space::reducing(&per_channel[0].dims, [2]), groups.dims[2..].iter().product::<usize>());
        for (sums, mean) in per_channel.iter().zip(&per_group) {
            space.store(mean, self.scaled(node, &groups, &space, space.load(sums)).sum() / count as f64);
        }
        node.program.push_loop(space);

        let space = Space::new(&groups.dims);
        let [dy, normalized, inv_variance] = self.terms(node, &groups, &space);
        let projected =
            self.scaled(node, &groups, &space, dy) - space.load(&per_group[0]) - normalized * space.load(&per_group[1]);
        space.store(&groups.image(node, self.dx), projected * inv_variance);
        node.program.push_loop(space);

        if self.dbias.or(self.dscale).is_some() {
            let space = Space::reducing(&per_channel[0].dims, [0]);
            for (sums, id) in per_channel.iter().zip([self.dbias, self.dscale]) {
                id.into_iter().for_each(|id| space.store(&groups.parameter(node, id), space.load(sums).sum()));
            }
            node.program.push_loop(space);
        }
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims, groups) = groups::sample(draw);
        let (dy, [mean, inv_variance]) = (draw.input(&dims), [(); 2].map(|()| draw.input(&[dims[0], groups])));
        let scale = draw.maybe(|draw| draw.input(&dims[1..2]));
        let [dscale, dbias] = [(); 2].map(|()| draw.maybe(|_| TensorId::NEW));
        draw.add(group_norm_backward(dy, x, mean, inv_variance, groups).scale(scale).dscale(dscale).dbias(dbias));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        positive([Some(self.inv_variance)])
    }
}

impl GroupNormBackward {
    /// `dy`, the normalized `x`, and the inverse deviation.
    fn terms<'s>(&self, node: &Lowering, groups: &Groups, space: &'s Space) -> [Expr<'s>; 3] {
        let [dy, x] = [self.dy, self.x].map(|id| space.load(&groups.image(node, id)).cast(Kind::Float));
        let [mean, inv_variance] = [self.mean, self.inv_variance].map(|id| space.load(&groups.leading(&node.view(id))));
        [dy, (x - mean) * inv_variance, inv_variance]
    }

    fn scaled<'s>(&self, node: &Lowering, groups: &Groups, space: &'s Space, value: Expr<'s>) -> Expr<'s> {
        self.scale.map_or(value, |scale| value * space.load(&groups.parameter(node, scale)))
    }
}
