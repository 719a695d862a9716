//! Fusion: one general pass that merges kernels which meet on a tensor.
//!
//! Kernels are taken in order. Each is merged with the kernels that produce its inputs, and with a loop that reads the
//! same tensor, for as long as that is possible. [`align`] finds the space that two kernels share, [`merge`] joins their
//! code in it, and the device has the last word on each result.

mod align;
mod merge;

use std::collections::BTreeSet;

use crate::{Body, BufferId, Kernel, Primitive, Program, Role};

/// The most operations in a fused body. It bounds the cost of a merge, so that fusion takes linear time.
const MOST_OPS: usize = 160;
/// The most loads and stores in a fused body: past that, hardware prefetchers lose track of the streams.
const MOST_ACCESSES: usize = 24;

/// A program that computes the same outputs with fewer kernels. A merge is made only if the device `accepts` its result.
///
/// Kernels and stores that no output depends on are dropped, and every loop is [simplified](crate::Loop::simplified).
pub fn fuse(program: &Program, accepts: impl Fn(&Primitive) -> bool) -> Program {
    let mut fuser = Fuser::new(program);
    for mut at in 0..fuser.kernels.len() {
        while let Some(merged) = fuser.merge_with_any(at, &accepts) {
            at = merged;
        }
    }
    let mut kernels: Vec<Kernel> = fuser.kernels.into_iter().flatten().collect();
    kernels.iter_mut().for_each(|kernel| simplify(&mut kernel.primitive));
    program.with_kernels(kernels)
}

/// Drops what only a further merge would have needed.
fn simplify(primitive: &mut Primitive) {
    let body = match primitive {
        Primitive::Loop(kernel) => {
            *kernel = kernel.simplified();
            &mut kernel.body
        }
        Primitive::Contraction(contraction) => {
            let operands = contraction.pairs.iter_mut().flat_map(|pair| [&mut pair.a, &mut pair.b]);
            operands.filter_map(|operand| operand.prologue.as_mut()).for_each(Body::drop_rounding_of_loads);
            &mut contraction.epilogue
        }
        _ => return,
    };
    body.drop_rounding_of_loads();
    body.drop_rounding_of_stores();
}

struct Fuser<'a> {
    program: &'a Program,
    /// In running order. A merge empties one place.
    kernels: Vec<Option<Kernel>>,
    /// By buffer, the place of the kernel that writes it.
    writer: Vec<Option<usize>>,
    /// By buffer, the places of the kernels that read it.
    readers: Vec<BTreeSet<usize>>,
}

impl<'a> Fuser<'a> {
    /// Takes in the kernels that an output depends on.
    fn new(program: &'a Program) -> Self {
        let (kernels, buffers) = (program.kernels().len(), program.buffers().len());
        let mut fuser = Self {
            program,
            kernels: vec![None; kernels],
            writer: vec![None; buffers],
            readers: vec![BTreeSet::new(); buffers],
        };
        for (at, kernel) in program.kernels().iter().enumerate().rev() {
            let mut kernel = kernel.clone();
            if let Primitive::Loop(kernel) = &mut kernel.primitive {
                kernel.body.stores.retain(|store| fuser.is_wanted(store.view.buffer, &[]));
                kernel.body.prune();
            }
            let is_opaque = matches!(kernel.primitive, Primitive::Opaque(_));
            if is_opaque || kernel.primitive.writes().iter().any(|view| fuser.is_wanted(view.buffer, &[])) {
                fuser.place(at, kernel);
            }
        }
        fuser
    }

    /// Whether the caller, or a kernel other than those at `ignored`, reads a buffer.
    fn is_wanted(&self, buffer: BufferId, ignored: &[usize]) -> bool {
        self.program.buffer(buffer).role == Role::Output
            || self.readers[buffer.0].iter().any(|at| !ignored.contains(at))
    }

    fn place(&mut self, at: usize, kernel: Kernel) {
        kernel.primitive.writes().iter().for_each(|view| self.writer[view.buffer.0] = Some(at));
        self.readers_of_inputs(&kernel, |readers| readers.insert(at));
        self.kernels[at] = Some(kernel);
    }

    fn remove(&mut self, at: usize) -> Option<Kernel> {
        let kernel = self.kernels[at].take()?;
        kernel.primitive.writes().iter().for_each(|view| self.writer[view.buffer.0] = None);
        self.readers_of_inputs(&kernel, |readers| readers.remove(&at));
        Some(kernel)
    }

    fn readers_of_inputs(&mut self, kernel: &Kernel, mut change: impl FnMut(&mut BTreeSet<usize>) -> bool) {
        for view in kernel.primitive.reads() {
            change(&mut self.readers[view.buffer.0]);
        }
    }

    /// Merges the kernel at `at` with an earlier one, and says where the result is.
    fn merge_with_any(&mut self, at: usize, accepts: &impl Fn(&Primitive) -> bool) -> Option<usize> {
        let second = &self.kernels[at].as_ref()?.primitive;
        let reads = second.reads();
        let producers: BTreeSet<usize> = reads.iter().filter_map(|view| self.writer[view.buffer.0]).collect();
        let siblings = reads.iter().filter_map(|view| self.readers[view.buffer.0].range(..at).next_back());

        let (earlier, target, primitive) = producers.iter().rev().chain(siblings).find_map(|&earlier| {
            let first = &self.kernels[earlier].as_ref()?.primitive;
            // The result runs where the first did if the second can move up to it, or else where the second did.
            let is_read_between = |buffer: BufferId| self.readers[buffer.0].range(earlier + 1..at).next().is_some();
            let target = if producers.range(earlier + 1..).next().is_none() {
                earlier
            } else if first.writes().iter().all(|view| !is_read_between(view.buffer)) {
                at
            } else {
                return None;
            };
            let merged = merge::merge(first, second, |buffer| self.is_wanted(buffer, &[earlier, at]))?;
            (is_small(&merged) && accepts(&merged)).then_some((earlier, target, merged))
        })?;

        let mut nodes = self.remove(earlier)?.nodes;
        for node in self.remove(at)?.nodes {
            if nodes.last() != Some(&node) {
                nodes.push(node);
            }
        }
        self.place(target, Kernel { primitive, nodes });
        Some(target)
    }
}

fn is_small(primitive: &Primitive) -> bool {
    primitive.body().is_some_and(|(_, body)| body.ops.len() <= MOST_OPS)
        && primitive.reads().len() + primitive.writes().len() <= MOST_ACCESSES
}
