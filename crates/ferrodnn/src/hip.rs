//! An AMD GPU as a handle's device. Plugins run its graphs, so all that we do is wait for it and time it.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use ferrodnn_graph::{Context as _, error};

use crate::buffer::Allocation;
use crate::device::{Hardware, Mark, Timer};
use crate::dynamic::{self, symbols};
use crate::plugin::abi::text;
use crate::{Result, Stream};

symbols! {
    struct Runtime {
        error_string: hipGetErrorString(c_int) -> *const c_char,
        synchronize: hipDeviceSynchronize() -> c_int,
        create_event: hipEventCreate(*mut *mut c_void) -> c_int,
        destroy_event: hipEventDestroy(*mut c_void) -> c_int,
        record_event: hipEventRecord(*mut c_void, Stream) -> c_int,
        wait_for_event: hipEventSynchronize(*mut c_void) -> c_int,
        elapsed_time: hipEventElapsedTime(*mut f32, *mut c_void, *mut c_void) -> c_int,
    }
}

/// The file of the HIP runtime that the process has loaded. No other copy would know its streams.
pub(crate) fn loaded_runtime() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("libamdhip64"))?;
    Some(line[line.find('/')?..].into())
}

impl Runtime {
    fn get() -> Result<&'static Self> {
        static RUNTIME: OnceLock<(Runtime, libloading::Library)> = OnceLock::new();
        if let Some((runtime, _)) = RUNTIME.get() {
            return Ok(runtime);
        }
        let path = loaded_runtime().ok_or_else(|| error!(Device, "the process has not loaded HIP's libamdhip64"))?;
        // SAFETY: the library is running already, the table repeats hip_runtime_api.h, and the two are kept together.
        let found = unsafe { dynamic::open(&path).and_then(|library| Ok((Self::find(&library)?, library))) };
        let found = found.at(|| path.display().to_string())?;
        Ok(&RUNTIME.get_or_init(|| found).0)
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            // SAFETY: the runtime has static text for any status.
            _ => Err(error!(Device, "{call} failed: {}", unsafe { text((self.error_string)(status)) })),
        }
    }
}

pub(crate) struct PluginsOnly;

impl Hardware for PluginsOnly {
    fn model(&self) -> String {
        "hip".into()
    }

    fn compiler(&self) -> Option<Arc<dyn ferrodnn_ir::Device>> {
        None
    }

    fn allocate_zeros(&self, _: usize) -> Result<Box<dyn Allocation>> {
        Err(error!(Unsupported, "ferrodnn cannot allocate on the hip device: pass addresses from hipMalloc"))
    }

    fn synchronize(&self) -> Result<()> {
        let runtime = Runtime::get()?;
        // SAFETY: the call has no arguments.
        runtime.check("hipDeviceSynchronize", unsafe { (runtime.synchronize)() })
    }

    fn timer(&self) -> Result<Box<dyn Timer>> {
        Ok(Box::new([Event::new()?, Event::new()?]))
    }
}

struct Event {
    runtime: &'static Runtime,
    handle: *mut c_void,
}

// SAFETY: the runtime's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    fn new() -> Result<Self> {
        let (runtime, mut handle) = (Runtime::get()?, null_mut());
        // SAFETY: the result outlives the call.
        runtime.check("hipEventCreate", unsafe { (runtime.create_event)(&mut handle) })?;
        Ok(Self { runtime, handle })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours alone, and the runtime keeps one that is pending until the GPU reaches it.
        unsafe { (self.runtime.destroy_event)(self.handle) };
    }
}

impl Timer for [Event; 2] {
    unsafe fn record(&mut self, mark: Mark, stream: Stream) -> Result<()> {
        let Event { runtime, handle } = self[mark as usize];
        // SAFETY: the event is ours, and the caller vouches for the stream.
        runtime.check("hipEventRecord", unsafe { (runtime.record_event)(handle, stream) })
    }

    fn milliseconds(&self) -> Result<f32> {
        let ([start, stop], runtime, mut elapsed) = (self, self[0].runtime, 0.0);
        // SAFETY: both events are live, and the result outlives the call.
        unsafe {
            runtime.check("hipEventSynchronize", (runtime.wait_for_event)(stop.handle))?;
            runtime.check("hipEventElapsedTime", (runtime.elapsed_time)(&mut elapsed, start.handle, stop.handle))?;
        }
        Ok(elapsed)
    }
}
