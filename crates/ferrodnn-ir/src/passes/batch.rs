//! Batching: makes one kernel of many maps that have the same form, where a device says that this costs less.
//!
//! It looks at runs of maps that write only outputs and small temporaries, which can be reordered without keeping more
//! memory in use. In a run, each map goes as early as what it reads, and what it overwrites, allow.

use std::collections::HashMap;

use super::CostModel;
use crate::{Body, BufferId, Kernel, Loop, Op, Primitive, Program, Scalar};

/// Fewer maps are not worth a kernel of their own.
const LEAST_MAPS: usize = 4;
const SMALL_ELEMENTS: usize = 4096;

pub(super) fn batch(program: &mut Program, costs: &dyn CostModel) {
    let kernels = std::mem::take(&mut program.kernels);
    let overwritten = program.in_place.iter().map(|(input, output)| (output.buffer, *input)).collect();
    let runs = kernels.chunk_by(|a, b| as_movable_map(a, program).and(as_movable_map(b, program)).is_some());
    let batched = |run: &[Kernel]| {
        let batched = (run.len() >= LEAST_MAPS).then(|| in_batches(run, program, &overwritten, costs));
        batched.filter(|batched| batched.len() < run.len()).unwrap_or_else(|| run.to_vec())
    };
    program.kernels = runs.flat_map(batched).collect();
}

fn as_movable_map<'a>(kernel: &'a Kernel, program: &Program) -> Option<&'a Loop> {
    let Primitive::Loop(map) = &kernel.primitive else { return None };
    let mut written = map.body.stores.iter().map(|store| program.buffer(store.view.buffer));
    let is_plain = map.body.ops.iter().all(|op| !matches!(op, Op::Gather { .. } | Op::LoadBlock(..)));
    (is_plain && !map.reduces() && written.all(|it| it.role.is_external() || it.len <= SMALL_ELEMENTS)).then_some(map)
}

/// `overwritten` gives, for an output that is run in place, the input.
fn in_batches(
    run: &[Kernel],
    program: &Program,
    overwritten: &HashMap<BufferId, BufferId>,
    costs: &dyn CostModel,
) -> Vec<Kernel> {
    // By buffer, the first level that comes after its writers so far, and after its readers.
    let (mut written, mut read): (HashMap<BufferId, usize>, HashMap<BufferId, usize>) = Default::default();
    let mut levels: Vec<Vec<(Body, Vec<&Kernel>)>> = Vec::new();
    for (kernel, map) in run.iter().filter_map(|kernel| Some((kernel, as_movable_map(kernel, program)?))) {
        let (reads, writes) = (kernel.primitive.reads(), kernel.primitive.writes());
        let after_writers = reads.iter().filter_map(|view| written.get(&view.buffer));
        let after_readers = writes.iter().filter_map(|view| read.get(overwritten.get(&view.buffer)?));
        let level = after_writers.chain(after_readers).copied().max().unwrap_or(0);
        for (views, users) in [(reads, &mut read), (writes, &mut written)] {
            views.iter().for_each(|view| {
                _ = users.entry(view.buffer).and_modify(|own| *own = (level + 1).max(*own)).or_insert(level + 1)
            });
        }
        levels.resize_with(levels.len().max(level + 1), Vec::new);
        let form = form_of(map);
        match levels[level].iter_mut().find(|(known, _)| *known == form) {
            Some((_, members)) => members.push(kernel),
            None => levels[level].push((form, vec![kernel])),
        }
    }
    let kernels_of = |(_, members): (Body, Vec<&Kernel>)| {
        let maps =
            Primitive::Maps(members.iter().filter_map(|kernel| as_movable_map(kernel, program)).cloned().collect());
        let apart = || members.iter().filter_map(|kernel| costs.cost(&kernel.primitive)).sum::<f64>();
        match members.len() >= LEAST_MAPS && costs.cost(&maps).is_some_and(|together| together < apart()) {
            true => vec![Kernel { primitive: maps, nodes: members.iter().flat_map(|it| it.nodes.clone()).collect() }],
            false => members.into_iter().cloned().collect(),
        }
    };
    levels.into_iter().flatten().flat_map(kernels_of).collect()
}

/// Its operations, without its tensors, sizes and literals.
fn form_of(map: &Loop) -> Body {
    let mut body = map.body.clone();
    for view in body.views_mut() {
        (view.buffer, view.offset, view.dims, view.strides) = Default::default();
    }
    for op in &mut body.ops {
        match op {
            Op::Constant(_, literal) => *literal = Scalar::Int(0),
            Op::Index(weights) => weights.clear(),
            _ => {}
        }
    }
    body
}
