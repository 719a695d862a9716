//! The memory that a step works in. It is laid out when the step is planned, so that running allocates nothing.

mod aligned;
mod frame;

use std::marker::PhantomData;

pub(crate) use aligned::{Aligned, Packed};
pub(crate) use frame::{Frame, Tensors};

use crate::processor::CACHE_LINE;

/// The sizes of a step's scratch: one part that its threads share, followed by a part for each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    shared: usize,
    local: usize,
}

impl Layout {
    /// Room for `len` items that all threads see.
    pub fn shared<T>(&mut self, len: usize) -> Region<T> {
        Region::take(&mut self.shared, len, false)
    }

    /// Room for `len` items for each thread.
    pub fn local<T>(&mut self, len: usize) -> Region<T> {
        Region::take(&mut self.local, len, true)
    }

    pub fn size(self, threads: usize) -> usize {
        self.shared.saturating_add(self.local.saturating_mul(threads))
    }
}

/// An array in the scratch, which starts on a cache line.
pub(crate) struct Region<T> {
    offset: usize,
    len: usize,
    is_local: bool,
    items: PhantomData<fn() -> T>,
}

impl<T> Region<T> {
    fn take(end: &mut usize, len: usize, is_local: bool) -> Self {
        // Sizes saturate, so that the workspace is refused instead of being too small.
        let bytes = len.saturating_mul(size_of::<T>()).div_ceil(CACHE_LINE).saturating_mul(CACHE_LINE);
        Self { offset: std::mem::replace(end, end.saturating_add(bytes)), len, is_local, items: PhantomData }
    }
}

/// The least pitch of at least `cells` that is an odd number of cache lines. Rows that far apart use every set of a
/// cache.
pub(crate) fn staggered<E>(cells: usize) -> usize {
    let line = CACHE_LINE / size_of::<E>();
    (cells.div_ceil(line) | 1) * line
}
