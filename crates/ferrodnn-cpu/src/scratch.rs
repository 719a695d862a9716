//! The memory that a step works in. It is laid out when the step is planned, so that running allocates nothing.

use std::marker::PhantomData;

use ferrodnn_ir::{Memory, View};

use crate::kernels::Tile;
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

/// One thread's view of a run: the tensors, the shared scratch and its own.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub memory: &'a Memory<'a>,
    shared: *mut u8,
    local: *mut u8,
}

impl<'a> Frame<'a> {
    pub fn new(memory: &'a Memory<'a>, scratch: *mut u8, layout: Layout, thread: usize) -> Self {
        Self { memory, shared: scratch, local: scratch.wrapping_add(layout.size(thread)) }
    }

    #[inline]
    pub fn at<T>(self, region: &Region<T>) -> *mut T {
        (if region.is_local { self.local } else { self.shared }).wrapping_add(region.offset).cast()
    }

    #[inline]
    pub fn tile<T>(self, region: &Region<T>, pitch: usize) -> Tile<T> {
        Tile::new(self.at(region), pitch)
    }

    /// Fills the start of a region.
    ///
    /// # Safety
    /// The region must be of this frame's step and this thread's alone, and not be filled again while the list is in use.
    #[inline]
    pub unsafe fn list<T>(self, region: &Region<T>, items: impl IntoIterator<Item = T>) -> &'a [T] {
        let (start, mut len) = (self.at(region), 0);
        items.into_iter().for_each(|item| {
            assert!(len < region.len, "a list was planned for its longest");
            // SAFETY: the item is within the region, for which the caller vouches.
            unsafe { start.add(len).write(item) };
            len += 1;
        });
        // SAFETY: these items were just written, and the caller leaves them alone.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Sets all of a region to zero.
    ///
    /// # Safety
    /// The region must be of this frame's step and this thread's alone.
    pub unsafe fn clear<T>(self, region: &Region<T>) {
        // SAFETY: the caller vouches for the region.
        unsafe { self.at(region).write_bytes(0, region.len) }
    }

    /// The reader of indices that routings and sequences take.
    ///
    /// # Safety
    /// It may only be asked for elements of the step's inputs.
    pub unsafe fn integers(self) -> impl Fn(&View, usize) -> i64 + Copy {
        // SAFETY: the caller asks only for elements of inputs.
        move |view: &View, position| unsafe { self.memory.read(view, position) }.as_i64()
    }
}

/// Zeroed memory that starts on a cache line.
pub(crate) struct Aligned(Vec<Line>);

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is reached through pointers")] [u8; CACHE_LINE]);

impl Aligned {
    pub fn new<T>(len: usize) -> Self {
        Self(vec![Line([0; CACHE_LINE]); (len * size_of::<T>()).div_ceil(CACHE_LINE)])
    }

    /// The start, for reading.
    pub fn start<T>(&self) -> *mut T {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn start_mut<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// The least pitch of at least `cells` that is an odd number of cache lines. Rows that far apart use every set of a cache.
pub(crate) fn staggered<E>(cells: usize) -> usize {
    let line = CACHE_LINE / size_of::<E>();
    (cells.div_ceil(line) | 1) * line
}
