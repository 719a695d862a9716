use super::Operation;
use super::shared::rotation::Rotation;
use crate::lower::Lowering;
use crate::shape::Shapes;
use crate::{Result, Sampler, TensorId};

operation! {
    /// The gradient of `rope` with respect to its input. This operation is ferrodnn's own.
    pub fn rope_backward(dy: TensorId, freqs: TensorId) -> RopeBackward {
        /// The gradient of the result.
        Input dy: TensorId = (),
        /// The angles `f`, as `float` or `double`. The last dim is the rotated width, and the others are those of `dy`, or 1.
        Input freqs: TensorId = (),
        /// The gradient of the input, laid out as `dy`.
        Output dx: TensorId = (),
        /// A factor for every element; 1 if absent.
        Attribute output_scale: Option<f32> = (),
        /// The even number of elements in a row that are rotated; 0 for all.
        Attribute rope_dim: i64 = (),
        /// The first of them. If absent, they are the last of the row.
        Attribute rope_offset_ext: Option<i64> = (),
    }

    stored as "ferrodnn.rope_backward"
}

impl Operation for RopeBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        self.rotation().infer(node)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.rotation().lower(node, true)
    }

    fn sample(draw: &mut Sampler) {
        let Rotation { x, freqs, y, output_scale, rope_dim, rope_offset_ext } = Rotation::sample(draw);
        draw.add(Self { dy: x, freqs, dx: y, output_scale, rope_dim, rope_offset_ext });
    }
}

impl RopeBackward {
    fn rotation(&self) -> Rotation {
        let Self { dy: x, freqs, dx: y, output_scale, rope_dim, rope_offset_ext } = *self;
        Rotation { x, freqs, y, output_scale, rope_dim, rope_offset_ext }
    }
}
