//! The candidates of a tuning, and their times.
//!
//! Each variant is built once, for all kernels. That plan is timed as a whole and kernel by kernel, so the number of
//! builds does not grow with the graph. The kernels' winners then make one more candidate, which has to win as a whole,
//! since a kernel that is faster alone may leave the caches worse for the next.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrodnn_graph::ensure;
use ferrodnn_ir::Variants;

use crate::engine::{Alternatives, Knobs, setting_for};
use crate::trial::{Trial, check_room, random_inputs, tolerance};
use crate::{Array, BuildOptions, Engine, KnobValue, Plan, Result, TensorId, ValidGraph};

/// A candidate must take less than this share of the default's time to replace it, so that noise does not decide.
const CLEAR_WIN: f64 = 0.98;

/// One candidate of a tuning.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// Its engine.
    pub engine: Engine,
    /// The knobs that it sets.
    pub knobs: BTreeMap<String, KnobValue>,
    /// The median time of an execution, or why it is out of the running.
    pub time: Result<Duration>,
}

/// Times a trial that has been executed: all its kernels, or only one.
pub(super) type Stopwatch = dyn Fn(&mut Trial, Option<usize>) -> Result<Duration>;

/// What a tuning is given, beside its graph.
#[derive(Default)]
pub(super) struct Setting {
    pub knobs: Knobs,
    /// Without them they are made up.
    pub inputs: Option<BTreeMap<TensorId, Array>>,
}

pub(super) struct Search<'a> {
    graph: &'a ValidGraph,
    engines: Vec<(&'a Engine, Alternatives)>,
    stopwatch: &'a Stopwatch,
    /// What every candidate sets.
    common: Knobs,
    inputs: BTreeMap<TensorId, Array>,
    expected: BTreeMap<TensorId, Array>,
}

impl<'a> Search<'a> {
    /// The first engine's default gives the results that every candidate must match.
    pub fn new(
        graph: &'a ValidGraph,
        engines: &'a [Engine],
        stopwatch: &'a Stopwatch,
        setting: Setting,
    ) -> Result<Self> {
        let Setting { knobs: common, inputs } = setting;
        let default = build(graph, &engines[0], &common)?;
        check_room(&default, 2)?;
        let inputs = inputs.map_or_else(|| random_inputs(graph, 0), Ok)?;
        let alternatives = |engine| build(graph, engine, &common).map(|plan| plan.alternatives());
        let engines = engines.iter().map(|engine| (engine, alternatives(engine).unwrap_or_default())).collect();
        Ok(Self { graph, engines, stopwatch, common, expected: default.run(&inputs)?, inputs })
    }

    /// Every candidate, the default first.
    pub fn run(&self, mut progress: impl FnMut(usize, usize)) -> Vec<Timing> {
        let count = |Alternatives { variants, settings }: &Alternatives| {
            1 + most(variants) + settings.len() + usize::from(can_be_mixed(variants))
        };
        let (total, mut timings) = (self.engines.iter().map(|(_, own)| count(own)).sum(), Vec::new());
        for (engine, Alternatives { variants, settings }) in &self.engines {
            // Gives the times of `kernels` alone, or none if the candidate is out of the running.
            let mut enter = |knobs: Knobs, kernels: &[usize]| {
                progress(timings.len(), total);
                let times = self.measure(engine, &knobs, kernels);
                let time = times.as_ref().map(|(whole, _)| *whole).map_err(Clone::clone);
                timings.push(Timing { engine: (*engine).clone(), knobs, time });
                times.map(|(_, alone)| alone).unwrap_or_default()
            };

            let mut winners = vec![(Duration::MAX, 0); variants.len()];
            for variant in 0..=most(variants) {
                let knobs = if variant == 0 { Knobs::new() } else { setting_for(&Variants::All(variant)) };
                let competes = |&kernel: &usize| can_be_mixed(variants) && variants[kernel] >= variant.max(1);
                let kernels: Vec<_> = (0..variants.len()).filter(competes).collect();
                for (&kernel, time) in kernels.iter().zip(enter(knobs, &kernels)) {
                    winners[kernel] = winners[kernel].min((score(time, variant == 0), variant));
                }
            }
            settings.iter().for_each(|knobs| drop(enter(knobs.clone(), &[])));

            let winners: Vec<_> = winners.into_iter().map(|(_, variant)| variant).collect();
            if !was_timed(&winners, variants) {
                enter(setting_for(&Variants::Each(winners)), &[]);
            }
        }
        progress(total, total);
        timings
    }

    /// The time of a whole plan whose results are right, and those of some of its kernels alone.
    fn measure(&self, engine: &Engine, knobs: &Knobs, kernels: &[usize]) -> Result<(Duration, Vec<Duration>)> {
        let (graph, plan) = (self.graph, build(self.graph, engine, &joined(&self.common, knobs))?);
        let mut trial = Trial::new(&plan, &self.inputs)?;
        trial.execute()?;
        let whole = (self.stopwatch)(&mut trial, None)?;
        for (id, output) in trial.outputs()? {
            let error = output.error_from(&self.expected[&id]);
            ensure!(
                error <= tolerance(graph),
                Device,
                "{} is off by {error:.1e} from the default's",
                graph[id].label()
            );
        }
        let alone = kernels.iter().map(|&kernel| (self.stopwatch)(&mut trial, Some(kernel)));
        Ok((whole, alone.collect::<Result<_>>()?))
    }
}

pub(super) fn build(graph: &ValidGraph, engine: &Engine, knobs: &Knobs) -> Result<Plan> {
    engine.build_exactly(graph, &BuildOptions { knobs: knobs.clone(), ..BuildOptions::default() })
}

/// Where both set a knob, the first counts.
pub(super) fn joined(given: &Knobs, found: &Knobs) -> Knobs {
    found.clone().into_iter().chain(given.clone()).collect()
}

fn most(variants: &[usize]) -> usize {
    variants.iter().copied().max().unwrap_or(0)
}

/// With one kernel that has a choice, the whole plans' times say all there is.
fn can_be_mixed(variants: &[usize]) -> bool {
    variants.iter().filter(|&&count| count > 0).count() > 1
}

/// Whether one variant for all kernels gives each its winner. A kernel that lacks a variant takes its first.
fn was_timed(winners: &[usize], variants: &[usize]) -> bool {
    let shared = most(winners);
    winners.iter().zip(variants).all(|(&winner, &count)| winner == if shared <= count { shared } else { 0 })
}

fn score(time: Duration, is_default: bool) -> Duration {
    if is_default { time.mul_f64(CLEAR_WIN) } else { time }
}

/// The positions of the candidates that have a time.
pub(super) fn fastest_first(timings: &[Timing]) -> Vec<usize> {
    let score_of = |at: usize| Some(score(*timings[at].time.as_ref().ok()?, at == 0));
    let mut order: Vec<_> = (0..timings.len()).filter(|&at| score_of(at).is_some()).collect();
    order.sort_by_key(|&at| score_of(at));
    order
}
