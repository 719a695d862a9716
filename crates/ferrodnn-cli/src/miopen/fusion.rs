//! The `CBAInfer` command: a convolution, a bias, a batch norm and an activation, or some of them.

use anyhow::{Context, Result};
use ferrodnn::{DataType, Graph, Tensor, TensorId, ops};

use super::activ::Activation;
use super::conv::{self, Geometry};
use super::flags::{Flag, Flags, IMAGE};
use super::nodes::{alike, output, per_channel};

const FLAGS: &[Flag] = &[
    ("n", "batchsize", "32"),
    ("!", "in_d", "1"),
    ("J", "fusion_mode", "0"),
    ("m", "activMode", "3"),
    ("A", "alpha", "1"),
    ("B", "beta", "0"),
    ("G", "gamma", "1"),
    ("M", "bnMode", "0"),
];

/// The steps of each mode, in the driver's letters.
const MODES: [&str; 7] = ["cbna", "cna", "na", "cn", "cba", "ca", "cb"];
/// The driver has no flag for it.
const EPSILON: f64 = 1e-6;

pub fn graph(arguments: &[&str], data_type: DataType) -> Result<Graph> {
    let flags = Flags::new(arguments, &[IMAGE, conv::GEOMETRY, FLAGS])?;
    let mode = flags.number("fusion_mode")?;
    let steps =
        MODES.get(mode as usize).with_context(|| format!("--fusion_mode is {mode}, but must be from 0 to 6"))?;
    let activation = Activation::new(&flags, ["activMode", "alpha", "beta", "gamma"])?;

    let (mut graph, image) = (Graph::new(data_type), flags.image(conv::axes(&flags)?)?);
    let mut value = graph.tensor(flags.tensor(&image, "in_layout")?.name("x"));
    let mut result = flags.tensor(&image, "out_layout")?;
    if steps.contains('c') {
        let Geometry { w, y, convolution, .. } = Geometry::new(&flags)?;
        let w = graph.tensor(w.name("w"));
        (value, result) = (graph.add(ops::conv_fprop(value, w, convolution)).y, y);
    }
    if steps.contains('b') {
        let bias = graph.tensor(per_channel(&result.dims).name("bias"));
        value = graph.compute(value + bias);
    }
    if steps.contains('n') && flags.switch("bnMode")? {
        value = normalize(&mut graph, value, &result.dims);
    } else if steps.contains('n') {
        // With statistics for each activation, every position is a channel.
        let flat = [result.dims[0], result.dims[1..].iter().fold(1, |count, &size| size.saturating_mul(count))];
        let rows = graph.compute(value.reshape(flat));
        let normal = normalize(&mut graph, rows, &flat);
        value = graph.compute(normal.reshape(&*result.dims));
    }
    if steps.contains('a') {
        value = activation.forward(&mut graph, value);
    }
    output(&mut graph, value, &result, "y");
    Ok(graph)
}

fn normalize(graph: &mut Graph, x: TensorId, dims: &[i64]) -> TensorId {
    let parameter = per_channel(dims).data_type(DataType::Float);
    let [mean, variance, scale, shift] = alike(graph, &parameter, ["mean", "variance", "scale", "shift"]);
    let epsilon = graph.tensor(Tensor::constant(EPSILON).name("epsilon"));
    graph.add(ops::batchnorm_inference_variance_ext(x, mean, variance, scale, shift, epsilon)).y
}
