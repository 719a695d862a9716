//! Reductions, a tile at a time.

use ferrodnn_ir::{Binary, Kind, Reduction, Scalar};

use super::map::{binary, cell, scalar};
use super::{for_each_vector, vectorized};
use crate::simd::{Cell, MOST_LANES, Simd, Vector};
use crate::tile::{Broadcast, Extent, Tile};

/// The direction in which a tile is combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Along {
    /// Each row gives one value.
    Rows,
    /// Each column gives one value.
    Columns,
}

impl Along {
    pub fn other(self) -> Self {
        if self == Self::Rows { Self::Columns } else { Self::Rows }
    }
}

/// A reduction under way.
pub(crate) struct Fold<E> {
    pub reduction: Reduction,
    pub kind: Kind,
    pub along: Along,
    /// A cell for each result so far. A variance has its means here, and its sums of squared distances in a second row.
    pub state: Tile<E>,
    /// The number of terms that each has taken in.
    pub seen: usize,
}

pub(super) fn run<S: Simd>(s: S, fold: &Fold<S::Cell>, terms: Broadcast<S::Cell>, extent: Extent) {
    let Fold { along, state, seen, .. } = *fold;
    let results = if along == Along::Rows { extent.rows } else { extent.cols };
    terms.check(extent);
    state.check(Extent { rows: if fold.reduction == Reduction::Variance { 2 } else { 1 }, cols: results });
    macro_rules! combine_with {
        ($function:expr, $neutral:expr) => {
            vectorized!(
                s,
                match along {
                    Along::Rows => combine_rows(s, $function, $neutral, state, terms, extent),
                    Along::Columns => combine_columns(s, $function, state, terms, extent),
                }
            )
        };
    }
    // SAFETY: the tile and the state are within their bounds.
    unsafe {
        match fold.reduction.combiner() {
            Some(function) if S::Cell::IS_DOUBLE && fold.kind == Kind::Int => {
                combine_integers(function, fold, terms, extent)
            }
            Some(Binary::Add) => combine_with!(Binary::Add, 0.0),
            Some(Binary::Mul) => combine_with!(Binary::Mul, 1.0),
            Some(Binary::Min) => combine_with!(Binary::Min, f64::INFINITY),
            Some(_) => combine_with!(Binary::Max, f64::NEG_INFINITY),
            None if along == Along::Rows => vectorized!(s, spread_of_rows(s, state, seen, terms, extent)),
            None => vectorized!(s, spread_of_columns(s, state, seen, terms, extent)),
        }
    }
}

/// `add(sum, term)` over a row, in every lane. `join` joins two sums, and leaves one alone if the other is `neutral`.
#[inline(always)]
unsafe fn along_row<S: Simd>(
    s: S,
    (start, step, cols): (*const S::Cell, usize, usize),
    neutral: f64,
    add: impl Fn(S::Vector, S::Vector) -> S::Vector,
    join: impl Fn(S::Vector, S::Vector) -> S::Vector,
) -> S::Vector {
    // Several sums hide the latency of each.
    let (mut sums, mut col) = ([s.constant(neutral); 4], 0);
    // SAFETY: every load is within the row, for which the caller vouches, or within `numbers`.
    unsafe {
        while col + 4 * S::LANES <= cols {
            for sum in &mut sums {
                *sum = add(*sum, s.load(start.add(col * step)));
                col += S::LANES;
            }
        }
        let numbers: [_; MOST_LANES] = std::array::from_fn(|lane| S::Cell::from_f64(lane as f64));
        for_each_vector!(S::LANES, cols - col, |at, count| {
            let added = add(sums[0], s.load_first(start.add((col + at) * step), count));
            sums[0] = S::Vector::select(s.load(numbers.as_ptr()).lt(s.constant(count as f64)), added, sums[0]);
        });
    }
    s.across(join(join(sums[0], sums[1]), join(sums[2], sums[3])), join)
}

macro_rules! inlined {
    (|$a:ident, $b:ident| $body:expr) => {
        std::convert::identity(
            #[inline(always)]
            |$a: S::Vector, $b: S::Vector| $body,
        )
    };
}

#[inline(always)]
unsafe fn combine_rows<S: Simd>(
    s: S,
    function: Binary,
    neutral: f64,
    state: Tile<S::Cell>,
    terms: Broadcast<S::Cell>,
    extent: Extent,
) {
    let (combine, mut spare) = (inlined!(|a, b| binary(s, function, a, b)), [S::Cell::default(); MOST_LANES]);
    for row in 0..extent.rows {
        // SAFETY: the caller vouches for the row and its cell of the state.
        unsafe {
            let total =
                along_row(s, (terms.row(s, row, &mut spare), terms.step, extent.cols), neutral, combine, combine);
            *state.at(0, row) = s.lanes(combine(s.splat(*state.at(0, row)), total))[0];
        }
    }
}

