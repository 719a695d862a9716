use ferrodnn_ir::{Kind, Space};

use super::Operation;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Result, Sampler, TensorId};

operation! {
    /// Converts to the type of `y` as Rust's `as` does, and PyTorch wherever it defines the result.
    ///
    /// A float that becomes an integer is truncated and saturates, with 0 for NaN. An integer wraps around. The pointwise
    /// `identity` rounds and saturates instead. This operation is ferrodnn's own.
    pub fn cast(x: TensorId) -> Cast {
        /// The input.
        Input x: TensorId = (),
        /// The result, laid out like `x`.
        Output y: TensorId = (),
    }

    stored as "ferrodnn.cast"
}

impl Operation for Cast {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let y = node.view(self.y);
        let space = Space::new(&y.dims);
        let x = node.load(&space, self.x).as_stored();
        let result = match (x.kind(), Kind::of(y.data_type)) {
            (Kind::Float, Kind::Int) => x.trunc(),
            (Kind::Int, Kind::Int) => x.wrapped(y.data_type),
            _ => x.rounded(y.data_type),
        };
        space.store(&y, result);
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        use DataType::*;
        let (x, dims) = draw.fresh_subject(1..=5);
        let y = draw.result(&dims);
        if draw.chance(0.5) {
            let [from, to] = [[Int64, Int32, Uint8, Float], [Int32, Int8, Uint8, Int64]].map(|types| draw.pick(&types));
            draw.retype(x, from);
            draw.retype(y, to);
        }
        draw.add(cast(x).y(y));
    }
}
