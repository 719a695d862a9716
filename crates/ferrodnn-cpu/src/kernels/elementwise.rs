//! The little arithmetic on whole tiles that attention, pooling and split sums do between their other kernels.

use super::{for_each_vector, vectorized};
use crate::simd::Simd;
use crate::tile::{Address, Broadcast, Extent, Tile};

#[derive(Clone, Copy)]
pub(crate) enum Update {
    Add,
    Mul,
    Div,
}

/// The direction in which a tile is combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Along {
    /// Each row gives one value.
    Rows,
    /// Each column gives one value.
    Columns,
}

pub(super) fn update<S: Simd>(s: S, to: Tile<S::Cell>, function: Update, other: Broadcast<S::Cell>, extent: Extent) {
    to.check(extent);
    other.check(extent);
    macro_rules! with {
        ($operator:tt) => {
            // SAFETY: every access is within the extent, which is within the bounds of both tiles.
            vectorized!(s, unsafe {
                for row in 0..extent.rows {
                    let (repeated, cells) = (s.splat(other.cell(row, 0)), other.tile().at(row, 0));
                    for_each_vector!(S::LANES, extent.cols, |col, count| {
                        let term = if other.step == 0 { repeated } else { s.load_first(cells.add(col), count) };
                        s.store_first(to.at(row, col), count, s.load_first(to.at(row, col), count) $operator term);
                    });
                }
            })
        };
    }
    match function {
        Update::Add => with!(+),
        Update::Mul => with!(*),
        Update::Div => with!(/),
    }
}

pub(super) fn add_sums<S: Simd>(s: S, terms: Tile<S::Cell>, extent: Extent, along: Along, sums: Address<S::Cell>) {
    terms.check(extent);
    sums.check(if along == Along::Rows { extent.rows } else { extent.cols });
    // SAFETY: every access is within the extent, which is within the bounds of the tile and of the sums.
    vectorized!(s, unsafe {
        if along == Along::Columns {
            return for_each_vector!(S::LANES, extent.cols, |col, count| {
                let mut total = s.constant(0.0);
                for row in 0..extent.rows {
                    total = total + s.load_first(terms.at(row, col), count);
                }
                s.store_first(sums.start.add(col), count, s.load_first(sums.start.add(col), count) + total);
            });
        }
        for row in 0..extent.rows {
            // Two sums in turn hide the latency of each.
            let [mut total, mut other] = [s.constant(0.0); 2];
            for_each_vector!(S::LANES, extent.cols, |col, count| {
                (total, other) = (other, total + s.load_first(terms.at(row, col), count));
            });
            let total = s.across(
                total + other,
                #[inline(always)]
                |a, b| a + b,
            );
            sums.offset(row).set(sums.offset(row).get() + s.lanes(total)[0]);
        }
    })
}
