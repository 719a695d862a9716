//! What the planning of every primitive works with.

use std::any::Any;
use std::sync::Arc;

use ferrodnn_ir::{Program, Tf32, Variants};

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
    /// Which contractions of floats may round their operands to TF32.
    pub tf32: Tf32,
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
    pub candidates: usize,
    pub choices: Choices,
}

/// What the planner chose by size and wrote into sources, in order and each under a name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choices(Vec<(&'static str, Arc<dyn Any + Send + Sync>)>);

impl KernelPlan {
    /// How many variants after the first are worth timing.
    pub fn alternatives(&self) -> usize {
        self.candidates.clamp(1, MOST_VARIANTS) - 1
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
    pub allows_tf32: bool,
    /// The choices that it should make again, as far as they are valid.
    pub precedent: Choices,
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
            allows_tf32: false,
            precedent: Choices::default(),
            step: KernelPlan::default(),
        }
    }

    pub fn launch(&mut self, kernel: KernelBuilder, grid: Grid, method: impl Into<String>) {
        self.step.launches.push(kernel.finish(grid, &|buffer| self.buffers.address(buffer)));
        self.step.methods.push(method.into());
    }

    /// The candidate of least cost, unless another rank is asked for. A precedent is followed by its position.
    pub fn choose<T>(&mut self, candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f64) -> T {
        self.choose_by_kind(candidates.into_iter().enumerate(), |(_, own)| cost(own), |&(position, _)| position).1
    }

    /// The same, where candidates come and go with the sizes. Those of one `kind` have one source.
    pub fn choose_by_kind<T, K: Copy + PartialEq + Send + Sync + 'static>(
        &mut self,
        candidates: impl IntoIterator<Item = T>,
        cost: impl Fn(&T) -> f64,
        kind: impl Fn(&T) -> K,
    ) -> T {
        let mut ranking: Vec<_> = candidates.into_iter().map(|candidate| (cost(&candidate), candidate)).collect();
        ranking.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        self.step.candidates = self.step.candidates.max(ranking.len());
        let own = if self.variant < ranking.len() { self.variant } else { 0 };
        let rank_of =
            |wanted: K| [own].into_iter().chain(0..ranking.len()).find(|&rank| kind(&ranking[rank].1) == wanted);
        let settled = self.settle("kind", kind(&ranking[own].1), |known| rank_of(known).map(|_| known));
        let rank = rank_of(settled).unwrap_or(own);
        ranking.swap_remove(rank).1
    }

    /// What `adapt` makes of the precedent's choice of this name, or else the best one.
    pub fn settle<T: Copy + Send + Sync + 'static>(
        &mut self,
        name: &'static str,
        best: T,
        adapt: impl FnOnce(T) -> Option<T>,
    ) -> T {
        let Choices(precedent) = &mut self.precedent;
        let known = precedent.iter().position(|(own, _)| *own == name).map(|at| precedent.remove(at).1);
        let choice = known.and_then(|known| adapt(*known.downcast_ref()?)).unwrap_or(best);
        self.step.choices.0.push((name, Arc::new(choice)));
        choice
    }

    /// The parts into which a sum is cut: one if the precedent has one, and otherwise several if there `can_be`.
    pub fn settle_splits(&mut self, best: usize, can_be: bool) -> usize {
        self.settle("splits", best, |known| if known == 1 { Some(1) } else { can_be.then_some(best.max(2)) })
    }
}
