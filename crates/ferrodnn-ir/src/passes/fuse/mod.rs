//! Fusion: merges kernels that meet on a tensor, wherever the device expects the result to cost no more than its parts.
//!
//! Kernels are taken in order, and each is merged with earlier ones for as long as that pays. [`align`] finds the space that
//! two kernels share, and [`merge`] joins their code in it. [`refine`] reshapes a GEMM to fit the loop that reads it,
//! [`distribute`] cuts a map to fit the parts of a concatenation, and [`redirect`] spares the copies that are left.
//! [`dequantize`] goes first, and takes several maps into a GEMM at once.

mod align;
mod dequantize;
mod distribute;
mod merge;
mod redirect;
mod refine;
mod statistics;

use std::collections::BTreeSet;

use super::CostModel;
use crate::{BufferId, Kernel, Primitive, Program, Role, View};

/// The most operations in a fused body. It bounds the cost of a merge, so that fusion takes linear time.
const MOST_OPS: usize = 160;
/// The most loads and stores in a fused body: past that, hardware prefetchers lose track of the streams.
const MOST_ACCESSES: usize = 24;

/// The most parts of a concatenation that its reader is cut into. Each kernel starts with as many places.
const MOST_PARTS: usize = 4;

/// Joins the first kernel to the second, and stores only the buffers that are wanted elsewhere.
type Rule = fn(&Primitive, &Primitive, &dyn Fn(BufferId) -> bool) -> Option<Primitive>;

pub(super) fn fuse(program: &mut Program, costs: &dyn CostModel) {
    let mut fuser = Fuser::new(program, costs);
    for side in [0, 1] {
        (0..fuser.kernels.len()).for_each(|at| _ = fuser.take_in_dequantization(at, side));
    }
    // The first sweep could take one of its maps into an epilogue.
    (0..fuser.writers.len()).for_each(|buffer| _ = fuser.distribute_over_parts(BufferId(buffer)));
    fuser.sweep(merge::sparing_stores);
    fuser.sweep(merge::adding_stores);
    // Either of these could take a kernel away from a better merge of the first kind.
    (0..fuser.kernels.len()).for_each(|at| _ = fuser.move_reductions_to_epilogue(at));
    fuser.sweep(merge::siblings);
    (0..fuser.kernels.len()).for_each(|at| _ = fuser.redirect_past_copy(at));
    let kernels = fuser.kernels.into_iter().flatten().map(|(kernel, _)| kernel).collect();
    program.kernels = kernels;
}

struct Fuser<'a> {
    /// Without its kernels.
    program: &'a mut Program,
    costs: &'a dyn CostModel,
    /// In running order, each with its cost. A merge empties one place.
    kernels: Vec<Option<(Kernel, f64)>>,
    /// By buffer, the places of the kernels that write it.
    writers: Vec<BTreeSet<usize>>,
    /// By buffer, the places of the kernels that read it.
    readers: Vec<BTreeSet<usize>>,
}

impl<'a> Fuser<'a> {
    fn new(program: &'a mut Program, costs: &'a dyn CostModel) -> Self {
        let kernels = std::mem::take(&mut program.kernels);
        let mut fuser = Self {
            program,
            costs,
            kernels: vec![None; MOST_PARTS * kernels.len()],
            writers: Vec::new(),
            readers: Vec::new(),
        };
        for (at, kernel) in kernels.into_iter().enumerate() {
            let cost = costs.cost(&kernel.primitive).unwrap_or(f64::INFINITY);
            fuser.place(MOST_PARTS * at, kernel, cost);
        }
        fuser
    }

    fn get(&self, at: usize) -> Option<(&Primitive, f64)> {
        self.kernels[at].as_ref().map(|(kernel, cost)| (&kernel.primitive, *cost))
    }

    /// Whether the caller, or a kernel other than those at `ignored`, reads a buffer.
    fn is_wanted(&self, buffer: BufferId, ignored: &[usize]) -> bool {
        self.program.buffer(buffer).role == Role::Output
            || self.readers.get(buffer.0).is_none_or(|readers| readers.iter().any(|at| !ignored.contains(at)))
    }

    fn place(&mut self, at: usize, kernel: Kernel, cost: f64) {
        self.writers.resize(self.program.buffers().len(), BTreeSet::new());
        self.readers.resize(self.program.buffers().len(), BTreeSet::new());
        kernel.primitive.writes().iter().for_each(|view| _ = self.writers[view.buffer.0].insert(at));
        kernel.primitive.reads().iter().for_each(|view| _ = self.readers[view.buffer.0].insert(at));
        self.kernels[at] = Some((kernel, cost));
    }

    /// Gives the names of its nodes.
    fn remove(&mut self, at: usize) -> Vec<String> {
        let Some((kernel, _)) = self.kernels[at].take() else { return Vec::new() };
        kernel.primitive.writes().iter().for_each(|view| _ = self.writers[view.buffer.0].remove(&at));
        kernel.primitive.reads().iter().for_each(|view| _ = self.readers[view.buffer.0].remove(&at));
        kernel.nodes
    }

    fn producers(&self, primitive: &Primitive) -> BTreeSet<usize> {
        primitive.reads().iter().flat_map(|view| &self.writers[view.buffer.0]).copied().collect()
    }

