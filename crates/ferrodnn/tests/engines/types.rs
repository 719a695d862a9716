//! Each value keeps its type, whatever it is fused with. The expected values are Rust's own arithmetic.

use std::sync::Arc;

use DataType::{BFloat16, Boolean, Double, Float, Half, Int8, Int32, Int64, Uint8};
use PointwiseMode::*;
use ferrodnn::ops::*;
use ferrodnn::plugin::Plugins;
use ferrodnn::{Array, DataType, Device, ErrorKind, Graph, Handle, Scalar, Tensor, TensorId};
use ferrodnn_cpu::{Cpu, Isa};
use half::{bf16, f16};

use crate::harness::{Arrays, TUNED, all_engines, arrays, build, expect, run};
use crate::memory::Fence;

fn typed(graph: &mut Graph, dims: &[i64], data_type: DataType) -> TensorId {
    graph.tensor(Tensor::new(dims).data_type(data_type))
}

fn map<const N: usize>(graph: &mut Graph, mode: PointwiseMode, inputs: [TensorId; N], result: DataType) -> TensorId {
    let y = graph.pointwise(mode, inputs);
    graph[y].data_type = Some(result);
    y
}

fn reduce(graph: &mut Graph, mode: ReductionMode, x: TensorId, dims: &[i64], result: DataType) -> TensorId {
    let y = graph.tensor(Tensor::intermediate().dims(dims).data_type(result));
    graph.add(reduction(mode, x).y(y)).y
}

/// Values that no narrow type holds exactly.
fn inexact(count: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (random.f32() * 4.0 - 2.0).into()).collect()
}

