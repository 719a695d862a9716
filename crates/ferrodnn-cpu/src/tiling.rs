//! Tilings: ways to cut a range of indices into pieces.

use std::ops::Range;

/// The pieces of `0..len`. None is longer than `size` or crosses a multiple of `period`.
///
/// The range may stand for `repeats` copies of itself, laid end to end; a piece then takes its part of each copy. That
/// is how a piece of a filter has all the taps of some channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    pub len: usize,
    pub size: usize,
    pub repeats: usize,
    period: usize,
}

impl Tiling {
    /// Pieces of `size`, and what is left.
    pub fn new(len: usize, size: usize) -> Self {
        Self { len, size: size.clamp(1, len), repeats: 1, period: len }
    }

    /// The fewest pieces of about `most`, of even size. All but the last are a multiple of `unit`.
    pub fn even(len: usize, most: usize, unit: usize) -> Self {
        Self::in_parts(len, len.div_ceil((most / unit).max(1) * unit), unit)
    }

    /// At most `parts` pieces of even size. All but the last are a multiple of `unit`.
    pub fn in_parts(len: usize, parts: usize, unit: usize) -> Self {
        Self::new(len, len.div_ceil(parts.max(1)).next_multiple_of(unit))
    }

    /// Pieces of the row-major positions in `dims` that are boxes of at most `most` points.
    pub fn boxes(dims: &[usize], most: usize) -> Self {
        let (len, mut inner) = (dims.iter().product(), 1);
        for &size in dims.iter().rev() {
            if inner * size > most {
                return Self {
                    len,
                    size: inner * Self::even(size, most / inner, 1).size,
                    repeats: 1,
                    period: inner * size,
                };
            }
            inner *= size;
        }
        Self::new(len, len)
    }

    pub fn repeated(self, repeats: usize) -> Self {
        Self { repeats, ..self }
    }

    pub fn count(self) -> usize {
        self.len / self.period * self.period.div_ceil(self.size)
    }

    /// The most indices in a piece, with its repeats.
    pub fn most(self) -> usize {
        self.size * self.repeats
    }

    /// All the indices, with their repeats.
    pub fn total(self) -> usize {
        self.len * self.repeats
    }

    #[inline]
    pub fn piece(self, number: usize) -> Range<usize> {
        let per_period = self.period.div_ceil(self.size);
        let (base, start) = (number / per_period * self.period, number % per_period * self.size);
        base + start..base + self.period.min(start + self.size)
    }

    /// The number of the piece that has an index.
    pub fn number_of(self, index: usize) -> usize {
        index / self.period * self.period.div_ceil(self.size) + index % self.period / self.size
    }

    pub fn pieces(self) -> impl Iterator<Item = Range<usize>> + Clone {
        (0..self.count()).map(move |number| self.piece(number))
    }

    /// Where `part` of a piece and its repeats lies among all the indices: ranges, each with its distance into `part`.
    #[inline]
    pub fn spans(self, piece: Range<usize>, part: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let run = if piece.len() == self.len { self.total() } else { piece.len().max(1) };
        (part.start / run..part.end.div_ceil(run)).map(move |repeat| {
            let (from, to) = (part.start.max(repeat * run), part.end.min((repeat + 1) * run));
            let first = repeat * self.len + piece.start + from - repeat * run;
            (from - part.start, first..first + to - from)
        })
    }
}

/// A range in runs of `size`, and what is left.
#[inline]
pub(crate) fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// A range, moved up.
#[inline]
pub(crate) fn shifted(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// The index at a row-major position.
#[inline]
pub(crate) fn unflatten<const N: usize>(mut position: usize, dims: [usize; N]) -> [usize; N] {
    let mut index = [0; N];
    for axis in (0..N).rev() {
        (position, index[axis]) = (position / dims[axis], position % dims[axis]);
    }
    index
}

/// How far the element with a row-major number lies from the first, among axes of these sizes and strides.
#[inline]
pub(crate) fn distance(mut number: usize, dims: &[usize], strides: &[usize]) -> usize {
    let mut distance = 0;
    for (&size, stride) in dims.iter().zip(strides).rev().filter(|(size, _)| **size > 1) {
        (number, distance) = (number / size, distance + number % size * stride);
    }
    distance
}

/// The range along each axis of one of the [boxes](Tiling::boxes).
#[inline]
pub(crate) fn box_of<const N: usize>(piece: &Range<usize>, dims: [usize; N]) -> [Range<usize>; N] {
    let (first, last) = (unflatten(piece.start, dims), unflatten(piece.end - 1, dims));
    std::array::from_fn(|axis| first[axis]..last[axis] + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_cover_every_position_once() {
        let dims = [3, 5, 7];
        for most in 1..120 {
            let mut next = 0;
            for piece in Tiling::boxes(&dims, most).pieces() {
                assert_eq!(piece.start, next);
                assert!(piece.len() <= most);
                assert_eq!(box_of(&piece, dims).iter().map(Range::len).product::<usize>(), piece.len());
                next = piece.end;
            }
            assert_eq!(next, 105);
        }
    }

    #[test]
    fn a_piece_takes_its_part_of_each_repeat() {
        let tiling = Tiling::new(10, 4).repeated(3);
        assert_eq!(tiling.spans(tiling.piece(1), 2..9).collect::<Vec<_>>(), [(0, 6..8), (2, 14..18), (6, 24..25)]);
        let whole = Tiling::new(10, 10).repeated(3);
        assert_eq!(whole.spans(whole.piece(0), 2..25).collect::<Vec<_>>(), [(0, 2..25)]);
    }
}
