//! Fetches the elements that lie at computed offsets.
//!
//! An offset is the sum of a term that is the same along a row, and one that is not. Where the latter is the same in every
//! row, as in a padding or a resize, it is checked and searched for a run of neighbours once for the whole tile.

use std::ops::Range;

use super::access::Access;
use crate::processor::CACHE_LINE;
use crate::scalar::Parameter;
use crate::scratch::Frame;
use crate::simd::prefetch;
use crate::tile::{Address, ByteTile, Extent, Strided, Tile};

/// The least neighbours that are copied as a block.
const LEAST_RUN: usize = 8;
/// How far ahead rows are fetched, at the least.
const LEAD_BYTES: usize = 4096;

pub(super) struct Gather {
    pub access: Access,
    pub reach: usize,
    /// The elements have their own type if programs load that, and otherwise `f32`.
    pub parameter: Parameter,
}

/// The terms of a tile's offsets. One that is the same in every row has a pitch of 0.
#[derive(Clone, Copy, Default)]
pub(super) struct Offsets {
    /// In the first column.
    pub of_rows: Option<Tile<i64>>,
    pub of_points: Option<Tile<i64>>,
}

impl Offsets {
    #[inline(always)]
    fn of_row(self, row: usize) -> i64 {
        self.of_rows.map_or(0, |terms| terms.get(row, 0))
    }
}

/// What is known of terms that all rows share.
#[derive(Clone)]
struct Columns {
    terms: Address<i64>,
    col_stride: usize,
    least: i64,
    greatest: i64,
    /// The most columns whose elements are adjacent.
    run: Range<usize>,
    /// Whether those lie in falling order.
    is_reversed: bool,
}

impl Columns {
    fn of(terms: Address<i64>, cols: usize, col_stride: usize) -> Self {
        let (mut least, mut greatest, mut last) = (terms.get(), terms.get(), terms.get());
        let (mut run, mut is_reversed, mut start, mut last_step) = (0..0, false, 0, 0);
        for col in 1..cols {
            let term = terms.offset(col).get();
            let step = term.wrapping_sub(last).wrapping_add(col_stride as i64);
            if step != last_step {
                start = col - 1;
            } else if step.unsigned_abs() == 1 && col - start >= run.len().max(LEAST_RUN) {
                (run, is_reversed) = (start..col + 1, step < 0);
            }
            (least, greatest, last, last_step) = (least.min(term), greatest.max(term), term, step);
        }
        Self { terms, col_stride, least, greatest, run, is_reversed }
    }

    /// Fills a row whose own term is `first`, and whose offsets are all in reach.
    #[inline(always)]
    fn copy<T: Copy>(self, source: Address<T>, first: i64, target: Address<T>, cols: usize) {
        let Self { terms, col_stride, run, .. } = self;
        let element = |col| source.offset((first + terms.offset(col).get()) as usize + col * col_stride);
        (0..run.start).for_each(|col| target.offset(col).set(element(col).get()));
        if self.is_reversed {
            let (lowest, to, len) = (element(run.end - 1), target.offset(run.start), run.len());
            (0..len).for_each(|at| to.offset(len - 1 - at).set(lowest.offset(at).get()));
        } else if !run.is_empty() {
            target.offset(run.start).copy_from(element(run.start), run.len());
        }
        (run.end..cols).for_each(|col| target.offset(col).set(element(col).get()));
    }
}

impl Gather {
    #[inline]
    pub fn run(&self, frame: Frame, index: &[usize], offsets: Offsets, to: ByteTile, extent: Extent) {
        let from = self.access.strided(frame, index);
        match self.parameter.element_size() {
            _ if from.data_type != self.parameter.data_type => (0..extent.rows).for_each(|row| {
                let convert = |at: Strided| at.read(0, 0).as_f64() as f32;
                self.check_each(frame, from, offsets, to.typed(), (row, extent.cols), convert)
            }),
            1 => self.copy::<u8>(frame, from, offsets, to.typed(), extent),
            2 => self.copy::<u16>(frame, from, offsets, to.typed(), extent),
            4 => self.copy::<u32>(frame, from, offsets, to.typed(), extent),
            _ => self.copy::<u64>(frame, from, offsets, to.typed(), extent),
        }
    }

