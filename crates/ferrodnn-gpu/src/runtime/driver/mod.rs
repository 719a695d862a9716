//! Every call into the CUDA driver, which is loaded when a GPU is first asked for.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use super::library::library;
use crate::error::{Error, Result};
use crate::kernel::{Grid, TensorMap};
use crate::target::Target;

type Handle = *mut c_void;

library! {
    struct Driver {
        fn cuInit(c_uint);
        fn cuGetErrorString(c_int, *mut *const c_char);
        fn cuDeviceGetCount(*mut c_int);
        fn cuDeviceGet(*mut c_int, c_int);
        fn cuDeviceGetName(*mut c_char, c_int, c_int);
        fn cuDeviceGetAttribute(*mut c_int, c_int, c_int);
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
        fn cuDevicePrimaryCtxRelease_v2(c_int);
        fn cuCtxPushCurrent_v2(Handle);
        fn cuCtxPopCurrent_v2(*mut Handle);
        fn cuCtxSynchronize();
        fn cuMemAlloc_v2(*mut u64, usize);
        fn cuMemFree_v2(u64);
        fn cuMemsetD8_v2(u64, u8, usize);
        fn cuMemcpyHtoD_v2(u64, *const u8, usize);
        fn cuMemcpyDtoH_v2(*mut u8, u64, usize);
        fn cuModuleLoadData(*mut Handle, *const u8);
        fn cuModuleUnload(Handle);
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        fn cuFuncSetAttribute(Handle, c_int, c_int);
        fn cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const u8, *mut Handle);
        fn cuStreamGetCaptureInfo_v3(Handle, *mut c_int, *mut u64, *mut Handle, *mut Handle, *mut Handle, *mut usize);
        fn cuEventCreate(*mut Handle, c_uint);
        fn cuEventDestroy_v2(Handle);
        fn cuEventRecord(Handle, Handle);
        fn cuEventSynchronize(Handle);
        fn cuEventElapsedTime(*mut f32, Handle, Handle);
        fn cuStreamCreate(*mut Handle, c_uint);
        fn cuStreamDestroy_v2(Handle);
        fn cuStreamBeginCapture_v2(Handle, c_int);
        fn cuStreamEndCapture(Handle, *mut Handle);
        fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
        fn cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const c_void);
        fn cuGraphLaunch(Handle, Handle);
        fn cuGraphExecDestroy(Handle);
        fn cuGraphDestroy(Handle);
        fn cuUserObjectCreate(*mut Handle, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint);
        fn cuGraphRetainUserObject(Handle, Handle, c_uint, c_uint);
        fn cuThreadExchangeStreamCaptureMode(*mut c_int);
        fn cuTensorMapEncodeTiled(
            *mut u8, c_int, u32, u64, *const u64, *const u64, *const u32, *const u32, c_int, c_int, c_int, c_int
        );
    }
}

const OUT_OF_MEMORY: c_int = 2;
const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
const ATTRIBUTE_SHARED_BYTES_PER_BLOCK: c_int = 97;
const FUNCTION_DYNAMIC_SHARED_BYTES: c_int = 8;
/// The capture mode that forbids no calls.
const RELAXED: c_int = 2;
const LAUNCH_PROGRAMMATIC_SERIALIZATION: c_int = 6;

#[repr(C)]
struct LaunchAttribute {
    id: c_int,
    value: [u64; 8],
}

#[repr(C)]
struct LaunchConfig {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: Handle,
    attributes: *const LaunchAttribute,
    attribute_count: c_uint,
}

/// Calls a driver function and turns its status into a `Result` that names it.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

pub(super) mod event;
pub(super) mod graph;

impl Driver {
    fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<std::result::Result<Driver, String>> = OnceLock::new();
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // SAFETY: this is the driver's library, and the table repeats the signatures of cuda.h.
        let driver = DRIVER.get_or_init(|| unsafe { Self::load(name.as_ref()) }.map_err(|error| error.to_string()));
        driver.as_ref().map_err(|cause| Error::NoDriver(cause.clone()))
    }

    fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static C string.
        let known = unsafe { ((self.cuGetErrorString)(status, &mut text) == 0).then(|| CStr::from_ptr(text)) };
        let message = known.map_or_else(|| format!("status {status}"), |text| text.to_string_lossy().into_owned());
        Err(Error::Driver { call, message })
    }
}

/// A GPU's primary context, which is the one that PyTorch and the CUDA runtime use, so their pointers are valid in it.
pub(crate) struct Context {
    driver: &'static Driver,
    device: c_int,
    handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread, and by several at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn device_count() -> Result<usize> {
        let (driver, mut count) = (Driver::get()?, 0);
        // SAFETY: `count` outlives the call.
        unsafe {
            call!(driver, cuInit(0))?;
            call!(driver, cuDeviceGetCount(&mut count))?;
        }
        Ok(count as usize)
    }

