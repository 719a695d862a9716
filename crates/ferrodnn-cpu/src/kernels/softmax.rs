//! The softmax of attention, on tiles with a row for each key and a lane for each query.
//!
//! With queries on the lanes, nothing is ever combined across a vector. Every tile here is whole vectors wide.

use super::vectorized;
use crate::simd::math::flushed_exp;
use crate::simd::{InFours, Simd, Vector, four};
use crate::tile::{Extent, Tile};

/// Turns more scores into `exp(score − max)`, and brings what was summed under the old maximum to the new one.
#[derive(Clone, Copy)]
pub(crate) struct Exponentials<E> {
    pub scores: Tile<E>,
    pub keys: usize,
    pub vectors: usize,
    /// Each query's greatest score so far, and in a second row its sum of exponentials.
    pub state: Tile<E>,
    /// The outputs so far, with a row for each of `features`.
    pub outputs: Tile<E>,
    pub features: usize,
}

/// Turns scores into probabilities `P = exp(score − stats)`, and gradients `dP` into `P × (dP − delta)`.
#[derive(Clone, Copy)]
pub(crate) struct ScoreGradients<E> {
    pub scores: Tile<E>,
    pub gradients: Tile<E>,
    pub keys: usize,
    pub vectors: usize,
    /// Each query's statistic, and in a second row its delta.
    pub state: Tile<E>,
}

/// What to subtract from the scores of a query, which may have seen nothing but −∞.
#[inline(always)]
fn shift<S: Simd>(s: S, max: S::Vector) -> S::Vector {
    S::Vector::select(max.eq(s.constant(f64::NEG_INFINITY)), s.constant(f64::INFINITY), max)
}

pub(super) fn exponentiate<S: Simd>(s: S, job: &Exponentials<S::Cell>) {
    let Exponentials { scores, keys, vectors, state, outputs, features } = *job;
    for (tile, rows) in [(scores, keys), (state, 2), (outputs, features)] {
        tile.check(Extent { rows, cols: vectors * S::LANES });
    }
    // SAFETY: these are the accesses that `Exponentials` describes, which are within the bounds.
    vectorized!(s, unsafe {
        for col in (0..vectors).map(|vector| vector * S::LANES) {
            // A NaN that the maximum misses still reaches the sum.
            let old_max = s.load(state.at(0, col));
            let mut maxima = [old_max; 2];
            for key in (0..keys).step_by(2) {
                maxima[0] = s.load(scores.at(key, col)).max_or(maxima[0]);
                maxima[1] = s.load(scores.at((key + 1).min(keys - 1), col)).max_or(maxima[1]);
            }
            let max = maxima[0].max_or(maxima[1]);
            let (shift, mut sum) = (shift(s, max), s.constant(0.0));
            for key in (0..keys / 4).map(|four| 4 * four) {
                let [a, b, c, d] = flushed_exp(InFours(s), four!(|i| s.load(scores.at(key + i, col)) - shift)).0;
                four!(|i| s.store(scores.at(key + i, col), [a, b, c, d][i]));
                sum = sum + ((a + b) + (c + d));
            }
            for key in keys / 4 * 4..keys {
                let weight = flushed_exp(s, s.load(scores.at(key, col)) - shift);
                s.store(scores.at(key, col), weight);
                sum = sum + weight;
            }
            let rescale = flushed_exp(s, old_max - shift);
            s.store(state.at(0, col), max);
            s.store(state.at(1, col), s.load(state.at(1, col)).mul_add(rescale, sum));
            for feature in 0..features {
                s.store(outputs.at(feature, col), s.load(outputs.at(feature, col)) * rescale);
            }
        }
    })
}

pub(super) fn differentiate<S: Simd>(s: S, job: &ScoreGradients<S::Cell>) {
    let ScoreGradients { scores, gradients, keys, vectors, state } = *job;
    for (tile, rows) in [(scores, keys), (gradients, keys), (state, 2)] {
        tile.check(Extent { rows, cols: vectors * S::LANES });
    }
    // SAFETY: these are the accesses that `ScoreGradients` describes, which are within the bounds.
    vectorized!(s, unsafe {
        for col in (0..vectors).map(|vector| vector * S::LANES) {
            let (shift, delta) = (shift(s, s.load(state.at(0, col))), s.load(state.at(1, col)));
            for first in (0..keys).step_by(4) {
                // The last key stands in for those that are missing, and gets the same results again.
                let key = four!(|i| (first + i).min(keys - 1)).0;
                let probabilities = flushed_exp(InFours(s), four!(|i| s.load(scores.at(key[i], col)) - shift));
                let results = probabilities * four!(|i| s.load(gradients.at(key[i], col)) - delta);
                four!(|i| s.store(scores.at(key[i], col), probabilities.0[i]));
                four!(|i| s.store(gradients.at(key[i], col), results.0[i]));
            }
        }
    })
}
