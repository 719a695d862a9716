//! The operands of attention's GEMMs.

use ferrodnn_ir::{Attention, DataType, Sequence};

use super::goal::Goal;
use super::sequence::{COLUMN, HEAD};
use crate::target::Target;

/// The tensors that the GEMMs read, in the type that they meet in if Hopper's kernels take them.
#[derive(Clone)]
pub(super) struct AttentionOperands {
    pub q: Sequence,
    pub k: Sequence,
    pub v: Sequence,
    pub d_o: Option<Sequence>,
    pub element: DataType,
    pub is_for_hopper: bool,
}

impl AttentionOperands {
    pub fn new(target: &Target, attention: &Attention, d_o: Option<&Sequence>) -> Self {
        let Attention { q, k, v, .. } = attention.clone();
        let types = [&q, &k, &v].into_iter().chain(d_o).map(|sequence| sequence.view.data_type);
        let element = target.operand_type(types, attention.precision);
        // Probabilities are rounded to the operands' type, which must be no narrower than the results'.
        let mut results = attention.sequences().1.into_iter().filter(|sequence| sequence.view.dims[COLUMN] > 1);
        let is_coarse = q.view.data_type.bits() < 16 && results.any(|sequence| sequence.view.data_type != element);
        let element = if is_coarse { attention.precision.data_type() } else { element };
        Self { q, k, v, d_o: d_o.cloned(), element, is_for_hopper: false }
    }

    pub fn all(&self) -> impl Iterator<Item = &Sequence> {
        [&self.q, &self.k, &self.v].into_iter().chain(&self.d_o)
    }

    /// The columns of `q` and `k`, and those of `v` and `dO`.
    pub fn widths(&self) -> [usize; 2] {
        [&self.q, &self.v].map(|sequence| sequence.view.dims[COLUMN])
    }

    /// How many heads of `q` one head of a sequence serves.
    pub fn group(&self, sequence: &Sequence) -> usize {
        self.q.view.dims[HEAD] / sequence.view.dims[HEAD]
    }

    /// The owned tensors and the streamed ones.
    pub fn sides(&self, goal: Goal) -> [Vec<&Sequence>; 2] {
        let (queries, keys) = ([&self.q].into_iter().chain(&self.d_o).collect(), vec![&self.k, &self.v]);
        if goal.owns_keys() { [keys, queries] } else { [queries, keys] }
    }
}
