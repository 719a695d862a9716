//! The buffer of a get call.

use std::ffi::c_void;

use ferrodnn::Result;
use ferrodnn_graph::abi::{element_size, tag};
use ferrodnn_graph::ensure;

use super::given::check_tag;
use super::{Descriptor, Given};
use crate::buffer::Out;
use crate::status::null_pointer;

/// Where the caller wants elements, or with a null buffer or no capacity just their count. Each method is one of
/// hipDNN's ways to answer. Its `T` is the Rust type for the tag, or `u8` for the bytes of the elements.
pub struct Wanted<'a> {
    pub tag: i32,
    pub capacity: i64,
    count: Out<'a, i64>,
    buffer: *mut c_void,
}

impl<'a> Wanted<'a> {
    /// # Safety
    /// The buffer must be null, or have room for `capacity` elements with this tag for `'a`.
    pub unsafe fn new(tag: i32, capacity: i64, count: Out<'a, i64>, buffer: *mut c_void) -> Self {
        Self { tag, capacity, count, buffer }
    }

    /// The capacity of a fetch, or `None` for a count query.
    pub fn room(&self, tag: i32) -> Result<Option<usize>> {
        check_tag(self.tag, tag)?;
        ensure!(self.capacity >= 0, "the capacity {} is negative", self.capacity);
        if self.capacity > 0 && !self.buffer.is_null() {
            return Ok(Some(self.capacity as usize));
        }
        self.check_has_count().map(|()| None)
    }

    pub fn check_has_count(&self) -> Result<()> {
        if self.count.is_none() { Err(null_pointer("elementCount")) } else { Ok(()) }
    }

    pub fn check_has_buffer(&self) -> Result<()> {
        if self.buffer.is_null() { Err(null_pointer("the buffer")) } else { Ok(()) }
    }

    /// Refuses a fetch that has no room for all of `total` elements.
    pub fn whole(self, total: usize) -> Result<Self> {
        let room = self.room(self.tag)?.unwrap_or(total);
        ensure!(room >= total, "the buffer has room for {room} elements, but needs {total}");
        Ok(self)
    }

    /// Writes as many elements as fit, and reports that number.
    pub fn list<T: Copy>(self, tag: i32, elements: &[T]) -> Result<()> {
        let total = size_of_val(elements) / element_size(tag);
        let written = self.write(tag, elements.iter().copied())?;
        self.report(written.unwrap_or(total))
    }

    /// One element, which cannot be counted and needs a capacity of exactly 1.
    pub fn strict<T>(self, tag: i32, element: T) -> Result<()> {
        check_tag(self.tag, tag)?;
        ensure!(self.capacity == 1, "the capacity must be 1, not {}", self.capacity);
        self.check_has_buffer()?;
        self.write(tag, [element].into_iter())?;
        self.report(1)
    }

    /// Writes as much text as fits before a NUL, and zeros in the rest of the buffer.
    pub fn text(self, text: &[u8]) -> Result<()> {
        let length = self.room(tag::CHAR)?.map_or(text.len(), |room| text.len().min(room - 1));
        self.write(tag::CHAR, text[..length].iter().copied().chain(std::iter::repeat(0)))?;
        self.report(length + 1)
    }

    /// Makes new references to as many descriptors as fit, and reports how many there are in all.
    pub fn descriptors(self, descriptors: impl ExactSizeIterator<Item = Box<Descriptor>>) -> Result<()> {
        let total = descriptors.len();
        self.write(tag::BACKEND_DESCRIPTOR, descriptors)?;
        self.report(total)
    }

    /// The first `count` descriptors that the caller has put in the buffer.
    ///
    /// # Safety
    /// They must be null or live.
    pub unsafe fn slots(&self, count: usize) -> Result<&'a [Option<&'a Descriptor>]> {
        let count = self.capacity.min(count as i64);
        // SAFETY: the buffer has that many elements, for which the caller vouches.
        unsafe { Given::new(self.tag, count, self.buffer) }.list(tag::BACKEND_DESCRIPTOR)
    }

    pub fn report(self, count: usize) -> Result<()> {
        self.count.map(|out| out.write(count as i64));
        Ok(())
    }

    /// How many elements it wrote, or `None` for a count query.
    fn write<T>(&self, tag: i32, items: impl Iterator<Item = T>) -> Result<Option<usize>> {
        let Some(room) = self.room(tag)? else { return Ok(None) };
        let per_element = element_size(tag) / size_of::<T>();
        // SAFETY: the buffer has room for this many items.
        let write = |(at, item)| unsafe { self.buffer.cast::<T>().add(at).write_unaligned(item) };
        Ok(Some((0..room.saturating_mul(per_element)).zip(items).map(write).count() / per_element))
    }
}
