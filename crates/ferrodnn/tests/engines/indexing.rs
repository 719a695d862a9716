//! Gathers, scatters and sorts, on the data that random samples leave out: bad and repeated indices, ties and NaN.

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::{self, ElementwiseMode, PadMode, ResizeMode, SCHEMAS, ScatterMode};
use ferrodnn::{Array, DataType, Device, ErrorKind, Graph, Scalar, Tensor, TensorId};

use crate::harness::{all_engines, arrays, assert_engines_agree, build, expect, run};
use crate::memory::{Fence, POISON};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn indices(graph: &mut Graph, dims: &[i64]) -> TensorId {
    graph.tensor(Tensor::new(dims).data_type(DataType::Int64))
}

/// A GPU stops at a bad index, and its context with it.
fn fails_softly(engine: &ferrodnn::Engine) -> bool {
    engine.handle().device() == Device::Cpu
}

#[test]
fn one_index_out_of_range_fails_the_execution() {
    let takes_indices = ["gather", "take", "scatter", "cross_entropy", "cross_entropy_backward", "paged_cache_store"];
    for schema in SCHEMAS.iter().filter(|schema| takes_indices.contains(&schema.function)) {
        for seed in 0..20 {
            let graph = schema.sample(seed).validate().unwrap();
            let is_index = |name| ["indices", "targets", "slot_mapping"].contains(&name);
            let (_, id) = graph.nodes()[0].op.ports().into_iter().find(|(field, _)| is_index(field.name)).unwrap();
            let is_skipped = |wild: &i64| *wild < 0 && schema.function == "paged_cache_store";
            for wild in [i64::MIN, -100_000, 100_000, i64::MAX].into_iter().filter(|wild| !is_skipped(wild)) {
                let (mut inputs, at) =
                    (random_inputs(&graph, seed).unwrap(), seed as usize % graph.layout(id).volume());
                let values =
                    inputs[&id].values().enumerate().map(|(i, own)| if i == at { Scalar::Int(wild) } else { own });
                inputs.insert(id, Array::from_values(graph.layout(id), values).unwrap());
                for (name, engine) in all_engines().filter(|(_, engine)| fails_softly(engine)) {
                    let error = build(engine, &graph).run(&inputs).expect_err(name);
                    assert_eq!(error.kind(), ErrorKind::BadIndex, "{name}: {error}");
                    assert!(error.to_string().contains(&graph.nodes()[0].name), "{name}: {error}");
                }
            }
        }
    }
}

#[test]
fn an_index_just_past_its_axis_fails_although_its_element_exists() {
    let cases =
        [(3.0, false, false), (-1.0, false, false), (-4.0, true, false), (-3.0, true, true), (2.0, false, true)];
    for ((column, wraps_negative, is_valid), scatters) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let mut graph = Graph::new(DataType::Float);
        let (x, both) = (graph.input("x", [4, 3]), [(); 2].map(|()| indices(&mut graph, &[1, 1])));
        let updates = graph.tensor(Tensor::constant(1.0));
        let y = match scatters {
            true => graph.add(ops::scatter(x, updates, both, [0, 1]).wraps_negative(wraps_negative)).y,
            false => graph.add(ops::take(x, both, [0, 1]).wraps_negative(wraps_negative)).y,
        };
        graph.output(y);
        let graph = graph.validate().unwrap();
        let inputs = arrays(&graph, &[(x, &[0.0]), (both[0], &[1.0]), (both[1], &[column])]);
        for (name, engine) in all_engines().filter(|(_, engine)| fails_softly(engine)) {
            assert_eq!(build(engine, &graph).run(&inputs).is_ok(), is_valid, "{name}, column {column}");
        }
    }
}

#[test]
fn updates_of_one_element_are_all_applied_and_the_last_replaces() {
    use ScatterMode::*;
    let results = [
        (Replace, [5.0, 1.0, 3.0]),
        (Add, [12.0, 1.0, 4.0]),
        (Mul, [40.0, 1.0, 3.0]),
        (Min, [1.0; 3]),
        (Max, [5.0, 1.0, 3.0]),
    ];
    for (mode, expected) in results {
        let mut graph = Graph::new(DataType::Float);
        let (x, updates, index) = (graph.input("x", [3]), graph.input("updates", [4]), indices(&mut graph, &[4]));
        let y = graph.add(ops::scatter(x, updates, [index], [0]).mode(mode).wraps_negative(true)).y;
        graph.output(y);
        let inputs = [(x, &[1.0][..]), (updates, &[2.0, 3.0, 4.0, 5.0]), (index, &[0.0, 2.0, -3.0, 0.0])];
        expect(&graph, &inputs, &[(y, &expected)], 0.0);
    }
}

#[test]
fn thousands_of_narrow_updates_to_a_few_rows_lose_nothing() {
    for (mode, expected) in [(ScatterMode::Add, [1024.0, 0.0, 2048.0]), (ScatterMode::Replace, [1.0, 0.0, 1.0])] {
        let mut graph = Graph::new(DataType::BFloat16);
        let (x, updates, index) =
            (graph.input("x", [3, 24]), graph.input("", [3072, 24]), indices(&mut graph, &[3072, 1]));
        let y = graph.add(ops::scatter(x, updates, [index], [0]).mode(mode).wraps_negative(true)).y;
        graph.output(y);
        let rows = Vec::from_iter(expected.into_iter().flat_map(|sum| [sum; 24]));
        expect(&graph, &[(x, &[0.0]), (updates, &[1.0]), (index, &[2.0, 0.0, -1.0])], &[(y, &rows)], 0.0);
    }
}