#[inline(always)]
unsafe fn spread_of_rows<S: Simd>(s: S, state: Tile<S::Cell>, seen: usize, terms: Broadcast<S::Cell>, extent: Extent) {
    let (add, mut spare) = (inlined!(|a, b| a + b), [S::Cell::default(); MOST_LANES]);
    for row in 0..extent.rows {
        // SAFETY: the caller vouches for the row and its cells of the state.
        unsafe {
            let cells = (terms.row(s, row, &mut spare), terms.step, extent.cols);
            let mean = along_row(s, cells, 0.0, add, add) / s.constant(extent.cols as f64);
            let squares = along_row(s, cells, 0.0, inlined!(|sum, x| (x - mean).mul_add(x - mean, sum)), add);
            let old = [s.splat(*state.at(0, row)), s.splat(*state.at(1, row))];
            let [mean, squares] = join_spreads(s, old, seen, [mean, squares], extent.cols);
            (*state.at(0, row), *state.at(1, row)) = (s.lanes(mean)[0], s.lanes(squares)[0]);
        }
    }
}

/// Chan's update of a mean and a sum of squared distances, by those of more terms.
#[inline(always)]
fn join_spreads<S: Simd>(s: S, old: [S::Vector; 2], seen: usize, new: [S::Vector; 2], count: usize) -> [S::Vector; 2] {
    let (share, shift) = (count as f64 / (seen + count) as f64, new[0] - old[0]);
    [
        shift.mul_add(s.constant(share), old[0]),
        (shift * s.constant(share * seen as f64)).mul_add(shift, old[1] + new[1]),
    ]
}

#[inline(always)]
unsafe fn vector_at<S: Simd>(s: S, terms: Broadcast<S::Cell>, row: usize, col: usize, count: usize) -> S::Vector {
    // SAFETY: the caller vouches for the cells.
    unsafe {
        if terms.step == 0 {
            s.splat(terms.cell(row, 0))
        } else {
            s.load_first(terms.start.add(row * terms.pitch + col), count)
        }
    }
}

#[inline(always)]
unsafe fn combine_columns<S: Simd>(
    s: S,
    function: Binary,
    state: Tile<S::Cell>,
    terms: Broadcast<S::Cell>,
    extent: Extent,
) {
    // SAFETY: every access is within the extent, for which the caller vouches.
    unsafe {
        for_each_vector!(S::LANES, extent.cols, |col, count| {
            let mut total = vector_at(s, terms, 0, col, count);
            for row in 1..extent.rows {
                total = binary(s, function, total, vector_at(s, terms, row, col, count));
            }
            s.store_first(state.at(0, col), count, binary(s, function, s.load_first(state.at(0, col), count), total));
        });
    }
}

#[inline(always)]
unsafe fn spread_of_columns<S: Simd>(
    s: S,
    state: Tile<S::Cell>,
    seen: usize,
    terms: Broadcast<S::Cell>,
    extent: Extent,
) {
    let inverse_count = s.constant((extent.rows as f64).recip());
    // SAFETY: every access is within the extent, for which the caller vouches.
    unsafe {
        for_each_vector!(S::LANES, extent.cols, |col, count| {
            let (mut sum, mut squares) = (s.constant(0.0), s.constant(0.0));
            for row in 0..extent.rows {
                sum = sum + vector_at(s, terms, row, col, count);
            }
            let mean = sum * inverse_count;
            for row in 0..extent.rows {
                let distance = vector_at(s, terms, row, col, count) - mean;
                squares = distance.mul_add(distance, squares);
            }
            let old = [s.load_first(state.at(0, col), count), s.load_first(state.at(1, col), count)];
            let [mean, squares] = join_spreads(s, old, seen, [mean, squares], extent.rows);
            s.store_first(state.at(0, col), count, mean);
            s.store_first(state.at(1, col), count, squares);
        });
    }
}

unsafe fn combine_integers<E: Cell>(function: Binary, fold: &Fold<E>, terms: Broadcast<E>, extent: Extent) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match function {
            Binary::Add => combine_integers_with(i64::wrapping_add, fold, terms, extent),
            Binary::Mul => combine_integers_with(i64::wrapping_mul, fold, terms, extent),
            Binary::Min => combine_integers_with(i64::min, fold, terms, extent),
            _ => combine_integers_with(i64::max, fold, terms, extent),
        }
    }
}

/// A loop for each function, which compilers vectorise.
unsafe fn combine_integers_with<E: Cell>(
    function: impl Fn(i64, i64) -> i64,
    fold: &Fold<E>,
    terms: Broadcast<E>,
    extent: Extent,
) {
    let combine = |a: E, b: E| {
        cell(Scalar::Int(function(scalar(a, Kind::Int).as_i64(), scalar(b, Kind::Int).as_i64())), Kind::Int)
    };
    for row in 0..extent.rows {
        // SAFETY: the caller vouches for the tile and the state.
        unsafe {
            let (state, terms) = (fold.state, (0..extent.cols).map(|col| terms.cell(row, col)));
            match fold.along {
                Along::Rows => *state.at(0, row) = terms.fold(*state.at(0, row), combine),
                Along::Columns => {
                    terms.enumerate().for_each(|(col, term)| *state.at(0, col) = combine(*state.at(0, col), term))
                }
            }
        }
    }
}
