//! The microkernel for many rows of quads of bytes, where there are no dot products of them. It is exact, with the three
//! instructions of the usual kernel that is not: `vpmaddubsw`, `vpmaddwd` and `vpaddd`.
//!
//! `vpmaddubsw` adds two products of an unsigned byte and a signed one, and saturates at 16 bits. It cannot if the unsigned
//! ones are at most 128, so it is given the magnitudes of a signed A. For a pair of bytes with the signs `s₀` and `s₁`,
//!
//! ```text
//! a₀ b₀ + a₁ b₁ = s₁ (|a₀| (s₀ s₁ b₀) + |a₁| b₁)
//! ```
//!
//! `vpmaddwd` applies `s₁` as it widens. B is written out in four variants, one for each `s₀ s₁` of a cell's two pairs, and
//! each cell of A says which to load. −128 has no negative, so the variants hold `−b₀ − 1`, the complement.
//!
//! What that leaves out is the same along a row of C. So is the effect of shifting an unsigned B by 128 to make it signed,
//! and that of shifting A is the same down a column. These offsets are added last.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::widening::Widening;
use super::{Multiply, Panels};
use crate::kernels::{for_each_vector, vectorized};
use crate::prefetch::{LineAddress, PrefetchQueue};
use crate::processor::CACHE_LINE;
use crate::simd::{MOST_LANES, WordProducts, prefetch};
use crate::tile::{Address, Extent, Tile};
use crate::tiling::{Tiling, chunks};

/// The rows of a register tile, and the vectors across it.
pub(in crate::kernels) const MR: usize = 3;
const VECTORS: usize = 4;
/// The vectors across a panel, which share the cost of splitting A.
pub(in crate::kernels) const PANEL_VECTORS: usize = 4 * VECTORS;
/// The most rows that share the cost of writing the variants.
pub(in crate::kernels) const MC: usize = 64 * MR;
/// The cells of K whose variants are written at once. Tiles read them in no order, so they must stay in the first-level cache.
const KC: usize = 16;
/// By variant, the bits of a cell of B that are flipped.
const COMPLEMENTS: [u32; 4] = [0, 0xff, 0xff_0000, 0xff_00ff];
/// The rows whose cells are gathered at once, where a piece of K is not one run.
const GATHERED_ROWS: usize = 16;
/// The most lines that a register tile fetches.
const LINES_PER_TILE: usize = 4;

/// Fewer rows or vectors do not pay for preparing the operands, and are [widened](Widening).
pub(in crate::kernels) fn suits(rows: usize, vectors: usize) -> bool {
    rows >= 20 && vectors > 2
}

pub(in crate::kernels) struct SignMagnitude<S> {
    pub simd: S,
    pub are_signed: [bool; 2],
}

/// A piece of K of some rows of A.
#[repr(C, align(64))]
struct SplitA {
    magnitudes: [[f32; KC]; MC],
    /// For each pair, the sign of its second byte as a word.
    signs: [[f32; KC]; MC],
    /// For each cell, the bytes from the first variant of B to the one that it takes.
    choices: [[u32; KC]; MC],
}

/// A piece of K of the columns of one register tile.
type Variants<V> = [[[V; VECTORS]; COMPLEMENTS.len()]; KC];

/// `C = A × B` or `C += A × B` for a piece of K and the columns of one register tile, whose operands are prepared.
#[derive(Clone, Copy)]
struct Strip<'a, V> {
    a: *const SplitA,
    b: *const Variants<V>,
    k: usize,
    c: Tile<f32>,
    extent: Extent,
    accumulate: bool,
    /// With the last piece, those of the rows, in every lane, and those of the columns.
    offsets: Option<(&'a [V; MC], &'a [V; VECTORS])>,
}

