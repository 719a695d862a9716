//! What the fuzz targets share. `scripts/fuzz` runs them.

use std::sync::LazyLock;

use ferrodnn::plugin::Plugins;
use ferrodnn::{Device, Graph, Handle, Op, Plan};

pub static CPU: LazyLock<Handle> = LazyLock::new(|| Handle::with_plugins(Device::Cpu, &Plugins::default()).unwrap());

/// A graph that was read must survive both formats, and be planned or refused.
pub fn exercise(graph: &Graph) {
    if let Ok(binary) = graph.to_binary() {
        let reread = Graph::from_binary(&binary).unwrap();
        assert_eq!(Graph::from_json(&reread.to_json().unwrap()), reread.resolved());
    }
    if let Ok(plan) = CPU.build(graph) {
        run_if_small(&plan);
    }
}

pub fn run_if_small(plan: &Plan) {
    const MOST: usize = 1 << 13;
    let graph = plan.graph().unwrap();
    let layouts = graph.tensors().into_iter().map(|id| graph.layout(id));
    let windows = graph.nodes().iter().filter_map(|node| match &node.op {
        Op::ResampleFwd(op) => Some(&op.resampling.window),
        Op::ResampleBwd(op) => Some(&op.resampling.window),
        _ => None,
    });
    let sizes = layouts.map(|layout| layout.volume().max(layout.span()));
    if sizes.chain(windows.flatten().map(|&size| size as usize * 512)).all(|size| size <= MOST) {
        if let Ok(inputs) = ferrodnn::internal::random_inputs(graph, 0) {
            let _ = plan.run(&inputs);
        }
    }
}

pub fn sample(number: u8) -> Graph {
    let schemas = ferrodnn::ops::SCHEMAS;
    schemas[usize::from(number) % schemas.len()].sample(number.into())
}
