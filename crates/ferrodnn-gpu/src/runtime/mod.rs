//! Everything that touches a GPU or its compiler. The rest of the crate is pure, and is tested without either.

mod binary;
mod buffer;
mod cache;
mod capture;
mod compiler;
mod driver;
mod executable;
mod gpu;
mod launches;
mod library;
mod replay;

pub use buffer::DeviceBuffer;
pub use driver::event::Event;
pub use gpu::Gpu;
