//! Depthwise convolution of a few pixels at a time, with all their channels, so that memory is read in its own order.

use super::vectorized;
use crate::prefetch::LineAddress;
use crate::simd::{Simd, Vector, prefetch};
use crate::tile::{Address, CHECKED, Extent, Tile};

/// `y[p][c] = Σ x[p][input + c] × filter[weight + c]`, over pixels that all meet the same taps.
#[derive(Clone, Copy)]
pub(crate) struct Depthwise<'a, E> {
    pub x: Tile<E>,
    pub taps: &'a [Tap],
    pub filter: Address<E>,
    pub y: Tile<E>,
    /// Lines to fetch meanwhile.
    pub lines: &'a [LineAddress],
}

#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub input: usize,
    pub weight: usize,
}

pub(super) fn run<S: Simd>(s: S, job: &Depthwise<S::Cell>, extent: Extent) {
    let job = *job;
    for tap in job.taps.iter().filter(|_| CHECKED) {
        job.x.from(0, tap.input).check(extent);
        job.filter.offset(tap.weight).check(extent.cols);
    }
    job.y.check(extent);
    // SAFETY: each call stays within the extent, which is within the bounds.
    vectorized!(s, unsafe {
        let done = match S::REGISTERS {
            ..=16 => pixels::<S, 2>(s, job, 0, extent),
            _ => pixels::<S, 4>(s, job, 0, extent),
        };
        pixels::<S, 1>(s, Depthwise { lines: &[], ..job }, done, extent);
    })
}

/// Does as many whole groups of `PIXELS` as there are from `row` on, and says where it stopped.
#[inline(always)]
unsafe fn pixels<S: Simd, const PIXELS: usize>(
    s: S,
    job: Depthwise<S::Cell>,
    mut row: usize,
    Extent { rows, cols }: Extent,
) -> usize {
    let per_group = if job.lines.is_empty() { 1 } else { job.lines.len().div_ceil((rows / PIXELS).max(1)) };
    let mut shares = job.lines.chunks(per_group);
    while row + PIXELS <= rows {
        shares.next().unwrap_or_default().iter().for_each(|&line| prefetch(line));
        let mut col = 0;
        // SAFETY: each tile lies within the extent, for which the caller vouches.
        unsafe {
            while col + 4 * S::LANES <= cols {
                col += tile::<S, PIXELS, 4>(s, job, row, col, S::LANES);
            }
            if col + 2 * S::LANES <= cols {
                col += tile::<S, PIXELS, 2>(s, job, row, col, S::LANES);
            }
            while col < cols {
                col += tile::<S, PIXELS, 1>(s, job, row, col, S::LANES.min(cols - col));
            }
        }
        row += PIXELS;
    }
    row
}

/// Says how many columns it has done.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn tile<S: Simd, const PIXELS: usize, const VECTORS: usize>(
    s: S,
    job: Depthwise<S::Cell>,
    row: usize,
    col: usize,
    lanes: usize,
) -> usize {
    let mut sums = [[s.constant(0.0); VECTORS]; PIXELS];
    // SAFETY: these are the accesses that `Depthwise` describes, for which the caller vouches.
    unsafe {
        for &Tap { input, weight } in job.taps {
            let (x, filter) = (job.x.from(row, input + col), job.filter.start.add(weight + col));
            for v in 0..VECTORS {
                let weights = s.load_first(filter.add(v * S::LANES), lanes);
                for p in 0..PIXELS {
                    sums[p][v] = s.load_first(x.at(p, v * S::LANES), lanes).mul_add(weights, sums[p][v]);
                }
            }
        }
        for p in 0..PIXELS {
            for v in 0..VECTORS {
                s.store_first(job.y.at(row + p, col + v * S::LANES), lanes, sums[p][v]);
            }
        }
    }
    VECTORS * lanes
}
