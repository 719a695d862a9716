//! The right factor of a product, whose rows are loaded as vectors.

use std::ops::Range;

use super::Blocking;
use crate::cuts::{Cuts, chunks, unflatten};
use crate::planner::Planner;
use crate::scratch::{Aligned, Frame, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::surface::{Axes, Formula, Surface};
use crate::tile::{Address, Extent, Strided, Tile};
use crate::wishes::Wishes;

/// Rows this many cells apart, or fewer, stream from the cache as well as packed ones do.
const COMPACT_PITCH: usize = 128;
/// So few rows on the left do not pay for packing.
const FEW_ROWS: usize = 32;
/// The rows of a wide matrix that the prefetchers can follow at once.
const STREAMS: usize = 16;

/// The panels of some terms and columns.
#[derive(Clone, Copy)]
pub(super) struct Block<E> {
    first: Tile<E>,
    spacing: usize,
}

impl<E> Block<E> {
    #[inline]
    pub fn panel(self, number: usize) -> Tile<E> {
        self.first.from(0, number * self.spacing)
    }
}

pub(crate) struct Right<E: 'static> {
    /// Its rows are the terms.
    reader: Surface<E>,
    batch: usize,
    cols: Cuts,
    depth: Cuts,
    panel: usize,
    lanes: usize,
    /// The rows that are copied to one panel before going on to the next.
    rows_at_once: usize,
    is_fetched: bool,
    home: Home<E>,
}

enum Home<E> {
    /// Each thread packs the block that it needs, unless it may use the tensor and can.
    Scratch { block: Region<E>, may_stay: bool },
    /// Every block is packed when the plan is built.
    Constant(Aligned<E>),
}

impl<E: Cell> Right<E> {
    /// What a factor costs per cell, and the most terms that a piece should have. The rows of `axes` are the terms.
    pub fn terms(planner: &Planner, formula: &Formula, axes: &Axes, left_rows: usize) -> (f64, Option<usize>) {
        match Self::pitch_in_place(planner, formula, axes, left_rows) {
            _ if formula.is_constant(planner) => (planner.costs().b_prepacked, None),
            Some(pitch) => (planner.costs().b_in_place, (pitch > COMPACT_PITCH).then_some(STREAMS)),
            None => (super::moving_cost(planner.costs(), formula, &axes.cols, &axes.rows), None),
        }
    }

    /// The pitch of the tensor, if it is best used where it is.
    fn pitch_in_place(planner: &Planner, formula: &Formula, axes: &Axes, left_rows: usize) -> Option<usize> {
        let [.., cols] = axes.sizes(&formula.dims);
        let holds_cells = formula.as_view()?.data_type == E::TYPE && formula.step(&axes.cols) == Some(1);
        let suits = |&pitch: &usize| match cols % planner.kernels::<E>().lanes() {
            0 => pitch <= COMPACT_PITCH || left_rows <= FEW_ROWS,
            // The last vector of a row then ends in the next one.
            _ => pitch == cols && pitch > COMPACT_PITCH && left_rows <= FEW_ROWS,
        };
        formula.step(&axes.rows).filter(|pitch| holds_cells && suits(pitch))
    }

    pub fn new(planner: &mut Planner, formula: &Formula, axes: &Axes, blocking: &Blocking) -> Self {
        let Blocking { batch, cols, depth, panel, .. } = *blocking;
        let block = depth.most() * cols.size.next_multiple_of(panel);
        let home = match formula.is_constant(planner) {
            true => Home::Constant(Aligned::new(batch * cols.count() * depth.count() * block)),
            false => Home::Scratch {
                block: planner.scratch.local(block),
                may_stay: Self::pitch_in_place(planner, formula, axes, blocking.rows.total()).is_some(),
            },
        };
        let rows_at_once =
            if formula.step(&axes.cols) == Some(1) && cols.size > panel { 2 * STREAMS } else { depth.most() };
        let (reader, lanes) = (Surface::reader(planner, formula, axes), planner.kernels::<E>().lanes());
        Self {
            reader,
            batch,
            cols,
            depth,
            panel,
            lanes,
            rows_at_once,
            is_fetched: planner.core.fetches_factors(),
            home,
        }
    }

