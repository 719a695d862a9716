//! Timing the ways to run a graph, and remembering the fastest.

mod store;

use std::time::Duration;

use ferrodnn_graph::ensure;
pub(crate) use store::Stored;

use crate::engine::{Builtin, Knobs};
use crate::trial::{Trial, check_room, random_inputs, tolerance};
use crate::{BuildOptions, Engine, Graph, Handle, KnobValue, Plan, Result};

/// How long each candidate is timed for.
const BUDGET: Duration = Duration::from_millis(150);
/// A candidate must take less than this share of the default's time to replace it, so that noise does not decide.
const CLEAR_WIN: f64 = 0.98;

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

/// One candidate of a tuning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// Its engine.
    pub engine: Engine,
    /// The knobs that it sets.
    pub knobs: std::collections::BTreeMap<String, KnobValue>,
    /// The median time of an execution, or why it is out of the running.
    pub time: Result<Duration>,
}

impl Handle {
    /// Times each engine and each setting of its knobs that is worth it on made-up inputs, checks their results against
    /// the default's, and stores the winner for later builds of graphs with the same structure on such a device.
    ///
    /// `progress` is told how many candidates are done, and how many there are.
    pub fn autotune(&self, graph: &Graph, mut progress: impl FnMut(usize, usize)) -> Result<Tuning> {
        let graph = &graph.validate()?;
        let mut ranking = self.applicable(graph);
        ranking.check_support()?;
        if ranking.engines.len() > 1 {
            ranking.engines.retain(|engine| engine.name() != Builtin::REFERENCE);
        }
        let build = |engine: &Engine, knobs: &Knobs| {
            engine.build_exactly(graph, &BuildOptions { knobs: knobs.clone(), ..BuildOptions::default() })
        };
        let mut candidates = Vec::new();
        for engine in ranking.engines {
            let alternatives = build(&engine, &Knobs::new()).map(|plan| plan.alternatives()).unwrap_or_default();
            candidates.extend([Knobs::new()].into_iter().chain(alternatives).map(|knobs| (engine.clone(), knobs)));
        }

        let default = build(&candidates[0].0, &candidates[0].1)?;
        check_room(&default, 2)?;
        let inputs = random_inputs(graph, 0)?;
        let expected = default.run(&inputs)?;
        let measure = |plan: Plan| {
            let mut trial = Trial::new(&plan, &inputs)?;
            let samples = trial.time(BUDGET)?;
            for (id, output) in trial.outputs()? {
                let error = output.error_from(&expected[&id]);
                ensure!(
                    error <= tolerance(graph),
                    Device,
                    "{} is off by {error:.1e} from the default's",
                    graph[id].label()
                );
            }
            Ok(samples[samples.len() / 2])
        };
        let (total, mut timings) = (candidates.len(), Vec::new());
        for (engine, knobs) in candidates {
            progress(timings.len(), total);
            timings.push(Timing { time: build(&engine, &knobs).and_then(measure), engine, knobs });
        }
        progress(total, total);

        let order = fastest_first(&timings);
        let &winner = order.first().ok_or_else(|| timings[0].time.clone().expect_err("the default has no time"))?;
        let Timing { engine, knobs, .. } = &timings[winner];
        let engines: Vec<_> = order.iter().map(|&at| timings[at].engine.id()).collect();
        let stored = self.store_tuning(graph, &Stored::new(&engines, knobs.clone())).map(drop);
        Ok(Tuning { plan: build(engine, knobs)?, timings, winner, stored })
    }
}

/// The positions of the candidates that have a time.
fn fastest_first(timings: &[Timing]) -> Vec<usize> {
    let score = |at: usize| Some(timings[at].time.as_ref().ok()?.mul_f64(if at == 0 { CLEAR_WIN } else { 1.0 }));
    let mut order: Vec<_> = (0..timings.len()).filter(|&at| score(at).is_some()).collect();
    order.sort_by_key(|&at| score(at));
    order
}
