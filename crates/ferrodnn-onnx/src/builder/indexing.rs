//! Reading and writing at indices that are data. A negative one counts from the end.

use ferrodnn_graph::ops::{self, ScatterMode};
use ferrodnn_graph::{Result, ensure, error};

use super::{Builder, Operand, Value, broadcast};
use crate::ElementType::{self, Int32, Int64};
use crate::sizes::Dim;

impl<'b> Value<'b> {
    /// The slices along an axis, in the shape of the indices.
    pub fn gather(self, axis: usize, indices: Self) -> Result<Self> {
        let (size, after) = (self.shape[axis], self.rank() - 1 - axis);
        let shape = [&self.shape[..axis], &indices.shape, &self.shape[axis + 1..]].concat();
        let place = |&index: &Dim<'b>| {
            let place = if index < 0 { index + size } else { index };
            ensure!(place >= 0 && place < size, BadIndex, "index {index:?} is out of range for {size:?} elements");
            Ok(place)
        };
        match (indices.integers_at_hand(), self.integers_at_hand()) {
            (Some([only]), _) => Ok(self.narrow(axis, place(only)?, 1).reshape(&shape)),
            (Some(indices), Some(integers)) if self.rank() == 1 => {
                let picked = indices.iter().map(|index| Ok(integers[place(index)?.get() as usize]));
                Ok(self.with_integers(&shape, picked.collect::<Result<_>>()?))
            }
            _ => {
                let mut spread = vec![Dim::Fixed(1); indices.rank().max(1)];
                spread[0] = size;
                let indices = indices.with_rank(1).surrounded(axis, after);
                Ok(self.unflatten(axis, &spread).take(&[(axis, indices)])?.reshape(&shape))
            }
        }
    }

    /// The elements whose coordinates on some axes are indices of its own rank, which broadcast against the other axes.
    pub fn take(self, indices: &[(usize, Self)]) -> Result<Self> {
        let (ids, axes, shape) = self.selection(indices)?;
        Ok(self.builder.apply(ops::take(self.id, ids, axes).wraps_negative(true), self.ty, &shape))
    }

    /// A copy in which the elements that `take` would pick are updated.
    pub fn scatter(self, indices: &[(usize, Self)], updates: Self, mode: ScatterMode) -> Result<Self> {
        let (ids, axes, shape) = self.selection(indices)?;
        ensure!(broadcast(&shape, &updates.shape)? == shape, "there are updates of {:?} for {shape:?}", updates.shape);
        let op = ops::scatter(self.id, updates.id, ids, axes).mode(mode).wraps_negative(true);
        Ok(if updates.is_empty() { self } else { self.builder.apply(op, self.ty, &self.shape) })
    }

    fn selection(self, indices: &[(usize, Self)]) -> Result<(Vec<ferrodnn_graph::TensorId>, Vec<i64>, Vec<Dim<'b>>)> {
        let mut shape = self.shape.clone();
        indices.iter().for_each(|&(axis, _)| shape[axis] = Dim::Fixed(1));
        for (_, index) in indices {
            ensure!(matches!(index.ty, Int32 | Int64), "indices must be int32 or int64, not {}", index.ty);
            ensure!(index.rank() == self.rank(), "indices of {:?} do not suit data of {:?}", index.shape, self.shape);
            shape = broadcast(&shape, &index.shape)?;
        }
        if self.is_empty() && shape.iter().all(|&size| size > 0) {
            return Err(error!(BadIndex, "every index is out of range for the shape {:?}", self.shape));
        }
        let (ids, axes) = indices.iter().map(|&(axis, index)| (index.id, axis as i64)).unzip();
        Ok((ids, axes, shape))
    }
}

impl<'b> Builder<'b> {
    pub fn arange(
        &'b self,
        ty: ElementType,
        start: impl Operand<'b>,
        step: impl Operand<'b>,
        count: Dim<'b>,
    ) -> Value<'b> {
        self.apply(ops::arange(start.value(self).id, step.value(self).id), ty, &[count])
    }

    /// 0, 1, 2 and so on, along one of `rank` axes.
    pub fn positions(&'b self, count: Dim<'b>, axis: usize, rank: usize) -> Value<'b> {
        self.arange(Int64, 0, 1, count).along(axis, rank)
    }
}
