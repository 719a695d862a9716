//! Panels of quantized weights, which are decoded in registers.
//!
//! A panel is [`PANEL_VECTORS`] wide. It holds K in blocks, each with a row for each of its parameters and then its
//! rows of signed codes. Narrow codes take four bits, and a word has eight rows of one column, the first in its low
//! bits. So a vector of words is loaded once for eight steps along K.

use std::ops::Range;

use half::{bf16, f16};

use super::vectorized;
use crate::processor::CACHE_LINE;
use crate::simd::{Cell, Simd, Vector, prefetch};
use crate::tile::{Address, ByteTile, Extent, Tile};

pub(crate) const PANEL_VECTORS: usize = 4;
pub(crate) const CODES_PER_WORD: usize = 8;
/// How far ahead a panel is fetched. The processor's own prefetcher stops at the end of each page.
pub(crate) const LEAD_BYTES: usize = 4096;

/// How a row of parameters is held. A product of a few rows takes as long as reading its bytes does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowFormat {
    /// It takes no room.
    Zeros,
    Bytes,
    BFloats,
    Halves,
    Cells,
}

impl RowFormat {
    /// The smallest first, each at its own number.
    pub const ALL: [Self; 5] = [Self::Zeros, Self::Bytes, Self::BFloats, Self::Halves, Self::Cells];

    #[inline(always)]
    fn size<E>(self) -> usize {
        [0, 1, 2, 2, size_of::<E>()][self as usize]
    }

    pub fn holds(self, value: f64) -> bool {
        match self {
            Self::Zeros => value == 0.0,
            Self::Bytes => f64::from(value as i8) == value,
            Self::BFloats => f64::from(bf16::from_f32(value as f32)) == value,
            Self::Halves => f64::from(f16::from_f32(value as f32)) == value,
            Self::Cells => true,
        }
    }

    /// Sets an element of a row to a value that it [holds](Self::holds).
    pub fn set<E: Cell>(self, row: ByteTile, col: usize, value: f64) {
        match self {
            Self::Zeros => {}
            Self::Bytes => row.typed().set(0, col, value as i8),
            Self::BFloats => row.typed().set(0, col, bf16::from_f32(value as f32)),
            Self::Halves => row.typed().set(0, col, f16::from_f32(value as f32)),
            Self::Cells => row.typed().set(0, col, E::from_f64(value)),
        }
    }

    /// # Safety
    /// The row must have `N` vectors from this column on.
    #[inline(always)]
    unsafe fn load<S: Simd, const N: usize>(self, s: S, row: ByteTile, col: usize) -> [S::Vector; N] {
        let mut vectors = [s.constant(0.0); N];
        for (v, vector) in vectors.iter_mut().enumerate() {
            let col = col + v * S::LANES;
            // SAFETY: the caller's promise is passed on.
            *vector = unsafe {
                match self {
                    Self::Zeros => break,
                    Self::Bytes => s.load_bytes(row.typed().at(0, col)),
                    Self::BFloats => s.load_bfloat(row.typed().at(0, col), S::LANES),
                    Self::Halves => s.load_half(row.typed().at(0, col), S::LANES),
                    Self::Cells => s.load(row.typed().at(0, col)),
                }
            };
        }
        vectors
    }
}

/// Its weights are `(code − zero point) × scale + offset`.
#[derive(Clone, Copy)]
pub(crate) struct CodedPanel<E> {
    pub start: Address<E>,
    /// Its columns.
    pub width: usize,
    /// The rows of a block. If the codes are narrow, this and the ends of every range of rows are whole words.
    pub block: usize,
    pub is_narrow: bool,
    /// Of the scales, the zero points and the offsets.
    pub formats: [RowFormat; 3],
}

impl<E> CodedPanel<E> {
    /// The bytes of a block's first few rows of parameters.
    #[inline(always)]
    fn head(&self, rows: usize) -> usize {
        self.width * self.formats[..rows].iter().map(|format| format.size::<E>()).sum::<usize>()
    }

    /// The bytes of this many rows of codes.
    #[inline(always)]
    fn rows(&self, count: usize) -> usize {
        (count * self.width) >> usize::from(self.is_narrow)
    }

    /// The bytes from the start of one block to the next.
    #[inline(always)]
    fn block_bytes(&self) -> usize {
        self.head(3) + self.rows(self.block)
    }

    /// A row of parameters of the block with this number.
    #[inline(always)]
    pub fn parameters(&self, number: usize, row: usize) -> ByteTile {
        self.start.tile(0).bytes().from(0, number * self.block_bytes() + self.head(row))
    }

