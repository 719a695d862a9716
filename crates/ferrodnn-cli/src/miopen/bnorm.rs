//! The `bnorm` command.

use anyhow::{Result, bail, ensure};
use ferrodnn::{DataType, Graph, Tensor, TensorId, ops};

use super::activ::Activation;
use super::flags::{Flag, Flags, IMAGE};
use super::nodes::{alike, output, per_channel};

const FLAGS: &[Flag] = &[
    ("n", "batchsize", "32"),
    ("D", "in_d", "0"),
    ("L", "layout", "NCHW"),
    ("F", "forw", "0"),
    ("b", "back", "0"),
    ("m", "mode", "0"),
    ("s", "save", "0"),
    ("r", "run", "0"),
    ("I", "inverse_variance", "0"),
    ("f", "activ_mode", "0"),
    ("x", "activ_alpha", "1"),
    ("y", "activ_beta", "1"),
    ("z", "activ_gamma", "1"),
];

/// The driver has no flag for it.
const EPSILON: f64 = 1e-3;
/// The driver's running statistics are the mean over its iterations, and this is the first.
const MOMENTUM: f64 = 1.0;

/// A mixed type has parameters of 16 bits and float gradients, where the others have it the other way round.
pub fn graph(arguments: &[&str], data_type: DataType, is_mixed: bool) -> Result<Graph> {
    let flags = Flags::new(arguments, &[IMAGE, FLAGS])?;
    let activation = Activation::new(&flags, ["activ_mode", "activ_alpha", "activ_beta", "activ_gamma"])?;
    let (forward, is_backward) = (flags.number("forw")?, flags.switch("back")?);
    let (is_saved, is_running) = (flags.switch("save")?, flags.switch("run")?);
    let is_inverse = flags.switch("inverse_variance")?;
    ensure!(!is_inverse || (forward == 2 && is_running), "--inverse_variance needs --forw 2 and --run 1");

    let mut dims = flags.image(if flags.number("in_d")? > 0 { 3 } else { 2 })?;
    if !flags.switch("mode")? {
        // With statistics for each activation, every position is a channel. The bytes are the same in either layout.
        dims = vec![dims[0], dims[1..].iter().fold(1, |count, &size| size.saturating_mul(count))];
    }
    let [parameters, gradients] = if is_mixed { [data_type, DataType::Float] } else { [DataType::Float, data_type] };
    let (graph, image) = (Graph::new(data_type), flags.tensor(&dims, "layout")?);
    let mut builder = Builder { graph, image, parameters, gradients, activation };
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
    /// The type of the scale and the forward bias. Statistics and the gradients of parameters are float.
    parameters: DataType,
    /// The type of `dx` and `dy`.
    gradients: DataType,
    activation: Activation,
}

impl Builder {
    fn training(&mut self, is_saved: bool, is_running: bool) {
        let ([x], [scale, bias]) = (alike(&mut self.graph, &self.image, ["x"]), self.parameters(["scale", "bias"]));
        let mut op = ops::batchnorm(x, scale, bias, self.constant("epsilon", EPSILON));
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
        let normal = self.graph.add(op).y;
        self.activate(normal);
    }

    fn inference(&mut self, is_inverse: bool) {
        let ([x], [scale, bias]) = (alike(&mut self.graph, &self.image, ["x"]), self.parameters(["scale", "bias"]));
        let normal = if is_inverse {
            let [mean, inv_variance] = self.statistics(["mean", "inv_variance"]);
            self.graph.add(ops::batchnorm_inference(x, mean, inv_variance, scale, bias)).y
        } else {
            let ([mean, variance], epsilon) =
                (self.statistics(["mean", "variance"]), self.constant("epsilon", EPSILON));
            self.graph.add(ops::batchnorm_inference_variance_ext(x, mean, variance, scale, bias, epsilon)).y
        };
        self.activate(normal);
    }

    fn activate(&mut self, normal: TensorId) {
        let y = self.activation.forward(&mut self.graph, normal);
        output(&mut self.graph, y, &self.image, "y");
    }

    fn backward(&mut self, is_saved: bool) {
        let ([x], [scale]) = (alike(&mut self.graph, &self.image, ["x"]), self.parameters(["scale"]));
        let [mut dy, dx] = alike(&mut self.graph, &self.image.clone().data_type(self.gradients), ["dy", "dx"]);
        let [dscale, dbias] = self.statistics(["dscale", "dbias"]);
        let [mean, inv_variance] = if is_saved {
            self.statistics(["mean", "inv_variance"])
        } else {
            // The gradient would find them with another epsilon. This node's `y`, and so its bias, goes unused.
            let epsilon = self.constant("epsilon", EPSILON);
            let statistics = [(); 2].map(|()| self.graph.tensor(Tensor::intermediate()));
            self.graph.add(ops::batchnorm(x, scale, scale, epsilon).mean(statistics[0]).inv_variance(statistics[1]));
            statistics
        };
        if self.activation != Activation::Identity {
            let [bias] = self.statistics(["bias"]);
            let normal = self.graph.add(ops::batchnorm_inference(x, mean, inv_variance, scale, bias)).y;
            dy = self.activation.backward(&mut self.graph, dy, normal);
        }
        let op = ops::batchnorm_backward(dy, x, scale).mean(mean).inv_variance(inv_variance);
        self.graph.add(op.dx(dx).dscale(dscale).dbias(dbias));
    }

    fn parameters<const N: usize>(&mut self, names: [&str; N]) -> [TensorId; N] {
        alike(&mut self.graph, &per_channel(&self.image.dims).data_type(self.parameters), names)
    }

    fn statistics<const N: usize>(&mut self, names: [&str; N]) -> [TensorId; N] {
        alike(&mut self.graph, &per_channel(&self.image.dims).data_type(DataType::Float), names)
    }

    fn constant(&mut self, name: &str, value: f64) -> TensorId {
        self.graph.tensor(Tensor::constant(value).name(name))
    }
}
