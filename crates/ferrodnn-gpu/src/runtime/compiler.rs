//! NVRTC and hipRTC, which turn a kernel's source into a binary for one architecture.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::driver::{newest_cuda, rocm_paths};
use super::library::{self, first_of, functions, variable};
use crate::error::{Error, Result};
use crate::kernel::{Source, TEMPLATES};
use crate::target::{Target, Vendor};

type Program = *mut c_void;

functions! {
    struct Functions {
        fn version(*mut c_int, *mut c_int) = nvrtcVersion | hiprtcVersion;
        fn create(*mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char)
            = nvrtcCreateProgram | hiprtcCreateProgram;
        fn compile(Program, c_int, *const *const c_char) = nvrtcCompileProgram | hiprtcCompileProgram;
        fn log_size(Program, *mut usize) = nvrtcGetProgramLogSize | hiprtcGetProgramLogSize;
        fn log(Program, *mut u8) = nvrtcGetProgramLog | hiprtcGetProgramLog;
        fn binary_size(Program, *mut usize) = nvrtcGetCUBINSize | hiprtcGetCodeSize;
        fn binary(Program, *mut u8) = nvrtcGetCUBIN | hiprtcGetCode;
        fn destroy(*mut Program) = nvrtcDestroyProgram | hiprtcDestroyProgram;
    }
}

impl Source {
    /// The kernel's binary for a card, straight from the compiler.
    pub fn compile(&self, card: &Target) -> Result<Vec<u8>> {
        let (compiler, architecture) = (Compiler::get(card.vendor())?, card.architecture());
        match card.vendor() {
            Vendor::Nvidia => compiler.compile(
                self,
                &[
                    &format!("--gpu-architecture={architecture}"),
                    "--std=c++20",
                    "--device-as-default-execution-space",
                    "-w",
                ],
            ),
            Vendor::Amd => {
                compiler.compile(self, &[&format!("--offload-arch={architecture}"), "-std=c++20", "-O3", "-w"])
            }
        }
    }
}

pub(super) struct Compiler {
    functions: Functions,
    /// Major and minor.
    pub version: [c_int; 2],
}

impl Compiler {
    /// The first that suits the driver: of those that the environment lists, or else of the usual ones.
    pub fn get(vendor: Vendor) -> Result<&'static Self> {
        static COMPILERS: [OnceLock<std::result::Result<Compiler, String>>; 2] = [const { OnceLock::new() }; 2];
        let compiler = COMPILERS[vendor as usize].get_or_init(|| {
            let listed = |name| variable(name).map(|list| std::env::split_paths(&list).collect());
            let paths = match vendor {
                Vendor::Nvidia => listed("FERRODNN_NVRTC").unwrap_or_else(nvrtc_paths),
                Vendor::Amd => listed("FERRODNN_HIPRTC").unwrap_or_else(|| rocm_paths("libhiprtc")),
            };
            first_of(&paths, |path| Self::load(vendor, path))
        });
        compiler.as_ref().map_err(|cause| Error::NoCompiler { vendor, cause: cause.clone() })
    }

    fn load(vendor: Vendor, path: &Path) -> std::result::Result<Self, String> {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the library is the vendor's compiler, and the call writes two integers.
        let functions = unsafe {
            let functions = Functions::find(&library::open(path)?, vendor)?;
            (functions.version.function)(&mut major, &mut minor);
            functions
        };
        if vendor == Vendor::Nvidia {
            if let Some(newest) = newest_cuda().filter(|&newest| newest < major as usize) {
                return Err(format!("{} is of CUDA {major}, and the driver of CUDA {newest}", path.display()));
            }
            // NVRTC opens its second half by name alone, which fails outside the loader's path unless that is loaded.
            // SAFETY: the file beside NVRTC is the one that it would load itself.
            let _ = unsafe { library::open(path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"))) };
        }
        Ok(Self { functions, version: [major, minor] })
    }

    fn compile(&self, source: &Source, options: &[&str]) -> Result<Vec<u8>> {
        let started = std::time::Instant::now();
        let main = CStrings::new([&*source.text, &source.name]);
        let headers = CStrings::new(TEMPLATES.iter().map(|&(_, text)| text));
        let names = CStrings::new(TEMPLATES.iter().map(|&(name, _)| name));
        let options = CStrings::new(options.iter().copied());
        let (Functions { create, compile, log_size, log, binary_size, binary, destroy, .. }, mut program) =
            (&self.functions, std::ptr::null_mut());
        // SAFETY: the arrays have the lengths given and outlive the program, and each result is copied into a vector
        // of the size that the compiler reports for it.
        let (succeeded, output) = unsafe {
            let (text, name) = (main.pointers[0], main.pointers[1]);
            let status = (create.function)(&mut program, text, name, headers.len(), headers.as_ptr(), names.as_ptr());
            if status != 0 {
                return Err(Error::Driver { call: create.name, message: format!("status {status}") });
            }
            let succeeded = (compile.function)(program, options.len(), options.as_ptr()) == 0;
            let (size_of, copy) = if succeeded { (binary_size, binary) } else { (log_size, log) };
            let mut size = 0;
            (size_of.function)(program, &mut size);
            // Only NVRTC counts the NUL that ends a log.
            let mut output = vec![0; size + usize::from(!succeeded)];
            (copy.function)(program, output.as_mut_ptr());
            (destroy.function)(&mut program);
            (succeeded, output)
        };
        tracing::debug!("compiled {} in {:.0?}", source.name, started.elapsed());
        if succeeded {
            return Ok(output);
        }
        let log = CStr::from_bytes_until_nul(&output).unwrap_or_default().to_string_lossy().into_owned();
        Err(Error::Compile { kernel: source.name.clone(), log })
    }
}

/// NVRTC 13 and then 12, each on the loader's path and then in the toolkit.
fn nvrtc_paths() -> Vec<PathBuf> {
    let toolkit = variable("CUDA_HOME").unwrap_or("/usr/local/cuda".into()).join("lib64");
    let name = |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
    [13, 12].into_iter().flat_map(|major| [name(major).into(), toolkit.join(name(major))]).collect()
}

/// An array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owners: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let owners: Vec<_> = texts.into_iter().map(|text| CString::new(text).expect("source has no NUL")).collect();
        Self { pointers: owners.iter().map(|text| text.as_ptr()).collect(), _owners: owners }
    }

    fn len(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_agrees_with_amds_header() {
        crate::runtime::headers::check("hip/hiprtc.h", super::Functions::SIGNATURES, &[]);
    }
}
