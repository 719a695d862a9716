use ferrodnn_ir::packed_strides;

use super::Operation;
use super::shared::typed_like;
use crate::lower::{Lowering, sizes};
use crate::schema::Presence::Optional;
use crate::shape::{Shapes, Strides};
use crate::validate::check_dims;
use crate::widening::Promotion;
use crate::{Context, Graph, Result, Sampler, TensorId, ensure, strides};

operation! {
    /// Slices, then permutes, then reshapes. A step whose lists are empty is left out.
    ///
    /// This operation is ferrodnn's own. Into a virtual tensor it copies nothing, wherever strides can express the result.
    pub fn view(x: TensorId) -> View {
        /// The input.
        Input x: TensorId = (),
        /// The result; row-major if it is an output without strides.
        Output y: TensorId = (),
        /// The first index that is kept on each axis.
        Attribute start: Vec<i64> = ().presence(Optional),
        /// The index on each axis before which the slice ends.
        Attribute stop: Vec<i64> = ().presence(Optional),
        /// The positive step on each axis.
        Attribute step: Vec<i64> = ().presence(Optional),
        /// For each axis of the permuted tensor, the axis that it was.
        Attribute permutation: Vec<i64> = ().presence(Optional),
        /// New dims for the same elements in row-major order. One may be −1, for as many as are left.
        Attribute shape: Vec<i64> = ().presence(Optional),
    }

    stored as "ferrodnn.view"
}

impl Operation for View {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let sliced: Vec<_> = self.slices(&node.dims(self.x))?.into_iter().map(|[_, count, _]| count).collect();
        let order = self.order(sliced.len())?;
        let mut dims: Vec<_> = order.iter().map(|&axis| sliced[axis]).collect();
        let mut layout = Strides::Packed;
        if self.shape.is_empty() && node.tensor(self.y).is_virtual {
            // The elements stay where they are, and the results of later nodes should be laid out like them.
            let strides: Vec<_> = order.iter().map(|&axis| node.tensor(self.x).strides[axis]).collect();
            layout = Strides::Order(strides::order_of(&strides));
        } else if !self.shape.is_empty() {
            let (mut shape, volume) = (self.shape.clone(), dims.iter().product::<i64>());
            let open = shape.iter().position(|&size| size == -1).inspect(|&open| shape[open] = 1);
            check_dims(&shape).at(|| "shape")?;
            open.into_iter().for_each(|open| shape[open] = volume / shape.iter().product::<i64>());
            let keeps_volume = shape.iter().product::<i64>() == volume;
            ensure!(keeps_volume, "shape is {:?}, which cannot hold the elements of {dims:?}", self.shape);
            dims = shape;
        }
        node.output(self.y, &dims, layout)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let mut view = node.view(self.x);
        for (axis, [start, count, step]) in self.slices(&node.graph[self.x].dims)?.into_iter().enumerate() {
            view = view.sliced(axis, start as usize, count as usize, step as usize);
        }
        let (view, y) = (view.permuted(&self.order(view.dims.len())?), node.view(self.y));
        if let Some(reshaped) = view.reshaped(&sizes(&node.graph[self.y].dims)) {
            node.assign(self.y, reshaped);
        } else if let Some(target) = y.reshaped(&view.dims) {
            node.program.push_copy(&view, &target);
        } else {
            let packed = node.program.temporary("packed", view.data_type, &view.dims, &packed_strides(&view.dims));
            node.program.push_copy(&view, &packed);
            node.assign(self.y, packed.with_axes(y.dims.iter().copied().zip(packed_strides(&y.dims))));
        }
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(1..=5);
        let mut op = view(x);
        if draw.chance(0.4) {
            op.start = dims.iter().map(|&size| draw.between(0..=size / 3)).collect();
            op.stop = dims.iter().map(|&size| size - draw.between(0..=size / 4)).collect();
            op.step = dims.iter().map(|_| draw.pick(&[1, 1, 2])).collect();
        }
        if draw.chance(0.5) {
            op.permutation = draw.permutation(dims.len()).into_iter().map(|axis| axis as i64).collect();
        }
        if draw.chance(0.6) {
            let mut rest = op.slices(&dims).expect("the slices fit").iter().map(|[_, count, _]| count).product();
            for _ in 0..draw.between(0..=3) {
                op.shape.push(draw.divisor_of(rest));
                rest /= op.shape[op.shape.len() - 1];
            }
            op.shape.push(rest);
        }
        draw.add(op);
    }
}

impl View {
    /// The start, the count and the step on each axis.
    fn slices(&self, dims: &[i64]) -> Result<Vec<[i64; 3]>> {
        for (name, list) in [("start", &self.start), ("stop", &self.stop), ("step", &self.step)] {
            ensure!(list.is_empty() || list.len() == dims.len(), "{name} is {list:?}, but x has dims {dims:?}");
        }
        let slice = |(axis, &size): (usize, &i64)| {
            let entry = |list: &[i64], default| list.get(axis).copied().unwrap_or(default);
            let (start, stop, step) = (entry(&self.start, 0), entry(&self.stop, size), entry(&self.step, 1));
            let fits = 0 <= start && start < stop && stop <= size && step > 0;
            ensure!(fits, "{start}:{stop}:{step} is no slice of the {size} elements on axis {axis}");
            Ok([start, (stop - start - 1) / step + 1, step])
        };
        dims.iter().enumerate().map(slice).collect()
    }

    fn order(&self, rank: usize) -> Result<Vec<usize>> {
        if self.permutation.is_empty() {
            return Ok(strides::packed(rank));
        }
        let is_whole = self.permutation.len() == rank && (0..rank as i64).all(|axis| self.permutation.contains(&axis));
        ensure!(is_whole, "permutation is {:?}, but must hold each of the {rank} axes once", self.permutation);
        Ok(sizes(&self.permutation))
    }
}
