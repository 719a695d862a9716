use ferrodnn_ir::{Kind, Space};

use super::Operation;
use super::shared::classes::Classes;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// The gradient of `cross_entropy`: `dloss · exp(logits − log_sum_exp)`, less `dloss` at each row's target.
    ///
    /// This operation is ferrodnn's own.
    pub fn cross_entropy_backward(dloss: TensorId, logits: TensorId, targets: TensorId, log_sum_exp: TensorId)
        -> CrossEntropyBackward
    {
        /// The gradient of the losses, which broadcasts to the dims of the targets.
        Input dloss: TensorId = (),
        /// `[rows.., classes]`.
        Input logits: TensorId = (),
        /// Integers of 32 or 64 bits, as `[rows..]` or `[rows.., 1]`.
        Input targets: TensorId = (),
        /// What the forward pass gave, with the dims of the targets.
        Input log_sum_exp: TensorId = (),
        /// The gradient of the logits, laid out as they are.
        Output dlogits: TensorId = (),
        /// The target of the rows whose gradient is 0.
        Attribute ignore_index: Option<i64> = (),
    }

    stored as "ferrodnn.cross_entropy_backward"
}

impl Operation for CrossEntropyBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let rows = self.classes().infer(node)?;
        node.expect_broadcast(self.dloss, &rows)?;
        node.expect(self.log_sum_exp, &rows)?;
        node.output(self.dlogits, &node.dims(self.logits), Strides::Of(self.logits))
    }

    fn promotion(&self) -> Promotion {
        Promotion::default().ignoring([Some(self.targets)])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (classes, space) = (self.classes(), Space::new(&node.view(self.logits).dims));
        let [dloss, log_sum_exp] = [self.dloss, self.log_sum_exp].map(|id| space.load(&classes.per_row(node, id)));
        let (x, (is_target, counts)) =
            (node.load(&space, self.logits).cast(Kind::Float), classes.conditions(node, &space));
        let probability = (x - log_sum_exp).exp();
        let gradient = is_target.select(probability - 1.0, probability) * dloss;
        node.store(&space, self.dlogits, counts.select(gradient, 0.0));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (Classes { logits, targets, ignore_index }, rows) = Classes::sample(draw);
        let dloss = if draw.chance(0.3) { draw.input(&[1]) } else { draw.input(&rows) };
        let log_sum_exp = draw.input(&rows);
        draw.add(cross_entropy_backward(dloss, logits, targets, log_sum_exp).ignore_index(ignore_index));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        self.classes().domains(graph)
    }
}

impl CrossEntropyBackward {
    fn classes(&self) -> Classes {
        Classes { logits: self.logits, targets: self.targets, ignore_index: self.ignore_index }
    }
}
