//! Chooses the launches that compute each primitive. This needs no GPU: it is a function of a program and a [`Target`].

mod attention;
mod contraction;
mod cost;
mod depthwise;
mod gemm;
mod hopper;
mod loops;
mod planner;
mod repack;
mod scan;
mod scatter;
mod sort;
mod window;

use ferrodnn_ir::{Declined, Passes, Primitive, Program};
pub use planner::Preferences;

use crate::kernel::{KernelLaunch, Parameters, Source};
use crate::target::Target;
use planner::{KernelPlan, Planner};

/// A fused program, and the launches for each of its primitives.
#[derive(Debug)]
pub struct Plan {
    pub(crate) program: Program,
    pub(crate) steps: Vec<KernelPlan>,
}

impl Plan {
    /// Fuses and plans a program.
    pub fn new(program: &Program, target: Target, preferences: Preferences) -> Result<Self, Declined> {
        Self::after(Passes::default(), program, target, preferences)
    }

    pub(crate) fn after(
        passes: Passes,
        program: &Program,
        target: Target,
        preferences: Preferences,
    ) -> Result<Self, Declined> {
        let mut planner = Planner::new(program, target, preferences);
        let program = passes.run(program, &|primitive: &Primitive| cost::microseconds(&planner, primitive));
        let steps = program.kernels().iter().enumerate().map(|(number, kernel)| {
            planner.variant = planner.preferences.variants.of(number);
            plan_kernel(&mut planner, &kernel.primitive)
                .map_err(|rule| Declined(format!("{}: {rule}", kernel.nodes.join(", "))))
        });
        Ok(Self { steps: steps.collect::<Result<_, _>>()?, program })
    }

    /// The source of every launch, in order.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.launches().map(|launch| &launch.source)
    }

    /// How each of the fused program's kernels is run, for people.
    pub fn methods(&self) -> Vec<String> {
        self.steps.iter().map(KernelPlan::method).collect()
    }

    /// For each of the fused program's kernels, how many variants after the first are worth timing.
    pub fn alternatives(&self) -> Vec<usize> {
        self.steps.iter().map(KernelPlan::alternatives).collect()
    }

    /// Whether any GEMM rounds its operands to TF32.
    pub fn rounds_to_tf32(&self) -> bool {
        self.steps.iter().any(|step| step.rounds_to_tf32)
    }

    /// Whether the last bits of a result may vary between runs.
    pub fn has_unordered_sums(&self) -> bool {
        self.steps.iter().any(|step| step.has_unordered_sums)
    }

    pub(crate) fn launches(&self) -> impl Iterator<Item = &KernelLaunch> {
        self.steps.iter().flat_map(|step| &step.launches)
    }
}

fn plan_kernel(planner: &mut Planner, primitive: &Primitive) -> Result<KernelPlan, &'static str> {
    let mut step = plan_once(planner, primitive, false);
    if planner.preferences.scratch_limit.is_some_and(|limit| step.scratch_bytes > limit) {
        step = plan_once(planner, primitive, true);
    }
    let fits = |launch: &KernelLaunch| {
        launch.parameters.bytes.len() <= Parameters::LIMIT && i32::try_from(launch.grid.blocks).is_ok()
    };
    if step.launches.iter().all(fits) { Ok(step) } else { Err("too many axes or tiles for one launch; split it") }
}

fn plan_once(planner: &mut Planner, primitive: &Primitive, is_frugal: bool) -> KernelPlan {
    planner.is_frugal = is_frugal;
    match primitive {
        Primitive::Loop(kernel) => loops::plan(planner, kernel),
        Primitive::Contraction(contraction) => contraction::plan(planner, contraction),
        Primitive::Window(window) => window::plan(planner, window),
        Primitive::Attention(attention) => attention::plan(planner, attention),
        Primitive::Scatter(kernel) => scatter::plan(planner, kernel),
        Primitive::Sort(kernel) => sort::plan(planner, kernel),
        Primitive::Scan(kernel) => scan::plan(planner, kernel),
        Primitive::Opaque(opaque) => {
            let methods = vec!["the op's own code".into()];
            return KernelPlan { methods, scratch_bytes: opaque.scratch_size, ..KernelPlan::default() };
        }
    }
    KernelPlan { scratch_bytes: planner.buffers.release_scratch(), ..std::mem::take(&mut planner.step) }
}