impl<S: WordProducts> Multiply<f32> for SignMagnitude<S> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        let Self { simd, are_signed } = *self;
        let vectors = panels.cols.div_ceil(S::LANES);
        // Gathering short runs takes more than the columns of one register tile gain.
        if !suits(panels.rows.len(), vectors) || (panels.run_len < KC && vectors <= VECTORS) {
            return Widening { simd, are_signed }.multiply(panels, queue);
        }
        panels.check(S::LANES);
        for rows in Tiling::even(panels.rows.len(), MC, MR).pieces() {
            let block = &Panels { c: panels.c.from(rows.start, 0), rows: &panels.rows[rows], ..*panels };
            let lines = queue.pending();
            // SAFETY: the block is part of the panels, which are within their bounds.
            let left = vectorized!(simd, unsafe { self.multiply_block(block, lines) });
            queue.keep_last(left);
        }
    }
}

impl<S: WordProducts> SignMagnitude<S> {
    /// Says how many lines are left to fetch.
    ///
    /// # Safety
    /// The panels must be within their bounds, and have at most [`MC`] rows.
    #[inline(always)]
    unsafe fn multiply_block(&self, panels: &Panels<f32>, mut lines: &[LineAddress]) -> usize {
        let (s, rows, whole_k) = (self.simd, panels.rows.len(), panels.runs.len() * panels.run_len);
        let (mut a, mut b) = (MaybeUninit::<SplitA>::uninit(), MaybeUninit::<Variants<S::Vector>>::uninit());
        let (a, b) = (a.as_mut_ptr(), b.as_mut_ptr());
        let mut row_offsets = [s.constant(0.0); MC];
        let mut col_offsets = [[s.constant(0.0); VECTORS]; PANEL_VECTORS / VECTORS];
        for k in chunks(0..whole_k, KC) {
            // SAFETY: the piece is one of the panels', and fits the buffer.
            unsafe { self.split(panels, k.clone(), a, &mut row_offsets) };
            let is_last = k.end == whole_k;
            for offset in &mut row_offsets[..if is_last { rows } else { 0 }] {
                *offset = s.sum_integers(*offset);
            }
            for (cols, col_offsets) in chunks(0..panels.cols, VECTORS * S::LANES).zip(&mut col_offsets) {
                let (from, c) = (panels.b.from(k.start, cols.start), panels.c.from(0, cols.start));
                let (extent, accumulate) = (Extent { rows, cols: cols.len() }, panels.accumulate || k.start > 0);
                macro_rules! choose {
                    ($($vectors:literal)*) => {
                        match cols.len().div_ceil(S::LANES) {
                            $($vectors => {
                                self.write_variants::<$vectors>(from, k.len(), b, col_offsets);
                                let offsets = is_last.then_some((&row_offsets, &*col_offsets));
                                let strip = Strip { a, b, k: k.len(), c, extent, accumulate, offsets };
                                vectorized!(s, strip.multiply::<S, $vectors>(s, lines))
                            })*
                            _ => unreachable!("there is a tile for each width"),
                        }
                    };
                }
                // SAFETY: B has these rows in whole vectors, and the strip reads only what was just put in the buffers.
                lines = unsafe { choose!(1 2 3 4) };
            }
        }
        lines.len()
    }

    /// Splits a piece of K of each row, and adds to the lanes of its offset.
    ///
    /// # Safety
    /// The rows and K must be among those of the panels, and fit the buffer.
    #[inline(always)]
    unsafe fn split(&self, panels: &Panels<f32>, k: Range<usize>, to: *mut SplitA, offsets: &mut [S::Vector; MC]) {
        let s = self.simd;
        match panels.spans(k.clone()).next() {
            Some((first, cells)) if cells.len() == KC && panels.step == 1 => vectorized!(s, {
                for (number, (row, offset)) in panels.rows.iter().zip(offsets).enumerate() {
                    // The processor's prefetcher cannot follow so many rows.
                    prefetch(row.offset(first + KC).start);
                    // SAFETY: the row has these cells side by side, and the caller vouches for the buffer.
                    unsafe { self.split_row(row.offset(first).start, to, number, offset) };
                }
            }),
            _ => vectorized!(s, {
                // The zeros after a short piece add nothing to the offsets.
                let mut pieces = [[0.0; KC + MOST_LANES]; GATHERED_ROWS];
                for rows in chunks(0..panels.rows.len(), GATHERED_ROWS) {
                    // SAFETY: the caller vouches for the rows, for K and for the buffer, and each piece is whole.
                    unsafe {
                        gather(s, panels, &panels.rows[rows.clone()], k.clone(), &mut pieces);
                        for (number, piece) in rows.zip(&pieces) {
                            self.split_row(piece.as_ptr(), to, number, &mut offsets[number]);
                        }
                    }
                }
            }),
        }
    }

