//! Kernels whose code belongs to someone else.

use std::fmt::Debug;
use std::sync::Arc;

use crate::{Failure, Memory, Stream, View};

/// A call that is never fused or dropped.
#[derive(Clone, Debug)]
pub struct Opaque {
    /// What it reads.
    pub inputs: Vec<View>,
    /// What it writes.
    pub outputs: Vec<View>,
    /// The bytes of workspace that it needs for itself.
    pub scratch_size: usize,
    /// The code.
    pub call: Arc<dyn OpaqueCall>,
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.call, &other.call) && (&self.inputs, &self.outputs) == (&other.inputs, &other.outputs)
    }
}

/// The code behind an [`Opaque`] kernel.
pub trait OpaqueCall: Debug + Send + Sync {
    /// Runs the kernel, or on a GPU queues it on `stream`.
    ///
    /// # Safety
    /// `memory` must hold the kernel's views and `scratch` its `scratch_size` bytes, on the device that the call was
    /// made for, and nothing else may use the outputs or the scratch meanwhile.
    unsafe fn run(&self, kernel: &Opaque, memory: &Memory, scratch: *mut u8, stream: Stream) -> Result<(), Failure>;
}
