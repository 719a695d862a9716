//! Windows and Fourier transforms. A transform is a product with a matrix, which suits the short frames of audio models.

use std::f64::consts::TAU;

use ferrodnn_graph::ops::{ElementwiseMode, PointwiseMode};
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Like, One};
use super::Rules;
use crate::ElementType::{Double, Float};
use crate::builder::Value;
use crate::node::{Node, missing};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("HannWindow", "output_datatype periodic", One(|n| cosine_window(n, [0.5, 0.5, 0.0]))),
    ("HammingWindow", "alpha beta output_datatype periodic", One(hamming_window)),
    ("BlackmanWindow", "output_datatype periodic", One(|n| cosine_window(n, [0.42, 0.5, 0.08]))),
    ("DFT", "axis inverse onesided", Like(dft)),
    ("STFT", "onesided", Like(stft)),
];

/// The longest transform. Its matrix has twice the square of this in elements.
const LONGEST: i64 = 4096;

fn cosine_window<'b>(n: &Node<'b>, [a0, a1, a2]: [f64; 3]) -> Result<Value<'b>> {
    let size = n.input(0)?.integer()?;
    let period = size - i64::from(!n.flag("periodic", true)?);
    let angle = n.builder.positions(size, 0, 1).cast(Double) * TAU / period;
    let window = angle.apply(ElementwiseMode::Cos) * -a1 + (angle * 2.0).apply(ElementwiseMode::Cos) * a2 + a0;
    Ok(window.cast(n.element_type("output_datatype")?.unwrap_or(Float)))
}

fn hamming_window<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (alpha, beta) = if n.opset >= 29 { (0.54, 0.46) } else { (25.0 / 46.0, 21.0 / 46.0) };
    cosine_window(n, [n.float("alpha", alpha)?, n.float("beta", beta)?, 0.0])
}

/// The cosines and the sines of `2π · row · column / length`.
fn harmonics<'b>(like: Value<'b>, rows: Dim<'b>, columns: Dim<'b>, length: Dim<'b>) -> Result<[Value<'b>; 2]> {
    ensure!(length <= LONGEST, Unsupported, "it transforms {length:?} samples; the limit is {LONGEST}");
    let turns = like.builder.positions(rows, 0, 2) * like.builder.positions(columns, 1, 2);
    let angle = turns.combine(ElementwiseMode::Fmod, length).cast(Double) * TAU / length;
    Ok([angle.apply(ElementwiseMode::Cos), angle.map(PointwiseMode::Sin)].map(|table| table.cast(like.ty.widened())))
}

/// The real and, unless the last axis has size 1, the imaginary part.
fn parts(x: Value) -> Result<(Value, Option<Value>)> {
    let last = x.axis(-1)?;
    ensure!(last > 0 && (x.shape[last] == 1 || x.shape[last] == 2), "the shape {:?} is no signal's", x.shape);
    Ok((x.at(last, 0), (x.shape[last] == 2).then(|| x.at(last, 1))))
}

/// The first `bins` sums along the last axis but one, with this sign in the exponent.
fn transform<'b>(x: Value<'b>, length: Dim<'b>, bins: Dim<'b>, sign: f64) -> Result<[Value<'b>; 2]> {
    let (real, imaginary) = parts(x)?;
    let [cos, sin] = harmonics(x, x.shape[x.rank() - 2], bins, length)?;
    let sums = [real.matmul(cos)?, real.matmul(sin * sign)?];
    imaginary.map_or(Ok(sums), |part| Ok([sums[0] - part.matmul(sin * sign)?, sums[1] + part.matmul(cos)?]))
}

fn dft<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let stated = n.optional(2)?.map(Value::integer).transpose()?.map(Dim::get);
    let axis = n.axis(x, stated.unwrap_or(if n.opset < 20 { 1 } else { -2 }))?;
    ensure!(axis + 1 < x.rank(), "the last axis holds the parts of complex numbers");
    let (is_inverse, is_one_sided, inner) = (n.flag("inverse", false)?, n.flag("onesided", false)?, x.rank() - 2);
    ensure!(!is_inverse || is_one_sided, Unsupported, "an inverse is supported only if it is onesided");
    let given = x.shape[axis];
    let length = n.optional(1)?.map_or(Ok(if is_inverse { given * 2 - 2 } else { given }), Value::integer)?;
    let half = length / 2 + 1;
    let samples = x.move_axis(axis, inner).narrow(inner, 0, given.min(if is_inverse { half } else { length }));
    let y = if is_inverse {
        // Every bin but the first and the middle one stands for its conjugate too.
        let bin = n.builder.positions(samples.shape[inner], 0, 2);
        let [real, _] =
            transform(samples * (bin.equals(0) | (bin * 2).equals(length)).select(1.0, 2.0), length, length, 1.0)?;
        (real / length).unsqueeze(inner + 1)
    } else {
        n.builder.stack(&transform(samples, length, if is_one_sided { half } else { length }, -1.0)?, inner + 1)
    };
    Ok(y.move_axis(inner, axis))
}

fn stft<'b>(n: &Node<'b>, signal: Value<'b>) -> Result<Value<'b>> {
    let (signal, step, window) =
        (if signal.rank() == 2 { signal.unsqueeze(2) } else { signal }, n.input(1)?, n.optional(2)?);
    let ([_, samples, _], step) = (signal.dims()?, step.integer()?);
    let length = n.optional(3)?.map(Value::integer).transpose()?.or(window.map(Value::volume));
    let length = length.ok_or_else(|| missing("frame_length"))?;
    let places = n.builder.positions((samples - length) / step + 1, 0, 2) * step + n.builder.positions(length, 1, 2);
    let frames = signal.gather(1, places)?;
    let frames = window.map_or(frames, |window| frames * window.along(0, 2));
    let bins = if n.flag("onesided", true)? { length / 2 + 1 } else { length };
    Ok(n.builder.stack(&transform(frames, length, bins, -1.0)?, 3))
}
