//! Faults that users have met in other libraries. Each case is also tried at sizes that reach the vector kernels.

use DataType::{BFloat16, Float, Half};
use PointwiseMode::*;
use ferrodnn::ops::*;
use ferrodnn::{DataType, ErrorKind, Graph, Tensor, TensorId};

use crate::harness::expect;

const NAN: f64 = f64::NAN;
const ONES: &[f64] = &[1.0];

fn strided<const N: usize>(graph: &mut Graph, dims: [i64; N], strides: [i64; N]) -> TensorId {
    graph.tensor(Tensor::new(dims).strides(strides))
}

fn each_repeated(values: impl IntoIterator<Item = f64>, times: i64) -> Vec<f64> {
    values.into_iter().flat_map(|value| vec![value; times as usize]).collect()
}

fn counting(last: i64) -> impl Iterator<Item = f64> {
    (1..=last).map(|number| number as f64)
}

#[test]
fn a_dimension_of_one_does_not_change_the_layout() {
    for y_strides in [[1600, 25, 5, 1], [1600, 1, 320, 64]] {
        let mut graph = Graph::new(Float);
        let (x, w) =
            (strided(&mut graph, [1, 1, 5, 5], [25, 25, 5, 1]), strided(&mut graph, [64, 1, 3, 3], [9, 1, 3, 1]));
        let y = strided(&mut graph, [1, 64, 5, 5], y_strides);
        graph.add(conv_fprop(x, w, Convolution::default().padding([1, 1])).y(y));
        let taps = [2.0, 3.0, 3.0, 3.0, 2.0];
        let planes: Vec<_> =
            counting(64).flat_map(|k| taps.map(|rows| taps.map(|columns| k * rows * columns))).flatten().collect();
        expect(&graph, &[(x, ONES), (w, &each_repeated(counting(64), 9))], &[(y, &planes)], 1e-3);
    }
}

#[test]
fn the_strides_of_a_filter_are_honoured() {
    for channels in [1, 40] {
        let mut graph = Graph::new(Float);
        let (x, w) = (graph.input("x", [1, channels, 1, 3]), strided(&mut graph, [channels, channels, 1, 2], [0; 4]));
        let y = graph.add(conv_fprop(x, w, Convolution::default())).y;
        graph.output(y);
        expect(&graph, &[(x, ONES), (w, ONES)], &[(y, &[2.0 * channels as f64])], 0.0);
    }
}

#[test]
fn dgrad_writes_zero_where_no_tap_reaches() {
    for (filters, channels) in [(4, 8), (33, 70)] {
        for layout in [Tensor::row_major, Tensor::channels_last] {
            let mut graph = Graph::new(Float);
            let (dy, w) = (graph.input("dy", [2, filters, 1, 1]), graph.input("w", [filters, channels, 1, 1]));
            let dx = graph.tensor(layout(Tensor::new([2, channels, 2, 2])));
            graph.add(conv_dgrad(dy, w, Convolution::default().stride([2, 2])).dx(dx));
            expect(&graph, &[(dy, ONES), (w, ONES)], &[(dx, &[filters as f64, 0.0, 0.0, 0.0])], 0.0);
        }
    }
}

#[test]
fn dgrad_does_not_guess_an_ambiguous_shape() {
    let mut graph = Graph::new(Float);
    let (dy, w) = (graph.input("dy", [1, 1, 2, 2]), graph.input("w", [1, 1, 3, 3]));
    let dx = graph.add(conv_dgrad(dy, w, Convolution::default().stride([2, 2]))).dx;
    graph.output(dx);
    assert_eq!(graph.validate().unwrap_err().kind(), ErrorKind::NotSet);
    for size in [5, 6] {
        graph[dx].dims = vec![1, 1, size, size];
        let line = &[1.0, 1.0, 2.0, 1.0, 1.0, 0.0][..size as usize];
        let outer: Vec<_> = line.iter().flat_map(|a| line.iter().map(move |b| a * b)).collect();
        expect(&graph, &[(dy, ONES), (w, ONES)], &[(dx, &outer)], 0.0);
    }
}

