//! The `conv` command.

use anyhow::{Result, ensure};
use ferrodnn::ops::{self, Convolution};
use ferrodnn::{DataType, Graph, TensorId};

use super::flags::{Flag, Flags};

const FLAGS: &[Flag] = &[
    ("n", "batchsize", "100"),
    ("c", "in_channels", "3"),
    ("k", "out_channels", "32"),
    ("!", "in_d", "32"),
    ("H", "in_h", "32"),
    ("W", "in_w", "32"),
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
    ("F", "forw", "0"),
    ("_", "spatial_dim", "2"),
    ("I", "in_layout", "NCHW"),
    ("f", "fil_layout", "NCHW"),
    ("O", "out_layout", "NCHW"),
    ("m", "mode", "conv"),
    ("z", "pad_mode", "default"),
    ("b", "bias", "0"),
    // Only a transposed convolution reads these.
    ("%", "trans_output_pad_d", "0"),
    ("Y", "trans_output_pad_h", "0"),
    ("X", "trans_output_pad_w", "0"),
    // These choose among MIOpen's kernels.
    ("s", "search", "0"),
    ("S", "solution", "-1"),
    ("M", "math_type", "0"),
];

/// A graph for each direction that `--forw` has a bit for. 0 stands for all three.
pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, FLAGS)?;
    flags.expect("mode", "conv")?;
    flags.expect("pad_mode", "default")?;
    flags.expect("bias", "0")?;
    let (axes, directions) = (flags.number("spatial_dim")? as usize, flags.number("forw")?);
    ensure!(matches!(axes, 2 | 3), "--spatial_dim is {axes}, but must be 2 or 3");
    ensure!(directions < 8, "--forw is {directions}, but must be 1, 2, 4, a sum of them, or 0 for all");
    let (x, filters, groups) = (flags.image(axes)?, flags.number("out_channels")?, flags.number("group_count")?);
    ensure!(groups > 0 && x[1] % groups == 0, "{groups} groups do not divide {} channels", x[1]);
    let w = [vec![filters, x[1] / groups], flags.spatial("fil", axes)?].concat();
    let convolution = (Convolution::default().padding(flags.spatial("pad", axes)?))
        .stride(flags.spatial("conv_stride", axes)?)
        .dilation(flags.spatial("dilation", axes)?);

    let (x, w) = (flags.tensor(&x, "in_layout")?.name("x"), flags.tensor(&w, "fil_layout")?.name("w"));
    let mut probe = Graph::new(data_type);
    let [image, filter] = [&x, &w].map(|tensor| probe.tensor(tensor.clone()));
    let result = probe.add(ops::conv_fprop(image, filter, convolution.clone())).y;
    let y = flags.tensor(&probe.resolved()?[result].dims, "out_layout")?;

    type Build = fn(&mut Graph, [TensorId; 3], Convolution);
    let all: [(i64, &str, [&str; 3], Build); 3] = [
        (1, "fprop", ["x", "w", "y"], |graph, [x, w, y], c| _ = graph.add(ops::conv_fprop(x, w, c).y(y))),
        (2, "dgrad", ["dx", "w", "dy"], |graph, [dx, w, dy], c| _ = graph.add(ops::conv_dgrad(dy, w, c).dx(dx))),
        (4, "wgrad", ["x", "dw", "dy"], |graph, [x, dw, dy], c| _ = graph.add(ops::conv_wgrad(dy, x, c).dw(dw))),
    ];
    let wanted = all.into_iter().filter(|(bit, ..)| directions == 0 || directions & bit != 0);
    let graph = |(_, direction, names, build): (_, &str, [&str; 3], Build)| {
        let mut graph = Graph::new(data_type);
        let tensors = std::array::from_fn(|at| graph.tensor([&x, &w, &y][at].clone().name(names[at])));
        build(&mut graph, tensors, convolution.clone());
        graph.name = direction.into();
        graph
    };
    Ok(wanted.map(graph).collect())
}
