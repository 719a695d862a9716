//! The `activ` command, and the activations that other commands fuse.

use anyhow::{Result, bail};
use ferrodnn::ops::{self, ElementwiseMode, Pointwise, PointwiseMode::*};
use ferrodnn::{DataType, Graph, Tensor, TensorId};

use super::flags::{Flag, Flags, IMAGE};
use super::nodes::{alike, both_ways, output};

const FLAGS: &[Flag] =
    &[("F", "forw", "0"), ("m", "mode", "3"), ("A", "alpha", "1"), ("B", "beta", "1"), ("G", "gamma", "1")];

pub fn graphs(arguments: &[&str], data_type: DataType) -> Result<Vec<Graph>> {
    let flags = Flags::new(arguments, &[IMAGE, FLAGS])?;
    let activation = Activation::new(&flags, ["mode", "alpha", "beta", "gamma"])?;
    let image = Tensor::new(flags.image(2)?);
    let forward = |graph: &mut Graph| {
        let [x] = alike(graph, &image, ["x"]);
        let y = activation.forward(graph, x);
        output(graph, y, &image, "y");
    };
    let backward = |graph: &mut Graph| {
        let [x, dy] = alike(graph, &image, ["x", "dy"]);
        let dx = activation.backward(graph, dy, x);
        output(graph, dx, &image, "dx");
    };
    both_ways(&flags, data_type, &forward, &backward)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    Identity,
    Sigmoid,
    /// `beta · tanh(alpha · x)`.
    Tanh {
        alpha: f64,
        beta: f64,
    },
    Relu {
        low: Option<f32>,
        high: Option<f32>,
        slope: Option<f32>,
    },
    Softplus,
    Abs,
    /// `(alpha + beta · x)^gamma`, and 0 where that base is not positive.
    Power {
        alpha: f64,
        beta: f64,
        gamma: f64,
    },
    Elu {
        alpha: f32,
    },
}

impl Activation {
    /// From the flags of its mode, alpha, beta and gamma.
    pub fn new(flags: &Flags, [mode, parameters @ ..]: [&str; 4]) -> Result<Self> {
        let [alpha, beta, gamma] = parameters.map(|name| flags.real(name));
        let (alpha, beta, gamma) = (alpha?, beta?, gamma?);
        let relu = |limits: [Option<f64>; 3]| {
            let [low, high, slope] = limits.map(|limit| limit.map(|limit| limit as f32));
            Self::Relu { low, high, slope }
        };
        Ok(match flags.number(mode)? {
            0 => Self::Identity,
            1 => Self::Sigmoid,
            2 => Self::Tanh { alpha, beta },
            3 => relu([None; 3]),
            4 => Self::Softplus,
            5 => Self::Abs,
            6 => Self::Power { alpha, beta, gamma },
            7 => relu([None, Some(alpha), None]),
            8 => relu([None, None, Some(alpha)]),
            9 => Self::Elu { alpha: alpha as f32 },
            10 => relu([Some(alpha), Some(beta), None]),
            other => bail!("--{mode} is {other}, but must be from 0 to 10"),
        })
    }

    pub fn forward(self, graph: &mut Graph, x: TensorId) -> TensorId {
        let mode = match self {
            Self::Identity => return x,
            Self::Tanh { alpha, beta } => return graph.compute((x * alpha).map(TanhFwd) * beta),
            Self::Power { alpha, beta, gamma } => return power(graph, x, [alpha, beta, gamma]),
            Self::Sigmoid => SigmoidFwd,
            Self::Relu { .. } => ReluFwd,
            Self::Softplus => SoftplusFwd,
            Self::Abs => Abs,
            Self::Elu { .. } => EluFwd,
        };
        graph.add(self.with_parameters(ops::pointwise(mode, x))).out_0
    }

    pub fn backward(self, graph: &mut Graph, dy: TensorId, x: TensorId) -> TensorId {
        let mode = match self {
            Self::Identity => return dy,
            Self::Tanh { alpha, beta } => {
                let scaled = graph.compute(x * alpha);
                let unscaled = graph.pointwise(TanhBwd, [dy, scaled]);
                return graph.compute(unscaled * (alpha * beta));
            }
            Self::Power { alpha, beta, gamma } => {
                let lowered = power(graph, x, [alpha, beta, gamma - 1.0]);
                return graph.compute(dy * lowered * (gamma * beta));
            }
            Self::Abs => return Self::Relu { low: None, high: None, slope: Some(-1.0) }.backward(graph, dy, x),
            Self::Sigmoid => SigmoidBwd,
            Self::Relu { .. } => ReluBwd,
            Self::Softplus => SoftplusBwd,
            Self::Elu { .. } => EluBwd,
        };
        graph.add(self.with_parameters(ops::pointwise(mode, dy).in_1(x))).out_0
    }

    fn with_parameters(self, op: Pointwise) -> Pointwise {
        match self {
            Self::Relu { low, high, slope } => {
                op.relu_lower_clip(low).relu_upper_clip(high).relu_lower_clip_slope(slope)
            }
            Self::Elu { alpha } => op.elu_alpha(alpha),
            _ => op,
        }
    }
}

fn power(graph: &mut Graph, x: TensorId, [alpha, beta, exponent]: [f64; 3]) -> TensorId {
    let [base, zero, exponent] = [x * beta + alpha, 0.0.into(), exponent.into()].map(|value| graph.compute(value));
    let power = graph.add(ops::elementwise(ElementwiseMode::Pow, base).b(exponent)).y;
    let vanishes = graph.pointwise(CmpLe, [base, zero]);
    graph.pointwise(BinarySelect, [zero, power, vanishes])
}
