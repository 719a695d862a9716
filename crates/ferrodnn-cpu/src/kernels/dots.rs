//! Dot products of rows, with K on the lanes.

use super::{for_each_vector, vectorized};
use crate::simd::{Simd, Vector};
use crate::tile::{Extent, Tile};

/// The rows of `B` that are read at once.
pub(crate) const STREAMS: usize = 4;

/// `C += A × Bᵀ`, where the rows of `A` and `B` are `len` cells long, and `B` has at most [`STREAMS`].
#[derive(Clone, Copy)]
pub(crate) struct Dots<E> {
    pub a: Tile<E>,
    pub b: Tile<E>,
    pub len: usize,
    pub c: Tile<E>,
}

pub(super) fn run<S: Simd>(s: S, job: &Dots<S::Cell>, Extent { rows, cols }: Extent) {
    job.a.check(Extent { rows, cols: job.len });
    job.b.check(Extent { rows: cols, cols: job.len });
    job.c.check(Extent { rows, cols });
    // SAFETY: each tile lies within the extent, which is within the bounds.
    vectorized!(s, unsafe {
        for row in (0..rows).step_by(2) {
            let tile = Dots { a: job.a.from(row, 0), c: job.c.from(row, 0), ..*job };
            if row + 1 < rows { add_tile::<S, 2>(s, tile, cols) } else { add_tile::<S, 1>(s, tile, cols) }
        }
    })
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn add_tile<S: Simd, const ROWS: usize>(s: S, Dots { a, b, len, c }: Dots<S::Cell>, width: usize) {
    let mut sums = [[s.constant(0.0); STREAMS]; ROWS];
    // SAFETY: the caller vouches for `ROWS` rows of `A` and `width` of `B`, whose last stands in for those missing.
    unsafe {
        for_each_vector!(S::LANES, len, |at, count| for col in 0..STREAMS {
            let b_vector = s.load_first(b.at(col.min(width - 1), at), count);
            for row in 0..ROWS {
                sums[row][col] = b_vector.mul_add(s.load_first(a.at(row, at), count), sums[row][col]);
            }
        });
        for row in 0..ROWS {
            for col in 0..STREAMS {
                let total = s.across(
                    sums[row][col],
                    #[inline(always)]
                    |x, y| x + y,
                );
                if col < width {
                    *c.at(row, col) = *c.at(row, col) + s.lanes(total)[0];
                }
            }
        }
    }
}
