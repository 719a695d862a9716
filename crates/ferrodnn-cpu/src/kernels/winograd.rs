//! The transforms of Winograd's F(4×4, 3×3), which takes 36 products for 16 outputs where the direct method takes 144.
//!
//! For a 6×6 input tile `d` and a filter `g`, the outputs are `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`. The gradient of the filter
//! runs the same identity backwards: `Gᵀ [(A dy Aᵀ) ⊙ (Bᵀ d B)] G`.
//!
//! The polynomials are evaluated at 0, ±P, ±Q and ∞. With P = 5/8 and Q = 3/2 the rounding error is about a third of
//! that at the usual ±1 and ±2, and every constant in `A` and `B` is exact.

use super::vectorized;
use crate::simd::{Simd, Vector};
use crate::tile::{Address, CHECKED, Extent};

const P: f64 = 0.625;
const Q: f64 = 1.5;
/// The reciprocals of `Π (point − other points)`, for 0, ±P and ±Q.
const SCALES: [f64; 3] = [1.0 / (P * P * Q * Q), 0.5 / (P * P * (P * P - Q * Q)), 0.5 / (Q * Q * (Q * Q - P * P))];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transform {
    /// `Bᵀ`: 6 to 6.
    Input,
    /// `G`: 3 to 6.
    Filter,
    /// `Aᵀ`: 6 to 4.
    Output,
    /// `A`: 4 to 6.
    OutputGradient,
    /// `Gᵀ`: 6 to 3.
    FilterGradient,
}

/// Square tiles whose points are runs of whole vectors. Steps count cells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid<E> {
    pub first: Address<E>,
    pub row_step: usize,
    pub col_step: usize,
    pub tile_step: usize,
}

pub(super) fn run<S: Simd>(
    s: S,
    transform: Transform,
    from: Grid<S::Cell>,
    to: Grid<S::Cell>,
    count: usize,
    vectors: usize,
) {
    macro_rules! both_ways {
        ($function:ident) => {
            vectorized!(s, {
                both_ways(
                    s,
                    from,
                    to,
                    count,
                    vectors,
                    #[inline(always)]
                    |x| $function(s, x),
                    #[inline(always)]
                    |x| $function(s, x),
                )
            })
        };
    }
    match transform {
        Transform::Input => both_ways!(input),
        Transform::Filter => both_ways!(filter),
        Transform::Output => both_ways!(output),
        Transform::OutputGradient => both_ways!(output_gradient),
        Transform::FilterGradient => both_ways!(filter_gradient),
    }
}

/// Applies one transform along the rows of each tile, and then another down its columns.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices are constants once the loops are unrolled")]
pub(super) fn both_ways<S: Simd, const FROM: usize, const TO: usize>(
    s: S,
    from: Grid<S::Cell>,
    to: Grid<S::Cell>,
    count: usize,
    vectors: usize,
    along_rows: impl Fn([S::Vector; FROM]) -> [S::Vector; TO],
    down_columns: impl Fn([S::Vector; FROM]) -> [S::Vector; TO],
) {
    for (grid, side) in [(from, FROM), (to, TO)].into_iter().filter(|_| CHECKED) {
        let cols = (side - 1) * (grid.row_step + grid.col_step) + vectors * S::LANES;
        grid.first.tile(grid.tile_step).check(Extent { rows: count, cols });
    }
    for tile in 0..count {
        for vector in 0..vectors {
            let at = |grid: Grid<S::Cell>, row: usize, col: usize| {
                let point = row * grid.row_step + col * grid.col_step;
                grid.first.start.wrapping_add(point + tile * grid.tile_step + vector * S::LANES)
            };
            let (mut line, mut halfway) = ([s.constant(0.0); FROM], [[s.constant(0.0); TO]; FROM]);
            for row in 0..FROM {
                for col in 0..FROM {
                    // SAFETY: every point of every tile is within the bounds.
                    line[col] = unsafe { s.load(at(from, row, col)) };
                }
                halfway[row] = along_rows(line);
            }
            for col in 0..TO {
                for row in 0..FROM {
                    line[row] = halfway[row][col];
                }
                let result = down_columns(line);
                for row in 0..TO {
                    // SAFETY: every point of every tile is within the bounds.
                    unsafe { s.store(at(to, row, col), result[row]) };
                }
            }
        }
    }
}

/// `x × factor + term`.
#[inline(always)]
fn add<S: Simd>(s: S, term: S::Vector, factor: f64, x: S::Vector) -> S::Vector {
    x.mul_add(s.constant(factor), term)
}

#[inline(always)]
fn input<S: Simd>(s: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
    let (p_even, p_odd) = (add(s, d[4], -Q * Q, d[2]), add(s, d[3], -Q * Q, d[1]));
    let (q_even, q_odd) = (add(s, d[4], -P * P, d[2]), add(s, d[3], -P * P, d[1]));
    let (sum, product) = (P * P + Q * Q, P * P * Q * Q);
    [
        add(s, add(s, d[4], -sum, d[2]), product, d[0]),
        add(s, p_even, P, p_odd),
        add(s, p_even, -P, p_odd),
        add(s, q_even, Q, q_odd),
        add(s, q_even, -Q, q_odd),
        add(s, add(s, d[5], -sum, d[3]), product, d[1]),
    ]
}

#[inline(always)]
fn filter<S: Simd>(s: S, g: [S::Vector; 3]) -> [S::Vector; 6] {
    let [zero, p, q] = SCALES;
    let (p_even, q_even) =
        (add(s, g[0] * s.constant(p), p * P * P, g[2]), add(s, g[0] * s.constant(q), q * Q * Q, g[2]));
    [
        g[0] * s.constant(zero),
        add(s, p_even, p * P, g[1]),
        add(s, p_even, -p * P, g[1]),
        add(s, q_even, q * Q, g[1]),
        add(s, q_even, -q * Q, g[1]),
        g[2],
    ]
}

#[inline(always)]
fn output<S: Simd>(s: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
    let (p_even, p_odd, q_even, q_odd) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + p_even + q_even,
        add(s, p_odd * s.constant(P), Q, q_odd),
        add(s, p_even * s.constant(P * P), Q * Q, q_even),
        add(s, add(s, m[5], P * P * P, p_odd), Q * Q * Q, q_odd),
    ]
}

#[inline(always)]
fn output_gradient<S: Simd>(s: S, y: [S::Vector; 4]) -> [S::Vector; 6] {
    let (p_even, p_odd) = (add(s, y[0], P * P, y[2]), add(s, y[1], P * P, y[3]));
    let (q_even, q_odd) = (add(s, y[0], Q * Q, y[2]), add(s, y[1], Q * Q, y[3]));
    [
        y[0],
        add(s, p_even, P, p_odd),
        add(s, p_even, -P, p_odd),
        add(s, q_even, Q, q_odd),
        add(s, q_even, -Q, q_odd),
        y[3],
    ]
}

#[inline(always)]
fn filter_gradient<S: Simd>(s: S, m: [S::Vector; 6]) -> [S::Vector; 3] {
    let [zero, p, q] = SCALES;
    let (p_even, p_odd, q_even, q_odd) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        add(s, add(s, m[0] * s.constant(zero), p, p_even), q, q_even),
        add(s, p_odd * s.constant(p * P), q * Q, q_odd),
        add(s, add(s, m[5], p * P * P, p_even), q * Q * Q, q_even),
    ]
}
