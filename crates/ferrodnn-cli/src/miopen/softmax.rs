//! The `softmax` command.

use anyhow::{Result, ensure};
use ferrodnn::ops::PointwiseMode::{Exp, Log, Reciprocal};
use ferrodnn::ops::ReductionMode::{Add, Max};
use ferrodnn::{DataType, Graph};

use super::flags::{Flag, Flags, IMAGE};
use super::nodes::{alike, blend, both_ways};

const FLAGS: &[Flag] = &[
    ("F", "forw", "0"),
    ("L", "layout", "NCHW"),
    ("a", "algorithm", "1"),
    ("m", "mode", "1"),
    ("A", "alpha", "1"),
    ("B", "beta", "0"),
];

pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, &[IMAGE, FLAGS])?;
    let (image, algorithm) = (flags.tensor(&flags.image(2)?, "layout")?, flags.number("algorithm")?);
    ensure!(algorithm <= 2, "--algorithm is {algorithm}, but must be 0 or 1 for softmax, or 2 for its logarithm");
    let (is_log, weights) = (algorithm == 2, [flags.real("alpha")?, flags.real("beta")?]);
    let axes: &[i64] = if flags.switch("mode")? { &[1] } else { &[1, 2, 3] };
    let forward = |graph: &mut Graph| {
        let [x] = alike(graph, &image, ["x"]);
        let shifted = graph.compute(x - x.reduce(Max, axes));
        let power = graph.compute(shifted.map(Exp));
        let sum = power.reduce(Add, axes);
        blend(graph, if is_log { shifted - sum.map(Log) } else { power * sum.map(Reciprocal) }, weights, &image, "y");
    };
    let backward = |graph: &mut Graph| {
        let [y, dy] = alike(graph, &image, ["y", "dy"]);
        let dx = if is_log { dy - y.map(Exp) * dy.reduce(Add, axes) } else { y * (dy - (y * dy).reduce(Add, axes)) };
        blend(graph, dx, weights, &image, "dx");
    };
    both_ways(&flags, data_type, &forward, &backward)
}
