//! JSON and FlatBuffers.

use ferrodnn_graph::flat::{Position, Reader};
use ferrodnn_graph::ops::{self, PointwiseMode};
use ferrodnn_graph::{DataType, Graph, Scalar, Tensor};
use flatbuffers::ForwardsUOffset;
use serde_json::Value;

pub fn scaled() -> Graph {
    let mut graph = Graph::new(DataType::Float);
    graph.name = "café".into();
    let (x, factor) = (graph.input("größe", [2, 3]), graph.tensor(Tensor::runtime_scalar(DataType::Float)));
    let y = graph.pointwise(PointwiseMode::Mul, [x, factor]);
    graph.output(y);
    graph
}

/// The negation of a ragged tensor, which can be stored though nothing runs it.
pub fn ragged(multiplier: i64) -> Graph {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [2, 3]);
    graph[x].ragged_offset = Some(graph.tensor(Tensor::new([3, 1, 1, 1]).data_type(DataType::Int32)));
    graph[x].ragged_offset_multiplier = multiplier;
    let y = graph.pointwise(PointwiseMode::Neg, [x]);
    graph.output(y);
    graph
}

#[track_caller]
fn assert_survives(graph: &Graph) {
    let (json, binary) = (graph.to_json().unwrap(), graph.to_binary().unwrap());
    assert_eq!(Graph::from_json(&json), graph.resolved(), "{json}");
    assert_eq!(Graph::from_binary(&binary), graph.resolved(), "{json}");
    assert_eq!(Graph::from_bytes(json.as_bytes()).unwrap().to_binary().unwrap(), binary, "{json}");
    assert_eq!(Graph::from_bytes(&binary).unwrap().to_json().unwrap(), json);
}

#[test]
fn every_field_of_every_operation_survives() {
    crate::check_graphs(25, assert_survives);
}

#[test]
fn scalars_of_every_type_survive_even_if_they_are_not_finite() {
    let types = DataType::ALL.iter().filter(|&&data_type| data_type.bits() >= 8 && data_type != DataType::Fp8E8M0);
    for &data_type in types {
        for value in [0.0, -0.0, 1.0, -3.0, 0.1, f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
            let mut graph = Graph::new(DataType::Float);
            let x = graph.tensor(Tensor::constant(value).data_type(data_type));
            graph.add(ops::pointwise(PointwiseMode::ReluFwd, x).relu_upper_clip(value as f32));
            assert_survives(&graph);
        }
    }
    let mut graph = Graph::new(DataType::Float);
    let x = graph.tensor(Tensor::integer(i64::MAX - 1));
    graph.pointwise(PointwiseMode::Neg, [x]);
    let loaded = Graph::from_json(&graph.to_json().unwrap()).unwrap();
    assert_eq!(loaded[loaded.tensors()[0]].value, Some(Scalar::Int(i64::MAX - 1)));
}

#[test]
fn a_nan_with_a_payload_is_the_nan_of_json() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.tensor(Tensor::constant(f64::from_bits(u64::MAX)));
    graph.add(ops::pointwise(PointwiseMode::ReluFwd, x).relu_upper_clip(f32::from_bits(u32::MAX)));
    let binary = Graph::from_binary(&graph.to_binary().unwrap());
    assert_eq!(Graph::from_json(&graph.to_json().unwrap()), binary);
}

#[test]
fn the_api_version_and_the_run_time_mark_survive_or_default() {
    let json = Graph::from_binary(&scaled().to_binary().unwrap()).unwrap().to_json().unwrap();
    let loaded = Graph::from_binary(&Graph::from_json(&json).unwrap().to_binary().unwrap()).unwrap();
    assert_eq!(loaded.min_required_engine_api_version, Some([1, 2, 0]));
    assert!(loaded[loaded.tensors()[1]].is_runtime_scalar || loaded[loaded.tensors()[2]].is_runtime_scalar);

    let mut bare: Value = serde_json::from_str(&json).unwrap();
    bare.as_object_mut().unwrap().remove("min_required_engine_api_version").unwrap();
    for tensor in bare["tensors"].as_array_mut().unwrap() {
        tensor.as_object_mut().unwrap().remove("is_runtime_pass_by_value");
    }
    let loaded = Graph::from_json(&bare.to_string()).unwrap();
    assert_eq!(loaded.min_required_engine_api_version, None);
    assert!(loaded.tensors().into_iter().all(|id| !loaded[id].is_runtime_scalar));
}

#[test]
fn a_ragged_offset_multiplier_is_stored_and_raises_the_version_unless_it_is_one() {
    for (multiplier, stored, minor) in [(1, None, 3), (256, Some(256), 4)] {
        let graph = ragged(multiplier);
        assert_survives(&graph);
        let json: Value = serde_json::from_str(&graph.to_json().unwrap()).unwrap();
        assert_eq!(json["tensors"][0]["ragged_offset_multiplier"].as_i64(), stored);
        assert_eq!(json["min_required_engine_api_version"]["minor"], minor);
        let in_slot = Reader::root(&graph.to_binary().unwrap(), |reader, root| {
            let tensors = reader.list::<ForwardsUOffset<Position>>(root, 4)?;
            reader.field::<i64>(tensors[0], 11)
        });
        assert_eq!(in_slot, Ok(stored));
    }
}

#[test]
fn json_as_people_save_it_gives_the_same_graph() {
    let clean = scaled().to_json_pretty().unwrap();
    let variants = [
        format!("\u{feff}{clean}"),
        format!("\n\n \t{clean}\n\n"),
        clean.replace('\n', "\r\n"),
        clean.replace("\"float\"", "\"FLOAT\"").replace("\"mul\"", "\"Mul\""),
        clean.replace("\"relu_lower_clip\": null,", ""),
        clean.replace('é', "\\u00e9"),
        clean.replace("\"uid\"", "\"_comment\": [{\"dims\": 1}], \"id\": 3, \"uid\""),
        clean.replace("io_data_type", "io_type"),
    ];
    for variant in variants {
        assert_ne!(variant, clean);
        assert_eq!(Graph::from_bytes(variant.as_bytes()), scaled().resolved(), "{variant}");
    }
}

#[test]
fn an_operation_without_lasting_numbers_has_its_own_type_only_in_json() {
    let text = r#"{
        "compute_data_type": "float", "io_data_type": "float", "intermediate_data_type": "float",
        "tensors": [
            {"uid": 1, "dims": [2, 9], "strides": [9, 1], "data_type": "float"},
            {"uid": 2, "dims": [2, 3], "strides": [3, 1], "data_type": "int32"}
        ],
        "nodes": [{"type": "TopkAttributes", "inputs": {"x_tensor_uid": 1}, "outputs": {"indices_tensor_uid": 2}, "k": 3}]
    }"#;
    let graph = Graph::from_json(text).unwrap();
    graph.validate().unwrap();
    let node = |json: &str| serde_json::from_str::<Value>(json).unwrap()["nodes"][0].clone();
    let (given, written) = (node(text), node(&graph.to_json().unwrap()));
    ["type", "inputs", "outputs", "k"].into_iter().for_each(|key| assert_eq!(written[key], given[key]));
    assert!(graph.to_binary().unwrap().windows(13).any(|bytes| bytes == b"ferrodnn.topk"));
}
