//! Graphs that are written with operators and shorthands.

use ferrodnn::ops::{Convolution, ReductionMode, conv_fprop};
use ferrodnn::{Binding, DataType, Graph, Place};

use crate::{assert_says, cpu};

#[test]
fn an_expression_follows_named_sizes() {
    let mut graph = Graph::new(DataType::Float);
    let (x, w) = (graph.input("x", [3, 2, 2]), graph.input("w", [2, 2]));
    graph.name_size("batch", 3).and_then(|()| graph.vary(Place::Dim(x, 0), "batch")).unwrap();
    let y = graph.compute(1.0 - (-(x + x).matmul(w) / 2).relu().reduce(ReductionMode::Add, [-2]).reshape([-1]) * 10.0);
    graph.output(y);

    let (plan, mut result) = (cpu().build(&graph).unwrap().resized(&[("batch", 2)]).unwrap(), [0.0_f32; 4]);
    let (rows, weights) = ([1.0_f32, 2.0, 3.0, 4.0, -1.0, 2.0, 3.0, -4.0], [-1.0_f32, 0.0, 0.0, 1.0]);
    let bindings = [Binding::input(x, &rows), Binding::input(w, &weights), Binding::output(y, &mut result)];
    plan.execute(&bindings, &mut plan.workspace().unwrap()).unwrap();
    assert_eq!(result, [-39.0, 1.0, -29.0, -39.0]);
}

#[test]
fn one_number_stands_for_all_spatial_axes() {
    let mut graph = Graph::new(DataType::Float);
    let (x, w) = (graph.input("x", [1, 2, 8, 6]), graph.input("w", [4, 2, 3, 3]));
    let y = graph.add(conv_fprop(x, w, Convolution::default().padding([1]).stride([2]))).y;
    graph.output(y);
    assert_eq!(graph.validate().unwrap()[y].dims, [1, 4, 4, 3]);

    let uneven = graph.compute(y.reshape([-1, 5]));
    graph.output(uneven);
    assert_says(graph.validate(), "shape is [-1, 5], which cannot hold the elements");
}