#[test]
fn sums_are_not_kept_in_the_storage_type() {
    for (data_type, terms, channels) in [(BFloat16, 512, 1), (BFloat16, 4096, 17), (Half, 4096, 3)] {
        let mut graph = Graph::new(data_type);
        let (x, dy) = (graph.input("x", [terms, channels, 1, 1]), graph.input("dy", [terms, channels, 1, 1]));
        let (a, b) = (graph.input("a", [channels, terms]), graph.input("b", [terms, channels]));
        let (dw, total) = (graph.input("dw", [channels, channels, 1, 1]), graph.input("total", [1, channels, 1, 1]));
        graph.add(conv_wgrad(dy, x, Convolution::default()).dw(dw));
        graph.add(reduction(ReductionMode::Add, x).y(total));
        let c = graph.add(matmul(a, b)).c;
        graph.output(c);
        let sum = [terms as f64];
        expect(&graph, &[x, dy, a, b].map(|id| (id, ONES)), &[dw, total, c].map(|id| (id, &sum[..])), 0.0);
    }
}

#[test]
fn nan_stays_nan() {
    let values = [NAN, -1.0, 2.0, 7.0, NAN, 0.0, 1.0, -3.0];
    let of = |function: fn(f64) -> f64| values.map(|x| if x.is_nan() { NAN } else { function(x) });
    for (length, is_fused) in [8, 5, 69].into_iter().flat_map(|length| [(length, false), (length, true)]) {
        let mut graph = Graph::new(Float);
        let (input, w, one) =
            (graph.input("x", [1, 1, 1, length]), graph.input("w", [1; 4]), graph.tensor(Tensor::constant(1.0)));
        let x = if is_fused {
            graph.add(conv_fprop(input, w, Convolution::default())).y
        } else {
            graph.pointwise(Mul, [input, w])
        };
        let cases = [
            (graph.pointwise(ReluFwd, [x]), of(|x| x.max(0.0))),
            (
                graph.add(pointwise(ReluFwd, x).relu_lower_clip(0.0).relu_upper_clip(6.0)).out_0,
                of(|x| x.clamp(0.0, 6.0)),
            ),
            (graph.pointwise(EluFwd, [x]), of(|x| if x > 0.0 { x } else { x.exp_m1() })),
            (graph.pointwise(Exp, [x]), of(f64::exp)),
            (graph.pointwise(Max, [x, one]), of(|x| x.max(1.0))),
            (graph.pointwise(Max, [one, x]), of(|x| x.max(1.0))),
            (graph.pointwise(Min, [x, one]), of(|x| x.min(1.0))),
            (graph.pointwise(Min, [one, x]), of(|x| x.min(1.0))),
        ];
        let mut outputs: Vec<_> = cases.iter().map(|(id, expected)| (*id, &expected[..])).collect();
        for mode in [ReductionMode::Min, ReductionMode::Max, ReductionMode::Amax] {
            let y = graph.input("", [1; 4]);
            outputs.push((graph.add(reduction(mode, x).y(y)).y, &[NAN]));
        }
        outputs.push((graph.add(resample_fwd(x, Resampling::default().window([1, 5]))).y, &[NAN]));
        outputs.iter().for_each(|&(id, _)| _ = graph.output(id));
        expect(&graph, &[(input, &values), (w, ONES)], &outputs, 1e-3);
    }
}

