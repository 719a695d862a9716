use ferrodnn_ir::{Binary, NegativeIndex, Space, View, packed_strides};

use super::Operation;
use super::shared::indexing::{Indexed, Selection, push_scatter};
use super::shared::typed_like;
use crate::lower::Lowering;
use crate::schema::Mode;
use crate::shape::{Shapes, Strides, axes_among};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId};

mode! {
    /// What an update does to the element that it meets.
    pub enum ScatterMode, default Replace {
        /// Takes its place. Of several, the last in row-major order stays.
        Replace = "replace",
        /// Is added to it.
        Add = "add",
        /// Multiplies it.
        Mul = "mul",
        /// Leaves the lesser, or NaN if either is.
        Min = "min",
        /// Leaves the greater, or NaN if either is.
        Max = "max",
    }
}

operation! {
    /// A copy of `x` in which the elements that `take` would pick are updated.
    ///
    /// Sums have the same bits on every run. Narrow floats are summed in `float`, and integers wrap around. An index out of
    /// range fails the execution. This operation is ferrodnn's own.
    pub fn scatter(x: TensorId, updates: TensorId, indices: impl Into<Vec<TensorId>>, axes: impl Into<Vec<i64>>)
        -> Scatter
    {
        /// The tensor before the updates.
        Input x: TensorId = (),
        /// The values, which broadcast to the dims that `take` would give.
        Input updates: TensorId = (),
        /// For each of the axes, integers of 32 or 64 bits with the rank of `x`.
        Input indices: Vec<TensorId> = (),
        /// The result, laid out as `x`.
        Output y: TensorId = (),
        /// The axes of `x` that are indexed.
        Attribute axes: Vec<i64> = (),
        /// What an update does.
        Attribute mode: ScatterMode = (),
        /// Whether a negative index counts from the end.
        Attribute wraps_negative: bool = (),
    }

    stored as "ferrodnn.scatter"
}

impl Operation for Scatter {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.expect_broadcast(self.updates, &self.selection().infer(node)?)?;
        node.output(self.y, &node.dims(self.x), Strides::Of(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring(self.indices.iter().copied().map(Some))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let y = node.view(self.y);
        let axes = axes_among(&self.axes, y.dims.len())?;
        let only_moves = self.mode == ScatterMode::Replace && y.data_type.bits() >= 8;
        node.fill_as(&y, if only_moves { y.data_type } else { y.data_type.widened() }, |node, target| {
            node.program.push_copy(&node.view(self.x), target);
            self.update(node, target, &axes);
        });
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let mode = draw.pick(ScatterMode::ALL);
        let mode = if draw.chance(0.4) { draw.pick(&[ScatterMode::Replace, ScatterMode::Add]) } else { mode };
        let (x, dims) = draw.subject_of_any_type(1..=4);
        let (indices, axes, mut selected) = Selection::sample(draw, &dims);
        selected.iter_mut().filter(|_| draw.chance(0.1)).for_each(|size| *size = 1);
        let (updates, wraps_negative) = (draw.input_like(&selected, x), draw.chance(0.5));
        // A sum of narrow floats may round either way, and their steps are too coarse to compare then.
        let mode = if draw.graph[x].data_type == Some(DataType::Fp8E4M3) { ScatterMode::Replace } else { mode };
        draw.add(scatter(x, updates, indices, axes).mode(mode).wraps_negative(wraps_negative));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let factors = (self.mode == ScatterMode::Mul).then_some((self.updates, Domain::Between(0.95, 1.05)));
        self.selection().domains(graph).into_iter().chain(factors).collect()
    }
}

impl Scatter {
    fn selection(&self) -> Selection<'_> {
        Selection { x: self.x, indices: &self.indices, axes: &self.axes, wraps_negative: self.wraps_negative }
    }

    fn update(&self, node: &mut Lowering, target: &View, axes: &[usize]) {
        let indices = Vec::from_iter(self.indices.iter().map(|&id| node.view(id)));
        let size_of_indices = |axis: usize| indices.iter().map(|index| index.dims[axis]).max().unwrap_or(1);
        // One update is a slice along the inner axes, on which no index changes.
        let (outer, inner): (Vec<_>, Vec<_>) =
            (0..target.dims.len()).partition(|axis| axes.contains(axis) || size_of_indices(*axis) > 1);
        let placing =
            Vec::from_iter(outer.iter().copied().filter(|axis| !axes.contains(axis) && target.dims[*axis] > 1));
        let counts = Vec::from_iter((0..target.dims.len()).map(size_of_indices));

        let (index, slices, negative) = if let ([index], []) = (&indices[..], &placing[..]) {
            let negative = if self.wraps_negative { NegativeIndex::Wraps } else { NegativeIndex::Fails };
            (index.clone(), (target.dims[axes[0]], target.strides[axes[0]]), negative)
        } else {
            let (places, space) = (Indexed::new(target, &[axes, &placing].concat()), Space::new(&counts));
            let coordinates = placing.iter().map(|&axis| space.coordinate(axis));
            let indices = Vec::from_iter(indices.iter().map(|index| space.load(index)).chain(coordinates));
            let offsets = node.program.temporary("offsets", DataType::Int64, &counts, &packed_strides(&counts));
            space.store(&offsets, places.checked_offset(&space, &indices, self.wraps_negative));
            node.program.push_loop(space);
            (offsets, (places.reach(), 1), NegativeIndex::Fails)
        };

        let mut selected = counts;
        inner.iter().for_each(|&axis| selected[axis] = target.dims[axis]);
        let updates = node.converted(&node.view(self.updates), target.data_type).broadcast(&selected);
        let target = target.with_axes([slices].into_iter().chain(target.permuted(&inner).axes()));
        let combine = match self.mode {
            ScatterMode::Replace => None,
            ScatterMode::Add => Some(Binary::Add),
            ScatterMode::Mul => Some(Binary::Mul),
            ScatterMode::Min => Some(Binary::Min),
            ScatterMode::Max => Some(Binary::Max),
        };
        let (index, source) = (index.permuted(&outer), updates.permuted(&[outer, inner].concat()));
        push_scatter(node, [&index, &source, &target], combine, negative);
    }
}
