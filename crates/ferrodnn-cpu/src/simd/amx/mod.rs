//! Intel's Advanced Matrix Extensions: eight tile registers, and instructions that multiply them.

mod emulated;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod native;

pub(crate) use emulated::EmulatedAmx;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(crate) use native::Amx;

use super::CellFormat;

/// The most rows of a tile register, and the most cells in a row.
pub(crate) const TILE_SIDE: usize = 16;

/// The rows and the cells of each register, from 1 to [`TILE_SIDE`].
pub(crate) type TileShapes = [[usize; 2]; 8];

/// A token for tile registers.
pub(crate) trait TileUnit: Copy + Send + Sync + 'static {
    type Registers: TileRegisters;

    /// The thread's registers, with these shapes and any contents.
    fn configure(self, shapes: &TileShapes) -> Self::Registers;
    /// Ends the thread's use of them. Until then, each switch of context saves them and the core cannot sleep deeply.
    fn release(self);
}

/// Each method is one instruction. Pitches count cells.
///
/// # Safety
/// The methods need the thread's unit to be still configured as it was when it gave this value. Loads and stores touch a
/// rectangle of their register's shape, and the shapes of a product must agree.
pub(crate) trait TileRegisters {
    unsafe fn zero<const T: usize>(&mut self);
    unsafe fn load<const T: usize>(&mut self, from: *const f32, pitch: usize);
    /// A load of cells that need not stay in the first-level cache.
    unsafe fn stream<const T: usize>(&mut self, from: *const f32, pitch: usize);
    unsafe fn store<const T: usize>(&mut self, to: *mut f32, pitch: usize);
    /// `C += A × B`, for a format with several values in a cell.
    unsafe fn multiply<const C: usize, const A: usize, const B: usize>(&mut self, format: CellFormat);
}
