//! `libhipdnn_backend.so`: hipDNN's C API, as a thin shell around [`ferrodnn`].
//!
//! The header is the contract of every exported function. Where it asks for a pointer to one value, the function takes
//! an `Option` of a reference, which has the same representation and leaves only null to check. Buffers stay raw
//! pointers: each is null or has the length that the caller states.

#![allow(non_snake_case, reason = "the functions have hipDNN's names")]

mod buffer;
mod descriptor;
mod engines;
mod handle;
mod logging;
mod plugins;
mod serialization;
mod status;
