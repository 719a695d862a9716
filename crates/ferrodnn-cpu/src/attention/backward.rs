//! The gradients of the queries, keys and values, in one pass over the scores.
//!
//! A unit is the fewest heads that share no keys or values with others. A job goes through a unit's tiles, and sums the
//! gradients of all its keys and values meanwhile. When units are too few for the threads, several jobs take turns at
//! the tiles of each, and their sums are added up afterwards.

use std::ops::Range;

use ferrodnn_ir::{Attention, Sequence, gcd};

use super::gradients::Gradients;
use super::queries::{Queries, QueryTiling};
use super::rows::{Lying, Rows};
use super::scores::{Scores, TileA};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Extent, Tile};
use crate::tiling::Tiling;

/// The gradient of the keys or of the values.
struct Summed<E: 'static> {
    output: Rows<E>,
    /// Its heads in a unit.
    heads: usize,
    /// A unit's rows, for each thread or, if units are split, for each job.
    sums: Region<E>,
    /// The B of its GEMM, lying flat: its scaled queries, or the gradients of its outputs.
    b: Region<E>,
}

struct BackwardPass<E: 'static> {
    gradients: Gradients<E>,
    /// The units in one batch.
    units: usize,
    parts: usize,
    dq: Rows<E>,
    dq_sums: Region<E>,
    dk_dv: [Summed<E>; 2],
}

pub(super) fn plan<E: Cell>(
    planner: &mut Planner,
    attention: &Attention,
    forward: [&Sequence; 3],
    [dq, dk, dv]: [&Sequence; 3],
) {
    let kernels = planner.kernels::<E>();
    let gradients = Gradients::new(planner, attention, QueryTiling::new(attention, kernels.lanes()), forward);
    let Scores { tiling, pitch, ref k, ref v, .. } = gradients.scores;
    let threads =
        planner.choose_thread_count(gradients.scores.cycles(planner.costs(), 2 * k.features() + 2 * v.features()));
    let units = gcd(k.heads(), v.heads());
    let all_units = tiling.batch * units;
    let bytes = size_of::<E>() * (dk.view.volume() + dv.view.volume());
    let wanted = if all_units >= 4 * threads { 1 } else { threads / gcd(all_units, threads) };
    let affordable = if planner.options.workspace_limit.is_some() {
        planner.allowance() / bytes
    } else {
        (planner.allowance() / bytes).max(2)
    };
    let parts = wanted.min(affordable).min(tiling.count() / all_units).max(1);
    planner.limit_thread_count(all_units * parts);

    let dk_dv = [dk, dv].map(|sequence| {
        let output = Rows::new(kernels, sequence);
        let (heads, features) = (output.heads() / units, output.features());
        let len = heads * attention.keys * features;
        let sums = if parts > 1 { planner.scratch.shared(all_units * parts * len) } else { planner.scratch.local(len) };
        Summed { output, heads, sums, b: planner.scratch.local(pitch * features.next_multiple_of(kernels.lanes())) }
    });
    let dq_sums = planner.scratch.local(k.features() * pitch);
    planner.add(BackwardPass { gradients, units, parts, dq: Rows::new(kernels, dq), dq_sums, dk_dv });
}

impl<E: Cell> BackwardPass<E> {
    fn keys(&self) -> usize {
        self.gradients.scores.attention.keys
    }

    /// A job's sums, from one of the unit's heads on.
    fn sums(&self, frame: Frame, summed: &Summed<E>, job: usize, head: usize) -> Tile<E> {
        let slot = if self.parts > 1 { job } else { 0 };
        frame.tile(&summed.sums, summed.output.features()).from((slot * summed.heads + head) * self.keys(), 0)
    }

