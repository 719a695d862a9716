//! A GPU's driver, as safe as its calls can be made. It is loaded when a GPU is first asked for.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use super::calls::{CAPTURE_IS_ACTIVE, MOVE_REFERENCE, NO_DESTRUCTOR_SYNC, OUT_OF_MEMORY, RELAXED};
use super::calls::{Common, Driver, Handle, Launch, call};
use super::{cuda, hip};
use crate::error::{Error, Result};
use crate::kernel::{Grid, TensorMap};
use crate::target::{Target, Vendor};

/// An open GPU. Its memory is that of the vendor's own runtime, and so of PyTorch.
pub(crate) struct Context {
    driver: Box<dyn Driver>,
    common: &'static Common,
}

impl Context {
    pub fn new(vendor: Vendor, ordinal: usize) -> Result<Self> {
        let driver: Box<dyn Driver> = match vendor {
            Vendor::Nvidia => Box::new(cuda::PrimaryContext::retain(ordinal)?),
            Vendor::Amd => Box::new(hip::HipDevice::open(ordinal)?),
        };
        Ok(Self { common: driver.common(), driver })
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: the driver writes a terminated string of at most the given length.
        unsafe {
            call!(self.common, device_name(name.as_mut_ptr(), name.len() as c_int, self.driver.device()))?;
            Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
        }
    }

    pub fn target(&self) -> Result<Target> {
        self.driver.target()
    }

    pub fn driver_version(&self) -> Result<usize> {
        self.common.version_number()
    }

    /// Makes this the calling thread's GPU until the result is dropped.
    pub fn enter(&self) -> Result<Current<'_>> {
        let previous = self.driver.enter()?;
        Ok(Current { driver: &*self.driver, common: self.common, previous, _thread: std::marker::PhantomData })
    }

    pub fn load(self: &Arc<Self>, binary: &[u8], name: &str, shared_bytes: usize) -> Result<Function> {
        let name = CString::new(name).expect("a template's name has no NUL");
        let (_current, mut module) = (self.enter()?, null_mut());
        // SAFETY: `binary` is a whole image from the compiler, and the results outlive the calls.
        unsafe {
            call!(self.common, load_module(&mut module, binary.as_ptr()))?;
            let mut function = Function { context: self.clone(), module, handle: null_mut() };
            call!(self.common, function(&mut function.handle, module, name.as_ptr()))?;
            self.driver.allow_shared(function.handle, shared_bytes)?;
            Ok(function)
        }
    }
}

/// A loaded kernel.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle,
    pub(super) handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread, and by several at once.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Drop for Function {
    fn drop(&mut self) {
        if let Ok(current) = self.context.enter() {
            // SAFETY: the module is ours alone, and the driver lets its queued launches finish first.
            current.despite_captures(|| _ = unsafe { (current.common.unload_module.function)(self.module) });
        }
    }
}

/// Proof that a GPU is this thread's current one.
pub(crate) struct Current<'a> {
    driver: &'a dyn Driver,
    pub(super) common: &'static Common,
    previous: c_int,
    _thread: std::marker::PhantomData<Handle>,
}

impl Current<'_> {
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        unsafe { call!(self.common, synchronize()) }
    }

    pub fn allocate_zeros(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the range that is cleared, and freed if that fails, is the one just allocated.
        unsafe {
            match (self.common.allocate.function)(&mut address, bytes) {
                OUT_OF_MEMORY => return Err(Error::OutOfMemory(bytes)),
                status => self.common.check(self.common.allocate.name, status)?,
            }
            let cleared = call!(self.common, fill(address, 0, bytes)).and_then(|()| self.synchronize());
            cleared.inspect_err(|_| self.free(address))?;
        }
        Ok(address)
    }

    /// # Safety
    /// `address` must come from `allocate_zeros`, and not be used again.
    pub unsafe fn free(&self, address: u64) {
        // SAFETY: passed on to the caller.
        self.despite_captures(|| _ = unsafe { (self.common.free.function)(address) });
    }

    /// # Safety
    /// `address` must start device memory of at least `bytes.len()` bytes.
    pub unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self.common, upload(address, bytes.as_ptr(), bytes.len())) }
    }

    /// # Safety
    /// `address` must start device memory of at least `bytes.len()` bytes.
    pub unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self.common, download(bytes.as_mut_ptr(), address, bytes.len())) }
    }

    /// Writes TMA's description of the tensor at `address` into `encoded`, which is aligned to 64 bytes.
    pub fn encode(&self, map: &TensorMap, address: u64, encoded: &mut [u8; TensorMap::BYTES]) -> Result<()> {
        cuda::encode(map, address, encoded)
    }

    /// The graph that a stream is being captured into, if any.
    ///
    /// # Safety
    /// The stream must be null or one of this context.
    pub unsafe fn capture_of(&self, stream: Handle) -> Result<Option<Capture<'_>>> {
        let (mut status, mut graph) = (0, null_mut());
        // SAFETY: the caller vouches for the stream, the results outlive the call, and the other outputs are optional.
        unsafe {
            call!(self.common, capture_info(stream, &mut status, null_mut(), &mut graph, null_mut(), null_mut()))
        }?;
        Ok((status == CAPTURE_IS_ACTIVE).then_some(Capture { current: self, graph }))
    }

    /// Makes calls that create or free something, which by default would spoil a capture that is under way on any stream.
    pub(super) fn despite_captures<T>(&self, calls: impl FnOnce() -> T) -> T {
        let mut mode = RELAXED;
        // SAFETY: the call swaps one integer with the thread's mode.
        let mut swap = || unsafe { (self.common.exchange_capture_mode.function)(&mut mode) };
        swap();
        let result = calls();
        swap();
        result
    }

    /// Queues a kernel. If it `overlaps`, it may start while the one before it drains.
    ///
    /// # Safety
    /// `parameters` must be the kernel's one parameter, with pointers that are valid until it has run, and `stream`
    /// null or a stream of this context. If it `overlaps`, the kernel must wait for its predecessor by itself.
    pub unsafe fn launch(
        &self,
        function: &Function,
        grid: Grid,
        parameters: &[u8],
        overlaps: bool,
        stream: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the thread has entered the GPU, and the rest is passed on to the caller.
        unsafe { self.driver.launch(Launch { function: function.handle, grid, parameters, overlaps, stream }) }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: `enter` made this value on this thread, which it cannot leave.
        unsafe { self.driver.leave(self.previous) };
    }
}

/// A graph that is being captured.
pub(crate) struct Capture<'a> {
    current: &'a Current<'a>,
    graph: Handle,
}

impl Capture<'_> {
    /// Has the driver call `release(object)` once the graph and all its copies are gone. That must not call the driver.
    ///
    /// # Safety
    /// The call must be sound at any later time, and on any thread.
    pub unsafe fn on_destruction(&self, release: unsafe extern "C" fn(*mut c_void), object: *mut c_void) -> Result<()> {
        let (common, mut handle) = (self.current.common, null_mut());
        // SAFETY: the graph lives while it is captured, and takes over the new object's one reference.
        unsafe {
            call!(common, create_user_object(&mut handle, object, release, 1, NO_DESTRUCTOR_SYNC))?;
            call!(common, retain_user_object(self.graph, handle, 1, MOVE_REFERENCE))
        }
    }
}
