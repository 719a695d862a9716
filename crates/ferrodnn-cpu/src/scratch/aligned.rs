//! Memory that a plan owns, such as its packed constants.

use std::cell::UnsafeCell;
use std::marker::PhantomData;

use crate::processor::CACHE_LINE;

/// A zeroed array that starts on a cache line.
pub(crate) struct Aligned<T> {
    lines: Vec<AlignedLine>,
    pub(super) len: usize,
    items: PhantomData<fn() -> T>,
}

#[repr(align(64))]
struct AlignedLine(#[expect(dead_code, reason = "it is reached through pointers")] UnsafeCell<[u8; CACHE_LINE]>);

// SAFETY: it only hands out an address. The jobs that pack constants write disjoint parts, and runs only read.
unsafe impl<T> Sync for Aligned<T> {}

impl<T> Aligned<T> {
    pub fn new(len: usize) -> Self {
        let lines =
            (0..(len * size_of::<T>()).div_ceil(CACHE_LINE)).map(|_| AlignedLine(UnsafeCell::new([0; CACHE_LINE])));
        Self { lines: lines.collect(), len, items: PhantomData }
    }

    pub fn start(&self) -> *mut T {
        self.lines.as_ptr().cast_mut().cast()
    }
}
