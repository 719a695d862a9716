//! Batching: makes one kernel of many maps that have the same form, where a device says that this costs less.
//!
//! It looks at runs of maps that write only outputs and small temporaries, which can be reordered without keeping more
//! memory in use. In a run, each map goes as early as what it reads, and what it overwrites, allow.
//! Before that, small maps that no other kernel holds in place are gathered at the start and at the end.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use super::CostModel;
use crate::{Body, BufferId, Kernel, Loop, Op, Primitive, Program, Scalar, View};

/// Fewer maps are not worth a kernel of their own.
const LEAST_MAPS: usize = 4;
const SMALL_ELEMENTS: usize = 4096;
/// A larger map takes longer than its launch, and is better left where its reader finds the result in a cache.
const QUICK_ELEMENTS: usize = 1 << 20;

pub(super) fn batch(program: &mut Program, costs: &dyn CostModel) {
    let overwritten = program.overwritten();
    gather_loose_maps(program, &overwritten, costs);
    let kernels = std::mem::take(&mut program.kernels);
    let runs = kernels.chunk_by(|a, b| as_movable_map(a, program).and(as_movable_map(b, program)).is_some());
    let batched = |run: &[Kernel]| {
        let batched = (run.len() >= LEAST_MAPS).then(|| in_batches(run, program, &overwritten, costs));
        batched.filter(|batched| batched.len() < run.len()).unwrap_or_else(|| run.to_vec())
    };
    program.kernels = runs.flat_map(batched).collect();
}

/// Such as the conversion of each layer's weights, which needs only inputs, or of its bias gradient, which nothing reads.
fn gather_loose_maps(program: &mut Program, overwritten: &HashMap<BufferId, BufferId>, costs: &dyn CostModel) {
    // By buffer, how many kernels read it and how many write it. An input that is overwritten counts as its output.
    let heirs: HashMap<_, _> = overwritten.iter().map(|(&output, &input)| (input, output)).collect();
    let buffers =
        |views: Vec<&View>| BTreeSet::from_iter(views.iter().map(|it| *heirs.get(&it.buffer).unwrap_or(&it.buffer)));
    let [readers, writers] = [Primitive::reads, Primitive::writes].map(|views| {
        let mut counts = vec![0; program.buffers().len()];
        program.kernels.iter().flat_map(|it| buffers(views(&it.primitive))).for_each(|it| counts[it.index()] += 1);
        counts
    });
    let end_of = |kernel: &Kernel| {
        as_movable_map(kernel, program).filter(|map| map.dims.iter().product::<usize>() <= QUICK_ELEMENTS)?;
        let (reads, writes) = (buffers(kernel.primitive.reads()), buffers(kernel.primitive.writes()));
        let is_unread = |it: &BufferId| readers[it.index()] == usize::from(reads.contains(it));
        let is_given = |it: &BufferId| writers[it.index()] == usize::from(writes.contains(it));
        let is_in_place = |it: &BufferId| overwritten.contains_key(it);
        let may_stay = |it: &BufferId| is_given(it) || (!is_in_place(it) && is_small(program, *it));
        if writes.iter().any(|it| writers[it.index()] > 1) {
            None
        } else if reads.iter().all(is_given) && writes.iter().all(|it| is_unread(it) || !is_in_place(it)) {
            Some(Ordering::Less)
        } else {
            (writes.iter().all(is_unread) && reads.iter().all(may_stay)).then_some(Ordering::Greater)
        }
    };
    let ends = Vec::from_iter(program.kernels.iter().map(end_of));
    let is_worth_it = [Ordering::Less, Ordering::Greater].map(|end| {
        let members = program.kernels.iter().zip(&ends).filter(|(_, own)| **own == Some(end)).map(|(it, _)| it.clone());
        let members = Vec::from_iter(members);
        in_batches(&members, program, overwritten, costs).len() < members.len()
    });
    let mut ends = ends.into_iter().map(|end| end.filter(|end| is_worth_it[usize::from(end.is_gt())]));
    let mut placed =
        Vec::from_iter(program.kernels.drain(..).map(|it| (ends.next().flatten().unwrap_or(Ordering::Equal), it)));
    placed.sort_by_key(|(end, _)| *end);
    program.kernels.extend(placed.into_iter().map(|(_, kernel)| kernel));
}

/// Whether it takes little or nothing of the workspace.
fn is_small(program: &Program, buffer: BufferId) -> bool {
    program.buffer(buffer).role.is_external() || program.buffer(buffer).len <= SMALL_ELEMENTS
}

fn as_movable_map<'a>(kernel: &'a Kernel, program: &Program) -> Option<&'a Loop> {
    let Primitive::Loop(map) = &kernel.primitive else { return None };
    let mut written = map.body.stores.iter().map(|store| store.view.buffer);
    let is_plain = map.body.ops.iter().all(|op| !matches!(op, Op::Gather { .. } | Op::LoadBlock(..)));
    (is_plain && !map.reduces() && written.all(|it| is_small(program, it))).then_some(map)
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
