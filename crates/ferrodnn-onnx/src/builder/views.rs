//! Other arrangements of the same elements.

use ferrodnn_graph::ops::{self, PadMode, PointwiseMode};
use ferrodnn_graph::{Op, Result, error};

use super::{Builder, MOST_INTEGERS, Source, Value};
use crate::sizes::{Dim, are_always_equal, hints, volume};

/// The shape to which two broadcast.
pub fn broadcast<'b>(a: &[Dim<'b>], b: &[Dim<'b>]) -> Result<Vec<Dim<'b>>> {
    let (mut shape, shorter) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if other.is_always(*size) || other == 1 {
            continue;
        } else if *size == 1 {
            *size = other;
        } else if *size != other {
            return Err(error!(Invalid, "the shapes {a:?} and {b:?} do not broadcast"));
        }
    }
    Ok(shape)
}

impl<'b> Value<'b> {
    pub fn reshape(self, shape: &[Dim<'b>]) -> Self {
        if are_always_equal(&self.shape, shape) {
            return self;
        }
        if self.volume() != volume(shape) {
            return self.mistaken(
                shape,
                error!(Invalid, "a tensor of shape {:?} cannot take the shape {shape:?}", self.shape),
            );
        }
        match (&self.source, self.before_reshape()) {
            (Source::Integers(integers), _) => self.with_integers(shape, integers.clone()),
            (&Source::Number(number), _) => self.builder.define(self.ty, shape, Source::Number(number)),
            (_, Some(earlier)) => earlier.reshape(shape),
            _ => {
                let dims = if shape.is_empty() { dims![1].to_vec() } else { shape.to_vec() };
                let op = ops::view(self.id).shape(hints(&dims));
                self.builder.step(op, vec![("shape", dims)], [(self.ty, shape)])[0]
            }
        }
    }

    /// What it is a reshape of.
    pub fn before_reshape(self) -> Option<Self> {
        matches!(self.producer()?.0, Op::View(view) if !view.shape.is_empty())
            .then(|| self.producer().map(|it| it.1[0]))?
    }

    /// What it is a permutation of, and the order of the axes.
    pub fn before_permute(self) -> Option<(Self, &'b [i64])> {
        match self.producer()? {
            (Op::View(view), &[x]) if !view.permutation.is_empty() => Some((x, &view.permutation)),
            _ => None,
        }
    }

    /// What it is a broadcast of.
    pub fn before_expand(self) -> Option<Self> {
        self.operands_of(PointwiseMode::Identity).map(|[x]| x)
    }

    pub fn flatten(self) -> Self {
        self.reshape(&[self.volume()])
    }

    /// With the axes of a range as one.
    pub fn merge(self, axes: std::ops::Range<usize>) -> Self {
        self.reshape(
            &[&self.shape[..axes.start], &[volume(&self.shape[axes.clone()])], &self.shape[axes.end..]].concat(),
        )
    }

    /// With several axes, or none, in the place of one.
    pub fn unflatten(self, axis: usize, sizes: &[Dim<'b>]) -> Self {
        self.reshape(&[&self.shape[..axis], sizes, &self.shape[axis + 1..]].concat())
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        self.merge(axis..axis)
    }

    pub fn squeeze(self, axis: usize) -> Self {
        self.unflatten(axis, &[])
    }

    /// With axes of size 1 before and after its own.
    pub fn surrounded(self, before: usize, after: usize) -> Self {
        self.reshape(&[vec![Dim::Fixed(1); before], self.shape.clone(), vec![Dim::Fixed(1); after]].concat())
    }

    /// With axes of size 1 in front, up to a rank.
    pub fn with_rank(self, rank: usize) -> Self {
        self.surrounded(rank.saturating_sub(self.rank()), 0)
    }

    /// All its elements along one of `rank` axes.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        self.flatten().surrounded(axis, rank - 1 - axis)
    }

    pub fn permute(self, order: &[usize]) -> Self {
        if order.is_sorted() {
            return self;
        }
        if let Some((earlier, first)) = self.before_permute() {
            return earlier.permute(&Vec::from_iter(order.iter().map(|&axis| first[axis] as usize)));
        }
        let shape = Vec::from_iter(order.iter().map(|&axis| self.shape[axis]));
        let op = ops::view(self.id).permutation(Vec::from_iter(order.iter().map(|&axis| axis as i64)));
        self.builder.apply(op, self.ty, &shape)
    }

    /// With one axis moved to another place.
    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        order.insert(to, from);
        self.permute(&order)
    }

    /// With the last two axes exchanged.
    pub fn transposed(self) -> Self {
        if self.rank() < 2 { self } else { self.move_axis(self.rank() - 1, self.rank() - 2) }
    }

    /// `count` elements along an axis, a positive step apart.
    pub fn slice(self, axis: usize, start: impl Into<Dim<'b>>, count: impl Into<Dim<'b>>, step: i64) -> Self {
        let (start, count) = (start.into(), count.into());
        let (shape, stop) = (self.shape_with(axis, count), start + (count - 1) * step + 1);
        if count == 0 {
            return self.with_integers(&shape, Vec::new());
        }
        if start < 0 || count < 0 || stop <= start || stop > self.shape[axis] {
            let mistake =
                error!(Invalid, "axis {axis} of {:?} has no {count:?} elements from {start:?} on", self.shape);
            return self.mistaken(&shape, mistake);
        }
        if count.is_always(self.shape[axis]) {
            return self;
        }
        if let Some(integers) = self.integers_at_hand().filter(|_| self.rank() == 1) {
            let kept = integers[start.get() as usize..stop.get() as usize].iter().step_by(step as usize);
            return self.with_integers(&shape, kept.copied().collect());
        }
        let (mut starts, mut steps) = (vec![Dim::Fixed(0); self.rank()], vec![1; self.rank()]);
        (starts[axis], steps[axis]) = (start, step);
        let stops = self.shape_with(axis, stop);
        let op = ops::view(self.id).start(hints(&starts)).stop(hints(&stops)).step(steps);
        self.builder.step(op, vec![("start", starts), ("stop", stops)], [(self.ty, &shape)])[0]
    }