    /// # Safety
    /// There must be [`KC`] cells, and the buffer have a row of this number.
    #[inline(always)]
    unsafe fn split_row(&self, cells: *const f32, to: *mut SplitA, number: usize, offset: &mut S::Vector) {
        let (s, [is_a_signed, is_b_signed]) = (self.simd, self.are_signed);
        let variant = size_of::<[S::Vector; VECTORS]>() as i16;
        for at in (0..KC).step_by(S::LANES) {
            // SAFETY: the caller vouches for the cells.
            let bytes = unsafe { s.load(cells.add(at)) };
            let signed = s.xor(bytes, s.splat_bytes(shift(is_a_signed)));
            let (first_bytes, second_is_negative) = (s.widen(signed, false, true), s.negative_words(signed));
            // It is −1 for a pair whose signs differ.
            let differs = s.xor(s.negative_words(first_bytes), second_is_negative);
            let choices = s.multiply_words(differs, s.splat_words([-variant, -2 * variant]));
            // SAFETY: the caller vouches for the row, which is whole vectors long.
            unsafe {
                s.store((&raw mut (*to).magnitudes[number]).cast::<f32>().add(at), s.byte_magnitudes(signed));
                s.store(
                    (&raw mut (*to).signs[number]).cast::<f32>().add(at),
                    s.or(second_is_negative, s.splat_words([1, 1])),
                );
                s.store((&raw mut (*to).choices[number]).cast::<f32>().add(at), choices);
            }
            *offset = s.dot_words(differs, first_bytes, *offset);
            if !is_b_signed {
                let pairs = s.add_words(s.widen(bytes, false, is_a_signed), s.widen(bytes, true, is_a_signed));
                *offset = s.dot_words(pairs, s.splat_words([128, 128]), *offset);
            }
        }
    }

    /// Writes the variants of `k` rows of B, and adds to the offsets of its columns.
    ///
    /// # Safety
    /// B must have these rows and vectors, and they must fit the buffer.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
    unsafe fn write_variants<const WIDTH: usize>(
        &self,
        b: Tile<f32>,
        k: usize,
        to: *mut Variants<S::Vector>,
        offsets: &mut [S::Vector; VECTORS],
    ) {
        let (s, mut sums) = (self.simd, *offsets);
        let (a_shift, b_shift) = (s.splat_bytes(shift(self.are_signed[0])), s.splat_bytes(shift(self.are_signed[1])));
        for row in 0..k {
            for v in 0..WIDTH {
                // SAFETY: the caller vouches for this vector, and for the room for its variants.
                unsafe {
                    if (v * S::LANES * size_of::<f32>()).is_multiple_of(CACHE_LINE) {
                        prefetch(b.at(row + KC, v * S::LANES));
                    }
                    let signed = s.xor(s.load(b.at(row, v * S::LANES)), b_shift);
                    for variant in 0..COMPLEMENTS.len() {
                        (*to)[row][variant][v] = s.xor(signed, s.splat(f32::from_bits(COMPLEMENTS[variant])));
                    }
                    sums[v] = s.dot_words(s.multiply_bytes(a_shift, signed), s.splat_words([1, 1]), sums[v]);
                }
            }
        }
        *offsets = sums;
    }
}

