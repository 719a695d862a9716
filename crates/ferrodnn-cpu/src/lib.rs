//! The CPU device: fused primitives, run by vector kernels on a pool of threads.
//!
//! From the bottom up:
//!
//! - `simd` gives vectors behind a token for each instruction set, and `tile` rectangles of memory with their bounds.
//! - `scratch` lays out a step's memory, and `step` runs its jobs on threads. Making a `Run` is the one unsafe act that
//!   the layers above the kernels rest on, and states their contract.
//! - `kernels` are the few small routines written on vectors. As they multiply, they take lines from the `prefetch`
//!   queue.
//! - `planner` holds what planning draws on: the `processor` and its costs, the options, threads and scratch.
//! - `scalar` compiles scalar code, and `evaluator` runs it on tiles of tensors. Every load, store, conversion and epilogue
//!   goes through that. `reduction` keeps partial results for loops and epilogues alike.
//! - `loops`, `gemm`, `convolution`, `pooling` and `attention` each plan one primitive: they choose blocks that fit the
//!   caches, and cut the work into jobs. `cost` gathers their estimates for fusion.
//! - `scatter`, `sort` and `scan` have no scalar code, and work on tensors as they lie.
//! - `executable` runs the steps of a program, and keeps its weights in the store of `packing`.

mod attention;
mod convolution;
mod cost;
mod device;
mod dispatch;
mod evaluator;
mod executable;
mod gemm;
mod image;
mod integer;
mod isa;
mod kernels;
#[cfg(test)]
mod layers;
mod loops;
mod packing;
mod planner;
mod pooling;
mod prefetch;
mod processor;
mod reduction;
mod scalar;
mod scan;
mod scatter;
mod scratch;
mod simd;
mod sort;
mod step;
mod threads;
mod tile;
mod tiling;
mod variant;

pub use device::Cpu;
pub use isa::Isa;
pub use threads::{Pool, Threads};
