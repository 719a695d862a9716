//! Every call into CUDA's driver and HIP's runtime.

mod calls;
mod context;
mod cuda;
mod event;
mod graph;
mod hip;

pub(super) use context::{Context, Current, Function};
pub(super) use cuda::newest_cuda;
pub use event::Event;
pub(super) use graph::Graph;
pub(super) use hip::rocm_paths;
pub use hip::{current_hip_device, loaded_hip_runtime};
