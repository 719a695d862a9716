//! Which outputs may take the memory of an input.

use crate::{BufferId, Loop, Op, Primitive, Program, Role, Store};

/// The inputs and outputs of a fused program that may be at one address.
///
/// That is so when a loop is the input's last reader, and is done with each element when it stores over it.
pub fn in_place_pairs(program: &Program) -> Vec<(BufferId, BufferId)> {
    let mut last_reader = vec![None; program.buffers().len()];
    let mut writes = vec![0; program.buffers().len()];
    for (at, kernel) in program.kernels().iter().enumerate() {
        kernel.primitive.writes().iter().for_each(|view| writes[view.buffer.index()] += 1);
        kernel.primitive.reads().iter().for_each(|view| last_reader[view.buffer.index()] = Some(at));
    }
    let mut pairs = Vec::new();
    for (at, kernel) in program.kernels().iter().enumerate() {
        let Primitive::Loop(kernel) = &kernel.primitive else { continue };
        let mut inputs: Vec<_> = kernel.body.loads().map(|view| view.buffer).collect();
        inputs.retain(|&input| program.buffer(input).role == Role::Input && last_reader[input.index()] == Some(at));
        inputs.sort();
        inputs.dedup();
        let is_whole_output = |id: BufferId| program.buffer(id).role == Role::Output && writes[id.index()] == 1;
        for store in kernel.body.stores.iter().filter(|store| is_whole_output(store.view.buffer)) {
            let safe = inputs.iter().filter(|&&input| can_overwrite(kernel, input, store));
            pairs.extend(safe.map(|&input| (input, store.view.buffer)));
        }
    }
    pairs
}

fn can_overwrite(kernel: &Loop, input: BufferId, store: &Store) -> bool {
    let (body, target) = (&kernel.body, &store.view);
    let reads_input = |op: &Op| op.view().is_some_and(|view| view.buffer == input);
    let same_places = body.ops.iter().filter(|op| reads_input(op)).all(|op| {
        matches!(op, Op::Load(view) if (view.offset, &view.strides, view.data_type.bits())
            == (target.offset, &target.strides, target.data_type.bits()))
    });

    // What may be computed after the store: later passes or, for a row's store, any pass on another thread.
    let passes = kernel.passes();
    let later = passes.iter().position(|pass| pass.stores.contains(store)).map_or(0, |own| own + 1);
    let roots = passes[later..].iter().flat_map(|pass| {
        let reduced = pass.reductions.iter().flat_map(|&reduction| body.ops[reduction].operands());
        reduced.chain(pass.stores.iter().map(|store| store.value))
    });
    let needed = body.needs(roots, |value| matches!(body.ops[value], Op::Reduce(..)));
    same_places && !store.across_rows && !body.ops.iter().zip(needed).any(|(op, needed)| needed && reads_input(op))
}
