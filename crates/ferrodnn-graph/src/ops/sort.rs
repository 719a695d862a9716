use super::Operation;
use super::shared::ordering::{push_sort, sample_keys};
use super::shared::{typed, typed_like};
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides, axis_among};
use crate::widening::Promotion;
use crate::{DataType, Graph, Result, Sampler, TensorId};

operation! {
    /// Sorts along an axis. Equal elements keep their order, and NaN is greater than any number.
    ///
    /// This operation is ferrodnn's own.
    pub fn sort(x: TensorId, axis: i64) -> Sort {
        /// The input.
        Input x: TensorId = (),
        /// The sorted elements, laid out as `x`.
        Output values: TensorId = (),
        /// Where each came from, as `int64` or `int32`; laid out like `x`.
        Output indices: TensorId = (),
        /// The axis that is sorted.
        Attribute axis: i64 = (),
        /// Whether the greatest comes first.
        Attribute descending: bool = (),
    }

    stored as "ferrodnn.sort"
}

impl Operation for Sort {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.values, self.x);
        typed(graph, &mut self.indices, DataType::Int64);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.x);
        axis_among(self.axis, dims.len())?;
        node.expect_indices(self.indices)?;
        node.output(self.values, &dims, Strides::Of(self.x))?;
        node.output(self.indices, &dims, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let axis = axis_among(self.axis, node.view(self.x).dims.len())?;
        push_sort(node, self.x, (axis, self.descending), (self.indices, Some(self.values)));
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = sample_keys(draw);
        let (axis, descending) = (draw.axis(dims.len()), draw.chance(0.5));
        draw.add(sort(x, axis as i64).descending(descending));
    }
}
