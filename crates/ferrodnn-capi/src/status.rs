//! Statuses, the last error, and the version.

use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrodnn::internal::{contained, install_log, log_message};
use ferrodnn::{Error, ErrorKind, Result};
use ferrodnn_graph::abi::{VERSION, severity, status};
use ferrodnn_graph::error;

use crate::buffer::{Out, TextBuffer, put};

/// A `hipdnnStatus_t`.
pub type Status = i32;

/// The most bytes of a message, without its NUL.
const LONGEST_MESSAGE: usize = 2047;

thread_local! {
    static LAST_ERROR: RefCell<String> = const { RefCell::new(String::new()) };
}

/// The body of every function that returns a status. A failure or a panic is logged and becomes the last error.
#[inline]
pub fn report(body: impl FnOnce() -> Result<()>) -> Status {
    install_log(severity::OFF);
    contained(ErrorKind::Backend(status::INTERNAL_ERROR), body).map_or_else(fail, |()| status::SUCCESS)
}

#[cold]
fn fail(error: Error) -> Status {
    log_message(severity::ERROR, &error.to_string());
    set_last_error(&error);
    match error.kind() {
        ErrorKind::Backend(status) => status,
        ErrorKind::NotSet | ErrorKind::Invalid | ErrorKind::BadIndex => status::BAD_PARAM,
        ErrorKind::Unsupported => status::NOT_SUPPORTED,
        ErrorKind::Device => status::EXECUTION_FAILED,
        ErrorKind::Plugin => status::PLUGIN_ERROR,
        ErrorKind::OutOfMemory => status::ALLOC_FAILED,
        _ => status::INTERNAL_ERROR,
    }
}

pub fn set_last_error(error: &Error) {
    let mut message = error.to_string();
    let end = (0..=LONGEST_MESSAGE).rfind(|&end| message.is_char_boundary(end));
    message.truncate(end.unwrap_or_default());
    // A thread that is ending keeps no message.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
}

pub fn null_pointer(what: &str) -> Error {
    error!(Backend(status::BAD_PARAM_NULL_POINTER), "{what} is null")
}

/// What a pointer that must not be null refers to.
pub fn required<T>(pointer: Option<T>, what: &str) -> Result<T> {
    pointer.ok_or_else(|| null_pointer(what))
}

/// Locks state that every call leaves consistent, even one that panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnGetErrorString(status: Status) -> *const c_char {
    /// Each name with a NUL, at the position of its number.
    static NAMES: [[u8; 64]; status::ALL.len()] = {
        let (mut names, mut at) = ([[0; 64]; status::ALL.len()], 0);
        while at < names.len() {
            let name = status::ALL[at].name.as_bytes();
            names[status::ALL[at].value as usize].split_at_mut(name.len()).0.copy_from_slice(name);
            at += 1;
        }
        names
    };
    NAMES.get(status as usize).map_or(c"HIPDNN_STATUS_UNKNOWN".as_ptr(), |name| name.as_ptr().cast())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetLastErrorString(message: *mut c_char, capacity: usize) {
    // SAFETY: the buffer is null or has this capacity.
    copy_last_error(unsafe { TextBuffer::new(message, capacity) }, RefCell::take);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnPeekLastErrorString_ext(message: *mut c_char, capacity: usize) {
    // SAFETY: the buffer is null or has this capacity.
    copy_last_error(unsafe { TextBuffer::new(message, capacity) }, |last| last.borrow().clone());
}

fn copy_last_error(buffer: Option<TextBuffer>, read: impl FnOnce(&RefCell<String>) -> String) {
    match buffer.filter(|buffer| buffer.capacity() > 0) {
        Some(buffer) => buffer.write_truncated(&LAST_ERROR.try_with(read).unwrap_or_default()),
        None => set_last_error(&error!(Invalid, "the buffer for the last error is null or empty")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnVersionString_ext() -> *const c_char {
    VERSION.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnGetVersion_ext(version: Out<*const c_char>) -> Status {
    report(|| put(version, "version", || Ok(VERSION.as_ptr())))
}
