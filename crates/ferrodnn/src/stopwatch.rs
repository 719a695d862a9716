//! Times the work on a stream by the device's own clock.

use std::sync::Arc;

use crate::device::{Mark, Timer};
use crate::{Handle, Result, Stream};

/// A start and a stop on one stream of a handle. It can be used again and again.
pub struct Stopwatch {
    timer: Box<dyn Timer>,
    handle: Handle,
    stream: Stream,
}

// SAFETY: a device's streams may be used from any thread.
unsafe impl Send for Stopwatch {}

impl Stopwatch {
    /// # Safety
    /// The stream must belong to the handle's device whenever this is started or stopped.
    pub unsafe fn new(handle: &Handle, stream: Stream) -> Result<Self> {
        Ok(Self { timer: handle.0.hardware.timer()?, handle: handle.clone(), stream })
    }

    /// The handle that it was made for.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Whether it was made for this handle and stream.
    pub fn is_for(&self, handle: &Handle, stream: Stream) -> bool {
        Arc::ptr_eq(&self.handle.0, &handle.0) && self.stream == stream
    }

    /// Starts once the work that is queued now is done, without waiting for that.
    pub fn start(&mut self) -> Result<()> {
        // SAFETY: the caller of `new` vouched for the stream.
        unsafe { self.timer.record(Mark::Start, self.stream) }
    }

    /// Stops once the work that is queued now is done, without waiting for that.
    pub fn stop(&mut self) -> Result<()> {
        // SAFETY: the caller of `new` vouched for the stream.
        unsafe { self.timer.record(Mark::Stop, self.stream) }
    }

    /// Waits for the stop, and gives the time from the start.
    pub fn milliseconds(&self) -> Result<f32> {
        self.timer.milliseconds()
    }
}
