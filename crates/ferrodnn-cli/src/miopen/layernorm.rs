//! The `layernorm` command.

use anyhow::{Result, ensure};
use ferrodnn::ops::{self, PointwiseMode};
use ferrodnn::{DataType, Graph, Tensor};

use super::flags::{Flag, Flags};
use super::nodes::{alike, both_ways};

const FLAGS: &[Flag] = &[
    ("N", "in_n", "100"),
    ("C", "in_c", "3"),
    ("D", "in_d", "0"),
    ("H", "in_h", "32"),
    ("W", "in_w", "32"),
    ("L", "layout", "NCHW"),
    ("F", "forw", "0"),
    ("m", "mode", "0"),
    ("e", "eps", "1e-5"),
    ("o", "normalized_dim", ""),
];

pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, &[FLAGS])?;
    let mut dims = [vec![flags.number("in_c")?], flags.spatial("in", 3)?].concat();
    dims.retain(|&size| size > 0);
    dims.insert(0, flags.number("in_n")?);
    // The driver's default is 3. A log does not say, and may have fewer axes than that.
    let last = dims.len() - 1;
    let first =
        if flags.text("normalized_dim").is_empty() { last.min(3) } else { flags.number("normalized_dim")? as _ };
    ensure!(first <= last, "--normalized_dim is {first}, but the last axis of {dims:?} is {last}");

    let (image, has_parameters, epsilon) = (flags.tensor(&dims, "layout")?, flags.switch("mode")?, flags.real("eps")?);
    let (statistic, count) =
        (Tensor::new(if first > 0 { &dims[..first] } else { &[1; 5][..=last] }), dims.len() - first);
    let parameter = |graph: &mut Graph, name, otherwise| {
        let mut tensor = Tensor::new(&dims[first..]).name(name);
        tensor.is_virtual = !has_parameters;
        let id = graph.tensor(tensor);
        if let Some(value) = Option::filter(otherwise, |_| !has_parameters) {
            let constant = graph.tensor(Tensor::constant(value));
            graph.add(ops::pointwise(PointwiseMode::Identity, constant).out_0(id));
        }
        id
    };
    let forward = |graph: &mut Graph| {
        let ([x, y], [mean, inv_variance]) =
            (alike(graph, &image, ["x", "y"]), alike(graph, &statistic, ["mean", "inv_variance"]));
        let (scale, bias) = (parameter(graph, "scale", Some(1.0)), parameter(graph, "bias", Some(0.0)));
        let op = ops::layernorm(x, scale, bias, graph.tensor(Tensor::constant(epsilon).name("epsilon")));
        graph.add(op.y(y).mean(mean).inv_variance(inv_variance).normalized_dim_count(count as i64));
    };
    let backward = |graph: &mut Graph| {
        let ([x, dy, dx], [mean, inv_variance]) =
            (alike(graph, &image, ["x", "dy", "dx"]), alike(graph, &statistic, ["mean", "inv_variance"]));
        let op = ops::layernorm_backward(dy, x, parameter(graph, "scale", Some(1.0))).dx(dx);
        let op = op.dscale(parameter(graph, "dscale", None)).dbias(parameter(graph, "dbias", None));
        graph.add(op.mean(mean).inv_variance(inv_variance).normalized_dim_count(count as i64));
    };
    both_ways(&flags, data_type, &forward, &backward)
}
