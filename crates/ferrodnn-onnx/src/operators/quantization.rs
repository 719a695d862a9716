//! Quantized tensors, and products of them.
//!
//! A dequantized value remembers its codes. A product of two such is then taken on the codes, and scaled afterwards.

use ferrodnn_graph::ops::{ElementwiseMode, ReductionMode};
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Many, One};
use super::Rules;
use super::filtering::{self, biased};
use super::window::Window;
use crate::ElementType::{self, Float, Int8, Int32, Int64, Uint8};
use crate::builder::{Dependence, Quantized, Value};
use crate::node::Node;
use crate::sizes::{Dim, volume};

pub const RULES: Rules = &[
    ("QuantizeLinear", "axis block_size output_dtype precision saturate", One(quantize_linear)),
    ("DequantizeLinear", "axis block_size output_dtype", One(dequantize_linear)),
    ("DynamicQuantizeLinear", "", Many(|n| Ok(dynamically(n.input(0)?).parts().to_vec()))),
    ("MatMulInteger", "", One(|n| Ok(integer_matmul(Codes::rows(n, 0, 2)?, Codes::of(n, 1, 3)?)?.cast(Int32)))),
    (
        "ConvInteger",
        "auto_pad dilations group kernel_shape pads strides",
        One(|n| Ok(integer_conv(n, Codes::of(n, 0, 2)?, Codes::filters(n, 1, 3)?)?.cast(Int32))),
    ),
    ("QLinearMatMul", "", One(qlinear_matmul)),
    ("QLinearConv", "auto_pad dilations group kernel_shape pads strides", One(qlinear_conv)),
];

/// The most products of two differences of bytes whose sum is sure to fit in 32 bits.
const MOST_TERMS: i64 = i32::MAX as i64 / (255 * 255);

impl<'b> Quantized<'b> {
    /// From the inputs at three positions. One-dimensional parameters are along the last axis.
    pub fn of(n: &Node<'b>, [codes, scale, zero]: [usize; 3]) -> Result<Self> {
        let Codes { codes, zero } = Codes::of(n, codes, zero)?;
        Ok(Self { codes, scale: compact(n.input(scale)?), zero })
    }

    pub fn dequantized(self, ty: ElementType) -> Value<'b> {
        // Floats hold the differences of narrower codes exactly.
        let exact = if self.codes.ty == Int32 { Int64 } else { Float };
        let codes = self.codes.cast(exact);
        let y = (self.zero.map_or(codes, |zero| codes - zero.cast(exact)) * self.scale).cast(ty);
        y.quantized.get_or_init(|| self);
        y
    }

    fn parts(self) -> [Value<'b>; 3] {
        [self.codes, self.scale, self.zero.unwrap_or_else(|| self.codes.builder.full(self.codes.ty, &[], 0.0))]
    }

    pub fn unscaled(self) -> Codes<'b> {
        Codes { codes: self.codes, zero: self.zero }
    }

    /// What a value is the dequantization of, if that is bytes whose parameters vary along this axis at most.
    fn bytes_behind(x: Value<'b>, axis: Option<usize>) -> Option<Self> {
        let own = *x.quantized.get()?;
        let is_along_axis = |parameter: Value<'b>| {
            let shape = &parameter.with_rank(x.rank()).shape;
            shape.iter().enumerate().all(|(other, size)| Some(other) == axis || size.is_always(1))
        };
        let suits = matches!(own.codes.ty, Int8 | Uint8) && own.codes.rank() == x.rank();
        (suits && [own.scale].into_iter().chain(own.zero).all(is_along_axis)).then_some(own)
    }
}

/// The integers `codes − zero`.
#[derive(Clone, Copy)]
pub struct Codes<'b> {
    codes: Value<'b>,
    zero: Option<Value<'b>>,
}

impl<'b> Codes<'b> {
    fn of(n: &Node<'b>, codes: usize, zero: usize) -> Result<Self> {
        Ok(Self { codes: n.input(codes)?, zero: n.optional(zero)?.filter(|zero| !zero.is_zero()).map(compact) })
    }

    /// With a list of zero points as one for each row.
    fn rows(n: &Node<'b>, codes: usize, zero: usize) -> Result<Self> {
        Self::of(n, codes, zero).map(|own| Self { zero: own.zero.map(per_row), ..own })
    }

    /// With a list of zero points as one for each filter.
    fn filters(n: &Node<'b>, codes: usize, zero: usize) -> Result<Self> {
        Self::of(n, codes, zero)
            .map(|own| Self { zero: own.zero.map(|zero| zero.along(0, own.codes.rank().max(1))), ..own })
    }

    /// The same integers from signed codes, which the kernels need on one side.
    fn signed(self) -> Self {
        if self.codes.ty != Uint8 {
            return self;
        }
        let zero = self.zero.unwrap_or_else(|| self.codes.builder.full(Int64, &[], 0.0)) - 128;
        Self { codes: (self.codes - 128).cast(Int8), zero: Some(zero).filter(|zero| !zero.is_zero()) }
    }
}

