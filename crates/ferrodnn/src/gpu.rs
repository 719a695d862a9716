//! A GPU as a handle's device.

use std::sync::Arc;

use ferrodnn_gpu::{DeviceBuffer, Event, Gpu, Vendor};
use ferrodnn_graph::error;
use ferrodnn_ir::{CompileOptions, Declined, Executable, Program};

use crate::buffer::Allocation;
use crate::device::{Hardware, Mark, Timer};
use crate::plan::Constants;
use crate::{Error, Result, Stream};

pub(crate) fn open_cuda(number: usize) -> Result<Arc<dyn Hardware>> {
    Ok(Arc::new(Gpu::open(Vendor::Nvidia, number).map_err(translate)?))
}

/// Plugins reach the GPU by their own means, so they get the device even if we find no runtime for it.
pub(crate) fn open_hip(number: usize) -> Result<Arc<dyn Hardware>> {
    match Gpu::open(Vendor::Amd, number) {
        Ok(gpu) => Ok(Arc::new(gpu)),
        Err(cause @ ferrodnn_gpu::Error::NoSuchDevice { .. }) => Err(translate(cause)),
        Err(cause) => Ok(Arc::new(OutOfReach(error!(Device, "{cause}")))),
    }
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
        format!("{}, {}", self.name(), self.target().isa)
    }

    fn compiler(&self) -> Arc<dyn ferrodnn_ir::Device> {
        Arc::new(self.clone())
    }

    fn check_ready(&self) -> Result<()> {
        self.find_compiler().map_err(translate)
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

/// A GPU that could not be opened. Whatever is asked of it gives the reason.
#[derive(Clone)]
struct OutOfReach(Error);

impl Hardware for OutOfReach {
    fn model(&self) -> String {
        "hip".into()
    }

    fn compiler(&self) -> Arc<dyn ferrodnn_ir::Device> {
        Arc::new(self.clone())
    }

    fn check_ready(&self) -> Result<()> {
        Err(self.0.clone())
    }

    fn allocate_zeros(&self, _: usize) -> Result<Box<dyn Allocation>> {
        Err(self.0.clone())
    }

    fn synchronize(&self) -> Result<()> {
        Err(self.0.clone())
    }

    fn timer(&self) -> Result<Box<dyn Timer>> {
        Err(self.0.clone())
    }
}

impl ferrodnn_ir::Device for OutOfReach {
    fn compile(&self, _: &Program, _: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        Err(Declined(self.0.to_string()))
    }
}
