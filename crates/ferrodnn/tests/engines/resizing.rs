//! Other shapes at execution.

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::*;
use ferrodnn::{DataType, Graph, ShapeOverride, Tensor};

use crate::harness::{REFERENCE, all_engines, build, mismatch, run, run_resized};
use crate::memory::Fence;

/// A plan for the first size must give, for each size, what a graph of that size gives.
#[track_caller]
fn assert_follows(sizes: &[i64], describe: impl Fn(&mut Graph, i64)) {
    let graph_of = |size| {
        let mut graph = Graph::new(DataType::Float);
        graph.is_override_shape_enabled = true;
        describe(&mut graph, size);
        graph.validate().unwrap()
    };
    for (name, engine) in all_engines() {
        let plan = build(engine, &graph_of(sizes[0]));
        for small in sizes.iter().copied().map(graph_of) {
            let shape = |id| ShapeOverride::new(small.uid(id), &small[id].dims[..], &small[id].strides[..]);
            let (overrides, inputs) = (Vec::from_iter(small.operands().map(shape)), random_inputs(&small, 0).unwrap());
            let expected = run(&build(&REFERENCE, &small), &inputs, Fence::After);
            let outputs = run_resized(&plan, &small, &overrides, &inputs, Fence::After);
            assert_eq!(mismatch(&small, &outputs, &expected), None, "{name} with {overrides:?}");
        }
    }
}

#[test]
fn a_smaller_batch_and_image() {
    assert_follows(&[12, 5, 3, 5, 7, 9, 6, 11], |graph, size| {
        let (x, w) =
            (graph.tensor(Tensor::new([size / 3, 8, size, size]).channels_last()), graph.input("w", [16, 8, 3, 3]));
        let product = graph.add(conv_fprop(x, w, Convolution::default().padding([1, 1]))).y;
        let y = graph.pointwise(PointwiseMode::ReluFwd, [product]);
        graph.output(y);
    });
}

#[test]
fn a_shorter_sequence() {
    assert_follows(&[70, 33, 1, 32, 2, 69, 16], |graph, length| {
        let [q, k, v] = [(); 3].map(|()| graph.input("", [1, 2, length, 16]));
        let o = graph.add(sdpa(q, k, v).causal_mask(true)).o;
        let total = graph.tensor(Tensor::intermediate().dims([1, 2, length, 1]));
        graph.add(reduction(ReductionMode::Norm2, o).y(total));
        let y = graph.pointwise(PointwiseMode::Div, [o, total]);
        graph.output(y);
    });
}

#[test]
fn overrides_of_one_kind_are_values_of_the_same_named_sizes() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [8, 100, 8]);
    let y = graph.pointwise(PointwiseMode::ReluFwd, [x]);
    graph.output(y);
    let graph = graph.validate().unwrap();
    let generalized = |batch, length, pitch| {
        let shape = |id| ShapeOverride::new(graph.uid(id), [batch, length, 8], [pitch, 8, 1]);
        graph.generalized(&[x, y].map(shape)).unwrap()
    };
    let packed = generalized(3, 20, 160);
    assert_eq!(Vec::from_iter(packed.sizes().iter().map(|size| size.1)), [3, 20]);
    assert!(packed.varies_like(&generalized(7, 7, 56)));
    assert!(generalized(3, 20, 800).varies_like(&generalized(5, 9, 800)));
    assert!(!packed.varies_like(&generalized(3, 20, 800)) && !packed.varies_like(&generalized(1, 20, 160)));
}
