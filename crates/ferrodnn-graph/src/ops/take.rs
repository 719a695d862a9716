use ferrodnn_ir::Space;

use super::Operation;
use super::shared::indexing::{Indexed, Selection};
use super::shared::typed_like;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides, axes_among};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Picks elements: `y[p]` is `x[p]` with the coordinate on each of `axes` replaced by its `indices[p]`.
    ///
    /// The indices broadcast against each other and against the other axes of `x`. This is PyTorch's `gather` and, with axes
    /// of size 1, its advanced indexing. An index out of range fails the execution. This operation is ferrodnn's own.
    pub fn take(x: TensorId, indices: impl Into<Vec<TensorId>>, axes: impl Into<Vec<i64>>) -> Take {
        /// The input.
        Input x: TensorId = (),
        /// For each of the axes, integers of 32 or 64 bits with the rank of `x`.
        Input indices: Vec<TensorId> = (),
        /// The result, row-major. On the indexed axes it has the size of the indices.
        Output y: TensorId = (),
        /// The axes of `x` that are indexed.
        Attribute axes: Vec<i64> = (),
        /// Whether a negative index counts from the end.
        Attribute wraps_negative: bool = (),
    }

    stored as "ferrodnn.take"
}

impl Operation for Take {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.output(self.y, &self.selection().infer(node)?, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring(self.indices.iter().copied().map(Some))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let y = node.view(self.y);
        let (x, space) =
            (Indexed::new(&node.view(self.x), &axes_among(&self.axes, y.dims.len())?), Space::new(&y.dims));
        let indices = Vec::from_iter(self.indices.iter().map(|&id| node.load(&space, id)));
        space.store(&y, x.at(&space, x.checked_offset(&space, &indices, self.wraps_negative)));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject_of_any_type(1..=4);
        let ((indices, axes, _), wraps_negative) = (Selection::sample(draw, &dims), draw.chance(0.5));
        draw.add(take(x, indices, axes).wraps_negative(wraps_negative));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        self.selection().domains(graph)
    }
}

impl Take {
    fn selection(&self) -> Selection<'_> {
        Selection { x: self.x, indices: &self.indices, axes: &self.axes, wraps_negative: self.wraps_negative }
    }
}
