use ferrodnn_ir::{Kind, Reduction, Space};

use super::Operation;
use super::shared::ordering::sample_keys;
use super::shared::typed;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides, axis_among};
use crate::{DataType, Graph, Result, Sampler, TensorId};

operation! {
    /// The position of the greatest or the least element along an axis. A NaN wins either way, and the first of equals.
    ///
    /// This operation is ferrodnn's own.
    pub fn argmax(x: TensorId, axis: i64) -> Argmax {
        /// The input.
        Input x: TensorId = (),
        /// The positions, as `int64` or `int32`. They are laid out like `x`, with size 1 on the axis.
        Output indices: TensorId = (),
        /// The axis that is searched.
        Attribute axis: i64 = (),
        /// Whether the greatest is wanted; true if absent.
        Attribute largest: Option<bool> = (),
    }

    stored as "ferrodnn.argmax"
}

impl Operation for Argmax {
    fn prepare(&mut self, graph: &mut Graph) {
        typed(graph, &mut self.indices, DataType::Int64);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let mut dims = node.dims(self.x);
        let axis = axis_among(self.axis, dims.len())?;
        dims[axis] = 1;
        node.expect_indices(self.indices)?;
        node.output(self.indices, &dims, Strides::Like(self.x))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let dims = node.view(self.x).dims;
        let axis = axis_among(self.axis, dims.len())?;
        let space = Space::reducing(&dims, [axis]);
        let x = node.load(&space, self.x).as_stored();
        let is_best = x.eq(x.reduce(if self.largest == Some(false) { Reduction::Min } else { Reduction::Max }));
        let wins = if x.kind() == Kind::Float { is_best | x.ne(x) } else { is_best };
        let position = wins.select(space.coordinate(axis), space.size(dims[axis] - 1));
        node.store(&space, self.indices, position.reduce(Reduction::Min));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = sample_keys(draw);
        let (axis, largest) = (draw.axis(dims.len()), draw.pick(&[None, Some(true), Some(false)]));
        draw.add(argmax(x, axis as i64).largest(largest));
    }
}
