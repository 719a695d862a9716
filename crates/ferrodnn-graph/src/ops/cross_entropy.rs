use ferrodnn_ir::{Kind, Reduction, Space};

use super::Operation;
use super::shared::classes::Classes;
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Each row's loss `ln Σ exp(logits) − logits[target]`, with the classes along the last axis.
    ///
    /// A target that is neither a class nor ignored fails the execution. This operation is ferrodnn's own.
    pub fn cross_entropy(logits: TensorId, targets: TensorId) -> CrossEntropy {
        /// `[rows.., classes]`.
        Input logits: TensorId = (),
        /// Integers of 32 or 64 bits, as `[rows..]` or `[rows.., 1]`.
        Input targets: TensorId = (),
        /// The losses, row-major with the dims of the targets.
        Output loss: TensorId = (),
        /// `ln Σ exp(logits)` in the same dims, which the gradient needs.
        Output log_sum_exp: Option<TensorId> = (),
        /// The target of the rows whose loss is 0.
        Attribute ignore_index: Option<i64> = (),
    }

    stored as "ferrodnn.cross_entropy"
}

impl Operation for CrossEntropy {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let rows = self.classes().infer(node)?;
        node.output(self.loss, &rows, Strides::Packed)?;
        node.output(self.log_sum_exp, &rows, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion {
            statistics: Vec::from_iter(self.log_sum_exp),
            ..Promotion::default().ignoring([Some(self.targets)])
        }
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (classes, dims) = (self.classes(), node.view(self.logits).dims);
        let space = Space::reducing(&dims, [dims.len() - 1]);
        let (x, (is_target, counts)) =
            (node.load(&space, self.logits).cast(Kind::Float), classes.conditions(node, &space));
        // A sum picks the target's logit, and not a gather, so that the logits need never be stored.
        let (greatest, picked) = (x.reduce(Reduction::Max), is_target.select(x, 0.0).sum());
        let excess = (x - greatest).exp().sum().log();
        space.store(&classes.per_row(node, self.loss), counts.select(greatest - picked + excess, 0.0));
        self.log_sum_exp.into_iter().for_each(|id| space.store(&classes.per_row(node, id), greatest + excess));
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (Classes { logits, targets, ignore_index }, _) = Classes::sample(draw);
        let log_sum_exp = draw.maybe(|_| TensorId::NEW);
        draw.add(cross_entropy(logits, targets).ignore_index(ignore_index).log_sum_exp(log_sum_exp));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        self.classes().domains(graph)
    }
}

impl CrossEntropy {
    fn classes(&self) -> Classes {
        Classes { logits: self.logits, targets: self.targets, ignore_index: self.ignore_index }
    }
}