#[test]
fn a_paged_cache_keeps_the_rows_that_no_slot_names() {
    let mut graph = Graph::new(DataType::Uint8);
    let (x, slots) = (graph.input("x", [3, 1, 2]), indices(&mut graph, &[3]));
    let container = graph.tensor(Tensor::new([2, 1, 2, 2]));
    graph.add(ops::paged_cache_store(x, slots, container));
    let graph = graph.validate().unwrap();
    let inputs = arrays(&graph, &[(x, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), (slots, &[3.0, -1.0, 0.0])]);
    for (name, engine) in all_engines() {
        let outputs = run(&build(engine, &graph), &inputs, Fence::After);
        assert_eq!(outputs[&container].bytes(), [5, 6, POISON, POISON, POISON, POISON, 1, 2], "{name}");
    }
}

#[test]
fn nan_is_the_greatest_and_ties_keep_their_order() {
    for data_type in [DataType::Float, DataType::Double, DataType::BFloat16] {
        let mut graph = Graph::new(data_type);
        let x = graph.input("x", [7]);
        let [rising, falling] =
            [false, true].map(|descending| graph.add(ops::sort(x, 0).descending(descending)).indices);
        let [greatest, least] = [true, false].map(|largest| graph.add(ops::argmax(x, 0).largest(largest)).indices);
        let best = graph.add(ops::topk(x, 3, true).values(TensorId::NEW)).values.unwrap();
        [rising, falling, greatest, least, best].into_iter().for_each(|id| _ = graph.output(id));
        let outputs = [
            (rising, &[5.0, 0.0, 3.0, 6.0, 2.0, 1.0, 4.0][..]),
            (falling, &[1.0, 4.0, 2.0, 0.0, 3.0, 6.0, 5.0]),
            (greatest, &[1.0]),
            (least, &[1.0]),
            (best, &[NAN, NAN, INFINITY]),
        ];
        expect(&graph, &[(x, &[0.0, NAN, INFINITY, -0.0, -NAN, -INFINITY, 0.0])], &outputs, 0.0);
    }
}

#[test]
fn an_embedding_of_the_best_token_needs_the_whole_reduction_first() {
    let mut graph = Graph::new(DataType::Float);
    let (logits, table) = (graph.input("logits", [5, 300]), graph.input("table", [300, 1]));
    let token = graph.add(ops::argmax(logits, 1)).indices;
    let y = graph.add(ops::take(table, [token], [0])).y;
    graph.output(y);
    assert_engines_agree(&graph);
}

/// Wide rows have runs of neighbours, in either order, and narrow ones are more than a tile takes.
#[test]
fn rows_are_flipped_mirrored_and_repeated() {
    type Operation = fn(&mut Graph, TensorId, [i64; 2]) -> TensorId;
    let operations: [Operation; 4] = [
        |graph, x, _| graph.add(ops::flip(x, [3])).y,
        |graph, x, _| graph.add(ops::flip(x, [2, 3])).y,
        |graph, x, [_, cols]| graph.add(ops::pad(x, [0, 0, 2, cols - 1], [0, 0, 3, 1]).mode(PadMode::Reflect)).y,
        |graph, x, [rows, cols]| {
            let y = graph.tensor(Tensor::intermediate().dims([1, 2, 3 * rows, 2 * cols]));
            graph.add(ops::resize(x).y(y).mode(ResizeMode::Nearest)).y
        },
    ];
    for (operation, [rows, cols]) in operations.into_iter().flat_map(|own| [[70, 45], [4500, 2]].map(|it| (own, it))) {
        for is_fused in [false, true] {
            let mut graph = Graph::new(DataType::Float);
            let x = graph.input("x", [1, 2, rows, cols]);
            let y = operation(&mut graph, x, [rows, cols]);
            let y = if is_fused { graph.pointwise(ops::PointwiseMode::Neg, [y]) } else { y };
            graph.output(y);
            assert_engines_agree(&graph);
        }
    }
}

#[test]
fn a_power_has_the_special_cases_of_c() {
    let bases = [NAN, -INFINITY, -8.0, -1.0, -0.5, -0.0, 0.0, 0.25, 1.0, 2.0, INFINITY];
    let exponents = [NAN, -INFINITY, -3.0, -2.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 1e30, INFINITY];
    let mut graph = Graph::new(DataType::Float);
    let (a, b) = (graph.input("a", [bases.len() as i64, 1]), graph.input("b", [exponents.len() as i64]));
    let y = graph.add(ops::elementwise(ElementwiseMode::Pow, a).b(b)).y;
    graph.output(y);
    let powers = Vec::from_iter(bases.iter().flat_map(|base| exponents.map(|exponent| base.powf(exponent))));
    expect(&graph, &[(a, &bases), (b, &exponents)], &[(y, &powers)], 2e-7);
}
