//! A program whose kernels are planned.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ferrodnn_ir::{
    BufferId, Call, CompileOptions, Control, Declined, Digest, Executable, Failure, Interrupt, KernelReport, Memory,
    Outline, Primitive, Program, Workspace,
};

use crate::isa::Isa;
use crate::packing::Store;
use crate::scratch::Aligned;
use crate::step::{Planned, Run};
use crate::variant::Variant;

/// The packed constants of one step of one call.
type Arrays = Vec<Arc<Aligned>>;

pub(crate) struct Compiled {
    outline: Outline,
    /// By procedure.
    steps: Vec<Arc<[Planned]>>,
    workspace: Workspace,
    isa: Isa,
    digests: HashMap<BufferId, Digest>,
    /// In the order in which the steps run.
    packed: OnceLock<Vec<Arrays>>,
}

impl Compiled {
    pub fn new(
        outline: Outline,
        steps: Vec<Arc<[Planned]>>,
        isa: Isa,
        options: &CompileOptions,
    ) -> Result<Self, Declined> {
        let workspace = outline.workspace(|procedure| match outline.procedures[procedure].primitive() {
            Primitive::Opaque(opaque) => opaque.scratch_size,
            _ => steps[procedure].iter().map(|planned| planned.resources.scratch_size()).max().unwrap_or(0),
        })?;
        Ok(Self { outline, steps, workspace, isa, digests: options.constants.clone(), packed: OnceLock::new() })
    }

    /// # Safety
    /// The memory must hold the constants.
    unsafe fn packed(&self, memory: Memory) -> &[Arrays] {
        self.packed.get_or_init(|| {
            let mut store = None;
            let mut pack = |call: &Call, Planned { step, resources }: &Planned| {
                let digest = |buffer: BufferId| self.digests[&call.arguments[buffer.index()]];
                let (arrays, are_new): (Arrays, Vec<_>) = resources
                    .packings
                    .iter()
                    .map(|packing| store.get_or_insert_with(Store::open).find_or_add(packing, digest))
                    .unzip();
                if are_new.contains(&true) {
                    let (memory, scratch) = (memory.for_call(call), Aligned::new(resources.scratch_size()));
                    // SAFETY: the step reads only constants, and the scratch is as it was planned. It fills only the new
                    // arrays, which nobody else can find while the store is open.
                    let run = unsafe { Run::new(&memory, scratch.start(), resources, &arrays, Interrupt::default()) };
                    step.pack_constants(&run, &are_new);
                }
                arrays
            };
            let steps = self
                .outline
                .calls
                .iter()
                .flat_map(|call| self.steps[call.procedure].iter().zip(std::iter::repeat(call)));
            steps.map(|(planned, call)| pack(call, planned)).collect()
        })
    }
}

impl Executable for Compiled {
    fn program(&self) -> &Program {
        &self.outline.program
    }

    fn primitive(&self, kernel: usize) -> &Primitive {
        self.outline.primitive(kernel)
    }

    fn report(&self, kernel: usize) -> KernelReport {
        let steps = &self.steps[self.outline.calls[kernel].procedure];
        let Some(Planned { step, resources }) = steps.first() else {
            return KernelReport { method: "its own code".into(), ..KernelReport::default() };
        };
        let phases = if steps.len() > 1 { format!("{} phases, the first by ", steps.len()) } else { String::new() };
        let threads = resources.thread_count;
        let plural = if threads == 1 { "" } else { "s" };
        let contracts = matches!(self.program().kernels()[kernel].primitive, Primitive::Contraction(_));
        KernelReport {
            method: format!("{phases}{}; {}, {threads} thread{plural}", step.method(), self.isa),
            alternatives: if contracts { Variant::ALL.len() - 1 } else { 0 },
            is_winograd: steps.iter().any(|planned| planned.step.is_winograd()),
        }
    }

    fn workspace_size(&self) -> usize {
        self.workspace.size()
    }

    unsafe fn pack(&self, addresses: &[*mut u8]) {
        // SAFETY: the caller vouches for the constants.
        unsafe { self.packed(self.workspace.memory(addresses, std::ptr::null_mut())) };
    }

    unsafe fn run(&self, addresses: &[*mut u8], workspace: *mut u8, control: Control) -> Result<(), Failure> {
        let (memory, Control { stream, interrupt, .. }) = (self.workspace.memory(addresses, workspace), control);
        // SAFETY: the caller vouches for the memory.
        let mut rest = unsafe { self.packed(memory) };
        for (at, (kernel, call)) in self.program().kernels().iter().zip(&*self.outline.calls).enumerate() {
            let (steps, scratch) = (&self.steps[call.procedure], memory.scratch(at));
            let packed = rest.split_off(..steps.len()).expect("each step has its arrays");
            if !control.includes(at) {
                continue;
            }
            if let Primitive::Opaque(opaque) = &kernel.primitive {
                // SAFETY: the caller vouches for the memory, and the workspace has room for the scratch.
                unsafe { opaque.call.run(opaque, &memory, scratch, stream) }?;
            }
            let memory = memory.for_call(call);
            for (Planned { step, resources }, arrays) in steps.iter().zip(packed) {
                // SAFETY: the caller vouches for the memory, the workspace has room for the scratch of each step, and
                // the arrays were packed as this one asks.
                let run = unsafe { Run::new(&memory, scratch, resources, arrays, interrupt) };
                step.run(&run);
                if run.met_bad_index() {
                    return Err(Failure::bad_index(kernel));
                }
            }
            interrupt.check()?;
        }
        Ok(())
    }
}
