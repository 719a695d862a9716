//! What plugins of both kinds have: a name, versions, errors and a log.

use std::ffi::c_char;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ferrodnn_graph::{ensure, error};

use super::abi::{SUCCESS, Status, text};
use crate::dynamic::{self, symbol, symbols};
use crate::log::{Severity, log_level, log_message};
use crate::{Device, Result};

type TextQuery = unsafe extern "C" fn(*mut *const c_char) -> Status;
type SetLog = unsafe extern "C" fn(unsafe extern "C" fn(Severity, *const c_char)) -> Status;

symbols! {
    struct Functions {
        name: hipdnnPluginGetName(*mut *const c_char) -> Status,
        version: hipdnnPluginGetVersion(*mut *const c_char) -> Status,
        kind: hipdnnPluginGetType(*mut i32) -> Status,
        last_error: hipdnnPluginGetLastErrorString(*mut *const c_char) -> (),
    }
}

/// Every library that is loaded, so that each can be told when the log level changes.
static LOADED: Mutex<Vec<Weak<Library>>> = Mutex::new(Vec::new());

/// A loaded plugin of either kind.
pub(super) struct Library {
    pub path: PathBuf,
    pub name: String,
    pub version: String,
    pub api_version: [u32; 3],
    /// The kinds of device that it is for, with commas between them.
    devices: String,
    functions: Functions,
    pub code: libloading::Library,
}

impl Library {
    /// # Safety
    /// The file's code is run, and what it exports under the names of the plugin interface must keep to that.
    pub unsafe fn open(path: &Path, kind: i32) -> Result<Arc<Self>> {
        // SAFETY: the caller vouches for the code. Each query writes one value, and the library stays loaded.
        unsafe {
            let code = dynamic::open(path)?;
            let functions = Functions::find(&code)?;
            let ask = |query: TextQuery| {
                let mut answer = ptr::null();
                functions.check(query(&mut answer)).map(|()| text(answer))
            };
            let ask_or = |name, default: &str| symbol(&code, name).map_or_else(|_| Ok(default.to_owned()), ask);
            let mut own_kind = 0;
            functions.check((functions.kind)(&mut own_kind))?;
            ensure!(own_kind == kind, Plugin, "its plugin type is {own_kind}, not {kind}");
            if let Ok(set_log) = symbol::<SetLog>(&code, "hipdnnPluginSetLoggingCallback") {
                functions.check(set_log(log_from_plugin))?;
            }
            let library = Arc::new(Self {
                path: path.to_owned(),
                name: ask(functions.name)?,
                version: ask(functions.version)?,
                api_version: parse_version(&ask_or("hipdnnPluginGetApiVersion", "1.0.0")?)?,
                devices: ask_or("ferrodnnPluginDevices", Device::Hip(0).kind())?,
                functions,
                code,
            });
            library.set_log_level(log_level());
            let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
            loaded.retain(|library| library.strong_count() > 0);
            loaded.push(Arc::downgrade(&library));
            Ok(library)
        }
    }

    pub fn supports(&self, device: Device) -> bool {
        self.devices.split(',').any(|kind| kind.trim().eq_ignore_ascii_case(device.kind()))
    }

    /// Turns the status of a call that this thread has just made into an error with the plugin's message.
    pub fn check(&self, status: Status) -> Result<()> {
        ferrodnn_graph::Context::at(self.functions.check(status), || format!("plugin {}", self.name))
    }

    /// The ids of its engines or policies, from a function that is asked first for their number.
    ///
    /// # Safety
    /// The function must write no more ids than it is given room for.
    pub unsafe fn ids(&self, list: unsafe extern "C" fn(*mut i64, u32, *mut u32) -> Status) -> Result<Vec<i64>> {
        const MOST: u32 = 1 << 16;
        let (mut total, mut count) = (0, 0);
        // SAFETY: without a buffer only the count is written.
        self.check(unsafe { list(ptr::null_mut(), 0, &mut total) })?;
        ensure!((1..=MOST).contains(&total), Plugin, "it announces {total} ids");
        let mut ids = vec![0; total as usize];
        // SAFETY: the buffer has the capacity given.
        self.check(unsafe { list(ids.as_mut_ptr(), total, &mut count) })?;
        ensure!(count == total, Plugin, "it announced {total} ids and gave {count}");
        ensure!(are_distinct(&ids), Plugin, "it lists an id twice");
        Ok(ids)
    }

    fn set_log_level(&self, level: Severity) {
        // SAFETY: this is the function's signature. A plugin that refuses is still filtered by `log_message`.
        let _ = unsafe {
            symbol(&self.code, "hipdnnPluginSetLogLevel")
                .map(|set: unsafe extern "C" fn(Severity) -> Status| set(level))
        };
    }
}

impl Functions {
    fn check(&self, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut message = ptr::null();
        // SAFETY: the call writes a pointer to text that lasts until this thread's next call.
        let message = unsafe {
            (self.last_error)(&mut message);
            text(message)
        };
        Err(error!(Plugin, "{message} (status {status})"))
    }
}

pub(crate) fn announce_log_level(level: Severity) {
    let loaded: Vec<_> = LOADED.lock().unwrap_or_else(PoisonError::into_inner).clone();
    loaded.iter().filter_map(Weak::upgrade).for_each(|library| library.set_log_level(level));
}

pub(super) fn are_distinct(ids: &[i64]) -> bool {
    std::collections::HashSet::<_>::from_iter(ids).len() == ids.len()
}

unsafe extern "C" fn log_from_plugin(severity: Severity, message: *const c_char) {
    // SAFETY: a plugin logs text that ends in NUL.
    log_message(severity, &unsafe { text(message) });
}

/// Reads `MAJOR.MINOR.PATCH`, and ignores a tweak after that.
fn parse_version(version: &str) -> Result<[u32; 3]> {
    let numbers: Option<Vec<u32>> = version.split('.').take(3).map(|number| number.parse().ok()).collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or_else(|| error!(Plugin, "its API version {version:?} is not MAJOR.MINOR.PATCH"))
}
