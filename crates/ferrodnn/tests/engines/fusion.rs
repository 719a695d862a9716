//! Graphs that must become one kernel, and workspace that must stay small.

use PointwiseMode::*;
use ferrodnn::ops::*;
use ferrodnn::{DataType, Graph, Tensor, TensorId};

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
            // A view is no work.
            let mut working = graph.nodes().iter().filter(|node| !matches!(node.op, Op::View(_)));
            assert!(working.all(|node| kernel.nodes.contains(&node.name)), "{name}, {data_type}: {plan}");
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

/// Whether weights that are not constants join the GEMM is up to the costs.
#[test]
fn groups_with_zero_points_into_a_matmul() {
    let mut graph = Graph::new(DataType::Float);
    let [codes, zero_point] =
        [[48, 4, 32], [48, 4, 1]].map(|dims| graph.tensor(Tensor::new(dims).data_type(DataType::Int8)));
    let (x, scale) = (graph.input("x", [3, 128]), graph.input("scale", [48, 4, 1]));
    let centred = graph.pointwise(Sub, [codes, zero_point]);
    let groups = graph.pointwise(Mul, [centred, scale]);
    let rows = graph.add(view(groups).shape([48, 128])).y;
    let weights = graph.add(view(rows).permutation([1, 0])).y;
    let y = graph.add(matmul(x, weights)).c;
    graph.output(y);
    assert_engines_agree(&graph);
}

/// The mean goes into the depthwise convolution, and the gate into the convolution that reads its product.
#[test]
fn squeeze_and_excitation() {
    for (images, taps, stride, kept) in [(1, 3, 1, 1), (3, 5, 2, 3), (3, 3, 1, 1)] {
        let mut graph = Graph::new(DataType::Float);
        let [x, depthwise, excite, project] =
            [[images, 40, 45, 38], [40, 1, taps, taps], [40, 40, 1, 1], [16, 40, 1, 1]]
                .map(|dims| graph.tensor(Tensor::new(dims).channels_last()));
        let sliding = Convolution::default().padding([1, 1]).stride([stride, stride]);
        let sums = graph.add(conv_fprop(x, depthwise, sliding)).y;
        let activated = graph.pointwise(SwishFwd, [sums]);
        let mean = graph.tensor(Tensor::intermediate().dims([kept, 40, 1, 1]));
        graph.add(reduction(ReductionMode::Avg, activated).y(mean));
        let excited = graph.add(conv_fprop(mean, excite, Convolution::default())).y;
        let gate = graph.pointwise(SigmoidFwd, [excited]);
        let gated = graph.pointwise(Mul, [activated, gate]);
        let y = graph.add(conv_fprop(gated, project, Convolution::default().stride([stride, stride]))).y;
        graph.output(y);
        for (name, engine) in TUNED.iter().filter(|(name, _)| name == "cpu") {
            let plan = build(engine, &graph.validate().unwrap());
            assert_eq!(plan.kernels().len(), 3, "{name}, {images} images: {plan}");
        }
        assert_engines_agree(&graph);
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

#[test]
fn an_embedding_with_its_positions_and_its_norm() {
    assert_one_kernel(|graph| {
        let [words, positions, scale] = [[50, 96], [7, 96], [1, 96]].map(|dims| graph.input("", dims));
        let tokens = graph.tensor(Tensor::new([3, 7]).data_type(DataType::Int64));
        let rows = graph.add(gather(words, tokens, 0)).y;
        let (sum, epsilon) = (graph.pointwise(Add, [rows, positions]), graph.tensor(Tensor::constant(1e-6)));
        let y = graph.add(rmsnorm(sum, scale, epsilon)).y;
        graph.output(y);
    });
}

/// `describe` gives the parts. With odd sizes, the later ones start at no multiple of a vector.
#[track_caller]
fn assert_joined_without_copies(axis: i64, describe: impl Fn(&mut Graph) -> Vec<TensorId>) {
    for data_type in [DataType::Float, DataType::BFloat16] {
        let mut graph = Graph::new(data_type);
        let parts = describe(&mut graph);
        parts.iter().for_each(|&part| graph[part].data_type = Some(data_type));
        let y = graph.add(concat(parts, axis)).y;
        graph.output(y);
        for (name, engine) in TUNED.iter() {
            let plan = build(engine, &graph.validate().unwrap());
            assert!(plan.kernels().iter().all(|kernel| kernel.kind != "map"), "{name}, {data_type}: {plan}");
        }
        assert_engines_agree(&graph);
    }
}

#[test]
fn pooling_writes_straight_into_a_concatenation() {
    for layout in [Tensor::channels_last, Tensor::row_major] {
        assert_joined_without_copies(1, |graph| {
            let images = [3, 16, 32].map(|channels| graph.tensor(layout(Tensor::new([2, channels, 9, 9]))));
            images.map(|x| graph.add(resample_fwd(x, Resampling::default().window([3, 3]))).y).into()
        });
    }
}

#[test]
fn attention_writes_straight_into_a_concatenation() {
    for axis in 0..4 {
        assert_joined_without_copies(axis, |graph| {
            let [q, k, v] = [(); 3].map(|()| graph.input("", [2, 3, 21, 64]));
            vec![graph.add(sdpa(q, k, v)).o, graph.add(sdpa(k, q, v)).o]
        });
    }
    assert_joined_without_copies(3, |graph| {
        let [q, k, narrow, wide] = [64, 64, 3, 64].map(|width| graph.input("", [1, 2, 21, width]));
        vec![graph.add(sdpa(q, k, narrow)).o, graph.add(sdpa(q, k, wide)).o]
    });
}

#[test]
fn the_gradients_of_attention_are_written_side_by_side() {
    assert_joined_without_copies(1, |graph| {
        let [q, k, v, d_o] = [(); 4].map(|()| graph.input("", [2, 3, 21, 64]));
        let forward = graph.add(sdpa(q, k, v).generate_stats(true));
        let backward = graph.add(sdpa_backward(q, k, v, forward.o, d_o, forward.stats.unwrap()));
        vec![backward.dq, backward.dk, backward.dv]
    });
}

#[test]
fn a_rotary_embedding_that_concatenates_its_halves() {
    assert_one_kernel(|graph| {
        let [cos, sin] = [(); 2].map(|()| graph.input("", [24, 64]));
        let q = graph.input("q", [24, 4, 64]);
        let q = graph.add(view(q).permutation([1, 0, 2])).y;
        let straight = graph.pointwise(Mul, [q, cos]);
        let [first, second] = [0, 32].map(|at| graph.add(view(q).start([0, 0, at]).stop([4, 24, at + 32])).y);
        let negated = graph.pointwise(Neg, [second]);
        let turned = graph.add(concat([negated, first], 2)).y;
        let turned = graph.pointwise(Mul, [turned, sin]);
        let y = graph.pointwise(Add, [straight, turned]);
        graph.output(y);
    });
}
