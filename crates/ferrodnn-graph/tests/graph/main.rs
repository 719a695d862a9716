//! Files, descriptors and validation. The round trips draw their graphs from the operations' own samples.
//!
//! `FERRODNN_TEST_SEEDS=START..END` draws others. A failure is shrunk before it is shown.

mod descriptors;
mod files;
mod flatc;
mod hard_input;
#[path = "../common/shrink.rs"]
mod shrink;

use ferrodnn_graph::ops::SCHEMAS;
use ferrodnn_graph::schema::{Kind, OpSchema, Presence, Value};
use ferrodnn_graph::{DataType, Graph, Op, Tensor};
use shrink::{Sample, fault_of, seeds};

/// Random graphs of every operation, and three for each in which every field is set, zero, or absent.
fn graphs(seeds: u64) -> impl Iterator<Item = Graph> {
    SCHEMAS.iter().flat_map(move |schema| {
        let samples = (0..seeds).map(|seed| schema.sample(seed));
        samples.chain([Fill::Distinct, Fill::Zero, Fill::Absent].map(|fill| filled(schema, fill)))
    })
}

/// Runs a test that panics on the same kinds of graphs, and shrinks a random one on which it does.
fn check_graphs(count: u64, test: impl Fn(&Graph)) {
    let fault = |graph: &Graph| {
        test(graph);
        None
    };
    for &schema in SCHEMAS {
        for sample in seeds(count).map(|seed| Sample { seed, operations: vec![schema] }) {
            if let Some(first) = fault_of(&sample.graph(), fault) {
                let (graph, fault) = sample.shrunk(fault).unwrap_or((sample.graph(), first));
                panic!("{} shrinks to {}\n{fault}", sample.name(), graph.to_json_pretty().unwrap_or_default());
            }
        }
        [Fill::Distinct, Fill::Zero, Fill::Absent].into_iter().for_each(|fill| test(&filled(schema, fill)));
    }
}

#[test]
fn a_failure_shrinks_to_what_causes_it() {
    let named = |function| *SCHEMAS.iter().find(|schema| schema.function == function).unwrap();
    let has_long_matmul = |graph: &Graph| {
        let is_long = |op: &Op| matches!(op, Op::Matmul(matmul) if graph[matmul.a].dims.last() > Some(&2));
        graph.nodes().iter().any(|node| is_long(&node.op)).then(|| "K is above 2".to_owned())
    };
    let operations = ["conv_fprop", "pointwise", "matmul", "batchnorm"].map(named);
    let samples = (0..20).map(|seed| Sample { seed, operations: operations.to_vec() });
    let shrunk: Vec<_> = samples.filter_map(|sample| sample.shrunk(has_long_matmul)).map(|(graph, _)| graph).collect();
    let elements = |graph: &Graph| graph.tensors().into_iter().map(|id| graph[id].dims.iter().product::<i64>()).sum();
    let sizes: Vec<(usize, i64)> = shrunk.iter().map(|graph| (graph.nodes().len(), elements(graph))).collect();
    let small = sizes.iter().filter(|&&(nodes, elements)| nodes == 1 && elements <= 20).count();
    assert!(sizes.len() >= 10 && 2 * small > sizes.len(), "{sizes:?}");
    println!("{sizes:?}");
}

#[derive(Clone, Copy, PartialEq)]
enum Fill {
    /// Every field has a value that no other has, so that two slots cannot be swapped unnoticed.
    Distinct,
    /// Every number is present, and zero.
    Zero,
    /// Nothing that may be left out is there.
    Absent,
}

/// A node made from the declaration alone. Its shapes make no sense, which storing it must not mind.
fn filled(schema: &OpSchema, fill: Fill) -> Graph {
    let mut graph = Graph::new(DataType::Half);
    let mut value = |(position, field): (i64, &ferrodnn_graph::schema::Field)| {
        let number = if fill == Fill::Zero { 0 } else { position };
        let mut tensor = || graph.tensor(Tensor::new([position, 1, 1]).row_major().data_type(DataType::Int32));
        match field.kind {
            _ if fill == Fill::Absent && field.presence != Presence::Required => Value::Absent,
            Kind::Tensor => Value::Tensor(tensor()),
            Kind::Tensors => Value::Tensors(vec![tensor(), tensor()]),
            Kind::Bool => Value::Bool(number % 2 == 1),
            Kind::I32 | Kind::I64 => Value::Int(number),
            Kind::F32 => Value::Float((number as f32 * 0.1).to_bits()),
            Kind::I32s | Kind::I64s => Value::Ints(vec![number, -number]),
            Kind::Text => Value::Text(format!("é \"{number}\"\n")),
            Kind::Bytes => Value::Bytes(vec![number as u8, 0, 0xff, 0]),
            Kind::Mode(mode) => Value::Member(number as usize % mode.members.len()),
        }
    };
    let op = schema.build((1..).zip(schema.fields()).map(&mut value).collect()).unwrap();
    // Adding it fills in defaults, which would hide what is absent.
    graph.add(op.clone());
    graph.nodes_mut()[0].op = op;
    graph
}
