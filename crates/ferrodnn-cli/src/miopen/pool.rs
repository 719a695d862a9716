//! The `pool` command.

use anyhow::{Context, Result, bail};
use ferrodnn::ops::{self, ResampleMode, Resampling};
use ferrodnn::{DataType, Graph, Tensor};

use super::flags::{Flag, Flags, laid_out};
use super::nodes::{alike, both_ways};

const FLAGS: &[Flag] = &[
    ("W", "input", "100x3x32x32"),
    ("Z", "win_d", "3"),
    ("y", "win_h", "3"),
    ("x", "win_w", "3"),
    ("o", "pad_d", "0"),
    ("p", "pad_h", "0"),
    ("q", "pad_w", "0"),
    ("s", "pool_stride_d", "1"),
    ("v", "pool_stride_h", "1"),
    ("u", "pool_stride_w", "1"),
    ("m", "mode", "max"),
    ("z", "pad_mode", "default"),
    ("F", "forw", "0"),
    // These choose how MIOpen's workspace holds a maximum's position.
    ("M", "index_position", "0"),
    ("I", "index_type", "miopenIndexUint8"),
];

pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, &[FLAGS])?;
    flags.expect("pad_mode", "default")?;
    let text = flags.text("input");
    let rule = "4 or 5 dims and perhaps as many strides or a layout, such as 8x3x4x4,NHWC";
    let image = tensor(text).with_context(|| format!("--input is {text:?}, but must be {rule}"))?;
    let mode = match flags.text("mode") {
        "max" => ResampleMode::Maxpool,
        "avg" => ResampleMode::AvgpoolExcludePadding,
        "avg_in" => ResampleMode::AvgpoolIncludePadding,
        other => bail!("--mode is {other:?}, but must be max, avg or avg_in"),
    };
    let axes = image.dims.len() - 2;
    let windows = (Resampling::default().resample_mode(mode).window(flags.spatial("win", axes)?))
        .padding(flags.spatial("pad", axes)?)
        .stride(flags.spatial("pool_stride", axes)?);

    let mut probe = Graph::new(data_type);
    let [x] = alike(&mut probe, &image, ["x"]);
    let y = probe.add(ops::resample_fwd(x, windows.clone())).y;
    let probe = probe.resolved()?;
    let result = Tensor::new(&*probe[y].dims).strides(&*probe[y].strides);
    // As in the driver, the forward pass keeps the positions only for a backward pass.
    let has_index = mode == ResampleMode::Maxpool && flags.number("forw")? != 1;
    let index =
        |graph: &mut Graph| has_index.then(|| graph.tensor(result.clone().name("index").data_type(DataType::Int32)));
    let forward = |graph: &mut Graph| {
        let ([x], [y], index) = (alike(graph, &image, ["x"]), alike(graph, &result, ["y"]), index(graph));
        graph.add(ops::resample_fwd(x, windows.clone()).y(y).index(index));
    };
    let backward = |graph: &mut Graph| {
        let ([dx], [dy], index) = (alike(graph, &image, ["dx"]), alike(graph, &result, ["dy"]), index(graph));
        graph.add(ops::resample_bwd(dy, windows.clone()).dx(dx).index(index));
    };
    both_ways(&flags, data_type, &forward, &backward)
}

fn tensor(text: &str) -> Option<Tensor> {
    let numbers = |text: &str| text.split('x').map(|number| number.parse().ok()).collect::<Option<Vec<i64>>>();
    let (dims, layout) = text.split_once(',').unwrap_or((text, "NCHW"));
    let dims = numbers(dims).filter(|dims| matches!(dims.len(), 4 | 5) && dims.iter().all(|&size| size > 0))?;
    let strides = numbers(layout).filter(|strides| strides.len() == dims.len());
    strides.map(|strides| Tensor::new(&*dims).strides(strides)).or_else(|| laid_out(&dims, layout))
}
