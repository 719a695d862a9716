//! NVRTC, which turns a kernel's source into a binary for one architecture.

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::library::library;
use crate::error::{Error, Result};
use crate::kernel::{Source, TEMPLATES};
use crate::target::Target;

type Program = *mut c_void;

library! {
    struct Nvrtc {
        fn nvrtcVersion(*mut c_int, *mut c_int);
        fn nvrtcCreateProgram(
            *mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char
        );
        fn nvrtcCompileProgram(Program, c_int, *const *const c_char);
        fn nvrtcGetProgramLogSize(Program, *mut usize);
        fn nvrtcGetProgramLog(Program, *mut u8);
        fn nvrtcGetCUBINSize(Program, *mut usize);
        fn nvrtcGetCUBIN(Program, *mut u8);
        fn nvrtcDestroyProgram(*mut Program);
    }
}

const LIBRARY: &str = if cfg!(windows) { "nvrtc64_130_0.dll" } else { "libnvrtc.so.13" };

impl Source {
    /// The kernel's binary for a card, straight from the compiler.
    pub fn compile(&self, card: &Target) -> Result<Vec<u8>> {
        let architecture = format!("--gpu-architecture={}", card.architecture());
        Nvrtc::get()?.compile(self, &[&architecture, "--std=c++20", "--device-as-default-execution-space", "-w"])
    }
}

impl Nvrtc {
    /// The library that `FERRODNN_NVRTC` names, or else the one on the loader's path or in the toolkit.
    fn get() -> Result<&'static Self> {
        static COMPILER: OnceLock<std::result::Result<Nvrtc, String>> = OnceLock::new();
        let compiler = COMPILER.get_or_init(|| {
            // SAFETY: the library is NVRTC, and the table repeats the signatures of nvrtc.h.
            let load = |path: OsString| unsafe { Self::load(&path).inspect(|it| it.load_builtins(path.as_ref())) };
            let toolkit = PathBuf::from(std::env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
            let loaded = match std::env::var_os("FERRODNN_NVRTC") {
                Some(path) => load(path),
                None => load(LIBRARY.into())
                    .or_else(|error| load(toolkit.join("lib64").join(LIBRARY).into()).or(Err(error))),
            };
            loaded.map_err(|error| error.to_string())
        });
        compiler.as_ref().map_err(|cause| Error::NoCompiler(cause.clone()))
    }

    /// NVRTC opens its second half by name alone, which fails outside the loader's path unless that is loaded already.
    fn load_builtins(&self, own_path: &Path) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the call writes two integers, and the file beside NVRTC is the one that it would load itself.
        let builtins = unsafe {
            (self.nvrtcVersion)(&mut major, &mut minor);
            libloading::Library::new(own_path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")))
        };
        std::mem::forget(builtins);
    }

    fn compile(&self, source: &Source, options: &[&str]) -> Result<Vec<u8>> {
        let started = std::time::Instant::now();
        let main = CStrings::new([&*source.text, &source.name]);
        let headers = CStrings::new(TEMPLATES.iter().map(|&(_, text)| text));
        let names = CStrings::new(TEMPLATES.iter().map(|&(name, _)| name));
        let options = CStrings::new(options.iter().copied());
        let (nvrtc, mut program) = (self, std::ptr::null_mut());
        // SAFETY: the arrays have the lengths given and outlive the program, and each result is copied into a vector
        // of the size that NVRTC reports for it. NVRTC answers a null program with an error.
        let (succeeded, output) = unsafe {
            let (text, name) = (main.pointers[0], main.pointers[1]);
            (nvrtc.nvrtcCreateProgram)(&mut program, text, name, headers.len(), headers.as_ptr(), names.as_ptr());
            let succeeded = (nvrtc.nvrtcCompileProgram)(program, options.len(), options.as_ptr()) == 0;
            let (size_of, copy) = match succeeded {
                true => (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
                false => (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog),
            };
            let mut size = 0;
            size_of(program, &mut size);
            let mut output = vec![0; size];
            copy(program, output.as_mut_ptr());
            (nvrtc.nvrtcDestroyProgram)(&mut program);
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
