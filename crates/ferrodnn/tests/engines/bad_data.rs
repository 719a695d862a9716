//! Indices, offsets and lengths out of range: they are skipped, and memory outside a tensor is never touched.

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::{self, MoeGroupedMatmulMode, SCHEMAS};
use ferrodnn::{Array, DataType, Graph, Scalar, Tensor};

use crate::harness::{all_engines, arrays, build, expect, run};
use crate::memory::Fence;

#[test]
fn wild_integers_touch_nothing_outside() {
    let wild = [i64::MIN, i32::MIN.into(), -7, -1, 0, 1, 2, 5, 1000, 1 << 20, i32::MAX.into(), i64::MAX];
    let takes_indices = ["sdpa", "sdpa_backward", "moe_grouped_matmul", "moe_grouped_matmul_bwd", "resample_bwd"];
    for schema in SCHEMAS.iter().filter(|schema| takes_indices.contains(&schema.function)) {
        for seed in 0..40 {
            let (graph, mut rng) = (schema.sample(seed).validate().unwrap(), fastrand::Rng::with_seed(seed));
            let mut inputs = random_inputs(&graph, seed).unwrap();
            for array in inputs.values_mut().filter(|array| array.layout().data_type.integer_range().is_some()) {
                let spoil = |value| if rng.bool() { Scalar::Int(wild[rng.usize(..wild.len())]) } else { value };
                *array = Array::from_values(array.layout().clone(), array.values().map(spoil)).unwrap();
            }
            // The harness fails on a write to an input or a gap, and a guard page on any access beyond a buffer.
            for ((_, engine), fence) in all_engines().flat_map(|it| [(it, Fence::Before), (it, Fence::After)]) {
                assert_eq!(run(&build(engine, &graph), &inputs, fence).len(), graph.outputs().len());
            }
        }
    }
}

#[test]
fn ragged_offsets_are_multiplied_and_never_wrap_around() {
    // Times 4, each of the last three is 4 again in its own width.
    let second_entries = [
        (DataType::Int32, 1, [5, 6, 7, 8]),
        (DataType::Int64, 1, [5, 6, 7, 8]),
        (DataType::Int32, -1, [0; 4]),
        (DataType::Int32, (1 << 30) + 1, [0; 4]),
        (DataType::Int64, (1 << 62) + 1, [0; 4]),
        (DataType::Int64, i64::MIN + 1, [0; 4]),
    ];
    for (data_type, offset, second_row) in second_entries {
        let mut graph = Graph::new(DataType::Float);
        let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, [2, 1, 1, 4]));
        let [lengths, offsets] = [2, 3].map(|count| graph.tensor(Tensor::new([count, 1, 1, 1]).data_type(data_type)));
        (graph[v].ragged_offset, graph[v].ragged_offset_multiplier) = (Some(offsets), 4);
        let o = graph.add(ops::sdpa(q, k, v).seq_len_q(lengths).seq_len_kv(lengths)).o;
        graph.output(o);
        let graph = graph.validate().unwrap();
        let mut inputs = arrays(&graph, &[(q, &[0.0]), (k, &[0.0]), (lengths, &[1.0])]);
        inputs.insert(v, Array::from_values(graph.layout(v), (1..=8).map(Scalar::Int)).unwrap());
        inputs.insert(offsets, Array::from_values(graph.layout(offsets), [0, offset, 2].map(Scalar::Int)).unwrap());
        // With one key, the result is its value.
        let expected = [[1, 2, 3, 4], second_row].concat().into_iter().map(f64::from).collect::<Vec<_>>();
        for (name, engine) in all_engines() {
            let results = run(&build(engine, &graph), &inputs, Fence::After);
            assert_eq!(Vec::from_iter(results[&o].values().map(Scalar::as_f64)), expected, "{name}, offset {offset}");
        }
    }
}

#[test]
fn a_token_index_out_of_range_gives_a_row_of_zeros() {
    let mut graph = Graph::new(DataType::Float);
    let (token, weight) = (graph.input("token", [1, 2, 1]), graph.input("weight", [1, 1, 1]));
    let [offsets, index] =
        [[1, 1, 1], [1, 4, 1]].map(|dims| graph.tensor(Tensor::new(dims).data_type(DataType::Int32)));
    let op = ops::moe_grouped_matmul(token, weight, offsets).mode(MoeGroupedMatmulMode::Gather).token_index(index);
    let output = graph.add(op).output;
    graph.output(output);
    let inputs = [(token, &[3.0, 5.0][..]), (weight, &[2.0]), (offsets, &[0.0]), (index, &[1.0, 2.0, -1.0, 0.0])];
    expect(&graph, &inputs, &[(output, &[10.0, 0.0, 0.0, 6.0])], 0.0);
}
