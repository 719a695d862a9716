//! A convolution, a bias and a ReLU, which become one kernel.

use ferrodnn::ops::{Convolution, PointwiseMode, conv_fprop};
use ferrodnn::{Binding, DataType, Device, Graph, Handle};

fn main() -> ferrodnn::Result<()> {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [1, 2, 4, 4]);
    let w = graph.input("w", [1, 2, 3, 3]);
    let bias = graph.input("bias", [1, 1, 1, 1]);
    let sum = graph.add(conv_fprop(x, w, Convolution::default().padding([1, 1]))).y;
    let biased = graph.pointwise(PointwiseMode::Add, [sum, bias]);
    let y = graph.pointwise(PointwiseMode::ReluFwd, [biased]);
    graph.output(y);

    let plan = Handle::new(Device::Cpu)?.build(&graph)?;
    let (image, filter, mut result) = ([1.0_f32; 32], [1.0_f32; 18], [0.0_f32; 16]);
    let bindings = [
        Binding::input(x, &image),
        Binding::input(w, &filter),
        Binding::input(bias, &[-10.0_f32]),
        Binding::output(y, &mut result),
    ];
    plan.execute(&bindings, &mut plan.workspace()?)?;
    assert_eq!(result[..8], [0.0, 2.0, 2.0, 0.0, 2.0, 8.0, 8.0, 2.0]);
    Ok(())
}