/// A parameter of one element as a scalar, so that it adds no axis.
fn compact(parameter: Value) -> Value {
    if parameter.volume().is_always(1) { parameter.reshape(&[]) } else { parameter }
}

fn per_row(parameter: Value) -> Value {
    if parameter.rank() == 1 { parameter.unsqueeze(1) } else { parameter }
}

/// The nearest integers that a type has.
pub fn saturated(x: Value, ty: ElementType) -> Value {
    let (least, greatest) = ty.range().unwrap_or((i64::MIN, i64::MAX));
    x.apply(ElementwiseMode::Round).clamp(least as f64, greatest as f64).cast(ty)
}

/// The codes of floats that have been divided by their scale.
pub fn coded<'b>(scaled: Value<'b>, zero: Option<Value<'b>>, ty: ElementType) -> Value<'b> {
    let rounded = scaled.apply(ElementwiseMode::Round);
    saturated(zero.filter(|zero| !zero.is_zero()).map_or(rounded, |zero| rounded + zero), ty)
}

/// With the scale and the zero point of the result at a position and the next.
pub fn requantized<'b>(n: &Node<'b>, y: Value<'b>, position: usize, ty: ElementType) -> Result<Value<'b>> {
    let zero = n.optional(position + 1)?.map(compact);
    Ok(coded(y / compact(n.input(position)?), zero, zero.map_or(ty, |zero| zero.ty)))
}

/// A transpose that remembers its codes too.
pub fn transposed<'b>(x: Value<'b>) -> Value<'b> {
    match x.quantized.get().filter(|own| x.rank() == 2 && own.codes.rank() == 2) {
        Some(&Quantized { codes, scale, zero }) => {
            let flipped = |parameter: Value<'b>| compact(parameter.with_rank(2).transposed());
            Quantized { codes: codes.transposed(), scale: flipped(scale), zero: zero.map(flipped) }.dequantized(x.ty)
        }
        None => x.transposed(),
    }
}

/// `x`, a scale and perhaps a zero point, in shapes that broadcast. Blocks get an axis of their own, if they are whole.
fn aligned<'b>(n: &Node<'b>) -> Result<(Value<'b>, Value<'b>, Option<Value<'b>>)> {
    let (x, scale, zero, block) = (n.input(0)?, n.input(1)?, n.optional(2)?, n.int("block_size", 0)?);
    if scale.volume().is_always(1) {
        return Ok((x, compact(scale), zero.map(compact)));
    }
    let axis = n.axis(x, 1)?;
    if block <= 0 {
        return Ok((x, scale.along(axis, x.rank()), zero.map(|zero| zero.along(axis, x.rank()))));
    }
    let shape = x.shape_with(axis, x.shape[axis].div_ceil(block));
    ensure!([scale].into_iter().chain(zero).all(|it| it.shape == shape), "its parameters need the shape {shape:?}");
    if x.shape[axis] % block == 0 {
        let blocks = x.unflatten(axis, &dims![shape[axis], block]);
        return Ok((blocks, scale.unsqueeze(axis + 1), zero.map(|zero| zero.unsqueeze(axis + 1))));
    }
    let spread = |parameter: Value<'b>| parameter.repeat_each(axis, Dim::Fixed(block)).narrow(axis, 0, x.shape[axis]);
    Ok((x, spread(scale), zero.map(spread)))
}

pub fn quantize_linear<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let ((x, scale, zero), saturates) = (aligned(n)?, n.flag("saturate", true)?);
    let ty = n.element_type("output_dtype")?.or(zero.map(|zero| zero.ty)).unwrap_or(Uint8);
    let precision = n.element_type("precision")?.unwrap_or(if scale.ty.bits() < 16 { Float } else { scale.ty });
    let scaled = (x.cast(precision) / scale.cast(precision)).cast(precision);
    let codes = match ty.is_float() {
        true => zero.filter(|zero| !zero.is_zero()).map_or(scaled, |zero| scaled + zero).cast_saturating(ty, saturates),
        false => coded(scaled, zero, ty),
    };
    Ok(codes.reshape(&n.input(0)?.shape))
}

pub fn dequantize_linear<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (codes, scale, zero) = aligned(n)?;
    let quantized = Quantized { codes, scale, zero: zero.filter(|zero| !zero.is_zero()) };
    Ok(quantized.dequantized_as(n.element_type("output_dtype")?.unwrap_or(scale.ty), &n.input(0)?.shape))
}

