//! The CPU device: fused primitives, run by vector kernels on a pool of threads.
//!
//! From the bottom up:
//!
//! - `simd` gives vectors behind a token for each instruction set, and `kernels` the few small routines written on them.
//! - `surface` runs scalar code on tiles of tensors. Every load, store, conversion and epilogue goes through it.
//! - `loops`, `product`, `convolution`, `pooling` and `attention` each plan one primitive: they choose blocks that fit
//!   the caches, and cut the work into jobs.
//! - `step` is what they share: scratch memory and threads. With `wishes` they fetch their next operands as they multiply.

mod attention;
mod convolution;
mod cuts;
mod device;
mod image;
mod isa;
mod kernels;
#[cfg(test)]
mod layers;
mod loops;
mod planner;
mod pooling;
mod processor;
mod product;
mod scratch;
mod simd;
mod step;
mod surface;
mod threads;
mod tile;
mod variant;
mod wishes;

pub use device::Cpu;
pub use isa::Isa;
pub use threads::{Pool, Threads};
