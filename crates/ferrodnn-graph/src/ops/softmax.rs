use std::f64::consts::LOG2_E;

use ferrodnn_ir::{Kind, Reduction, Space};

use super::Operation;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Result, Sampler, TensorId};

operation! {
    /// `s = eᵖ / Σ eᵖ` along the last axis. A row that is all −∞ gives NaN, as in PyTorch.
    pub fn softmax(p: TensorId) -> Softmax {
        /// The input.
        Input p: TensorId = (),
        /// The result, laid out as `p`.
        Output s: TensorId = (),
        /// `ln Σ eᵖ`, with 1 on the last axis.
        Output stats: Option<TensorId> = (),
        /// Whether that logarithm is to base 2.
        Attribute stats_use_log2: bool = (),
    }

    stored as {
        custom_op: "ferrodnn.softmax",
        json_type: SoftmaxAttributes,
        json: Json::NESTED.with_nulls(),
    }
}

impl Operation for Softmax {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.dims(self.p);
        node.output(self.s, &dims, Strides::Of(self.p))?;
        node.output(self.stats, &[&dims[..dims.len() - 1], &[1]].concat(), Strides::Like(self.p))
    }

    fn promotion(&self) -> Promotion {
        Promotion { statistics: Vec::from_iter(self.stats), ..Promotion::default() }
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let dims = node.view(self.p).dims;
        let space = Space::reducing(&dims, [dims.len() - 1]);
        let p = node.load(&space, self.p).cast(Kind::Float);
        let greatest = p.reduce(Reduction::Max);
        let power = (p - greatest).exp();
        node.store(&space, self.s, power * (1.0 / power.sum()));
        let stats = greatest.abs().eq(f64::INFINITY).select(greatest, greatest + power.sum().log());
        node.store(&space, self.stats, if self.stats_use_log2 { stats * LOG2_E } else { stats });
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let ((p, _), stats, uses_log2) = (draw.subject(1..=4), draw.maybe(|_| TensorId::NEW), draw.chance(0.3));
        draw.add(softmax(p).stats(stats).stats_use_log2(uses_log2));
    }
}
