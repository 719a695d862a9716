//! What is particular to AMD's HIP runtime.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::calls::{Common, Driver, Handle, Launch, call};
use crate::error::{Error, Result};
use crate::runtime::library::{self, first_of, functions, variable};
use crate::target::{Isa, Target, Vendor};

const ATTRIBUTE_MULTIPROCESSORS: c_int = 63;
const ATTRIBUTE_SHARED_BYTES_PER_BLOCK: c_int = 74;

functions! {
    struct Hip {
        fn current_device(*mut c_int) = hipGetDevice;
        fn set_device(c_int) = hipSetDevice;
        fn properties(*mut c_void, c_int) = hipGetDevicePropertiesR0600;
        fn launch(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const u8, *mut Handle)
            = hipModuleLaunchKernel;
    }
}

/// `hipDeviceProp_tR0600`, which alone names the instruction set.
#[repr(C, align(8))]
struct Properties {
    before: [u8; 1160],
    architecture: [u8; 256],
    after: [u8; 56],
}

/// The file of the HIP runtime that the process has loaded. No other copy would know its streams.
pub fn loaded_hip_runtime() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("libamdhip64"))?;
    Some(line[line.find('/')?..].into())
}

/// Where a library of ROCm 6 or 7 may be: beside the runtime that is loaded, on the loader's path, or under `ROCM_PATH`.
pub(crate) fn rocm_paths(library: &str) -> Vec<PathBuf> {
    let beside = loaded_hip_runtime().and_then(|runtime| Some(runtime.parent()?.to_owned()));
    let installed = variable("ROCM_PATH").unwrap_or("/opt/rocm".into()).join("lib");
    let directories = beside.into_iter().chain([PathBuf::new(), installed]);
    directories
        .flat_map(|within| [".so", ".so.7", ".so.6"].map(|ending| within.join(format!("{library}{ending}"))))
        .collect()
}

/// A failure is not kept, as the process may yet load a runtime.
fn functions() -> Result<&'static (Common, Hip)> {
    static RUNTIME: OnceLock<(Common, Hip)> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    let paths = loaded_hip_runtime().map_or_else(|| rocm_paths("libamdhip64"), |path| vec![path]);
    // SAFETY: a library of this name is the runtime.
    let found = first_of(&paths, |path| unsafe {
        let library = library::open(path)?;
        Ok((Common::find(&library, Vendor::Amd)?, Hip::find(&library, Vendor::Amd)?))
    });
    found.map(|runtime| RUNTIME.get_or_init(|| runtime)).map_err(|cause| Error::NoDriver { vendor: Vendor::Amd, cause })
}

/// The GPU that this thread has chosen with `hipSetDevice`, if the process has loaded the runtime.
pub fn current_hip_device() -> Option<usize> {
    let ((common, hip), mut device) = (loaded_hip_runtime().and_then(|_| functions().ok())?, 0);
    // SAFETY: the result outlives the call.
    unsafe { call!(common, hip.current_device(&mut device)) }.ok().map(|()| device as usize)
}

/// HIP has no contexts: a thread has a current device.
pub(super) struct HipDevice {
    common: &'static Common,
    hip: &'static Hip,
    device: c_int,
}

impl HipDevice {
    pub fn open(ordinal: usize) -> Result<Self> {
        let (common, hip) = functions()?;
        Ok(Self { common, hip, device: common.open(Vendor::Amd.device_kind(), ordinal)? })
    }
}

