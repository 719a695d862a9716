//! What the planning of every primitive draws on: the processor, the options, threads and scratch.

use std::fmt::Debug;
use std::sync::Arc;

use ferrodnn_ir::{BufferId, CompileOptions, View};

use crate::isa::{Features, Isa};
use crate::kernels::{self, Kernels};
use crate::packing::Packing;
use crate::prefetch::PREFETCHED_BYTES;
use crate::processor::{Core, Costs};
use crate::scratch::{Layout, Packed};
use crate::simd::Cell;
use crate::step::{Planned, Resources, Step};
use crate::threads::Threads;
use crate::variant::Variant;

/// Collects the steps of one primitive.
pub(crate) struct Planner<'a> {
    pub isa: Isa,
    pub options: &'a CompileOptions<'a>,
    /// The bytes of cache that each thread's blocks may fill.
    pub cache: usize,
    pub core: Core,
    /// The scratch of the step being planned.
    pub scratch: Layout,
    /// Whether emitted code should suit other sizes too, so that they find it made.
    pub sizes_vary: bool,
    /// Whether its stores go where its loads come from.
    pub runs_in_place: bool,
    variant: Variant,
    threads: &'a Arc<dyn Threads>,
    thread_count: usize,
    steps: Vec<Planned>,
    is_constant: &'a dyn Fn(BufferId) -> bool,
    packings: Vec<Packing>,
}

impl<'a> Planner<'a> {
    pub fn new(
        isa: Isa,
        core: Core,
        threads: &'a Arc<dyn Threads>,
        options: &'a CompileOptions<'a>,
        variant: Variant,
    ) -> Self {
        let cache = if variant == Variant::SmallBlocks { core.cache / 2 } else { core.cache };
        let core = Core { shares_buffers: core.shares_buffers != (variant == Variant::OtherPrefetching), ..core };
        Self {
            isa,
            options,
            variant,
            cache,
            core,
            scratch: Layout::default(),
            threads,
            thread_count: 1,
            sizes_vary: false,
            runs_in_place: false,
            steps: Vec::new(),
            is_constant: &|_| false,
            packings: Vec::new(),
        }
    }

    pub fn with_constants(self, is_constant: &'a dyn Fn(BufferId) -> bool) -> Self {
        Self { is_constant, ..self }
    }

    /// Whether the user has promised that a tensor never changes.
    pub fn is_constant(&self, view: &View) -> bool {
        (self.is_constant)(view.buffer)
    }

    /// Gives the step being planned an array of `len` cells, which it computes from constants by a recipe.
    pub fn pack<E: Cell>(&mut self, sources: Vec<BufferId>, recipe: impl Debug, len: usize) -> Packed<E> {
        let recipe = format!("{recipe:?} as {len} of {} for {}", E::TYPE, self.isa).into();
        self.packings.push(Packing { sources, recipe, bytes: len * size_of::<E>() });
        Packed::new(self.packings.len() - 1, len)
    }

    pub fn kernels<E: Cell>(&self) -> &'static dyn Kernels<E> {
        kernels::of(self.isa)
    }

    /// What microkernels may use.
    pub fn features(&self) -> Features {
        self.isa.features().with(if self.core.emulates_amx { Features::EMULATED_AMX } else { Features::NONE })
    }

    pub fn costs(&self) -> &'static Costs {
        self.core.costs
    }

    /// Gives the step being planned as many threads as this many cycles of work keep busy, and says how many.
    pub fn choose_thread_count(&mut self, cycles: f64) -> usize {
        self.thread_count = ((cycles / self.costs().waking_thread) as usize).clamp(1, self.threads.count().max(1));
        self.thread_count
    }

    pub fn thread_count(&self) -> usize {
        self.thread_count
    }

    /// The cycles, summed over the step's threads, of starting them on some jobs and waiting for the last.
    pub fn launching(&self) -> f64 {
        if self.thread_count > 1 { self.costs().meeting * self.thread_count as f64 } else { self.costs().launching }
    }

    /// The cycles of reading or writing each of these tensors once.
    pub fn moving<'v>(&self, views: impl IntoIterator<Item = &'v View>) -> f64 {
        let mut views = Vec::from_iter(
            views.into_iter().map(|view| (view.buffer, view.offset, view.data_type.bytes(view.distinct()))),
        );
        views.sort();
        views.dedup();
        let per_byte =
            |bytes| if bytes <= self.cache / 2 { self.costs().cached_byte } else { self.costs().uncached_byte };
        views.into_iter().map(|(.., bytes)| bytes as f64 * per_byte(bytes)).sum()
    }

    /// Lets go of the threads that this many jobs would leave idle, and so of their scratch.
    pub fn limit_thread_count(&mut self, jobs: usize) {
        self.thread_count = self.thread_count.min(jobs);
    }

    /// Whether kernels should prefetch this operand as they multiply.
    pub fn prefetches(&self, operand: &View) -> bool {
        self.core.prefetches_operands() && operand.data_type.bytes(operand.span()) >= PREFETCHED_BYTES
    }

    /// The least size of a tensor that the step being planned should store past the caches.
    pub fn streamed_bytes(&self) -> usize {
        // A line that was just loaded has no read to save, and streaming to it is slow.
        if self.runs_in_place { usize::MAX } else { self.core.streamed_bytes(self.thread_count) }
    }

    /// A choice that rests on an estimate. One variant makes each such choice the other way, for tuning to try.
    pub fn prefers(&self, seems_faster: bool) -> bool {
        seems_faster != (self.variant == Variant::Contrary)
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
        let resources = Resources {
            threads: self.threads.clone(),
            thread_count: self.thread_count,
            layout: std::mem::take(&mut self.scratch),
            packings: std::mem::take(&mut self.packings),
        };
        self.steps.push(Planned { step: Box::new(step), resources });
    }

    pub fn finish(self) -> Vec<Planned> {
        self.steps
    }
}
