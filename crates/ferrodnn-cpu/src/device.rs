//! Fuses a program, plans each of its kernels, and runs the result.

use std::num::NonZero;
use std::sync::Arc;

use ferrodnn_ir::{
    CompileOptions, Control, Declined, Device, Executable, Failure, Interrupt, KernelReport, Primitive, Program,
    Workspace,
};

use crate::isa::Isa;
use crate::planner::Planner;
use crate::processor::Core;
use crate::scratch::Aligned;
use crate::step::{Planned, Run};
use crate::threads::{Pool, Threads};
use crate::variant::Variant;
use crate::{cost, dispatch};

/// The processor that this program runs on, with a choice of instructions and threads.
#[derive(Clone)]
pub struct Cpu {
    isa: Isa,
    threads: Arc<dyn Threads>,
    core: Core,
}

impl Cpu {
    /// The most threads that one device uses.
    pub const MOST_THREADS: usize = 1024;

    /// A device that uses the best instruction set up to `max_isa` that the processor has, and this many threads.
    pub fn new(max_isa: Isa, threads: usize) -> Self {
        let isa = Isa::available().take_while(|&isa| isa <= max_isa).last().unwrap_or(Isa::Portable);
        Self { isa, threads: Arc::new(Pool(threads.clamp(1, Self::MOST_THREADS))), core: Core::detect() }
    }

    /// The whole processor, unless `FERRODNN_MAX_ISA` or `FERRODNN_NUM_THREADS` says otherwise.
    pub fn from_env() -> Result<Self, Declined> {
        let setting =
            |name| Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty());
        let max_isa = match setting("FERRODNN_MAX_ISA") {
            Some(text) => text.parse().map_err(|cause| Declined(format!("FERRODNN_MAX_ISA: {cause}")))?,
            None => Isa::BEST,
        };
        let threads = match setting("FERRODNN_NUM_THREADS") {
            Some(text) => {
                text.parse().ok().filter(|count| (1..=Self::MOST_THREADS).contains(count)).ok_or_else(|| {
                    Declined(format!(
                        "FERRODNN_NUM_THREADS: {text:?} is not a whole number from 1 to {}",
                        Self::MOST_THREADS
                    ))
                })?
            }
            None => std::thread::available_parallelism().map_or(1, NonZero::get),
        };
        Ok(Self::new(max_isa, threads))
    }

    /// The same device on a host's threads.
    pub fn with_threads(self, threads: Arc<dyn Threads>) -> Self {
        Self { threads, ..self }
    }

    /// The same device, planning for a core with this many bytes of second-level cache, whatever its maker. With few,
    /// small tensors are cut and streamed as large ones are.
    pub fn with_cache(self, bytes: usize) -> Self {
        Self { core: Core::generic(bytes.max(16 << 10)), ..self }
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.threads.count()
    }

    /// The same device, with scalar code always in the interpreter, as on a host that refuses executable memory.
    pub fn without_emitted_code(self) -> Self {
        Self { core: Core { emits_code: false, ..self.core }, ..self }
    }

    fn planner<'a>(&'a self, options: &'a CompileOptions, variant: Variant) -> Planner<'a> {
        Planner::new(self.isa, self.core, &self.threads, options, variant)
    }

    fn plan(&self, primitive: &Primitive, options: &CompileOptions, variant: usize) -> Vec<Planned> {
        let mut planner = self.planner(options, Variant::numbered(variant));
        dispatch::plan(&mut planner, primitive);
        planner.finish()
    }
}

impl Device for Cpu {
    fn compile(&self, program: &Program, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        let costs = |primitive: &Primitive| cost::cycles(&mut self.planner(options, Variant::Estimated), primitive);
        let program = options.passes.run(program, &costs);
        let mut steps: Vec<_> = program
            .kernels()
            .iter()
            .enumerate()
            .map(|(at, kernel)| self.plan(&kernel.primitive, options, options.variants.of(at)))
            .collect();
        let workspace = Workspace::new(&program, |at| match &program.kernels()[at].primitive {
            Primitive::Opaque(opaque) => opaque.scratch_size,
            _ => steps[at].iter().map(|planned| planned.resources.scratch_size()).max().unwrap_or(0),
        })?;

        let mut addresses = vec![std::ptr::null_mut(); program.buffers().len()];
        for (&id, bytes) in &options.constants {
            let buffer = program.buffer(id);
            if bytes.len() < buffer.data_type.bytes(buffer.len) {
                return Err(Declined(format!("the constant bound to {:?} is smaller than the tensor", buffer.name)));
            }
            addresses[id.index()] = bytes.as_ptr().cast_mut();
        }
        let memory = workspace.memory(&addresses, std::ptr::null_mut());
        for (kernel, steps) in program.kernels().iter().zip(&mut steps) {
            let has_constants =
                kernel.primitive.reads().iter().any(|view| options.constants.contains_key(&view.buffer));
            for Planned { step, resources } in steps.iter_mut().filter(|_| has_constants) {
                let scratch = Aligned::new(resources.scratch_size());
                // SAFETY: the constants are whole, the step reads no other tensor, and the scratch is as it was planned.
                step.pack_constants(&unsafe { Run::new(&memory, scratch.start(), resources, Interrupt::default()) });
            }
        }
        Ok(Box::new(Compiled { program, steps, workspace, isa: self.isa }))
    }
}

struct Compiled {
    program: Program,
    /// By kernel.
    steps: Vec<Vec<Planned>>,
    workspace: Workspace,
    isa: Isa,
}

impl Executable for Compiled {
    fn program(&self) -> &Program {
        &self.program
    }

    fn report(&self, kernel: usize) -> KernelReport {
        let steps = &self.steps[kernel];
        let Some(Planned { step, resources }) = steps.first() else {
            return KernelReport { method: "its own code".into(), ..KernelReport::default() };
        };
        let phases = if steps.len() > 1 { format!("{} phases, the first by ", steps.len()) } else { String::new() };
        let threads = resources.thread_count;
        let plural = if threads == 1 { "" } else { "s" };
        let contracts = matches!(self.program.kernels()[kernel].primitive, Primitive::Contraction(_));
        KernelReport {
            method: format!("{phases}{}; {}, {threads} thread{plural}", step.method(), self.isa),
            alternatives: if contracts { Variant::ALL.len() - 1 } else { 0 },
            is_winograd: steps.iter().any(|planned| planned.step.is_winograd()),
        }
    }

    fn workspace_size(&self) -> usize {
        self.workspace.size()
    }

    unsafe fn run(&self, addresses: &[*mut u8], workspace: *mut u8, control: Control) -> Result<(), Failure> {
        let (memory, Control { stream, interrupt, .. }) = (self.workspace.memory(addresses, workspace), control);
        for (at, (kernel, steps)) in
            self.program.kernels().iter().zip(&self.steps).enumerate().filter(|&(at, _)| control.includes(at))
        {
            let scratch = memory.scratch(at);
            if let Primitive::Opaque(opaque) = &kernel.primitive {
                // SAFETY: the caller vouches for the memory, and the workspace has room for the scratch.
                unsafe { opaque.call.run(opaque, &memory, scratch, stream) }?;
            }
            for Planned { step, resources } in steps {
                // SAFETY: the caller vouches for the memory, and the workspace has room for the scratch of each step.
                let run = unsafe { Run::new(&memory, scratch, resources, interrupt) };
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
