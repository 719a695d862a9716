//! Planned work, and one run of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferrodnn_ir::{Interrupt, Memory};

use crate::packing::Packing;
use crate::scratch::{Aligned, Frame, Layout, Tensors};
use crate::threads::{self, Threads};

/// Work on tensors that was planned for given shapes, kernels and threads. A primitive takes one or a few in turn.
pub(crate) trait Step: Send + Sync {
    /// The algorithm and its blocks, for people.
    fn method(&self) -> String;

    fn is_winograd(&self) -> bool {
        false
    }

    /// Fills those of its packed constants that are new. The run holds no other inputs.
    fn pack_constants(&self, _: &Run, _are_new: &[bool]) {}

    fn run(&self, run: &Run);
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
    pub packings: Vec<Packing>,
}

impl Resources {
    pub fn scratch_size(&self) -> usize {
        self.layout.size(self.thread_count)
    }
}

/// One execution of a step, and the proof that it may touch its memory.
pub(crate) struct Run<'a> {
    tensors: Tensors<'a>,
    scratch: *mut u8,
    resources: &'a Resources,
    interrupt: Interrupt<'a>,
}

// SAFETY: each thread gets a frame with its own part of the scratch, and steps divide the shared part among their jobs.
unsafe impl Sync for Run<'_> {}

impl<'a> Run<'a> {
    /// # Safety
    /// This is the contract on which frames, tiles and kernels are safe to use. The memory must be as planned:
    ///
    /// - The tensors are as [`Executable::run`](ferrodnn_ir::Executable::run) describes them. To pack constants, those
    ///   are enough.
    /// - `scratch` starts on a cache line, has [`Resources::scratch_size`] bytes, and is used by nothing else.
    /// - `packed` has an array of the right size for each of the packings.
    /// - The run is given only to the step that `resources` were planned with.
    ///
    /// The step must be correct, which the compiler does not prove:
    ///
    /// - It keeps within the bounds of its tiles, and keeps none past the run. Builds with debug assertions check the
    ///   bounds; release builds do not.
    /// - It writes only to its outputs, its scratch and, while it packs them, its constants. The jobs of one
    ///   [`share`](Self::share) write disjoint elements, and none reads what another writes. Nothing checks this.
    /// - It leaves a region alone while a [list](Frame::list) or a [slice](Frame::slice) of it is in use. Nothing
    ///   checks this.
    pub unsafe fn new(
        memory: &'a Memory<'a>,
        scratch: *mut u8,
        resources: &'a Resources,
        packed: &'a [Arc<Aligned>],
        interrupt: Interrupt<'a>,
    ) -> Self {
        Self {
            tensors: Tensors { memory, packed, met_bad_index: AtomicBool::new(false) },
            scratch,
            resources,
            interrupt,
        }
    }

    /// Whether a job has [reported](Frame::report_bad_index) one.
    pub fn met_bad_index(self) -> bool {
        self.tensors.met_bad_index.into_inner()
    }

    /// [`threads::share`], with each thread's frame. No job is handed out once the run is interrupted.
    pub fn share(&self, jobs: usize, worker: impl Fn(Frame, &mut dyn Iterator<Item = usize>) + Sync) {
        threads::share(&*self.resources.threads, self.resources.thread_count, jobs, &|thread, jobs| {
            // SAFETY: the arguments are this run's, and each thread that takes part has a number of its own.
            let frame = unsafe { Frame::new(&self.tensors, self.scratch, self.resources.layout, thread) };
            worker(frame, &mut jobs.take_while(|_| !self.interrupt.is_raised()))
        });
    }

    /// The job that is as far from the end of its thread's first share as this one is from the start.
    pub fn mirrored(&self, job: usize, jobs: usize) -> usize {
        threads::mirrored(self.resources.thread_count, job, jobs)
    }

    /// Calls `job` for each number below `jobs`, on any of the threads.
    pub fn for_each(&self, jobs: usize, job: impl Fn(Frame, usize) + Sync) {
        self.share(jobs, |frame, jobs| jobs.for_each(|number| job(frame, number)));
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use ferrodnn_ir::{Program, Workspace};

    use super::*;
    use crate::isa::Isa;
    use crate::threads::Pool;
    use crate::tile::{Extent, Tile};

    /// Runs a job on a region of 4×16 cells, which lies between two others.
    fn run_on_region(job: impl Fn(Tile<f32>) + Sync) {
        let mut layout = Layout::default();
        let [_, region, _] = [(); 3].map(|()| layout.local(4 * 16));
        let resources = Resources { threads: Arc::new(Pool(1)), thread_count: 1, layout, packings: Vec::new() };
        let (scratch, workspace) =
            (Aligned::new(resources.scratch_size()), Workspace::new(&Program::default(), |_| 0).unwrap());
        let memory = workspace.memory(&[], std::ptr::null_mut());
        // SAFETY: the scratch is as planned, and this build stops a job before it leaves its region.
        let run = unsafe { Run::new(&memory, scratch.start(), &resources, &[], Interrupt::default()) };
        run.for_each(1, |frame, _| job(frame.tile(&region, 16)));
    }

    fn double(tile: Tile<f32>) {
        crate::kernels::of(Isa::Portable).scale(tile, 2.0, Extent { rows: 4, cols: 16 });
    }

    #[test]
    fn a_region_can_be_used_to_its_end() {
        run_on_region(|tile| {
            tile.set(3, 15, 1.0);
            double(tile);
            assert_eq!(tile.get(3, 15), 2.0);
        });
    }

    #[test]
    #[should_panic(expected = "an overrun")]
    fn a_kernel_that_overruns_a_region_is_caught() {
        run_on_region(|tile| double(tile.from(0, 1)));
    }

    #[test]
    #[should_panic(expected = "an overrun")]
    fn a_cell_past_a_region_is_caught() {
        run_on_region(|tile| tile.set(4, 0, 1.0));
    }
}
