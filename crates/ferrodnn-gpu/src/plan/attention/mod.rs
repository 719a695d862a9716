//! Attention. Every kernel is a sweep: it owns some rows of the scores, and streams the other side past them.

mod backward;
mod forward;
mod hopper;
mod portable;
mod sweep;

use ferrodnn_ir::{Attention, AttentionPass, Placement, Sequence};

use super::Planner;
use crate::kernel::{Divisor, Kernel, Value};

/// The axes of a sequence.
const HEAD: usize = 1;
const ROW: usize = 2;
const COLUMN: usize = 3;

pub(super) fn plan(planner: &mut Planner, attention: &Attention) {
    match attention.pass {
        AttentionPass::Forward { .. } => forward::plan(planner, attention),
        AttentionPass::Backward { .. } => backward::plan(planner, attention),
    }
}

impl From<&Sequence> for Value {
    /// A struct of `attention/sequence.cuh`.
    fn from(Sequence { view, placement }: &Sequence) -> Self {
        match placement {
            Placement::Dense => Self::Struct("Dense", vec![view.into()]),
            Placement::Ragged(starts) => {
                let last_row = view.offset + view.span() - 1 - (view.dims[COLUMN] - 1) * view.strides[COLUMN];
                Self::Struct("Ragged", vec![view.into(), starts.into(), last_row.into()])
            }
            Placement::Paged(table) => {
                let sizes = [Divisor(view.dims[ROW]).into(), table.dims[1].into(), view.dims[0].into()];
                Self::Struct("Paged", [view.into(), table.into()].into_iter().chain(sizes).collect())
            }
        }
    }
}

/// Whether the rows of a sequence can be moved eight elements at a time.
fn is_contiguous(planner: &Planner, Sequence { view, .. }: &Sequence) -> bool {
    view.dims[COLUMN].is_multiple_of(8) && planner.buffers.is_aligned(view, COLUMN, 8)
}

/// Adds a sequence as a field, with a constant that says whether it is contiguous.
fn add_sequence(planner: &Planner, kernel: &mut Kernel, name: &str, sequence: &Sequence) {
    kernel
        .field(name, sequence)
        .constant(&format!("{}_CONTIGUOUS", name.to_uppercase()), is_contiguous(planner, sequence));
}

/// A kernel with what even the helpers need.
fn new_kernel(template: &'static str, attention: &Attention) -> Kernel {
    let mut kernel = Kernel::new(template);
    kernel.include("attention/sequence").alias("Real", crate::body::real_type(attention.precision));
    kernel.field("queries", attention.q.view.dims[ROW]).field("width", attention.v.view.dims[COLUMN]);
    kernel.optional("query_counts", attention.lengths.as_ref().map(|(queries, _)| queries));
    kernel
}
