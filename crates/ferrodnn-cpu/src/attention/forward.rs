//! The forward pass, with a running softmax. When tiles are too few for the threads, each one's keys are split too.

use std::ops::Range;

use ferrodnn_ir::{Attention, Sequence};

use super::paired::Paired;
use super::queries::{Queries, QueryTiling};
use super::rows::Rows;
use super::scores::{KEYS_PER_BLOCK, Scores};
use crate::kernels::{Exponentials, Update};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Broadcast, Extent, Tile};
use crate::tiling::Tiling;

/// The rows of a tile's state: each query's greatest score, its sum of exponentials, a spare one, and then its outputs.
const MAX: usize = 0;
const SUM: usize = 1;
const SPARE: usize = 2;
const OUTPUTS: usize = 3;

struct ForwardPass<E: 'static> {
    scores: Scores<E>,
    paired: Option<Paired<E>>,
    parts: usize,
    /// The state of each thread or, if keys are split, of each job.
    states: Region<E>,
    o: Rows<E>,
    /// The outputs for the statistics, the maxima and the sums.
    statistics: [Option<Rows<E>>; 3],
}

pub(super) fn plan<E: Cell>(
    planner: &mut Planner,
    attention: &Attention,
    o: &Sequence,
    statistics: [&Option<Sequence>; 3],
) {
    let kernels = planner.kernels::<E>();
    let scores = Scores::new(planner, attention, QueryTiling::new(attention, kernels.lanes()));
    let (threads, tiles) =
        (planner.choose_thread_count(scores.cycles(planner.costs(), scores.v.features())), scores.tiling.count());
    let parts = if threads == 1 { 1 } else { (4 * threads / tiles).min(attention.keys / (2 * KEYS_PER_BLOCK)).max(1) };
    planner.limit_thread_count(tiles * parts);
    let state = (OUTPUTS + scores.v.features()) * scores.pitch;
    let states = if parts > 1 { planner.scratch.shared(tiles * parts * state) } else { planner.scratch.local(state) };
    let statistics = statistics.map(|output| output.as_ref().map(|sequence| Rows::new(kernels, sequence)));
    planner.add(ForwardPass {
        scores,
        paired: Paired::new(planner, attention),
        parts,
        states,
        o: Rows::new(kernels, o),
        statistics,
    });
}

impl<E: Cell> ForwardPass<E> {
    fn state(&self, frame: Frame, number: usize) -> Tile<E> {
        frame.tile(&self.states, self.scores.pitch).from(number * (OUTPUTS + self.o.features()), 0)
    }

    /// Sets a state to that of some keys, and of the sink if `has_sink`.
    fn attend(&self, frame: Frame, queries: &Queries, keys: Range<usize>, has_sink: bool, state: Tile<E>) {
        let Scores { attention, kernels, .. } = &self.scores;
        let (cols, features, outputs) = (self.scores.width(queries), self.o.features(), state.from(OUTPUTS, 0));
        state.fill(Extent { rows: 1, cols }, E::from_f64(f64::NEG_INFINITY));
        state
            .from(SUM, 0)
            .fill(Extent { rows: OUTPUTS - SUM + if keys.is_empty() { features } else { 0 }, cols }, E::default());
        if let Some(sink) = attention.sink.as_ref().filter(|_| has_sink) {
            for (lane, head, _) in queries.each_lane().filter(|&(.., row)| row < queries.counted) {
                let score = Scores::<E>::float(frame, sink, &[head]);
                state.set(MAX, lane, E::from_f64(score));
                state.set(SUM, lane, E::from_f64((score != f64::NEG_INFINITY).into()));
            }
        }
        match &self.paired {
            Some(paired) => paired.begin(&self.scores, frame, queries),
            None => self.scores.begin(frame, queries),
        }
        let microkernel = self.paired.as_ref().map_or(self.scores.microkernel, |paired| paired.microkernel);
        let queue = &mut self.scores.prefetch_buffer.open(frame);
        for block in Scores::blocks(keys.clone(), microkernel) {
            let scores = match &self.paired {
                Some(paired) => paired.compute(&self.scores, frame, queries, &block, queue),
                None => self.scores.compute(frame, queries, &block, queue).0,
            };
            let is_first = block.start == keys.start;
            let (vectors, features) = (cols / kernels.lanes(), if is_first { 0 } else { features });
            kernels.exponentiate(&Exponentials { scores, keys: block.len(), vectors, state, outputs, features });
            if let Some(factors) = self.scores.dropout(frame, queries, &block) {
                kernels.update(scores, Update::Mul, factors, Extent { rows: block.len(), cols: queries.lanes() });
            }
            let values = match &self.paired {
                Some(paired) => paired.values(&self.scores, frame, queries, &block, scores),
                None => self.scores.values(frame, queries, &block).transposed(),
            };
            self.scores.multiply_with(frame, microkernel, (values, scores), outputs, (cols, !is_first), queue);
        }
        microkernel.release();
    }

