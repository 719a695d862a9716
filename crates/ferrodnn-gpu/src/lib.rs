//! The GPU device: it writes a kernel for each fused primitive, compiles it with NVRTC or hipRTC, caches it and launches it.
//!
//! | Part | Job |
//! |---|---|
//! | `kernels/` | Templates in the C++ that CUDA and HIP share |
//! | `plan` | Picks templates and tiles: a pure function from a program and a [`Target`] to a [`Plan`] |
//! | `precedents` | Has the plans for new sizes follow earlier ones, whose kernels are compiled |
//! | `body` | Turns fused scalar code into C++ |
//! | `buffers` | Knows where each tensor lies and how it is aligned, scratch included |
//! | `kernel` | Joins a template, its constants and that code into a [`Source`], and lays out its parameter |
//! | `runtime` | The driver, the compiler and the cache, behind [`Gpu`] |
//! | `emulator/` | A stand-in for the drivers and the compilers, which runs the kernels on the host for tests |

mod body;
mod buffers;
mod error;
mod kernel;
mod parallel;
mod plan;
mod precedents;
mod runtime;
mod target;

pub use error::{Error, Result};
pub use kernel::{Source, TEMPLATES};
pub use plan::{Plan, Preferences};
pub use runtime::{DeviceBuffer, Event, Gpu, current_hip_device, loaded_hip_runtime};
pub use target::{Isa, Target, Vendor};
