//! Engines and ranking policies in shared libraries, through hipDNN's plugin interface.
//!
//! [`Plugins`] loads them, and [`export_plugin!`](crate::export_plugin) makes one of a Rust crate.

pub(crate) mod abi;
mod delegated;
mod discovery;
mod engine;
#[doc(hidden)]
pub mod export;
mod heuristic;
mod instances;
mod library;

pub(crate) use delegated::Delegated;
pub use discovery::Plugins;
pub(crate) use instances::Instances;
pub(crate) use library::announce_log_level;
