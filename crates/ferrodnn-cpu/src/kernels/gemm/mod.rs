//! GEMM, a register tile at a time.

mod amx;
#[cfg(target_arch = "x86_64")]
mod pairs;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod quads;
#[cfg(target_arch = "x86_64")]
pub(super) mod sign_magnitude;
#[cfg(target_arch = "x86_64")]
pub(super) mod widening;
#[cfg(target_arch = "x86_64")]
pub(super) mod words;

pub(super) use amx::OnTiles;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use quads::Quads;

use super::vectorized;

use crate::prefetch::{LineAddress, PrefetchQueue};
use crate::simd::{Cell, Simd, Vector, opaque, prefetch};
use crate::tile::{Address, CHECKED, Extent, Tile};

/// `C = A × B` or `C += A × B`, where `B` and `C` are a few vectors wide.
///
/// K goes through `runs`, each `run_len` cells long. Row `i` of `A` has cell `t` of a run at
/// `rows[i] + run + t × step`, so it can be a row of a matrix, a column, or a convolution's window. The rows of `B`
/// follow each other through all the runs.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, E> {
    pub rows: &'a [Address<E>],
    pub runs: &'a [usize],
    pub run_len: usize,
    pub step: usize,
    pub b: Tile<E>,
    pub c: Tile<E>,
    /// The width of `C`, up to [NR](super::Microkernel::nr). `B` is read in whole vectors.
    pub cols: usize,
    /// Whether `C` is added to, or only written.
    pub accumulate: bool,
}

impl<E> Panels<'_, E> {
    #[inline(always)]
    fn check(&self, lanes: usize) {
        if CHECKED && let Some(farthest) = self.runs.iter().max().filter(|_| self.run_len > 0) {
            self.rows.iter().for_each(|row| row.check(farthest + (self.run_len - 1) * self.step + 1));
            self.b.check(Extent { rows: self.runs.len() * self.run_len, cols: self.cols.next_multiple_of(lanes) });
        }
        self.c.check(Extent { rows: self.rows.len(), cols: self.cols });
    }
}

/// For the microkernels that rearrange A before they multiply.
#[cfg(target_arch = "x86_64")]
impl<E: Cell> Panels<'_, E> {
    /// The parts of the runs that make up a piece of K: how far each is from a row's start, and its cells within the piece.
    #[inline(always)]
    fn spans(&self, k: std::ops::Range<usize>) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + Clone {
        let (mut run, mut skipped, mut done) = (k.start / self.run_len, k.start % self.run_len, 0);
        std::iter::from_fn(move || {
            let len = (self.run_len - skipped).min(k.len() - done);
            let span = (len > 0).then(|| (self.runs[run] + skipped * self.step, done..done + len));
            (run, skipped, done) = (run + 1, 0, done + len);
            span
        })
    }

    /// Some cells of a run, followed by zeros.
    ///
    /// # Safety
    /// The run must have `count` cells from `first` on, and they must fit a vector.
    #[inline(always)]
    unsafe fn load_cells<S: Simd<Cell = E>>(&self, s: S, first: *const E, count: usize) -> S::Vector {
        // SAFETY: the caller vouches for the cells, and the array has room for any vector.
        unsafe {
            if self.step == 1 {
                return s.load_first(first, count);
            }
            let mut cells = [E::default(); crate::simd::MOST_LANES];
            (0..count).for_each(|i| cells[i] = first.add(i * self.step).read_unaligned());
            s.load(cells.as_ptr())
        }
    }
}

/// Portable vectors of doubles take two registers each.
pub(super) const fn most_vectors<E: Cell>(registers: usize) -> usize {
    registers / if E::IS_DOUBLE { 16 } else { 8 }
}

/// The sums, a row of `B` and a cell of `A` must fit in vector registers, and the rows' addresses in general ones.
pub(super) const fn most_rows<E: Cell>(registers: usize, vectors: usize) -> usize {
    if vectors == most_vectors::<E>(registers) { 6 } else { 8 }
}

/// With few registers a step along K is short, and a line with each would ask for more than memory can give.
const fn steps_per_prefetch(registers: usize) -> usize {
    if registers <= 16 { 4 } else { 1 }
}

/// The height of the next register tiles, and the rows that they cover. The last two share their rows evenly, since a
/// short tile waits for its loads.
#[inline]
fn next_tiles(rows: usize, tallest: usize) -> (usize, usize) {
    let height = match rows {
        _ if rows.is_multiple_of(tallest) => return (tallest, rows),
        _ if rows > 2 * tallest => return (tallest, (rows / tallest - 1) * tallest),
        13.. => 8,
        7.. => rows.div_ceil(2),
        _ => rows,
    };
    (height, height)
}

