//! Cuts the map that reads a concatenation into one for each part, so that the concatenation is never stored.
//!
//! This makes one kernel of a rotary embedding that is written `x · cos + concat(−x₂, x₁) · sin`.

use super::{Fuser, MOST_PARTS, joined, merge};
use crate::{BufferId, Kernel, Loop, Op, Primitive, Role, View};

impl Fuser<'_> {
    /// Does so if a few maps fill the buffer, one map reads it, and the result costs no more.
    pub(super) fn distribute_over_parts(&mut self, buffer: BufferId) -> Option<()> {
        let parts = self.writers[buffer.0].len();
        if !(2..=MOST_PARTS).contains(&parts) || !self.writers[buffer.0].iter().all(|&at| self.map(at).is_some()) {
            return None;
        }
        let at = self.grow_reader(buffer)?;
        let mut writers = Vec::new();
        for writer in self.writers[buffer.0].clone() {
            let writer = self.merge_with_all(writer, merge::inlining);
            let [store] = &self.map(writer)?.body.stores[..] else { return None };
            writers.push((store.view.clone(), writer));
        }
        writers.sort_by_key(|(part, _)| part.offset);

        let pieces = cut(self.map(at)?, buffer, &Vec::from_iter(writers.iter().map(|(part, _)| part)))?;
        // Each new kernel, with its cost and the places of the writers that it takes in.
        let (mut merged, mut before) = (Vec::<(Primitive, f64, Vec<usize>)>::new(), self.get(at)?.1);
        for (piece, &(_, writer)) in pieces.into_iter().zip(&writers) {
            let (first, first_cost) = self.get(writer)?;
            let primitive = merge::inlining(first, &Primitive::Loop(piece), &|other| other != buffer)?;
            let cost = self.cost(&primitive)?;
            before += first_cost;
            // Pieces that read the same elements, as the halves of a rotation do, are cheaper together.
            if let Some((last, last_cost, taken)) = merged.last_mut()
                && let Some(both) = merge::merge(last, &primitive, &|_| true)
                && let Some(both_cost) = self.cost(&both).filter(|&both_cost| both_cost <= *last_cost + cost)
            {
                (*last, *last_cost) = (both, both_cost);
                taken.push(writer);
            } else {
                merged.push((primitive, cost, vec![writer]));
            }
        }
        let after: f64 = merged.iter().map(|(_, cost, _)| cost).sum();
        if after > before || self.kernels.get(at + 1..at + merged.len())?.iter().any(Option::is_some) {
            return None;
        }
        let own_nodes = self.remove(at);
        for (place, (primitive, cost, taken)) in (at..).zip(merged) {
            let nodes = taken.into_iter().fold(Vec::new(), |nodes, writer| joined(nodes, &self.remove(writer)));
            let nodes = joined(nodes, &own_nodes);
            self.place(place, Kernel { primitive, nodes }, cost);
        }
        Some(())
    }

    /// Merges a buffer's only reader with the maps before and after it, which could not join its pieces, and gives its place.
    fn grow_reader(&mut self, buffer: BufferId) -> Option<usize> {
        let mut at = self.merge_with_all(self.only_reader(buffer)?, merge::inlining);
        while let [store] = &self.map(at)?.body.stores[..]
            && let Some(next) = self.only_reader(store.view.buffer)
        {
            let merged = self.merge_with_all(next, merge::inlining);
            if self.only_reader(buffer) != Some(merged) {
                break;
            }
            at = merged;
        }
        self.only_reader(buffer)
    }

    /// The place of the map that alone reads a temporary.
    fn only_reader(&self, buffer: BufferId) -> Option<usize> {
        let readers = &self.readers[buffer.0];
        let is_private = readers.len() == 1 && self.program.buffer(buffer).role == Role::Temporary;
        readers.first().copied().filter(|&at| is_private && self.map(at).is_some())
    }

    fn map(&self, at: usize) -> Option<&Loop> {
        if let (Primitive::Loop(kernel), _) = self.get(at)? {
            Some(kernel).filter(|kernel| !kernel.reduces())
        } else {
            None
        }
    }
}

/// The map in slices that load as many elements as these parts of a buffer have, from where they start.
fn cut(map: &Loop, buffer: BufferId, parts: &[&View]) -> Option<Vec<Loop>> {
    let whole = map.body.loads().find(|view| view.buffer == buffer)?;
    let along = |axis: usize| {
        let can_shift = |op: &Op| match op {
            Op::Index(weights) => weights[axis] == 0,
            Op::LoadBlock(..) => false,
            _ => true,
        };
        let (size, stride) = (whole.dims[axis], whole.strides[axis]);
        if stride == 0 || !map.body.ops.iter().all(can_shift) {
            return None;
        }
        let (mut start, mut pieces) = (0, Vec::new());
        for part in parts {
            let count = part.distinct() / (whole.distinct() / size);
            if part.offset != whole.offset + start * stride || !(1..=size - start).contains(&count) {
                return None;
            }
            let mut piece = map.clone();
            piece.dims[axis] = count;
            piece.body.views_mut().for_each(|view| *view = view.sliced(axis, start, count, 1));
            pieces.push(piece);
            start += count;
        }
        (start == size).then_some(pieces)
    };
    (0..map.dims.len()).find_map(along)
}
