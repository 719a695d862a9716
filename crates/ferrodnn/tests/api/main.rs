//! The Rust API on the CPU, as a user meets it.

mod custom_ops;
mod execution;
mod expressions;
mod extremes;
mod load;
mod onnx;
mod planning;
mod stored;

use ferrodnn::ops::PointwiseMode;
use ferrodnn::plugin::Plugins;
use ferrodnn::{DataType, Device, Graph, Handle, Result, TensorId};

fn cpu() -> Handle {
    Handle::with_plugins(Device::Cpu, &Plugins::default()).unwrap()
}

/// `c = a − b`, on four floats.
fn difference() -> (Graph, [TensorId; 3]) {
    let mut graph = Graph::new(DataType::Float);
    let [a, b] = ["a", "b"].map(|name| graph.input(name, [4]));
    let c = graph.pointwise(PointwiseMode::Sub, [a, b]);
    graph.output(c).name = "c".into();
    (graph, [a, b, c])
}

#[track_caller]
fn assert_says<T>(result: Result<T>, cause: &str) {
    let message = result.map(drop).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
