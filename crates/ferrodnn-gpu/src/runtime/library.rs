//! Shared libraries that are loaded at run time.

use std::error::Error as _;
use std::ffi::OsStr;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

/// One that is never unloaded, as the vendors' own threads may outlive every use of it.
pub(super) type Library = ManuallyDrop<libloading::Library>;

/// A C function, with its name for messages.
#[derive(Clone, Copy)]
pub(super) struct Symbol<F> {
    pub name: &'static str,
    pub function: F,
}

impl<F: Copy> Symbol<F> {
    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn find(library: &Library, name: &'static str) -> Result<Self, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        unsafe { library.get(name.as_bytes()) }.map(|function| Self { name, function: *function }).map_err(reason)
    }
}

/// Declares a table of C functions that return a status. Where the vendors differ only in a function's name, it has
/// NVIDIA's and then AMD's.
macro_rules! functions {
    ($(#[$doc:meta])* $visible:vis struct $table:ident {
        $(fn $field:ident($($parameter:ty),*) = $($symbol:ident)|+;)*
    }) => {
        $(#[$doc])*
        $visible struct $table {
            $($visible $field: $crate::runtime::library::Symbol<unsafe extern "C" fn($($parameter),*) -> std::ffi::c_int>,)*
        }

        impl $table {
            /// # Safety
            /// The library must be the vendor's that has these functions.
            $visible unsafe fn find(
                library: &$crate::runtime::library::Library,
                vendor: $crate::target::Vendor,
            ) -> std::result::Result<Self, String> {
                let own = |names: &[&'static str]| names[(vendor as usize).min(names.len() - 1)];
                // SAFETY: the table repeats the signatures in the vendors' headers.
                unsafe {
                    Ok(Self { $($field: $crate::runtime::library::Symbol::find(library, own(&[$(stringify!($symbol)),+]))?,)* })
                }
            }

            /// Each function's last name, and its parameters' types.
            #[cfg(test)]
            #[allow(dead_code, reason = "only AMD's tables are held against headers")]
            $visible const SIGNATURES: &[(&str, &[&str])] =
                &[$(([$(stringify!($symbol)),+].last().unwrap(), &[$(stringify!($parameter)),*])),*];
        }
    };
}
pub(super) use functions;

/// # Safety
/// Loading a library runs its code.
pub(super) unsafe fn open(path: impl AsRef<OsStr>) -> Result<Library, String> {
    // SAFETY: the caller vouches for the library.
    unsafe { libloading::Library::new(path.as_ref()) }.map(ManuallyDrop::new).map_err(reason)
}

/// What `load` makes of the first path that suits it. If none does, one that is there tells best why.
pub(super) fn first_of<T>(paths: &[PathBuf], load: impl Fn(&PathBuf) -> Result<T, String>) -> Result<T, String> {
    let mut failures = Vec::new();
    let found = paths.iter().find_map(|path| load(path).map_err(|reason| failures.push((path, reason))).ok());
    let telling = failures.into_iter().min_by_key(|(path, _)| !path.exists());
    found.ok_or_else(|| telling.map(|(_, reason)| reason).unwrap_or_default())
}

/// The value of an environment variable, unless it is unset or empty.
pub(super) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn reason(error: libloading::Error) -> String {
    error.source().unwrap_or(&error).to_string()
}
