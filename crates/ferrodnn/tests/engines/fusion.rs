//! Graphs that must become one kernel, and workspace that must stay small.

use PointwiseMode::*;
use ferrodnn::ops::*;
use ferrodnn::{DataType, Graph, Tensor};

use crate::harness::{TUNED, assert_engines_agree, build};

/// `describe` is given an empty graph of each type.
#[track_caller]
fn assert_one_kernel(describe: impl Fn(&mut Graph)) {
    for data_type in [DataType::Float, DataType::BFloat16] {
        let mut graph = Graph::new(data_type);
        describe(&mut graph);
        for (name, engine) in TUNED.iter() {
            let plan = build(engine, &graph.validate().unwrap());
            let [kernel] = &plan.kernels()[..] else { panic!("{name}, {data_type}: {plan}") };
            assert!(graph.nodes().iter().all(|node| kernel.nodes.contains(&node.name)), "{name}, {data_type}: {plan}");
        }
        assert_engines_agree(&graph);
    }
}

#[test]
fn convolution_batchnorm_add_relu() {
    for layout in [Tensor::channels_last, Tensor::row_major] {
        assert_one_kernel(|graph| {
            let [x, w, skip] =
                [[2, 16, 9, 9], [24, 16, 3, 3], [2, 24, 9, 9]].map(|dims| graph.tensor(layout(Tensor::new(dims))));
            let [mean, inv_variance, scale, bias] = [(); 4].map(|()| graph.input("", [1, 24, 1, 1]));
            let product = graph.add(conv_fprop(x, w, Convolution::default().padding([1, 1]))).y;
            let normalized = graph.add(batchnorm_inference(product, mean, inv_variance, scale, bias)).y;
            let sum = graph.pointwise(Add, [normalized, skip]);
            let y = graph.pointwise(ReluFwd, [sum]);
            graph.output(y);
        });
    }
}

#[test]
fn add_and_rmsnorm_with_both_results_kept() {
    assert_one_kernel(|graph| {
        let (x, skip, scale) =
            (graph.input("x", [12, 200]), graph.input("skip", [12, 200]), graph.input("scale", [1, 200]));
        let (sum, epsilon) = (graph.pointwise(Add, [x, skip]), graph.tensor(Tensor::constant(1e-6)));
        let y = graph.add(rmsnorm(sum, scale, epsilon)).y;
        [sum, y].into_iter().for_each(|id| _ = graph.output(id));
    });
}

#[test]
fn a_softmax_of_reductions_and_maps() {
    assert_one_kernel(|graph| {
        let x = graph.input("x", [3, 7, 130]);
        let [greatest, total] = [(); 2].map(|()| graph.tensor(Tensor::intermediate().dims([3, 7, 1])));
        graph.add(reduction(ReductionMode::Max, x).y(greatest));
        let shifted = graph.pointwise(Sub, [x, greatest]);
        let power = graph.pointwise(Exp, [shifted]);
        graph.add(reduction(ReductionMode::Add, power).y(total));
        let y = graph.pointwise(Div, [power, total]);
        graph.output(y);
    });
}

#[test]
fn two_matmuls_silu_and_multiply() {
    assert_one_kernel(|graph| {
        let (x, weights) = (graph.input("x", [1, 40, 64]), [(); 2].map(|()| graph.input("", [1, 64, 96])));
        let [gate, up] = weights.map(|weight| graph.add(matmul(x, weight)).c);
        let activated = graph.pointwise(SwishFwd, [gate]);
        let y = graph.pointwise(Mul, [activated, up]);
        graph.output(y);
    });
}

#[test]
fn dequantize_into_a_matmul() {
    for narrow in [DataType::Fp8E4M3, DataType::Fp4E2M1, DataType::Int4, DataType::Int8] {
        assert_one_kernel(|graph| {
            let (x, w) = (graph.input("x", [1, 20, 128]), graph.tensor(Tensor::new([1, 128, 48]).data_type(narrow)));
            let scale = graph.tensor(Tensor::new([1, 4, 48]).data_type(DataType::Fp8E8M0));
            let weights = graph.add(block_scale_dequantize(w, scale).block_size([32, 1])).y;
            let y = graph.add(matmul(x, weights)).c;
            graph.output(y);
        });
    }
}

#[test]
fn a_chain_of_maps() {
    assert_one_kernel(|graph| {
        let (x, bias) = (graph.input("x", [5, 33]), graph.input("bias", [33]));
        let sum = graph.pointwise(Add, [x, bias]);
        let y = [GeluFwd, Neg, Exp, TanhFwd].into_iter().fold(sum, |last, mode| graph.pointwise(mode, [last]));
        graph.output(y);
    });
}

#[test]
fn attention_over_32768_tokens_needs_little_workspace() {
    for data_type in [DataType::Float, DataType::BFloat16] {
        let mut graph = Graph::new(data_type);
        let [q, k, v] = [(); 3].map(|()| graph.input("", [1, 1, 32768, 64]));
        let o = graph.add(sdpa(q, k, v)).o;
        graph.output(o);
        for (name, engine) in TUNED.iter() {
            let plan = build(engine, &graph.validate().unwrap());
            assert!(plan.workspace_size() < 64 << 20, "{name}: {plan}");
        }
    }
}
