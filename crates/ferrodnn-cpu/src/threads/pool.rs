//! The process's worker threads.
//!
//! The caller works too. Workers spin briefly between jobs and then park, and the caller never waits for one that has not
//! woken. One caller has the workers at a time; another works alone meanwhile.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Threads;

/// Long enough to bridge the gap between two kernels, and short enough not to get in the way of other pools.
const SPIN: Duration = Duration::from_micros(150);

/// A number of the process's threads.
pub struct Pool(pub usize);

struct Offer<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    threads: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct Workers {
    /// A forked child has a copy of this but none of the threads.
    process: u32,
    /// Held by the caller that is using them.
    threads: Mutex<Vec<Thread>>,
    /// The number of the offer, [`OPEN`], and the number of workers that have taken it and not finished.
    state: AtomicU64,
    offer: AtomicPtr<Offer<'static>>,
}

const OPEN: u64 = 1 << 16;
const NEXT_OFFER: u64 = OPEN << 1;

impl Workers {
    fn of_this_process() -> &'static Self {
        static CURRENT: AtomicPtr<Workers> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let (current, process) = (CURRENT.load(Ordering::Acquire), std::process::id());
            // SAFETY: the pointer is null or from a leaked box.
            if let Some(workers) = unsafe { current.as_ref() }.filter(|workers| workers.process == process) {
                return workers;
            }
            let fresh = Box::leak(Box::new(Self { process, ..Self::default() }));
            let _ = CURRENT.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }

    fn serve(&self, own: usize) {
        let (mut last_offer, mut idle_since) = (0, Instant::now());
        loop {
            let state = self.state.load(Ordering::Acquire);
            if state & OPEN == 0 || state / NEXT_OFFER == last_offer {
                if idle_since.elapsed() < SPIN {
                    std::hint::spin_loop();
                } else {
                    thread::park();
                    idle_since = Instant::now();
                }
            } else if self.state.compare_exchange_weak(state, state + 1, Ordering::Acquire, Ordering::Relaxed).is_ok() {
                // SAFETY: this worker joined while the offer was open, and the caller keeps it until all that did have left.
                let offer = unsafe { &*self.offer.load(Ordering::Relaxed) };
                let is_wanted = own < offer.threads;
                if is_wanted {
                    offer.take_part(own);
                    idle_since = Instant::now();
                }
                self.state.fetch_sub(1, Ordering::Release);
                last_offer = state / NEXT_OFFER;
            }
        }
    }
}

impl Offer<'_> {
    fn take_part(&self, own: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(own))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

impl Threads for Pool {
    fn count(&self) -> usize {
        self.0
    }

    fn run(&self, work: &(dyn Fn(usize) + Sync)) {
        let workers = Workers::of_this_process();
        let mut threads = match workers.threads.try_lock() {
            Ok(threads) => threads,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return work(0),
        };
        for own in threads.len() + 1..self.0 {
            // With fewer threads the work only takes longer.
            let Ok(worker) = thread::Builder::new().name(format!("ferrodnn-{own}")).spawn(move || workers.serve(own))
            else {
                break;
            };
            threads.push(worker.thread().clone());
        }

        let offer = Offer { work, threads: self.0, panic: Mutex::new(None) };
        workers.offer.store((&raw const offer).cast_mut().cast(), Ordering::Relaxed);
        workers.state.fetch_add(NEXT_OFFER + OPEN, Ordering::Release);
        threads.iter().take(self.0 - 1).for_each(Thread::unpark);
        offer.take_part(0);

        workers.state.fetch_sub(OPEN, Ordering::Relaxed);
        let closed = Instant::now();
        while !workers.state.load(Ordering::Acquire).is_multiple_of(OPEN) {
            if closed.elapsed() < SPIN { std::hint::spin_loop() } else { thread::yield_now() }
        }
        if let Some(panic) = offer.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}