impl Driver for HipDevice {
    fn common(&self) -> &'static Common {
        self.common
    }

    fn device(&self) -> c_int {
        self.device
    }

    fn target(&self) -> Result<Target> {
        let Self { common, hip, device } = *self;
        let mut properties = Properties { before: [0; 1160], architecture: [0; 256], after: [0; 56] };
        // SAFETY: the struct has the size and alignment of the one that the call fills.
        unsafe { call!(common, hip.properties((&raw mut properties).cast(), device)) }?;
        let name = CStr::from_bytes_until_nul(&properties.architecture).unwrap_or_default().to_string_lossy();
        Ok(Target {
            isa: isa_of(&name).ok_or_else(|| Error::Unsupported(format!("the card's architecture is {name:?}")))?,
            multiprocessors: common.attribute(device, ATTRIBUTE_MULTIPROCESSORS)?,
            shared_bytes: common.attribute(device, ATTRIBUTE_SHARED_BYTES_PER_BLOCK)?,
        })
    }

    fn enter(&self) -> Result<c_int> {
        let (&Self { common, hip, device }, mut previous) = (self, 0);
        // SAFETY: the result outlives its call.
        unsafe {
            call!(common, hip.current_device(&mut previous))?;
            if previous != device {
                call!(common, hip.set_device(device))?;
            }
        }
        Ok(previous)
    }

    unsafe fn leave(&self, previous: c_int) {
        if previous != self.device {
            // SAFETY: the call takes any number.
            unsafe { (self.hip.set_device.function)(previous) };
        }
    }

    unsafe fn allow_shared(&self, _: Handle, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn launch(&self, Launch { function, grid, parameters, stream, .. }: Launch) -> Result<()> {
        let Self { common, hip, .. } = self;
        // The hardware counts a launch's threads in 32 bits, and some runtimes let them wrap around.
        if c_uint::try_from(grid.blocks * grid.threads).is_err() {
            return Err(Error::Unsupported("a kernel needs 2^32 threads or more, which HIP cannot launch".into()));
        }
        let [blocks, threads, shared] = [grid.blocks, grid.threads, grid.shared_bytes].map(|count| count as c_uint);
        let parameters = [parameters.as_ptr()];
        // SAFETY: passed on to the caller. The runtime copies the parameters before it returns.
        unsafe {
            call!(
                common,
                hip.launch(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters.as_ptr(), null_mut())
            )
        }
    }
}

/// Of a name such as `gfx942:sramecc+:xnack-`. Code that is compiled without those features runs with or without them.
fn isa_of(name: &str) -> Option<Isa> {
    usize::from_str_radix(name.strip_prefix("gfx")?.split(':').next()?, 16).ok().map(Isa::Gfx)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::super::calls::{CAPTURE_IS_ACTIVE, MOVE_REFERENCE, NO_DESTRUCTOR_SYNC, OUT_OF_MEMORY, RELAXED};
    use super::*;
    use crate::runtime::headers;

    #[test]
    fn an_architecture_is_read_without_its_features() {
        let names = ["gfx942:sramecc+:xnack-", "gfx90a", "gfx1100", "sm_90", "gfx", ""];
        let known = [0x942, 0x90a, 0x1100].map(|number| Some(Isa::Gfx(number)));
        assert_eq!(names.map(isa_of).as_slice(), [known, [None; 3]].concat());
    }

    #[test]
    fn the_tables_and_constants_agree_with_amds_header() {
        let numbers = [
            ("hipDeviceAttributeMultiprocessorCount", ATTRIBUTE_MULTIPROCESSORS as usize),
            ("hipDeviceAttributeMaxSharedMemoryPerBlock", ATTRIBUTE_SHARED_BYTES_PER_BLOCK as usize),
            ("hipErrorOutOfMemory", OUT_OF_MEMORY as usize),
            ("hipStreamCaptureModeRelaxed", RELAXED as usize),
            ("hipStreamCaptureStatusActive", CAPTURE_IS_ACTIVE as usize),
            ("hipUserObjectNoDestructorSync", NO_DESTRUCTOR_SYNC as usize),
            ("hipGraphUserObjectMove", MOVE_REFERENCE as usize),
            ("sizeof(hipDeviceProp_tR0600)", size_of::<Properties>()),
            ("alignof(hipDeviceProp_tR0600)", align_of::<Properties>()),
            ("offsetof(hipDeviceProp_tR0600, gcnArchName)", offset_of!(Properties, architecture)),
        ];
        headers::check("hip/hip_runtime_api.h", &[Common::SIGNATURES, Hip::SIGNATURES].concat(), &numbers);
    }
}
