//! The microkernel for few rows or columns of quads of bytes, where there are no dot products of them. It multiplies 16-bit
//! words, since `vpmaddubsw` saturates.
//!
//! A few rows of A are widened into a buffer, which serves all the register tiles across a wide panel. B is widened in
//! registers.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Multiply, Panels, most_vectors};
use crate::kernels::{for_each_vector, vectorized};
use crate::prefetch::{LineAddress, PrefetchQueue};
use crate::simd::{MOST_LANES, WordProducts, opaque, prefetch};
use crate::tile::{Address, Tile};
use crate::tiling::chunks;

pub(in crate::kernels) const ROWS: usize = 6;
/// The cells of K that are widened at once.
const KC: usize = 256;
/// The cells of the buffer from the even bytes of a row to its odd ones, and from those to the next row. A vector may be
/// written from any cell of K.
const PITCH: usize = KC + MOST_LANES;

pub(super) struct Widening<S> {
    pub simd: S,
    pub are_signed: [bool; 2],
}

/// `C = A × B` or `C += A × B` for some rows and a piece of K, whose A is in the buffer.
#[derive(Clone, Copy)]
struct Strip {
    a: *const f32,
    k: usize,
    b: Tile<f32>,
    c: Tile<f32>,
    cols: usize,
    accumulate: bool,
}

impl<S: WordProducts> Multiply<f32> for Widening<S> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let (s, mut lines) = (self.simd, queue.pending());
        panels.check(S::LANES);
        let mut buffer = MaybeUninit::<[f32; 2 * ROWS * PITCH]>::uninit();
        let a = buffer.as_mut_ptr().cast::<f32>();
        for rows in chunks(0..panels.rows.len(), ROWS) {
            for k in chunks(0..panels.runs.len() * panels.run_len, KC) {
                let (b, c, accumulate) =
                    (panels.b.from(k.start, 0), panels.c.from(rows.start, 0), panels.accumulate || k.start > 0);
                let strip = Strip { a, k: k.len(), b, c, cols: panels.cols, accumulate };
                macro_rules! choose {
                    ($($rows:literal)*) => {
                        match (rows.len(), self.are_signed[1]) {
                            $(($rows, true) => vectorized!(s, strip.multiply::<S, $rows, true>(s, lines)),
                            ($rows, false) => vectorized!(s, strip.multiply::<S, $rows, false>(s, lines)),)*
                            _ => unreachable!("there is a tile for each height"),
                        }
                    };
                }
                // SAFETY: the panels are within their bounds, and the strip reads only what was just put in the buffer.
                lines = unsafe {
                    self.widen(panels, &panels.rows[rows.clone()], k, a);
                    choose!(1 2 3 4 5 6)
                };
            }
        }
        queue.keep_last(lines.len());
    }
}

impl<S: WordProducts> Widening<S> {
    /// # Safety
    /// The rows and K must be among those of the panels, and fit the buffer.
    unsafe fn widen(&self, panels: &Panels<f32>, rows: &[Address<f32>], k: Range<usize>, buffer: *mut f32) {
        let (s, is_signed) = (self.simd, self.are_signed[0]);
        // SAFETY: the caller vouches for the cells of A, and the buffer has room for a vector past any of them.
        vectorized!(s, unsafe {
            for (first, cells) in panels.spans(k) {
                for (number, row) in rows.iter().enumerate() {
                    let (from, to) = (row.start.add(first), buffer.add(2 * number * PITCH + cells.start));
                    for_each_vector!(S::LANES, cells.len(), |at, count| {
                        let bytes = panels.load_cells(s, from.add(at * panels.step), count);
                        s.store(to.add(at), s.widen(bytes, false, is_signed));
                        s.store(to.add(PITCH + at), s.widen(bytes, true, is_signed));
                    });
                }
            }
        })
    }
}

impl Strip {
    /// Says which lines are left to fetch.
    #[inline(always)]
    unsafe fn multiply<S: WordProducts, const ROWS: usize, const IS_B_SIGNED: bool>(
        self,
        s: S,
        mut lines: &[LineAddress],
    ) -> &[LineAddress] {
        let mut col = 0;
        while col < self.cols {
            let vectors = (self.cols - col).div_ceil(S::LANES).min(most_vectors::<f32>(S::REGISTERS));
            // SAFETY: the tile is part of the strip, for which the caller vouches.
            col += unsafe {
                match vectors {
                    4.. => self.tile::<S, ROWS, 4, IS_B_SIGNED>(s, col, &mut lines),
                    2.. => self.tile::<S, ROWS, 2, IS_B_SIGNED>(s, col, &mut lines),
                    _ => self.tile::<S, ROWS, 1, IS_B_SIGNED>(s, col, &mut lines),
                }
            };
        }
        lines
    }

    /// Says how many columns it spans.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
    unsafe fn tile<S: WordProducts, const ROWS: usize, const VECTORS: usize, const IS_B_SIGNED: bool>(
        self,
        s: S,
        col: usize,
        lines: &mut &[LineAddress],
    ) -> usize {
        let (mut sums, mut a, mut b) = ([[s.constant(0.0); VECTORS]; ROWS], self.a, self.b.at(0, col));
        // Each half loads B anew, as there is no register to keep it in.
        let anew = [0, opaque(0)];
        // SAFETY: the caller vouches for these rows and vectors of the strip.
        unsafe {
            let mut k_step = std::convert::identity(
                #[inline(always)]
                || {
                    for half in 0..2 {
                        let mut words = [s.constant(0.0); VECTORS];
                        for v in 0..VECTORS {
                            words[v] = s.widen(s.load(b.add(anew[half] + v * S::LANES)), half == 1, IS_B_SIGNED);
                        }
                        for i in 0..ROWS {
                            let factors = s.splat(a.add((2 * i + half) * PITCH).read());
                            for v in 0..VECTORS {
                                sums[i][v] = s.dot_words(factors, words[v], sums[i][v]);
                            }
                        }
                    }
                    (a, b) = (a.add(1), b.wrapping_add(self.b.pitch));
                },
            );
            let now;
            (now, *lines) = lines.split_at(self.k.min(lines.len()));
            for &line in now {
                prefetch(line);
                k_step();
            }
            for _ in now.len()..self.k {
                k_step();
            }
            for i in 0..ROWS {
                for v in 0..VECTORS {
                    let (to, count) = (self.c.at(i, col + v * S::LANES), S::LANES.min(self.cols - col - v * S::LANES));
                    let sum =
                        if self.accumulate { s.add_integers(s.load_first(to, count), sums[i][v]) } else { sums[i][v] };
                    s.store_first(to, count, sum);
                }
            }
        }
        VECTORS * S::LANES
    }
}
