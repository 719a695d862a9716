//! The gradient of the mask. It has a pass of its own, because the tiles that are summed into one of its elements need
//! not be in one unit of the [other gradients](super::backward).

use ferrodnn_ir::{Attention, Sequence, View};

use super::gradients::Gradients;
use super::queries::QueryTiling;
use super::scores::Scores;
use crate::kernels::{Along, Update};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Broadcast, Extent, Strided, Tile};
use crate::tiling::unflatten;

struct MaskGradient<E: 'static> {
    gradients: Gradients<E>,
    d_mask: View,
    /// Along the batch, the heads and the rows: the pieces that have their own elements, and those that share them.
    kept: [usize; 3],
    summed: [usize; 3],
    /// A row for each key, and then room for their totals either way.
    sums: Region<E>,
    totals: Region<E>,
}

pub(super) fn plan<E: Cell>(planner: &mut Planner, attention: &Attention, forward: [&Sequence; 3], d_mask: &View) {
    let tiling = QueryTiling::of_single_heads(attention, planner.kernels::<E>().lanes());
    let gradients = Gradients::<E>::new(planner, attention, tiling, forward);
    let [kept, summed] = [false, true].map(|repeats| {
        [0, 1, 2].map(|axis| if (d_mask.strides[axis] == 0) == repeats { tiling.counts()[axis] } else { 1 })
    });
    planner.choose_thread_count(gradients.scores.cycles(planner.costs(), gradients.scores.v.features()));
    planner.limit_thread_count(kept.iter().product());
    let (sums, totals) = (
        planner.scratch.local(attention.keys * gradients.scores.pitch),
        planner.scratch.local(attention.keys + gradients.scores.pitch),
    );
    planner.add(MaskGradient { gradients, d_mask: d_mask.clone(), kept, summed, sums, totals });
}

impl<E: Cell> MaskGradient<E> {
    fn job(&self, frame: Frame, own: [usize; 3]) {
        let (scores, view) = (&self.gradients.scores, &self.d_mask);
        let (mut sums, rows) = (frame.tile(&self.sums, scores.pitch), scores.tiling.rows.piece(own[2]));
        let mut extent = Extent { rows: scores.attention.keys, cols: rows.len() };
        frame.clear(&self.sums);
        let queue = &mut scores.prefetch_buffer.open(frame);
        for index in (0..self.summed.iter().product()).map(|number| unflatten(number, self.summed)) {
            let queries = scores.tile(frame, [0, 1, 2].map(|axis| own[axis] + index[axis]));
            self.gradients.begin(frame, &queries);
            for keys in Scores::<E>::blocks(scores.seen(&queries), scores.microkernel) {
                let d_scores = Broadcast::of(self.gradients.compute(frame, &queries, &keys, queue).d_scores);
                scores.kernels.update(
                    sums.from(keys.start, 0),
                    Update::Add,
                    d_scores,
                    Extent::of(&keys, &queries.rows),
                );
            }
        }

        frame.clear(&self.totals);
        let total = |along, state: Tile<E>, terms, extent| {
            scores.kernels.add_sums(terms, extent, along, state.address(0, 0));
            state
        };
        if view.strides[2] == 0 {
            (sums, extent.cols) = (total(Along::Rows, frame.tile(&self.totals, 1), sums, extent), 1);
        }
        if view.strides[3] == 0 {
            let state: Tile<E> = frame.tile(&self.totals, 0).from(0, scores.attention.keys);
            (sums, extent.rows) = (total(Along::Columns, state, sums, extent), 1);
        }
        let first = frame.strided(view, view.position(&[own[0], own[1], rows.start]));
        scores.kernels.store(
            Broadcast::of(sums),
            Strided { row_stride: view.strides[3], col_stride: view.strides[2], ..first },
            extent,
            false,
        );
    }
}

impl<E: Cell> Step for MaskGradient<E> {
    fn method(&self) -> String {
        self.gradients.scores.method()
    }

    fn run(&self, run: &Run) {
        // The jobs divide the mask's elements among them.
        run.for_each(self.kept.iter().product(), |frame, job| self.job(frame, unflatten(job, self.kept)));
    }
}
