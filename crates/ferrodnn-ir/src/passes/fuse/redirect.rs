//! Has pooling and attention, which take no epilogue, write where a copy would have put their results: into a
//! concatenation, say.

use super::align::Alignment;
use super::{Fuser, joined};
use crate::{Kernel, Op, Placement, Primitive, Sequence, View};

/// The axis of a sequence along which attention stores whole vectors.
const COLUMN: usize = 3;

impl Fuser<'_> {
    /// Does so if the kernel at `at` is such a copy, nothing else reads its source, and the result costs no more.
    pub(super) fn redirect_past_copy(&mut self, at: usize) -> Option<()> {
        let (Primitive::Loop(copy), copy_cost) = self.get(at)? else { return None };
        let source = copy.body.loads().next()?.buffer;
        let writers = &self.writers[source.0];
        let earlier = *writers.first().filter(|_| writers.len() == 1 && !self.is_wanted(source, &[at]))?;
        let (producer, producer_cost) = self.get(earlier)?;
        let written = movable_results(producer).into_iter().find(|view| view.buffer == source)?;

        let mut body = copy.body.clone();
        body.drop_rounding_of_loads();
        body.drop_rounding_of_stores();
        let ([Op::Load(loaded)], [_]) = (&body.ops[..], &body.stores[..]) else { return None };
        let Alignment { dims, sides: [own, other] } = Alignment::new(written, loaded)?;
        let mut target = own.reclaim(&other.share(&body, &dims)?)?.stores.pop()?.view;
        // Planners tell a layout by its strides, even those of axes that take no step.
        for axis in (0..target.dims.len()).filter(|&axis| written.dims[axis] == 1) {
            target.strides[axis] = written.strides[axis];
        }
        // No cost model knows what attention pays for scattered columns.
        let scatters = matches!(producer, Primitive::Attention(_)) && target.strides[COLUMN] > written.strides[COLUMN];
        if copy.reduces() || target.data_type != written.data_type || scatters {
            return None;
        }

        let mut primitive = producer.clone();
        *primitive.views_mut().into_iter().find(|view| view.buffer == source)? = target;
        let cost = self.costs.cost(&primitive).filter(|&cost| cost <= producer_cost + copy_cost)?;
        let nodes = joined(self.remove(earlier), &self.remove(at));
        self.place(earlier, Kernel { primitive, nodes }, cost);
        Some(())
    }
}

/// The results that lie wherever their views say.
fn movable_results(primitive: &Primitive) -> Vec<&View> {
    match primitive {
        Primitive::Window(window) => vec![&window.output],
        Primitive::Attention(attention) => {
            let is_dense = |sequence: &&Sequence| sequence.placement == Placement::Dense;
            attention.sequences().1.into_iter().filter(is_dense).map(|sequence| &sequence.view).collect()
        }
        _ => Vec::new(),
    }
}
