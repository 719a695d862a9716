//! Sequences as the fields of a kernel.

use ferrodnn_ir::{Attention, Placement, Sequence};

use crate::body::real_type;
use crate::kernel::{Divisor, FieldValue, KernelBuilder};
use crate::plan::planner::Planner;

/// The axes of a sequence.
pub(super) const HEAD: usize = 1;
pub(super) const ROW: usize = 2;
pub(super) const COLUMN: usize = 3;

impl From<&Sequence> for FieldValue {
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
pub(super) fn is_contiguous(planner: &Planner, Sequence { view, .. }: &Sequence) -> bool {
    view.dims[COLUMN].is_multiple_of(8) && planner.buffers.is_aligned(view, COLUMN, 8)
}

/// Adds a sequence as a field, with a constant that says whether it is contiguous.
pub(super) fn add_sequence(planner: &Planner, kernel: &mut KernelBuilder, name: &str, sequence: &Sequence) {
    kernel
        .field(name, sequence)
        .constant(&format!("{}_CONTIGUOUS", name.to_uppercase()), is_contiguous(planner, sequence));
}

/// A kernel with what even the helpers need.
pub(super) fn new_kernel(template: &'static str, attention: &Attention) -> KernelBuilder {
    let mut kernel = KernelBuilder::new(template);
    kernel.include("attention/sequence").alias("Real", real_type(attention.precision));
    kernel.field("queries", attention.q.view.dims[ROW]).field("width", attention.v.view.dims[COLUMN]);
    kernel.optional("query_counts", attention.lengths.as_ref().map(|(queries, _)| queries));
    kernel
}
