use super::Operation;
use super::shared::rotation::Rotation;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::Shapes;
use crate::{Graph, Result, Sampler, TensorId};

operation! {
    /// A rotary embedding, which turns each element of one half of a row with its partner in the other.
    ///
    /// For `a = x[i]` and `b = x[j]` half the rotated width later, `y[i] = a · cos f[i] − b · sin f[i]` and
    /// `y[j] = b · cos f[j] + a · sin f[j]`. The rest of the row is copied.
    pub fn rope(x: TensorId, freqs: TensorId) -> Rope {
        /// The input, of rank 2 or more.
        Input x: TensorId = (),
        /// The angles `f`, as `float` or `double`. The last dim is the rotated width, and the others are those of `x`, or 1.
        Input freqs: TensorId = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// A factor for every element; 1 if absent.
        Attribute output_scale: Option<f32> = (),
        /// The even number of elements in a row that are rotated; 0 for all.
        Attribute rope_dim: i64 = (),
        /// The first of them. If absent, they are the last of the row.
        Attribute rope_offset_ext: Option<i64> = (),
    }

    stored as {
        custom_op: "ferrodnn.rope",
        json_type: RopeAttributes,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for Rope {
    fn prepare(&mut self, _: &mut Graph) {
        // hipDNN reads no null in its place.
        self.output_scale.get_or_insert(1.0);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        self.rotation().infer(node)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.rotation().lower(node, false)
    }

    fn sample(draw: &mut Sampler) {
        let Rotation { x, freqs, y, output_scale, rope_dim, rope_offset_ext } = Rotation::sample(draw);
        draw.add(Self { x, freqs, y, output_scale, rope_dim, rope_offset_ext });
    }
}

impl Rope {
    fn rotation(&self) -> Rotation {
        let Self { x, freqs, y, output_scale, rope_dim, rope_offset_ext } = *self;
        Rotation { x, freqs, y, output_scale, rope_dim, rope_offset_ext }
    }
}
