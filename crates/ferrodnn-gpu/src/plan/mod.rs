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

use std::sync::Arc;

use ferrodnn_ir::{CompileOptions, CostModel, Declined, Form, Outline, Passes, Primitive, Procedure, Program};
pub use planner::Preferences;
pub(crate) use planner::{Choices, KernelPlan};

use crate::kernel::{KernelLaunch, Parameters, Source};
use crate::target::Target;
use planner::Planner;

/// A fused program, and the launches for each of its primitives.
#[derive(Debug)]
pub struct Plan {
    pub(crate) outline: Outline,
    /// By procedure.
    pub(crate) steps: Vec<Arc<KernelPlan>>,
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
        let options = CompileOptions { variants: preferences.variants.clone(), ..CompileOptions::default() };
        let outline = Outline::new(passes.run(program, &costs(program, target, &preferences)), &options);
        let plan = |own: &Arc<Procedure>| plan_kernel(own, target, &preferences, &Choices::default()).map(Arc::new);
        Ok(Self { steps: outline.procedures.iter().map(plan).collect::<Result<_, _>>()?, outline })
    }

    /// The source of every launch, in order.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.in_order().flat_map(|step| &step.launches).map(|launch| &launch.source)
    }

    /// How each of the fused program's kernels is run, for people.
    pub fn methods(&self) -> Vec<String> {
        self.in_order().map(KernelPlan::method).collect()
    }

    /// For each of the fused program's kernels, how many variants after the first are worth timing.
    pub fn alternatives(&self) -> Vec<usize> {
        self.in_order().map(KernelPlan::alternatives).collect()
    }

    /// Whether any GEMM rounds its operands to TF32.
    pub fn rounds_to_tf32(&self) -> bool {
        self.steps.iter().any(|step| step.rounds_to_tf32)
    }

    /// Whether the last bits of a result may vary between runs.
    pub fn has_unordered_sums(&self) -> bool {
        self.steps.iter().any(|step| step.has_unordered_sums)
    }

    fn in_order(&self) -> impl Iterator<Item = &KernelPlan> {
        self.outline.calls.iter().map(|call| &*self.steps[call.procedure])
    }
}

/// What the passes over a program are told.
pub(crate) fn costs(program: &Program, target: Target, preferences: &Preferences) -> impl CostModel + use<> {
    cost::Costs(Planner::new(program, target, preferences.clone()))
}

pub(crate) fn plan_kernel(
    procedure: &Procedure,
    target: Target,
    preferences: &Preferences,
    precedent: &Choices,
) -> Result<KernelPlan, Declined> {
    let (mut planner, primitive) =
        (Planner::new(&procedure.program, target, preferences.clone()), procedure.primitive());
    let convolves = matches!(primitive, Primitive::Contraction(own) if matches!(own.form, Form::Convolution(_)));
    planner.allows_tf32 = if convolves { preferences.tf32.convolutions } else { preferences.tf32.matmuls };
    (planner.variant, planner.precedent) = (procedure.variant, precedent.clone());
    let mut step = plan_once(&mut planner, primitive, false);
    if preferences.scratch_limit.is_some_and(|limit| step.scratch_bytes > limit) {
        planner.precedent = Choices::default();
        step = plan_once(&mut planner, primitive, true);
    }
    let fits = |launch: &KernelLaunch| {
        launch.parameters.bytes.len() <= Parameters::LIMIT && i32::try_from(launch.grid.blocks).is_ok()
    };
    let nodes = &procedure.program.kernels()[0].nodes;
    let too_large = || Declined(format!("{}: too many axes or tiles for one launch; split it", nodes.join(", ")));
    if step.launches.iter().all(fits) { Ok(step) } else { Err(too_large()) }
}

fn plan_once(planner: &mut Planner, primitive: &Primitive, is_frugal: bool) -> KernelPlan {
    planner.is_frugal = is_frugal;
    match primitive {
        Primitive::Loop(kernel) => loops::plan(planner, kernel),
        Primitive::Contraction(contraction) => contraction::plan(planner, contraction),
        Primitive::Maps(maps) => loops::plan_maps(planner, maps),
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
