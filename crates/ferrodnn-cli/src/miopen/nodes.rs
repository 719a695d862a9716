//! What the graphs of several commands have in common.

use anyhow::{Result, ensure};
use ferrodnn::ops::PointwiseMode;
use ferrodnn::{DataType, Expression, Graph, Tensor, TensorId};

use super::flags::Flags;

type Build<'a> = &'a dyn Fn(&mut Graph);
/// Whether a pass is wanted, its name, and what adds its nodes.
pub type Pass<'a> = (bool, &'a str, Build<'a>);

/// A graph for each pass that is wanted.
pub fn build_passes(empty: &Graph, passes: &[Pass]) -> Vec<Graph> {
    let build = |&(_, name, build): &Pass| {
        let mut graph = empty.clone();
        graph.name = name.into();
        build(&mut graph);
        graph
    };
    passes.iter().filter(|(is_wanted, ..)| *is_wanted).map(build).collect()
}

/// The passes that `--forw` asks for.
pub fn both_ways(flags: &Flags, data_type: DataType, forward: Build, backward: Build) -> Result<Vec<Graph>> {
    let ways = flags.number("forw")?;
    ensure!(ways <= 2, "--forw is {ways}, but must be 1 for forward, 2 for backward, or 0 for both");
    Ok(build_passes(&Graph::new(data_type), &[(ways != 2, "forward", forward), (ways != 1, "backward", backward)]))
}

/// Adds tensors that differ only in their names.
pub fn alike<const N: usize>(graph: &mut Graph, tensor: &Tensor, names: [&str; N]) -> [TensorId; N] {
    names.map(|name| graph.tensor(tensor.clone().name(name)))
}

/// `[1, C, 1, ..]` for an image of these dims.
pub fn per_channel(image: &[i64]) -> Tensor {
    Tensor::new(Vec::from_iter(image.iter().enumerate().map(|(axis, &size)| if axis == 1 { size } else { 1 })))
}

/// Computes an output of the graph.
pub fn output(graph: &mut Graph, value: impl Into<Expression>, tensor: &Tensor, name: &str) {
    let mut id = graph.compute(value);
    if !graph[id].is_virtual {
        id = graph.pointwise(PointwiseMode::Identity, [id]);
    }
    graph[id] = tensor.clone().name(name);
}

/// Computes the output `alpha · value + beta · NAME_old`, where the latter is what the driver's buffer held before.
pub fn blend(graph: &mut Graph, mut value: Expression, [alpha, beta]: [f64; 2], tensor: &Tensor, name: &str) {
    if alpha != 1.0 {
        value = value * alpha;
    }
    if beta != 0.0 {
        value = value + graph.tensor(tensor.clone().name(format!("{name}_old"))) * beta;
    }
    output(graph, value, tensor, name);
}
