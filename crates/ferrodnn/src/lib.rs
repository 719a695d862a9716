//! hipDNN's graph API for deep-learning primitives, with fusing engines for CPUs and GPUs.
//!
//! Describe a [`Graph`] of [operations](ops), build a [`Plan`] on a [`Handle`], and execute it on your own buffers:
//!
//! ```
#![doc = include_str!("../examples/conv_bias_relu.rs")]
//! ```
//!
//! [`Handle::build`] takes every step at once. To stop between them, call [`Graph::validate`], [`Handle::rank`],
//! [`Engine::details`], [`Engine::workspace_size`] and [`Engine::build`].

mod array;
mod buffer;
pub mod custom;
pub mod descriptor;
mod device;
mod dynamic;
mod engine;
mod file;
mod gpu;
mod handle;
mod known_answers;
mod log;
pub mod onnx;
mod plan;
pub mod plugin;
mod ranking;
mod recent;
mod stopwatch;
mod support;
mod trial;
mod tuning;
mod workspaces;

pub use array::Array;
pub use buffer::{Buffer, Element, Memory};
pub use device::{Device, Stream};
pub use engine::{BehaviorNote, BuildOptions, Engine, EngineDetails, Knob, KnobValue};
pub use ferrodnn_graph::{
    DataType, Error, ErrorKind, Expression, Graph, Layout, Node, Op, Place, Result, Scalar, ShapeOverride, Tensor,
    TensorId, ValidGraph, limits, ops,
};
pub use half::{bf16, f16};
pub use handle::Handle;
pub use plan::{Binding, Kernel, Launch, Plan};
pub use ranking::{Policy, Ranking};
pub use tuning::{Timing, Tuning};

/// What ferrodnn's C library, command and Python package need beyond the public API. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use ferrodnn_ir::Digest;

    pub use crate::custom::contained;
    pub use crate::engine::wire;
    pub use crate::file::write_atomically;
    pub use crate::log::{
        Severity, Sink, add_sink, dump_graph, install_log, log_level, log_message, remove_sink, set_log_level,
    };
    pub use crate::onnx::runner::evaluator;
    pub use crate::plan::constants::split as split_constants;
    pub use crate::plugin::abi::{Data, text};
    pub use crate::ranking::default_policy_order;
    pub use crate::stopwatch::Stopwatch;
    pub use crate::support::engine_support;
    pub use crate::trial::{Trial, check_room, random_arrays, random_inputs, tolerance};
    pub use crate::workspaces::Workspaces;
}

/// The version of this library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/onnx.md")]
struct OnnxGuide;
