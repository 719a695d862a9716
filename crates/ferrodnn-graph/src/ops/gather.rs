use ferrodnn_ir::Space;

use super::Operation;
use super::shared::indexing::{Indexed, surrounded};
use super::shared::typed_like;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides, axis_among};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Picks slices of `x` along an axis, as an embedding does. An index outside the axis fails the execution.
    pub fn gather(x: TensorId, indices: TensorId, axis: i64) -> Gather {
        /// The table.
        Input x: TensorId = (),
        /// Integers of 32 or 64 bits, of any dims. None is negative.
        Input indices: TensorId = (),
        /// The result, row-major. It has the dims of `x`, with those of `indices` in place of the axis.
        Output y: TensorId = (),
        /// The axis of `x` that is indexed.
        Attribute axis: i64 = (),
    }

    stored as {
        custom_op: "ferrodnn.gather",
        json_type: GatherAttributes,
        json: Json::NESTED,
    }
}

impl Operation for Gather {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let mut dims = node.dims(self.x);
        let axis = axis_among(self.axis, dims.len())?;
        node.expect_indices(self.indices)?;
        dims.splice(axis..=axis, node.dims(self.indices));
        node.output(self.y, &dims, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring([Some(self.indices)])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [x, indices, y] = [self.x, self.indices, self.y].map(|id| node.view(id));
        let axis = axis_among(self.axis, x.dims.len())?;
        let mut axes = Vec::from_iter(x.axes());
        axes.splice(axis..axis, vec![(1, 0); indices.dims.len() - 1]);
        let table = Indexed::new(&x.with_axes(axes), &[axis + indices.dims.len() - 1]);
        let space = Space::new(&y.dims);
        let index = space.load(&surrounded(&indices, 0, x.dims.len() - 1 - axis));
        space.store(&y, table.at(&space, table.checked_offset(&space, &[index], false)));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject_of_any_type(1..=3);
        let axis = draw.axis(dims.len());
        let count = draw.size().min(1 + 4000 * dims[axis] / dims.iter().product::<i64>());
        let counts = if draw.chance(0.5) { vec![count] } else { vec![2, count] };
        let indices = draw.indices(&counts);
        draw.add(gather(x, indices, axis as i64));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let dims = &graph[self.x].dims;
        Vec::from_iter(axis_among(self.axis, dims.len()).map(|axis| (self.indices, Domain::indices(dims[axis], false))))
    }
}