#[test]
fn activations_do_not_overflow_inside() {
    for data_type in [Float, Half, BFloat16] {
        let mut graph = Graph::new(data_type);
        let (x, large, dy) = (graph.input("x", [36]), graph.input("large", [35]), graph.input("dy", [35]));
        let mut outputs = vec![(graph.pointwise(GeluApproxTanhFwd, [x]), &[10.5, 12.0, 100.0, 0.0][..])];
        for mode in [GeluFwd, GeluApproxTanhFwd, SwishFwd, SoftplusFwd] {
            outputs.push((graph.pointwise(mode, [large]), &[128.0, 0.0, 32768.0, 0.0]));
        }
        for mode in [GeluBwd, GeluApproxTanhBwd, SwishBwd, SoftplusBwd, EluBwd] {
            outputs.push((graph.pointwise(mode, [dy, large]), &[1.0, 0.0]));
        }
        outputs.push((graph.pointwise(TanhFwd, [large]), &[1.0, -1.0]));
        outputs.push((graph.pointwise(SigmoidFwd, [large]), &[1.0, 0.0]));
        outputs.iter().for_each(|&(id, _)| _ = graph.output(id));
        let inputs = [(x, &[10.5, 12.0, 100.0, -20.0][..]), (large, &[128.0, -128.0, 32768.0, -32768.0]), (dy, ONES)];
        expect(&graph, &inputs, &outputs, 1e-5);
    }
}

#[test]
fn an_added_tensor_is_read_in_its_own_layout() {
    for (channels, side) in [(2, 2), (20, 7)] {
        let (mut graph, dims) = (Graph::new(Float), [1, channels, side, side]);
        let (x, z) = (graph.tensor(Tensor::new(dims).channels_last()), graph.input("z", dims));
        let (w, y) = (graph.input("w", [channels, channels, 1, 1]), graph.tensor(Tensor::new(dims).channels_last()));
        let product = graph.add(conv_fprop(x, w, Convolution::default())).y;
        let sum = graph.pointwise(Add, [product, z]);
        graph.add(pointwise(ReluFwd, sum).out_0(y));
        let identity = [ONES, &vec![0.0; channels as usize]].concat();
        let terms: Vec<_> = counting(channels * side * side).map(|number| number - 5.0).collect();
        let expected: Vec<_> = terms.iter().map(|term| (term + 1.0).max(0.0)).collect();
        expect(&graph, &[(x, ONES), (w, &identity), (z, &terms)], &[(y, &expected)], 0.0);
    }
}

#[test]
fn a_long_graph_whose_results_are_each_used_twice() {
    let mut graph = Graph::new(Float);
    let first = [graph.input("a", [1, 1, 1]), graph.input("b", [1, 1, 1])];
    let [_, last] = (0..60).fold(first, |[a, b], _| [b, graph.pointwise(Add, [a, b])]);
    graph.output(last);
    expect(&graph, &first.map(|id| (id, ONES)), &[(last, &[4_052_739_537_881.0])], 4.1e6);
}

#[test]
fn a_broadcast_left_operand_meets_each_batch() {
    for (batches, stride) in [(1, 1024), (32, 0)] {
        let mut graph = Graph::new(Float);
        let (a, b) = (strided(&mut graph, [batches, 32, 32], [stride, 32, 1]), graph.input("b", [32, 32, 32]));
        let c = graph.add(matmul(a, b)).c;
        graph.output(c);
        let (right, expected) =
            (each_repeated(counting(32), 1024), each_repeated(counting(32).map(|b| 32.0 * b), 1024));
        expect(&graph, &[(a, ONES), (b, &right)], &[(c, &expected)], 0.0);
    }
}

#[test]
fn a_few_rows_read_nothing_past_weights_whose_rows_end_inside_a_vector() {
    let (terms, columns) = (67, 203);
    for (rows, strides) in [(1, [columns, 1]), (3, [columns, 1]), (1, [1, terms]), (3, [1, terms])] {
        let mut graph = Graph::new(Float);
        let (a, b) = (graph.input("a", [rows, terms]), strided(&mut graph, [terms, columns], strides));
        let c = graph.add(matmul(a, b)).c;
        graph.output(c);
        let sums: Vec<_> = counting(columns).map(|column| column * terms as f64).collect();
        expect(&graph, &[(a, ONES), (b, &Vec::from_iter(counting(columns)))], &[(c, &sums)], 0.0);
    }
}

