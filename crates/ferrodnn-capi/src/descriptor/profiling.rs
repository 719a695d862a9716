//! The profiling descriptor. In place of two events on a stream, it waits for the device and reads the host's clock.

use std::time::{Duration, Instant};

use ferrodnn::{Handle, Result};
use ferrodnn_graph::abi::{attribute, status, tag};
use ferrodnn_graph::{ensure, error};

use super::{Draft, Given, Wanted, no_such_attribute, present};

#[derive(Default)]
pub struct Stopwatch {
    handle: Option<Handle>,
    start: Option<Instant>,
    elapsed: Option<Duration>,
}

impl Stopwatch {
    fn wait_for_device(&self) -> Result<()> {
        let waited = self.handle.as_ref().map_or(Ok(()), Handle::synchronize);
        waited.map_err(|why| error!(Backend(status::INTERNAL_ERROR), "{why}"))
    }
}

impl Draft for Stopwatch {
    type Final = Duration;
    const NAME: &str = "a profiling control";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::PROFILING_HANDLE_EXT => self.handle = Some(given.handle()?.inner.clone()),
            attribute::PROFILING_DEVICE_SYNC_EXT => given.flag().and_then(|_| self.wait_for_device())?,
            attribute::PROFILING_START_EXT => {
                given.flag()?;
                ensure!(
                    self.handle.is_some() && self.start.is_none(),
                    "profiling starts once, after its handle is set"
                );
                self.wait_for_device()?;
                self.start = Some(Instant::now());
            }
            attribute::PROFILING_STOP_EXT => {
                given.flag()?;
                ensure!(self.start.is_some() && self.elapsed.is_none(), "profiling stops once, after it has started");
                self.wait_for_device()?;
                self.elapsed = self.start.map(|start| start.elapsed());
            }
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<Duration> {
        present(&self.elapsed, "the profiling's stop")
    }

    fn get(elapsed: &Duration, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::PROFILING_ELAPSED_MS_EXT => wanted.list(tag::FLOAT, &[elapsed.as_secs_f32() * 1e3]),
            _ => Err(no_such_attribute(attribute)),
        }
    }
}
