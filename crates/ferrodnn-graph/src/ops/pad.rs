use ferrodnn_ir::Space;

use super::shared::indexing::push_remapping;
use super::shared::padding::Margins;
use super::shared::typed_like;
use super::{Operation, PadMode};
use crate::lower::Lowering;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// Adds margins around a tensor. This operation is ferrodnn's own.
    pub fn pad(x: TensorId, before: impl Into<Vec<i64>>, after: impl Into<Vec<i64>>) -> Pad {
        /// The input.
        Input x: TensorId = (),
        /// The scalar that fills a `constant` margin; 0 if absent.
        Input value: Option<TensorId> = (),
        /// The result, laid out like `x`.
        Output y: TensorId = (),
        /// The elements that are added at the start of each axis.
        Attribute before: Vec<i64> = (),
        /// Those at its end.
        Attribute after: Vec<i64> = (),
        /// What the margins hold.
        Attribute mode: PadMode = (),
    }

    stored as "ferrodnn.pad"
}

impl Operation for Pad {
    fn prepare(&mut self, graph: &mut Graph) {
        typed_like(graph, &mut self.y, self.x);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        ensure!(self.value.is_none() || self.mode == PadMode::Constant, "only the mode Constant takes a value");
        node.expect_scalar(self.value)?;
        node.output(self.y, &self.margins().applied(&node.dims(self.x), 1)?, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring([self.value])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        if self.mode == PadMode::Constant {
            self.fill_around(node);
            return Ok(());
        }
        let dims = node.view(self.x).dims;
        push_remapping(node, [self.x, self.y], &self.margins().axes(), |space, axis, coordinate| {
            let (at, size, last) = (coordinate - self.before[axis], space.size(dims[axis]), space.size(dims[axis] - 1));
            match self.mode {
                PadMode::Reflect => last - (last - at.abs()).abs(),
                PadMode::Circular => at.lt(0).select(at + size, at.lt(size).select(at, at - size)),
                _ => at.max(0).min(last),
            }
        });
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject_of_any_type(1..=4);
        let (before, after, mode) = Margins::sample(draw, &dims);
        let value = draw.maybe(|draw| draw.scalar(3.0)).filter(|_| mode == PadMode::Constant);
        draw.add(pad(x, before, after).mode(mode).value(value));
    }
}

impl Pad {
    fn margins(&self) -> Margins<'_> {
        Margins { before: &self.before, after: &self.after, mode: self.mode }
    }

    /// The copy is a loop of its own, so that it can join the kernel that computes `x`.
    fn fill_around(&self, node: &mut Lowering) {
        let (x, mut inner, mut margins) = (node.view(self.x), node.view(self.y), Vec::new());
        for (axis, &size) in x.dims.iter().enumerate() {
            let (before, after) = (self.before[axis] as usize, self.after[axis] as usize);
            let sides = [(0, before), (before + size, after)].into_iter().filter(|&(_, count)| count > 0);
            margins.extend(sides.map(|(start, count)| inner.sliced(axis, start, count, 1)));
            inner = inner.sliced(axis, before, size, 1);
        }
        node.program.push_copy(&x, &inner);
        for margin in margins {
            let space = Space::new(&margin.dims);
            space.store(&margin, self.value.map_or_else(|| space.size(0), |value| node.load(&space, value)));
            node.program.push_loop(space);
        }
    }
}
