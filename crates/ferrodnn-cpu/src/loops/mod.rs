//! Maps and reductions.

mod across;
mod map;
mod passes;
mod reduce;
mod rows;

use std::borrow::Cow;

use ferrodnn_ir::{Loop, View};

use self::map::MapPlan;
use self::rows::RowTiling;
use crate::planner::Planner;

/// The points in a job: enough to pay for handing it out, and for the prefetchers to get going.
const POINTS_PER_JOB: usize = 1 << 15;
const SHORT_ROW: usize = 256;

/// Plans a loop whose innermost axis comes last.
pub(crate) fn plan(planner: &mut Planner, kernel: &Loop) {
    let kernel = &*with_plain_variances(kernel);
    let threads = planner.choose_thread_count(work(planner, kernel));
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
    let simplified = kernel.simplified();
    let kernel = &*with_plain_variances(&simplified);
    let work = work(planner, kernel);
    let threads = planner.choose_thread_count(work);
    let (jobs, meetings) = match kernel.reduces() {
        true => RowTiling::new(planner, kernel, threads).jobs_and_meetings(kernel),
        false => (threads, 0),
    };
    let share = jobs.div_ceil(threads) as f64 / jobs as f64;
    Some(work * share + meetings as f64 * planner.launching() / threads as f64)
}

/// The loop with a pass for the mean before each variance, if its rows are so short that this is quicker than a shift.
fn with_plain_variances(kernel: &Loop) -> Cow<'_, Loop> {
    if !kernel.has_variance() || kernel.row_len() > SHORT_ROW {
        return Cow::Borrowed(kernel);
    }
    // A store before the last pass might take the place of an input that the new pass reads.
    let plain = kernel.with_two_pass_variance();
    let stores_last = plain.passes().iter().rev().skip(1).all(|pass| pass.stores.is_empty());
    if stores_last { Cow::Owned(plain) } else { Cow::Borrowed(kernel) }
}

/// The cycles that one thread would take.
fn work(planner: &Planner, kernel: &Loop) -> f64 {
    match kernel.reduces() {
        true => passes::cycles(planner, kernel, &RowTiling::new(planner, kernel, 1)),
        false => MapPlan::new(kernel, 1).cycles(planner, kernel) + planner.moving(views(kernel)),
    }
}

fn views(kernel: &Loop) -> impl Iterator<Item = &View> {
    kernel.body.loads().chain(kernel.body.stores.iter().map(|store| &store.view))
}
