//! The gradients of a tile's scores, from which all the others follow.

use std::ops::Range;

use ferrodnn_ir::{Attention, Sequence};

use super::queries::{Queries, QueryTiling};
use super::rows::{Lying, Rows};
use super::scores::{KEYS_PER_BLOCK, Scores, TileA};
use crate::kernels::{Along, ScoreGradients, Update};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Broadcast, Extent, Tile};

/// What is known of a block of keys, with a row for each.
pub(super) struct KeyBlock<E> {
    pub keys: TileA<E>,
    /// After dropout.
    pub probabilities: Tile<E>,
    pub d_scores: Tile<E>,
}

pub(super) struct Gradients<E: 'static> {
    pub scores: Scores<E>,
    o: Rows<E>,
    pub d_o: Rows<E>,
    stats: Rows<E>,
    /// The outputs and their gradients, on the lanes.
    outputs: [Region<E>; 2],
    state: Region<E>,
    d_scores: Region<E>,
}

impl<E: Cell> Gradients<E> {
    /// `forward` is the outputs, their gradients and the statistics.
    pub fn new(planner: &mut Planner, attention: &Attention, tiling: QueryTiling, forward: [&Sequence; 3]) -> Self {
        let scores = Scores::new(planner, attention, tiling);
        let [o, d_o, stats] = forward.map(|sequence| Rows::new(scores.kernels, sequence));
        let [outputs, d_outputs, state, d_scores] =
            [o.features(), o.features(), 2, KEYS_PER_BLOCK].map(|rows| planner.scratch.local(rows * scores.pitch));
        Self { scores, o, d_o, stats, outputs: [outputs, d_outputs], state, d_scores }
    }

    /// Readies a tile for [`compute`](Self::compute).
    pub fn begin(&self, frame: Frame, queries: &Queries) {
        let Scores { kernels, pitch, .. } = self.scores;
        let ([o, d_o], state) =
            (self.outputs.each_ref().map(|region| frame.tile(region, pitch)), frame.tile(&self.state, pitch));
        let extent = Extent { rows: self.o.features(), cols: self.scores.width(queries) };
        let deltas = state.address(1, 0);
        self.scores.begin(frame, queries);
        for (rows, to) in [(&self.o, o), (&self.d_o, d_o), (&self.stats, state)] {
            rows.read_tile(frame, queries, extent.cols, to, Lying::OnLanes);
        }
        deltas.clear(extent.cols);
        kernels.update(o, Update::Mul, Broadcast::of(d_o), extent);
        kernels.add_sums(o, extent, Along::Columns, deltas);
    }

    pub fn compute(
        &self,
        frame: Frame,
        queries: &Queries,
        keys: &Range<usize>,
        queue: &mut PrefetchQueue,
    ) -> KeyBlock<E> {
        let Scores { kernels, pitch, .. } = self.scores;
        let [d_o, state, gradients] =
            [&self.outputs[1], &self.state, &self.d_scores].map(|region| frame.tile(region, pitch));
        let (cols, extent) = (self.scores.width(queries), Extent { rows: keys.len(), cols: queries.lanes() });
        let (scores, block) = self.scores.compute(frame, queries, keys, queue);
        self.scores.multiply(frame, self.scores.values(frame, queries, keys), d_o, gradients, (cols, false), queue);
        let factors = self.scores.dropout(frame, queries, keys);
        let drop_out =
            |tile| factors.into_iter().for_each(|factors| kernels.update(tile, Update::Mul, factors, extent));
        drop_out(gradients);
        kernels.differentiate_scores(&ScoreGradients {
            scores,
            gradients,
            keys: keys.len(),
            vectors: cols / kernels.lanes(),
            state,
        });
        drop_out(scores);
        KeyBlock { keys: block, probabilities: scores, d_scores: gradients }
    }
}
