//! Depthwise convolution of a line of pixels, where each input that is loaded serves all the taps beside it.

use std::slice::Chunks;

use super::{for_each_vector, vectorized};
use crate::prefetch::LineAddress;
use crate::simd::{Simd, Vector, prefetch};
use crate::tile::{Address, CHECKED, Extent, Tile};

/// The taps along a line, and the strides, that there are kernels for.
pub(crate) const WINDOWS: [(usize, usize); 5] = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)];

/// Enough sums to hide their latency, and few enough to leave registers for the taps and the window.
const MOST_PIXELS: usize = 7;

/// `y[p][c] = Σ inputs[line][p × stride + t][c] × filter[line × taps + t][c]`, over the lines and their taps `t`.
#[derive(Clone, Copy)]
pub(crate) struct Sliding<'a, E> {
    /// Each line's pixels, as far as the last output reaches. Those of padding point to zeros.
    pub inputs: &'a [Address<E>],
    /// The taps of a line, and the stride: one of the [`WINDOWS`].
    pub window: (usize, usize),
    /// Read in whole vectors.
    pub filter: Tile<E>,
    pub y: Tile<E>,
    /// Cache lines to fetch meanwhile.
    pub lines: &'a [LineAddress],
}

pub(super) fn run<S: Simd>(s: S, job: &Sliding<S::Cell>, extent: Extent) {
    let (job, (taps, stride)) = (*job, job.window);
    let reach = (extent.rows - 1) * stride + taps;
    assert!(job.inputs.len().is_multiple_of(reach));
    job.inputs.iter().filter(|_| CHECKED).for_each(|input| input.check(extent.cols));
    job.filter.check(Extent { rows: job.inputs.len() / reach * taps, cols: extent.cols.next_multiple_of(S::LANES) });
    job.y.check(extent);
    // SAFETY: all that the job describes is within the bounds.
    unsafe {
        match job.window {
            (3, 1) => vectorized!(s, line::<S, 3, 1>(s, job, extent)),
            (3, 2) => vectorized!(s, line::<S, 3, 2>(s, job, extent)),
            (5, 1) => vectorized!(s, line::<S, 5, 1>(s, job, extent)),
            (5, 2) => vectorized!(s, line::<S, 5, 2>(s, job, extent)),
            (7, 1) => vectorized!(s, line::<S, 7, 1>(s, job, extent)),
            _ => unreachable!("the window is one of those listed"),
        }
    }
}

#[inline(always)]
unsafe fn line<S: Simd, const TAPS: usize, const STRIDE: usize>(s: S, job: Sliding<S::Cell>, extent: Extent) {
    let turns = (extent.rows / MOST_PIXELS).max(1) * extent.cols.div_ceil(S::LANES);
    let shares = &mut job.lines.chunks(job.lines.len().div_ceil(turns).max(1));
    // SAFETY: each call stays within the extent, for which the caller vouches.
    unsafe {
        let done = pixels::<S, TAPS, STRIDE, MOST_PIXELS>(s, job, 0, extent, shares);
        let done = pixels::<S, TAPS, STRIDE, 3>(s, job, done, extent, shares);
        pixels::<S, TAPS, STRIDE, 1>(s, job, done, extent, shares);
    }
}

/// Does as many whole groups of `PIXELS` as there are from `first` on, and says where it stopped.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn pixels<S: Simd, const TAPS: usize, const STRIDE: usize, const PIXELS: usize>(
    s: S,
    job: Sliding<S::Cell>,
    mut first: usize,
    Extent { rows, cols }: Extent,
    shares: &mut Chunks<LineAddress>,
) -> usize {
    let reach = (rows - 1) * STRIDE + TAPS;
    let lines = job.inputs.len() / reach;
    while first + PIXELS <= rows {
        // SAFETY: these are the accesses that `Sliding` describes, for which the caller vouches.
        for_each_vector!(S::LANES, cols, |col, count| unsafe {
            shares.next().unwrap_or_default().iter().for_each(|&line| prefetch(line));
            let mut sums = [s.constant(0.0); PIXELS];
            for line in 0..lines {
                let (inputs, mut taps) =
                    (job.inputs.as_ptr().add(line * reach + first * STRIDE), [s.constant(0.0); TAPS]);
                for t in 0..TAPS {
                    taps[t] = s.load(job.filter.at(line * TAPS + t, col));
                }
                let mut window = [s.constant(0.0); TAPS];
                for p in 0..PIXELS {
                    for t in 0..TAPS {
                        let is_known = p > 0 && t + STRIDE < TAPS;
                        window[t] = if is_known {
                            window[t + STRIDE]
                        } else {
                            s.load_first((*inputs.add(p * STRIDE + t)).start.add(col), count)
                        };
                        sums[p] = window[t].mul_add(taps[t], sums[p]);
                    }
                }
            }
            for p in 0..PIXELS {
                s.store_first(job.y.at(first + p, col), count, sums[p]);
            }
        });
        first += PIXELS;
    }
    first
}
