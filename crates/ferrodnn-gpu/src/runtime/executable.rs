//! A plan whose kernels are loaded.

use std::collections::HashSet;
use std::sync::Arc;

use ferrodnn_ir::{Control, Declined, Failure, KernelReport, Memory, Primitive, Program, Workspace};

use super::binary::Cubin;
use super::capture;
use super::driver::{Context, Current, Function};
use crate::error::{Error, Result};
use crate::kernel::{Address, Parameters, Relocation, TensorMap};
use crate::plan::Plan;
use crate::target::Target;

/// A kernel stays loaded for as long as a plan uses it.
pub(super) struct Loaded {
    pub function: Function,
    pub binary: Cubin,
}

pub(super) struct LoadedPlan {
    context: Arc<Context>,
    plan: Plan,
    /// One for each of the plan's launches.
    kernels: Arc<Vec<Arc<Loaded>>>,
    workspace: Workspace,
    /// Whether the card can start a kernel while the one before it drains.
    overlaps: bool,
}

/// Room for any kernel's parameter, aligned for the tensor maps in it.
#[repr(C, align(64))]
struct ParameterBytes([u8; Parameters::LIMIT]);

impl LoadedPlan {
    pub fn new(
        context: Arc<Context>,
        card: Target,
        plan: Plan,
        kernels: Vec<Arc<Loaded>>,
    ) -> std::result::Result<Self, Declined> {
        let workspace = Workspace::new(&plan.program, |kernel| plan.steps[kernel].scratch_bytes)?;
        Ok(Self { context, plan, kernels: kernels.into(), workspace, overlaps: card.capability >= 90 })
    }

    /// Kernels count on the alignment that the graph declares, and would fault without it.
    fn check_alignment(&self, addresses: &[*mut u8]) -> Result<()> {
        for (buffer, address) in self.plan.program.buffers().iter().zip(addresses) {
            let on_device = matches!(buffer.role, ferrodnn_ir::Role::Input | ferrodnn_ir::Role::Output);
            let needed = buffer.alignment.clamp(buffer.data_type.bytes(1), TensorMap::UNIT_BYTES);
            if on_device && !address.addr().is_multiple_of(needed) {
                return Err(Error::InvalidArgument(format!(
                    "{} is at {address:p}, which is not a multiple of {needed}; align it, or declare a lower alignment",
                    buffer.name
                )));
            }
        }
        Ok(())
    }
}

/// Completes a launch's parameter with the addresses of one run.
///
/// # Safety
/// The host scalars in `memory` must be readable.
unsafe fn relocate(
    current: &Current,
    to: &mut [u8],
    parameters: &Parameters,
    memory: &Memory,
    step: usize,
) -> Result<()> {
    let locate = |address| match address {
        Address::Device(buffer) | Address::Host(buffer, _) => memory.buffer(buffer),
        Address::Scratch(offset) => memory.scratch(step).wrapping_add(offset),
    };
    to[..parameters.bytes.len()].copy_from_slice(&parameters.bytes);
    for (at, relocation) in &parameters.relocations {
        let to = &mut to[*at..];
        match *relocation {
            Relocation::Address(address @ Address::Host(_, len)) => {
                // SAFETY: the caller vouches for the scalar, which has `len` bytes.
                to[..len].copy_from_slice(unsafe { std::slice::from_raw_parts(locate(address), len) });
            }
            Relocation::Address(address) => to[..8].copy_from_slice(&(locate(address) as u64).to_le_bytes()),
            Relocation::TensorMap(address, ref map) => {
                let encoded = to.first_chunk_mut().expect("the map has its room");
                current.encode(map, (locate(address) as usize + map.offset_bytes) as u64, encoded)?;
            }
        }
    }
    Ok(())
}

impl ferrodnn_ir::Executable for LoadedPlan {
    fn program(&self) -> &Program {
        &self.plan.program
    }

    fn report(&self, kernel: usize) -> KernelReport {
        KernelReport {
            method: self.plan.steps[kernel].method(),
            alternatives: self.plan.steps[kernel].alternatives(),
            is_winograd: false,
        }
    }

    fn workspace_size(&self) -> usize {
        self.workspace.size()
    }

    fn save(&self) -> Vec<u8> {
        let mut seen = HashSet::new();
        Cubin::save(self.kernels.iter().map(|kernel| &kernel.binary).filter(|binary| seen.insert(binary.key)))
    }

    unsafe fn run(
        &self,
        addresses: &[*mut u8],
        workspace: *mut u8,
        control @ Control { stream, .. }: Control,
    ) -> std::result::Result<(), Failure> {
        self.check_alignment(addresses)?;
        let (current, memory) = (self.context.enter()?, self.workspace.memory(addresses, workspace));
        // SAFETY: the caller vouches for the stream.
        unsafe { capture::share(&current, stream, &self.kernels) }?;
        let (mut rest, mut bytes) = (&self.kernels[..], ParameterBytes([0; Parameters::LIMIT]));
        for (at, step) in self.plan.steps.iter().enumerate() {
            let kernels;
            (kernels, rest) = rest.split_at(step.launches.len());
            if !control.includes(at) {
                continue;
            }
            if let Primitive::Opaque(opaque) = &self.plan.program.kernels()[at].primitive {
                // SAFETY: the caller vouches for the memory, and the workspace has room for the op's scratch.
                unsafe { opaque.call.run(opaque, &memory, memory.scratch(at), stream) }?;
            }
            for (launch, kernel) in step.launches.iter().zip(kernels) {
                // SAFETY: the caller vouches for the memory and the stream, the parameter was laid out with this
                // kernel's source, and every template begins with `await_previous_kernel`.
                unsafe {
                    relocate(&current, &mut bytes.0, &launch.parameters, &memory, at)?;
                    current.launch(&kernel.function, launch.grid, &bytes.0, self.overlaps, stream)?;
                }
            }
        }
        Ok(())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error.to_string())
    }
}