#[test]
fn variance_survives_a_large_mean() {
    for length in [4, 1000] {
        let mut graph = Graph::new(Float);
        let (row, channel) = (graph.input("row", [1, length]), graph.input("channel", [length, 1, 1, 1]));
        let [scale, bias] = ["scale", "bias"].map(|name| graph.input(name, [1, length]));
        let [gamma, beta] = ["gamma", "beta"].map(|name| graph.input(name, [1; 4]));
        let epsilon = graph.tensor(Tensor::constant(1e-5));
        let results =
            [graph.add(layernorm(row, scale, bias, epsilon)).y, graph.add(batchnorm(channel, gamma, beta, epsilon)).y];
        results.into_iter().for_each(|id| _ = graph.output(id));
        let values = &[40000.0, 40001.0, 40002.0, 40003.0][..];
        let inputs = [(row, values), (channel, values), (scale, ONES), (gamma, ONES), (bias, &[0.0]), (beta, &[0.0])];
        expect(&graph, &inputs, &results.map(|id| (id, &[-1.34164, -0.44721, 0.44721, 1.34164][..])), 1e-2);
    }
}

#[test]
fn batch_statistics_need_more_than_one_value() {
    let mut graph = Graph::new(Float);
    let [x, dy, scale, bias, mean, inv_variance] = [(); 6].map(|()| graph.input("", [1, 256, 1, 1]));
    let (epsilon, y) = (graph.tensor(Tensor::constant(1e-5)), graph.input("y", [1, 256, 1, 1]));
    let (mut training, mut backward) = (graph.clone(), graph.clone());
    training.add(batchnorm(x, scale, bias, epsilon).y(y));
    backward.add(batchnorm_backward(dy, x, scale).dx(y));
    for refused in [training, backward] {
        assert!(refused.validate().unwrap_err().to_string().contains("a channel needs more than one value"));
    }
    graph.add(batchnorm_inference(x, mean, inv_variance, scale, bias).y(y));
    let inputs = [(x, &[5.0][..]), (mean, ONES), (inv_variance, &[0.5]), (scale, &[3.0]), (bias, ONES)];
    expect(&graph, &inputs, &[(y, &[7.0])], 0.0);
}

#[test]
fn the_running_variance_is_unbiased() {
    let mut graph = Graph::new(Float);
    let (x, [scale, bias, mean, variance]) =
        (graph.input("x", [2, 1, 1, 1]), [(); 4].map(|()| graph.input("", [1; 4])));
    let [epsilon, momentum] = [1e-5, 0.1].map(|value| graph.tensor(Tensor::constant(value)));
    let op =
        batchnorm(x, scale, bias, epsilon).prev_running_mean(mean).prev_running_variance(variance).momentum(momentum);
    let op = graph.add(op);
    let outputs = [
        (op.y, &[-0.999995, 0.999995][..]),
        (op.next_running_mean.unwrap(), &[0.2]),
        (op.next_running_variance.unwrap(), &[1.1]),
    ];
    outputs.iter().for_each(|&(id, _)| _ = graph.output(id));
    expect(
        &graph,
        &[(x, &[1.0, 3.0]), (scale, ONES), (bias, &[0.0]), (mean, &[0.0]), (variance, ONES)],
        &outputs,
        1e-6,
    );
}

#[test]
fn the_unused_part_of_a_key_tile_gives_no_nan() {
    for length in [64, 37] {
        let mut graph = Graph::new(BFloat16);
        let [q, k, v, d_o] = [(); 4].map(|()| graph.input("", [1, 1, length, 64]));
        let mask = graph.input("mask", [1, 1, length, length]);
        let forward = graph.add(sdpa(q, k, v).attn_scale_value(0.125).attn_mask(mask).generate_stats(true));
        let stats = forward.stats.unwrap();
        let backward = graph.add(sdpa_backward(q, k, v, forward.o, d_o, stats).attn_scale_value(0.125).attn_mask(mask));
        let log_sum = [(length as f64).ln() - 120.0];
        let outputs =
            [(forward.o, ONES), (stats, &log_sum), (backward.dv, ONES), (backward.dq, &[0.0]), (backward.dk, &[0.0])];
        outputs.iter().for_each(|&(id, _)| _ = graph.output(id));
        let [queries, keys] = [1.0, -960.0].map(|first| [&[first], &[0.0; 63][..]].concat());
        expect(&graph, &[(q, &queries), (k, &keys), (v, ONES), (d_o, ONES), (mask, &[0.0])], &outputs, 1e-2);
    }
}