    /// Moves the bits of elements that are as wide as `T`.
    fn copy<T: Copy + Default>(&self, frame: Frame, from: Strided, offsets: Offsets, to: Tile<T>, extent: Extent) {
        let Extent { rows, cols } = extent;
        let shared = offsets.of_points.filter(|terms| terms.pitch == 0 && rows > 1);
        let shared = shared.map(|terms| Columns::of(terms.address(0, 0), cols, from.col_stride));
        let span = self.streamed_span(from, offsets, shared.as_ref(), extent);
        for row in 0..rows {
            let (first, source, target) = (offsets.of_row(row), from.address::<T>(row, 0), to.address(row, 0));
            if let Some((least, len)) = span {
                fetch_ahead(source.start.wrapping_offset(first.wrapping_add(least) as isize), len);
                fetch_ahead(target.start, cols);
            }
            let is_in_reach = |term| first.checked_add(term).is_some_and(|sum| (0..self.reach as i64).contains(&sum));
            match &shared {
                // A resize repeats its rows.
                Some(_) if row > 0 && from.row_stride == 0 && first == offsets.of_row(row - 1) => {
                    target.copy_from(to.address(row - 1, 0), cols)
                }
                Some(columns) if is_in_reach(columns.least) && is_in_reach(columns.greatest) => {
                    columns.clone().copy(source, first, target, cols)
                }
                _ if offsets.of_points.is_none() && from.col_stride == 1 => match checked(frame, first, self.reach) {
                    Some(offset) => target.copy_from(source.offset(offset), cols),
                    None => target.clear(cols),
                },
                _ => self.check_each(frame, from, offsets, to, (row, cols), |at| at.address::<T>(0, 0).get()),
            }
        }
    }

    /// If the rows walk steadily through the tensor, the least offset of each from its own term, and the elements from there
    /// on that it covers.
    fn streamed_span(
        &self,
        from: Strided,
        offsets: Offsets,
        shared: Option<&Columns>,
        extent: Extent,
    ) -> Option<(i64, usize)> {
        let Extent { rows, cols } = extent;
        let (least, greatest) = match shared {
            Some(columns) => (columns.least, columns.greatest),
            None => (0, if offsets.of_points.is_some() { self.reach as i64 - 1 } else { 0 }),
        };
        let len = usize::try_from(greatest.checked_sub(least)?).ok()?.checked_add((cols - 1) * from.col_stride + 1)?;
        let advance = offsets
            .of_row(rows - 1)
            .wrapping_sub(offsets.of_row(0))
            .wrapping_add(((rows - 1) * from.row_stride) as i64);
        let is_steady = len <= 2 * cols && (0..(2 * rows * cols) as i64).contains(&advance);
        (is_steady && (rows > 1 || offsets.of_rows.is_none())).then_some((least, len))
    }

    /// Fills one row, an element at a time.
    #[inline(always)]
    fn check_each<T: Default>(
        &self,
        frame: Frame,
        from: Strided,
        offsets: Offsets,
        to: Tile<T>,
        (row, cols): (usize, usize),
        read: impl Fn(Strided) -> T,
    ) {
        let (first, reach) = (offsets.of_row(row), self.reach);
        for col in 0..cols {
            let offset = first.wrapping_add(offsets.of_points.map_or(0, |terms| terms.get(row, col)));
            let element = |offset| read(Strided { position: from.index(row, col) + offset, ..from });
            to.set(row, col, checked(frame, offset, reach).map_or_else(T::default, element));
        }
    }
}

/// Fetches as many elements as a row has, from at least a page further on. The processor does not look across pages, nor
/// follow a row that is read out of order.
#[inline(always)]
fn fetch_ahead<T>(first: *const T, len: usize) {
    let bytes = len * size_of::<T>();
    let ahead = first.cast::<u8>().wrapping_add(bytes.max(LEAD_BYTES));
    (0..bytes).step_by(CACHE_LINE).for_each(|at| prefetch(ahead.wrapping_add(at)));
}

/// The offset, if it names an element.
#[inline(always)]
fn checked(frame: Frame, offset: i64, reach: usize) -> Option<usize> {
    if offset.cast_unsigned() < reach as u64 {
        return Some(offset as usize);
    }
    if offset >= 0 {
        frame.report_bad_index();
    }
    None
}
