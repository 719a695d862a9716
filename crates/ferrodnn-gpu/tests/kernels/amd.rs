//! The portable kernels compile for AMD's GPUs. `scripts/check-hip` runs this with hipRTC.

use std::ffi::{CString, c_char, c_int, c_void};

use ferrodnn_gpu::{Source, TEMPLATES, Target};
use libloading::Library;

use crate::{check, compile};

type Texts = *const *const c_char;

#[test]
fn every_portable_family_compiles_for_gfx942_and_gfx1100() {
    let Some(path) = std::env::var_os("FERRODNN_HIPRTC") else {
        return crate::skip(&"FERRODNN_HIPRTC does not name libhiprtc.so");
    };
    // SAFETY: the user says that this is hipRTC.
    let hiprtc = unsafe { Library::new(path) }.unwrap();
    let families = compile::sources(Target { capability: 0, multiprocessors: 304, shared_bytes: 64 << 10 }, 4);
    let all = families.values().flatten().flat_map(|source| ["gfx942", "gfx1100"].map(|card| (source, card)));
    check::in_parallel(all, |(source, card)| compile_for(&hiprtc, source, card));
    println!("compiled {:?}", families.keys());
}

fn compile_for(hiprtc: &Library, source: &Source, card: &str) -> Result<(), String> {
    let owned = |texts: Vec<&str>| texts.into_iter().map(|text| CString::new(text).unwrap()).collect::<Vec<_>>();
    let (names, headers) = TEMPLATES.iter().copied().unzip();
    let architecture = format!("--offload-arch={card}");
    let lists =
        [vec![&*source.text, &source.name], headers, names, vec![&architecture, "-std=c++20", "-O3", "-w"]].map(owned);
    let [main, headers, names, options] =
        lists.each_ref().map(|list| list.iter().map(|text| text.as_ptr()).collect::<Vec<_>>());

    type Create = unsafe extern "C" fn(*mut *mut c_void, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
    type Compile = unsafe extern "C" fn(*mut c_void, c_int, Texts) -> c_int;
    type Get<T> = unsafe extern "C" fn(*mut c_void, *mut T) -> c_int;
    let (mut program, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the signatures are those of hiprtc.h, the arrays have the lengths given, and the log gets its size.
    unsafe {
        let create = hiprtc.get::<Create>(b"hiprtcCreateProgram").unwrap();
        create(&mut program, main[0], main[1], names.len() as c_int, headers.as_ptr(), names.as_ptr());
        if hiprtc.get::<Compile>(b"hiprtcCompileProgram").unwrap()(program, options.len() as c_int, options.as_ptr())
            == 0
        {
            return Ok(());
        }
        hiprtc.get::<Get<usize>>(b"hiprtcGetProgramLogSize").unwrap()(program, &mut size);
        let mut log = vec![0; size + 1];
        hiprtc.get::<Get<u8>>(b"hiprtcGetProgramLog").unwrap()(program, log.as_mut_ptr());
        Err(format!("{} for {card}: {}", source.name, String::from_utf8_lossy(&log)))
    }
}
