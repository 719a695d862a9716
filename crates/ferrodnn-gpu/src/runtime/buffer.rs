//! Device memory that frees itself.

use std::sync::Arc;

use super::driver::Context;
use crate::error::{Error, Result};

/// Bytes in a GPU's memory, aligned to 256.
///
/// Copies wait for all the work queued on the GPU, on any stream, so they never race with a kernel.
pub struct DeviceBuffer {
    context: Arc<Context>,
    address: u64,
    len: usize,
}

impl DeviceBuffer {
    pub(super) fn zeros(context: &Arc<Context>, len: usize) -> Result<Self> {
        // Elements narrower than a byte are stored a whole word at a time.
        let address = context.enter()?.allocate_zeros(len.max(1).checked_next_multiple_of(4).unwrap_or(len))?;
        Ok(Self { context: context.clone(), address, len })
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address on the device, which the host cannot dereference.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// Replaces the contents with `bytes`, which must be as long.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_len(bytes.len())?;
        let current = self.context.enter()?;
        current.synchronize()?;
        // SAFETY: the lengths are equal.
        unsafe { current.upload(self.address, bytes) }?;
        current.synchronize()
    }

    /// Copies the contents into `bytes`, which must be as long.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.check_len(bytes.len())?;
        let current = self.context.enter()?;
        current.synchronize()?;
        // SAFETY: the lengths are equal.
        unsafe { current.download(self.address, bytes) }
    }

    fn check_len(&self, len: usize) -> Result<()> {
        if len == self.len {
            return Ok(());
        }
        Err(Error::InvalidArgument(format!("the host has {len} bytes and the device buffer {}", self.len)))
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if let Ok(current) = self.context.enter() {
            // SAFETY: the allocation is ours, and the driver lets queued kernels finish before it frees it.
            unsafe { current.free(self.address) };
        }
    }
}

impl std::fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DeviceBuffer({} bytes at {:#x})", self.len, self.address)
    }
}
