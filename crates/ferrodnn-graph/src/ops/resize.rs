use ferrodnn_ir::{DataType, Kind, Space, View};

use super::shared::indexing::{Indexed, surrounded};
use super::shared::interpolation::{FIRST_SPATIAL, Interpolation};
use super::{Operation, ResizeMode};
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Resamples images to another size, as PyTorch's `interpolate` does without antialiasing.
    ///
    /// This operation is ferrodnn's own.
    pub fn resize(x: TensorId) -> Resize {
        /// `[N, C, spatial..]`, with one to three spatial axes.
        Input x: TensorId = (),
        /// A scalar for each spatial axis, or none: PyTorch's `scale_factor`, which takes the place of the ratio of the sizes.
        Input scales: Vec<TensorId> = (),
        /// The result, laid out like `x`. Its dims must be given.
        Output y: TensorId = (),
        /// How an output is made from the inputs.
        Attribute mode: ResizeMode = (),
        /// Whether the centres of the corner elements stay where they are. The scales then have no effect.
        Attribute align_corners: bool = (),
    }

    stored as "ferrodnn.resize"
}

impl Operation for Resize {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.output(self.y, &self.interpolation().infer(node, self.x, self.y)?, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(self.mode.taps() == 1).ignoring(self.scales.iter().copied().map(Some))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (x, y) = (node.view(self.x), node.view(self.y));
        let real = node.program.precision([&x, &y].into_iter().filter(|view| view.data_type.is_float())).data_type();
        let axes = Vec::from_iter(FIRST_SPATIAL..y.dims.len());
        if self.mode.taps() == 1 {
            let (source, space) = (Indexed::new(&x, &axes), Space::new(&y.dims));
            let offsets = axes.iter().map(|&axis| space.load(&self.tables(node, &x, axis, real)[0].0));
            let offset = offsets.reduce(|sum, offset| sum + offset).expect("there is a spatial axis");
            space.store(&y, source.at(&space, offset));
            node.program.push_loop(space);
            return Ok(());
        }
        // One axis at a time takes the sum of their taps, and not the product.
        let mut image = x;
        for &axis in axes.iter().rev() {
            let dims = [&image.dims[..axis], &y.dims[axis..]].concat();
            let next = if axis == FIRST_SPATIAL { y.clone() } else { node.temporary_like("resized", real, &dims, &y) };
            let (source, space) = (Indexed::new(&image, &[axis]), Space::new(&dims));
            let terms = self.tables(node, &image, axis, real).into_iter().map(|(offsets, weights)| {
                let element = source.at(&space, space.load(&offsets));
                weights.map_or(element, |weights| element * space.load(&weights))
            });
            space.store(&next, terms.reduce(|sum, term| sum + term).expect("there is a tap"));
            node.program.push_loop(space);
            image = next;
        }
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(3..=5);
        let (mode, align_corners, scales, resized) = Interpolation::sample(draw, &dims);
        let y = draw.result(&resized);
        draw.add(resize(x).y(y).mode(mode).align_corners(align_corners).scales(scales));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        self.interpolation().domains()
    }
}

impl Resize {
    fn interpolation(&self) -> Interpolation<'_> {
        Interpolation { mode: self.mode, align_corners: self.align_corners, scales: &self.scales }
    }

    /// For each tap along an axis, every output's offset into the image, and its weight.
    fn tables(&self, node: &mut Lowering, image: &View, axis: usize, real: DataType) -> Vec<(View, Option<View>)> {
        let outputs = node.view(self.y).dims[axis];
        let space = Space::new(&[outputs]);
        let map = self.interpolation().along(node, &space, axis, [image.dims[axis], outputs], real);
        let mut table = |name, data_type, value| {
            let table = node.program.temporary(name, data_type, &[outputs], &[1]);
            space.store(&table, value);
            surrounded(&table, axis, image.dims.len() - 1 - axis)
        };
        let taps = map.taps(space.coordinate(0).cast(Kind::Float)).into_iter().map(|(input, weight)| {
            let offsets = table("offsets", DataType::Int64, input.cast(Kind::Int) * space.size(image.strides[axis]));
            (offsets, weight.map(|weight| table("weights", real, weight)))
        });
        let tables = taps.collect();
        node.program.push_loop(space);
        tables
    }
}
