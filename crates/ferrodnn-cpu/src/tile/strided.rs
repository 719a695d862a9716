//! Tiles of tensors, of any type and strides.

use std::sync::atomic::{AtomicU8, Ordering};

use ferrodnn_ir::{DataType, Scalar};

use super::{Address, Bounds, ByteTile, CHECKED, Extent, Tile};
use crate::simd::Cell;

/// Positions and strides count elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided {
    pub buffer: *mut u8,
    pub data_type: DataType,
    pub position: usize,
    pub row_stride: usize,
    pub col_stride: usize,
    pub bounds: Bounds,
}

impl Strided {
    /// The same memory, if its elements are adjacent cells.
    #[inline(always)]
    pub fn as_tile<E>(self) -> Tile<E> {
        self.address(0, 0).tile(self.row_stride)
    }

    /// The same memory, if its elements are adjacent and of whole bytes.
    #[inline(always)]
    pub fn bytes(self) -> ByteTile {
        let size = self.data_type.bits() / 8;
        ByteTile {
            start: self.buffer.wrapping_add(self.position * size),
            pitch: self.row_stride * size,
            bounds: self.bounds,
        }
    }

    #[inline(always)]
    pub fn of<E: Cell>(tile: Tile<E>) -> Self {
        Self {
            buffer: tile.start.cast(),
            data_type: E::TYPE,
            position: 0,
            row_stride: tile.pitch,
            col_stride: 1,
            bounds: tile.bounds,
        }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    #[inline(always)]
    pub fn index(self, row: usize, col: usize) -> usize {
        self.position + row * self.row_stride + col * self.col_stride
    }

    /// An unchecked pointer, for a kernel that has [checked](Self::check) its rectangle.
    #[inline(always)]
    pub fn at<T>(self, row: usize, col: usize) -> *mut T {
        self.buffer.cast::<T>().wrapping_add(self.index(row, col))
    }

    /// An element, whose type must be `T`.
    #[inline(always)]
    pub fn address<T>(self, row: usize, col: usize) -> Address<T> {
        Address { start: self.at(row, col), bounds: self.bounds }
    }

    /// With debug assertions, panics unless the rectangle is within the bounds.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub fn check(self, Extent { rows, cols }: Extent) {
        if CHECKED && rows > 0 && cols > 0 {
            self.check_positions(self.position, self.index(rows - 1, cols - 1));
        }
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    fn check_positions(self, first: usize, last: usize) {
        if CHECKED {
            let start = first * self.data_type.bits() / 8;
            self.bounds.check(self.buffer.wrapping_add(start), self.data_type.bytes(last + 1) - start);
        }
    }

    #[inline]
    pub fn read(self, row: usize, col: usize) -> Scalar {
        self.check_positions(self.index(row, col), self.index(row, col));
        // SAFETY: the element is within the bounds.
        unsafe { Scalar::load(self.data_type, self.buffer, self.index(row, col)) }
    }

    /// Writes one element, even if another thread is writing its neighbour in the same byte in this way.
    #[inline]
    pub fn write(self, row: usize, col: usize, value: Scalar) {
        self.check_positions(self.index(row, col), self.index(row, col));
        // SAFETY: the element is within the bounds, and what a job writes is its own.
        unsafe {
            match self.data_type.bits() {
                ..8 => self.write_shared(self.index(row, col), value.encode(self.data_type) as u8),
                _ => value.store(self.data_type, self.buffer, self.index(row, col)),
            }
        }
    }

    /// # Safety
    /// The element must be within the bounds, and the others in its bytes be written only in this way.
    pub unsafe fn write_shared(self, index: usize, code: u8) {
        let (bits, start) = (self.data_type.bits(), index * self.data_type.bits());
        let (code, mask) = (u16::from(code) << (start % 8), ((1u16 << bits) - 1) << (start % 8));
        for (i, (code, mask)) in
            code.to_le_bytes().into_iter().zip(mask.to_le_bytes()).enumerate().filter(|(_, (_, mask))| *mask != 0)
        {
            // SAFETY: the element touches this byte, which is only written atomically meanwhile.
            let byte = unsafe { AtomicU8::from_ptr(self.buffer.add(start / 8 + i)) };
            let _ = byte.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |old| Some(old & !mask | code));
        }
    }
}
