//! One `parallel_for`, on our threads or a host's.

mod pool;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use pool::Pool;

/// More threads than this start on the same shares.
const MOST_SHARES: usize = 32;

/// Threads that kernels can borrow.
pub trait Threads: Send + Sync {
    /// How many there are, the caller's included.
    fn count(&self) -> usize;

    /// Calls `work(i)`, at the same time where possible, for one or more different `i` below [`count`](Self::count),
    /// and returns when every call has. The calls share the work out among themselves, so one is enough to finish it.
    fn run(&self, work: &(dyn Fn(usize) + Sync));
}

/// What each thread runs, given its number and the jobs that it draws.
type Worker<'a> = dyn Fn(usize, &mut dyn Iterator<Item = usize>) + Sync + 'a;

/// Runs `jobs` jobs. `worker(thread, jobs)` is called once on each thread that takes part, numbered below
/// `count`, and must do every job that it draws.
///
/// Each thread starts on a contiguous share, so that it can reuse what neighbouring jobs have in common, and then
/// helps the others. Which thread does a job is left to chance, and so must not affect its result.
pub(crate) fn share(threads: &dyn Threads, count: usize, jobs: usize, worker: &Worker) {
    if count.min(jobs) <= 1 {
        worker(0, &mut (0..jobs));
        return crate::simd::fence();
    }
    let counters = [const { Counter(AtomicUsize::new(0)) }; MOST_SHARES];
    let shares = count.min(counters.len());
    let joined = AtomicUsize::new(0);
    threads.run(&|own| {
        // A thread keeps its number where it can, so that its scratch stays in its cache.
        let thread = if count == threads.count() { own } else { joined.fetch_add(1, Ordering::Relaxed) };
        if thread < count {
            let mut drawn = (0..shares).map(|turn| (thread + turn) % shares).flat_map(|share| {
                let (start, end, counter) = (jobs * share / shares, jobs * (share + 1) / shares, &counters[share].0);
                std::iter::from_fn(move || {
                    Some(start + counter.fetch_add(1, Ordering::Relaxed)).filter(|&job| job < end)
                })
            });
            worker(thread, &mut drawn);
            crate::simd::fence();
        }
    });
}

/// The job at the other end of the share that holds this one.
pub(crate) fn mirrored(count: usize, job: usize, jobs: usize) -> usize {
    let shares = count.clamp(1, MOST_SHARES);
    let share = ((job + 1) * shares - 1) / jobs;
    jobs * share / shares + jobs * (share + 1) / shares - 1 - job
}

/// On a cache line of its own.
#[repr(align(64))]
struct Counter(AtomicUsize);
