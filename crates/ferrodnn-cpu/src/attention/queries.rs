//! How the queries are cut into tiles.

use std::ops::Range;

use ferrodnn_ir::{Attention, gcd};

use crate::tiling::{Tiling, unflatten};

/// The most queries in a tile.
const LANES_PER_TILE: usize = 64;

/// Some rows of some heads that share their keys and values. Lane `head × rows + row` of a tile is that query.
#[derive(Clone, Debug)]
pub(super) struct Queries {
    pub batch: usize,
    pub heads: Range<usize>,
    pub rows: Range<usize>,
    /// How many queries of the batch count, and how many keys.
    pub counted: usize,
    pub keys: usize,
}

impl Queries {
    pub fn lanes(&self) -> usize {
        self.heads.len() * self.rows.len()
    }

    /// Each head, with its first lane.
    pub fn each_head(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.heads.clone().zip((0..).step_by(self.rows.len()))
    }

    /// Each lane, with its head and row.
    pub fn each_lane(&self) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let rows = self.rows.clone();
        self.each_head()
            .flat_map(move |(head, first)| (first..).zip(rows.clone()).map(move |(lane, row)| (lane, head, row)))
    }

    /// The rows that are among the first `count` of the batch.
    pub fn rows_below(&self, count: usize) -> Range<usize> {
        self.rows.start..self.rows.end.min(count).max(self.rows.start)
    }
}

#[derive(Clone, Copy)]
pub(super) struct QueryTiling {
    pub batch: usize,
    pub heads: Tiling,
    pub rows: Tiling,
}

impl QueryTiling {
    pub fn new(attention: &Attention, lanes: usize) -> Self {
        let apart = Self::of_single_heads(attention, lanes);
        let [k, v] = [&attention.k, &attention.v].map(|shared| apart.heads.len / shared.view.dims[1]);
        let shared_heads =
            (1..=LANES_PER_TILE / apart.rows.size).rfind(|count| gcd(k, v).is_multiple_of(*count)).unwrap_or(1);
        Self { heads: Tiling::new(apart.heads.len, shared_heads), ..apart }
    }

    pub fn of_single_heads(attention: &Attention, lanes: usize) -> Self {
        let dims = &attention.q.view.dims;
        Self { batch: dims[0], heads: Tiling::new(dims[1], 1), rows: Tiling::even(dims[2], LANES_PER_TILE, lanes) }
    }

    /// The most lanes in use.
    pub fn lanes(&self) -> usize {
        self.heads.size * self.rows.size
    }

    pub fn counts(&self) -> [usize; 3] {
        [self.batch, self.heads.count(), self.rows.count()]
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The pieces of the batch, the heads and the rows that make the tile with this number.
    pub fn index(&self, tile: usize) -> [usize; 3] {
        unflatten(tile, self.counts())
    }
}
