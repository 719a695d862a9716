use super::Operation;
use super::shared::indexing::push_remapping;
use super::shared::typed_like;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Graph, Result, Sampler, Scalar, TensorId, ensure};

operation! {
    /// Moves the elements along each axis. Those that leave at one end come in at the other.
    ///
    /// This operation is ferrodnn's own.
    pub fn roll(x: TensorId, shifts: impl Into<Vec<i64>>) -> Roll {
        /// The input.
        Input x: TensorId = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// For each axis, how far the elements move towards its end. It may be negative, or more than the size.
        Attribute shifts: Vec<i64> = (),
    }

    stored as "ferrodnn.roll"
}

impl Operation for Roll {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.x);
        ensure!(self.shifts.len() == dims.len(), "shifts is {:?}, but x has dims {dims:?}", self.shifts);
        node.output(self.y, &dims, Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let dims = node.view(self.x).dims;
        let axes = Vec::from_iter((0..dims.len()).filter(|&axis| self.shifts[axis] != 0));
        push_remapping(node, [self.x, self.y], &axes, |space, axis, coordinate| {
            // The kernel takes the remainder, so that the program is the same for every size.
            let (shift, size) = (space.constant(Scalar::Int(self.shifts[axis])), space.size(dims[axis]));
            let at = coordinate - (shift - shift / size * size);
            if self.shifts[axis] > 0 { at.lt(0).select(at + size, at) } else { at.lt(size).select(at, at - size) }
        });
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject_of_any_type(1..=4);
        let shifts = Vec::from_iter(dims.iter().map(|_| draw.pick(&[0, 0, 1, -3, 20, -131])));
        draw.add(roll(x, shifts));
    }
}