/// Puts the cells of a piece of K side by side, for some rows. It writes only zeros after them.
///
/// # Safety
/// The rows and K must be among those of the panels, and K have at most [`KC`] cells.
#[inline(always)]
unsafe fn gather<S: WordProducts>(
    s: S,
    panels: &Panels<f32>,
    rows: &[Address<f32>],
    k: Range<usize>,
    pieces: &mut [[f32; KC + MOST_LANES]],
) {
    for (first, cells) in panels.spans(k) {
        // SAFETY: the caller vouches for the cells, and each piece has room for a vector past any of them.
        for_each_vector!(S::LANES, cells.len(), |at, count| unsafe {
            for (row, piece) in rows.iter().zip(&mut *pieces) {
                let bytes = panels.load_cells(s, row.start.add(first + at * panels.step), count);
                s.store(piece.as_mut_ptr().add(cells.start + at), bytes);
            }
        });
    }
}

/// What is taken from a byte to make it signed. That only flips this bit.
fn shift(is_signed: bool) -> u8 {
    if is_signed { 0 } else { 128 }
}

impl<V: Copy> Strip<'_, V> {
    /// Says which lines are left to fetch.
    ///
    /// # Safety
    /// The buffers must hold the strip's operands, and C have its extent, which is `WIDTH` vectors wide.
    #[inline(always)]
    unsafe fn multiply<S: WordProducts<Vector = V>, const WIDTH: usize>(
        self,
        s: S,
        mut lines: &[LineAddress],
    ) -> &[LineAddress] {
        let whole = self.extent.rows / MR * MR;
        for row in (0..whole).step_by(MR) {
            let now;
            (now, lines) = lines.split_at(LINES_PER_TILE.min(lines.len()));
            now.iter().for_each(|&line| prefetch(line));
            // SAFETY: the tile is part of the strip, for which the caller vouches.
            unsafe { self.tile::<S, MR, WIDTH>(s, row) };
        }
        for row in whole..self.extent.rows {
            // SAFETY: so is this row.
            unsafe { self.tile::<S, 1, WIDTH>(s, row) };
        }
        lines
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
    unsafe fn tile<S: WordProducts<Vector = V>, const ROWS: usize, const WIDTH: usize>(self, s: S, row: usize) {
        let mut sums = [[s.constant(0.0); WIDTH]; ROWS];
        // SAFETY: the caller vouches for these rows and vectors of the strip, and each choice is one of the variants.
        unsafe {
            for k in 0..self.k {
                for i in 0..ROWS {
                    let at = (row + i) * KC + k;
                    let magnitudes = s.splat((&raw const (*self.a).magnitudes).cast::<f32>().add(at).read());
                    let signs = s.splat((&raw const (*self.a).signs).cast::<f32>().add(at).read());
                    let choice = (&raw const (*self.a).choices).cast::<u32>().add(at).read();
                    let b = self.b.cast::<V>().add(k * COMPLEMENTS.len() * VECTORS).byte_add(choice as usize);
                    for v in 0..WIDTH {
                        sums[i][v] = s.dot_words(s.multiply_bytes(magnitudes, b.add(v).read()), signs, sums[i][v]);
                    }
                }
            }
            if let Some((of_rows, of_cols)) = self.offsets {
                for i in 0..ROWS {
                    for v in 0..WIDTH {
                        sums[i][v] = s.add_integers(sums[i][v], s.add_integers(of_rows[row + i], of_cols[v]));
                    }
                }
            }
            for i in 0..ROWS {
                for v in 0..WIDTH {
                    let to = self.c.at(row + i, v * S::LANES);
                    let count = if v + 1 < WIDTH { S::LANES } else { self.extent.cols - v * S::LANES };
                    let sum =
                        if self.accumulate { s.add_integers(s.load_first(to, count), sums[i][v]) } else { sums[i][v] };
                    s.store_first(to, count, sum);
                }
            }
        }
    }
}
