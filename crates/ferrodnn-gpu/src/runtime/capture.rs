//! Keeps alive what a captured graph uses, after its plan is gone.

use std::any::Any;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_ir::Stream;

use super::driver::Current;
use crate::error::Result;

type Resource = Arc<dyn Any + Send + Sync>;

/// What graphs have let go of. The driver tells us on a thread that may not call it, so these are freed later.
static RELEASED: Mutex<Vec<Resource>> = Mutex::new(Vec::new());

/// Whether the stream is being captured. If so, its graph shares the resource from now on.
///
/// # Safety
/// The stream must be null or one of the current context.
pub(super) unsafe fn share<T: Any + Send + Sync>(current: &Current, stream: Stream, resource: &Arc<T>) -> Result<bool> {
    unsafe extern "C" fn release(object: *mut c_void) {
        // SAFETY: this is the box that was leaked below, and the driver calls once.
        let resource = unsafe { Box::from_raw(object.cast::<Resource>()) };
        RELEASED.lock().unwrap_or_else(PoisonError::into_inner).push(*resource);
    }
    // SAFETY: the caller vouches for the stream, and any thread may take the box.
    unsafe {
        let Some(capture) = current.capture_of(stream)? else { return Ok(false) };
        capture.on_destruction(release, Box::into_raw(Box::new(resource.clone() as Resource)).cast()).map(|()| true)
    }
}

/// Frees what only destroyed graphs were using.
pub(super) fn free_released() {
    let released = std::mem::take(&mut *RELEASED.lock().unwrap_or_else(PoisonError::into_inner));
    drop(released);
}
