//! The caller's memory: results, input arrays, and buffers for bytes and text.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use ferrodnn::Result;
use ferrodnn_graph::abi::status;
use ferrodnn_graph::ensure;

use crate::status::{null_pointer, required};

/// A pointer through which a function returns a value.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Makes a value and returns it through a pointer, unless that is null.
pub fn put<T>(out: Out<T>, what: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    let out = required(out, what)?;
    out.write(make()?);
    Ok(())
}

/// # Safety
/// The pointer must be null, or to this many elements that stay as they are for `'a`.
pub unsafe fn slice<'a, T>(elements: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if elements.is_null() {
        return Err(null_pointer(what));
    }
    ensure!(elements.is_aligned(), "{what} is not aligned");
    ensure!(count <= isize::MAX as usize / size_of::<T>(), "{what} cannot have {count} elements");
    // SAFETY: the caller vouches for the elements.
    Ok(unsafe { std::slice::from_raw_parts(elements, count) })
}

/// hipDNN's sized call: a null buffer asks for the size.
///
/// # Safety
/// The buffer must be null or have this capacity.
pub unsafe fn put_bytes(bytes: &[u8], capacity: usize, size: Out<usize>, buffer: *mut u8) -> Result<()> {
    let (size, needed) = (required(size, "size")?, bytes.len());
    if !buffer.is_null() {
        let too_small = status::BAD_PARAM_SIZE_INSUFFICIENT;
        ensure!(capacity >= needed, Backend(too_small), "the buffer has {capacity} bytes, but needs {needed}");
        // SAFETY: the buffer has room for the bytes.
        unsafe { buffer.copy_from_nonoverlapping(bytes.as_ptr(), needed) };
    }
    size.write(needed);
    Ok(())
}

/// The caller's room for a C string.
pub struct TextBuffer {
    start: *mut u8,
    capacity: usize,
}

impl TextBuffer {
    /// `None` for a null pointer.
    ///
    /// # Safety
    /// Any other must be to `capacity` bytes that can be written for as long as the result lives.
    pub unsafe fn new(start: *mut c_char, capacity: usize) -> Option<Self> {
        (!start.is_null()).then_some(Self { start: start.cast(), capacity })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Writes as much of the text as leaves room for the NUL.
    pub fn write_truncated(&self, text: &str) {
        let Some(room) = self.capacity.checked_sub(1) else { return };
        let length = text.len().min(room);
        // SAFETY: the text and its NUL fit.
        unsafe {
            self.start.copy_from_nonoverlapping(text.as_ptr(), length);
            self.start.add(length).write(0);
        }
    }

    pub fn write(&self, text: &str) -> Result<()> {
        ensure!(text.len() < self.capacity, "the buffer has {} bytes, but needs {}", self.capacity, text.len() + 1);
        self.write_truncated(text);
        Ok(())
    }
}

/// hipDNN's way to return several texts: if any buffer is null, each length is set to the room that its text needs.
///
/// # Safety
/// Each length must be null or writable. If no buffer is null, each must have the capacity that its length holds.
pub unsafe fn put_texts<const N: usize>(texts: [&str; N], buffers: [(*mut c_char, *mut usize); N]) -> Result<()> {
    if buffers.iter().any(|(_, length)| length.is_null()) {
        return Err(null_pointer("a length"));
    }
    let asks_for_lengths = buffers.iter().any(|(start, _)| start.is_null());
    // SAFETY: the caller vouches for the lengths and the buffers.
    texts.into_iter().zip(buffers).try_for_each(|(text, (start, length))| unsafe {
        if asks_for_lengths {
            length.write(text.len() + 1);
            return Ok(());
        }
        TextBuffer { start: start.cast(), capacity: *length }.write(text)
    })
}
