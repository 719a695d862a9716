//! Panels of quantized weights, which are decoded in registers.
//!
//! A panel is [`PANEL_VECTORS`] wide. It holds K in blocks, each with a row of cells for each of its parameters and then its
//! rows of signed codes. Narrow codes take four bits, and a byte has an even row in its low half and the next in its high one.

use std::ops::Range;

use super::vectorized;
use crate::simd::{Simd, Vector, prefetch};
use crate::tile::{Address, Extent, Tile};

pub(crate) const PANEL_VECTORS: usize = 4;
/// How far ahead a panel is fetched. The processor's own prefetcher stops at the end of each page.
const LEAD_BYTES: usize = 2048;

/// Its weights are `(code − zero point) × scale + offset`. A block's scales come first, and its offsets last.
#[derive(Clone, Copy)]
pub(crate) struct CodedPanel<E> {
    pub start: Address<E>,
    /// Its columns.
    pub width: usize,
    /// The rows of a block. If the codes are narrow, this and the ends of every range of rows are even.
    pub block: usize,
    pub is_narrow: bool,
    pub has_zero_points: bool,
    pub has_offsets: bool,
}

impl<E> CodedPanel<E> {
    /// The bytes of a block's parameters.
    #[inline(always)]
    fn head(&self) -> usize {
        (1 + usize::from(self.has_zero_points) + usize::from(self.has_offsets)) * self.width * size_of::<E>()
    }

    /// The bytes of this many rows of codes.
    #[inline(always)]
    fn rows(&self, count: usize) -> usize {
        (count * self.width) >> usize::from(self.is_narrow)
    }

    /// The bytes from the start of one block to the next.
    #[inline(always)]
    pub fn block_bytes(&self) -> usize {
        self.head() + self.rows(self.block)
    }

    /// The parameters of the block with this number.
    #[inline(always)]
    pub fn parameters(&self, number: usize) -> Tile<E> {
        Tile { start: self.start.start.wrapping_byte_add(number * self.block_bytes()), ..self.start.tile(self.width) }
    }

    /// The codes of the block with this number, from one of its rows on.
    #[inline(always)]
    pub fn codes(&self, number: usize, row: usize) -> Tile<i8> {
        self.parameters(number).bytes().from(0, self.head() + self.rows(row)).typed().with_pitch(self.width)
    }

    fn check(&self, k: &Range<usize>) {
        debug_assert!(!self.is_narrow || [self.block, k.start, k.end].iter().all(|row| row % 2 == 0));
        self.start.check(k.end.div_ceil(self.block) * self.block_bytes() / size_of::<E>());
    }
}

/// `C += A × B`, where `B` is some rows of a panel. `A` starts at the first of those, and `C` is as wide as the panel.
pub(crate) struct CodedProduct<E> {
    pub a: Tile<E>,
    pub rows: usize,
    pub b: CodedPanel<E>,
    pub k: Range<usize>,
    pub c: Tile<E>,
}

/// What decodes one vector of columns, within one block.
#[derive(Clone, Copy)]
struct Decoder<V> {
    scale: V,
    zero_point: V,
    offset: V,
}

impl<V: Vector> Decoder<V> {
    /// # Safety
    /// The tile must start at a vector of the panel's parameters.
    #[inline(always)]
    unsafe fn load<S: Simd<Vector = V>>(s: S, panel: &CodedPanel<S::Cell>, from: Tile<S::Cell>) -> Self {
        let (zero, last) = (s.constant(0.0), 1 + usize::from(panel.has_zero_points));
        // SAFETY: only rows that the panel has are read.
        unsafe {
            Self {
                scale: s.load(from.start),
                zero_point: if panel.has_zero_points { s.load(from.at(1, 0)) } else { zero },
                offset: if panel.has_offsets { s.load(from.at(last, 0)) } else { zero },
            }
        }
    }

    #[inline(always)]
    fn apply(self, codes: V, subtracts: bool) -> V {
        if subtracts { codes - self.zero_point } else { codes }.mul_add(self.scale, self.offset)
    }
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
            let (len, codes) = ((b.block - row).min(k.end - at).min(ROWS_AT_ONCE), b.codes(number, row));
            for vector in 0..cols.len() / S::LANES {
                let (col, to) = (cols.start + vector * S::LANES, to.from(at - k.start, vector * S::LANES));
                let decoder = Decoder::load(s, b, b.parameters(number).from(0, col));
                if b.is_narrow {
                    for pair in 0..len / 2 {
                        prefetch(codes.at(pair, col + LEAD_BYTES));
                        let [even, odd] = s.load_nibbles(codes.at(pair, col));
                        s.store(to.at(2 * pair, 0), decoder.apply(even, true));
                        s.store(to.at(2 * pair + 1, 0), decoder.apply(odd, true));
                    }
                } else {
                    for row in 0..len {
                        prefetch(codes.at(row, col + LEAD_BYTES));
                        s.store(to.at(row, 0), decoder.apply(s.load_bytes(codes.at(row, col)), true));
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
    job.c.check(Extent { rows: job.rows, cols: job.b.width });
    assert_eq!(job.b.width, PANEL_VECTORS * S::LANES);
    // SAFETY: all that the job describes is within the bounds.
    unsafe {
        match (job.b.is_narrow, job.b.has_zero_points) {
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
    &CodedProduct { a, b, ref k, c, .. }: &CodedProduct<S::Cell>,
    row: usize,
    col: usize,
) {
    let (zero, step) = (s.constant(0.0), if NARROW { 2 } else { 1 });
    let (mut a, c, mut sums) = (a.from(row, 0), c.from(row, col), [[zero; VECTORS]; ROWS]);
    let (mut number, mut first, mut left) = (k.start / b.block, k.start % b.block, k.len());
    // SAFETY: the caller vouches for `ROWS` rows of `A` and `C`, and for `VECTORS` of the panel and of `C`.
    unsafe {
        while left > 0 {
            let mut decoders = [Decoder { scale: zero, zero_point: zero, offset: zero }; VECTORS];
            for v in 0..VECTORS {
                let parameters = b.parameters(number).from(0, col + v * S::LANES);
                decoders[v] = Decoder::load(s, &b, parameters);
            }
            for line in (0..b.head()).step_by(PANEL_VECTORS * S::LANES) {
                prefetch(b.parameters(number).start.wrapping_byte_add(line + LEAD_BYTES));
            }
            let (len, mut codes) = ((b.block - first).min(left), b.codes(number, first).at(0, col));
            for _ in 0..len / step {
                prefetch(codes.wrapping_add(LEAD_BYTES));
                let mut weights = [[zero; 2]; VECTORS];
                for v in 0..VECTORS {
                    let from = codes.add(v * S::LANES);
                    weights[v] = if NARROW { s.load_nibbles(from) } else { [s.load_bytes(from), zero] };
                }
                for half in 0..step {
                    for v in 0..VECTORS {
                        weights[v][half] = decoders[v].apply(weights[v][half], SUBTRACTS);
                    }
                    for i in 0..ROWS {
                        let factor = s.splat(a.at(i, half).read_unaligned());
                        for v in 0..VECTORS {
                            sums[i][v] = factor.mul_add(weights[v][half], sums[i][v]);
                        }
                    }
                }
                (a, codes) = (a.from(0, step), codes.wrapping_add(PANEL_VECTORS * S::LANES));
            }
            (number, first, left) = (number + 1, 0, left - len);
        }
        for i in 0..ROWS {
            for v in 0..VECTORS {
                let to = c.at(i, v * S::LANES);
                s.store(to, s.load(to) + sums[i][v]);
            }
        }
    }
}
