use ferrodnn_ir::{DataType, Kind, Space, View, packed_strides};

use super::shared::indexing::{Indexed, surrounded};
use super::shared::interpolation::{FIRST_SPATIAL, Interpolation};
use super::{Operation, ResizeMode};
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId, ensure, limits};

operation! {
    /// The gradient of `resize`. Its sums have the same bits on every run.
    ///
    /// A scale that is given at execution must be one for which PyTorch would choose these sizes. This operation is
    /// ferrodnn's own.
    pub fn resize_backward(dy: TensorId) -> ResizeBackward {
        /// The gradient of the resized images.
        Input dy: TensorId = (),
        /// A scalar for each spatial axis, or none: PyTorch's `scale_factor`, which takes the place of the ratio of the sizes.
        Input scales: Vec<TensorId> = (),
        /// The gradient of the input, laid out like `dy`. Its dims must be given.
        Output dx: TensorId = (),
        /// How an output is made from the inputs.
        Attribute mode: ResizeMode = (),
        /// Whether the centres of the corner elements stay where they are. The scales then have no effect.
        Attribute align_corners: bool = (),
    }

    stored as "ferrodnn.resize_backward"
}

/// The longest window whose terms are written out. A longer one is an axis that is reduced.
const MOST_UNROLLED: usize = 9;

impl Operation for ResizeBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.output(self.dx, &self.interpolation().infer(node, self.dy, self.dx)?, Strides::Like(self.dy))
    }

    fn promotion(&self) -> Promotion {
        Promotion::default().ignoring(self.scales.iter().copied().map(Some))
    }

    /// Along one axis at a time, each input gathers from the window of outputs that were made from it.
    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (mut gradient, dx) = (node.view(self.dy), node.view(self.dx));
        let (real, rank) = (node.program.precision([&gradient, &dx]).data_type(), dx.dims.len());
        for axis in FIRST_SPATIAL..rank {
            let dims = [&dx.dims[..=axis], &gradient.dims[axis + 1..]].concat();
            let next = if axis + 1 == rank { dx.clone() } else { node.temporary_like("gradient", real, &dims, &dx) };
            let (source, window) = (Indexed::new(&gradient, &[axis]), self.window(node, axis));
            let fits = window.saturating_mul(dims.iter().product()) as u64 <= limits::ELEMENTS.cast_unsigned();
            ensure!(fits, Unsupported, "the sums along axis {axis} have more than 2^48 terms");
            let (offsets, weights) = self.tables(node, &gradient, axis, window, real);
            let (unrolled, reduced) = if window <= MOST_UNROLLED { (window, 1) } else { (1, window) };
            let space = Space::reducing(&[&[reduced], &dims[..]].concat(), [0]);
            let terms = (0..unrolled).map(|term| {
                let load = |table: &View| {
                    let spread = [(reduced, table.strides[0])].into_iter().chain(vec![(1, 0); axis]);
                    let part = table.sliced(0, term, 1, 1).with_axes(spread.chain([(dims[axis], table.strides[1])]));
                    space.load(&surrounded(&part, 0, rank - 1 - axis))
                };
                let element = source.at(&space, load(&offsets));
                weights.as_ref().map_or(element, |weights| element * load(weights))
            });
            space.store(&next, terms.reduce(|sum, term| sum + term).expect("a window is not empty").sum());
            node.program.push_loop(space);
            gradient = next;
        }
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (_, dims) = draw.fresh_subject(3..=5);
        let (mode, align_corners, scales, resized) = Interpolation::sample(draw, &dims);
        let (dy, dx) = (draw.input(&resized), draw.result(&dims));
        draw.add(resize_backward(dy).dx(dx).mode(mode).align_corners(align_corners).scales(scales));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        self.interpolation().domains()
    }
}

impl ResizeBackward {
    fn interpolation(&self) -> Interpolation<'_> {
        Interpolation { mode: self.mode, align_corners: self.align_corners, scales: &self.scales }
    }

    /// The most outputs along an axis that are made from one input, with one to spare for rounding.
    fn window(&self, node: &Lowering, axis: usize) -> usize {
        let [inputs, outputs] = [self.dx, self.dy].map(|id| node.graph[id].dims[axis] as f64);
        let scale = self.scales.get(axis - FIRST_SPATIAL).map(|&id| &node.graph[id]);
        let (ratio, overhang) = match scale.map(|scale| scale.value.filter(|_| !scale.is_runtime_scalar)) {
            _ if self.align_corners => ((outputs - 1.0) / (inputs - 1.0), 0.0),
            // The last input gets the outputs that too small a scale puts past the end.
            Some(Some(scale)) => (scale.as_f64().max(outputs / inputs), (outputs - inputs * scale.as_f64()).max(0.0)),
            Some(None) => ((outputs + 1.0) / inputs, 0.0),
            None => (outputs / inputs, 0.0),
        };
        ((self.mode.taps() as f64 * ratio + overhang).ceil() + 1.0).min(outputs) as usize
    }

    /// `[window, inputs]`: the offsets into the gradient of each input's outputs, and their weights.
    fn tables(
        &self,
        node: &mut Lowering,
        gradient: &View,
        axis: usize,
        window: usize,
        real: DataType,
    ) -> (View, Option<View>) {
        let (dims, outputs) = ([window, node.view(self.dx).dims[axis]], gradient.dims[axis]);
        let (source, space) = (Indexed::new(gradient, &[axis]), Space::new(&dims));
        let map = self.interpolation().along(node, &space, axis, [dims[1], outputs], real);
        let input = space.coordinate(1).cast(Kind::Float);
        let is_read_by = |output| {
            let taps = map.taps(output);
            taps[0].0.le(input) & taps[taps.len() - 1].0.ge(input) & output.lt(space.size(outputs))
        };
        let first = map.first_reader(input);
        let output = first + space.coordinate(0);
        let offset = is_read_by(output).select(source.offset(&space, [output.cast(Kind::Int)]), -1);
        // A window that is too short fails the run, and drops no terms in silence.
        let offset = is_read_by(first + space.size(window)).select(space.size(source.reach()), offset);
        let weights = map.taps(output).into_iter().filter_map(|(tap, weight)| Some(tap.eq(input).select(weight?, 0.0)));

        let mut table = |name, data_type, value| {
            let table = node.program.temporary(name, data_type, &dims, &packed_strides(&dims));
            space.store(&table, value);
            table
        };
        let weights = weights.reduce(|sum, weight| sum + weight).map(|weight| table("weights", real, weight));
        let offsets = table("offsets", DataType::Int64, offset);
        node.program.push_loop(space);
        (offsets, weights)
    }
}
