//! The kinds of device, and what an open one offers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use ferrodnn_cpu::Cpu;
use ferrodnn_gpu::{current_hip_device, loaded_hip_runtime};
use ferrodnn_graph::error;

use crate::buffer::{Allocation, HostAllocation};
use crate::plan::Constants;
use crate::{Error, Result};

/// A GPU's queue of work, such as a `cudaStream_t`; null is the default one. The CPU ignores it.
pub type Stream = *mut std::ffi::c_void;

/// Where a handle's plans run and its buffers live. As text it is `cpu`, `cuda`, `cuda:N`, `hip` or `hip:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// This machine's processors.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
    /// The AMD GPU with this number. Plain `hip` is the one that the thread has chosen with `hipSetDevice`.
    Hip(usize),
}

impl Device {
    /// The device that `FERRODNN_DEVICE` names. Without that it is `Hip` if the process has loaded the HIP runtime, so
    /// that the CPU never reads an AMD client's device pointers, and otherwise `Cpu`.
    pub fn from_env() -> Result<Self> {
        match variable("FERRODNN_DEVICE") {
            Some(name) => ferrodnn_graph::Context::at(name.parse(), || "FERRODNN_DEVICE"),
            None if loaded_hip_runtime().is_some() => Ok(Self::current_hip()),
            None => Ok(Self::Cpu),
        }
    }

    fn current_hip() -> Self {
        Self::Hip(current_hip_device().unwrap_or(0))
    }

    /// The name without a number, which is also the name of our engine for the device.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda(_) => "cuda",
            Self::Hip(_) => "hip",
        }
    }

    pub(crate) fn open(self) -> Result<Arc<dyn Hardware>> {
        match self {
            Self::Cpu => Ok(Arc::new(Processors(Cpu::from_env().map_err(|cause| error!(Invalid, "{cause}"))?))),
            Self::Cuda(number) => crate::gpu::open_cuda(number),
            Self::Hip(number) => crate::gpu::open_hip(number),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let (kind, number) = name.split_once(':').map_or((&*name, None), |(kind, number)| (kind, Some(number.parse())));
        match (kind, number) {
            ("cpu", None) => Ok(Self::Cpu),
            ("cuda", None) => Ok(Self::Cuda(0)),
            ("hip", None) => Ok(Self::current_hip()),
            ("cuda", Some(Ok(number))) => Ok(Self::Cuda(number)),
            ("hip", Some(Ok(number))) => Ok(Self::Hip(number)),
            _ => Err(error!(Invalid, "{text:?} is no device; the known ones are cpu, cuda, cuda:N, hip and hip:N")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(number) | Self::Hip(number) => write!(f, "{}:{number}", self.kind()),
            Self::Cpu => f.write_str(self.kind()),
        }
    }
}

/// The value of an environment variable, unless it is unset or blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// An open device.
pub(crate) trait Hardware: Send + Sync {
    /// What tells it from devices on which other choices would be fastest.
    fn model(&self) -> String;

    /// What compiles primitives for it.
    fn compiler(&self) -> Arc<dyn ferrodnn_ir::Device>;

    /// Checks that all is there that [`compiler`](Self::compiler) needs.
    fn check_ready(&self) -> Result<()> {
        Ok(())
    }

    fn allocate_zeros(&self, bytes: usize) -> Result<Box<dyn Allocation>>;

    /// Waits for all the work that is queued.
    fn synchronize(&self) -> Result<()>;

    fn timer(&self) -> Result<Box<dyn Timer>>;

    /// If the work on a stream is being recorded, keeps a plan's constants alive for as long as it can be replayed.
    ///
    /// # Safety
    /// The stream must belong to the device.
    unsafe fn share_with_capture(&self, _: Stream, _: &Arc<Constants>) -> Result<()> {
        Ok(())
    }
}

/// One of the two events of a [`Timer`].
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Start,
    Stop,
}

/// Two events, at which a device notes the time.
pub(crate) trait Timer: Send {
    /// Puts one after the work that a stream has now.
    ///
    /// # Safety
    /// The stream must belong to the device.
    unsafe fn record(&mut self, mark: Mark, stream: Stream) -> Result<()>;

    /// Waits for the stop, and gives the time from the start.
    fn milliseconds(&self) -> Result<f32>;
}

struct Processors(Cpu);

impl Hardware for Processors {
    fn model(&self) -> String {
        format!("cpu {} x{}", self.0.isa(), self.0.threads())
    }

    fn compiler(&self) -> Arc<dyn ferrodnn_ir::Device> {
        Arc::new(self.0.clone())
    }

    fn allocate_zeros(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(HostAllocation::zeros(bytes)?))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn timer(&self) -> Result<Box<dyn Timer>> {
        Ok(Box::new([Instant::now(); 2]))
    }
}

/// The CPU's work is done when its call returns.
impl Timer for [Instant; 2] {
    unsafe fn record(&mut self, mark: Mark, _: Stream) -> Result<()> {
        self[mark as usize] = Instant::now();
        Ok(())
    }

    fn milliseconds(&self) -> Result<f32> {
        let [start, stop] = *self;
        Ok((stop - start).as_secs_f32() * 1e3)
    }
}
