//! The life of a reduction's [state](crate::kernels::Fold::state), before and after the tiles are taken in.

use ferrodnn_ir::{Reduction, Scalar, Type};

use crate::kernels::{Extent, Tile, cell, scalar};
use crate::simd::Cell;

/// The methods are unsafe because they need tiles of two rows of `results` cells, which are this thread's alone.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub reduction: Reduction,
    pub result: Type,
}

impl State {
    /// Sets a state to that of no terms.
    #[inline]
    pub unsafe fn begin<E: Cell>(self, state: Tile<E>, results: usize) {
        let (rows, neutral) = match self.reduction {
            Reduction::Sum => (1, 0.0),
            Reduction::Product => (1, 1.0),
            Reduction::Min => (1, f64::INFINITY),
            Reduction::Max => (1, f64::NEG_INFINITY),
            Reduction::Variance => (2, 0.0),
        };
        // SAFETY: the caller vouches for the state.
        unsafe { state.fill(Extent { rows, cols: results }, cell(Scalar::Float(neutral), self.result.kind())) }
    }

    /// Leaves the results of all `terms` terms in the first row.
    #[inline]
    pub unsafe fn end<E: Cell>(self, state: Tile<E>, results: usize, terms: usize) {
        for at in (0..results).filter(|_| self.reduction == Reduction::Variance) {
            // SAFETY: the caller vouches for the state.
            unsafe { *state.at(0, at) = *state.at(1, at) / E::from_f64(terms as f64) };
        }
        for at in (0..results).filter(|_| E::IS_DOUBLE && self.result == Type::F32) {
            // SAFETY: as above.
            unsafe { *state.at(0, at) = E::from_f64(((*state.at(0, at)).to_f64() as f32).into()) };
        }
    }

    /// Joins the states of parts, each given with its number of terms, in `f64`. The results go to the first row of `to`.
    pub unsafe fn join<E: Cell>(
        self,
        parts: impl Iterator<Item = (Tile<E>, usize)> + Clone,
        to: Tile<E>,
        results: usize,
    ) {
        for at in 0..results {
            // SAFETY: the caller vouches for all the states.
            let read = |part: Tile<E>, row| scalar(unsafe { *part.at(row, at) }, self.result.kind());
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
            // SAFETY: as above.
            unsafe { *to.at(0, at) = cell(self.result.convert(result), self.result.kind()) };
        }
    }
}