    pub fn new(ordinal: usize) -> Result<Self> {
        let count = Self::device_count()?;
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        let (driver, mut device, mut handle) = (Driver::get()?, 0, null_mut());
        // SAFETY: both results outlive the calls.
        unsafe {
            call!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        Ok(Self { driver, device, handle })
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: the driver writes a terminated string of at most the given length.
        unsafe {
            call!(self.driver, cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, self.device))?;
            Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
        }
    }

    pub fn target(&self) -> Result<Target> {
        let attribute = |id| {
            let mut value = 0;
            // SAFETY: `value` outlives the call.
            unsafe { call!(self.driver, cuDeviceGetAttribute(&mut value, id, self.device)) }.map(|()| value as usize)
        };
        Ok(Target {
            capability: attribute(ATTRIBUTE_CAPABILITY_MAJOR)? * 10 + attribute(ATTRIBUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(ATTRIBUTE_MULTIPROCESSORS)?,
            shared_bytes: attribute(ATTRIBUTE_SHARED_BYTES_PER_BLOCK)?,
        })
    }

    /// Makes this the calling thread's context until the result is dropped.
    pub fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Current { driver: self.driver, _context: std::marker::PhantomData })
    }

    pub fn load(self: &Arc<Self>, binary: &[u8], name: &str, shared_bytes: usize) -> Result<Function> {
        let name = CString::new(name).expect("a template's name has no NUL");
        let (_current, mut module) = (self.enter()?, null_mut());
        // SAFETY: `binary` is a whole image from the compiler, and the results outlive the calls.
        unsafe {
            call!(self.driver, cuModuleLoadData(&mut module, binary.as_ptr()))?;
            let mut function = Function { context: self.clone(), module, handle: null_mut() };
            call!(self.driver, cuModuleGetFunction(&mut function.handle, module, name.as_ptr()))?;
            let bytes = shared_bytes as c_int;
            call!(self.driver, cuFuncSetAttribute(function.handle, FUNCTION_DYNAMIC_SHARED_BYTES, bytes))?;
            Ok(function)
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: `new` retained the context. A failure means that the driver has already shut down.
        unsafe { (self.driver.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}

/// A loaded kernel.
pub(crate) struct Function {
    context: Arc<Context>,
    module: Handle,
    handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread, and by several at once.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Drop for Function {
    fn drop(&mut self) {
        if let Ok(current) = self.context.enter() {
            // SAFETY: the module is ours alone, and the driver lets its queued launches finish first.
            current.despite_captures(|| _ = unsafe { (current.driver.cuModuleUnload)(self.module) });
        }
    }
}

/// Proof that a context is current on this thread.
pub(crate) struct Current<'a> {
    driver: &'static Driver,
    _context: std::marker::PhantomData<(&'a Context, Handle)>,
}

impl Current<'_> {
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        unsafe { call!(self.driver, cuCtxSynchronize()) }
    }

    pub fn allocate_zeros(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the range that is cleared, and freed if that fails, is the one just allocated.
        unsafe {
            match (self.driver.cuMemAlloc_v2)(&mut address, bytes) {
                OUT_OF_MEMORY => return Err(Error::OutOfMemory(bytes)),
                status => self.driver.check("cuMemAlloc_v2", status)?,
            }
            let cleared = call!(self.driver, cuMemsetD8_v2(address, 0, bytes)).and_then(|()| self.synchronize());
            cleared.inspect_err(|_| self.free(address))?;
        }
        Ok(address)
    }

    /// # Safety
    /// `address` must come from `allocate_zeros`, and not be used again.
    pub unsafe fn free(&self, address: u64) {
        // SAFETY: passed on to the caller.
        self.despite_captures(|| _ = unsafe { (self.driver.cuMemFree_v2)(address) });
    }

    /// # Safety
    /// `address` must start device memory of at least `bytes.len()` bytes.
    pub unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self.driver, cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len())) }
    }

    /// # Safety
    /// `address` must start device memory of at least `bytes.len()` bytes.
    pub unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(self.driver, cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, bytes.len())) }
    }

    /// Writes TMA's description of the tensor at `address` into `encoded`, which is aligned to 64 bytes.
    pub fn encode(&self, map: &TensorMap, address: u64, encoded: &mut [u8; TensorMap::BYTES]) -> Result<()> {
        const NOT_INTERLEAVED: c_int = 0;
        const FETCH_128_BYTES: c_int = 2;
        const FETCH_256_BYTES: c_int = 3;
        const FILL_ZEROS: c_int = 0;
        const TFLOAT32: c_int = 11;
        // Floats are only ever copied for the tensor cores, which would truncate what TMA rounds. Others are plain bits.
        let element_type = if map.element_bytes == 4 { TFLOAT32 } else { map.element_bytes.ilog2() as c_int };
        // The widths 32, 64 and 128 are the swizzle modes 1, 2 and 3.
        let swizzle = map.row_bytes().ilog2() as c_int - 4;
        // SAFETY: each array has an entry for every axis, but for the strides, which leave out the innermost.
        unsafe {
            call!(
                self.driver,
                cuTensorMapEncodeTiled(
                    encoded.as_mut_ptr(),
                    element_type,
                    TensorMap::RANK as u32,
                    address,
                    map.sizes.as_ptr(),
                    map.stride_bytes[1..].as_ptr(),
                    map.box_sizes.as_ptr(),
                    map.steps.as_ptr(),
                    NOT_INTERLEAVED,
                    swizzle,
                    if map.has_long_rows() { FETCH_256_BYTES } else { FETCH_128_BYTES },
                    FILL_ZEROS,
                )
            )
        }
    }

    /// The CUDA graph that a stream is being captured into, if any.
    ///
    /// # Safety
    /// The stream must be null or one of this context.
    pub unsafe fn capture_of(&self, stream: Handle) -> Result<Option<Capture<'_>>> {
        const ACTIVE: c_int = 1;
        let (mut status, mut graph) = (0, null_mut());
        // SAFETY: the caller vouches for the stream, the results outlive the call, and the other outputs are optional.
        unsafe {
            let (no_id, no_list, no_count) = (null_mut(), null_mut(), null_mut());
            call!(
                self.driver,
                cuStreamGetCaptureInfo_v3(stream, &mut status, no_id, &mut graph, no_list, no_list, no_count)
            )?;
        }
        Ok((status == ACTIVE).then_some(Capture { current: self, graph }))
    }

    /// Makes calls that create or free something, which by default would spoil a capture that is under way on any stream.
    fn despite_captures<T>(&self, calls: impl FnOnce() -> T) -> T {
        let mut mode = RELAXED;
        // SAFETY: the call swaps one integer with the thread's mode.
        let mut swap = || unsafe { (self.driver.cuThreadExchangeStreamCaptureMode)(&mut mode) };
        swap();
        let result = calls();
        swap();
        result
    }

    /// Queues a kernel. With `overlap` it may start while the one before it drains.
    ///
    /// # Safety
    /// `parameters` must be the kernel's one parameter, with pointers that are valid until it has run, and `stream`
    /// null or a stream of this context. With `overlap`, the kernel must wait for its predecessor by itself.
    pub unsafe fn launch(
        &self,
        function: &Function,
        grid: Grid,
        parameters: &[u8],
        overlap: bool,
        stream: *mut c_void,
    ) -> Result<()> {
        let attribute = LaunchAttribute { id: LAUNCH_PROGRAMMATIC_SERIALIZATION, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let config = LaunchConfig {
            grid: [grid.blocks as c_uint, 1, 1],
            block: [grid.threads as c_uint, 1, 1],
            shared_bytes: grid.shared_bytes as c_uint,
            stream,
            attributes: &attribute,
            attribute_count: overlap.into(),
        };
        // SAFETY: passed on to the caller. The driver copies the parameters before it returns.
        unsafe { call!(self.driver, cuLaunchKernelEx(&config, function.handle, &parameters.as_ptr(), null_mut())) }
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: `enter` pushed a context on this thread, which this value cannot leave.
        unsafe { (self.driver.cuCtxPopCurrent_v2)(&mut null_mut()) };
    }
}

/// A CUDA graph that is being captured.
pub(crate) struct Capture<'a> {
    current: &'a Current<'a>,
    graph: Handle,
}

impl Capture<'_> {
    /// Has the driver call `release(object)` once the graph and all its copies are gone. That must not call CUDA.
    ///
    /// # Safety
    /// The call must be sound at any later time, and on any thread.
    pub unsafe fn on_destruction(&self, release: unsafe extern "C" fn(*mut c_void), object: *mut c_void) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: c_uint = 1;
        const MOVE: c_uint = 1;
        let (driver, mut handle) = (self.current.driver, null_mut());
        // SAFETY: the graph lives while it is captured, and takes over the new object's one reference.
        unsafe {
            call!(driver, cuUserObjectCreate(&mut handle, object, release, 1, NO_DESTRUCTOR_SYNC))?;
            call!(driver, cuGraphRetainUserObject(self.graph, handle, 1, MOVE))
        }
    }
}
