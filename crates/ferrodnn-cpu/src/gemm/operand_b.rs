//! Operand B of a GEMM, whose rows are loaded as vectors.

use std::ops::Range;

use super::Blocking;
use super::quantized_b::QuantizedB;
use crate::evaluator::{Axes, Evaluator, Formula};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Packed, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Extent, Strided, Tile};
use crate::tiling::{Tiling, chunks, unflatten};

/// Rows this many cells apart, or fewer, stream from the cache as well as packed ones do.
const COMPACT_PITCH: usize = 128;
/// So few rows of A do not pay for packing.
const FEW_ROWS: usize = 32;
/// The rows of a wide matrix that the prefetchers can follow at once.
const STREAMS: usize = 16;

/// The panels of a piece of K and some columns.
#[derive(Clone, Copy)]
pub(super) struct BlockB<E> {
    first: Tile<E>,
    spacing: usize,
}

impl<E> BlockB<E> {
    #[inline]
    pub fn panel(self, number: usize) -> Tile<E> {
        self.first.from(0, number * self.spacing)
    }
}

pub(crate) struct OperandB<E: 'static> {
    /// Its rows go along K.
    reader: Evaluator,
    batch: usize,
    cols: Tiling,
    k: Tiling,
    panel: usize,
    lanes: usize,
    /// The rows that are copied to one panel before going on to the next.
    rows_at_once: usize,
    is_prefetched: bool,
    packing: Packing<E>,
}

enum Packing<E: 'static> {
    /// Each thread packs the block that it needs, unless it may use the tensor and can.
    Scratch { block: Region<E>, may_stay: bool },
    /// It is packed ahead, in panels that each hold all of K, so that every blocking finds its blocks in one copy.
    Constant(Packed<E>),
    /// Its codes are packed ahead, and each thread decodes the block that it needs.
    Quantized { codes: Box<QuantizedB<E>>, block: Region<E> },
}

impl<E: Cell> OperandB<E> {
    /// What it costs per cell, and the longest that a piece of K should be. The rows of `axes` go along K.
    pub fn cost_and_max_kc(planner: &Planner, formula: &Formula, axes: &Axes, a_rows: usize) -> (f64, Option<usize>) {
        match Self::pitch_in_place(planner, formula, axes, a_rows) {
            _ if QuantizedB::<E>::block(planner, formula, axes).is_some() => {
                (planner.costs().decoding / planner.kernels::<E>().lanes() as f64, None)
            }
            _ if formula.is_constant(planner) => (planner.costs().b_packed, None),
            Some(pitch) => (planner.costs().b_in_place, (pitch > COMPACT_PITCH).then_some(STREAMS)),
            None => (super::moving_cost(planner, formula, &axes.cols, &axes.rows) + planner.costs().b_packed, None),
        }
    }

    /// The pitch of the tensor, if it is best used where it is.
    fn pitch_in_place(planner: &Planner, formula: &Formula, axes: &Axes, a_rows: usize) -> Option<usize> {
        let [.., cols] = axes.sizes(&formula.dims);
        let holds_cells = formula.as_view()?.data_type == E::TYPE && formula.step(&axes.cols) == Some(1);
        let suits = |&pitch: &usize| match cols % planner.kernels::<E>().lanes() {
            0 => pitch <= COMPACT_PITCH || a_rows <= FEW_ROWS,
            // The last vector of a row then ends in the next one.
            _ => pitch == cols && pitch > COMPACT_PITCH && a_rows <= FEW_ROWS,
        };
        formula.step(&axes.rows).filter(|pitch| holds_cells && suits(pitch))
    }

    pub fn new(planner: &mut Planner, formula: &Formula, axes: &Axes, blocking: &Blocking) -> Self {
        let Blocking { batch, cols, k, panel, .. } = *blocking;
        let block = k.most() * cols.size.next_multiple_of(panel);
        let packing = match QuantizedB::new(planner, formula, axes) {
            Some(codes) => Packing::Quantized { codes: Box::new(codes), block: planner.scratch.local(block) },
            None if formula.is_constant(planner) => {
                // A piece of K holds its part of each repeat together.
                let layout = (axes, panel, (k.repeats > 1).then_some(k));
                Packing::Constant(formula.pack(planner, layout, batch * k.total() * cols.len.next_multiple_of(panel)))
            }
            None => Packing::Scratch {
                block: planner.scratch.local(block),
                may_stay: Self::pitch_in_place(planner, formula, axes, blocking.rows.total()).is_some(),
            },
        };
        let rows_at_once =
            if formula.step(&axes.cols) == Some(1) && cols.size > panel { 2 * STREAMS } else { k.most() };
        let (reader, lanes) = (Evaluator::reader::<E>(planner, formula, axes), planner.kernels::<E>().lanes());
        Self {
            reader,
            batch,
            cols,
            k,
            panel,
            lanes,
            rows_at_once,
            is_prefetched: planner.core.prefetches_operands(),
            packing,
        }
    }

