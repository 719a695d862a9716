//! Events, which time the work on a stream.

use std::ptr::null_mut;
use std::sync::Arc;

use ferrodnn_ir::Stream;

use super::calls::{Handle, call};
use super::context::Context;
use crate::error::Result;

/// A point in a stream, at which the GPU notes the time.
pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let (current, mut handle) = (context.enter()?, null_mut());
        // SAFETY: the result outlives the call.
        unsafe { call!(current.common, create_event(&mut handle, 0)) }?;
        Ok(Self { context: context.clone(), handle })
    }

    /// Puts it after the work that a stream has now.
    ///
    /// # Safety
    /// The stream must be null or one of this GPU.
    pub unsafe fn record(&mut self, stream: Stream) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the event is ours, and the caller vouches for the stream.
        unsafe { call!(current.common, record_event(self.handle, stream)) }
    }

    /// Waits for it, and gives its time after an earlier event.
    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        let (current, mut milliseconds) = (self.context.enter()?, 0.0);
        // SAFETY: both events are live, and the result outlives the call.
        unsafe {
            call!(current.common, await_event(self.handle))?;
            call!(current.common, elapsed_time(&mut milliseconds, start.handle, self.handle))?;
        }
        Ok(milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(current) = self.context.enter() {
            // SAFETY: the event is ours alone, and the driver keeps one that is pending until the GPU reaches it.
            unsafe { (current.common.destroy_event.function)(self.handle) };
        }
    }
}