    /// The codes of the block with this number, from one of its rows on: as bytes or, if they are narrow, as words.
    #[inline(always)]
    pub fn codes<T>(&self, number: usize, row: usize) -> Tile<T> {
        self.parameters(number, 3).from(0, self.rows(row)).typed().with_pitch(self.width)
    }

    fn check(&self, k: &Range<usize>) {
        debug_assert!(!self.is_narrow || [self.block, k.start, k.end].iter().all(|row| row % CODES_PER_WORD == 0));
        self.start.check(k.end.div_ceil(self.block) * self.block_bytes() / size_of::<E>());
    }
}

/// `C += A × B`, where `B` is some rows of a panel. `A` starts at the first of those, and `C` is as wide as the panel.
///
/// Scales and offsets are applied to the sums of each block. Its offset is added with its first row.
pub(crate) struct CodedProduct<E> {
    pub a: Tile<E>,
    /// If the panel has offsets, the sum of each row of `A` over each whole block.
    pub totals: Tile<E>,
    pub rows: usize,
    pub b: CodedPanel<E>,
    pub k: Range<usize>,
    pub c: Tile<E>,
}

/// Writes out whole vectors of a panel's columns, for some of its rows.
pub(super) fn decode<S: Simd>(s: S, b: &CodedPanel<S::Cell>, k: Range<usize>, cols: Range<usize>, to: Tile<S::Cell>) {
    /// So few rows stay in the first-level cache while each vector of them has its turn.
    const ROWS_AT_ONCE: usize = 32;
    b.check(&k);
    to.check(Extent::of(&k, &cols));
    debug_assert!(cols.end <= b.width && cols.len().is_multiple_of(S::LANES));
    // SAFETY: the panel has these rows and columns, and the tile has room for them.
    vectorized!(s, unsafe {
        let mut at = k.start;
        while at < k.end {
            let (number, row) = (at / b.block, at % b.block);
            let len = (b.block - row).min(k.end - at).min(ROWS_AT_ONCE);
            let (words, codes) = (b.codes::<i32>(number, row), b.codes::<i8>(number, row));
            for vector in 0..cols.len() / S::LANES {
                let (col, to) = (cols.start + vector * S::LANES, to.from(at - k.start, vector * S::LANES));
                let [scale] = b.formats[0].load(s, b.parameters(number, 0), col);
                let [zero_point] = b.formats[1].load(s, b.parameters(number, 1), col);
                let [offset] = b.formats[2].load(s, b.parameters(number, 2), col);
                if b.is_narrow {
                    for word in 0..len / CODES_PER_WORD {
                        let (from, to) = (words.at(word, col), to.from(word * CODES_PER_WORD, 0));
                        prefetch(from.wrapping_byte_add(LEAD_BYTES));
                        for place in 0..CODES_PER_WORD {
                            s.store(to.at(place, 0), (s.load_nibbles(from, place) - zero_point).mul_add(scale, offset));
                        }
                    }
                } else {
                    for row in 0..len {
                        prefetch(codes.at(row, col + LEAD_BYTES));
                        s.store(to.at(row, 0), (s.load_bytes(codes.at(row, col)) - zero_point).mul_add(scale, offset));
                    }
                }
            }
            at += len;
        }
    })
}

pub(super) fn multiply<S: Simd>(s: S, job: &CodedProduct<S::Cell>) {
    job.a.check(Extent { rows: job.rows, cols: job.k.len() });
    job.b.check(&job.k);
    if job.b.formats[2] != RowFormat::Zeros {
        job.totals.check(Extent { rows: job.rows, cols: job.k.end.div_ceil(job.b.block) });
    }
    job.c.check(Extent { rows: job.rows, cols: job.b.width });
    assert_eq!(job.b.width, PANEL_VECTORS * S::LANES);
    // SAFETY: all that the job describes is within the bounds.
    unsafe {
        match (job.b.is_narrow, job.b.formats[1] != RowFormat::Zeros) {
            (false, false) => by_register_tiles::<S, false, false>(s, job),
            (false, true) => by_register_tiles::<S, false, true>(s, job),
            (true, false) => by_register_tiles::<S, true, false>(s, job),
            (true, true) => by_register_tiles::<S, true, true>(s, job),
        }
    }
}

