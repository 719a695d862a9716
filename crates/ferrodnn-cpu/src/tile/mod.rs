//! Rectangles of memory, each with the [`Bounds`] of what it lies in.
//!
//! Moving a tile is free, and may take it anywhere. Touching its cells is checked in builds with debug assertions: one
//! at a time by the accessors here, and for a whole rectangle at the entry of a kernel. Release builds rest on the
//! contract of [`Run::new`](crate::step::Run::new).

mod address;
mod bounds;
mod broadcast;
mod strided;

use std::ops::Range;

pub(crate) use address::Address;
pub(crate) use bounds::{Bounds, CHECKED};
pub(crate) use broadcast::Broadcast;
pub(crate) use strided::Strided;

/// The rows and columns of a tile; neither is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub rows: usize,
    pub cols: usize,
}

impl Extent {
    #[inline(always)]
    pub fn of(rows: &Range<usize>, cols: &Range<usize>) -> Self {
        Self { rows: rows.len(), cols: cols.len() }
    }

    /// Visits each row and column.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        for row in 0..self.rows {
            for col in 0..self.cols {
                visit(row, col);
            }
        }
    }
}

/// Rows of adjacent cells.
#[derive(Debug)]
pub(crate) struct Tile<E> {
    pub start: *mut E,
    /// The cells from one row to the next.
    pub pitch: usize,
    pub bounds: Bounds,
}

impl<E> Clone for Tile<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Tile<E> {}

impl<E> Tile<E> {
    /// An unchecked pointer, for a kernel that has [checked](Self::check) its rectangle.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut E {
        self.start.wrapping_add(row * self.pitch + col)
    }

    #[inline(always)]
    pub fn address(self, row: usize, col: usize) -> Address<E> {
        Address { start: self.at(row, col), bounds: self.bounds }
    }

    /// The tile that starts at this row and column.
    #[inline(always)]
    pub fn from(self, row: usize, col: usize) -> Self {
        Self { start: self.at(row, col), ..self }
    }

    #[inline(always)]
    pub fn with_pitch(self, pitch: usize) -> Self {
        Self { pitch, ..self }
    }

    #[inline(always)]
    pub fn bytes(self) -> ByteTile {
        ByteTile { start: self.start.cast(), pitch: self.pitch * size_of::<E>(), bounds: self.bounds }
    }

    /// With debug assertions, panics unless the rectangle is within the bounds.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn check(self, extent: Extent) {
        self.bytes().check(extent.rows, extent.cols * size_of::<E>());
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn get(self, row: usize, col: usize) -> E
    where
        E: Copy,
    {
        self.address(row, col).get()
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn set(self, row: usize, col: usize, value: E) {
        self.address(row, col).set(value);
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn fill(self, extent: Extent, value: E)
    where
        E: Copy,
    {
        self.check(extent);
        for row in 0..extent.rows {
            // SAFETY: the row is within the bounds, and what a job writes is its own and aligned.
            unsafe { std::slice::from_raw_parts_mut(self.at(row, 0), extent.cols) }.fill(value);
        }
    }

    /// Swaps two rows, each a whole pitch long.
    #[inline]
    pub fn swap_rows(self, first: usize, second: usize) {
        assert_ne!(first, second);
        [first, second].into_iter().for_each(|row| self.address(row, 0).check(self.pitch));
        // SAFETY: the rows differ and are within the bounds, and what a job writes is its own and aligned.
        unsafe { std::ptr::swap_nonoverlapping(self.at(first, 0), self.at(second, 0), self.pitch) }
    }
}

/// A [`Tile`] without the type of its cells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ByteTile {
    pub start: *mut u8,
    /// The bytes from one row to the next.
    pub pitch: usize,
    pub bounds: Bounds,
}

impl ByteTile {
    /// The tile that starts at this row, and this many bytes into it.
    #[inline(always)]
    pub fn from(self, row: usize, bytes: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.pitch + bytes), ..self }
    }

    #[inline(always)]
    pub fn typed<E>(self) -> Tile<E> {
        Tile { start: self.start.cast(), pitch: self.pitch / size_of::<E>(), bounds: self.bounds }
    }

    /// With debug assertions, panics unless `rows` rows of this many bytes are within the bounds.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn check(self, rows: usize, bytes: usize) {
        if rows > 0 && bytes > 0 {
            self.bounds.check(self.start, (rows - 1) * self.pitch + bytes);
        }
    }
}
