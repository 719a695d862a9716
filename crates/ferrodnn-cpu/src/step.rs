//! What the planners of all primitives share.

use std::sync::Arc;

use ferrodnn_ir::{CompileOptions, Interrupt, Memory, View};

use crate::Isa;
use crate::processor::Core;
use crate::scratch::{Frame, Layout};
use crate::surface::Formula;
use crate::threads::{Team, Threads};
use crate::wishes::FETCHED_BYTES;

/// Work on tensors that was planned for given shapes, kernels and threads. A primitive takes one or a few in turn.
///
/// The methods are unsafe because they need a [`Run`] that was made for this step, on memory as
/// [`Executable::run`](ferrodnn_ir::Executable::run) describes it. So are the helpers that take one of its frames.
pub(crate) trait Step: Send + Sync {
    /// The algorithm and its blocks, for people.
    fn method(&self) -> String;

    fn is_winograd(&self) -> bool {
        false
    }

    /// Keeps what it can of the inputs that [`Planner::is_constant`]; the run holds no others.
    unsafe fn pack_constants(&mut self, _: &Run) {}

    unsafe fn run(&self, run: &Run);
}

/// A step with its threads and scratch.
pub(crate) struct Planned {
    pub step: Box<dyn Step>,
    pub resources: Resources,
}

pub(crate) struct Resources {
    pub team: Team,
    layout: Layout,
}

impl Resources {
    pub fn scratch_size(&self) -> usize {
        self.layout.size(self.team.size())
    }
}

/// Collects the steps of one primitive.
pub(crate) struct Planner<'a> {
    pub isa: Isa,
    pub options: &'a CompileOptions<'a>,
    /// The bytes of cache that each thread's blocks may fill.
    pub cache: usize,
    pub core: Core,
    /// The scratch of the step being planned.
    pub scratch: Layout,
    variant: usize,
    threads: &'a Arc<dyn Threads>,
    team: Team,
    steps: Vec<Planned>,
}

impl<'a> Planner<'a> {
    /// The variants after the first, and their number.
    const CONTRARY: usize = 1;
    const SMALL_BLOCKS: usize = 2;
    const OTHER_FETCHING: usize = 3;
    pub const VARIANTS: usize = 4;

    pub fn new(
        isa: Isa,
        core: Core,
        threads: &'a Arc<dyn Threads>,
        options: &'a CompileOptions<'a>,
        variant: usize,
    ) -> Self {
        let cache = if variant == Self::SMALL_BLOCKS { core.cache / 2 } else { core.cache };
        let core = Core { shares_buffers: core.shares_buffers != (variant == Self::OTHER_FETCHING), ..core };
        let team = Team::new(threads, 0.0);
        Self { isa, options, variant, cache, core, scratch: Layout::default(), threads, team, steps: Vec::new() }
    }

    /// Gives the step being planned as many threads as this many cycles of work keep busy, and says how many.
    pub fn hire(&mut self, cycles: f64) -> usize {
        self.team = Team::new(self.threads, cycles);
        self.team.size()
    }

    /// Lets go of the threads that this many jobs would leave idle, and so of their scratch.
    pub fn dismiss_beyond(&mut self, jobs: usize) {
        self.team = self.team.clone().at_most(jobs);
    }

    /// Whether kernels should fetch this factor ahead as they multiply.
    pub fn fetches(&self, factor: &View) -> bool {
        self.core.fetches_factors() && factor.data_type.bytes(factor.span()) >= FETCHED_BYTES
    }

    /// The least size of a tensor that the step being planned should store past the caches.
    pub fn streamed_bytes(&self) -> usize {
        self.core.streamed_bytes(self.team.size())
    }

    /// Whether the user has promised that a factor never changes.
    pub fn is_constant(&self, formula: &Formula) -> bool {
        formula.is_made_of(|view| self.options.constants.contains_key(&view.buffer))
    }

    /// A choice that rests on an estimate. One variant makes each such choice the other way, for tuning to try.
    pub fn prefers(&self, seems_faster: bool) -> bool {
        seems_faster != (self.variant == Self::CONTRARY)
    }

    /// The bytes of scratch that a step may spend on going faster.
    pub fn allowance(&self) -> usize {
        self.options.workspace_limit.unwrap_or(usize::MAX).min(12 << 20)
    }

    /// The bytes of scratch that each thread may spend on going faster, if all of them work.
    pub fn allowance_per_thread(&self) -> usize {
        let threads = self.threads.count().max(1);
        self.options
            .workspace_limit
            .map_or((self.allowance() / 2 / threads).max(self.cache), |limit| limit / 2 / threads)
    }

    /// Ends the step being planned.
    pub fn add(&mut self, step: impl Step + 'static) {
        let resources = Resources { team: self.team.clone(), layout: std::mem::take(&mut self.scratch) };
        self.steps.push(Planned { step: Box::new(step), resources });
    }

    pub fn finish(self) -> Vec<Planned> {
        self.steps
    }
}

/// One execution of a step.
pub(crate) struct Run<'a> {
    pub memory: &'a Memory<'a>,
    pub scratch: *mut u8,
    pub resources: &'a Resources,
    pub interrupt: Interrupt<'a>,
}

// SAFETY: each thread gets a frame with its own part of the scratch, and steps divide the shared part among their jobs.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    pub fn frame(&self, thread: usize) -> Frame<'_> {
        Frame::new(self.memory, self.scratch, self.resources.layout, thread)
    }

    /// [`Team::share`], with each thread's frame. No job is handed out once the run is interrupted.
    pub fn share(&self, jobs: usize, worker: impl Fn(Frame, &mut dyn Iterator<Item = usize>) + Sync) {
        self.resources.team.share(jobs, &|thread, jobs| {
            worker(self.frame(thread), &mut jobs.take_while(|_| !self.interrupt.is_raised()))
        });
    }

    /// Calls `job` for each number below `jobs`, on any of the threads.
    pub fn for_each(&self, jobs: usize, job: impl Fn(Frame, usize) + Sync) {
        self.share(jobs, |frame, jobs| jobs.for_each(|number| job(frame, number)));
    }
}
