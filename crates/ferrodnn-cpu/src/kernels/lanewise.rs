//! Convolutions in which each lane of a vector is an output channel with inputs of its own: depthwise ones, and narrow
//! groups.
//!
//! These kernels work on one vector of channels along one line of pixels. A filter is a list of runs, each of `run_len`
//! taps on adjacent pixels; where that is more than 1 the convolution's stride is 1, and a load serves several taps.

use super::vectorized;
use crate::prefetch::LineAddress;
use crate::simd::{Shuffle, Simd, Vector, prefetch};
use crate::tile::{Address, CHECKED, Extent, Tile};

/// The lengths of run that there are kernels for.
pub(crate) const RUN_LENS: [usize; 5] = [1, 2, 3, 5, 7];

/// Where the lanes of `y` find their groups in a vector of `x`.
#[derive(Clone, Copy)]
pub(crate) enum Groups<'a, E> {
    /// Each lane has just its own.
    Depthwise,
    /// They all have the one at its start.
    One,
    /// By lane, the lane where its group starts.
    Several(&'a [E]),
}

/// The kinds of [`Groups`], for compiling a kernel for each.
const DEPTHWISE: u8 = 0;
const ONE: u8 = 1;
const SEVERAL: u8 = 2;

/// The terms `x[p + t][run][group + c]`, `filter[c, run, t]` and `y[p]` of a convolution.
///
/// Convolving sets `y` to sums of the other two's products. Correlating adds such sums to the filter.
#[derive(Clone, Copy)]
pub(crate) struct Lanewise<'a, E> {
    /// A row for each output pixel, from which `runs` are offsets. It is read in whole vectors.
    pub x: Tile<E>,
    pub runs: &'a [usize],
    pub run_len: usize,
    pub groups: Groups<'a, E>,
    /// The input channels of a group.
    pub group: usize,
    /// A whole vector for each term.
    pub filter: Address<E>,
    pub y: Tile<E>,
    /// The lanes of `y` in use.
    pub width: usize,
    pub pixels: usize,
    /// Lines to fetch meanwhile.
    pub lines: &'a [LineAddress],
}

impl<E> Lanewise<'_, E> {
    #[inline(always)]
    fn check(&self, lanes: usize) {
        for &run in self.runs.iter().filter(|_| CHECKED) {
            self.x.from(0, run).check(Extent { rows: self.pixels + self.run_len - 1, cols: lanes });
        }
        self.filter.check(self.group * self.runs.len() * self.run_len * lanes);
        self.y.check(Extent { rows: self.pixels, cols: self.width });
    }
}

macro_rules! by_run_len {
    ($s:expr, $job:expr, $kernel:ident) => {
        by_run_len!($s, $job, $kernel, 1 2 3 5 7)
    };
    ($s:expr, $job:expr, $kernel:ident, $($len:literal)*) => {{
        let job = *$job;
        match (job.run_len, job.groups) {
            $(($len, Groups::Depthwise) => vectorized!($s, $kernel::<S, $len, DEPTHWISE>($s, job)),
            ($len, Groups::One) => vectorized!($s, $kernel::<S, $len, ONE>($s, job)),
            ($len, Groups::Several(_)) => vectorized!($s, $kernel::<S, $len, SEVERAL>($s, job)),)*
            _ => unreachable!("runs have one of the listed lengths"),
        }
    }};
}

pub(super) fn convolve<S: Simd>(s: S, job: &Lanewise<S::Cell>) {
    job.check(S::LANES);
    // SAFETY: all that `Lanewise` describes is within the bounds.
    unsafe { by_run_len!(s, job, convolve_line) }
}

pub(super) fn correlate<S: Simd>(s: S, job: &Lanewise<S::Cell>) {
    job.check(S::LANES);
    // SAFETY: all that `Lanewise` describes is within the bounds.
    unsafe { by_run_len!(s, job, correlate_line) }
}

/// Hands out lines evenly, in a known number of turns.
struct Prefetcher<'a> {
    lines: &'a [LineAddress],
    per_turn: usize,
}

impl<'a> Prefetcher<'a> {
    #[inline(always)]
    fn new<E>(job: &Lanewise<'a, E>, pixels_per_turn: usize) -> Self {
        let turns = (job.pixels / pixels_per_turn).max(1) * job.group * job.runs.len();
        Self { lines: job.lines, per_turn: job.lines.len().div_ceil(turns) }
    }

    #[inline(always)]
    fn take_turn(&mut self) {
        let now;
        (now, self.lines) = self.lines.split_at(self.per_turn.min(self.lines.len()));
        for &line in now {
            prefetch(line);
        }
    }
}

/// The lanes of `x` that hold channel `c` of each lane's group.
#[inline(always)]
fn lanes_of<S: Simd>(s: S, job: &Lanewise<S::Cell>, c: usize) -> S::Vector {
    match job.groups {
        // SAFETY: the slice is a vector long.
        Groups::Several(firsts) => s.constant(c as f64) + unsafe { s.load(firsts[..S::LANES].as_ptr()) },
        Groups::Depthwise | Groups::One => s.constant(0.0),
    }
}

