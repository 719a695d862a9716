//! A plan's launches, with the addresses of one run.

use std::sync::Arc;

use ferrodnn_ir::{Memory, Stream};

use super::binary::Binary;
use super::driver::{Current, Function};
use crate::error::Result;
use crate::kernel::{Address, KernelLaunch, Parameters, Relocation};

/// A kernel stays loaded for as long as a plan uses it.
pub(super) struct Loaded {
    pub function: Function,
    pub binary: Binary,
}

/// Room for any kernel's parameter, aligned for the tensor maps in it.
#[repr(C, align(64))]
pub(super) struct ParameterBytes(pub [u8; Parameters::LIMIT]);

impl Default for ParameterBytes {
    fn default() -> Self {
        Self([0; Parameters::LIMIT])
    }
}

/// One launch of one run.
pub(super) struct Bound<'a> {
    pub launch: &'a KernelLaunch,
    pub kernel: &'a Arc<Loaded>,
    /// As its procedure sees it.
    pub memory: Memory<'a>,
    pub scratch: *mut u8,
    /// Whether it may start while the kernel before it drains.
    pub overlaps: bool,
}

impl Bound<'_> {
    /// What this run adds to its parameter: for each relocation an address, or the bytes of a host scalar.
    ///
    /// # Safety
    /// The host scalars in the memory must be readable.
    pub unsafe fn operands(&self) -> impl Iterator<Item = u64> {
        self.launch.parameters.relocations.iter().map(|(_, relocation)| {
            let (Relocation::Address(address) | Relocation::TensorMap(address, _)) = *relocation;
            match address {
                Address::Device(buffer) => self.memory.buffer(buffer) as u64,
                Address::Scratch(offset) => self.scratch.wrapping_add(offset) as u64,
                Address::Host(buffer, len) => {
                    let mut bytes = [0; size_of::<u64>()];
                    // SAFETY: the caller vouches for the scalar, which has `len` bytes.
                    bytes[..len]
                        .copy_from_slice(unsafe { std::slice::from_raw_parts(self.memory.buffer(buffer), len) });
                    u64::from_le_bytes(bytes)
                }
            }
        })
    }

    /// Writes its whole parameter.
    ///
    /// # Safety
    /// As for [`operands`](Self::operands).
    pub unsafe fn relocate(&self, current: &Current, ParameterBytes(to): &mut ParameterBytes) -> Result<()> {
        let Parameters { bytes, relocations, .. } = &self.launch.parameters;
        to[..bytes.len()].copy_from_slice(bytes);
        // SAFETY: the caller's promise is passed on.
        for ((at, relocation), operand) in relocations.iter().zip(unsafe { self.operands() }) {
            match relocation {
                Relocation::Address(_) => to[*at..][..size_of::<u64>()].copy_from_slice(&operand.to_le_bytes()),
                Relocation::TensorMap(_, map) => {
                    let encoded = to[*at..].first_chunk_mut().expect("the map has its room");
                    current.encode(map, operand + map.offset_bytes as u64, encoded)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The memory must be as [`Executable::run`](ferrodnn_ir::Executable::run) asks, and the stream of this context.
    pub unsafe fn queue(&self, current: &Current, bytes: &mut ParameterBytes, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the memory and the stream, the parameter was laid out with this kernel's source,
        // and every template begins with `await_previous_kernel`.
        unsafe {
            self.relocate(current, bytes)?;
            current.launch(&self.kernel.function, self.launch.grid, &bytes.0, self.overlaps, stream)
        }
    }
}
