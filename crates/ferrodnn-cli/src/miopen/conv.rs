//! The `conv` command.

use anyhow::{Result, bail, ensure};
use ferrodnn::ops::{self, Convolution, ReductionMode};
use ferrodnn::{DataType, Graph, Tensor};

use super::flags::{Flag, Flags, IMAGE};
use super::nodes::{Pass, alike, build_passes, output, per_channel};

/// What `CBAInfer` has too.
pub const GEOMETRY: &[Flag] = &[
    ("k", "out_channels", "32"),
    ("!", "in_d", "32"),
    ("@", "fil_d", "3"),
    ("y", "fil_h", "3"),
    ("x", "fil_w", "3"),
    ("$", "pad_d", "0"),
    ("p", "pad_h", "0"),
    ("q", "pad_w", "0"),
    ("#", "conv_stride_d", "1"),
    ("u", "conv_stride_h", "1"),
    ("v", "conv_stride_w", "1"),
    ("^", "dilation_d", "1"),
    ("l", "dilation_h", "1"),
    ("j", "dilation_w", "1"),
    ("g", "group_count", "1"),
    ("_", "spatial_dim", "2"),
    ("I", "in_layout", "NCHW"),
    ("f", "fil_layout", "NCHW"),
    ("O", "out_layout", "NCHW"),
    ("z", "pad_mode", "default"),
];

const FLAGS: &[Flag] = &[
    ("F", "forw", "0"),
    ("m", "mode", "conv"),
    ("b", "bias", "0"),
    // Only a transposed convolution reads these.
    ("%", "trans_output_pad_d", "0"),
    ("Y", "trans_output_pad_h", "0"),
    ("X", "trans_output_pad_w", "0"),
    // These choose among MIOpen's kernels, and how the driver prepares and reports.
    ("s", "search", "0"),
    ("S", "solution", "-1"),
    ("M", "math_type", "0"),
    ("&", "tuning_policy", "0"),
    ("G", "gpualloc", "0"),
    ("C", "verification_cache", ""),
    ("P", "printconv", "1"),
];

/// A graph for each direction that `--forw` has a bit for, where 0 stands for all three, and one for a bias's gradient.
pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, &[IMAGE, GEOMETRY, FLAGS])?;
    let (directions, has_bias) = (flags.number("forw")?, flags.switch("bias")?);
    ensure!(directions < 8, "--forw is {directions}, but must be 1, 2, 4, a sum of them, or 0 for all");
    let (geometry, is_transposed) = match &*flags.text("mode").to_ascii_lowercase() {
        "conv" => (Geometry::new(&flags)?, false),
        "trans" => (Geometry::transposed(&flags)?, true),
        other => bail!("--mode is {other:?}, but must be conv or trans"),
    };
    let Geometry { x: image, w: filter, y: mut result, convolution } = geometry;
    let mut empty = Graph::new(data_type);
    if data_type == DataType::Int8 {
        ensure!(directions == 1, "int8 has only the forward pass: give --forw 1");
        [result.data_type, empty.intermediate_data_type] = [Some(DataType::Int32); 2];
    }

    // A transposed convolution is the input gradient of the convolution from its result to its image.
    let fprop = |graph: &mut Graph| {
        let ([x], [w], c) = (alike(graph, &image, ["x"]), alike(graph, &filter, ["w"]), convolution.clone());
        let y =
            if is_transposed { graph.add(ops::conv_dgrad(x, w, c)).dx } else { graph.add(ops::conv_fprop(x, w, c)).y };
        graph[y].dims.clone_from(&result.dims);
        let y = if has_bias { y + graph.tensor(per_channel(&result.dims).name("bias")) } else { y.into() };
        output(graph, y, &result, "y");
    };
    let dgrad = |graph: &mut Graph| {
        let ([dx], [w], [dy]) =
            (alike(graph, &image, ["dx"]), alike(graph, &filter, ["w"]), alike(graph, &result, ["dy"]));
        if is_transposed {
            graph.add(ops::conv_fprop(dy, w, convolution.clone()).y(dx));
        } else {
            graph.add(ops::conv_dgrad(dy, w, convolution.clone()).dx(dx));
        }
    };
    let wgrad = |graph: &mut Graph| {
        let ([x], [dw], [dy]) =
            (alike(graph, &image, ["x"]), alike(graph, &filter, ["dw"]), alike(graph, &result, ["dy"]));
        let [dy, x] = if is_transposed { [x, dy] } else { [dy, x] };
        graph.add(ops::conv_wgrad(dy, x, convolution.clone()).dw(dw));
    };
    let bias_gradient = |graph: &mut Graph| {
        let ([dy], dbias) = (alike(graph, &result, ["dy"]), graph.tensor(per_channel(&result.dims).name("dbias")));
        graph.add(ops::reduction(ReductionMode::Add, dy).y(dbias));
    };
    let has = |bit| directions == 0 || directions & bit != 0;
    let passes: [Pass; 4] = [
        (has(1), "fprop", &fprop),
        (has(2), "dgrad", &dgrad),
        (has(4), "wgrad", &wgrad),
        (has(2 | 4) && has_bias, "dbias", &bias_gradient),
    ];
    Ok(build_passes(&empty, &passes))
}