#[test]
fn a_row_with_every_key_masked_gives_zero() {
    for (length, seen) in [(8, 4), (150, 70)] {
        let mut graph = Graph::new(Float);
        let [q, k, v, d_o] = [(); 4].map(|()| graph.input("", [1, 1, length, 8]));
        let mask = graph.input("mask", [1, 1, length, length]);
        let forward = graph.add(sdpa(q, k, v).attn_mask(mask).generate_stats(true));
        let dv = graph.add(sdpa_backward(q, k, v, forward.o, d_o, forward.stats.unwrap()).attn_mask(mask)).dv;
        [forward.o, dv].into_iter().for_each(|id| _ = graph.output(id));
        let block = |at| if at / length < seen && at % length < seen { 0.0 } else { f64::NEG_INFINITY };
        let rows = |value| each_repeated((0..length).map(|row| if row < seen { value } else { 0.0 }), 8);
        // All scores are equal, so a row that sees keys gives the mean of their values.
        let (scores, values) =
            ((0..length * length).map(block).collect::<Vec<_>>(), each_repeated(counting(length), 8));
        let inputs = [(q, &[0.5][..]), (k, &[-0.25]), (v, &values), (d_o, ONES), (mask, &scores)];
        expect(&graph, &inputs, &[(forward.o, &rows((seen + 1) as f64 / 2.0)), (dv, &rows(1.0))], 1e-4);
    }
}

#[test]
fn the_gradient_of_the_result_has_strides_of_its_own() {
    for (length, size) in [(4, 8), (128, 64)] {
        let (mut graph, dims) = (Graph::new(Half), [1, 2, length, size]);
        let [q, k, v, o] = [(); 4].map(|()| graph.input("", dims));
        let d_o = strided(&mut graph, dims, [2 * length * size, size, 2 * size, 1]);
        let stats = graph.tensor(Tensor::new([1, 2, length, 1]).data_type(Float));
        let dv = graph.add(sdpa_backward(q, k, v, o, d_o, stats)).dv;
        graph.output(dv);
        let (heads, log_sum) = (each_repeated(counting(2), length * size), [(length as f64).ln()]);
        let inputs = [(q, &[0.0][..]), (k, &[0.0]), (v, ONES), (o, ONES), (d_o, &heads), (stats, &log_sum)];
        expect(&graph, &inputs, &[(dv, &heads)], 2e-3);
    }
}

#[test]
fn names_do_not_merge_or_drop_tensors() {
    let mut graph = Graph::new(Float);
    let [a, b, c] = ["t", "t", ""].map(|name| graph.input(name, [1, 1, 1]));
    graph.add(pointwise(Sub, a).in_1(b).out_0(c));
    for loaded in [Graph::from_json(&graph.to_json().unwrap()), Graph::from_binary(&graph.to_binary().unwrap())] {
        let loaded = loaded.unwrap();
        assert_eq!(loaded.tensors().len(), 3);
        let op = &loaded.nodes()[0].op;
        expect(&loaded, &[(op.inputs()[0], &[5.0]), (op.inputs()[1], &[3.0])], &[(op.outputs()[0], &[2.0])], 0.0);
    }
}

#[test]
fn integers_are_exact_beyond_what_a_float_holds() {
    let mut graph = Graph::new(DataType::Int64);
    graph.intermediate_data_type = Some(DataType::Int64);
    let (x, one, total) = (graph.input("x", [21]), graph.tensor(Tensor::integer(1)), graph.input("total", [1]));
    let square = graph.pointwise(Mul, [x, x]);
    let next = graph.pointwise(Add, [square, one]);
    let difference = graph.pointwise(Sub, [next, square]);
    graph.add(reduction(ReductionMode::Add, difference).y(total));
    expect(&graph, &[(x, &[3_000_000_001.0])], &[(total, &[21.0])], 0.0);
}