/// The sums take half of the registers. Each tile decodes the weights again, so tiles are as tall as can be.
unsafe fn by_register_tiles<S: Simd, const NARROW: bool, const SUBTRACTS: bool>(s: S, job: &CodedProduct<S::Cell>) {
    let mut row = 0;
    while row < job.rows {
        let left = job.rows - row;
        let height = left.div_ceil(left.div_ceil(S::REGISTERS / 4));
        macro_rules! choose {
            ($($registers:literal: $rows:literal $vectors:literal),*) => {
                $(if const { S::REGISTERS == $registers } && height == $rows {
                    for col in (0..job.b.width).step_by($vectors * S::LANES) {
                        // SAFETY: the tile is part of the job, for which the caller vouches.
                        vectorized!(s, unsafe { add_tile::<S, $rows, $vectors, NARROW, SUBTRACTS>(s, job, row, col) })
                    }
                } else)* {
                    unreachable!("there is a tile for each height")
                }
            };
        }
        choose!(16: 1 4, 16: 2 4, 16: 3 2, 16: 4 2, 32: 1 4, 32: 2 4, 32: 3 4, 32: 4 4, 32: 5 2, 32: 6 2, 32: 7 2, 32: 8 2);
        row += height;
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
unsafe fn add_tile<S: Simd, const ROWS: usize, const VECTORS: usize, const NARROW: bool, const SUBTRACTS: bool>(
    s: S,
    &CodedProduct { a, totals, ref b, ref k, c, .. }: &CodedProduct<S::Cell>,
    row: usize,
    col: usize,
) {
    let (zero, [scales, zero_points, offsets]) = (s.constant(0.0), b.formats);
    // The rows of a line of codes, and the bytes of each of its columns.
    let (step, size) = if NARROW { (CODES_PER_WORD, size_of::<i32>()) } else { (1, 1) };
    let (mut a, c, head, block_bytes) = (a.from(row, 0), c.from(row, col), b.head(3), b.block_bytes());
    let (mut number, mut first, mut left) = (k.start / b.block, k.start % b.block, k.len());
    let mut parameters = [b.parameters(number, 0), b.parameters(number, 1), b.parameters(number, 2)];
    // SAFETY: the caller vouches for `ROWS` rows of `A`, of its totals and of `C`, and for `VECTORS` of the panel and of `C`.
    unsafe {
        while left > 0 {
            for line in (0..head).step_by(CACHE_LINE) {
                prefetch(parameters[0].start.wrapping_add(line + LEAD_BYTES));
            }
            let subtracted =
                if SUBTRACTS { zero_points.load::<S, VECTORS>(s, parameters[1], col) } else { [zero; VECTORS] };
            // One row has too few sums to hide the latency of adding to them, so its odd terms have their own.
            let mut sums = [[[zero; VECTORS]; ROWS]; 2];
            let len = (b.block - first).min(left);
            let mut codes = parameters[0].start.add(head + b.rows(first) + col * size).cast::<i8>();
            for _ in 0..len / step {
                // All of the panel's width, so that the tiles beside this one find theirs.
                for line in (0..PANEL_VECTORS * S::LANES * size).step_by(CACHE_LINE) {
                    prefetch(codes.wrapping_add(line + LEAD_BYTES));
                }
                // Written out, since for tall tiles a loop would stay rolled and compute each shift.
                macro_rules! add_terms {
                    ($($place:literal)*) => {$(if $place < step {
                        let mut weights = [zero; VECTORS];
                        for v in 0..VECTORS {
                            let from = codes.add(v * S::LANES * size);
                            let code = if NARROW { s.load_nibbles(from.cast(), $place) } else { s.load_bytes(from) };
                            weights[v] = if SUBTRACTS { code - subtracted[v] } else { code };
                        }
                        let sums = &mut sums[if ROWS == 1 { $place % 2 } else { 0 }];
                        for i in 0..ROWS {
                            let factor = s.splat(a.at(i, $place).read_unaligned());
                            for v in 0..VECTORS {
                                sums[i][v] = factor.mul_add(weights[v], sums[i][v]);
                            }
                        }
                    })*};
                }
                add_terms!(0 1 2 3 4 5 6 7);
                (a, codes) = (a.from(0, step), codes.wrapping_add(PANEL_VECTORS * S::LANES * size));
            }

            let factors = scales.load::<S, VECTORS>(s, parameters[0], col);
            let terms = offsets.load::<S, VECTORS>(s, parameters[2], col);
            for i in 0..ROWS {
                let total =
                    if offsets != RowFormat::Zeros && first == 0 { s.splat(*totals.at(row + i, number)) } else { zero };
                for v in 0..VECTORS {
                    let sum = if ROWS == 1 && NARROW { sums[0][i][v] + sums[1][i][v] } else { sums[0][i][v] };
                    let to = c.at(i, v * S::LANES);
                    s.store(to, sum.mul_add(factors[v], total.mul_add(terms[v], s.load(to))));
                }
            }
            for row in &mut parameters {
                *row = row.from(0, block_bytes);
            }
            (number, first, left) = (number + 1, 0, left - len);
        }
    }
}
