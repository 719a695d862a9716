//! Files, descriptors and validation. The round trips draw their graphs from the operations' own samples.

mod descriptors;
mod files;
mod flatc;
mod hard_input;

use ferrodnn_graph::ops::SCHEMAS;
use ferrodnn_graph::schema::{Kind, OpSchema, Presence, Value};
use ferrodnn_graph::{DataType, Graph, Tensor};

/// Random graphs of every operation, and three for each in which every field is set, zero, or absent.
fn graphs(seeds: u64) -> impl Iterator<Item = Graph> {
    SCHEMAS.iter().flat_map(move |schema| {
        let samples = (0..seeds).map(|seed| schema.sample(seed));
        samples.chain([Fill::Distinct, Fill::Zero, Fill::Absent].map(|fill| filled(schema, fill)))
    })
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