    pub(super) fn pack_constants(&self, run: &Run) {
        let Home::Constant(blocks) = &self.home else { return };

        let counts = [self.batch, self.cols.count(), self.depth.count()];
        run.for_each(counts.iter().product(), |frame, job| {
            let [batch, cols, depth] = unflatten(job, counts);
            let to = self.prepacked(frame, blocks, job);
            self.pack(frame, batch, self.cols.piece(cols), self.depth.piece(depth), to);
        });
    }

    fn prepacked(&self, frame: Frame, blocks: &Aligned<E>, number: usize) -> Address<E> {
        let len = self.depth.most() * self.cols.size.next_multiple_of(self.panel);
        frame.packed(blocks).offset(number * len).limited(len)
    }

    fn block_at(&self, start: Address<E>, depth: &Range<usize>) -> Block<E> {
        Block { first: start.tile(self.panel), spacing: depth.len() * self.depth.repeats * self.panel }
    }

    /// A block, which lasts until the next call.
    ///
    /// The terms must be a piece of the blocking's, or fewer if the factor may change.
    pub(super) fn block(&self, frame: Frame, batch: usize, cols: usize, depth: Range<usize>) -> Block<E> {
        match &self.home {
            Home::Constant(blocks) => {
                let number =
                    (batch * self.cols.count() + cols) * self.depth.count() + self.depth.number_of(depth.start);
                self.block_at(self.prepacked(frame, blocks, number), &depth)
            }
            Home::Scratch { block, may_stay } => {
                let cols = self.cols.piece(cols);
                let whole = if depth.len() == self.depth.len { 0..self.depth.total() } else { depth.clone() };
                let read = whole.start..whole.end + usize::from(!cols.len().is_multiple_of(self.lanes));
                let can_stay =
                    *may_stay && whole.len() == depth.len() * self.depth.repeats && read.end <= self.depth.total();
                match can_stay.then(|| self.reader.whole_in_place(frame, batch, &read, cols.start)).flatten() {
                    Some(first) => Block { first, spacing: self.panel },
                    None => self.pack(frame, batch, cols, depth, frame.at(block)),
                }
            }
        }
    }

    /// Lists the memory that getting a [`block`](Self::block) will read.
    pub(super) fn wish(&self, frame: Frame, batch: usize, cols: usize, depth: Range<usize>, wishes: &mut Wishes) {
        if !self.is_fetched {
            return;
        }
        let rows = depth.len() * self.depth.repeats;
        if let Home::Constant(_) = self.home {
            let extent = Extent { rows: rows * self.cols.piece(cols).len().div_ceil(self.panel), cols: self.panel };
            return wishes.add(Strided::of(self.block(frame, batch, cols, depth).first), extent);
        }
        for (_, terms) in self.depth.spans(depth, 0..rows) {
            self.reader.wish(frame, batch, terms, self.cols.piece(cols), wishes);
        }
    }

    fn pack(&self, frame: Frame, batch: usize, cols: Range<usize>, depth: Range<usize>, to: Address<E>) -> Block<E> {
        let (block, rows) = (self.block_at(to, &depth), depth.len() * self.depth.repeats);
        // Whatever was there might be subnormal, and so slow to multiply.
        if !cols.len().is_multiple_of(self.lanes) {
            let last = block.panel(cols.len() / self.panel).from(0, cols.len() % self.panel / self.lanes * self.lanes);
            last.fill(Extent { rows, cols: self.lanes }, E::default());
        }
        for (at, terms) in chunks(0..rows, self.rows_at_once).flat_map(|part| {
            let first = part.start;
            self.depth.spans(depth.clone(), part).map(move |(at, terms)| (first + at, terms))
        }) {
            for (number, cols) in chunks(cols.clone(), self.panel).enumerate() {
                self.reader.read(frame, batch, terms.clone(), cols, block.panel(number).from(at, 0));
            }
        }
        block
    }
}