    /// Whether the kernel at `at` fills the target of a scatter.
    fn precedes_scatter(&self, at: usize) -> bool {
        let is_target = |view: &&View| {
            let last = self.writers[view.buffer.0].last().and_then(|&last| self.get(last));
            matches!(last, Some((Primitive::Scatter(_), _)))
        };
        self.get(at).is_some_and(|(primitive, _)| primitive.writes().iter().any(is_target))
    }

    /// What a new kernel costs, if it is within the limits.
    fn cost(&self, primitive: &Primitive) -> Option<f64> {
        let is_small = primitive.body().is_some_and(|(_, body)| body.ops.len() <= MOST_OPS)
            && primitive.reads().len() + primitive.writes().len() <= MOST_ACCESSES;
        is_small.then(|| self.costs.cost(primitive))?
    }

    fn sweep(&mut self, rule: Rule) {
        (0..self.kernels.len()).for_each(|at| _ = self.merge_with_all(at, rule));
    }

    /// Merges the kernel at `at` for as long as that pays, and says where the result is.
    fn merge_with_all(&mut self, mut at: usize, rule: Rule) -> usize {
        while let Some(merged) = self.merge_with_any(at, rule) {
            at = merged;
        }
        at
    }

    /// Merges the kernel at `at` with one of its producers, or with the last reader of one of its inputs, and says where
    /// the result is.
    fn merge_with_any(&mut self, at: usize, rule: Rule) -> Option<usize> {
        let (second, second_cost) = self.get(at).filter(|(second, _)| second.body().is_some())?;
        let producers = self.producers(second);
        let siblings: BTreeSet<_> = second
            .reads()
            .iter()
            .filter_map(|view| self.readers[view.buffer.0].range(..at).next_back())
            .copied()
            // A copy that stays by itself can be left out when its scatter runs in place.
            .filter(|&sibling| !self.precedes_scatter(sibling) && !self.precedes_scatter(at))
            .collect();
        let mut candidates = producers.iter().rev().chain(siblings.iter().rev().filter(|at| !producers.contains(at)));

        let (earlier, target, primitive, cost) = candidates.find_map(|&earlier| {
            let (first, first_cost) = self.get(earlier)?;
            // The result runs where the first did if the second can move up to it, or else where the second did.
            let is_read_between = |buffer: BufferId| self.readers[buffer.0].range(earlier + 1..at).next().is_some();
            let target = if producers.range(earlier + 1..).next().is_none() {
                earlier
            } else if first.writes().iter().all(|view| !is_read_between(view.buffer)) {
                at
            } else {
                return None;
            };
            let merged = rule(first, second, &|buffer| self.is_wanted(buffer, &[earlier, at]))?;
            let cost = self.cost(&merged).filter(|&cost| cost <= first_cost + second_cost)?;
            Some((earlier, target, merged, cost))
        })?;

        let nodes = joined(self.remove(earlier), &self.remove(at));
        self.place(target, Kernel { primitive, nodes }, cost);
        Some(target)
    }

    /// Has the first pass of the loop at `at` run in the epilogue of the contraction that it reads.
    fn move_reductions_to_epilogue(&mut self, at: usize) -> Option<()> {
        let (primitive @ Primitive::Loop(kernel), loop_cost) = self.get(at)? else { return None };
        let is_contraction = |&at: &usize| matches!(self.get(at), Some((Primitive::Contraction(_), _)));
        if !kernel.reduces() || !self.producers(primitive).iter().any(is_contraction) {
            return None;
        }
        let (first_pass, rest) = statistics::split(&kernel.clone(), self.program)?;
        let rest = rest.map(Primitive::Loop);
        self.writers.resize(self.program.buffers().len(), BTreeSet::new());

        let earlier = self.producers(&Primitive::Loop(first_pass.clone())).pop_last()?;
        let (Primitive::Contraction(contraction), contraction_cost) = self.get(earlier)? else { return None };
        let still_read = Vec::from_iter(rest.iter().flat_map(Primitive::reads).map(|view| view.buffer));
        let is_wanted = |buffer| still_read.contains(&buffer) || self.is_wanted(buffer, &[earlier, at]);
        let merged = Primitive::Contraction(merge::into_epilogue(contraction, &first_pass, &is_wanted)?);
        let (cost, rest_cost) = (self.cost(&merged)?, rest.as_ref().map_or(Some(0.0), |rest| self.cost(rest))?);
        if cost + rest_cost > contraction_cost + loop_cost {
            return None;
        }

        let (earlier_nodes, nodes) = (self.remove(earlier), self.remove(at));
        self.place(earlier, Kernel { primitive: merged, nodes: joined(earlier_nodes, &nodes) }, cost);
        self.place(at, Kernel { primitive: rest?, nodes }, rest_cost);
        Some(())
    }
}

/// The nodes of two kernels. A node whose kernels follow each other is named once.
fn joined(mut nodes: Vec<String>, more: &[String]) -> Vec<String> {
    for node in more {
        if nodes.last() != Some(node) {
            nodes.push(node.clone());
        }
    }
    nodes
}
