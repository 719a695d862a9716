//! Independent pieces of the host's work, on several threads.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

/// The result for each item, in order, from at most this many threads. The caller's is one of them.
pub(crate) fn map<T: Send, R: Send>(items: Vec<T>, most_threads: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let (threads, queue) = (most_threads.min(items.len()).min(*CORES), Mutex::new(items.into_iter().enumerate()));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let drain = || Vec::from_iter(std::iter::from_fn(next).map(|(at, item)| (at, work(item))));
    let mut results = thread::scope(|scope| {
        let helpers = Vec::from_iter((1..threads).map(|_| scope.spawn(drain)));
        let own = drain();
        let theirs = helpers.into_iter().flat_map(|it| it.join().unwrap_or_else(|why| std::panic::resume_unwind(why)));
        Vec::from_iter(theirs.chain(own))
    });
    results.sort_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}
