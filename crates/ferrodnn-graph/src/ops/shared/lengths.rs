//! The lengths of attention's sequences, which come as they are or as running totals.

use ferrodnn_ir::{Space, View};

use crate::lower::{Lowering, along};
use crate::shape::Shapes;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId};

/// The sequences of an attention.
#[derive(Clone, Copy)]
pub struct Batch {
    /// `B`, which the dims of packed queries do not show.
    pub sequences: i64,
    /// `Skv`, which the dims of a paged cache do not show.
    pub keys: i64,
    /// Whether a page table gives `B`.
    pub is_paged: bool,
}

impl Batch {
    /// From the dims of the queries and the keys.
    pub fn dense(q: &[i64], k: &[i64]) -> Self {
        Self { sequences: q[0], keys: k[2], is_paged: false }
    }

    /// Checks the dims of `seq_len_q` or `seq_len_kv`.
    pub fn expect_lengths(self, node: &Shapes, id: TensorId) -> Result<()> {
        let (dims, count) = (node.dims(id), self.sequences);
        let fits = dims == [count] || dims == [count, 1, 1, 1] || self.are_totals(&dims);
        let rule = format!("[{count}] or [{count}, 1, 1, 1] for lengths, or [{}] for running totals", count + 1);
        let hint = if count == 1 && !self.is_paged { "; packed queries need a page table" } else { "" };
        node.require(id, fits, format_args!("has dims {dims:?}, but needs {rule}{hint}"))?;
        let doubt = "has 2 elements for a batch of 1, which could be running totals or the lengths of two packed \
                     sequences: give one length, or a batch for each sequence";
        node.require(id, self.is_paged || count > 1 || !self.are_totals(&dims), doubt)
    }

    /// The length of each sequence.
    pub fn lengths(self, node: &mut Lowering, id: TensorId) -> View {
        let (given, count) = (along(node.view(id), 0), self.sequences as usize);
        if !self.are_totals(&node.graph[id].dims) {
            return given;
        }
        let (space, lengths) =
            (Space::new(&[count]), node.program.temporary("lengths", DataType::Int64, &[count], &[1]));
        // Without negative totals, no difference wraps around.
        let [start, end] = [0, 1].map(|first| space.load(&given.sliced(0, first, count, 1)).max(0));
        space.store(&lengths, end - start);
        node.program.push_loop(space);
        lengths
    }

    /// The elements of a port that stand for these lengths.
    pub fn domain(self, graph: &Graph, id: TensorId, lengths: Vec<i64>) -> Domain {
        let totals = || (0..=lengths.len()).map(|count| lengths[..count].iter().sum()).collect();
        Domain::Exactly(if self.are_totals(&graph[id].dims) { totals() } else { lengths })
    }

    /// A port for lengths, in any of its forms.
    pub fn sample_lengths(draw: &mut Sampler, sequences: i64) -> TensorId {
        let forms = [vec![sequences, 1, 1, 1], vec![sequences], vec![sequences + 1]];
        let dims = draw.pick(&forms[..if sequences > 1 { 3 } else { 2 }]);
        draw.typed(&dims, DataType::Int32)
    }

    fn are_totals(self, dims: &[i64]) -> bool {
        dims == [self.sequences + 1]
    }
}
