//! Maps and reductions.

mod across;
mod map;
mod reduce;
mod state;

use ferrodnn_ir::{Loop, View};

use crate::planner::Planner;
use crate::simd::Cell;

/// The points in a job: enough to pay for handing it out, and for the prefetchers to get going.
const POINTS_PER_JOB: usize = 1 << 15;

/// Plans a loop whose innermost axis comes last.
pub(crate) fn plan<E: Cell>(planner: &mut Planner, kernel: &Loop) {
    let points: f64 = kernel.dims.iter().map(|&size| size as f64).product();
    let bytes: f64 = views(kernel).map(|view| view.data_type.bytes(view.distinct()) as f64).sum();
    let threads = planner.choose_thread_count(
        points * kernel.body.ops.len() as f64 / planner.kernels::<E>().lanes() as f64 + bytes / 16.0,
    );
    if kernel.reduces() {
        reduce::plan::<E>(planner, kernel, threads)
    } else {
        map::plan::<E>(planner, kernel, threads)
    }
}

/// Sums across rows keep a row of partial sums for each job, and a row is then never split among threads.
pub(crate) fn accepts(kernel: &Loop) -> bool {
    kernel.body.stores.iter().all(|store| !store.across_rows) || kernel.row_len() <= POINTS_PER_JOB
}

fn views(kernel: &Loop) -> impl Iterator<Item = &View> {
    kernel.body.loads().chain(kernel.body.stores.iter().map(|store| &store.view))
}
