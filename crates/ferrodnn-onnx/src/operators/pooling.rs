//! Pooling.

use ferrodnn_graph::limits::SPATIAL_AXES;
use ferrodnn_graph::ops::{self, ElementwiseMode, ReductionMode, ResampleMode, Resampling, ScatterMode};
use ferrodnn_graph::{Result, TensorId, ensure};

use super::Rule::{Like, Many};
use super::Rules;
use super::window::{Window, spatial};
use crate::ElementType::Int64;
use crate::builder::{Operand, Value};
use crate::node::{Node, missing, unrolled};
use crate::sizes::{Dim, hints, volume};

pub const RULES: Rules = &[
    ("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", Many(max_pool)),
    ("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", Like(average_pool)),
    ("LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", Like(lp_pool)),
    ("MaxUnpool", "kernel_shape pads strides", Like(max_unpool)),
    ("GlobalMaxPool", "", Like(|_, x| Ok(x.reduce(ReductionMode::Max, &plane(x))))),
    ("GlobalAveragePool", "", Like(|_, x| Ok(x.mean(&plane(x))))),
    ("GlobalLpPool", "p", Like(|n, x| lp_norm(n, x, |powers| Ok(powers.sum(&plane(x)))))),
];

pub fn plane(x: Value) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn kernel_shape(n: &Node) -> Result<Vec<i64>> {
    n.ints("kernel_shape")?.map(Vec::from).ok_or_else(|| missing("kernel_shape"))
}

/// The window, and for each axis how far `ceil_mode` lets it hang over the padding.
fn geometry<'b>(n: &Node<'b>, x: Value<'b>) -> Result<(Window<'b>, Vec<Dim<'b>>)> {
    let (window, rounds_up) = (Window::over(n, x, kernel_shape(n)?)?, n.flag("ceil_mode", false)?);
    let overhang = |(axis, &size): (usize, &Dim<'b>)| {
        let travel = window.travel(axis, size);
        let last = travel.div_ceil(window.strides[axis]) * window.strides[axis];
        // No window starts in the padding at the end.
        if rounds_up && last < window.before[axis] + size { last - travel } else { Dim::Fixed(0) }
    };
    let overhangs = x.shape[2..].iter().enumerate().map(overhang).collect();
    Ok((window, overhangs))
}

