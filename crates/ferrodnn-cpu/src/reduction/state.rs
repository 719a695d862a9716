//! The state of a reduction, before and after its terms are taken in.

use std::ops::Range;

use ferrodnn_ir::{Binary, Reduction, Scalar, Type};

use crate::tile::{Address, ByteTile};
use crate::tiling::chunks;

/// The rows of one state. The first has its results so far, or for a variance the sums of distances from the shifts.
pub(super) const PORTS: usize = 3;
pub(super) const SQUARES: usize = 1;
pub(super) const SHIFT: usize = 2;
/// The results that are joined at once.
const RUN: usize = 32;

/// The states of all of a body's reductions, for a run of results.
#[derive(Clone, Copy)]
pub(crate) struct States {
    start: Address<u64>,
    pitch: usize,
    first: usize,
}

impl States {
    /// Rows start on cache lines, and have room for the widest type.
    pub(super) fn pitch(results: usize) -> usize {
        results.next_multiple_of(8)
    }

    pub fn new(start: Address<u64>, results: usize) -> Self {
        Self { start, pitch: Self::pitch(results), first: 0 }
    }

    /// Without this many of the first results.
    #[inline]
    pub fn skipping(self, results: usize) -> Self {
        Self { first: self.first + results, ..self }
    }

    #[inline]
    pub(super) fn row(self, row: usize, state: State) -> ByteTile {
        let size = if state.result == Type::F32 { 4 } else { 8 };
        self.start.offset(row * self.pitch).limited(self.pitch).tile(0).bytes().from(0, self.first * size)
    }
}

#[derive(Clone, Copy)]
pub(super) struct State {
    pub reduction: Reduction,
    pub result: Type,
}

/// A type that states are held in.
trait Number: Copy {
    fn of(value: Scalar) -> Self;
    fn value(self) -> Scalar;
}

macro_rules! numbers {
    ($($type:ty: $variant:ident, $from:ident;)*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn of(value: Scalar) -> Self {
                value.$from() as _
            }

            #[inline(always)]
            fn value(self) -> Scalar {
                Scalar::$variant(self.into())
            }
        }
    )*};
}

numbers!(f32: Float, as_f64; f64: Float, as_f64; i64: Int, as_i64;);

/// Calls a method for the state's type.
macro_rules! typed {
    ($state:ident.$method:ident($($argument:expr),*)) => {
        match $state.result {
            Type::F32 => $state.$method::<f32>($($argument),*),
            Type::F64 => $state.$method::<f64>($($argument),*),
            Type::I64 | Type::Bool => $state.$method::<i64>($($argument),*),
        }
    };
}

/// The methods take the number of this state among the others.
impl State {
    /// Sets it to that of no terms.
    pub fn begin(self, states: States, number: usize, results: usize) {
        typed!(self.fill(states, number, results))
    }

    /// Turns the sums of `count` sampled terms into their means.
    pub fn find_shifts(self, states: States, number: usize, results: usize, count: usize) {
        if self.reduction == Reduction::Variance {
            typed!(self.divide_shifts(states, number, results, count))
        }
    }

    /// Floats are joined in `f64`.
    pub fn join(self, parts: impl Iterator<Item = (States, usize)> + Clone, to: States, number: usize, results: usize) {
        let is_done = |(part, _): (States, usize)| part.start.start == to.start.start && parts.clone().nth(1).is_none();
        if self.reduction != Reduction::Variance && parts.clone().all(is_done) {
            return;
        }
        for run in chunks(0..results, RUN) {
            match self.reduction {
                Reduction::Variance => typed!(self.join_variances(parts.clone(), to, number, run)),
                _ => typed!(self.combine(parts.clone(), to, number, run)),
            }
        }
    }

    #[inline(always)]
    fn elements<T>(self, states: States, number: usize, row: usize) -> Address<T> {
        states.row(PORTS * number + row, self).typed().address(0, 0)
    }

    fn neutral(self) -> Scalar {
        Scalar::Float(match self.reduction {
            Reduction::Sum | Reduction::Variance => 0.0,
            Reduction::Product => 1.0,
            Reduction::Min => f64::INFINITY,
            Reduction::Max => f64::NEG_INFINITY,
        })
    }

    fn fill<T: Number>(self, states: States, number: usize, results: usize) {
        let neutral = T::of(self.neutral());
        for row in 0..if self.reduction == Reduction::Variance { PORTS } else { 1 } {
            let elements = self.elements(states, number, row);
            (0..results).for_each(|at| elements.offset(at).set(neutral));
        }
    }

    fn divide_shifts<T: Number>(self, states: States, number: usize, results: usize, count: usize) {
        let (shifts, share) = (self.elements::<T>(states, number, SHIFT), (count as f64).recip());
        for shift in (0..results).map(|at| shifts.offset(at)) {
            shift.set(T::of(Scalar::Float(shift.get().value().as_f64() * share)));
        }
    }

    fn combine<T: Number>(
        self,
        parts: impl Iterator<Item = (States, usize)>,
        to: States,
        number: usize,
        run: Range<usize>,
    ) {
        let mut totals = [T::of(self.neutral()).value(); RUN];
        for (part, _) in parts {
            let elements = self.elements::<T>(part, number, 0).offset(run.start);
            let mut take_in = |function: Binary| {
                for (at, total) in totals[..run.len()].iter_mut().enumerate() {
                    *total = function.apply(*total, elements.offset(at).get().value());
                }
            };
            match self.reduction.combiner() {
                // By far the most common, and so worth a loop of its own.
                Some(Binary::Add) | None => take_in(Binary::Add),
                Some(function) => take_in(function),
            }
        }
        run.zip(totals).for_each(|(at, total)| self.elements(to, number, 0).offset(at).set(T::of(total)));
    }

    fn join_variances<T: Number>(
        self,
        parts: impl Iterator<Item = (States, usize)> + Clone,
        to: States,
        number: usize,
        run: Range<usize>,
    ) {
        let share = (parts.clone().map(|(_, terms)| terms).sum::<usize>() as f64).recip();
        let rows =
            |part: States| [0, SQUARES, SHIFT].map(|row| self.elements::<T>(part, number, row).offset(run.start));
        let read = |rows: [Address<T>; 3], at: usize| rows.map(|row| row.offset(at).get().value().as_f64());
        let (mut means, mut squares) = ([0.0; RUN], [0.0; RUN]);
        for (rows, terms) in parts.clone().map(|(part, terms)| (rows(part), terms as f64)) {
            for (at, mean) in means[..run.len()].iter_mut().enumerate() {
                let [distances, _, shift] = read(rows, at);
                *mean += (shift * terms + distances) * share;
            }
        }
        for (rows, terms) in parts.map(|(part, terms)| (rows(part), terms as f64)) {
            for (at, (total, mean)) in squares[..run.len()].iter_mut().zip(means).enumerate() {
                let [distances, own, shift] = read(rows, at);
                *total += own + (shift - mean) * (2.0 * distances + terms * (shift - mean));
            }
        }
        for (at, total) in run.clone().zip(squares) {
            // Rounding may leave a little less than nothing. A NaN stays.
            let variance = if total < 0.0 { 0.0 } else { total * share };
            self.elements(to, number, 0).offset(at).set(T::of(Scalar::Float(variance)));
        }
    }
}
