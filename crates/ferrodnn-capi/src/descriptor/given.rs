//! The array of a set call.

use std::ffi::c_void;
use std::sync::Arc;

use ferrodnn::Result;
use ferrodnn_graph::abi::{element_size, tag};
use ferrodnn_graph::{ensure, error};

use super::{Descriptor, Draft};
use crate::buffer::slice;
use crate::handle::Handle;
use crate::status::required;

/// Elements that the caller passes. Each reader checks the tag, the buffer and the count in hipDNN's order.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub tag: i32,
    pub count: i64,
    elements: *const c_void,
    call: std::marker::PhantomData<&'a ()>,
}

impl<'a> Given<'a> {
    /// # Safety
    /// The buffer must be null, or hold `count` elements with this tag for `'a`. Handles and descriptors among them
    /// must be null or live.
    pub unsafe fn new(tag: i32, count: i64, elements: *const c_void) -> Self {
        Self { tag, count, elements, call: std::marker::PhantomData }
    }

    /// The elements as `T`, which is the Rust type for `tag`, or `u8` for their bytes.
    #[inline]
    pub fn list<T>(self, tag: i32) -> Result<&'a [T]> {
        check_tag(self.tag, tag)?;
        let count = usize::try_from(self.count).unwrap_or_default().saturating_mul(element_size(tag) / size_of::<T>());
        // SAFETY: the buffer has this many bytes of elements with the tag.
        let elements = unsafe { slice(self.elements.cast(), count, "the buffer") }?;
        ensure!(self.count >= 0, "the count {} is negative", self.count);
        Ok(elements)
    }

    pub fn some<T>(self, tag: i32) -> Result<&'a [T]> {
        Some(self.list(tag)?).filter(|list| !list.is_empty()).ok_or_else(|| error!(Invalid, "the count is 0"))
    }

    pub fn one<T: Copy>(self, tag: i32) -> Result<T> {
        Self { count: 0, ..self }.list::<T>(tag)?;
        self.strict(tag)
    }

    /// One element, for the descriptors that check the count before the buffer.
    pub fn strict<T: Copy>(self, tag: i32) -> Result<T> {
        ensure!(self.count == 1, "expected one element, found {}", self.count);
        Ok(self.list(tag)?[0])
    }

    pub fn flag(self) -> Result<bool> {
        Ok(self.one::<u8>(tag::BOOLEAN)? != 0)
    }

    pub fn text(self) -> Result<&'a str> {
        str::from_utf8(self.list(tag::CHAR)?).map_err(|cause| error!(Invalid, "text must be UTF-8: {cause}"))
    }

    pub fn handle(self) -> Result<&'a Handle> {
        required(self.strict(tag::HANDLE)?, "the handle")
    }

    pub fn descriptors(self) -> Result<&'a [Option<&'a Descriptor>]> {
        self.some(tag::BACKEND_DESCRIPTOR)
    }

    /// One finalized descriptor of this kind.
    pub fn finalized<D: Draft>(self) -> Result<Arc<D::Final>> {
        required::<&Descriptor>(self.strict(tag::BACKEND_DESCRIPTOR)?, D::NAME)?.finalized::<D>().cloned()
    }
}

pub fn check_tag(given: i32, expected: i32) -> Result<()> {
    ensure!(given == expected, "the attribute has type {expected}, not {given}");
    Ok(())
}
