//! Logits with a class for each row, as the cross-entropy and its gradient take them.

use ferrodnn_ir::{Expr, Space, View};

use super::indexing::surrounded;
use crate::lower::Lowering;
use crate::shape::Shapes;
use crate::{Domain, Graph, Result, Sampler, TensorId};

pub struct Classes {
    pub logits: TensorId,
    pub targets: TensorId,
    pub ignore_index: Option<i64>,
}

impl Classes {
    /// Checks the targets, and gives their dims.
    pub fn infer(&self, node: &Shapes) -> Result<Vec<i64>> {
        let (mut rows, own) = (node.dims(self.logits), node.dims(self.targets));
        rows.pop();
        rows.extend((own.len() > rows.len()).then_some(1));
        node.expect(self.targets, &rows)?;
        node.expect_indices(self.targets)?;
        Ok(rows)
    }

    /// A tensor that broadcasts to the targets, as one that does to the logits.
    pub fn per_row(&self, node: &Lowering, id: TensorId) -> View {
        let [logits, targets] = [self.logits, self.targets].map(|id| node.graph[id].dims.len());
        surrounded(&node.view(id), 0, logits - targets)
    }

    /// Whether each point is its row's target, and whether that row counts. The latter fails the run for a bad target.
    pub fn conditions<'s>(&self, node: &Lowering, space: &'s Space) -> (Expr<'s>, Expr<'s>) {
        let (targets, dims) = (self.per_row(node, self.targets), node.view(self.logits).dims);
        let (target, classes) = (space.load(&targets), space.size(dims[dims.len() - 1]));
        let is_class = target.ge(0) & target.lt(classes);
        let checked =
            space.load_checked(&targets, self.ignore_index.map_or(is_class, |index| is_class | target.eq(index)));
        // The bounds let a device compare narrow integers.
        let is_target = target.max(-1).min(classes).eq(space.coordinate(dims.len() - 1));
        (is_target, checked.ne(self.ignore_index.unwrap_or(-1)))
    }

    pub fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let classes = graph[self.logits].dims.last().copied().unwrap_or(1);
        let target = |row: i64| self.ignore_index.filter(|_| row % 4 == 1).unwrap_or(row * 13 % classes);
        vec![(self.targets, Domain::Exactly((0..61).map(target).collect()))]
    }

    /// Random ones, and the dims of their targets.
    pub fn sample(draw: &mut Sampler) -> (Self, Vec<i64>) {
        let (logits, mut rows) = draw.subject(2..=3);
        rows.pop();
        rows.extend(draw.maybe(|_| 1));
        (Self { logits, targets: draw.indices(&rows), ignore_index: draw.pick(&[None, Some(-100), Some(1)]) }, rows)
    }
}
