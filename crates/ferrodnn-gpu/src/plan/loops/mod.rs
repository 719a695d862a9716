//! Maps and reductions.

mod rows;
mod teams;

use ferrodnn_ir::{Loop, Precision, Space, View};

use super::Planner;
use crate::body::{Map, Vectorized};
use crate::kernel::{Divisor, Grid, Kernel, Value};

const THREADS: usize = 256;
/// The registers that a thread of a map fills with loads before it waits for any.
const REGISTERS_IN_FLIGHT: usize = 16;
const MOST_ITEMS: usize = 8;

/// Sums across rows need rows that stay in registers, and scratch.
pub(super) fn accepts(planner: &Planner, kernel: &Loop) -> bool {
    kernel.body.stores.iter().all(|store| !store.across_rows)
        || (planner.preferences.scratch_limit.is_none() && teams::Teams::new(planner, &kernel.simplified()).is_resident)
}

/// The loop must be simplified.
pub(super) fn plan(planner: &mut Planner, kernel: &Loop) {
    let map = Map { dims: kernel.dims.clone(), body: kernel.body.clone() };
    match kernel.dims.len() {
        _ if kernel.reduces() => rows::plan(planner, kernel),
        0 => plan_map(planner, &map.arranged(&[None])),
        _ => plan_map(planner, &map),
    }
}

/// Plans what another primitive has written in a space.
pub(super) fn plan_space(planner: &mut Planner, space: Space, precision: Precision) {
    let kernel = planner.buffers.finish(space, precision);
    plan(planner, &kernel);
}

/// Plans `to = from`, summed along the axes where `to` has size 1 or stride 0.
pub(super) fn plan_sum(planner: &mut Planner, from: &View, to: &View) {
    let summed = (0..to.dims.len()).filter(|&axis| to.dims[axis] == 1 || to.strides[axis] == 0);
    let space = Space::reducing(&from.dims, summed);
    space.store(to, space.load(from).sum());
    plan_space(planner, space, Precision::Single);
}

fn plan_map(planner: &mut Planner, Map { dims, body }: &Map) {
    let last = dims.len() - 1;
    let code = Vectorized::new(body, last, dims[last], &planner.buffers);
    let vectors = dims.iter().product::<usize>() / code.vector;
    let spare = vectors / (4 * THREADS * planner.target.multiprocessors);
    let items =
        1 << (REGISTERS_IN_FLIGHT / code.operand_registers(|_| true).max(1)).min(spare).clamp(1, MOST_ITEMS).ilog2();

    let mut kernel = Kernel::new("loop/map");
    kernel.constant("ITEMS", items).field("vectors", vectors).field("sizes", vector_counts(dims, code.vector));
    code.define_map(&mut kernel);
    let method = format!("vectors of {}, {items} per thread", code.vector);
    planner.launch(kernel, Grid::covering(vectors.div_ceil(items), THREADS), method);
}

/// The size of each axis, the last counted in vectors.
fn vector_counts(dims: &[usize], vector: usize) -> Value {
    let sizes = dims.iter().enumerate().map(|(axis, &size)| if axis + 1 == dims.len() { size / vector } else { size });
    Value::array(sizes.map(Divisor))
}
