//! Where a job gets its memory from.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrodnn_ir::{Memory, Scalar, View};

use super::{Aligned, Layout, Packed, Region};
use crate::tile::{Address, Bounds, Strided, Tile};

/// One thread's view of a run: the tensors, the shared scratch and its own.
///
/// It stands for the contract of [`Run::new`](crate::step::Run::new), and so its methods are safe.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    tensors: &'a Tensors<'a>,
    shared: *mut u8,
    local: *mut u8,
}

/// What the threads of a run share, beside the scratch.
pub(crate) struct Tensors<'a> {
    pub memory: &'a Memory<'a>,
    pub packed: &'a [Arc<Aligned>],
    pub met_bad_index: AtomicBool,
}

impl<'a> Frame<'a> {
    /// # Safety
    /// The arguments must be those of a run, and no other thread have a frame with this number.
    pub unsafe fn new(tensors: &'a Tensors<'a>, scratch: *mut u8, layout: Layout, thread: usize) -> Self {
        Self { tensors, shared: scratch, local: scratch.wrapping_add(layout.size(thread)) }
    }

    /// Makes the run fail once this step is done.
    pub fn report_bad_index(self) {
        self.tensors.met_bad_index.store(true, Ordering::Relaxed);
    }

    /// The start of a region, bounded by it.
    #[inline]
    pub fn at<T>(self, region: &Region<T>) -> Address<T> {
        let part = if region.is_local { self.local } else { self.shared };
        // SAFETY: the run's scratch has room for every region of its step.
        unsafe { Address::new(part.wrapping_add(region.offset).cast(), region.len) }
    }

    #[inline]
    pub fn tile<T>(self, region: &Region<T>, pitch: usize) -> Tile<T> {
        self.at(region).tile(pitch)
    }

    /// The start of the step's packed constants, bounded by them.
    #[inline]
    pub fn packed<T>(self, constants: &Packed<T>) -> Address<T> {
        // SAFETY: the run has an array for each of its step's packings.
        unsafe { Address::new(self.tensors.packed[constants.number].start().cast(), constants.len) }
    }

    /// The element at a position in a view's buffer, repeated, and bounded by the view.
    #[inline]
    pub fn strided(self, view: &View, position: usize) -> Strided {
        let (buffer, data_type) = (self.tensors.memory.buffer(view.buffer), view.data_type);
        let bytes = || view.offset * data_type.bits() / 8..data_type.bytes(view.offset + view.span());
        // SAFETY: the run's memory holds every view of its step.
        let bounds = unsafe { Bounds::new(buffer, bytes) };
        Strided { buffer, data_type, position, row_stride: 0, col_stride: 0, bounds }
    }

    /// The element at a position in a view's buffer.
    #[inline]
    pub fn read(self, view: &View, position: usize) -> Scalar {
        self.strided(view, position).read(0, 0)
    }

    /// The reader of indices that routings and sequences take.
    pub fn integers(self) -> impl Fn(&View, usize) -> i64 + Copy {
        move |view: &View, position| self.read(view, position).as_i64()
    }

    /// Fills the start of one of the thread's regions. The list lasts until the region is next used.
    #[inline]
    pub fn list<T>(self, region: &Region<T>, items: impl IntoIterator<Item = T>) -> &'a [T] {
        debug_assert!(region.is_local);
        let (first, mut len) = (self.at(region), 0);
        items.into_iter().for_each(|item| {
            assert!(len < region.len, "a list was planned for its longest");
            first.offset(len).set(item);
            len += 1;
        });
        // SAFETY: these items were just written, and the step leaves the region alone while it uses them.
        unsafe { std::slice::from_raw_parts(first.start, len) }
    }

    /// All of one of the thread's regions, whose items must be made of numbers. It lasts until the region is next used.
    #[inline]
    pub fn slice<T>(self, region: &Region<T>) -> &'a mut [T] {
        debug_assert!(region.is_local);
        // SAFETY: the region is the thread's, any bits are numbers, and the step holds one such slice of it at a time.
        unsafe { std::slice::from_raw_parts_mut(self.at(region).start, region.len) }
    }

    /// Sets all of a region to zero.
    pub fn clear<T>(self, region: &Region<T>) {
        self.at(region).clear(region.len);
    }
}
