//! A plan whose kernels are loaded.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use ferrodnn_ir::{Control, Declined, Executable, Failure, KernelReport, Memory, Primitive, Program, Workspace};

use super::binary::Binary;
use super::capture;
use super::driver::Context;
use super::launches::{Bound, Loaded, ParameterBytes};
use super::replay::Replay;
use crate::error::{Error, Result};
use crate::kernel::TensorMap;
use crate::plan::Plan;
use crate::target::{Target, Vendor};

/// With fewer launches, a graph saves no time.
const LEAST_REPLAYED: usize = 4;

pub(super) struct LoadedPlan {
    /// It comes first so that its graphs go before their kernels.
    replay: Option<Mutex<Replay>>,
    context: Arc<Context>,
    plan: Plan,
    /// By procedure, one for each of its launches.
    kernels: Arc<Vec<Vec<Arc<Loaded>>>>,
    workspace: Workspace,
    /// Whether the card can start a kernel while the one before it drains.
    overlaps: bool,
}

impl LoadedPlan {
    pub fn new(
        context: Arc<Context>,
        card: Target,
        plan: Plan,
        kernels: Vec<Vec<Arc<Loaded>>>,
        may_replay: bool,
    ) -> Result<Self, Declined> {
        let workspace = plan.outline.workspace(|procedure| plan.steps[procedure].scratch_bytes)?;
        // A custom operation's code must be called at every run.
        let is_ours = plan.outline.procedures.iter().all(|own| !matches!(own.primitive(), Primitive::Opaque(_)));
        // Only CUDA's graphs are known to take new addresses while earlier launches of them are under way.
        let may_replay = may_replay && card.vendor() == Vendor::Nvidia;
        let replay = (may_replay && is_ours && plan.sources().count() >= LEAST_REPLAYED).then(Mutex::default);
        Ok(Self { replay, context, plan, kernels: kernels.into(), workspace, overlaps: card.overlaps_kernels() })
    }

    /// Those of the kernel with this number.
    fn launches<'a>(&'a self, memory: Memory<'a>, at: usize) -> impl Iterator<Item = Bound<'a>> + Clone {
        let call = &self.plan.outline.calls[at];
        let (memory, scratch, overlaps) = (memory.for_call(call), memory.scratch(at), self.overlaps);
        let launches = self.plan.steps[call.procedure].launches.iter().zip(&self.kernels[call.procedure]);
        launches.map(move |(launch, kernel)| Bound { launch, kernel, memory, scratch, overlaps })
    }

    /// Kernels count on the alignment that the graph declares, and would fault without it.
    fn check_alignment(&self, addresses: &[*mut u8]) -> Result<()> {
        for (buffer, address) in self.program().buffers().iter().zip(addresses) {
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

impl Executable for LoadedPlan {
    fn program(&self) -> &Program {
        &self.plan.outline.program
    }

    fn primitive(&self, kernel: usize) -> &Primitive {
        self.plan.outline.primitive(kernel)
    }

    fn report(&self, kernel: usize) -> KernelReport {
        let step = &self.plan.steps[self.plan.outline.calls[kernel].procedure];
        KernelReport { method: step.method(), alternatives: step.alternatives(), is_winograd: false }
    }

    fn workspace_size(&self) -> usize {
        self.workspace.size()
    }

    fn save(&self) -> Vec<u8> {
        let mut seen = HashSet::new();
        Binary::save(
            self.kernels.iter().flatten().map(|kernel| &kernel.binary).filter(|binary| seen.insert(binary.key)),
        )
    }

    unsafe fn run(
        &self,
        addresses: &[*mut u8],
        workspace: *mut u8,
        control @ Control { stream, .. }: Control,
    ) -> Result<(), Failure> {
        self.check_alignment(addresses)?;
        let (current, memory) = (self.context.enter()?, self.workspace.memory(addresses, workspace));
        // SAFETY: the caller vouches for the stream.
        let is_captured = unsafe { capture::share(&current, stream, &self.kernels) }?;
        let kernels = self.program().kernels();
        // Inside the caller's own capture the launches become its nodes. A thread that finds the graphs in use does without.
        let replay = self.replay.as_ref().filter(|_| !is_captured && control.only.is_none());
        if let Some(mut replay) = replay.and_then(|replay| replay.try_lock().ok()) {
            let launches = (0..kernels.len()).flat_map(|at| self.launches(memory, at));
            // SAFETY: the caller vouches for the memory and the stream, and a plan's launches never change.
            if unsafe { replay.run(&self.context, &current, launches, stream) }? {
                return Ok(());
            }
        }
        let mut bytes = ParameterBytes::default();
        for (at, kernel) in kernels.iter().enumerate().filter(|&(at, _)| control.includes(at)) {
            if let Primitive::Opaque(opaque) = &kernel.primitive {
                // SAFETY: the caller vouches for the memory, and the workspace has room for the op's scratch.
                unsafe { opaque.call.run(opaque, &memory, memory.scratch(at), stream) }?;
            }
            // SAFETY: the caller vouches for the memory and the stream.
            self.launches(memory, at).try_for_each(|launch| unsafe { launch.queue(&current, &mut bytes, stream) })?;
        }
        Ok(())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error.to_string())
    }
}
