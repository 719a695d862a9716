//! Functions of shared libraries that are loaded at run time.

use std::error::Error as _;
use std::path::Path;

use ferrodnn_graph::error;
use libloading::Library;

use crate::Result;

/// Declares structs of C functions. `find` looks up all of a struct's, or names the one that is missing.
macro_rules! symbols {
    ($(struct $name:ident { $($field:ident: $symbol:ident($($argument:ty),*) -> $result:ty,)* })*) => {$(
        struct $name {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $name {
            /// # Safety
            /// The library's functions must have these signatures, and it must outlive their use.
            unsafe fn find(library: &libloading::Library) -> $crate::Result<Self> {
                // SAFETY: the caller's promise is the one that this needs.
                unsafe { Ok(Self { $($field: $crate::dynamic::symbol(library, stringify!($symbol))?,)* }) }
            }
        }
    )*};
}

pub(crate) use symbols;

/// # Safety
/// Loading a library runs its code.
pub(crate) unsafe fn open(path: &Path) -> Result<Library> {
    // SAFETY: the caller vouches for the library.
    unsafe { Library::new(path) }.map_err(|cause| error!(Plugin, "{}", cause.source().unwrap_or(&cause)))
}

/// # Safety
/// `F` must be the type of the function, and the library must outlive its use.
pub(crate) unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found.map(|function| *function).map_err(|_| error!(Plugin, "it does not export {name}"))
}
