//! A short test of each family of GPU kernels, against the answers of the reference engine.

use ferrodnn_graph::Context as _;

use crate::DataType::{self, BFloat16, Float, Half, Int64};
use crate::ops::{self, Convolution, ReductionMode, Resampling};
use crate::plugin::Plugins;
use crate::trial::{random_inputs, tolerance};
use crate::{BuildOptions, Device, Engine, Graph, Handle, Result, Tensor, TensorId};

/// Adds nodes to a graph, and gives its outputs.
type Nodes = fn(&mut Graph) -> Vec<TensorId>;

/// No size fills a tile, and no matrix is square, so that wrong borders and layouts show.
const QUESTIONS: &[(&str, DataType, Nodes)] = &[
    ("a GEMM", Half, gemm),
    ("a GEMM", BFloat16, gemm),
    ("a GEMM", Float, gemm),
    ("convolutions", Half, convolutions),
    ("attention", Half, attention),
    ("attention", Float, attention),
    ("reductions", BFloat16, reductions),
    ("scans, sorts and scatters", Float, ordered),
];

/// The first wrong answer of an engine, if it gives any.
pub(crate) fn first_fault(engine: &Engine) -> Result<Option<String>> {
    let reference = Handle::with_plugins(Device::Cpu, &Plugins::default())?.engine("reference")?;
    for &(name, data_type, nodes) in QUESTIONS {
        let mut graph = Graph::new(data_type);
        nodes(&mut graph).into_iter().for_each(|id| _ = graph.output(id));
        let (graph, what) = (graph.validate()?, format!("{name} in {data_type}"));
        let inputs = random_inputs(&graph, 1)?;
        let answer = |engine: &Engine| engine.build(&graph, &BuildOptions::default())?.run(&inputs);
        let (given, known) = (answer(engine).at(|| &what)?, answer(&reference)?);
        let error = known.iter().map(|(id, known)| given[id].error_from(known)).fold(0.0, f64::max);
        if error > tolerance(&graph) {
            return Ok(Some(format!("the error of {what} is {error:.1e}")));
        }
    }
    Ok(None)
}

fn gemm(graph: &mut Graph) -> Vec<TensorId> {
    let (a, b, bias) = (graph.input("a", [40, 72]), graph.input("b", [72, 56]), graph.input("bias", [1, 56]));
    vec![graph.compute((crate::Expression::from(a).matmul(b) + bias).relu())]
}

fn convolutions(graph: &mut Graph) -> Vec<TensorId> {
    let [x, dense, depthwise] =
        [[1, 24, 5, 6], [16, 24, 3, 3], [24, 1, 3, 3]].map(|dims| graph.tensor(Tensor::new(dims).channels_last()));
    let convolved = [dense, depthwise].map(|w| graph.add(ops::conv_fprop(x, w, Convolution::default().padding([1]))).y);
    [&convolved[..], &[graph.add(ops::resample_fwd(x, Resampling::default().window([2]))).y]].concat()
}

fn attention(graph: &mut Graph) -> Vec<TensorId> {
    let [q, k, v, d_o] = [20, 36, 36, 20].map(|length| graph.input("", [1, 1, length, 24]));
    let forward = graph.add(ops::sdpa(q, k, v).attn_scale_value(0.125).generate_stats(true));
    let stats = forward.stats.expect("they are asked for");
    let backward = graph.add(ops::sdpa_backward(q, k, v, forward.o, d_o, stats).attn_scale_value(0.125));
    vec![forward.o, backward.dq, backward.dk, backward.dv]
}

fn reductions(graph: &mut Graph) -> Vec<TensorId> {
    let x = graph.input("x", [5, 1000]);
    [0, 1].map(|axis| graph.compute((x * x).reduce(ReductionMode::Avg, [axis]))).into()
}

fn ordered(graph: &mut Graph) -> Vec<TensorId> {
    let (x, updates) = (graph.input("x", [3, 200]), graph.input("updates", [5, 200]));
    let index = graph.tensor(Tensor::new([5, 1]).data_type(Int64));
    let sums = graph.add(ops::cumsum(x, 1)).y;
    let scattered = graph.add(ops::scatter(x, updates, [index], [0]).mode(ops::ScatterMode::Add)).y;
    vec![sums, scattered, graph.add(ops::topk(x, 9, true)).indices]
}
