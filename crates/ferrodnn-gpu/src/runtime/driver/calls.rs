//! The calls that CUDA's driver and HIP's runtime share, and the trait for what they do differently.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::error::{Error, Result};
use crate::kernel::Grid;
use crate::runtime::library::functions;
use crate::target::Target;

pub(crate) type Handle = *mut c_void;

pub(super) const OUT_OF_MEMORY: c_int = 2;
/// The capture mode that forbids no calls.
pub(super) const RELAXED: c_int = 2;
pub(super) const CAPTURE_IS_ACTIVE: c_int = 1;
pub(super) const NO_DESTRUCTOR_SYNC: c_uint = 1;
pub(super) const MOVE_REFERENCE: c_uint = 1;

functions! {
    pub(super) struct Common {
        fn init(c_uint) = cuInit | hipInit;
        fn version(*mut c_int) = cuDriverGetVersion | hipDriverGetVersion;
        fn error_text(c_int, *mut *const c_char) = cuGetErrorString | hipDrvGetErrorString;
        fn device_count(*mut c_int) = cuDeviceGetCount | hipGetDeviceCount;
        fn device(*mut c_int, c_int) = cuDeviceGet | hipDeviceGet;
        fn device_name(*mut c_char, c_int, c_int) = cuDeviceGetName | hipDeviceGetName;
        fn device_attribute(*mut c_int, c_int, c_int) = cuDeviceGetAttribute | hipDeviceGetAttribute;
        fn synchronize() = cuCtxSynchronize | hipDeviceSynchronize;
        fn allocate(*mut u64, usize) = cuMemAlloc_v2 | hipMalloc;
        fn free(u64) = cuMemFree_v2 | hipFree;
        fn fill(u64, u8, usize) = cuMemsetD8_v2 | hipMemsetD8;
        fn upload(u64, *const u8, usize) = cuMemcpyHtoD_v2 | hipMemcpyHtoD;
        fn download(*mut u8, u64, usize) = cuMemcpyDtoH_v2 | hipMemcpyDtoH;
        fn load_module(*mut Handle, *const u8) = cuModuleLoadData | hipModuleLoadData;
        fn unload_module(Handle) = cuModuleUnload | hipModuleUnload;
        fn function(*mut Handle, Handle, *const c_char) = cuModuleGetFunction | hipModuleGetFunction;
        fn create_event(*mut Handle, c_uint) = cuEventCreate | hipEventCreateWithFlags;
        fn destroy_event(Handle) = cuEventDestroy_v2 | hipEventDestroy;
        fn record_event(Handle, Handle) = cuEventRecord | hipEventRecord;
        fn await_event(Handle) = cuEventSynchronize | hipEventSynchronize;
        fn elapsed_time(*mut f32, Handle, Handle) = cuEventElapsedTime | hipEventElapsedTime;
        fn capture_info(Handle, *mut c_int, *mut u64, *mut Handle, *mut Handle, *mut usize)
            = cuStreamGetCaptureInfo_v2 | hipStreamGetCaptureInfo_v2;
        fn exchange_capture_mode(*mut c_int) = cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode;
        fn create_user_object(*mut Handle, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint)
            = cuUserObjectCreate | hipUserObjectCreate;
        fn retain_user_object(Handle, Handle, c_uint, c_uint) = cuGraphRetainUserObject | hipGraphRetainUserObject;
    }
}

/// Calls a function of a table, and has `common` turn its status into a `Result` that names it.
macro_rules! call {
    ($common:expr, $table:ident.$field:ident($($argument:expr),* $(,)?)) => {
        $common.check($table.$field.name, ($table.$field.function)($($argument),*))
    };
    ($common:expr, $field:ident($($argument:expr),* $(,)?)) => {
        $common.check($common.$field.name, ($common.$field.function)($($argument),*))
    };
}
pub(super) use call;

impl Common {
    pub fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static C string.
        let known = unsafe { ((self.error_text.function)(status, &mut text) == 0).then(|| CStr::from_ptr(text)) };
        let message = known.map_or_else(|| format!("status {status}"), |text| text.to_string_lossy().into_owned());
        Err(Error::Driver { call, message })
    }

    /// The driver's own number for a GPU.
    pub fn open(&self, kind: &'static str, ordinal: usize) -> Result<c_int> {
        let (mut count, mut device) = (0, 0);
        // SAFETY: the results outlive the calls.
        unsafe {
            call!(self, init(0))?;
            call!(self, device_count(&mut count))?;
            if ordinal >= count as usize {
                return Err(Error::NoSuchDevice { kind, ordinal, count: count as usize });
            }
            call!(self, device(&mut device, ordinal as c_int))?;
        }
        Ok(device)
    }

    pub fn attribute(&self, device: c_int, id: c_int) -> Result<usize> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { call!(self, device_attribute(&mut value, id, device)) }.map(|()| value as usize)
    }

    pub fn version_number(&self) -> Result<usize> {
        let mut version = 0;
        // SAFETY: `version` outlives the call.
        unsafe { call!(self, version(&mut version)) }.map(|()| version as usize)
    }
}

/// A kernel with all that one run of it needs.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub function: Handle,
    pub grid: Grid,
    pub parameters: &'a [u8],
    /// Whether it may start while the kernel before it drains.
    pub overlaps: bool,
    pub stream: Handle,
}

/// One GPU, behind its vendor's driver.
pub(super) trait Driver: Send + Sync {
    fn common(&self) -> &'static Common;

    /// The driver's own number for it.
    fn device(&self) -> c_int;

    fn target(&self) -> Result<Target>;

    /// Makes it the calling thread's GPU, and gives what [`leave`](Self::leave) needs to undo that.
    fn enter(&self) -> Result<c_int>;

    /// # Safety
    /// It must undo this thread's latest `enter`, whose result this is.
    unsafe fn leave(&self, previous: c_int);

    /// Lets a kernel be launched with this much shared memory.
    ///
    /// # Safety
    /// The function must be loaded.
    unsafe fn allow_shared(&self, function: Handle, bytes: usize) -> Result<()>;

    /// # Safety
    /// The thread must have entered the GPU, and the launch be as [`Current::launch`](super::context::Current::launch) asks.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;
}
