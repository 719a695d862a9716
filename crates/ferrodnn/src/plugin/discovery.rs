//! Finding plugins and loading them.

use std::env::consts::{DLL_EXTENSION, DLL_PREFIX};
use std::fmt::Display;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ferrodnn_graph::error;

use super::engine::EnginePlugin;
use super::heuristic::HeuristicPlugin;
use crate::Result;
use crate::device::variable;

/// Loaded plugins, for [`Handle::with_plugins`](crate::Handle::with_plugins). The default is none.
///
/// A path may be a file, a directory of `.so` files, or a name that lacks `lib` and `.so`. As in hipDNN, a relative one
/// starts at the directory of the library or program that holds this code. A plugin that cannot be loaded is skipped,
/// and the reason is logged.
#[derive(Clone, Default)]
pub struct Plugins {
    pub(super) engines: Vec<Arc<EnginePlugin>>,
    pub(super) heuristics: Vec<Arc<HeuristicPlugin>>,
}

impl Plugins {
    /// Those in `hipdnn_plugins/engines` and `hipdnn_plugins/heuristics`, or where `HIPDNN_PLUGIN_DIR` and
    /// `HIPDNN_HEURISTIC_PLUGIN_DIR` say.
    pub fn from_env() -> Self {
        // SAFETY: whoever installs a plugin or sets the variables trusts it as they trust the program.
        unsafe { Self::load(&[Self::engine_directory()], &[Self::heuristic_directory()]) }
    }

    /// Loads the engine plugins and the heuristic plugins at these paths.
    ///
    /// # Safety
    /// This runs the code of each file, which must keep to hipDNN's plugin interface if it exports that.
    pub unsafe fn load(engines: &[PathBuf], heuristics: &[PathBuf]) -> Self {
        Self {
            // SAFETY: the caller vouches for the files.
            engines: open_all(engines, |path| unsafe { EnginePlugin::open(path) }),
            // SAFETY: as above.
            heuristics: open_all(heuristics, |path| unsafe { HeuristicPlugin::open(path) }),
        }
    }

    /// The engine plugins that a user has named, each of which must load, beside those [`from_env`](Self::from_env).
    /// A relative path starts at the working directory.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    #[doc(hidden)]
    pub unsafe fn demand(named: &[PathBuf]) -> Result<Self> {
        let mut plugins = Self::from_env();
        for given in named {
            let refusal = |why: &dyn Display| error!(Plugin, "the plugin {} cannot be loaded: {why}", given.display());
            let files = files_at(&path::absolute(given).map_err(|why| refusal(&why))?);
            // SAFETY: the caller vouches for the files.
            let open = |file: &PathBuf| unsafe { EnginePlugin::open(file) };
            let is_loaded = |plugins: &Self, file: &PathBuf| plugins.engine_paths().contains(&file.as_path());
            let mut failure = error!(Plugin, "there is no such file");
            for file in &files {
                if !is_loaded(&plugins, file) {
                    open(file).map_or_else(|why| failure = why, |plugin| plugins.engines.push(Arc::new(plugin)));
                }
            }
            if !files.iter().any(|file| is_loaded(&plugins, file)) {
                return Err(refusal(&failure));
            }
        }
        Ok(plugins)
    }

    /// Where [`from_env`](Self::from_env) looks for engine plugins.
    pub fn engine_directory() -> PathBuf {
        directory("HIPDNN_PLUGIN_DIR", "engines")
    }

    /// Where [`from_env`](Self::from_env) looks for heuristic plugins.
    pub fn heuristic_directory() -> PathBuf {
        directory("HIPDNN_HEURISTIC_PLUGIN_DIR", "heuristics")
    }

    /// The file of each engine plugin.
    pub fn engine_paths(&self) -> Vec<&Path> {
        self.engines.iter().map(|plugin| plugin.library.path.as_path()).collect()
    }
}

impl std::fmt::Debug for Plugins {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let heuristics = self.heuristics.iter().map(|plugin| &plugin.library.path);
        f.debug_list().entries(self.engine_paths()).entries(heuristics).finish()
    }
}

const DEFAULT_ROOT: &str = "hipdnn_plugins";

fn directory(name: &str, kind: &str) -> PathBuf {
    variable(name).filter(|_| !is_setuid()).map_or_else(|| Path::new(DEFAULT_ROOT).join(kind), PathBuf::from)
}

/// Whether the program has rights that whoever set its environment lacks.
fn is_setuid() -> bool {
    #[cfg(unix)]
    // SAFETY: these calls only read the process's ids.
    return unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() };
    #[cfg(not(unix))]
    false
}

fn open_all<P>(paths: &[PathBuf], open: impl Fn(&Path) -> Result<P>) -> Vec<Arc<P>> {
    let mut files = Vec::new();
    for path in paths {
        let found = files_at(path);
        if found.is_empty() && !path.starts_with(DEFAULT_ROOT) {
            tracing::warn!("there is no plugin at {}", HOME.join(path).display());
        }
        files.extend(found);
    }
    files.sort();
    files.dedup();
    let try_file = |file: &PathBuf| {
        open(file).inspect_err(|why| tracing::warn!("the plugin {} is skipped: {why}", file.display())).ok()
    };
    files.iter().filter_map(try_file).map(Arc::new).collect()
}

fn files_at(given: &Path) -> Vec<PathBuf> {
    let path = HOME.join(given);
    let name = path.file_name().unwrap_or_default().display();
    let candidates = match fs::read_dir(&path) {
        Ok(entries) => {
            let files = entries.flatten().map(|entry| entry.path());
            files.filter(|file| file.extension().is_some_and(|extension| extension == DLL_EXTENSION)).collect()
        }
        Err(_) if path.is_file() => vec![path.clone()],
        Err(_) => vec![path.with_file_name(format!("{DLL_PREFIX}{name}.{DLL_EXTENSION}"))],
    };
    let mut files: Vec<_> = candidates.iter().flat_map(fs::canonicalize).filter(|file| file.is_file()).collect();
    files.sort();
    files
}

/// The directory of the file that this code was loaded from, or without `/proc` that of the program. It is never the
/// working directory by accident.
static HOME: LazyLock<PathBuf> = LazyLock::new(|| {
    let address = (files_at as *const ()).addr();
    let file_of = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(Path::new(&line[line.find('/')?..]).parent()?.to_owned()).filter(|_| range.contains(&address))
    };
    let mapped = fs::read_to_string("/proc/self/maps").unwrap_or_default().lines().find_map(file_of);
    mapped.or_else(|| Some(std::env::current_exe().ok()?.parent()?.to_owned())).unwrap_or_else(|| "/".into())
});