    pub(super) fn is_packed_ahead(&self) -> bool {
        matches!(self.packing, Packing::Constant(_))
    }

    pub(super) fn is_quantized(&self) -> bool {
        matches!(self.packing, Packing::Quantized { .. })
    }

    pub(super) fn pack_constants(&self, run: &Run, are_new: &[bool]) {
        let panels = match &self.packing {
            Packing::Scratch { .. } => return,
            Packing::Constant(panels) => panels,
            Packing::Quantized { codes, .. } => return codes.pack_constants(run, are_new),
        };
        let counts = [self.batch, self.cols.count(), self.k.count()];
        run.for_each(if are_new[panels.number] { counts.iter().product() } else { 0 }, |frame, job| {
            let [batch, cols, k] = unflatten(job, counts);
            let (cols, k) = (self.cols.piece(cols), self.k.piece(k));
            let to = self.prepacked(frame, panels, batch, cols.start, k.start);
            self.pack(frame, batch, cols, k, to);
        });
    }

    fn prepacked(&self, frame: Frame, panels: &Packed<E>, batch: usize, col: usize, k: usize) -> BlockB<E> {
        let (number, spacing) =
            (batch * self.cols.len.div_ceil(self.panel) + col / self.panel, self.k.total() * self.panel);
        let start = frame.packed(panels).offset(number * spacing + k * self.k.repeats * self.panel);
        BlockB { first: start.tile(self.panel), spacing }
    }

    /// A block, which lasts until the next call.
    ///
    /// `k` must be a piece of the blocking's, or shorter if B may change.
    pub(super) fn block(&self, frame: Frame, batch: usize, cols: usize, k: Range<usize>) -> BlockB<E> {
        match &self.packing {
            Packing::Constant(panels) => self.prepacked(frame, panels, batch, self.cols.piece(cols).start, k.start),
            Packing::Quantized { codes, block } => {
                let block = BlockB { first: frame.tile(block, self.panel), spacing: k.len() * self.panel };
                for (number, cols) in chunks(self.cols.piece(cols), self.panel).enumerate() {
                    codes.decode(frame, batch, k.clone(), cols, block.panel(number));
                }
                block
            }
            Packing::Scratch { block, may_stay } => {
                let cols = self.cols.piece(cols);
                let whole = if k.len() == self.k.len { 0..self.k.total() } else { k.clone() };
                let read = whole.start..whole.end + usize::from(!cols.len().is_multiple_of(self.lanes));
                let can_stay = *may_stay && whole.len() == k.len() * self.k.repeats && read.end <= self.k.total();
                match can_stay.then(|| self.reader.whole_in_place(frame, batch, &read, cols.start)).flatten() {
                    Some(first) => BlockB { first, spacing: self.panel },
                    None => {
                        let spacing = k.len() * self.k.repeats * self.panel;
                        self.pack(frame, batch, cols, k, BlockB { first: frame.tile(block, self.panel), spacing })
                    }
                }
            }
        }
    }

    /// Queues the memory that getting a [`block`](Self::block) will read.
    pub(super) fn prefetch(&self, frame: Frame, batch: usize, cols: usize, k: Range<usize>, queue: &mut PrefetchQueue) {
        if !self.is_prefetched || self.is_quantized() {
            return;
        }
        let rows = k.len() * self.k.repeats;
        if let Packing::Constant(_) = self.packing {
            let (panels, block) = (self.cols.piece(cols).len().div_ceil(self.panel), self.block(frame, batch, cols, k));
            let (runs, rows) = if rows == self.k.total() { (1, rows * panels) } else { (panels, rows) };
            return (0..runs)
                .for_each(|run| queue.add(Strided::of(block.panel(run)), Extent { rows, cols: self.panel }));
        }
        for (_, k_range) in self.k.spans(k, 0..rows) {
            self.reader.prefetch(frame, batch, k_range, self.cols.piece(cols), queue);
        }
    }

    fn pack(&self, frame: Frame, batch: usize, cols: Range<usize>, k: Range<usize>, block: BlockB<E>) -> BlockB<E> {
        let rows = k.len() * self.k.repeats;
        // Whatever was there might be subnormal, and so slow to multiply.
        if !cols.len().is_multiple_of(self.lanes) {
            let last = block.panel(cols.len() / self.panel).from(0, cols.len() % self.panel / self.lanes * self.lanes);
            last.fill(Extent { rows, cols: self.lanes }, E::default());
        }
        for (at, k_range) in chunks(0..rows, self.rows_at_once).flat_map(|part| {
            let first = part.start;
            self.k.spans(k.clone(), part).map(move |(at, k_range)| (first + at, k_range))
        }) {
            for (number, cols) in chunks(cols.clone(), self.panel).enumerate() {
                self.reader.read(frame, batch, k_range.clone(), cols, block.panel(number).from(at, 0));
            }
        }
        block
    }
}
