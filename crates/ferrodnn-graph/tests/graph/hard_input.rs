//! Bad files and graphs get an error that names the cause.

use ferrodnn_graph::ops::{self, Convolution, PointwiseMode};
use ferrodnn_graph::{DataType, Graph, Result, Tensor, TensorId, limits};

use crate::files::{ragged, scaled};

#[track_caller]
fn assert_says<T>(result: Result<T>, cause: &str) {
    let message = result.map(drop).expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

fn negated(x: Tensor) -> (Graph, [TensorId; 2]) {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.tensor(x);
    let y = graph.pointwise(PointwiseMode::Neg, [x]);
    graph.output(y);
    (graph, [x, y])
}

#[test]
fn bad_json() {
    let clean = scaled().to_json().unwrap();
    let edits = [
        ("\"mul\"", "\"times\"", "\"times\" is no PointwiseMode; the known ones are abs, add"),
        ("PointwiseAttributes", "FourierAttributes", "FourierAttributes"),
        ("\"in_0_tensor_uid\":0", "\"in_0_tensor_uid\":77", "no tensor has uid 77"),
        ("\"uid\":1", "\"uid\":0", "two tensors have uid 0"),
        ("[2,3]", "[2,\"3\"]", "dims"),
        ("[2,3]", "[2,99999999999999999999]", "dims"),
        ("\"nodes\":[", "\"nodes\":[,", "line 1"),
        ("\"uid\":1", "\"uid\":1,\"uid\":9", "\"uid\" is given twice"),
        ("\"virtual\"", "\"virtaul\"", "is \"virtual\" meant?"),
        ("\"strides\"", "\"Strides\"", "is \"strides\" meant?"),
        ("\"relu_upper_clip\":null", "\"relu_uper_clip\":1", "is \"relu_upper_clip\" meant?"),
        ("\"relu_upper_clip\":null", "\"gate_tensor_uid\":1", "no port \"gate_tensor_uid\""),
        ("\"minor\":2", "\"minor\":5", "needs engine API 1.5.0; 1.4.0 is the newest known"),
        ("[2,3]", &format!("{:?}", vec![1; limits::ENTRIES + 1]), "dims: it has more than the limit of 65536"),
        ("größe", &"x".repeat(limits::ENTRIES + 1), "name: its length is 65537"),
        ("\"nodes\":[", &format!("\"nodes\":[{}", "{},".repeat(limits::NODES)), "nodes: it has more than the limit"),
    ];
    for (old, new, cause) in edits {
        assert_says(Graph::from_json(&clean.replace(old, new)), cause);
    }
    assert_says(Graph::from_bytes(b""), "empty");
    assert_says(Graph::from_bytes(b"\xff\xfe{\0}\0"), "UTF-8");
    assert_says(Graph::from_json(&"[".repeat(100_000)), "not valid JSON");
    assert_says(Graph::from_binary(&vec![0; limits::FILE_BYTES + 1]), "the limit is");
}

#[test]
fn a_binary_file_that_is_cut_or_damaged_never_panics() {
    let mut refused = 0;
    for graph in crate::graphs(1).step_by(4) {
        let bytes = graph.to_binary().unwrap();
        assert!(Graph::from_binary(&bytes[..bytes.len() / 2]).is_err());
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= [0x01, 0x80, 0xff][at % 3];
            refused += usize::from(Graph::from_binary(&damaged).and_then(|graph| graph.validate()).is_err());
        }
    }
    assert!(refused > 1000);
}

#[test]
fn bad_layouts() {
    let cases = [
        (Tensor::new([2, 0]), "must be positive"),
        (Tensor::new([i64::MAX, 4]), "more than 2^48 elements"),
        (Tensor::new([1 << 32, 1 << 32]), "more than 2^48 elements"),
        (Tensor::new([1; 9]), "rank 9; the limit is 8"),
        (Tensor::new([2, 2]).strides([2]), "2 dims and 1 strides"),
        (Tensor::new([2, 2]).strides([2, -1]), "must not be negative"),
        (Tensor::new([3, 3]).strides([i64::MAX, i64::MAX]), "reach over more than"),
        (Tensor::intermediate().dims([2]), "no node produces it"),
        (Tensor::constant(1.0).dims([2]), "must all be 1"),
    ];
    for (tensor, cause) in cases {
        assert_says(negated(tensor.name("x")).0.validate(), cause);
    }
    let (mut graph, [_, y]) = negated(Tensor::new([2, 2]).strides([0, 0]));
    graph.validate().unwrap();
    graph[y].strides = vec![1, 1];
    assert_says(graph.validate(), "overlap");
}

