//! Pointers that know their bounds.

use super::{Bounds, Tile};

/// A cell, and those that follow it. In a release build it is just the pointer.
#[derive(Debug)]
pub(crate) struct Address<E> {
    pub start: *mut E,
    pub bounds: Bounds,
}

impl<E> Clone for Address<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Address<E> {}

impl<E> Address<E> {
    /// # Safety
    /// As for [`Bounds::new`], of `len` cells.
    #[inline(always)]
    pub unsafe fn new(start: *mut E, len: usize) -> Self {
        // SAFETY: the caller's promise is passed on.
        Self { start, bounds: unsafe { Bounds::new(start, || 0..len * size_of::<E>()) } }
    }

    #[inline(always)]
    pub fn offset(self, cells: usize) -> Self {
        Self { start: self.start.wrapping_add(cells), ..self }
    }

    /// The cell that is as far from `to` as this one is from `from`.
    #[inline(always)]
    pub fn rebased(self, from: Self, to: Self) -> Self {
        Self { start: to.start.wrapping_byte_add(self.start.addr().wrapping_sub(from.start.addr())), ..to }
    }

    /// The same cell, from which only `len` can be reached.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn limited(self, len: usize) -> Self {
        self.check(len);
        // SAFETY: the cells are among those that could be reached.
        unsafe { Self::new(self.start, len) }
    }

    #[inline(always)]
    pub fn tile(self, pitch: usize) -> Tile<E> {
        Tile { start: self.start, pitch, bounds: self.bounds }
    }

    /// With debug assertions, panics unless `len` cells are within the bounds.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn check(self, len: usize) {
        self.bounds.check(self.start, len * size_of::<E>());
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn get(self) -> E
    where
        E: Copy,
    {
        self.check(1);
        // SAFETY: the cell is within the bounds.
        unsafe { self.start.read_unaligned() }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn set(self, value: E) {
        self.check(1);
        // SAFETY: the cell is within the bounds, and what a job writes is its own.
        unsafe { self.start.write_unaligned(value) }
    }

    /// Sets `len` cells to those of another place.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn copy_from(self, from: Self, len: usize) {
        self.check(len);
        from.check(len);
        // SAFETY: both runs are within their bounds, and what a job writes is its own.
        unsafe { self.start.cast::<u8>().copy_from(from.start.cast(), len * size_of::<E>()) }
    }

    /// Sets the bytes of `len` cells, which must be made of numbers, to zero.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn clear(self, len: usize) {
        self.check(len);
        // SAFETY: the cells are within the bounds, and what a job writes is its own and aligned.
        unsafe { self.start.write_bytes(0, len) }
    }
}
