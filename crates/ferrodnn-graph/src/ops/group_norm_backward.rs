use ferrodnn_ir::{Kind, Space};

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
        let [dy, x, dx] = [self.dy, self.x, self.dx].map(|id| groups.image(node, id));
        let [mean, inv_variance] = [self.mean, self.inv_variance].map(|id| groups.leading(&node.view(id)));
        let real = node.program.precision([&dy, &x, &dx]).data_type();
        let [centres, sums, moments, factors, slopes, shifts] =
            ["centres", "sums", "moments", "factors", "slopes", "shifts"]
                .map(|name| groups.per_channel(node, name, real));
        node.program.push_copy(&mean, &centres);

        let space = groups.reducing_from(3);
        let gradient = space.load(&dy).cast(Kind::Float);
        space.store(&sums, gradient.sum());
        space.store(&moments, (gradient * (space.load(&x) - space.load(&centres))).sum());
        node.program.push_loop(space);

        let (space, count) = (groups.channels_along(2), groups.dims[2..].iter().product::<usize>() as f64);
        let inverse = space.load(&inv_variance);
        let factor = self.scale.map_or(inverse, |scale| inverse * space.load(&groups.parameter(node, scale)));
        let [shift, slope] = [&sums, &moments].map(|view| (space.load(view) * factor).sum() / count);
        space.store(&factors, factor);
        space.store(&slopes, slope * inverse * inverse);
        space.store(&shifts, shift);
        node.program.push_loop(space);

        let space = Space::new(&groups.dims);
        let [gradient, element, centre, factor, slope, shift] =
            [&dy, &x, &centres, &factors, &slopes, &shifts].map(|view| space.load(view));
        space.store(&dx, gradient * factor - ((element - centre) * slope + shift));
        node.program.push_loop(space);

        let space = groups.channels_along(0);
        let terms = [(self.dbias, space.load(&sums)), (self.dscale, space.load(&moments) * space.load(&inv_variance))];
        for (id, term) in terms.into_iter().filter_map(|(id, term)| Some((id?, term))) {
            space.store(&groups.parameter(node, id), term.sum());
        }
        if self.dbias.or(self.dscale).is_some() {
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