    /// Takes the state of more keys into that of others.
    fn merge(&self, state: Tile<E>, other: Tile<E>, lanes: usize) {
        let extent = Extent { rows: self.o.features(), cols: lanes };
        for lane in 0..lanes {
            let max = state.get(MAX, lane).to_f64().max(other.get(MAX, lane).to_f64());
            let [own, more] = [state, other].map(|part| {
                let factor = if max == f64::NEG_INFINITY { 0.0 } else { (part.get(MAX, lane).to_f64() - max).exp() };
                part.set(SPARE, lane, E::from_f64(factor));
                part.get(SUM, lane).to_f64() * factor
            });
            state.set(MAX, lane, E::from_f64(max));
            state.set(SUM, lane, E::from_f64(own + more));
        }
        [state, other].into_iter().for_each(|part| self.rescale(part, lanes));
        self.scores.kernels.update(state.from(OUTPUTS, 0), Update::Add, Broadcast::of(other.from(OUTPUTS, 0)), extent);
    }

    /// Multiplies each query's outputs by its spare cell.
    fn rescale(&self, state: Tile<E>, lanes: usize) {
        let factors = Broadcast::of(state.from(SPARE, 0).with_pitch(0));
        self.scores.kernels.update(
            state.from(OUTPUTS, 0),
            Update::Mul,
            factors,
            Extent { rows: self.o.features(), cols: lanes },
        )
    }

    fn finish(&self, frame: Frame, queries: &Queries, state: Tile<E>) {
        for lane in 0..queries.lanes() {
            let sum = state.get(SUM, lane);
            state.set(SPARE, lane, if sum == E::default() { sum } else { E::from_f64(1.0) / sum });
            if sum == E::default() {
                state.from(OUTPUTS, lane).fill(Extent { rows: self.o.features(), cols: 1 }, sum);
            } else if sum.to_f64().is_nan() && state.get(MAX, lane) < E::from_f64(f64::INFINITY) {
                state.set(MAX, lane, sum);
            }
        }
        self.rescale(state, queries.lanes());
        self.o.write_tile(frame, queries, state.from(OUTPUTS, 0));
        for lane in (0..queries.lanes()).filter(|_| self.statistics[0].is_some()) {
            state.set(SPARE, lane, E::from_f64(state.get(MAX, lane).to_f64() + state.get(SUM, lane).to_f64().ln()));
        }
        for (output, row) in self.statistics.iter().zip([SPARE, MAX, SUM]) {
            output.iter().for_each(|output| output.write_tile(frame, queries, state.from(row, 0)));
        }
    }
}

impl<E: Cell> Step for ForwardPass<E> {
    fn method(&self) -> String {
        let split = if self.parts > 1 { format!(", the keys split in {}", self.parts) } else { String::new() };
        self.scores.method() + if self.paired.is_some() { ", from pairs of bfloat16 on AMX" } else { "" } + &split
    }

    fn run(&self, run: &Run) {
        let (tiling, parts) = (self.scores.tiling, self.parts);
        // Each job has its own state and, in the end, its own tile of the outputs.
        run.for_each(tiling.count() * parts, |frame, job| {
            let queries = self.scores.tile(frame, tiling.index(job / parts));
            let seen = self.scores.seen(&queries);
            if parts == 1 {
                self.attend(frame, &queries, seen, true, self.state(frame, 0));
                return self.finish(frame, &queries, self.state(frame, 0));
            }
            let (size, part) = (Tiling::in_parts(seen.len().max(1), parts, KEYS_PER_BLOCK).size, job % parts);
            let [start, end] = [part, part + 1].map(|part| seen.end.min(seen.start + part * size));
            self.attend(frame, &queries, start..end, part == 0, self.state(frame, job));
        });
        run.for_each(if parts > 1 { tiling.count() } else { 0 }, |frame, tile| {
            let (queries, state) = (self.scores.tile(frame, tiling.index(tile)), self.state(frame, tile * parts));
            (1..parts).for_each(|part| self.merge(state, self.state(frame, tile * parts + part), queries.lanes()));
            self.finish(frame, &queries, state);
        });
    }
}