    fn job(&self, frame: Frame, job: usize) {
        let scores = &self.gradients.scores;
        let per_unit = scores.tiling.count() / (scores.tiling.batch * self.units);
        let (unit, part) = (job / self.parts, job % self.parts);
        for summed in &self.dk_dv {
            let extent = Extent { rows: summed.heads * self.keys(), cols: summed.output.features() };
            self.sums(frame, summed, job, 0).fill(extent, E::default());
            frame.clear(&summed.b);
        }
        for tile in (unit * per_unit..(unit + 1) * per_unit).skip(part).step_by(self.parts) {
            self.take_tile(frame, job, &scores.tile(frame, scores.tiling.index(tile)));
        }
    }

    fn take_tile(&self, frame: Frame, job: usize, queries: &Queries) {
        let scores = &self.gradients.scores;
        let (seen, lanes, dq) = (scores.seen(queries), queries.lanes(), frame.tile(&self.dq_sums, scores.pitch));
        let extent = Extent { rows: self.dq.features(), cols: scores.width(queries) };
        let [q, d_o] = self
            .dk_dv
            .each_ref()
            .map(|summed| frame.tile(&summed.b, summed.output.features().next_multiple_of(scores.kernels.lanes())));
        self.gradients.begin(frame, queries);
        scores.q.read_tile(frame, queries, lanes, q, Lying::Flat);
        scores.scale(frame, q, Extent { rows: lanes, cols: extent.rows });
        self.gradients.d_o.read_tile(frame, queries, lanes, d_o, Lying::Flat);
        dq.fill(extent, E::default());
        let queue = &mut scores.prefetch_buffer.open(frame);
        for keys in Scores::<E>::blocks(seen, self.gradients.scores.microkernel) {
            let block = self.gradients.compute(frame, queries, &keys, queue);
            for (summed, (weights, b)) in self.dk_dv.iter().zip([(block.d_scores, q), (block.probabilities, d_o)]) {
                let sums = self
                    .sums(frame, summed, job, scores.head_of(&summed.output, queries) % summed.heads)
                    .from(keys.start, 0);
                scores.multiply(frame, TileA::of(weights, keys.len(), lanes), b, sums, (sums.pitch, true), queue);
            }
            scores.multiply(frame, block.keys.transposed(), block.d_scores, dq, (extent.cols, true), queue);
        }
        scores.scale(frame, dq, extent);
        self.dq.write_tile(frame, queries, dq);
    }

    /// Adds up and writes some keys' rows of a unit's gradients.
    fn deliver(&self, frame: Frame, unit: usize, keys: Range<usize>) {
        let (scores, batch) = (&self.gradients.scores, unit / self.units);
        for summed in &self.dk_dv {
            for head in 0..summed.heads {
                let sums = self.sums(frame, summed, unit * self.parts, head).from(keys.start, 0);
                let (_, counted) = scores.attention.lengths_of(batch, frame.integers());
                let spacing = summed.heads * self.keys() * sums.pitch;
                scores.kernels.add_up(sums, spacing, self.parts, Extent { rows: keys.len(), cols: sums.pitch });
                summed.output.write(
                    frame,
                    [batch, unit % self.units * summed.heads + head],
                    keys.clone(),
                    counted,
                    sums,
                    Lying::Flat,
                );
            }
        }
    }
}

impl<E: Cell> Step for BackwardPass<E> {
    fn method(&self) -> String {
        let split = if self.parts > 1 { format!(", the queries split in {}", self.parts) } else { String::new() };
        self.gradients.scores.method() + &split
    }

    fn run(&self, run: &Run) {
        let (units, keys) = (self.gradients.scores.tiling.batch * self.units, Tiling::new(self.keys(), 256));
        // The jobs divide the tiles among them, and a unit's are all done before its sums are delivered.
        run.for_each(units * self.parts, |frame, job| {
            self.job(frame, job);
            if self.parts == 1 {
                self.deliver(frame, job, 0..keys.len);
            }
        });
        run.for_each(if self.parts > 1 { units * keys.count() } else { 0 }, |frame, job| {
            self.deliver(frame, job / keys.count(), keys.piece(job % keys.count()));
        });
    }
}
