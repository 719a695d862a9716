//! Which plugins the process loads, and for how long.

use std::ffi::{CStr, c_char};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Mutex;

use ferrodnn::Result;
use ferrodnn::plugin::Plugins;
use ferrodnn_graph::abi::{plugin_loading, plugin_unloading};
use ferrodnn_graph::ensure;

use crate::buffer::{TextBuffer, slice};
use crate::handle::Handle;
use crate::status::{Status, lock, null_pointer, report, required};

static PROCESS: Mutex<Process> = Mutex::new(Process {
    engines: Search::DEFAULT,
    heuristics: Search::DEFAULT,
    unloads_eagerly: false,
    loaded: None,
    handles: 0,
});

struct Process {
    engines: Search,
    heuristics: Search,
    unloads_eagerly: bool,
    loaded: Option<Plugins>,
    handles: usize,
}

/// Where plugins of one kind are looked for.
struct Search {
    paths: Vec<PathBuf>,
    includes_default: bool,
}

impl Search {
    const DEFAULT: Self = Self { paths: Vec::new(), includes_default: true };

    fn with_default(&self, default: PathBuf) -> Vec<PathBuf> {
        self.paths.iter().cloned().chain(self.includes_default.then_some(default)).collect()
    }
}

impl Process {
    fn unload_if_due(&mut self) {
        self.loaded.take_if(|_| self.unloads_eagerly && self.handles == 0);
    }
}

/// A handle's share in the process's plugins. While there is one, their paths cannot change.
pub struct Lease(Plugins);

impl Lease {
    pub fn new() -> Self {
        let process = &mut *lock(&PROCESS);
        let loaded = process.loaded.get_or_insert_with(|| {
            let engines = process.engines.with_default(Plugins::engine_directory());
            let heuristics = process.heuristics.with_default(Plugins::heuristic_directory());
            // SAFETY: the program, or whoever runs it, has chosen these paths.
            unsafe { Plugins::load(&engines, &heuristics) }
        });
        process.handles += 1;
        Self(loaded.clone())
    }
}

impl Deref for Lease {
    type Target = Plugins;

    fn deref(&self) -> &Plugins {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut process = lock(&PROCESS);
        process.handles -= 1;
        process.unload_if_due();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnSetEnginePluginPaths_ext(count: usize, paths: *const *const c_char, mode: i32) -> Status {
    // SAFETY: there are this many C strings.
    report(|| set_paths(|process| &mut process.engines, unsafe { read_paths(paths, count) }?, mode))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnSetHeuristicPluginPaths_ext(count: usize, paths: *const *const c_char, mode: i32) -> Status {
    // SAFETY: there are this many C strings.
    report(|| set_paths(|process| &mut process.heuristics, unsafe { read_paths(paths, count) }?, mode))
}

unsafe fn read_paths(paths: *const *const c_char, count: usize) -> Result<Vec<PathBuf>> {
    // SAFETY: the caller vouches for the array.
    let paths = if count == 0 { &[] } else { unsafe { slice(paths, count, "paths") }? };
    let read = |&path: &*const c_char| match path.is_null() {
        true => Err(null_pointer("a path")),
        // SAFETY: the caller vouches for each string.
        false => Ok(path_of(unsafe { CStr::from_ptr(path) })),
    };
    paths.iter().map(read).collect()
}

#[cfg(unix)]
fn path_of(text: &CStr) -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    std::ffi::OsStr::from_bytes(text.to_bytes()).into()
}

/// Only on Unix is a path any string of bytes.
#[cfg(not(unix))]
fn path_of(text: &CStr) -> PathBuf {
    text.to_string_lossy().into_owned().into()
}

fn set_paths(search: fn(&mut Process) -> &mut Search, paths: Vec<PathBuf>, mode: i32) -> Result<()> {
    ensure!(matches!(mode, plugin_loading::ADDITIVE | plugin_loading::ABSOLUTE), "{mode} is no loading mode");
    let mut process = lock(&PROCESS);
    ensure!(process.handles == 0, Unsupported, "plugin paths cannot change while a handle lives");
    process.loaded = None;
    let search = search(&mut process);
    search.includes_default = mode == plugin_loading::ADDITIVE;
    if mode == plugin_loading::ABSOLUTE {
        search.paths.clear();
    }
    search.paths.extend(paths);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnSetPluginUnloadMode_ext(mode: i32) -> Status {
    report(|| {
        ensure!(matches!(mode, plugin_unloading::LAZY | plugin_unloading::EAGER), "{mode} is no unloading mode");
        let mut process = lock(&PROCESS);
        process.unloads_eagerly = mode == plugin_unloading::EAGER;
        process.unload_if_due();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetLoadedEnginePluginPaths_ext(
    handle: Option<&Handle>,
    count: *mut usize,
    paths: *const *mut c_char,
    max_length: *mut usize,
) -> Status {
    report(|| {
        let loaded = required(handle, "handle")?.plugins.engine_paths();
        let loaded: Vec<_> = loaded.iter().map(|path| path.to_string_lossy()).collect();
        if count.is_null() || max_length.is_null() {
            return Err(null_pointer("count or maxLength"));
        }
        // SAFETY: both numbers can be written. With `paths`, they say how many buffers there are and how long each is.
        unsafe {
            if paths.is_null() {
                max_length.write(loaded.iter().map(|path| path.len() + 1).max().unwrap_or(0));
            } else {
                ensure!(*count >= loaded.len(), "there are {} buffers for {} paths", *count, loaded.len());
                for (path, &buffer) in loaded.iter().zip(slice(paths, loaded.len(), "paths")?) {
                    required(TextBuffer::new(buffer, *max_length), "a buffer")?.write(path)?;
                }
            }
            count.write(loaded.len());
        }
        Ok(())
    })
}
