//! Memory that a plan owns, such as its packed constants.

use std::cell::UnsafeCell;
use std::marker::PhantomData;

use crate::processor::CACHE_LINE;

/// Zeroed bytes that start on a cache line.
pub(crate) struct Aligned(Vec<AlignedLine>);

#[repr(align(64))]
struct AlignedLine(#[expect(dead_code, reason = "it is reached through pointers")] UnsafeCell<[u8; CACHE_LINE]>);

// SAFETY: it only hands out an address. The jobs that pack constants write disjoint parts, and runs only read.
unsafe impl Sync for Aligned {}

impl Aligned {
    pub fn new(bytes: usize) -> Self {
        Self((0..bytes.div_ceil(CACHE_LINE)).map(|_| AlignedLine(UnsafeCell::new([0; CACHE_LINE]))).collect())
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr().cast_mut().cast()
    }
}

/// One of a step's packed constants.
pub(crate) struct Packed<T> {
    pub number: usize,
    pub(super) len: usize,
    items: PhantomData<fn() -> T>,
}

impl<T> Packed<T> {
    pub fn new(number: usize, len: usize) -> Self {
        Self { number, len, items: PhantomData }
    }
}
