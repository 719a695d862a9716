//! Fuses a program, and plans each of its distinct kernels.

use std::num::NonZero;
use std::sync::Arc;

use ferrodnn_ir::{
    Backend, BufferId, CompileOptions, CostModel, Declined, Device, Executable, Family, Form, Outline, Primitive,
    Procedure, Program,
};

use crate::executable::Compiled;
use crate::isa::Isa;
use crate::planner::Planner;
use crate::processor::Core;
use crate::step::Planned;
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

    /// The same device, with the microkernels for AMX on tile registers that plain code emulates, slowly, for tests.
    pub fn with_emulated_amx(self) -> Self {
        Self { core: Core { emulates_amx: true, ..self.core }, ..self }
    }

    fn planner<'a>(&'a self, options: &'a CompileOptions, variant: Variant) -> Planner<'a> {
        Planner::new(self.isa, self.core, &self.threads, options, variant)
    }

    fn plan(&self, procedure: &Procedure, options: &CompileOptions, sizes_vary: bool) -> Arc<[Planned]> {
        let is_constant = |buffer: BufferId| procedure.constants[buffer.index()];
        let mut planner = self.planner(options, Variant::numbered(procedure.variant)).with_constants(&is_constant);
        (planner.sizes_vary, planner.runs_in_place) = (sizes_vary, procedure.runs_in_place);
        dispatch::plan(&mut planner, procedure.primitive());
        planner.finish().into()
    }
}

impl Device for Cpu {
    fn compile(&self, program: &Program, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        let outline = Outline::new(options.passes.run(program, &*self.costs(program, options)), options);
        let steps = outline.procedures.iter().map(|procedure| self.plan(procedure, options, false)).collect();
        Ok(Box::new(Compiled::new(outline, steps, self.isa, options)?))
    }

    fn backend(&self) -> Option<&dyn Backend> {
        Some(self)
    }
}

impl Backend for Cpu {
    fn costs<'a>(&'a self, _: &Program, options: &'a CompileOptions) -> Box<dyn CostModel + 'a> {
        Box::new(|primitive: &Primitive| {
            let is_constant = |buffer| options.constants.contains_key(&buffer);
            cost::cycles(&mut self.planner(options, Variant::Estimated).with_constants(&is_constant), primitive)
        })
    }

    fn family(&self, _: &[Outline], _: &CompileOptions) -> Result<Box<dyn Family>, Declined> {
        Ok(Box::new(Members { cpu: self.clone(), latest: Vec::new() }))
    }
}

/// Plans a procedure again only if it has changed since the last member.
struct Members {
    cpu: Cpu,
    latest: Vec<(Arc<Procedure>, Arc<[Planned]>)>,
}

impl Family for Members {
    fn member(&mut self, outline: Outline, options: &CompileOptions) -> Result<Box<dyn Executable>, Declined> {
        let plan = |(number, procedure): (usize, &Arc<Procedure>)| match self.latest.get(number) {
            Some((known, steps)) if Arc::ptr_eq(known, procedure) || known == procedure => Ok(steps.clone()),
            _ if self.cpu.declines(procedure.primitive(), options) => {
                Err(Declined("it was fused for other sizes".into()))
            }
            _ => Ok(self.cpu.plan(procedure, options, true)),
        };
        let steps: Vec<_> = outline.procedures.iter().enumerate().map(plan).collect::<Result<_, _>>()?;
        self.latest = outline.procedures.iter().cloned().zip(steps.iter().cloned()).collect();
        Ok(Box::new(Compiled::new(outline, steps, self.cpu.isa, options)?))
    }
}

impl Cpu {
    /// Only partial sums, which take room, and a convolution's prologue, which must meet no padding, set a limit to the
    /// sizes of a fused kernel.
    fn declines(&self, primitive: &Primitive, options: &CompileOptions) -> bool {
        let is_limited = match primitive {
            Primitive::Loop(kernel) => kernel.body.stores.iter().any(|store| store.across_rows),
            Primitive::Contraction(contraction) => {
                let has_prologue = contraction.operands().any(|operand| operand.prologue.is_some());
                contraction.reduces() || has_prologue && matches!(contraction.form, Form::Convolution(_))
            }
            _ => false,
        };
        is_limited && cost::cycles(&mut self.planner(options, Variant::Estimated), primitive).is_none()
    }
}
