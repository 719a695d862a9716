//! Maps and reductions.

mod across;
mod map;
mod passes;
mod reduce;
mod rows;

use ferrodnn_ir::{Loop, View};

use self::map::MapPlan;
use self::rows::RowTiling;
use crate::planner::Planner;

/// The points in a job: enough to pay for handing it out, and for the prefetchers to get going.
const POINTS_PER_JOB: usize = 1 << 15;

/// Plans a loop whose innermost axis comes last.
pub(crate) fn plan(planner: &mut Planner, kernel: &Loop) {
    let threads = choose_thread_count(planner, kernel);
    if kernel.reduces() {
        reduce::plan(planner, kernel, RowTiling::new(planner, kernel, threads))
    } else {
        MapPlan::new(kernel, threads).add(planner, kernel)
    }
}

/// The cycles that a loop's slowest thread is expected to take, if it can run.
///
/// Sums across rows keep a row of partial sums for each job, and a row is then never split among threads.
pub(crate) fn cycles(planner: &mut Planner, kernel: &Loop) -> Option<f64> {
    if kernel.body.stores.iter().any(|store| store.across_rows) && kernel.row_len() > POINTS_PER_JOB {
        return None;
    }
    let kernel = &kernel.simplified();
    let threads = choose_thread_count(planner, kernel);
    let work = match kernel.reduces() {
        true => passes::cycles(planner, kernel, &RowTiling::new(planner, kernel, threads)),
        false => MapPlan::new(kernel, threads).cycles(planner, kernel) + planner.moving(views(kernel)),
    };
    Some(work / threads as f64)
}

fn choose_thread_count(planner: &mut Planner, kernel: &Loop) -> usize {
    let vectors =
        kernel.dims.iter().map(|&size| size as f64).product::<f64>() / planner.kernels::<f32>().lanes() as f64;
    planner.choose_thread_count(vectors * kernel.body.ops.len() as f64 + planner.moving(views(kernel)))
}

fn views(kernel: &Loop) -> impl Iterator<Item = &View> {
    kernel.body.loads().chain(kernel.body.stores.iter().map(|store| &store.view))
}
