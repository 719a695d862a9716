//! The profiling descriptor, which unlike the others can be reset and finalized again.
//!
//! It never stalls the stream to hide the host's time. hipDNN allows that, and its frontend then compares plans unstalled.

use std::sync::Mutex;

use ferrodnn::internal::Stopwatch;
use ferrodnn::plugin::Plugins;
use ferrodnn::{Device, Error, Handle, Result};
use ferrodnn_graph::abi::{attribute, status, tag};
use ferrodnn_graph::{ensure, error};

use super::{Given, Object, Wanted, no_such_attribute};
use crate::status::lock;

#[derive(Default)]
pub struct Control(Mutex<Measurement>);

#[derive(Default)]
struct Measurement {
    stopwatch: Option<Stopwatch>,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Fresh,
    Started,
    Stopped,
    Finalized {
        milliseconds: f32,
    },
}

impl Object for Control {
    fn set(&self, attribute: i32, given: Given) -> Result<()> {
        let mut measurement = lock(&self.0);
        let is_open =
            !matches!(measurement.stage, Stage::Finalized { .. }) || attribute == attribute::PROFILING_RESET_EXT;
        ensure!(is_open, Backend(status::NOT_INITIALIZED), "a profiling control is already finalized: reset it");
        let action: fn(&mut Measurement) -> Result<()> = match attribute {
            attribute::PROFILING_HANDLE_EXT => return measurement.set_handle(given.handle()?),
            attribute::PROFILING_START_EXT => Measurement::start,
            attribute::PROFILING_STOP_EXT => Measurement::stop,
            attribute::PROFILING_RESET_EXT => Measurement::reset,
            attribute::PROFILING_DEVICE_SYNC_EXT => Measurement::wait_for_device,
            attribute::PROFILING_STALL_ARM_EXT => {
                |own| own.at(Stage::Fresh, "a stall comes before the start").map(drop)
            }
            attribute::PROFILING_STALL_RELEASE_EXT => |_| Ok(()),
            _ => return Err(no_such_attribute(attribute)),
        };
        given.flag().and_then(|_| action(&mut measurement))
    }

    fn finalize(&self) -> Result<()> {
        let mut measurement = lock(&self.0);
        let stopwatch = measurement.at(Stage::Stopped, "profiling is finalized once, after it has stopped")?;
        measurement.stage = Stage::Finalized { milliseconds: stopwatch.milliseconds().map_err(internal)? };
        Ok(())
    }

    fn get(&self, attribute: i32, wanted: Wanted) -> Result<()> {
        let Stage::Finalized { milliseconds } = lock(&self.0).stage else {
            let rule = "a profiling control must be finalized before it is read";
            return Err(error!(Backend(status::NOT_INITIALIZED), "{rule}"));
        };
        match attribute {
            attribute::PROFILING_ELAPSED_MS_EXT => wanted.list(tag::FLOAT, &[milliseconds]),
            attribute::PROFILING_STALL_USED_EXT | attribute::PROFILING_STALL_TIMED_OUT_EXT => {
                wanted.list(tag::BOOLEAN, &[false])
            }
            _ => Err(no_such_attribute(attribute)),
        }
    }
}

impl Measurement {
    /// The stopwatch, for a step that needs this stage.
    fn at(&mut self, stage: Stage, rule: &str) -> Result<&mut Stopwatch> {
        let stopwatch = self.stopwatch.as_mut().ok_or_else(|| error!(NotSet, "the profiling's handle is not set"))?;
        ensure!(self.stage == stage, "{rule}");
        Ok(stopwatch)
    }

    fn set_handle(&mut self, handle: &crate::handle::Handle) -> Result<()> {
        let (stream, handle) = (handle.stream(), &handle.inner);
        match &self.stopwatch {
            Some(own) => ensure!(own.is_for(handle, stream), "a profiling control keeps its first handle and stream"),
            // SAFETY: as for executing, the caller keeps a handle's stream alive while it has work queued on it.
            None => self.stopwatch = Some(unsafe { Stopwatch::new(handle, stream) }.map_err(internal)?),
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        self.at(Stage::Fresh, "profiling starts once, unless it is reset")?.start().map_err(internal)?;
        self.stage = Stage::Started;
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.at(Stage::Started, "profiling stops once, after it has started")?.stop().map_err(internal)?;
        self.stage = Stage::Stopped;
        Ok(())
    }

    /// Waits for the work of a measurement that was given up, so that it is not part of the next.
    fn reset(&mut self) -> Result<()> {
        let waited = match (std::mem::take(&mut self.stage), &mut self.stopwatch) {
            (Stage::Started, Some(stopwatch)) => stopwatch.stop().and_then(|()| stopwatch.milliseconds()),
            (Stage::Stopped, Some(stopwatch)) => stopwatch.milliseconds(),
            _ => return Ok(()),
        };
        waited.map(drop).map_err(internal)
    }

    /// Without a handle, the device is the one that a new handle would have.
    fn wait_for_device(&mut self) -> Result<()> {
        let handle = match &self.stopwatch {
            Some(stopwatch) => stopwatch.handle().clone(),
            None => Handle::with_plugins(Device::from_env()?, &Plugins::default())?,
        };
        handle.synchronize().map_err(internal)
    }
}

/// hipDNN's status for a failure of the device's runtime.
fn internal(cause: Error) -> Error {
    error!(Backend(status::INTERNAL_ERROR), "{cause}")
}