    pub fn narrow(self, axis: usize, start: impl Into<Dim<'b>>, count: impl Into<Dim<'b>>) -> Self {
        self.slice(axis, start, count, 1)
    }

    /// The slice at one place on an axis, without that axis.
    pub fn at(self, axis: usize, place: impl Into<Dim<'b>>) -> Self {
        self.narrow(axis, place, 1).squeeze(axis)
    }

    /// Equal parts along an axis.
    pub fn chunks<const N: usize>(self, axis: usize) -> [Self; N] {
        let size = self.shape[axis] / N as i64;
        std::array::from_fn(|part| self.narrow(axis, size * part as i64, size))
    }

    pub fn flip(self, axis: usize) -> Self {
        self.builder.apply(ops::flip(self.id, [axis as i64]), self.ty, &self.shape)
    }

    /// Broadcast to exactly this shape.
    pub fn expand(self, shape: &[Dim<'b>]) -> Self {
        if self.rank() > shape.len() || !broadcast(shape, &self.shape).is_ok_and(|both| both == shape) {
            return self.mistaken(shape, error!(Invalid, "the shape {:?} does not broadcast to {shape:?}", self.shape));
        }
        match (self.integers_at_hand(), volume(shape)) {
            (_, count) if count.is_always(self.volume()) => self.reshape(shape),
            (Some(&[only]), Dim::Fixed(count @ 0..=MOST_INTEGERS)) => {
                self.with_integers(shape, vec![only; count as usize])
            }
            _ => self.builder.apply(ops::pointwise(PointwiseMode::Identity, self.id), self.ty, shape),
        }
    }

    /// With each element along an axis repeated on the spot.
    pub fn repeat_each(self, axis: usize, times: Dim<'b>) -> Self {
        let spread = self.unsqueeze(axis + 1);
        spread.expand(&spread.shape_with(axis + 1, times)).merge(axis..axis + 2)
    }

    /// With margins before and after each axis, which a `Constant` mode fills with `value` or else zeros.
    pub fn pad(self, before: &[Dim<'b>], after: &[Dim<'b>], mode: PadMode, value: Option<Self>) -> Self {
        let shape = Vec::from_iter((0..self.rank()).map(|axis| before[axis] + self.shape[axis] + after[axis]));
        if before.iter().chain(after).all(|margin| margin.is_always(0)) {
            return self;
        }
        if self.is_empty() && mode == PadMode::Constant {
            return value.map_or_else(|| self.builder.full(self.ty, &shape, 0.0), |value| value.expand(&shape));
        }
        let op = ops::pad(self.id, hints(before), hints(after)).mode(mode).value(value.map(|value| value.id));
        self.builder.step(op, vec![("before", before.to_vec()), ("after", after.to_vec())], [(self.ty, &shape)])[0]
    }

    /// With constant margins along one axis.
    pub fn pad_axis(self, axis: usize, margins: [Dim<'b>; 2], value: f64) -> Self {
        let [mut before, mut after] = [(); 2].map(|()| vec![Dim::Fixed(0); self.rank()]);
        [before[axis], after[axis]] = margins;
        self.pad(&before, &after, PadMode::Constant, Some(self.builder.full(self.ty, &[], value)))
    }

    pub(super) fn with_integers(self, shape: &[Dim<'b>], integers: Vec<Dim<'b>>) -> Self {
        self.builder.define(self.ty, shape, Source::Integers(integers))
    }
}

impl<'b> Builder<'b> {
    /// Joins one or more tensors along an axis that the first has.
    pub fn concat(&'b self, parts: &[Value<'b>], axis: usize) -> Value<'b> {
        let first = parts[0];
        let fits = |part: &&Value<'b>| {
            (part.ty, part.rank()) == (first.ty, first.rank()) && part.shape_with(axis, 0) == first.shape_with(axis, 0)
        };
        if let Some(odd) = parts.iter().find(|part| !fits(part)) {
            let [a, b] = [first, *odd].map(|part| format!("{} {:?}", part.ty, part.shape));
            return first.mistaken(&first.shape, error!(Invalid, "{a} and {b} cannot be joined along axis {axis}"));
        }
        let shape = first.shape_with(axis, parts.iter().fold(Dim::Fixed(0), |total, part| total + part.shape[axis]));
        let filled = Vec::from_iter(parts.iter().filter(|part| !part.is_empty()));
        let integers = filled.iter().map(|part| part.integers_at_hand()).collect::<Option<Vec<_>>>();
        match (&filled[..], integers) {
            (&[&only], _) => only,
            (_, Some(lists)) if lists.is_empty() || (axis == 0 && volume(&shape).hint() <= MOST_INTEGERS) => {
                first.with_integers(&shape, lists.concat())
            }
            _ => self.apply(
                ops::concat(Vec::from_iter(filled.iter().map(|part| part.id)), axis as i64),
                first.ty,
                &shape,
            ),
        }
    }

    /// Joins them along a new axis.
    pub fn stack(&'b self, parts: &[Value<'b>], axis: usize) -> Value<'b> {
        self.concat(&Vec::from_iter(parts.iter().map(|part| part.unsqueeze(axis.min(part.rank())))), axis)
    }
}
