//! Runs a plan as one CUDA graph.
//!
//! A graph holds addresses, and a caller may give others at each run. Nothing is copied to fixed places, where the next run
//! would overwrite it: the nodes whose operands have moved are updated, which leaves launches under way as they were.

use std::sync::Arc;

use ferrodnn_ir::Stream;

use super::driver::{Context, Current, Graph};
use super::launches::{Bound, ParameterBytes};
use crate::error::Result;

/// Recording costs a few runs' worth of launches, so it waits until a plan has shown that it is used again.
const DIRECT_RUNS: usize = 2;
/// Callers tend to alternate between a few workspaces.
const MOST_RECORDINGS: usize = 4;

#[derive(Default)]
pub(super) struct Replay {
    runs: usize,
    recordings: Vec<Recording>,
    /// Those of the run in hand. They are kept so that a run allocates nothing.
    operands: Vec<u64>,
}

struct Recording {
    graph: Graph,
    /// What its nodes hold.
    operands: Vec<u64>,
}

impl Replay {
    /// Queues the launches and gives true, unless it is too early for that.
    ///
    /// # Safety
    /// Each launch must be fit to [queue](Bound::queue) on the stream, and they must be the same at every call but for
    /// their memory.
    pub unsafe fn run<'a>(
        &mut self,
        context: &Arc<Context>,
        current: &Current,
        launches: impl Iterator<Item = Bound<'a>> + Clone,
        stream: Stream,
    ) -> Result<bool> {
        self.runs = self.runs.saturating_add(1);
        if self.runs <= DIRECT_RUNS {
            return Ok(false);
        }
        self.operands.clear();
        // SAFETY: the caller vouches for the memory.
        launches.clone().for_each(|launch| self.operands.extend(unsafe { launch.operands() }));
        let moved =
            |recording: &Recording| recording.operands.iter().zip(&self.operands).filter(|(a, b)| a != b).count();
        let nearest = self.recordings.iter().map(moved).enumerate().min_by_key(|&(_, moved)| moved);
        let is_full = self.recordings.len() == MOST_RECORDINGS;
        // SAFETY: the caller vouches for the launches and the stream, and the graph's nodes are those launches.
        unsafe {
            let at = match nearest.filter(|&(_, moved)| is_full || 4 * moved <= self.operands.len()) {
                Some((at, 0)) => at,
                Some((at, _)) => {
                    // A graph that is only partly updated is of no use.
                    let recording = self.recordings.swap_remove(at);
                    self.recordings.push(recording.updated(current, launches, &self.operands)?);
                    self.recordings.len() - 1
                }
                None => {
                    self.recordings.push(Recording::new(context, current, launches, &self.operands)?);
                    self.recordings.len() - 1
                }
            };
            self.recordings[at].graph.launch(current, stream).map(|()| true)
        }
    }
}

impl Recording {
    /// # Safety
    /// The launches must be fit to queue, and their memory have these operands.
    unsafe fn new<'a>(
        context: &Arc<Context>,
        current: &Current,
        launches: impl Iterator<Item = Bound<'a>>,
        operands: &[u64],
    ) -> Result<Self> {
        let (mut graph, mut bytes) = (Graph::new(context)?, ParameterBytes::default());
        for bound in launches {
            // SAFETY: the caller's promise is passed on.
            unsafe {
                bound.relocate(current, &mut bytes)?;
                graph.push(current, &bound.kernel.function, bound.launch.grid, &bytes.0, bound.overlaps)?;
            }
        }
        Ok(Self { graph: graph.instantiated(current)?, operands: operands.to_vec() })
    }

    /// # Safety
    /// The launches must be those that were recorded but for their memory, which has these operands.
    unsafe fn updated<'a>(
        mut self,
        current: &Current,
        launches: impl Iterator<Item = Bound<'a>>,
        operands: &[u64],
    ) -> Result<Self> {
        let (mut bytes, mut own) = (ParameterBytes::default(), 0..0);
        for (node, bound) in launches.enumerate() {
            own = own.end..own.end + bound.launch.parameters.relocations.len();
            if self.operands[own.clone()] != operands[own.clone()] {
                // SAFETY: the caller vouches for the memory, and the node runs this very kernel.
                unsafe {
                    bound.relocate(current, &mut bytes)?;
                    self.graph.update(current, node, &bound.kernel.function, bound.launch.grid, &bytes.0)?;
                }
            }
        }
        self.operands.copy_from_slice(operands);
        Ok(self)
    }
}
