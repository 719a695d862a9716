//! The types and numbers of hipDNN's plugin interface.

use std::ffi::{CStr, c_char, c_void};

/// A plugin's handle, execution context or policy.
pub type Raw = *mut c_void;
/// A `hipdnnPluginStatus_t`.
pub type Status = i32;

pub(super) const SUCCESS: Status = 0;
pub(super) const BAD_PARAM: Status = 1;
pub(super) const INTERNAL_ERROR: Status = 3;
pub(super) const NOT_APPLICABLE: Status = 5;

/// The members of `hipdnnPluginType_t`.
pub(super) const ENGINE: i32 = 1;
pub(super) const HEURISTIC: i32 = 2;

/// A `hipdnnPluginConstData_t`, which is also a `hipdnnBackendFlatbufferData_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Data {
    /// The first byte.
    pub ptr: *const u8,
    /// The number of bytes.
    pub size: usize,
}

impl Data {
    pub(super) const EMPTY: Self = Self { ptr: std::ptr::null(), size: 0 };

    /// Lends these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self { ptr: bytes.as_ptr(), size: bytes.len() }
    }

    /// The bytes, of which a null pointer has none.
    ///
    /// # Safety
    /// They must stay as they are for `'a`.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for the bytes.
        if self.ptr.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(self.ptr, self.size) } }
    }
}

/// A `hipdnnPluginDeviceBuffer_t`.
#[repr(C)]
pub struct DeviceBuffer {
    pub(super) uid: i64,
    pub(super) address: *mut u8,
}

/// A copy of a C string, which is empty for a null pointer.
///
/// # Safety
/// Any other pointer must be to text that ends in NUL.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller vouches for the text.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}
