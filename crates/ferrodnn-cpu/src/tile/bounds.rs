//! The extent of a scratch region, a packed block or a tensor. Only builds with debug assertions keep and check it.

use std::ops::Range;

/// Whether accesses are checked.
pub(crate) const CHECKED: bool = cfg!(debug_assertions);

/// Memory that may be used. Holding this is the proof, so the accessors of whatever carries it are safe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    #[cfg(debug_assertions)]
    addresses: (usize, usize),
}

impl Bounds {
    /// The bytes at these distances from `base`, which are only computed if they are kept.
    ///
    /// # Safety
    /// They must stay valid while the result is in use, and be used as the contract of
    /// [`Run::new`](crate::step::Run::new) says.
    #[inline(always)]
    pub unsafe fn new<T>(base: *const T, bytes: impl FnOnce() -> Range<usize>) -> Self {
        let _ = (base, &bytes);
        Self {
            #[cfg(debug_assertions)]
            addresses: {
                let bytes = bytes();
                (base.addr() + bytes.start, base.addr() + bytes.end)
            },
        }
    }

    /// Panics if any of `bytes` from `first` on is outside.
    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(super) fn check<T>(self, first: *const T, bytes: usize) {
        let _ = (first, bytes);
        #[cfg(debug_assertions)]
        if bytes > 0 && (first.addr() < self.addresses.0 || first.addr().saturating_add(bytes) > self.addresses.1) {
            overrun(first.addr(), bytes, self.addresses);
        }
    }
}

#[cfg(debug_assertions)]
#[cold]
#[track_caller]
fn overrun(first: usize, bytes: usize, (start, end): (usize, usize)) -> ! {
    panic!("an overrun: {bytes} bytes at offset {} of {}", first.wrapping_sub(start) as isize, end - start)
}
