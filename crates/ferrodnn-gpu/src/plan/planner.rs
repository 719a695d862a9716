//! What the planning of every primitive works with.

use ferrodnn_ir::{Program, Variants};

use crate::buffers::Buffers;
use crate::kernel::{Grid, KernelBuilder, KernelLaunch};
use crate::target::Target;

const MOST_VARIANTS: usize = 12;

/// What steers the planner, besides the target.
#[derive(Clone, Debug, Default)]
pub struct Preferences {
    /// Which tiling each kernel takes from the cost model's ranking: 0 is the best, and so is any rank past its end.
    pub variants: Variants,
    /// The most scratch, in bytes, that one primitive may spend on going faster.
    pub scratch_limit: Option<usize>,
    /// Whether GEMMs and convolutions of floats may round their operands to TF32.
    pub allow_tf32: bool,
    /// Whether blocks may add to one sum in the order in which they happen to finish.
    pub allow_unordered_sums: bool,
}

/// How one primitive is run.
#[derive(Debug, Default)]
pub(crate) struct KernelPlan {
    pub launches: Vec<KernelLaunch>,
    /// For people, a phrase per launch.
    pub methods: Vec<String>,
    pub scratch_bytes: usize,
    pub rounds_to_tf32: bool,
    pub has_unordered_sums: bool,
    /// The length of the longest ranking that was chosen from.
    pub choices: usize,
}

impl KernelPlan {
    /// How many variants after the first are worth timing.
    pub fn alternatives(&self) -> usize {
        self.choices.clamp(1, MOST_VARIANTS) - 1
    }

    pub fn method(&self) -> String {
        self.methods.join(", then ")
    }
}

/// Collects the launches of the primitive in hand.
pub(super) struct Planner {
    pub target: Target,
    pub preferences: Preferences,
    pub buffers: Buffers,
    /// Whether to do without scratch wherever that is possible.
    pub is_frugal: bool,
    /// The rank that the primitive in hand takes.
    pub variant: usize,
    pub step: KernelPlan,
}

impl Planner {
    pub fn new(program: &Program, target: Target, preferences: Preferences) -> Self {
        Self {
            target,
            preferences,
            buffers: Buffers::new(program),
            is_frugal: false,
            variant: 0,
            step: KernelPlan::default(),
        }
    }

    pub fn launch(&mut self, kernel: KernelBuilder, grid: Grid, method: impl Into<String>) {
        self.step.launches.push(kernel.finish(grid, &|buffer| self.buffers.address(buffer)));
        self.step.methods.push(method.into());
    }

    /// The candidate of least cost, unless another rank is asked for.
    pub fn choose<T>(&mut self, candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
        let mut ranking: Vec<_> = candidates.into_iter().map(|candidate| (cost(&candidate), candidate)).collect();
        ranking.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        self.step.choices = self.step.choices.max(ranking.len());
        let rank = self.variant;
        ranking.swap_remove(if rank < ranking.len() { rank } else { 0 }).1
    }
}
