//! The greatest magnitudes in a tile. A NaN is passed over.

use super::{Along, for_each_vector, vectorized};
use crate::simd::{MOST_LANES, Simd, Vector};
use crate::tile::{Address, Extent, Tile};

pub(super) fn run<S: Simd>(s: S, x: Tile<S::Cell>, extent: Extent, along: Along, greatest: Address<S::Cell>) {
    x.check(extent);
    greatest.check(if along == Along::Rows { extent.rows } else { extent.cols });
    let greatest = greatest.start;
    // SAFETY: the tile, and a cell of `greatest` for each row or column, are within their bounds.
    unsafe {
        match along {
            Along::Rows => vectorized!(s, of_rows(s, x, extent, greatest)),
            Along::Columns => vectorized!(s, of_columns(s, x, extent, greatest)),
        }
    }
}

/// Takes a vector's worth of rows at a time, so that they share the shuffles that end them.
#[inline(always)]
unsafe fn of_rows<S: Simd>(s: S, x: Tile<S::Cell>, extent: Extent, greatest: *mut S::Cell) {
    // SAFETY: every access is within the extent, for which the caller vouches.
    unsafe {
        for_each_vector!(S::LANES, extent.rows, |top, height| {
            let mut rows = [s.constant(0.0); MOST_LANES];
            for_each_vector!(S::LANES, extent.cols, |col, width| {
                for (i, row) in rows.iter_mut().enumerate().take(S::LANES) {
                    *row = s.load_first(x.at(top + i.min(height - 1), col), width).abs().max_or(*row);
                }
            });
            let own = s.greatest_of_each(rows);
            s.store_first(greatest.add(top), height, own.max_or(s.load_first(greatest.add(top), height)));
        });
    }
}

#[inline(always)]
unsafe fn of_columns<S: Simd>(s: S, x: Tile<S::Cell>, extent: Extent, greatest: *mut S::Cell) {
    // SAFETY: every access is within the extent, for which the caller vouches.
    unsafe {
        for_each_vector!(S::LANES, extent.cols, |col, width| {
            let mut most = s.load_first(greatest.add(col), width);
            for row in 0..extent.rows {
                most = s.load_first(x.at(row, col), width).abs().max_or(most);
            }
            s.store_first(greatest.add(col), width, most);
        });
    }
}
