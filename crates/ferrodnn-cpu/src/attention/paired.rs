//! The two GEMMs of the forward pass on tile registers, for bfloat16.
//!
//! Queries and keys are paired along their features. A probability would lose too much as one bfloat16, so it becomes a
//! pair that adds up to it, and meets its value twice.

use std::ops::Range;

use ferrodnn_ir::{Attention, DataType, Placement, Sequence};

use super::queries::Queries;
use super::rows::{Lying, Rows};
use super::scores::{KEYS_PER_BLOCK, Scores, TileA};
use crate::evaluator::as_cells;
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::Frame;
use crate::simd::{Cell, CellFormat};
use crate::tile::{Extent, Tile};

pub(super) struct Paired<E: 'static> {
    pub microkernel: Microkernel<E>,
    /// Their cells are pairs of features.
    q: Rows<E>,
    k: Rows<E>,
}

impl<E: Cell> Paired<E> {
    pub fn new(planner: &Planner, attention: &Attention) -> Option<Self> {
        let in_pairs = |Sequence { view, placement }: &Sequence| {
            // Ragged rows start at any element.
            let view = as_cells(view, 3, 2).filter(|_| !matches!(placement, Placement::Ragged(_)))?;
            Some(Rows::new(planner.kernels(), &Sequence { view, placement: placement.clone() }))
        };
        let (q, k) = in_pairs(&attention.q)
            .zip(in_pairs(&attention.k))
            .filter(|_| attention.v.view.data_type == DataType::BFloat16)?;
        Some(Self { microkernel: Microkernel::on_tiles(planner.features(), CellFormat::Pairs)?, q, k })
    }

    /// As [`Scores::begin`].
    pub fn begin(&self, scores: &Scores<E>, frame: Frame, queries: &Queries) {
        self.q.read_tile(
            frame,
            queries,
            scores.width(queries),
            frame.tile(&scores.queries, scores.pitch),
            Lying::OnLanes,
        );
    }

    /// The scores that [`Scores::compute`] gives.
    pub fn compute(
        &self,
        scores: &Scores<E>,
        frame: Frame,
        queries: &Queries,
        keys: &Range<usize>,
        queue: &mut PrefetchQueue,
    ) -> Tile<E> {
        let (tile, _) = scores.products(frame, (self.microkernel, &self.k), queries, keys, queue);
        scores.scale(frame, tile, Extent { rows: keys.len(), cols: scores.width(queries) });
        scores.mask(frame, queries, keys, tile);
        tile
    }

    /// The values of a block with a row for each feature. The weights become the pairs that multiply them.
    pub fn values(
        &self,
        scores: &Scores<E>,
        frame: Frame,
        queries: &Queries,
        keys: &Range<usize>,
        weights: Tile<E>,
    ) -> TileA<E> {
        let (values, features) = (frame.tile(&scores.values, KEYS_PER_BLOCK), scores.v.features());
        scores.v.read(frame, queries.batch, scores.head_of(&scores.v, queries), keys.clone(), values, Lying::OnLanes);
        scores.kernels.join_pairs(values, values, Extent { rows: features, cols: keys.len() });
        scores.kernels.split_into_pairs(weights, Extent { rows: keys.len(), cols: scores.width(queries) });
        TileA::of(values, features, keys.len())
    }
}
