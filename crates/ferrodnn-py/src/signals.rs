//! Lets Ctrl-C stop work that has released the GIL.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// Short enough to feel immediate, and long enough that waiting for the GIL costs little.
const INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static OWN: ThreadId = thread::current().id();
}

/// Runs Python's signal handlers now and then, on the thread that made it.
pub struct Signals {
    caller: ThreadId,
    last_check: Mutex<Instant>,
    raised: OnceLock<PyErr>,
}

impl Signals {
    pub fn new() -> Self {
        Self { caller: OWN.with(|own| *own), last_check: Instant::now().into(), raised: OnceLock::new() }
    }

    /// Whether a handler has raised an exception. Any thread may ask.
    pub fn have_raised(&self) -> bool {
        if self.raised.get().is_none() && OWN.with(|own| *own == self.caller) {
            let mut last_check = self.last_check.lock().unwrap_or_else(PoisonError::into_inner);
            if last_check.elapsed() >= INTERVAL {
                if let Some(Err(exception)) = Python::try_attach(|py| py.check_signals()) {
                    self.raised.get_or_init(|| exception);
                }
                *last_check = Instant::now();
            }
        }
        self.raised.get().is_some()
    }

    pub fn into_result(self) -> PyResult<()> {
        self.raised.into_inner().map_or(Ok(()), Err)
    }
}
