//! What each engine makes of an operation, for the operation reference.

use std::collections::BTreeSet;

use ferrodnn_graph::schema::OpSchema;

use crate::custom::Call;
use crate::plugin::Plugins;
use crate::{Device, Handle};

/// A Markdown table of the kinds of kernel that the operation's samples become, and of what is declined.
pub fn engine_support(schema: &OpSchema) -> String {
    let handle = Handle::with_plugins(Device::Cpu, &Plugins::default()).expect("the CPU opens");
    handle.register("sample.sum", |_: &Call| Ok(()));
    let programs = (0..200).flat_map(|seed| schema.sample(seed).validate()?.lower(&handle)).map(|it| it.program);
    let kinds: BTreeSet<_> = programs.flat_map(|it| it.kernels().to_vec()).map(|it| it.primitive.title()).collect();
    let row = |(engine, how): (&str, &str)| {
        let declined = if schema.declined().is_empty() { "nothing".to_owned() } else { schema.declined().join("; ") };
        format!("| {engine} | {}, {how} | {declined} |\n", Vec::from_iter(kinds.clone()).join(", "))
    };
    let engines = [
        ("`cpu`", "vectorised and fused"),
        ("`cuda`, `hip`", "compiled and fused"),
        ("`reference`", "interpreted in f64"),
    ];
    format!("| Engine | Runs every valid node as | Declines |\n|---|---|---|\n{}", engines.map(row).concat())
}