/// Channel `c` of each lane's group, which is in these `lanes` if there are several.
#[inline(always)]
unsafe fn input<S: Simd, const GROUPS: u8>(s: S, from: *const S::Cell, c: usize, lanes: S::Vector) -> S::Vector {
    // SAFETY: the caller vouches for a whole vector, and a group is no wider.
    unsafe {
        match GROUPS {
            DEPTHWISE => s.load(from),
            // A broadcast is only a load, where a permutation takes longer than the multiplication.
            ONE => s.splat(from.add(c).read_unaligned()),
            _ => s.load(from).permute(lanes),
        }
    }
}

#[inline(always)]
unsafe fn convolve_line<S: Simd, const TAPS: usize, const GROUPS: u8>(s: S, job: Lanewise<S::Cell>) {
    let prefetcher = &mut Prefetcher::new(&job, if S::REGISTERS > 16 { 14 } else { 7 });
    // SAFETY: each call stays within the line, for which the caller vouches.
    unsafe {
        let done = if S::REGISTERS > 16 { convolve_pixels::<S, TAPS, GROUPS, 14>(s, job, 0, prefetcher) } else { 0 };
        let done = convolve_pixels::<S, TAPS, GROUPS, 7>(s, job, done, prefetcher);
        let done = convolve_pixels::<S, TAPS, GROUPS, 3>(s, job, done, prefetcher);
        convolve_pixels::<S, TAPS, GROUPS, 1>(s, job, done, prefetcher);
    }
}

/// Does as many whole groups of `PIXELS` as there are from `first` on, and says where it stopped.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn convolve_pixels<S: Simd, const TAPS: usize, const GROUPS: u8, const PIXELS: usize>(
    s: S,
    job: Lanewise<S::Cell>,
    mut first: usize,
    prefetcher: &mut Prefetcher,
) -> usize {
    while first + PIXELS <= job.pixels {
        let (mut sums, mut filter) = ([s.constant(0.0); PIXELS], job.filter.start);
        // SAFETY: these are the accesses that `Lanewise` describes, for which the caller vouches.
        unsafe {
            for c in 0..job.group {
                let lanes = lanes_of(s, &job, c);
                for &run in job.runs {
                    prefetcher.take_turn();
                    let (x, mut taps, mut window) =
                        (job.x.from(first, run), [s.constant(0.0); TAPS], [s.constant(0.0); TAPS]);
                    for t in 0..TAPS {
                        taps[t] = s.load(filter);
                        filter = filter.wrapping_add(S::LANES);
                    }
                    for t in 1..TAPS {
                        window[t] = input::<S, GROUPS>(s, x.at(t - 1, 0), c, lanes);
                    }
                    for p in 0..PIXELS {
                        for t in 0..TAPS {
                            window[t] = if t + 1 < TAPS {
                                window[t + 1]
                            } else {
                                input::<S, GROUPS>(s, x.at(p + t, 0), c, lanes)
                            };
                            sums[p] = window[t].mul_add(taps[t], sums[p]);
                        }
                    }
                }
            }
            for p in 0..PIXELS {
                s.store_first(job.y.at(first + p, 0), job.width, sums[p]);
            }
        }
        first += PIXELS;
    }
    first
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn correlate_line<S: Simd, const TAPS: usize, const GROUPS: u8>(s: S, job: Lanewise<S::Cell>) {
    const PIXELS: usize = 7;
    let mut prefetcher = Prefetcher::new(&job, PIXELS);
    // Pixels take turns at several sums per tap, to hide their latency.
    let (turns, mut filter) = ((S::REGISTERS / 2 / TAPS).clamp(1, 4), job.filter.start);
    for c in 0..job.group {
        let lanes = lanes_of(s, &job, c);
        for &run in job.runs {
            let (mut sums, mut first) = ([[s.constant(0.0); TAPS]; 4], 0);
            // SAFETY: these are the accesses that `Lanewise` describes, for which the caller vouches.
            unsafe {
                while first + PIXELS <= job.pixels {
                    let x = job.x.from(first, run);
                    prefetcher.take_turn();
                    for p in 0..PIXELS {
                        let y = s.load_first(job.y.at(first + p, 0), job.width);
                        for t in 0..TAPS {
                            sums[p % turns][t] =
                                input::<S, GROUPS>(s, x.at(p + t, 0), c, lanes).mul_add(y, sums[p % turns][t]);
                        }
                    }
                    first += PIXELS;
                }
                for p in first..job.pixels {
                    let y = s.load_first(job.y.at(p, 0), job.width);
                    for t in 0..TAPS {
                        sums[0][t] = input::<S, GROUPS>(s, job.x.at(p + t, run), c, lanes).mul_add(y, sums[0][t]);
                    }
                }
                for t in 0..TAPS {
                    let mut total = sums[0][t];
                    for turn in 1..turns {
                        total = total + sums[turn][t];
                    }
                    s.store(filter, s.load(filter) + total);
                    filter = filter.wrapping_add(S::LANES);
                }
            }
        }
    }
}
