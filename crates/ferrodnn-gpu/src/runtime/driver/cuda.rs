//! What is particular to NVIDIA's driver.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::calls::{Common, Driver, Handle, Launch, call};
use crate::error::{Error, Result};
use crate::kernel::TensorMap;
use crate::runtime::library::{self, functions};
use crate::target::{Isa, Target, Vendor};

/// The oldest compute capability that the kernels are written for.
const OLDEST: usize = 75;
const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;
const ATTRIBUTE_SHARED_BYTES_PER_BLOCK: c_int = 97;
const FUNCTION_DYNAMIC_SHARED_BYTES: c_int = 8;
const LAUNCH_PROGRAMMATIC_SERIALIZATION: c_int = 6;

functions! {
    pub(super) struct Cuda {
        fn retain_context(*mut Handle, c_int) = cuDevicePrimaryCtxRetain;
        fn release_context(c_int) = cuDevicePrimaryCtxRelease_v2;
        fn push_context(Handle) = cuCtxPushCurrent_v2;
        fn pop_context(*mut Handle) = cuCtxPopCurrent_v2;
        fn set_function_attribute(Handle, c_int, c_int) = cuFuncSetAttribute;
        fn launch(*const c_void, Handle, *const *const u8, *mut Handle) = cuLaunchKernelEx;
        fn create_graph(*mut Handle, c_uint) = cuGraphCreate;
        fn add_node(*mut Handle, Handle, *const Handle, usize, *const c_void) = cuGraphAddKernelNode_v2;
        fn add_edges(Handle, *const Handle, *const Handle, *const u8, usize) = cuGraphAddDependencies_v2;
        fn instantiate(*mut Handle, Handle, u64) = cuGraphInstantiateWithFlags;
        fn update_node(Handle, Handle, *const c_void) = cuGraphExecKernelNodeSetParams_v2;
        fn launch_graph(Handle, Handle) = cuGraphLaunch;
        fn destroy_executable(Handle) = cuGraphExecDestroy;
        fn destroy_graph(Handle) = cuGraphDestroy;
        fn encode_tensor_map(
            *mut u8, c_int, u32, u64, *const u64, *const u64, *const u32, *const u32, c_int, c_int, c_int, c_int
        ) = cuTensorMapEncodeTiled;
    }
}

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

/// The driver's functions. It is loaded when they are first asked for.
pub(super) fn functions() -> Result<&'static (Common, Cuda)> {
    static DRIVER: OnceLock<std::result::Result<(Common, Cuda), String>> = OnceLock::new();
    // SAFETY: this is the driver's library.
    let driver = DRIVER.get_or_init(|| unsafe {
        let library = library::open(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" })?;
        Ok((Common::find(&library, Vendor::Nvidia)?, Cuda::find(&library, Vendor::Nvidia)?))
    });
    driver.as_ref().map_err(|cause| Error::NoDriver { vendor: Vendor::Nvidia, cause: cause.clone() })
}

/// The major version of CUDA that the driver runs the binaries of, if there is a driver.
pub(crate) fn newest_cuda() -> Option<usize> {
    functions().and_then(|(common, _)| common.version_number()).ok().map(|version| version / 1000)
}

/// A GPU's primary context, which is the one that PyTorch and the CUDA runtime use, so their pointers are valid in it.
pub(super) struct PrimaryContext {
    common: &'static Common,
    cuda: &'static Cuda,
    device: c_int,
    handle: Handle,
}

// SAFETY: the driver's handles may be used from any thread, and by several at once.
unsafe impl Send for PrimaryContext {}
// SAFETY: as above.
unsafe impl Sync for PrimaryContext {}

