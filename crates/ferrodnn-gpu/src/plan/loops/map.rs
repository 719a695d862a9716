//! Loops without reductions.

use crate::body::{Elementwise, Vectorized};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::plan::planner::Planner;

const THREADS: usize = 256;
/// The registers that a thread of a map fills with loads before it waits for any.
const REGISTERS_IN_FLIGHT: usize = 16;
const MOST_ITEMS: usize = 8;
/// The blocks that each multiprocessor keeps before a thread takes more than one vector.
const LEAST_BLOCKS: usize = 4;

pub(super) fn plan(planner: &mut Planner, Elementwise { dims, body }: &Elementwise) {
    let last = dims.len() - 1;
    let code = Vectorized::new(body, last, dims[last], &planner.buffers);
    let vectors = dims.iter().product::<usize>() / code.vector;
    let spare = vectors / (LEAST_BLOCKS * THREADS * planner.target.multiprocessors);
    let items =
        1 << (REGISTERS_IN_FLIGHT / code.operand_registers(|_| true).max(1)).min(spare).clamp(1, MOST_ITEMS).ilog2();

    let mut kernel = KernelBuilder::new("loop/map");
    kernel.field("vectors", vectors).field("sizes", vector_counts(dims, code.vector));
    code.define_map(&mut kernel);
    let (vector, items): (_, usize) = (code.vector, planner.settle("items", items, Some));
    kernel.constant("ITEMS", items);
    let method = format!("vectors of {vector}, {items} per thread");
    planner.launch(kernel, Grid::covering(vectors.div_ceil(items), THREADS), method);
}

/// The size of each axis, the last counted in vectors.
pub(super) fn vector_counts(dims: &[usize], vector: usize) -> FieldValue {
    let sizes = dims.iter().enumerate().map(|(axis, &size)| if axis + 1 == dims.len() { size / vector } else { size });
    FieldValue::array(sizes.map(Divisor))
}
