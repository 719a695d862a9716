//! Shared libraries that are loaded at run time.

/// Declares a table of C functions, and a constructor that finds them in a shared library.
macro_rules! library {
    (struct $table:ident { $(fn $name:ident($($parameter:ty),*);)* }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($parameter),*) -> std::ffi::c_int,)*
            _library: libloading::Library,
        }

        impl $table {
            /// # Safety
            /// The library must be one that exports these functions with these signatures.
            unsafe fn load(path: &std::ffi::OsStr) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the library, which the table keeps loaded.
                unsafe {
                    let library = libloading::Library::new(path)?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}
pub(super) use library;
