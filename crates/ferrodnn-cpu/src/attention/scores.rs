//! The scores of a tile of queries, with everything that masks, biases and drops them.

use std::ops::Range;

use ferrodnn_ir::{Attention, Dropout, Number, ScoreDraws, View};

use super::queries::{Queries, QueryTiling};
use super::rows::{Lying, Rows};
use crate::kernels::{Kernels, Microkernel, Panels, Update};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::processor::Costs;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Address, Broadcast, Extent, Strided, Tile};
use crate::tiling::{Tiling, chunks};

/// The most keys in a block.
pub(super) const KEYS_PER_BLOCK: usize = 96;

/// The A of a GEMM, whose cells are read one at a time.
#[derive(Clone, Copy)]
pub(super) struct TileA<E> {
    start: Address<E>,
    row_step: usize,
    k_step: usize,
    rows: usize,
    k: usize,
}

impl<E> TileA<E> {
    pub fn of(tile: Tile<E>, rows: usize, k: usize) -> Self {
        Self { start: tile.address(0, 0), row_step: tile.pitch, k_step: 1, rows, k }
    }

    pub fn transposed(self) -> Self {
        Self { start: self.start, row_step: self.k_step, k_step: self.row_step, rows: self.k, k: self.rows }
    }
}

pub(super) struct Scores<E: 'static> {
    pub attention: Attention,
    pub tiling: QueryTiling,
    pub kernels: &'static dyn Kernels<E>,
    pub microkernel: Microkernel<E>,
    /// The pitch of every tile that has queries on its lanes.
    pub pitch: usize,
    pub q: Rows<E>,
    pub k: Rows<E>,
    pub v: Rows<E>,
    /// The queries times the scale, on the lanes.
    pub queries: Region<E>,
    keys: Region<E>,
    pub values: Region<E>,
    scores: Region<E>,
    /// A mask, and then the factors of dropout.
    spare: Region<E>,
    starts: Region<Address<E>>,
    pub prefetch_buffer: PrefetchBuffer,
}

impl<E: Cell> Scores<E> {
    pub fn new(planner: &mut Planner, attention: &Attention, tiling: QueryTiling) -> Self {
        let kernels = planner.kernels::<E>();
        let [q, k, v] = [&attention.q, &attention.k, &attention.v].map(|sequence| Rows::new(kernels, sequence));
        let pitch = tiling.lanes().next_multiple_of(kernels.lanes());
        Self {
            attention: attention.clone(),
            tiling,
            kernels,
            microkernel: Microkernel::new(planner.isa),
            pitch,
            queries: planner.scratch.local(q.features() * pitch),
            keys: planner.scratch.local(KEYS_PER_BLOCK * k.features()),
            values: planner.scratch.local(KEYS_PER_BLOCK * v.features()),
            scores: planner.scratch.local(KEYS_PER_BLOCK * pitch),
            spare: planner.scratch.local(KEYS_PER_BLOCK * pitch),
            starts: planner.scratch.local(KEYS_PER_BLOCK.max(k.features()).max(v.features())),
            prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
            q,
            k,
            v,
        }
    }

    /// The cycles of multiplying every score's query and key, and as many more features as this.
    pub fn cycles(&self, costs: &Costs, features: usize) -> f64 {
        let vectors = (self.tiling.count() * self.pitch / self.kernels.lanes()) as f64;
        vectors * self.attention.keys as f64 * ((self.k.features() + features) as f64 * costs.fma + costs.softmax)
    }

    pub fn method(&self) -> String {
        format!("tiles of {} queries and {KEYS_PER_BLOCK} keys in {}", self.tiling.lanes(), E::TYPE)
    }

    /// A tile's lanes, rounded up to whole vectors.
    #[inline]
    pub fn width(&self, queries: &Queries) -> usize {
        queries.lanes().next_multiple_of(self.kernels.lanes())
    }

    pub fn tile(&self, frame: Frame, [batch, heads, rows]: [usize; 3]) -> Queries {
        let (counted, keys) = self.attention.lengths_of(batch, frame.integers());
        Queries { batch, heads: self.tiling.heads.piece(heads), rows: self.tiling.rows.piece(rows), counted, keys }
    }

    /// The head of some keys or values that a tile uses.
    pub fn head_of(&self, shared: &Rows<E>, queries: &Queries) -> usize {
        queries.heads.start / (self.q.heads() / shared.heads())
    }

    fn visible(&self, queries: &Queries, row: usize) -> Range<usize> {
        self.attention.band.keys(row, queries.counted, queries.keys)
    }