#[track_caller]
fn expect_integers(graph: &Graph, inputs: &[(TensorId, &[i64])], output: TensorId, expected: &[i64]) {
    let graph = graph.validate().unwrap();
    let array = |id, values: &[i64]| Array::from_values(graph.layout(id), values.iter().map(|&it| Scalar::Int(it)));
    let inputs: Arrays = inputs.iter().map(|&(id, values)| (id, array(id, values).unwrap())).collect();
    for (name, engine) in all_engines() {
        let results = run(&build(engine, &graph), &inputs, Fence::After);
        assert_eq!(results[&output].values().map(Scalar::as_i64).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn a_value_that_is_computed_again_equals_its_saved_maximum() {
    const DIMS: [i64; 2] = [16, 300];
    let activation = |graph: &mut Graph| {
        let inputs @ [x, scale, shift] = ["x", "scale", "shift"].map(|name| graph.input(name, DIMS));
        let scaled = graph.pointwise(Mul, [x, scale]);
        let shifted = graph.pointwise(Add, [scaled, shift]);
        (inputs, scaled, graph.pointwise(GeluFwd, [shifted]))
    };
    let mut forward = Graph::new(Float);
    let (forward_inputs, _, y) = activation(&mut forward);
    let greatest = reduce(&mut forward, ReductionMode::Max, y, &[DIMS[0], 1], Float);
    forward.output(greatest);

    // Here the product has a second reader, and integers are summed beside the floats.
    let mut backward = Graph::new(Float);
    let (backward_inputs, scaled, y) = activation(&mut backward);
    let saved = backward.input("saved", [DIMS[0], 1]);
    let is_greatest = map(&mut backward, CmpEq, [y, saved], Boolean);
    let count = reduce(&mut backward, ReductionMode::Add, is_greatest, &[DIMS[0], 1], Int64);
    backward.output(count);
    backward.output(scaled);

    let (forward, backward) = (forward.validate().unwrap(), backward.validate().unwrap());
    let values = [1, 2, 3].map(|seed| inexact(4800, seed));
    for (name, engine) in TUNED.iter() {
        let given = |ids: [TensorId; 3]| ids.into_iter().zip(values.iter().map(Vec::as_slice)).collect::<Vec<_>>();
        let mut results = run(&build(engine, &forward), &arrays(&forward, &given(forward_inputs)), Fence::After);
        let mut inputs = arrays(&backward, &given(backward_inputs));
        inputs.insert(saved, results.remove(&greatest).unwrap());
        let results = run(&build(engine, &backward), &inputs, Fence::After);
        assert!(results[&count].values().all(|count| count == Scalar::Int(1)), "{name}");
    }
}

#[test]
fn a_float_stays_a_float_beside_a_double() {
    let (x_values, w_values) = (inexact(200, 1), inexact(200, 2));
    let mut graph = Graph::new(Float);
    let (x, w) = (graph.input("x", [200]), graph.input("w", [200]));
    let product = graph.pointwise(Mul, [x, w]);
    let wide = map(&mut graph, Neg, [product], Double);
    graph.output(wide);
    let expected: Vec<_> = x_values.iter().zip(&w_values).map(|(&x, &w)| -f64::from(x as f32 * w as f32)).collect();
    expect(&graph, &[(x, &x_values), (w, &w_values)], &[(wide, &expected)], 0.0);
}

type Rounding = fn(f32) -> f32;
const NARROW: [(DataType, Rounding); 2] =
    [(Half, |x| f16::from_f32(x).into()), (BFloat16, |x| bf16::from_f32(x).into())];

#[test]
fn a_cast_rounds() {
    let values = inexact(200, 1);
    for (narrow, round) in NARROW {
        for is_pointwise in [false, true] {
            let mut graph = Graph::new(Float);
            let x = graph.input("x", [200]);
            let rounded = if is_pointwise { graph.pointwise(Identity, [x]) } else { graph.add(cast(x)).y };
            graph[rounded].data_type = Some(narrow);
            let error = graph.pointwise(Sub, [x, rounded]);
            graph.output(error);
            let expected: Vec<_> = values.iter().map(|&x| (x as f32 - round(x as f32)).into()).collect();
            expect(&graph, &[(x, &values)], &[(error, &expected)], 0.0);
        }
    }
}

#[test]
fn comparisons_casts_and_floors_see_rounded_values() {
    for (narrow, round) in NARROW {
        let factors = [1, 2]
            .map(|seed| inexact(200, seed).into_iter().map(|x| round(8.0 * x as f32).into()).collect::<Vec<f64>>());
        let products: Vec<f64> =
            factors[0].iter().zip(&factors[1]).map(|(x, w)| round((x * w) as f32).into()).collect();
        let mut graph = Graph::new(narrow);
        let [x, w, saved] = ["x", "w", "saved"].map(|name| graph.input(name, [200]));
        let product = map(&mut graph, Mul, [x, w], narrow);
        let is_equal = map(&mut graph, CmpEq, [product, saved], Boolean);
        let [wide, floor] = [Identity, Floor].map(|mode| map(&mut graph, mode, [product], Float));
        [is_equal, wide, floor].into_iter().for_each(|id| _ = graph.output(id));
        let floors: Vec<_> = products.iter().map(|product| product.floor()).collect();
        let inputs = [(x, &factors[0][..]), (w, &factors[1]), (saved, &products)];
        expect(&graph, &inputs, &[(is_equal, &[1.0]), (wide, &products), (floor, &floors)], 0.0);
    }
}

#[test]
fn doubles_of_one_element_are_compared_as_doubles() {
    let mut graph = Graph::new(Float);
    let [a, b] = [(); 2].map(|()| typed(&mut graph, &[1], Double));
    let is_less = map(&mut graph, CmpLt, [a, b], Boolean);
    graph.output(is_less);
    expect(&graph, &[(a, &[1.0]), (b, &[1.0 + 1e-12])], &[(is_less, &[1.0])], 0.0);
}

#[test]
fn a_cast_truncates_floats_and_wraps_integers() {
    let floats = [2.75, -2.75, 0.5, 1e30, -1e30, f64::NAN];
    let mut graph = Graph::new(Float);
    let (x, y) = (graph.input("x", [6]), typed(&mut graph, &[6], Int32));
    graph.add(cast(x).y(y));
    expect(&graph, &[(x, &floats)], &[(y, &floats.map(|x| (x as i32).into()))], 0.0);

    let integers = [4_000_000_000, -129, 300, i64::MIN + 5, -1];
    type Wrap = fn(i64) -> i64;
    let narrowings: [(_, Wrap); 3] =
        [(Int32, |x| (x as i32).into()), (Int8, |x| (x as i8).into()), (Uint8, |x| (x as u8).into())];
    for (narrow, wrap) in narrowings {
        let mut graph = Graph::new(Int64);
        let (x, y) = (graph.input("x", [5]), typed(&mut graph, &[5], narrow));
        graph.add(cast(x).y(y));
        expect_integers(&graph, &[(x, &integers)], y, &integers.map(wrap));
    }
}

#[test]
fn integer_products_are_exact_in_64_bits() {
    let mut random = fastrand::Rng::with_seed(1);
    for (factors, depth) in [(Int64, 5), (Int64, 3000), (Int32, 70), (Uint8, 3000)] {
        let (least, most) = factors.integer_range().unwrap();
        let [a_values, b_values] =
            [3, 2].map(|lines| Vec::from_iter((0..lines * depth).map(|_| random.i64(least..=most))));
        let dot = |at: usize| {
            let terms = (0..depth).map(|k| a_values[at / 2 * depth + k].wrapping_mul(b_values[at % 2 * depth + k]));
            terms.fold(0, i64::wrapping_add)
        };
        let (expected, depth): (Vec<_>, _) = ((0..6).map(dot).collect(), depth as i64);

        let mut graph = Graph::new(Int64);
        let (a, rows) = (typed(&mut graph, &[3, depth], factors), typed(&mut graph, &[2, depth], factors));
        let b = graph.add(view(rows).permutation([1, 0])).y;
        let c = graph.add(matmul(a, b)).c;
        graph.output(c);
        expect_integers(&graph, &[(a, &a_values), (rows, &b_values)], c, &expected);

        let mut graph = Graph::new(Int64);
        let [x, w] = [3, 2].map(|count| typed(&mut graph, &[count, depth / 5, 1, 5], factors));
        let y = graph.add(conv_fprop(x, w, Convolution::default())).y;
        graph.output(y);
        expect_integers(&graph, &[(x, &a_values), (w, &b_values)], y, &expected);
    }
}

#[test]
fn pooling_refuses_integers_that_it_would_round() {
    let mut graph = Graph::new(Int64);
    let x = graph.input("x", [1, 1, 2, 2]);
    let y = graph.add(resample_fwd(x, Resampling::default().window([2, 2]))).y;
    graph.output(y);
    let refusal = TUNED[0].1.handle().build(&graph).unwrap_err();
    assert!(refusal.kind() == ErrorKind::Unsupported && refusal.to_string().contains("int64"), "{refusal}");
}

#[test]
fn bytes_are_laid_out_for_their_own_kernels_on_any_number_of_threads() {
    let Some(isa) = Isa::available().filter(|&isa| isa > Isa::Neon).max() else {
        return skip!("there are no such kernels");
    };
    for (threads, side) in [1, 2, 3, 8, 16, 64].into_iter().flat_map(|threads| (8..16).map(move |side| (threads, side)))
    {
        let mut graph = Graph::new(Float);
        let x = graph.input("x", [2, 32, side, side]);
        let w = graph.tensor(Tensor::new([32, 32, 3, 3]).data_type(Int8));
        let codes = graph.add(cast(x)).y;
        graph[codes].data_type = Some(Uint8);
        let y = graph.add(conv_fprop(codes, w, Convolution::default())).y;
        graph.output(y).data_type = Some(Int32);
        graph.nodes_mut()[1].compute_data_type = Some(Int32);
        let cpu = Arc::new(Cpu::new(isa, threads));
        let plan =
            Handle::with_compiler(Device::Cpu, cpu, &Plugins::default()).unwrap().build(&graph).unwrap().to_string();
        assert!(plan.contains("quads of bytes") || plan.contains("pairs of words"), "{threads} threads: {plan}");
    }
}
