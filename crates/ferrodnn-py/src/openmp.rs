//! PyTorch's threads. They spin after each of its operations, so a pool of ours would have to fight them for cores.

use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use ferrodnn_cpu::{Pool, Threads};
use libloading::Library;

type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type Query = unsafe extern "C" fn() -> c_int;

/// A team of an OpenMP runtime, through the entry point of GCC's that LLVM's and Intel's also have.
pub struct Team {
    size: usize,
    /// The one process that may use it. A forked child has none of the runtime's threads, and would wait for them.
    process: Option<u32>,
    parallel: Parallel,
    thread_number: Query,
    most_threads: Query,
    _library: Library,
}

impl Team {
    /// The runtime that this library is linked with, if it has one.
    ///
    /// # Safety
    /// Opening the library must be harmless, as it is when it is already loaded.
    pub unsafe fn of(library: &std::path::Path, size: usize) -> Option<Self> {
        // SAFETY: the caller vouches for the library, and these are the signatures of the functions.
        unsafe {
            let library = Library::new(library).ok()?;
            let parallel = *library.get(b"GOMP_parallel").ok()?;
            let thread_number = *library.get(b"omp_get_thread_num").ok()?;
            let most_threads = *library.get(b"omp_get_max_threads").ok()?;
            Some(Self {
                size: size.min(allowed_processors()),
                process: (!is_forked()).then(std::process::id),
                parallel,
                thread_number,
                most_threads,
                _library: library,
            })
        }
    }
}

/// How many processors the process may keep busy. PyTorch counts the machine's, whatever a container's CPU quota is.
fn allowed_processors() -> usize {
    // The standard library also counts the asking thread's affinity, which `OMP_PROC_BIND` narrows to one core.
    let unbound = std::thread::Builder::new().spawn(|| {
        #[cfg(target_os = "linux")]
        // SAFETY: the set is a bit mask of the size that is given, and the call affects only this thread.
        unsafe {
            let everywhere = [u64::MAX; size_of::<libc::cpu_set_t>() / 8];
            libc::sched_setaffinity(0, size_of_val(&everywhere), everywhere.as_ptr().cast());
        }
        std::thread::available_parallelism()
    });
    unbound.ok().and_then(|thread| thread.join().ok()?.ok()).map_or(usize::MAX, usize::from)
}

/// Whether Linux has marked this process as forked without a new program, in the ninth field of its status.
fn is_forked() -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let flags = status.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(6)?.parse::<u64>().ok());
    flags.is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}

impl Threads for Team {
    fn count(&self) -> usize {
        self.size
    }

    fn run(&self, work: &(dyn Fn(usize) + Sync)) {
        unsafe extern "C" fn enter(member: *mut c_void) {
            // SAFETY: `run` passes a pointer to this type, and waits for the team.
            unsafe { (*member.cast::<&(dyn Fn() + Sync)>())() }
        }

        // SAFETY: any thread may ask. A data loader's worker has lowered the number to one, and must keep to it.
        let size = self.size.min(unsafe { (self.most_threads)() } as usize);
        if self.process != Some(std::process::id()) {
            return Pool(size).run(work);
        }
        let panic = Mutex::new(None);
        let member: &(dyn Fn() + Sync) = &|| {
            // SAFETY: any thread may ask for its number.
            let number = unsafe { (self.thread_number)() } as usize;
            if let (Err(payload), Ok(mut panic)) = (catch_unwind(AssertUnwindSafe(|| work(number))), panic.lock()) {
                *panic = Some(payload);
            }
        };
        // SAFETY: `enter` gets what it expects.
        unsafe { (self.parallel)(enter, (&raw const member).cast_mut().cast(), size as c_uint, 0) };
        if let Ok(Some(payload)) = panic.into_inner() {
            resume_unwind(payload);
        }
    }
}
