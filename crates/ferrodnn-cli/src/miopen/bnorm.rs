//! The `bnorm` command.

use anyhow::{Result, bail, ensure};
use ferrodnn::{DataType, Graph, Tensor, TensorId, ops};

use super::flags::{Flag, Flags};

const FLAGS: &[Flag] = &[
    ("n", "batchsize", "32"),
    ("c", "in_channels", "3"),
    ("D", "in_d", "0"),
    ("H", "in_h", "32"),
    ("W", "in_w", "32"),
    ("L", "layout", "NCHW"),
    ("F", "forw", "0"),
    ("b", "back", "0"),
    ("m", "mode", "0"),
    ("s", "save", "0"),
    ("r", "run", "0"),
    ("I", "inverse_variance", "0"),
    ("f", "activ_mode", "0"),
    // Only an activation reads these.
    ("x", "activ_alpha", "1"),
    ("y", "activ_beta", "1"),
    ("z", "activ_gamma", "1"),
];

/// The driver has no flag for it.
const EPSILON: f64 = 1e-3;
/// The driver's running statistics are the mean over its iterations, and this is the first.
const MOMENTUM: f64 = 1.0;

/// The types that the command's name stands for. Statistics and the gradients of parameters are float.
pub struct Types {
    /// Of `x` and `y`.
    pub x: DataType,
    /// Of the scale and the bias.
    pub parameters: DataType,
    /// Of `dx` and `dy`.
    pub gradients: DataType,
}

pub fn graph(arguments: &[&str], types: Types) -> Result<Graph> {
    let flags = Flags::new(arguments, FLAGS)?;
    flags.expect("activ_mode", "0")?;
    let (forward, is_backward) = (flags.number("forw")?, flags.switch("back")?);
    let (is_saved, is_running) = (flags.switch("save")?, flags.switch("run")?);
    let is_inverse = flags.switch("inverse_variance")?;
    ensure!(!is_inverse || (forward == 2 && is_running), "--inverse_variance needs --forw 2 and --run 1");

    let mut dims = flags.image(if flags.number("in_d")? > 0 { 3 } else { 2 })?;
    if !flags.switch("mode")? {
        // With statistics for each activation, every position is a channel. The bytes are the same in either layout.
        dims = vec![dims[0], dims[1..].iter().fold(1, |count, &size| size.saturating_mul(count))];
    }
    let mut builder = Builder { graph: Graph::new(types.x), image: flags.tensor(&dims, "layout")?, types };
    match forward {
        0 if is_backward => builder.backward(is_saved),
        0 | 1 => builder.training(is_saved, is_running),
        2 if is_running => builder.inference(is_inverse),
        // Without running statistics, inference uses those of the batch.
        2 => builder.training(false, false),
        other => bail!("--forw is {other}, but must be 0, 1 for training, or 2 for inference"),
    }
    Ok(builder.graph)
}

struct Builder {
    graph: Graph,
    image: Tensor,
    types: Types,
}

impl Builder {
    fn training(&mut self, is_saved: bool, is_running: bool) {
        let ([x, y], [scale, bias]) = (self.images(["x", "y"], self.types.x), self.parameters(["scale", "bias"]));
        let mut op = ops::batchnorm(x, scale, bias, self.constant("epsilon", EPSILON)).y(y);
        if is_saved {
            [op.mean, op.inv_variance] = self.statistics(["mean", "inv_variance"]).map(Some);
        }
        if is_running {
            [op.prev_running_mean, op.prev_running_variance] =
                self.statistics(["prev_running_mean", "prev_running_variance"]).map(Some);
            [op.next_running_mean, op.next_running_variance] =
                self.statistics(["next_running_mean", "next_running_variance"]).map(Some);
            op.momentum = Some(self.constant("momentum", MOMENTUM));
        }
        self.graph.add(op);
    }

    fn inference(&mut self, is_inverse: bool) {
        let ([x, y], [scale, bias]) = (self.images(["x", "y"], self.types.x), self.parameters(["scale", "bias"]));
        if is_inverse {
            let [mean, inv_variance] = self.statistics(["mean", "inv_variance"]);
            self.graph.add(ops::batchnorm_inference(x, mean, inv_variance, scale, bias).y(y));
        } else {
            let ([mean, variance], epsilon) =
                (self.statistics(["mean", "variance"]), self.constant("epsilon", EPSILON));
            self.graph.add(ops::batchnorm_inference_variance_ext(x, mean, variance, scale, bias, epsilon).y(y));
        }
    }

    fn backward(&mut self, is_saved: bool) {
        let ([x], [scale]) = (self.images(["x"], self.types.x), self.parameters(["scale"]));
        let ([dy, dx], [dscale, dbias]) =
            (self.images(["dy", "dx"], self.types.gradients), self.statistics(["dscale", "dbias"]));
        let [mean, inv_variance] = if is_saved {
            self.statistics(["mean", "inv_variance"]).map(Some)
        } else {
            // The gradient would find them with another epsilon. This node's `y`, and so its bias, goes unused.
            let epsilon = self.constant("epsilon", EPSILON);
            let forward = self.graph.add(ops::batchnorm(x, scale, scale, epsilon));
            [forward.mean, forward.inv_variance]
        };
        let op = ops::batchnorm_backward(dy, x, scale).mean(mean).inv_variance(inv_variance);
        self.graph.add(op.dx(dx).dscale(dscale).dbias(dbias));
    }

    fn images<const N: usize>(&mut self, names: [&str; N], data_type: DataType) -> [TensorId; N] {
        names.map(|name| self.graph.tensor(self.image.clone().name(name).data_type(data_type)))
    }

    fn parameters<const N: usize>(&mut self, names: [&str; N]) -> [TensorId; N] {
        names.map(|name| self.per_channel(name, self.types.parameters))
    }

    fn statistics<const N: usize>(&mut self, names: [&str; N]) -> [TensorId; N] {
        names.map(|name| self.per_channel(name, DataType::Float))
    }

    fn per_channel(&mut self, name: &str, data_type: DataType) -> TensorId {
        let mut dims = vec![1; self.image.dims.len()];
        dims[1] = self.image.dims[1];
        self.graph.tensor(Tensor::new(dims).name(name).data_type(data_type))
    }

    fn constant(&mut self, name: &str, value: f64) -> TensorId {
        self.graph.tensor(Tensor::constant(value).name(name))
    }
}
