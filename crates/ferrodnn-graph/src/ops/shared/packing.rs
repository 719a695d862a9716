//! Packed queries: `[1, H, T, D]`, with the sequences end to end along `T`. The results are packed alike.
//!
//! They become a batch of views into the same rows, so devices need not know of them.

use ferrodnn_ir::{Attention, AttentionPass, Placement, Primitive, Scan, Sequence, Space, View};

use super::attention::push;
use crate::DataType;
use crate::lower::Lowering;

const ROW: usize = 2;

/// Appends a forward pass whose sequences have equally many queries.
pub fn push_even(node: &mut Lowering, mut attention: Attention, sequences: usize) {
    let split = |Sequence { view, .. }: &mut Sequence| {
        let rows = view.dims[ROW] / sequences;
        (view.dims[0], view.strides[0], view.dims[ROW]) = (sequences, rows * view.strides[ROW], rows);
    };
    split(&mut attention.q);
    results(&mut attention.pass).for_each(|(result, _)| split(result));
    push(node, attention);
}

/// Appends a forward pass whose sequences each start where the one before ends.
pub fn push_uneven(node: &mut Lowering, mut attention: Attention) {
    let (lengths, _) = attention.lengths.as_mut().expect("a page table needs lengths");
    let rows = Rows::new(node, lengths, attention.q.view.dims[ROW]);
    *lengths = rows.counts.clone();
    attention.q = rows.split(node, &attention.q.view);

    // Attention leaves out the rows after the last sequence, so a map fills them in.
    let mut maps = Vec::new();
    for (result, empty) in results(&mut attention.pass) {
        let target = &result.view;
        let partial = node.temporary_like("packed", target.data_type, &target.dims, target);
        let space = Space::new(&target.dims);
        let is_written = space.coordinate(ROW).lt(space.load(&rows.total));
        space.store(target, is_written.select(space.load(&partial), empty));
        maps.push(space);
        *result = rows.split(node, &partial);
    }
    push(node, attention);
    maps.into_iter().for_each(|space| node.program.push_loop(space));
}

/// Each result, with its value for a query that sees nothing.
fn results(pass: &mut AttentionPass) -> impl Iterator<Item = (&mut Sequence, f64)> {
    let AttentionPass::Forward { o, stats, max, sum_exp } = pass else {
        unreachable!("only the forward pass is paged")
    };
    let all = [Some(o), stats.as_mut(), max.as_mut(), sum_exp.as_mut()];
    all.into_iter().zip([0.0, f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0]).filter_map(|(own, empty)| Some((own?, empty)))
}

/// The rows of each sequence. Whatever the lengths are, no two share a row, and none goes past the last.
struct Rows {
    firsts: View,
    counts: View,
    /// The sum of the lengths.
    total: View,
}

impl Rows {
    fn new(node: &mut Lowering, lengths: &View, most: usize) -> Self {
        let dims = &lengths.dims;
        let [wanted, ends, firsts, counts] = ["lengths", "ends", "firsts", "counts"]
            .map(|name| node.program.temporary(name, DataType::Int64, dims, &[1]));
        let space = Space::new(dims);
        space.store(&wanted, space.load(lengths).max(0).min(space.size(most)));
        node.program.push_loop(space);
        node.program.push(Primitive::Scan(Scan { input: wanted.clone(), output: ends.clone() }));

        let space = Space::new(dims);
        let end = space.load(&ends);
        let [first, end] = [end - space.load(&wanted), end].map(|row| row.min(space.size(most)));
        space.store(&firsts, first);
        space.store(&counts, end - first);
        node.program.push_loop(space);
        Self { firsts, counts, total: ends.sliced(0, dims[0] - 1, 1, 1) }
    }

    /// A packed tensor as a ragged batch.
    fn split(&self, node: &mut Lowering, packed: &View) -> Sequence {
        let dims = &self.firsts.dims;
        let (space, starts) = (Space::new(dims), node.program.temporary("starts", DataType::Int64, dims, &[1]));
        space.store(&starts, space.load(&self.firsts) * space.size(packed.strides[ROW]));
        node.program.push_loop(space);
        let view = packed.with_axes([(dims[0], 0)].into_iter().chain(packed.axes().skip(1)));
        Sequence { view, placement: Placement::Ragged(starts) }
    }
}
