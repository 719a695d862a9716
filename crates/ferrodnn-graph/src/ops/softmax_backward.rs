use ferrodnn_ir::{Kind, Space};

use super::Operation;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::{Result, Sampler, TensorId};

operation! {
    /// The gradient of `softmax`: `dp = s · (ds − Σ s · ds)` along the last axis. This operation is ferrodnn's own.
    pub fn softmax_backward(ds: TensorId, s: TensorId) -> SoftmaxBackward {
        /// The gradient of the result.
        Input ds: TensorId = (),
        /// The result.
        Input s: TensorId = (),
        /// The gradient of the input, laid out as `s`.
        Output dp: TensorId = (),
    }

    stored as "ferrodnn.softmax_backward"
}

impl Operation for SoftmaxBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.s);
        node.expect(self.ds, &dims)?;
        node.output(self.dp, &dims, Strides::Of(self.s))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let dims = node.view(self.s).dims;
        let space = Space::reducing(&dims, [dims.len() - 1]);
        let [ds, s] = [self.ds, self.s].map(|id| node.load(&space, id).cast(Kind::Float));
        node.store(&space, self.dp, s * (ds - (s * ds).sum()));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (ds, dims) = draw.subject(1..=4);
        let s = draw.input(&dims);
        draw.add(softmax_backward(ds, s));
    }
}
