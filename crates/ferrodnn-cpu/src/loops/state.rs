//! The life of a reduction's [state](crate::kernels::Fold::state), before and after the tiles are taken in.

use ferrodnn_ir::{Reduction, Scalar, Type};

use crate::kernels::{cell, scalar};
use crate::simd::Cell;
use crate::tile::{Extent, Tile};

/// A state is a tile of two rows of `results` cells.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub reduction: Reduction,
    pub result: Type,
}

impl State {
    /// Sets a state to that of no terms.
    #[inline]
    pub fn begin<E: Cell>(self, state: Tile<E>, results: usize) {
        let (rows, neutral) = match self.reduction {
            Reduction::Sum => (1, 0.0),
            Reduction::Product => (1, 1.0),
            Reduction::Min => (1, f64::INFINITY),
            Reduction::Max => (1, f64::NEG_INFINITY),
            Reduction::Variance => (2, 0.0),
        };
        state.fill(Extent { rows, cols: results }, cell(Scalar::Float(neutral), self.result.kind()))
    }

    /// Leaves the results of all `terms` terms in the first row.
    #[inline]
    pub fn end<E: Cell>(self, state: Tile<E>, results: usize, terms: usize) {
        for at in (0..results).filter(|_| self.reduction == Reduction::Variance) {
            state.set(0, at, state.get(1, at) / E::from_f64(terms as f64));
        }
        for at in (0..results).filter(|_| E::IS_DOUBLE && self.result == Type::F32) {
            state.set(0, at, E::from_f64((state.get(0, at).to_f64() as f32).into()));
        }
    }

    /// Joins the states of parts, each given with its number of terms, in `f64`. The results go to the first row of `to`.
    pub fn join<E: Cell>(self, parts: impl Iterator<Item = (Tile<E>, usize)> + Clone, to: Tile<E>, results: usize) {
        for at in 0..results {
            let read = |part: Tile<E>, row| scalar(part.get(row, at), self.result.kind());
            let result = match self.reduction.combiner() {
                Some(function) => parts
                    .clone()
                    .map(|(part, _)| read(part, 0))
                    .reduce(|a, b| function.apply(a, b))
                    .expect("there are parts"),
                None => {
                    let spreads = parts
                        .clone()
                        .map(|(part, terms)| (terms as f64, read(part, 0).as_f64(), read(part, 1).as_f64()));
                    let total: f64 = spreads.clone().map(|(terms, ..)| terms).sum();
                    let mean = spreads.clone().map(|(terms, mean, _)| terms * mean).sum::<f64>() / total;
                    Scalar::Float(
                        spreads.map(|(terms, own, squares)| squares + terms * (own - mean).powi(2)).sum::<f64>()
                            / total,
                    )
                }
            };
            to.set(0, at, cell(self.result.convert(result), self.result.kind()));
        }
    }
}
