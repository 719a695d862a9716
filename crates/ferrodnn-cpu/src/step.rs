//! Planned work, and one run of it.

use std::sync::Arc;

use ferrodnn_ir::{Interrupt, Memory};

use crate::scratch::{Frame, Layout};
use crate::threads::{self, Threads};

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

    /// Keeps what it can of the inputs that are constant; the run holds no others.
    unsafe fn pack_constants(&mut self, _: &Run) {}

    unsafe fn run(&self, run: &Run);
}

/// A step with its threads and scratch.
pub(crate) struct Planned {
    pub step: Box<dyn Step>,
    pub resources: Resources,
}

pub(crate) struct Resources {
    pub threads: Arc<dyn Threads>,
    pub thread_count: usize,
    pub layout: Layout,
}

impl Resources {
    pub fn scratch_size(&self) -> usize {
        self.layout.size(self.thread_count)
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

    /// [`threads::share`], with each thread's frame. No job is handed out once the run is interrupted.
    pub fn share(&self, jobs: usize, worker: impl Fn(Frame, &mut dyn Iterator<Item = usize>) + Sync) {
        threads::share(&*self.resources.threads, self.resources.thread_count, jobs, &|thread, jobs| {
            worker(self.frame(thread), &mut jobs.take_while(|_| !self.interrupt.is_raised()))
        });
    }

    /// Calls `job` for each number below `jobs`, on any of the threads.
    pub fn for_each(&self, jobs: usize, job: impl Fn(Frame, usize) + Sync) {
        self.share(jobs, |frame, jobs| jobs.for_each(|number| job(frame, number)));
    }
}
