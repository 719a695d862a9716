//! Makes it safe for an output to take the memory of an input, where the caller has said that it will.

use std::collections::HashMap;

use crate::{BufferId, Op, Primitive, Program, View, in_place_pairs};

impl Program {
    /// Promises that the caller passes an output at the address of an input, which has the same layout.
    pub fn run_in_place(&mut self, input: BufferId, output: View) {
        self.in_place.push((input, output));
    }

    /// By output, the input whose memory it takes.
    pub(crate) fn overwritten(&self) -> HashMap<BufferId, BufferId> {
        self.in_place.iter().map(|(input, output)| (output.buffer, *input)).collect()
    }
}

pub(crate) fn protect(program: &mut Program) {
    let pairs = std::mem::take(&mut program.in_place);
    let overwritable = in_place_pairs(program);
    let [readers, writers] = [Primitive::reads, Primitive::writes].map(|views| {
        let mut users = vec![Vec::new(); program.buffers().len()];
        for (at, kernel) in program.kernels().iter().enumerate() {
            views(&kernel.primitive).iter().for_each(|view| users[view.buffer.index()].push(at));
        }
        users
    });
    let mut is_needless = vec![false; program.kernels().len()];
    for (input, output) in &pairs {
        let (readers, writers) = (&readers[input.index()], &writers[output.buffer.index()]);
        let copies = copies_onto_itself(&program.kernels()[writers[0]].primitive, *input);
        let first_change = writers.get(usize::from(copies));
        if readers.iter().all(|reader| first_change.is_none_or(|writer| reader < writer)) {
            is_needless[writers[0]] |= copies;
        } else if copies || !overwritable.contains(&(*input, output.buffer)) {
            write_last(program, output);
        }
    }
    let mut is_needless = is_needless.into_iter();
    program.kernels.retain(|_| is_needless.next() != Some(true));
    program.in_place = pairs;
}

fn copies_onto_itself(primitive: &Primitive, input: BufferId) -> bool {
    let Primitive::Loop(kernel) = primitive else { return false };
    let (stores, ops) = (&kernel.body.stores[..], &kernel.body.ops[..]);
    matches!((stores, ops), ([store], [Op::Load(from)]) if *from == View { buffer: input, ..store.view.clone() })
}

/// Has the output computed in a temporary, and copied once all else is done.
fn write_last(program: &mut Program, output: &View) {
    let name = program.buffer(output.buffer).name.clone();
    let temporary = program.temporary(&name, output.data_type, &output.dims, &output.strides);
    for view in program.kernels.iter_mut().flat_map(|kernel| kernel.primitive.views_mut()) {
        if view.buffer == output.buffer {
            view.buffer = temporary.buffer;
        }
    }
    program.begin_node(&name, output.data_type);
    program.push_copy(&temporary, output);
}