    /// The keys that any of the queries sees.
    pub fn seen(&self, queries: &Queries) -> Range<usize> {
        let rows = queries.rows_below(queries.counted);
        if rows.is_empty() {
            0..0
        } else {
            self.visible(queries, rows.start).start..self.visible(queries, rows.end - 1).end
        }
    }

    /// Some keys, in blocks of even size that suit a microkernel.
    pub fn blocks(keys: Range<usize>, microkernel: Microkernel<E>) -> impl Iterator<Item = Range<usize>> {
        chunks(keys.clone(), Tiling::even(keys.len().max(1), KEYS_PER_BLOCK, microkernel.mr(microkernel.nr)).size)
    }

    pub fn float(frame: Frame, view: &View, index: &[usize]) -> f64 {
        frame.read(view, view.position(index)).as_f64()
    }

    fn number(frame: Frame, number: &Number) -> E {
        E::from_f64(match number {
            Number::Constant(value) => *value,
            Number::Stored(view) => Self::float(frame, view, &[]),
        })
    }

    /// Multiplies a tile by the scale of the scores.
    pub fn scale(&self, frame: Frame, tile: Tile<E>, extent: Extent) {
        self.kernels.scale(tile, Self::number(frame, &self.attention.scale), extent);
    }

    /// Readies a tile for [`compute`](Self::compute).
    pub fn begin(&self, frame: Frame, queries: &Queries) {
        let (tile, cols) = (frame.tile(&self.queries, self.pitch), self.width(queries));
        self.q.read_tile(frame, queries, cols, tile, Lying::OnLanes);
        self.scale(frame, tile, Extent { rows: self.q.features(), cols });
    }

    /// `c = a × b`, or `c += a × b`. The rows of `b` are read in whole vectors.
    #[inline]
    pub fn multiply(
        &self,
        frame: Frame,
        a: TileA<E>,
        b: Tile<E>,
        c: Tile<E>,
        (cols, accumulate): (usize, bool),
        queue: &mut PrefetchQueue,
    ) {
        self.multiply_with(frame, self.microkernel, (a, b), c, (cols, accumulate), queue);
    }

    /// The same, for the cells that a microkernel takes.
    #[inline]
    pub fn multiply_with(
        &self,
        frame: Frame,
        microkernel: Microkernel<E>,
        (a, b): (TileA<E>, Tile<E>),
        c: Tile<E>,
        (cols, accumulate): (usize, bool),
        queue: &mut PrefetchQueue,
    ) {
        let rows = frame.list(&self.starts, (0..a.rows).map(|row| a.start.offset(row * a.row_step)));
        for cols in chunks(0..cols, microkernel.nr) {
            let (b, c, cols) = (b.from(0, cols.start), c.from(0, cols.start), cols.len());
            let (run_len, step) = (a.k, a.k_step);
            microkernel.multiply(&Panels { rows, runs: &[0], run_len, step, b, c, cols, accumulate }, queue);
        }
    }

    /// A block of values, with a row for each key.
    pub fn values(&self, frame: Frame, queries: &Queries, keys: &Range<usize>) -> TileA<E> {
        let spare = frame.tile(&self.values, self.v.features());
        TileA::of(
            self.v.fetch(frame, queries.batch, self.head_of(&self.v, queries), keys.clone(), spare),
            keys.len(),
            spare.pitch,
        )
    }

    /// The scores of a block, with −∞ for keys that a query does not see, and the keys themselves.
    /// It starts the queue afresh, with their values and the next keys.
    pub fn compute(
        &self,
        frame: Frame,
        queries: &Queries,
        keys: &Range<usize>,
        queue: &mut PrefetchQueue,
    ) -> (Tile<E>, TileA<E>) {
        let (scores, block) = self.products(frame, (self.microkernel, &self.k), queries, keys, queue);
        self.mask(frame, queries, keys, scores);
        (scores, block)
    }

    /// The same before any masking, from keys in the cells that a microkernel takes.
    pub fn products(
        &self,
        frame: Frame,
        (microkernel, k): (Microkernel<E>, &Rows<E>),
        queries: &Queries,
        keys: &Range<usize>,
        queue: &mut PrefetchQueue,
    ) -> (Tile<E>, TileA<E>) {
        let (scores, spare) = (frame.tile(&self.scores, self.pitch), frame.tile(&self.keys, k.features()));
        queue.clear();
        for (rows, keys) in [(&self.v, keys.clone()), (k, keys.end..queries.keys.min(keys.end + keys.len()))] {
            rows.prefetch(frame, queries.batch, self.head_of(rows, queries), keys, queue);
        }
        let block = k.fetch(frame, queries.batch, self.head_of(k, queries), keys.clone(), spare);
        let operands = (TileA::of(block, keys.len(), spare.pitch), frame.tile(&self.queries, self.pitch));
        self.multiply_with(frame, microkernel, operands, scores, (self.width(queries), false), queue);
        (scores, operands.0)
    }