impl<'b> Window<'b> {
    fn extended(mut self, overhangs: &[Dim<'b>]) -> Self {
        self.after.iter_mut().zip(overhangs).for_each(|(after, &overhang)| *after = *after + overhang);
        self
    }

    /// Whether `resample_fwd` takes it.
    fn is_plain(&self) -> bool {
        self.size.len() <= SPATIAL_AXES && self.dilations.iter().all(|&dilation| dilation == 1)
    }

    fn resample(&self, x: Value<'b>, mode: ResampleMode) -> ops::ResampleFwd {
        let windows = Resampling::default().window(self.size.clone()).stride(self.strides.clone()).resample_mode(mode);
        ops::resample_fwd(x.id, windows.pre_padding(hints(&self.before)).post_padding(hints(&self.after)))
    }

    fn pool(&self, x: Value<'b>, mode: ResampleMode) -> Value<'b> {
        x.builder.step(self.resample(x, mode), self.padding(), [(x.ty, &self.result(x, x.shape[1]))])[0]
    }

    /// Combines a slice for each tap, along one axis after the other.
    fn fold(&self, x: Value<'b>, identity: f64, combine: fn(Value<'b>, Value<'b>) -> Value<'b>) -> Result<Value<'b>> {
        let (shape, mut y) = (self.result(x, x.shape[1]), self.clone().pad(x, x.builder.full(x.ty, &[], identity)));
        for (axis, &taps) in self.size.iter().enumerate() {
            let tap = |tap| y.slice(2 + axis, tap * self.dilations[axis], shape[2 + axis], self.strides[axis]);
            y = (1..unrolled(taps.into())?).map(tap).fold(tap(0), combine);
        }
        Ok(y)
    }

    pub fn sum(&self, x: Value<'b>) -> Result<Value<'b>> {
        self.fold(x, 0.0, |a, b| a + b)
    }
}

fn max_pool<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    let ((window, overhangs), is_column_major) = (geometry(n, x)?, n.flag("storage_order", false)?);
    let window = window.extended(&overhangs);
    if !window.is_plain() {
        return Ok(vec![window.fold(x, f64::NEG_INFINITY, Value::max)?]);
    }
    if !n.wants(1) {
        return Ok(vec![window.pool(x, ResampleMode::Maxpool)]);
    }
    let (op, shape) = (window.resample(x, ResampleMode::Maxpool).index(TensorId::NEW), window.result(x, x.shape[1]));
    let [y, mut index] = n.builder.step(op, window.padding(), [(x.ty, &shape), (Int64, &shape)]);
    if is_column_major {
        let coordinate =
            |axis: usize| (index / volume(&x.shape[axis + 1..])).combine(ElementwiseMode::Fmod, x.shape[axis]);
        index = plane(x)
            .into_iter()
            .fold(0.value(n.builder), |sum, axis| sum + coordinate(axis) * volume(&x.shape[2..axis]));
    }
    let planes = n.builder.positions(x.shape[0] * x.shape[1], 0, 1).reshape(&x.shape[..2]).surrounded(0, x.rank() - 2);
    Ok(vec![y, index + planes * volume(&x.shape[2..])])
}

pub fn average_pool<'b>(n: &Node<'b>, mut x: Value<'b>) -> Result<Value<'b>> {
    let ((mut window, overhangs), counts_padding) = (geometry(n, x)?, n.flag("count_include_pad", false)?);
    if counts_padding && window.is_plain() && overhangs.iter().all(|&overhang| overhang == 0) {
        return Ok(window.pool(x, ResampleMode::AvgpoolIncludePadding));
    }
    // With dilations, ONNX's reference counts the overhang as padding. Without, runtimes and PyTorch agree not to.
    if counts_padding && !window.is_plain() {
        let taps: f64 = window.size.iter().map(|&taps| taps as f64).product();
        return Ok(window.extended(&overhangs).sum(x)? / taps);
    }
    if counts_padding {
        x = window.pad(x, n.builder.full(x.ty, &[], 0.0));
    }
    let window = window.extended(&overhangs);
    if window.is_plain() {
        return Ok(window.pool(x, ResampleMode::AvgpoolExcludePadding));
    }
    let ones = n.builder.full(x.ty, &spatial(x)?, 1.0).surrounded(2, 0);
    Ok(window.sum(x)? / window.sum(ones)?)
}

fn lp_norm<'b>(n: &Node<'b>, x: Value<'b>, sum: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    let p = n.int("p", 2)? as f64;
    Ok(sum(x.abs().combine(ElementwiseMode::Pow, p))?.combine(ElementwiseMode::Pow, p.recip()))
}

fn lp_pool<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (window, overhangs) = geometry(n, x)?;
    let window = window.extended(&overhangs);
    lp_norm(n, x, |powers| window.sum(powers))
}

fn max_unpool<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let window = Window::over(n, x, kernel_shape(n)?)?;
    let mut shape = x.shape.clone();
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        *size = (*size - 1) * window.strides[axis] + window.reach(axis) - window.before[axis] - window.after[axis];
    }
    let shape = n.optional(2)?.map_or(Ok(shape), Value::integers)?;
    ensure!(shape.len() == x.rank(), "its output_shape {shape:?} does not suit the shape {:?}", x.shape);
    let zeros = n.builder.full(x.ty, &[volume(&shape)], 0.0);
    Ok(zeros.scatter(&[(0, n.input(1)?.flatten())], x.flatten(), ScatterMode::Replace)?.reshape(&shape))
}
