//! An NVIDIA GPU as a handle's device.

use std::sync::Arc;

use ferrodnn_gpu::{DeviceBuffer, Event, Gpu};
use ferrodnn_graph::error;

use crate::buffer::Allocation;
use crate::device::{Hardware, Mark, Timer};
use crate::plan::Constants;
use crate::{Error, Result, Stream};

pub(crate) fn open(number: usize) -> Result<Arc<dyn Hardware>> {
    Ok(Arc::new(Gpu::open(number).map_err(translate)?))
}

fn translate(cause: ferrodnn_gpu::Error) -> Error {
    match cause {
        ferrodnn_gpu::Error::OutOfMemory(_) => error!(OutOfMemory, "{cause}"),
        ferrodnn_gpu::Error::InvalidArgument(_) => error!(Invalid, "{cause}"),
        ferrodnn_gpu::Error::Driver { .. } => error!(Device, "{cause}"),
        _ => error!(Unsupported, "{cause}"),
    }
}

impl Hardware for Gpu {
    fn model(&self) -> String {
        format!("{}, sm_{}", self.name(), self.target().capability)
    }

    fn compiler(&self) -> Option<Arc<dyn ferrodnn_ir::Device>> {
        Some(Arc::new(self.clone()))
    }

    fn allocate_zeros(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(self.zeros(bytes).map_err(translate)?))
    }

    fn synchronize(&self) -> Result<()> {
        Gpu::synchronize(self).map_err(translate)
    }

    fn timer(&self) -> Result<Box<dyn Timer>> {
        Ok(Box::new([self.event().map_err(translate)?, self.event().map_err(translate)?]))
    }

    unsafe fn share_with_capture(&self, stream: Stream, constants: &Arc<Constants>) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Gpu::share_with_capture(self, stream, constants) }.map_err(translate)
    }
}

impl Timer for [Event; 2] {
    unsafe fn record(&mut self, mark: Mark, stream: Stream) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self[mark as usize].record(stream) }.map_err(translate)
    }

    fn milliseconds(&self) -> Result<f32> {
        let [start, stop] = self;
        stop.milliseconds_since(start).map_err(translate)
    }
}

impl Allocation for DeviceBuffer {
    fn address(&self) -> *mut u8 {
        self.as_ptr()
    }

    fn write(&mut self, source: &[u8]) -> Result<()> {
        DeviceBuffer::write(self, source).map_err(translate)
    }

    fn read(&self, target: &mut [u8]) -> Result<()> {
        DeviceBuffer::read(self, target).map_err(translate)
    }
}