pub fn axes(flags: &Flags) -> Result<usize> {
    let axes = flags.number("spatial_dim")?;
    ensure!(matches!(axes, 2 | 3), "--spatial_dim is {axes}, but must be 2 or 3");
    Ok(axes as usize)
}

/// The image, the filter and the result of a forward pass.
pub struct Geometry {
    pub x: Tensor,
    pub w: Tensor,
    pub y: Tensor,
    pub convolution: Convolution,
}

impl Geometry {
    pub fn new(flags: &Flags) -> Result<Self> {
        let (x, w, convolution) = Self::operands(flags, ["out_channels", "in_channels"])?;
        let mut probe = Graph::new(DataType::Float);
        let ([image], [filter]) = (alike(&mut probe, &x, ["x"]), alike(&mut probe, &w, ["w"]));
        let result = probe.add(ops::conv_fprop(image, filter, convolution.clone())).y;
        Ok(Self { y: flags.tensor(&probe.resolved()?[result].dims, "out_layout")?, x, w, convolution })
    }

    fn transposed(flags: &Flags) -> Result<Self> {
        let (x, w, convolution) = Self::operands(flags, ["in_channels", "out_channels"])?;
        let mut dims = vec![x.dims[0], flags.number("out_channels")?];
        for (axis, extra) in flags.spatial("trans_output_pad", x.dims.len() - 2)?.into_iter().enumerate() {
            let (stride, padding) = (convolution.stride[axis], convolution.pre_padding[axis]);
            ensure!(extra < stride, "an output padding of {extra} is not less than the stride of {stride}");
            let spread = (x.dims[2 + axis] - 1).saturating_mul(stride);
            let reach = (w.dims[2 + axis] - 1).saturating_mul(convolution.dilation[axis]);
            let size = spread.saturating_add(reach).saturating_add(1 + extra - 2 * padding);
            ensure!(size > 0, "a padding of {padding} leaves nothing of the result");
            dims.push(size);
        }
        Ok(Self { y: flags.tensor(&dims, "out_layout")?, x, w, convolution })
    }

    /// The image and the filter, whose first two dims come from these flags.
    fn operands(flags: &Flags, [whole, grouped]: [&str; 2]) -> Result<(Tensor, Tensor, Convolution)> {
        flags.expect("pad_mode", "default")?;
        let (axes, channels, groups) = (axes(flags)?, flags.number(grouped)?, flags.number("group_count")?);
        ensure!(
            groups > 0 && channels % groups == 0,
            "{groups} groups do not divide {channels} channels (--{grouped})"
        );
        let w = [vec![flags.number(whole)?, channels / groups], flags.spatial("fil", axes)?].concat();
        let convolution = (Convolution::default().padding(flags.spatial("pad", axes)?))
            .stride(flags.spatial("conv_stride", axes)?)
            .dilation(flags.spatial("dilation", axes)?);
        Ok((flags.tensor(&flags.image(axes)?, "in_layout")?, flags.tensor(&w, "fil_layout")?, convolution))
    }
}
