//! The kinds of device, and what an open one offers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use ferrodnn_cpu::Cpu;
use ferrodnn_graph::error;

use crate::buffer::{Allocation, HostAllocation};
use crate::plan::Constants;
use crate::{Error, Result};

/// A GPU's queue of work, such as a `cudaStream_t`; null is the default one. The CPU ignores it.
pub type Stream = *mut std::ffi::c_void;

/// Where a handle's plans run and its buffers live. As text it is `cpu`, `cuda`, `cuda:N` or `hip`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// This machine's processors.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
    /// The current AMD GPU, for which only plugins have engines.
    Hip,
}

impl Device {
    /// The device that `FERRODNN_DEVICE` names. Without that it is `Hip` if the process has loaded the HIP runtime, so
    /// that the CPU never reads an AMD client's device pointers, and otherwise `Cpu`.
    pub fn from_env() -> Result<Self> {
        match variable("FERRODNN_DEVICE") {
            Some(name) => ferrodnn_graph::Context::at(name.parse(), || "FERRODNN_DEVICE"),
            None if crate::hip::loaded_runtime().is_some() => Ok(Self::Hip),
            None => Ok(Self::Cpu),
        }
    }

    /// The name without a number, which is also the name of our engine for the device.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda(_) => "cuda",
            Self::Hip => "hip",
        }
    }

    pub(crate) fn open(self) -> Result<Arc<dyn Hardware>> {
        match self {
            Self::Cpu => Ok(Arc::new(Processors(Cpu::from_env().map_err(|cause| error!(Invalid, "{cause}"))?))),
            Self::Cuda(number) => crate::cuda::open(number),
            Self::Hip => Ok(Arc::new(crate::hip::PluginsOnly)),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "hip" => Ok(Self::Hip),
            other => (other.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda))
                .ok_or_else(|| error!(Invalid, "{text:?} is no device; the known ones are cpu, cuda, cuda:N and hip")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            _ => f.write_str(self.kind()),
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

    /// What compiles primitives for it, if we have anything.
    fn compiler(&self) -> Option<Arc<dyn ferrodnn_ir::Device>>;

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

    fn compiler(&self) -> Option<Arc<dyn ferrodnn_ir::Device>> {
        Some(Arc::new(self.0.clone()))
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