impl PrimaryContext {
    pub fn retain(ordinal: usize) -> Result<Self> {
        let (common, cuda) = functions()?;
        let (device, mut handle) = (common.open(Vendor::Nvidia.device_kind(), ordinal)?, null_mut());
        // SAFETY: the result outlives the call.
        unsafe { call!(common, cuda.retain_context(&mut handle, device)) }?;
        Ok(Self { common, cuda, device, handle })
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: the context is retained. A failure means that the driver has already shut down.
        unsafe { (self.cuda.release_context.function)(self.device) };
    }
}

impl Driver for PrimaryContext {
    fn common(&self) -> &'static Common {
        self.common
    }

    fn device(&self) -> c_int {
        self.device
    }

    fn target(&self) -> Result<Target> {
        let attribute = |id| self.common.attribute(self.device, id);
        let (major, minor) = (attribute(ATTRIBUTE_CAPABILITY_MAJOR)?, attribute(ATTRIBUTE_CAPABILITY_MINOR)?);
        if 10 * major + minor < OLDEST {
            let rule =
                format!("the card has compute capability {major}.{minor}, and the cuda device needs 7.5 or later");
            return Err(Error::Unsupported(rule));
        }
        Ok(Target {
            isa: Isa::Sm(10 * major + minor),
            multiprocessors: attribute(ATTRIBUTE_MULTIPROCESSORS)?,
            shared_bytes: attribute(ATTRIBUTE_SHARED_BYTES_PER_BLOCK)?,
        })
    }

    /// The driver keeps a stack of contexts by itself.
    fn enter(&self) -> Result<c_int> {
        let Self { common, cuda, .. } = self;
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(common, cuda.push_context(self.handle)) }.map(|()| 0)
    }

    unsafe fn leave(&self, _: c_int) {
        // SAFETY: the caller has pushed a context on this thread.
        unsafe { (self.cuda.pop_context.function)(&mut null_mut()) };
    }

    unsafe fn allow_shared(&self, function: Handle, bytes: usize) -> Result<()> {
        let Self { common, cuda, .. } = self;
        // SAFETY: the caller vouches for the function.
        unsafe { call!(common, cuda.set_function_attribute(function, FUNCTION_DYNAMIC_SHARED_BYTES, bytes as c_int)) }
    }

    unsafe fn launch(&self, Launch { function, grid, parameters, overlaps, stream }: Launch) -> Result<()> {
        let attribute = LaunchAttribute { id: LAUNCH_PROGRAMMATIC_SERIALIZATION, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let config = LaunchConfig {
            grid: [grid.blocks as c_uint, 1, 1],
            block: [grid.threads as c_uint, 1, 1],
            shared_bytes: grid.shared_bytes as c_uint,
            stream,
            attributes: &attribute,
            attribute_count: overlaps.into(),
        };
        let Self { common, cuda, .. } = self;
        // SAFETY: passed on to the caller. The driver copies the parameters before it returns.
        unsafe { call!(common, cuda.launch((&raw const config).cast(), function, &parameters.as_ptr(), null_mut())) }
    }
}

/// Writes TMA's description of the tensor at `address` into `encoded`, which is aligned to 64 bytes.
pub(super) fn encode(map: &TensorMap, address: u64, encoded: &mut [u8; TensorMap::BYTES]) -> Result<()> {
    const NOT_INTERLEAVED: c_int = 0;
    const FETCH_128_BYTES: c_int = 2;
    const FETCH_256_BYTES: c_int = 3;
    const FILL_ZEROS: c_int = 0;
    const TFLOAT32: c_int = 11;
    // Floats are only ever copied for the tensor cores, which would truncate what TMA rounds. Others are plain bits.
    let element_type = if map.element_bytes == 4 { TFLOAT32 } else { map.element_bytes.ilog2() as c_int };
    // The widths 32, 64 and 128 are the swizzle modes 1, 2 and 3.
    let swizzle = map.row_bytes().ilog2() as c_int - 4;
    let (common, cuda) = functions()?;
    // SAFETY: each array has an entry for every axis, but for the strides, which leave out the innermost.
    unsafe {
        call!(
            common,
            cuda.encode_tensor_map(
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
