//! Moves the rows of sequences, wherever their placement puts them.

use std::ops::Range;

use ferrodnn_ir::{Placement, Sequence};

use super::queries::Queries;
use crate::kernels::Kernels;
use crate::prefetch::PrefetchQueue;
use crate::scratch::Frame;
use crate::simd::Cell;
use crate::tile::{Broadcast, Extent, Strided, Tile};

/// How rows lie in a tile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lying {
    Flat,
    /// Each is a column.
    OnLanes,
}

impl Lying {
    /// The part of a tile from a row of the sequence on.
    fn from<E>(self, tile: Tile<E>, row: usize) -> Tile<E> {
        if self == Self::Flat { tile.from(row, 0) } else { tile.from(0, row) }
    }

    fn extent(self, rows: usize, features: usize) -> Extent {
        if self == Self::Flat { Extent { rows, cols: features } } else { Extent { rows: features, cols: rows } }
    }

    fn turn(self, rows: Strided) -> Strided {
        if self == Self::Flat { rows } else { rows.transposed() }
    }
}

pub(super) struct Rows<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    sequence: Sequence,
}

impl<E: Cell> Rows<E> {
    pub fn new(kernels: &'static dyn Kernels<E>, sequence: &Sequence) -> Self {
        Self { kernels, sequence: sequence.clone() }
    }

    pub fn heads(&self) -> usize {
        self.sequence.view.dims[1]
    }

    pub fn features(&self) -> usize {
        self.sequence.view.dims[3]
    }

    /// The runs of rows that follow their strides: how far into `rows` each starts, its length, and where it is, if
    /// anywhere.
    #[inline]
    fn runs(
        &self,
        frame: Frame,
        batch: usize,
        head: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = (usize, usize, Option<Strided>)> {
        let (Sequence { view, placement }, mut row) = (&self.sequence, rows.start);
        let place = move |row| self.sequence.row(batch, head, row, frame.integers());
        std::iter::from_fn(move || {
            let first = (row < rows.end).then_some(row)?;
            row = match placement {
                Placement::Paged(_) => (first + 1).next_multiple_of(view.dims[2]).min(rows.end),
                Placement::Ragged(_) if place(rows.end - 1).is_none() => first + 1,
                _ => rows.end,
            };
            let at = |position| Strided {
                row_stride: view.strides[2],
                col_stride: view.strides[3],
                ..frame.strided(view, position)
            };
            Some((first - rows.start, row - first, place(first).map(at)))
        })
    }

    pub fn prefetch(&self, frame: Frame, batch: usize, head: usize, rows: Range<usize>, queue: &mut PrefetchQueue) {
        for (_, rows, run) in self.runs(frame, batch, head, rows) {
            run.into_iter().for_each(|run| queue.add(run, Extent { rows, cols: self.features() }));
        }
    }

    pub fn read(&self, frame: Frame, batch: usize, head: usize, rows: Range<usize>, to: Tile<E>, lying: Lying) {
        for (at, len, run) in self.runs(frame, batch, head, rows) {
            let (to, extent) = (lying.from(to, at), lying.extent(len, self.features()));
            match run {
                Some(run) => self.kernels.load(lying.turn(run), to, extent),
                None => to.fill(extent, E::default()),
            }
        }
    }

    /// The rows, lying flat: in `spare`, unless they can be used where they are and are dense or needed only once.
    #[inline]
    pub fn fetch(&self, frame: Frame, batch: usize, head: usize, rows: Range<usize>, spare: Tile<E>) -> Tile<E> {
        let view = &self.sequence.view;
        if view.data_type == E::TYPE
            && view.strides[3] == 1
            && view.strides[2] <= 2 * self.features()
            && let Some((_, len, Some(run))) = self.runs(frame, batch, head, rows.clone()).next()
            && len == rows.len()
        {
            return run.as_tile();
        }
        self.read(frame, batch, head, rows, spare, Lying::Flat);
        spare
    }

    /// Writes those of the rows that an output has to, in a batch where `counted` count.
    pub fn write(
        &self,
        frame: Frame,
        [batch, head]: [usize; 2],
        rows: Range<usize>,
        counted: usize,
        from: Tile<E>,
        lying: Lying,
    ) {
        for (at, len, run) in
            self.runs(frame, batch, head, rows.start..rows.end.min(self.sequence.written_rows(counted)))
        {
            if let Some(run) = run {
                self.kernels.store(
                    Broadcast::of(lying.from(from, at)),
                    lying.turn(run),
                    lying.extent(len, self.features()),
                    false,
                );
            }
        }
    }

    /// Reads the rows of a tile of queries, and gives zeros to the others of `lanes` and to those that do not count.
    pub fn read_tile(&self, frame: Frame, queries: &Queries, lanes: usize, to: Tile<E>, lying: Lying) {
        let counted = queries.rows_below(queries.counted);
        if queries.heads.len() * counted.len() < lanes {
            to.fill(lying.extent(lanes, self.features()), E::default());
        }
        for (head, lane) in queries.each_head() {
            self.read(frame, queries.batch, head, counted.clone(), lying.from(to, lane), lying);
        }
    }

    /// Writes the rows of a tile of queries, from the lanes.
    pub fn write_tile(&self, frame: Frame, queries: &Queries, from: Tile<E>) {
        for (head, lane) in queries.each_head() {
            self.write(
                frame,
                [queries.batch, head],
                queries.rows.clone(),
                queries.counted,
                from.from(0, lane),
                Lying::OnLanes,
            );
        }
    }
}
