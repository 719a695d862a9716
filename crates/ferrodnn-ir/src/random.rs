//! Random streams. Each is SplitMix64, keyed by a hash of a seed and an offset, and every device gives the same numbers.

use crate::{Expr, Kind, Space};

const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
/// Each round shifts and multiplies.
const ROUNDS: [(u32, u64); 3] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)];
/// The distance between the queries, and between the keys, whose draws share one number. A thread of the tensor cores
/// holds all four, whichever of the two are its rows.
const PARTNER: usize = 8;
const DRAW_BITS: usize = 16;

#[inline]
fn split_mix(state: u64, counter: u64) -> u64 {
    let start = state.wrapping_add(counter.wrapping_add(1).wrapping_mul(GAMMA));
    ROUNDS.iter().fold(start, |z, &(shift, factor)| (z ^ z >> shift).wrapping_mul(factor))
}

/// Number `counter` of the stream that `seed` and `offset` name: a multiple of 2⁻²⁴ in [0, 1).
#[inline]
pub fn uniform(seed: i64, offset: i64, counter: i64) -> f32 {
    (split_mix(split_mix(seed as u64, offset as u64), counter as u64) >> 40) as i32 as f32 / (1 << 24) as f32
}

/// The draws of attention's dropout: for each score, a multiple of 2⁻¹⁶ in [0, 1).
///
/// Four scores take 16 bits each of one number, whose counter is the row-major position of the first of them.
#[derive(Clone, Copy, Debug)]
pub struct ScoreDraws {
    state: u64,
    dims: [usize; 4],
}

impl ScoreDraws {
    /// For scores of the dims `[B, H, Sq, Skv]`.
    pub fn new(seed: i64, offset: i64, dims: [usize; 4]) -> Self {
        Self { state: split_mix(seed as u64, offset as u64), dims }
    }

    /// That of one score.
    #[inline]
    pub fn at(&self, [batch, head, query, key]: [usize; 4]) -> f32 {
        let first = [batch, head, query & !PARTNER, key & !PARTNER];
        let counter = first
            .iter()
            .zip(self.dims)
            .fold(0u64, |sum, (&at, size)| sum.wrapping_mul(size as u64).wrapping_add(at as u64));
        let field = (2 * (query & PARTNER) + (key & PARTNER)) / PARTNER;
        f32::from((split_mix(self.state, counter) >> (DRAW_BITS * field)) as u16) / (1 << DRAW_BITS) as f32
    }

    /// The same as scalar code, in a space of the scores' dims.
    pub fn formula<'a>(space: &'a Space, seed: Expr<'a>, offset: Expr<'a>, keys: usize) -> Expr<'a> {
        let split_mix = |state: Expr<'a>, counter: Expr<'a>| {
            let start = state.cast(Kind::Int) + (counter.cast(Kind::Int) + 1) * GAMMA as i64;
            ROUNDS.iter().fold(start, |z, &(shift, factor)| {
                z.bit_xor(z.shift_right(i64::from(shift)).bit_and((u64::MAX >> shift) as i64)) * factor as i64
            })
        };
        let [query, key] = [2, 3].map(|axis| space.coordinate(axis).bit_and(PARTNER as i64));
        let bits = split_mix(split_mix(seed, offset), space.position() - query * space.size(keys) - key);
        bits.shift_right((query * 2 + key) * (DRAW_BITS / PARTNER) as i64).bit_and(i64::from(u16::MAX))
            / f64::from(1 << DRAW_BITS)
    }
}
