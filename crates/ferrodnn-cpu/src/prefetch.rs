//! The prefetch queue: memory that a thread will need soon.
//!
//! A step alternates between moving tensors and multiplying, so by itself it leaves either the memory or the arithmetic
//! idle. Instead it queues the cache lines of its next move, and the kernels fetch them a few at a time as they
//! multiply.

use crate::processor::CACHE_LINE;
use crate::scratch::{Frame, Layout, Region};
use crate::tile::{Extent, Strided};

/// Any address in a cache line. It is only ever prefetched, so it need not be valid.
pub(crate) type LineAddress = *const u8;

/// The most lines in a queue, and the room before them for urgent ones.
const LINES: usize = 8192;
const URGENT_LINES: usize = 2048;

/// A smaller tensor is likely to be in cache already.
pub(crate) const PREFETCHED_BYTES: usize = 512 << 10;

/// The scratch that holds each thread's queue.
pub(crate) struct PrefetchBuffer(Region<LineAddress>);

impl PrefetchBuffer {
    pub fn new(scratch: &mut Layout) -> Self {
        Self(scratch.local(URGENT_LINES + LINES))
    }

    /// An empty queue. It lasts until the next is opened.
    pub fn open<'a>(&self, frame: Frame<'a>) -> PrefetchQueue<'a> {
        PrefetchQueue { lines: frame.slice(&self.0), next: URGENT_LINES, end: URGENT_LINES }
    }
}

/// A queue of lines. What does not fit is left out.
#[derive(Default)]
pub(crate) struct PrefetchQueue<'a> {
    lines: &'a mut [LineAddress],
    next: usize,
    end: usize,
}

impl PrefetchQueue<'_> {
    /// Forgets the lines that were not fetched in time.
    pub fn clear(&mut self) {
        (self.next, self.end) = (URGENT_LINES, URGENT_LINES);
    }

    #[inline]
    pub fn pending(&self) -> &[LineAddress] {
        &self.lines[self.next..self.end]
    }

    /// Drops all but the last `left` of the [pending](Self::pending) lines.
    #[inline]
    pub fn keep_last(&mut self, left: usize) {
        self.next = self.end - left;
    }

    /// Adds a tile, if its elements are adjacent one way or the other.
    pub fn add(&mut self, mut tile: Strided, Extent { mut rows, mut cols }: Extent) {
        if tile.col_stride != 1 {
            (tile, rows, cols) = (tile.transposed(), cols, rows);
        }
        if tile.col_stride != 1 {
            return;
        }
        if tile.row_stride <= cols {
            (rows, cols) = (1, (rows - 1) * tile.row_stride + cols);
        }
        let [offset, pitch, len] =
            [tile.position, tile.row_stride, cols].map(|elements| tile.data_type.bytes(elements));
        let mut row = tile.buffer.wrapping_add(offset).cast_const();
        let per_row = (len + (row.addr() | if rows > 1 { pitch } else { 0 }) % CACHE_LINE).div_ceil(CACHE_LINE);
        let end = self.lines.len().min(self.end + rows * per_row);
        for lines in self.lines[self.end..end].chunks_mut(per_row) {
            lines.iter_mut().enumerate().for_each(|(along, line)| *line = row.wrapping_add(along * CACHE_LINE));
            row = row.wrapping_add(pitch);
        }
        self.end = end;
    }

    /// Puts some adjacent cells before everything else.
    pub fn add_urgent<E>(&mut self, first: *const E, len: usize) {
        let count = (len * size_of::<E>()).div_ceil(CACHE_LINE).min(self.next);
        self.next -= count;
        for (at, line) in self.lines[self.next..][..count].iter_mut().enumerate() {
            *line = first.cast::<u8>().wrapping_add(at * CACHE_LINE);
        }
    }
}
