//! Makes the pairs of bfloat16 that some microkernels take, out of tiles of `f32`.

use super::{for_each_vector, vectorized};
use crate::simd::{Simd, Vector};
use crate::tile::{Extent, Tile};

/// Joins each cell, which must hold a bfloat16 value, with that of `high`.
pub(super) fn join<S: Simd>(s: S, low: Tile<S::Cell>, high: Tile<S::Cell>, extent: Extent) {
    low.check(extent);
    high.check(extent);
    // SAFETY: every access is within the extent, which is within the bounds of both tiles.
    vectorized!(s, unsafe {
        for row in 0..extent.rows {
            for_each_vector!(S::LANES, extent.cols, |col, count| {
                let (low, high) = (low.at(row, col), high.at(row, col));
                s.store_first(low, count, s.pair(s.load_first(low, count), s.load_first(high, count)));
            });
        }
    })
}

/// Turns each finite cell into a pair whose sum is within 2⁻¹⁵ of it. Both halves have its sign, and neither is zero unless
/// it is, so that they multiply an infinity as it would.
pub(super) fn split<S: Simd>(s: S, cells: Tile<S::Cell>, extent: Extent) {
    cells.check(extent);
    // SAFETY: every access is within the extent, which is within the bounds.
    vectorized!(s, unsafe {
        let (zero, nudge) = (s.constant(0.0), s.constant(1.0 + f64::from(f32::EPSILON)));
        for row in 0..extent.rows {
            for_each_vector!(S::LANES, extent.cols, |col, count| {
                let value = s.load_first(cells.at(row, col), count);
                let rest = value.mul_add(nudge, zero - s.pair(zero, value));
                s.store_first(cells.at(row, col), count, s.pair(rest, value));
            });
        }
    })
}
