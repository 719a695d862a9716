//! Reading and updating a tensor at computed indices.

use ferrodnn_ir::{Binary, Expr, NegativeIndex, Primitive, Scatter, Space, View, packed_strides};

use crate::lower::Lowering;
use crate::shape::{Shapes, axes_among};
use crate::validate::check_dims;
use crate::{Context, Domain, Graph, Result, Sampler, TensorId, ensure};

/// A tensor, with the axes set apart along which its coordinates are computed.
pub struct Indexed {
    /// The tensor, with size 1 on those axes.
    pub base: View,
    /// The tensor with only those axes.
    indexed: View,
}

impl Indexed {
    pub fn new(view: &View, axes: &[usize]) -> Self {
        let base = axes.iter().fold(view.clone(), |base, &axis| base.sliced(axis, 0, 1, 1));
        Self { base, indexed: view.permuted(axes) }
    }

    /// The least offset that is out of range.
    pub fn reach(&self) -> usize {
        self.indexed.span()
    }

    /// The offset of an index on each axis, which must be in range.
    pub fn offset<'s>(&self, space: &'s Space, indices: impl IntoIterator<Item = Expr<'s>>) -> Expr<'s> {
        let terms = indices.into_iter().zip(&self.indexed.strides).map(|(index, &stride)| index * space.size(stride));
        terms.reduce(|sum, term| sum + term).unwrap_or_else(|| space.size(0))
    }

    /// The offset of indices that are data. If one is out of range, so is the offset.
    pub fn checked_offset<'s>(&self, space: &'s Space, indices: &[Expr<'s>], wraps_negative: bool) -> Expr<'s> {
        let sized = || indices.iter().zip(&self.indexed.dims).map(|(&index, &size)| (index, space.size(size)));
        let wrapped = |(index, size): (Expr<'s>, Expr<'s>)| match wraps_negative {
            true => (index.lt(0).select(index + size, index), size),
            false => (index, size),
        };
        let offset = self.offset(space, sized().map(wrapped).map(|(index, _)| index));
        let is_in_range = sized().map(wrapped).map(|(index, size)| index.ge(0) & index.lt(size)).reduce(|a, b| a & b);
        is_in_range.map_or(offset, |is_in_range| is_in_range.select(offset, space.size(self.reach())))
    }

    /// The element at an offset: zero at a negative one.
    pub fn at<'s>(&self, space: &'s Space, offset: Expr<'s>) -> Expr<'s> {
        space.gather(&self.base, offset, self.reach())
    }
}

/// Appends `y = x`, where along each of `axes` a coordinate of `y` reads the one of `x` that `source` gives for it.
pub fn push_remapping(
    node: &mut Lowering,
    [x, y]: [TensorId; 2],
    axes: &[usize],
    source: impl for<'s> Fn(&'s Space, usize, Expr<'s>) -> Expr<'s>,
) {
    let (x, y) = (node.view(x), node.view(y));
    if axes.is_empty() {
        return node.program.push_copy(&x, &y);
    }
    let (x, space) = (Indexed::new(&x, axes), Space::new(&y.dims));
    let offset = x.offset(&space, axes.iter().map(|&axis| source(&space, axis, space.coordinate(axis))));
    space.store(&y, x.at(&space, offset));
    node.program.push_loop(space);
}

/// A tensor of indices for each of some axes of `x`, as `take` and `scatter` have them.
pub struct Selection<'a> {
    pub x: TensorId,
    pub indices: &'a [TensorId],
    pub axes: &'a [i64],
    pub wraps_negative: bool,
}

impl Selection<'_> {
    /// Checks the indices, and gives the dims of what they select.
    pub fn infer(&self, node: &Shapes) -> Result<Vec<i64>> {
        let mut dims = node.dims(self.x);
        let (tensors, axes) = (self.indices.len(), self.axes.len());
        ensure!(tensors == axes, "there are {tensors} tensors of indices for {axes} axes");
        axes_among(self.axes, dims.len())?.into_iter().for_each(|axis| dims[axis] = 1);
        for &index in self.indices {
            node.expect_indices(index)?;
            let own = node.dims(index);
            let fits = own.len() == dims.len() && own.iter().zip(&dims).all(|(&a, &b)| a == b || a == 1 || b == 1);
            node.require(index, fits, format_args!("has dims {own:?}, which do not broadcast against {dims:?}"))?;
            dims.iter_mut().zip(own).for_each(|(dim, own)| *dim = own.max(*dim));
        }
        check_dims(&dims).at(|| "the selection")?;
        Ok(dims)
    }

    pub fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let dims = &graph[self.x].dims;
        let axes = axes_among(self.axes, dims.len()).unwrap_or_default();
        self.indices
            .iter()
            .zip(axes)
            .map(|(&id, axis)| (id, Domain::indices(dims[axis], self.wraps_negative)))
            .collect()
    }

    /// Random indices and axes for a tensor of these dims, and the dims of what they select.
    pub fn sample(draw: &mut Sampler, dims: &[i64]) -> (Vec<TensorId>, Vec<i64>, Vec<i64>) {
        let (mut axes, mut selected) = (draw.permutation(dims.len()), dims.to_vec());
        axes.truncate(draw.pick(&[1, 1, 2]));
        axes.iter().for_each(|&axis| selected[axis] = 1);
        let room = (8000 / selected.iter().product::<i64>()).max(1);
        selected[axes[0]] = draw.pick(&[1, 3, 16, 70, 300]).min(room);
        let varies_freely = draw.chance(0.5);
        let mut index = || {
            let size = |(axis, &size): (usize, &i64)| match axis == axes[0] || (varies_freely && draw.chance(0.7)) {
                true => size,
                false => 1,
            };
            let dims = Vec::from_iter(selected.iter().enumerate().map(size));
            draw.indices(&dims)
        };
        (axes.iter().map(|_| index()).collect(), axes.iter().map(|&axis| axis as i64).collect(), selected)
    }
}

/// Appends the update of `target [size, inner..]` by `source [outer.., inner..]` at `index [outer..]`.
pub fn push_scatter(
    node: &mut Lowering,
    [index, source, target]: [&View; 3],
    combine: Option<Binary>,
    negative: NegativeIndex,
) {
    let count = [index.volume()];
    let index = reshaped(node, index, &count);
    let source = reshaped(node, source, &[&count, &target.dims[1..]].concat());
    node.program.push(Primitive::Scatter(Scatter { index, source, target: target.clone(), combine, negative }));
}

/// The same elements under other dims, which are copied if strides cannot express that.
pub fn reshaped(node: &mut Lowering, view: &View, dims: &[usize]) -> View {
    view.reshaped(dims).unwrap_or_else(|| {
        let packed = node.program.temporary("packed", view.data_type, &view.dims, &packed_strides(&view.dims));
        node.program.push_copy(view, &packed);
        packed.with_axes(dims.iter().copied().zip(packed_strides(dims)))
    })
}

/// The view with axes of size 1 before and after its own.
pub fn surrounded(view: &View, before: usize, after: usize) -> View {
    view.with_axes(std::iter::repeat_n((1, 0), before).chain(view.axes()).chain(std::iter::repeat_n((1, 0), after)))
}