#[test]
fn bad_ragged_offset_multipliers() {
    assert_says(ragged(0).validate(), "ragged_offset_multiplier 0 must be positive");
    assert_says(ragged(-4).validate(), "ragged_offset_multiplier -4 must be positive");
    let (mut graph, [_, y]) = negated(Tensor::new([2]));
    graph[y].ragged_offset_multiplier = 2;
    assert_says(graph.validate(), "ragged_offset_multiplier is 2, but it has no ragged offsets");
}

#[test]
fn a_binary_file_from_a_later_release_is_refused() {
    let (mut newer, [x, y]) = negated(Tensor::new([2]));
    let mut extended = newer.clone();
    newer.min_required_engine_api_version = Some([1, 4, 1]);
    assert_says(Graph::from_binary(&newer.to_binary().unwrap()), "needs engine API 1.4.1");
    extended.nodes_mut()[0].op =
        ops::custom_op("ferrodnn.view").inputs([x]).outputs([y]).data(*br#"{"flipped_axes":[0]}"#).into();
    extended[y].dims = vec![2];
    assert_says(Graph::from_binary(&extended.to_binary().unwrap()), "no attribute \"flipped_axes\"");
}

#[test]
fn bad_topology() {
    let (graph, [x, y]) = negated(Tensor::new([2]));
    let with = |input, output| {
        let mut graph = graph.clone();
        graph.add(ops::pointwise(PointwiseMode::Abs, input).out_0(output));
        graph.validate()
    };
    assert_says(with(y, x), "cycle");
    assert_says(with(x, y), "is written by both");
    assert_says(with(TensorId::NEW, TensorId::NEW), "IN_0 tensor is no tensor of this graph");
    assert_says(Graph::new(DataType::Float).validate(), "no nodes");
}

#[test]
fn a_shape_error_names_the_node_the_port_and_the_sizes() {
    let mut graph = Graph::new(DataType::Float);
    let (x, w, y) = (graph.input("x", [1, 4, 8, 8]), graph.input("w", [6, 4, 3, 3]), graph.input("out", [1, 6, 8, 8]));
    graph.add(ops::conv_fprop(x, w, Convolution::default()).y(y));
    graph.nodes_mut()[0].name = "stem".into();
    let expected = "conv_fprop \"stem\": y (tensor 2 \"out\") has dims [1, 6, 8, 8], but needs [1, 6, 6, 6]";
    assert_eq!(graph.validate().unwrap_err().to_string(), expected);
}

#[test]
fn limits_are_named() {
    let (mut graph, [x, _]) = negated(Tensor::new([1]));
    let (mut long, mut deep) = (graph.clone(), graph.clone());
    let image = deep.input("image", [2; 6]);
    deep.add(ops::conv_fprop(image, image, Convolution::default()));
    assert_says(deep.validate(), "4 spatial axes; the limit is 3");
    let sliding = |add: &dyn Fn(&mut Graph, TensorId, TensorId)| {
        let mut graph = graph.clone();
        let (long, one) = (graph.input("long", [1, 1, limits::TAPS + 1]), graph.input("one", [1; 3]));
        add(&mut graph, long, one);
        graph.validate()
    };
    let (plain, leap) = (Convolution::default, || Convolution::default().stride([limits::TAPS + 1]));
    assert_says(sliding(&|graph, long, _| _ = graph.add(ops::conv_fprop(long, long, plain()))), "4194305 taps");
    assert_says(sliding(&|graph, dx, one| _ = graph.add(ops::conv_dgrad(one, one, leap()).dx(dx))), "4194305 phases");
    let mut named = graph.clone();
    named[x].name = "x".repeat(limits::ENTRIES + 1);
    assert_says(named.to_binary(), "tensors[0]: name: its length is 65537");
    (0..limits::NODES).for_each(|_| _ = long.pointwise(PointwiseMode::Abs, [x]));
    assert_says(long.validate(), "nodes; the limit is 131072");
    graph.add(ops::custom_op("big").data(vec![0; limits::PAYLOAD_BYTES + 1]));
    assert_says(graph.validate(), "the limit is 16777216");
}
