//! A phase group: a convolution of narrow groups, or the phases of its strided gradient. Those read the same inputs and
//! write between each other's outputs, so a job does the same box of each while that memory is in cache.

use super::Forward;
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::Frame;
use crate::step::{Run, Step};

/// The phases that share a thread's cache.
const MOST_PHASES: usize = 8;

/// One forward convolution.
pub(super) trait GroupedPhase: Send + Sync + 'static {
    /// For one of this many `phases` of about the same size.
    fn new(planner: &mut Planner, forward: &Forward, phases: usize) -> Self;
    fn method(&self) -> String;
    /// The blocks of channels, of which all phases have the same.
    fn blocks(&self) -> usize;
    fn boxes(&self) -> usize;
    /// Readies a block of the filter in the thread's scratch.
    fn pack_filter(&self, frame: Frame, block: usize);
    /// Computes a box of the packed block.
    fn convolve(&self, frame: Frame, block: usize, piece: usize, queue: &mut PrefetchQueue);
    /// Ends a run that has computed every box.
    fn finish(&self, _: &Run) {}
}

struct PhaseGroup<P> {
    phases: Vec<P>,
    prefetch_buffer: PrefetchBuffer,
}

pub(super) fn plan<P: GroupedPhase>(planner: &mut Planner, forwards: &[Forward]) {
    for group in forwards.chunks(MOST_PHASES) {
        let phases = group.iter().map(|forward| P::new(planner, forward, group.len())).collect();
        let step = PhaseGroup { phases, prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch) };
        planner.add(step);
    }
}

impl<P: GroupedPhase> Step for PhaseGroup<P> {
    fn method(&self) -> String {
        match &self.phases[..] {
            [only] => only.method(),
            phases => format!("{} in each of {} phases", phases[0].method(), phases.len()),
        }
    }

    fn run(&self, run: &Run) {
        let boxes = self.phases.iter().fold(0, |most, phase| phase.boxes().max(most));
        // Each job has its own pixels and channels of the output, and the thread's own scratch.
        run.share(self.phases[0].blocks() * boxes, |frame, jobs| {
            let (mut packed, queue) = (None, &mut self.prefetch_buffer.open(frame));
            for (block, piece) in jobs.map(|job| (job / boxes, job % boxes)) {
                if packed.replace(block) != Some(block) {
                    self.phases.iter().for_each(|phase| phase.pack_filter(frame, block));
                }
                for phase in self.phases.iter().filter(|phase| piece < phase.boxes()) {
                    phase.convolve(frame, block, piece, queue);
                }
            }
        });
        self.phases.iter().for_each(|phase| phase.finish(run));
    }
}