/// Covers the rows with the tallest register tiles that fit.
macro_rules! by_register_tiles {
    ($S:ty, $token:expr, $s:expr, $panels:expr, $queue:ident, $arithmetic:expr) => {{
        let mut panels = *$panels;
        let vectors = panels.cols.div_ceil(<$S>::LANES);
        let tallest = most_rows::<<$S as Simd>::Cell>(<$S>::REGISTERS, vectors);
        while !panels.rows.is_empty() {
            let (height, rows) = next_tiles(panels.rows.len(), tallest);
            let tiles = Panels { rows: &panels.rows[..rows], ..panels };
            let lines = $queue.pending();
            let left = by_register_tiles!(@choose $S, $token, $s, tiles, lines, $arithmetic, (height, vectors),
                8 1, 8 2, 8 3, 6 1, 6 2, 6 3, 6 4, 5 1, 5 2, 5 3, 5 4, 4 1, 4 2, 4 3, 4 4, 3 1, 3 2, 3 3, 3 4, 2 1, 2 2, 2 3, 2 4, 1 1, 1 2, 1 3, 1 4);
            $queue.keep_last(left);
            (panels.rows, panels.c) = (&panels.rows[rows..], panels.c.from(rows, 0));
        }
    }};
    (@choose $S:ty, $token:expr, $s:expr, $panels:ident, $lines:ident, $arithmetic:expr, $shape:expr,
        $($rows:literal $vectors:literal),*) => {
        $(if const { $vectors <= most_vectors::<<$S as Simd>::Cell>(<$S>::REGISTERS) } && $shape == ($rows, $vectors) {
            let panels = &$panels;
            vectorized!($token, register_tiles::<$S, $rows, $vectors>($s, panels, $lines, $arithmetic))
        } else)* {
            unreachable!("a panel is at most NR wide")
        }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use by_register_tiles;

/// How the cells of a register tile are multiplied and summed.
trait Arithmetic<S: Simd>: Copy {
    fn mul_add(self, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector;

    /// What the sums of one vector of columns start as.
    #[inline(always)]
    fn first(self, s: S, _vector: usize) -> S::Vector {
        s.constant(0.0)
    }

    #[inline(always)]
    fn add(self, x: S::Vector, y: S::Vector) -> S::Vector {
        x + y
    }
}

impl<S: Simd> Arithmetic<S> for S {
    #[inline(always)]
    fn mul_add(self, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        a.mul_add(b, sum)
    }
}

/// The code of a [`Microkernel`](super::Microkernel). It is called through the token of its instructions.
pub(super) trait Multiply<E>: Send + Sync {
    fn multiply(&self, panels: &Panels<E>, queue: &mut PrefetchQueue);

    fn release(&self) {}
}

impl<S: Simd> Multiply<S::Cell> for S {
    fn multiply(&self, panels: &Panels<S::Cell>, queue: &mut PrefetchQueue) {
        let s = *self;
        panels.check(S::LANES);
        // SAFETY: all that `Panels` describes is within the bounds.
        unsafe { by_register_tiles!(S, s, s, panels, queue, s) }
    }
}

/// Multiplies whole tiles of `ROWS`, and fetches lines as it goes along K. Says how many lines are left.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn register_tiles<S: Simd, const ROWS: usize, const VECTORS: usize>(
    s: S,
    panels: &Panels<S::Cell>,
    mut lines: &[LineAddress],
    arithmetic: impl Arithmetic<S>,
) -> usize {
    let Panels { rows, runs, run_len, step, b, c, cols, accumulate } = *panels;
    let tiles = rows.as_chunks::<ROWS>().0;
    for (tile, &rows) in tiles.iter().enumerate() {
        let c = c.from(tile * ROWS, 0);
        let mut first = [s.constant(0.0); VECTORS];
        for v in 0..VECTORS {
            first[v] = arithmetic.first(s, v);
        }
        let (mut sums, mut b_row) = ([first; ROWS], b.start);
        // SAFETY: these are the accesses that `Panels` describes, for which the caller vouches.
        unsafe {
            for &run in runs {
                let mut at = run;
                let mut k_step = std::convert::identity(
                    #[inline(always)]
                    || {
                        let mut b_vectors = [s.constant(0.0); VECTORS];
                        for v in 0..VECTORS {
                            b_vectors[v] = s.load(b_row.add(v * S::LANES));
                        }
                        for i in 0..ROWS {
                            let a = s.splat(rows[i].start.add(at).read_unaligned());
                            for v in 0..VECTORS {
                                sums[i][v] = arithmetic.mul_add(a, b_vectors[v], sums[i][v]);
                            }
                        }
                        (at, b_row) = (opaque(at + step), b_row.wrapping_add(b.pitch));
                    },
                );
                let steps = const { steps_per_prefetch(S::REGISTERS) };
                let now;
                (now, lines) = lines.split_at((run_len / steps).min(lines.len()));
                for &line in now {
                    prefetch(line);
                    for _ in 0..steps {
                        k_step();
                    }
                }
                for _ in now.len() * steps..run_len {
                    k_step();
                }
            }
            for i in 0..ROWS {
                for v in 0..VECTORS {
                    let to = c.at(i, v * S::LANES);
                    let count = if v + 1 < VECTORS { S::LANES } else { cols - v * S::LANES };
                    s.store_first(
                        to,
                        count,
                        if accumulate { arithmetic.add(s.load_first(to, count), sums[i][v]) } else { sums[i][v] },
                    );
                }
            }
        }
    }
    lines.len()
}
