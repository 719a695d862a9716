//! A convolution of narrow groups, or the phases of its strided gradient. Those read the same inputs and write between
//! each other's outputs, so a job does the same box of each while that memory is in cache.

use super::Forward;
use crate::planner::Planner;
use crate::scratch::Frame;
use crate::step::{Run, Step};
use crate::wishes::{Wishes, Wishlist};

/// The phases that share a thread's cache.
const MOST_PHASES: usize = 8;

/// One forward convolution.
pub(super) trait Phase: Send + Sync + 'static {
    /// For one of this many `phases` of about the same size.
    fn new(planner: &mut Planner, forward: &Forward, phases: usize) -> Self;
    fn method(&self) -> String;
    /// The blocks of channels, of which all phases have the same.
    fn blocks(&self) -> usize;
    fn boxes(&self) -> usize;
    /// Readies a block of the filter in the thread's scratch.
    fn pack_filter(&self, frame: Frame, block: usize);
    /// Computes a box of the packed block.
    fn convolve(&self, frame: Frame, block: usize, piece: usize, wishes: &mut Wishes);
}

struct Together<P> {
    phases: Vec<P>,
    wishlist: Wishlist,
}

pub(super) fn plan<P: Phase>(planner: &mut Planner, forwards: &[Forward]) {
    for together in forwards.chunks(MOST_PHASES) {
        let phases = together.iter().map(|forward| P::new(planner, forward, together.len())).collect();
        let step = Together { phases, wishlist: Wishlist::new(&mut planner.scratch) };
        planner.add(step);
    }
}

impl<P: Phase> Step for Together<P> {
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
            let (mut packed, wishes) = (None, &mut self.wishlist.open(frame));
            for (block, piece) in jobs.map(|job| (job / boxes, job % boxes)) {
                if packed.replace(block) != Some(block) {
                    self.phases.iter().for_each(|phase| phase.pack_filter(frame, block));
                }
                for phase in self.phases.iter().filter(|phase| piece < phase.boxes()) {
                    phase.convolve(frame, block, piece, wishes);
                }
            }
        });
    }
}
