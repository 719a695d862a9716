//! Fetches the elements that lie at computed offsets.
//!
//! An offset is the sum of a term that is the same along a row, and one that is not. Where the latter is the same in every
//! row, as in a padding or a resize, it is checked and searched for a run of neighbours once for the whole tile.

use std::ops::Range;

use super::access::Access;
use crate::scalar::Parameter;
use crate::scratch::Frame;
use crate::tile::{ByteTile, Extent, Strided, Tile};

/// The least neighbours that are copied as a block.
const LEAST_RUN: usize = 8;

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
struct Columns {
    least: i64,
    greatest: i64,
    /// The most columns whose elements are adjacent.
    run: Range<usize>,
}

impl Columns {
    fn of(terms: Tile<i64>, cols: usize, col_stride: usize) -> Self {
        let (mut least, mut greatest, mut run, mut start) = (terms.get(0, 0), terms.get(0, 0), 0..0, 0);
        for col in 1..cols {
            let term = terms.get(0, col);
            (least, greatest) = (least.min(term), greatest.max(term));
            if term.wrapping_sub(terms.get(0, col - 1)) != 1 - col_stride as i64 {
                start = col;
            } else if col - start >= run.len().max(LEAST_RUN) {
                run = start..col + 1;
            }
        }
        Self { least, greatest, run }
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
        let shared = shared.map(|terms| (terms, Columns::of(terms, cols, from.col_stride)));
        for row in 0..rows {
            let (first, source, target) = (offsets.of_row(row), from.address::<T>(row, 0), to.address(row, 0));
            let is_in_reach = |term| first.checked_add(term).is_some_and(|sum| (0..self.reach as i64).contains(&sum));
            match &shared {
                Some((terms, Columns { least, greatest, run })) if is_in_reach(*least) && is_in_reach(*greatest) => {
                    let element = |col| source.offset((first + terms.get(0, col)) as usize + col * from.col_stride);
                    (0..run.start).for_each(|col| target.offset(col).set(element(col).get()));
                    target.offset(run.start).copy_from(element(run.start), run.len());
                    (run.end..cols).for_each(|col| target.offset(col).set(element(col).get()));
                }
                _ if offsets.of_points.is_none() && from.col_stride == 1 => match checked(frame, first, self.reach) {
                    Some(offset) => target.copy_from(source.offset(offset), cols),
                    None => target.clear(cols),
                },
                _ => self.check_each(frame, from, offsets, to, (row, cols), |at| at.address::<T>(0, 0).get()),
            }
        }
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
