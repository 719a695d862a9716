use ferrodnn_ir::{Expr, Space, View};

use super::shared::indexing::Indexed;
use super::shared::padding::Margins;
use super::{Operation, PadMode};
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::{Result, Sampler, TensorId};

operation! {
    /// The gradient of `pad`: each element gets the sum over its copies. This operation is ferrodnn's own.
    pub fn pad_backward(dy: TensorId, before: impl Into<Vec<i64>>, after: impl Into<Vec<i64>>, mode: PadMode)
        -> PadBackward
    {
        /// The gradient of the padded tensor.
        Input dy: TensorId = (),
        /// The gradient of the input, laid out like `dy`.
        Output dx: TensorId = (),
        /// The elements that were added at the start of each axis.
        Attribute before: Vec<i64> = (),
        /// Those at its end.
        Attribute after: Vec<i64> = (),
        /// What the margins held.
        Attribute mode: PadMode = (),
    }

    stored as "ferrodnn.pad_backward"
}

impl Operation for PadBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.output(self.dx, &self.margins().applied(&node.dims(self.dy), -1)?, Strides::Like(self.dy))
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (mut gradient, dx) = (node.view(self.dy), node.view(self.dx));
        for axis in self.margins().axes() {
            let inner = gradient.sliced(axis, self.before[axis] as usize, dx.dims[axis], 1);
            gradient = if self.mode == PadMode::Constant { inner } else { self.fold(node, &gradient, &inner, axis) };
        }
        node.program.push_copy(&gradient, &dx);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (_, dims) = draw.fresh_subject(1..=4);
        let (before, after, mode) = Margins::sample(draw, &dims);
        let padded = Margins { before: &before, after: &after, mode }.applied(&dims, 1).expect("the margins fit");
        let dy = draw.input(&padded);
        draw.add(pad_backward(dy, before, after, mode));
    }
}

impl PadBackward {
    fn margins(&self) -> Margins<'_> {
        Margins { before: &self.before, after: &self.after, mode: self.mode }
    }

    /// The `inner` part of a gradient, with the margins of one axis added to the elements that they are copies of.
    fn fold(&self, node: &mut Lowering, whole: &View, inner: &View, axis: usize) -> View {
        let (size, before, after) = (inner.dims[axis], self.before[axis] as usize, self.after[axis] as usize);
        let (data_type, space) = (node.program.precision([whole]).data_type(), Space::new(&inner.dims));
        let (at, mut sum) = (space.coordinate(axis), space.load(inner));
        for (is_first, start, count) in [(true, 0, before), (false, before + size, after)] {
            if count == 0 {
                continue;
            }
            let margin = whole.sliced(axis, start, count, 1);
            // The element's place in the margin, which may lie outside it.
            let place = match (self.mode, is_first) {
                (PadMode::Reflect, true) => space.size(count) - at,
                (PadMode::Reflect, false) => space.size(size) - 2 - at,
                (PadMode::Circular, true) => at + space.size(count) - space.size(size),
                (PadMode::Circular, false) => at,
                _ => {
                    let edge = space.size(if is_first { 0 } else { size - 1 });
                    sum = sum + at.eq(edge).select(space.load(&total(node, &margin, axis)), 0.0);
                    continue;
                }
            };
            sum = sum + element_or_zero(&space, &margin, axis, place);
        }
        let folded = node.temporary_like("folded", data_type, &inner.dims, whole);
        space.store(&folded, sum);
        node.program.push_loop(space);
        folded
    }
}

fn element_or_zero<'s>(space: &'s Space, view: &View, axis: usize, place: Expr<'s>) -> Expr<'s> {
    let (indexed, is_inside) = (Indexed::new(view, &[axis]), place.ge(0) & place.lt(space.size(view.dims[axis])));
    indexed.at(space, is_inside.select(indexed.offset(space, [place]), -1))
}

/// The sums along an axis.
fn total(node: &mut Lowering, view: &View, axis: usize) -> View {
    let (data_type, space) = (node.program.precision([view]).data_type(), Space::reducing(&view.dims, [axis]));
    let total = node.temporary_like("margin", data_type, &view.sliced(axis, 0, 1, 1).dims, view);
    space.store(&total, space.load(view).sum());
    node.program.push_loop(space);
    total
}
