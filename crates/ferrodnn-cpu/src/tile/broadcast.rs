//! Tiles that are read, and may repeat.

use super::{Address, Bounds, Extent, Tile};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Broadcast<E> {
    pub start: *const E,
    /// The cells from one row to the next; 0 repeats a row.
    pub pitch: usize,
    /// The cells from one column to the next: 1, or 0 to repeat a column.
    pub step: usize,
    pub bounds: Bounds,
}

impl<E: Copy> Broadcast<E> {
    #[inline(always)]
    pub fn of(tile: Tile<E>) -> Self {
        Self { start: tile.start, pitch: tile.pitch, step: 1, bounds: tile.bounds }
    }

    /// A cell for each row, which repeats along it.
    #[inline(always)]
    pub fn by_row(cells: Address<E>) -> Self {
        Self { step: 0, ..Self::of(cells.tile(1)) }
    }

    /// The cells that it is made of.
    #[inline(always)]
    pub fn tile(self) -> Tile<E> {
        Tile { start: self.start.cast_mut(), pitch: self.pitch, bounds: self.bounds }
    }

    /// With debug assertions, panics unless the rectangle is within the bounds.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn check(self, extent: Extent) {
        self.tile().check(Extent { cols: extent.cols.saturating_sub(1) * self.step + 1, ..extent });
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn cell(self, row: usize, col: usize) -> E {
        self.tile().get(row, col * self.step)
    }
}
