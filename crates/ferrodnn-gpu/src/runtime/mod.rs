//! Everything that touches a GPU or its compiler. The rest of the crate is pure, and is tested without either.

mod binary;
mod buffer;
mod cache;
mod capture;
mod compiler;
mod driver;
mod executable;
mod gpu;
#[cfg(test)]
mod headers;
mod launches;
mod library;
mod replay;

pub use buffer::DeviceBuffer;
pub use driver::{Event, current_hip_device, loaded_hip_runtime};
pub use gpu::Gpu;
