//! Chooses the launches that compute each primitive. This needs no GPU: it is a function of a program and a [`Target`].

mod attention;
mod buffers;
mod hopper;
mod loops;
mod product;
mod repack;
mod window;

pub(crate) use buffers::Buffers;
use ferrodnn_ir::{Declined, Primitive, Program, fuse};

use crate::kernel::{Grid, Kernel, Launch, Parameters};
use crate::{Source, Target};

const MOST_VARIANTS: usize = 12;

/// What steers the planner, besides the target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Preferences {
    /// Which tiling to take from the cost model's ranking: 0 is the best, and so is any rank past its end.
    pub tile_rank: usize,
    /// The most scratch, in bytes, that one primitive may spend on going faster.
    pub scratch_limit: Option<usize>,
    /// Whether matrix products and convolutions of floats may round their factors to TF32.
    pub allow_tf32: bool,
    /// Whether blocks may add to one sum in the order in which they happen to finish.
    pub allow_unordered_sums: bool,
}

/// A fused program, and the launches for each of its primitives.
#[derive(Debug)]
pub struct Plan {
    pub(crate) program: Program,
    pub(crate) steps: Vec<Step>,
}

/// How one primitive is run.
#[derive(Debug, Default)]
pub(crate) struct Step {
    pub launches: Vec<Launch>,
    /// For people, a phrase per launch.
    pub methods: Vec<String>,
    pub scratch_bytes: usize,
    /// The length of the longest ranking that was chosen from.
    choices: usize,
}

impl Step {
    pub fn method(&self) -> String {
        self.methods.join(", then ")
    }
}

impl Plan {
    /// Fuses and plans a program.
    pub fn new(program: &Program, target: Target, preferences: Preferences) -> Result<Self, Declined> {
        let mut planner =
            Planner { target, preferences, buffers: Buffers::new(program), is_frugal: false, step: Step::default() };
        let program = fuse(program, |primitive| match primitive {
            Primitive::Loop(kernel) => loops::accepts(&planner, kernel),
            Primitive::Contraction(contraction) => product::accepts(&planner, contraction),
            _ => true,
        });
        let steps = program.kernels().iter().map(|kernel| {
            planner.plan(&kernel.primitive).map_err(|rule| Declined(format!("{}: {rule}", kernel.nodes.join(", "))))
        });
        Ok(Self { steps: steps.collect::<Result<_, _>>()?, program })
    }

    /// The source of every launch, in order.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.launches().map(|launch| &launch.source)
    }

    /// How each of the fused program's kernels is run, for people.
    pub fn methods(&self) -> Vec<String> {
        self.steps.iter().map(Step::method).collect()
    }

    /// How many values of [`Preferences::tile_rank`] are worth timing.
    pub fn variants(&self) -> usize {
        self.steps.iter().map(|step| step.choices).max().unwrap_or(1).clamp(1, MOST_VARIANTS)
    }

    pub(crate) fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().flat_map(|step| &step.launches)
    }
}

/// Collects the launches of the primitive in hand.
struct Planner {
    target: Target,
    preferences: Preferences,
    buffers: Buffers,
    /// Whether to do without scratch wherever that is possible.
    is_frugal: bool,
    step: Step,
}

impl Planner {
    fn plan(&mut self, primitive: &Primitive) -> Result<Step, &'static str> {
        let mut step = self.plan_once(primitive, false);
        if self.preferences.scratch_limit.is_some_and(|limit| step.scratch_bytes > limit) {
            step = self.plan_once(primitive, true);
        }
        let fits = |launch: &Launch| {
            launch.parameters.bytes.len() <= Parameters::LIMIT && i32::try_from(launch.grid.blocks).is_ok()
        };
        if step.launches.iter().all(fits) { Ok(step) } else { Err("too many axes or tiles for one launch; split it") }
    }

    fn plan_once(&mut self, primitive: &Primitive, is_frugal: bool) -> Step {
        self.is_frugal = is_frugal;
        match primitive {
            Primitive::Loop(kernel) => loops::plan(self, kernel),
            Primitive::Contraction(contraction) => product::plan(self, contraction),
            Primitive::Window(window) => window::plan(self, window),
            Primitive::Attention(attention) => attention::plan(self, attention),
            Primitive::Opaque(opaque) => {
                let methods = vec!["the op's own code".into()];
                return Step { methods, scratch_bytes: opaque.scratch_size, ..Step::default() };
            }
        }
        Step { scratch_bytes: self.buffers.release_scratch(), ..std::mem::take(&mut self.step) }
    }

    fn launch(&mut self, kernel: Kernel, grid: Grid, method: impl Into<String>) {
        self.step.launches.push(kernel.finish(grid, &|buffer| self.buffers.address(buffer)));
        self.step.methods.push(method.into());
    }

    /// The candidate of least cost, unless another rank is asked for.
    fn choose<T>(&mut self, candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
        let mut ranking: Vec<_> = candidates.into_iter().map(|candidate| (cost(&candidate), candidate)).collect();
        ranking.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        self.step.choices = self.step.choices.max(ranking.len());
        let rank = self.preferences.tile_rank;
        ranking.swap_remove(if rank < ranking.len() { rank } else { 0 }).1
    }
}