    pub fn mask(&self, frame: Frame, queries: &Queries, keys: &Range<usize>, scores: Tile<E>) {
        self.bias(frame, queries, keys, scores);
        self.hide(queries, keys, scores);
    }

    /// A block of a `[B, H, Sq, Skv]` tensor, laid out as the scores are.
    fn load(&self, frame: Frame, view: &View, queries: &Queries, keys: &Range<usize>) -> Tile<E> {
        let to = frame.tile(&self.spare, self.pitch);
        for (head, lane) in queries.each_head() {
            let first = frame.strided(view, view.position(&[queries.batch, head, queries.rows.start, keys.start]));
            let from = Strided { row_stride: view.strides[3], col_stride: view.strides[2], ..first };
            self.kernels.load(from, to.from(0, lane), Extent::of(keys, &queries.rows));
        }
        to
    }

    fn bias(&self, frame: Frame, queries: &Queries, keys: &Range<usize>, scores: Tile<E>) {
        if let Some(mask) = &self.attention.mask {
            let mask = Broadcast::of(self.load(frame, mask, queries, keys));
            self.kernels.update(scores, Update::Add, mask, Extent { rows: keys.len(), cols: queries.lanes() });
        }
        let Some(slopes) = &self.attention.slopes else { return };
        // The bias depends on the distance alone, so each key's row of it is the one before, moved by a cell.
        let (biases, count) = (frame.tile(&self.spare, 0), queries.rows.len());
        for (head, lane) in queries.each_head() {
            let (slope, greatest) =
                (Self::float(frame, slopes, &[head]), (keys.end - 1) as f64 - queries.rows.start as f64);
            (0..keys.len() + count - 1).for_each(|at| biases.set(0, at, E::from_f64(slope * (greatest - at as f64))));
            for key in 0..keys.len() {
                let row = Broadcast::of(biases.from(0, keys.len() - 1 - key));
                self.kernels.update(scores.from(key, lane), Update::Add, row, Extent { rows: 1, cols: count });
            }
        }
    }

    fn hide(&self, queries: &Queries, keys: &Range<usize>, scores: Tile<E>) {
        let sees_all = |row| {
            let visible = self.visible(queries, row);
            visible.start <= keys.start && keys.end <= visible.end
        };
        if sees_all(queries.rows.start) && sees_all(queries.rows.end - 1) {
            return;
        }
        for (lane, _, row) in queries.each_lane() {
            let visible = self.visible(queries, row);
            for hidden in [keys.start..visible.start.min(keys.end), visible.end.max(keys.start)..keys.end] {
                hidden.for_each(|key| scores.set(key - keys.start, lane, E::from_f64(f64::NEG_INFINITY)));
            }
        }
    }

    /// What multiplies the probabilities of a block, if anything does. It lasts until the next block is computed.
    pub fn dropout(&self, frame: Frame, queries: &Queries, keys: &Range<usize>) -> Option<Broadcast<E>> {
        let (factors, extent) =
            (frame.tile(&self.spare, self.pitch), Extent { rows: keys.len(), cols: queries.lanes() });
        match self.attention.dropout.as_ref()? {
            Dropout::Given { mask, scale } => {
                let scale = Self::number(frame, scale);
                self.kernels.scale(self.load(frame, mask, queries, keys), scale, extent);
            }
            Dropout::Random { probability, seed, offset } => {
                let [seed, offset] = [seed, offset].map(|view| frame.integers()(view, view.offset));
                let factor = [0.0, (1.0 - f64::from(*probability)).recip()].map(E::from_f64);
                let dims = [self.attention.q.view.dims[0], self.q.heads(), self.tiling.rows.len, self.attention.keys];
                let draws = ScoreDraws::new(seed, offset, dims);
                for (lane, head, row) in queries.each_lane() {
                    for (at, key) in keys.clone().enumerate() {
                        let is_kept = draws.at([queries.batch, head, row, key]) >= *probability;
                        factors.set(at, lane, factor[usize::from(is_kept)]);
                    }
                }
            }
        }
        Some(Broadcast::of(factors))
    }
}
