use ferrodnn_ir::{Kind, Space};

use super::Operation;
use crate::lower::{Lowering, wrapping};
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Result, Sampler, Tensor, TensorId};

operation! {
    /// Evenly spaced numbers: `y[i] = start + i · step`. Into an integer type, floats are truncated.
    ///
    /// This operation is ferrodnn's own.
    pub fn arange(start: TensorId, step: TensorId) -> Arange {
        /// A scalar.
        Input start: TensorId = (),
        /// A scalar.
        Input step: TensorId = (),
        /// The result. Its one dim must be given.
        Output y: TensorId = (),
    }

    stored as "ferrodnn.arange"
}

impl Operation for Arange {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.expect_scalar(self.start)?;
        node.expect_scalar(self.step)?;
        node.given(self.y)?;
        node.output(self.y, &node.exactly::<1>(self.y)?, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let y = node.view(self.y);
        let space = Space::new(&y.dims);
        let value = node.load(&space, self.start) + space.coordinate(0) * node.load(&space, self.step);
        let is_truncated = value.kind() == Kind::Float && !y.data_type.is_float();
        space.store(&y, if is_truncated { value.trunc() } else { wrapping(value, y.data_type) });
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let count = draw.size();
        let y = draw.result(&[count]);
        let [start, step] = if draw.chance(0.5) {
            [-1.5, 0.03125].map(|value| draw.scalar(value))
        } else {
            draw.retype(y, DataType::Int64);
            [1 << 60, -3].map(|value| draw.graph.tensor(Tensor::integer(value)))
        };
        draw.add(arange(start, step).y(y));
    }
}
