use super::Operation;
use super::shared::indexing::push_remapping;
use super::shared::typed_like;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides, axes_among};
use crate::widening::Promotion;
use crate::{Graph, Result, Sampler, TensorId};

operation! {
    /// Reverses the order of the elements along some axes. This operation is ferrodnn's own.
    pub fn flip(x: TensorId, axes: impl Into<Vec<i64>>) -> Flip {
        /// The input.
        Input x: TensorId = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// The axes that are reversed.
        Attribute axes: Vec<i64> = (),
    }

    stored as "ferrodnn.flip"
}

impl Operation for Flip {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.x);
        axes_among(&self.axes, dims.len())?;
        node.output(self.y, &dims, Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let dims = node.view(self.x).dims;
        let axes = axes_among(&self.axes, dims.len())?;
        push_remapping(node, [self.x, self.y], &axes, |space, axis, coordinate| {
            space.size(dims[axis] - 1) - coordinate
        });
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject_of_any_type(1..=4);
        let (order, count) = (draw.permutation(dims.len()), 1 + draw.axis(dims.len()));
        draw.add(flip(x, Vec::from_iter(order[..count].iter().map(|&axis| axis as i64))));
    }
}
