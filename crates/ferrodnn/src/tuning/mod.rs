//! Timing the ways to run a graph, and remembering the fastest.

mod search;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use search::Timing;
use search::{Search, Setting, build, fastest_first, joined};
pub(crate) use store::Stored;

use crate::engine::Builtin;
use crate::trial::Trial;
use crate::{Array, BuildOptions, Graph, Handle, Plan, Result, TensorId, ValidGraph};

/// How long each candidate is timed for, and each of its kernels alone.
const BUDGET: Duration = Duration::from_millis(150);
const KERNEL_BUDGET: Duration = Duration::from_millis(20);

/// The outcome of [`Handle::autotune`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The winner's plan.
    pub plan: Plan,
    /// Every candidate, the default first.
    pub timings: Vec<Timing>,
    /// The position of the winner in `timings`.
    pub winner: usize,
    /// Whether the result was stored, or why not.
    pub stored: Result<()>,
}

impl Handle {
    /// Times each engine and each setting of its knobs that is worth it on made-up inputs, checks their results against
    /// the default's, and stores the winner for later builds of graphs with the same structure on such a device.
    /// One candidate gives each kernel the variant under which it was fastest alone.
    ///
    /// `progress` is told how many candidates are done, and how many there are.
    pub fn autotune(&self, graph: &Graph, progress: impl FnMut(usize, usize)) -> Result<Tuning> {
        self.tune(&graph.validate()?, Setting::default(), progress)
    }

    /// The options with the knobs of the graph's stored tuning. If there is none, it is tuned now, on real inputs: made-up
    /// ones would not do for indices that the graph computes.
    #[doc(hidden)]
    pub fn tuned_on<'a>(
        &self,
        graph: &Graph,
        options: BuildOptions<'a>,
        inputs: impl FnOnce(&ValidGraph) -> Result<BTreeMap<TensorId, Array>>,
    ) -> Result<BuildOptions<'a>> {
        let graph = &graph.validate()?;
        let found = match self.stored_tuning(graph) {
            Some(stored) => stored.knobs,
            None => {
                let setting = Setting { knobs: options.knobs.clone(), inputs: Some(inputs(graph)?) };
                let Tuning { mut timings, winner, .. } = self.tune(graph, setting, |_, _| {})?;
                timings.swap_remove(winner).knobs
            }
        };
        Ok(BuildOptions { knobs: joined(&options.knobs, &found), ..options })
    }

    /// [`autotune`](Self::autotune) on these inputs.
    #[doc(hidden)]
    pub fn autotune_on(
        &self,
        graph: &ValidGraph,
        inputs: BTreeMap<TensorId, Array>,
        progress: impl FnMut(usize, usize),
    ) -> Result<Tuning> {
        self.tune(graph, Setting { inputs: Some(inputs), ..Setting::default() }, progress)
    }

    fn tune(&self, graph: &ValidGraph, setting: Setting, progress: impl FnMut(usize, usize)) -> Result<Tuning> {
        let mut ranking = self.applicable(graph);
        ranking.check_support()?;
        if ranking.engines.len() > 1 {
            ranking.engines.retain(|engine| engine.name() != Builtin::REFERENCE);
        }
        let timings = Search::new(graph, &ranking.engines, &median_time, setting)?.run(progress);
        let order = fastest_first(&timings);
        let &winner = order.first().ok_or_else(|| timings[0].time.clone().expect_err("the default has no time"))?;
        let Timing { engine, knobs, .. } = &timings[winner];
        let engines: Vec<_> = order.iter().map(|&at| timings[at].engine.id()).collect();
        let stored = self.store_tuning(graph, &Stored::new(&engines, knobs.clone())).map(drop);
        Ok(Tuning { plan: build(graph, engine, knobs)?, timings, winner, stored })
    }
}

fn median_time(trial: &mut Trial, only: Option<usize>) -> Result<Duration> {
    let samples = trial.time_part(if only.is_some() { KERNEL_BUDGET } else { BUDGET }, only)?;
    Ok(samples[samples.len() / 2])
}