impl<'b> Quantized<'b> {
    /// With the axis of its blocks merged again.
    pub fn dequantized_as(self, ty: ElementType, shape: &[Dim<'b>]) -> Value<'b> {
        let y = self.dequantized(ty).reshape(shape);
        y.quantized.get_or_init(|| self);
        y
    }
}

/// As bytes over the range of its own elements and 0.
pub fn dynamically(x: Value) -> Quantized {
    let extreme = |mode| x.reduce(mode, &Vec::from_iter(0..x.rank())).reshape(&[]);
    let (least, greatest) = (extreme(ReductionMode::Min).min(0.0), extreme(ReductionMode::Max).max(0.0));
    let scale = greatest.equals(least).select(1.0, (greatest - least) / 255.0);
    let zero = saturated(-least / scale, Uint8);
    Quantized { codes: coded(x / scale, Some(zero), Uint8), scale, zero: Some(zero) }
}

/// `(a − p)(b − q) = ab − p · Σb − (Σa − K · p) · q`, so the product itself is one of bytes.
pub fn integer_matmul<'b>(a: Codes<'b>, b: Codes<'b>) -> Result<Value<'b>> {
    let b = if a.codes.ty == Uint8 { b.signed() } else { b };
    if a.codes.rank() < 2 || b.codes.rank() < 2 {
        let [a, b] = [a, b].map(|Codes { codes, zero }| zero.map_or(codes, |zero| (codes - zero).cast(Int32)));
        return a.matmul(b);
    }
    let (k, mut y) = (a.codes.rank() - 1, a.codes.matmul(b.codes)?);
    if let Some(p) = a.zero {
        y = y - b.codes.sum(&[b.codes.rank() - 2]).cast(Int32) * p;
    }
    if let Some(q) = b.zero {
        let sums = a.codes.sum(&[k]);
        y = y - a.zero.map_or(sums, |p| sums - p * a.codes.shape[k]) * q;
    }
    Ok(y)
}

/// The image is padded with its zero point, whose share is then the same for every pixel.
fn convolve_codes<'b>(x: Codes<'b>, w: Codes<'b>, window: &Window<'b>) -> Value<'b> {
    let (mut window, w) = (window.clone(), w.signed());
    let filters = w.zero.map_or(w.codes, |zero| (w.codes - zero).cast(Int32));
    let Some(zero) = x.zero else { return filtering::convolve(x.codes, filters, &window) };
    let y = filtering::convolve(window.pad(x.codes, zero), filters, &window);
    y - filters.sum(&Vec::from_iter(1..filters.rank())).cast(Int32).along(1, y.rank()) * zero
}

fn integer_conv<'b>(n: &Node<'b>, x: Codes<'b>, w: Codes<'b>) -> Result<Value<'b>> {
    Ok(convolve_codes(x, w, &filtering::window(n, x.codes, w.codes)?))
}

/// The product of the codes of two dequantized values, if their scales can be applied to its sums.
pub fn matmul<'b>(a: Value<'b>, b: Value<'b>) -> Option<Result<Value<'b>>> {
    let columns = b.rank().checked_sub(1).filter(|&axis| axis > 0 && b.shape[axis - 1] <= MOST_TERMS)?;
    let (a, b) = (Quantized::bytes_behind(a, None)?, Quantized::bytes_behind(b, Some(columns))?);
    Some(scaled_matmul(a, b))
}

pub fn scaled_matmul<'b>(a: Quantized<'b>, b: Quantized<'b>) -> Result<Value<'b>> {
    Ok(integer_matmul(a.unscaled(), b.unscaled())?.cast(Int32).cast(Float) * (a.scale * b.scale))
}

/// The same for a convolution, if its filter is constant and has no zero point to speak of.
pub fn convolve<'b>(x: Value<'b>, w: Value<'b>, window: &Window<'b>) -> Option<Value<'b>> {
    let (image, filters) = (Quantized::bytes_behind(x, None)?, Quantized::bytes_behind(w, Some(0))?);
    let suits = w.dependence == Dependence::Nothing
        && volume(&w.shape[1..]) <= MOST_TERMS
        && filters.unscaled().signed().zero.is_none();
    let sums = suits.then(|| convolve_codes(image.unscaled(), filters.unscaled(), window))?;
    Some(sums.cast(Int32).cast(Float) * (image.scale * filters.scale).along(1, x.rank()))
}

fn qlinear_matmul<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let a = Quantized::of(n, [0, 1, 2])?;
    let a = Quantized { scale: per_row(a.scale), zero: a.zero.map(per_row), ..a };
    requantized(n, scaled_matmul(a, Quantized::of(n, [3, 4, 5])?)?, 6, a.codes.ty)
}

fn qlinear_conv<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let x = Quantized::of(n, [0, 1, 2])?;
    let sums = biased(integer_conv(n, x.unscaled(), Codes::filters(n, 3, 5)?)?, n.optional(8)?);
    requantized(n, sums.cast(Int32).cast(Float) * (x.scale * n.input(4)?).along(1, sums.rank()), 6, x.codes.ty)
}
