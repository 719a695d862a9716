//! The rewrites between lowering and a device's planner. They ask the device what kernels cost, and nothing else.

mod batch;
mod fuse;
mod hoist;
pub(crate) mod in_place;
mod layout;
mod mask_spans;
mod padding;

use std::fmt;

use crate::{Body, Kernel, Primitive, Program};

/// What a device expects of a kernel that it has not planned yet.
pub trait CostModel {
    /// The time that it takes, in any one unit, or `None` if the device cannot run it. That may only be said of what
    /// fusion alone makes. A loop may not be [simplified](crate::Loop::simplified) yet.
    fn cost(&self, primitive: &Primitive) -> Option<f64>;

    /// Whether its attention skips what a mask hides, given the mask's [spans](crate::Spans).
    fn skips_by_mask(&self) -> bool {
        false
    }
}

impl<F: Fn(&Primitive) -> Option<f64>> CostModel for F {
    fn cost(&self, primitive: &Primitive) -> Option<f64> {
        self(primitive)
    }
}

/// Takes the name of a pass, and its result.
type Trace<'a> = &'a dyn Fn(&str, &Program);

/// Which passes run, and who watches.
#[derive(Clone, Copy, Default)]
pub struct Passes<'a> {
    /// Whether each kernel stays as it was lowered.
    pub forbid_fusion: bool,
    /// What is shown the program as it was lowered, and after each pass.
    pub trace: Option<Trace<'a>>,
}

impl Passes<'_> {
    /// A program that computes the same outputs faster. Its loops are [simplified](crate::Loop::simplified).
    pub fn run(self, lowered: &Program, costs: &dyn CostModel) -> Program {
        let mut program = lowered.clone();
        let mut pass = |name: &str, rewrite: &dyn Fn(&mut Program)| {
            rewrite(&mut program);
            debug_assert_eq!(program.verify(), Ok(()), "after {name}:\n{program}");
            self.trace.inspect(|trace| trace(name, &program));
        };
        pass("lowering", &|_| {});
        pass("dead code elimination", &eliminate_dead_code);
        if costs.skips_by_mask() {
            pass("mask summaries", &mask_spans::add);
        }
        pass("layout assignment", &|program| layout::assign(program, costs));
        if !self.forbid_fusion {
            pass("fusion", &|program| fuse::fuse(program, costs));
            pass("hoisting", &|program| hoist::hoist_lines(program, costs));
            pass("row padding", &|program| padding::pad_rows(program, costs));
        }
        if !lowered.in_place.is_empty() {
            pass("in-place protection", &in_place::protect);
        }
        pass("simplification", &|program| program.kernels.iter_mut().for_each(simplify));
        if !self.forbid_fusion {
            pass("batching", &|program| batch::batch(program, costs));
        }
        program
    }
}

impl fmt::Debug for Passes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Passes").field("forbid_fusion", &self.forbid_fusion).finish_non_exhaustive()
    }
}

/// Drops the kernels and the stores of loops that no output depends on.
fn eliminate_dead_code(program: &mut Program) {
    let mut is_wanted = Vec::from_iter(program.buffers().iter().map(|buffer| buffer.role == crate::Role::Output));
    program.kernels.reverse();
    program.kernels.retain_mut(|Kernel { primitive, .. }| {
        if let Primitive::Loop(kernel) = primitive {
            kernel.body.stores.retain(|store| is_wanted[store.view.buffer.index()]);
            kernel.body.prune();
        }
        let is_opaque = matches!(primitive, Primitive::Opaque(_));
        let is_live = is_opaque || primitive.writes().iter().any(|view| is_wanted[view.buffer.index()]);
        primitive.reads().iter().for_each(|view| is_wanted[view.buffer.index()] |= is_live);
        is_live
    });
    program.kernels.reverse();
}

/// Drops what only a further merge would have needed.
fn simplify(kernel: &mut Kernel) {
    let body = match &mut kernel.primitive {
        Primitive::Loop(kernel) => {
            *kernel = kernel.simplified();
            &mut kernel.body
        }
        Primitive::Contraction(contraction) => {
            let prologues = contraction.operands_mut().filter_map(|operand| operand.prologue.as_mut());
            prologues.for_each(Body::drop_rounding_of_loads);
            &mut contraction.epilogue
        }
        _ => return,
    };
    body.drop_rounding_of_loads();
    body.drop_rounding_of_stores();
}
