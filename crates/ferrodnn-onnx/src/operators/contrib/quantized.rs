//! Quantized layers.

use ferrodnn_graph::ops::ElementwiseMode::{BitwiseAnd, ShiftRight};
use ferrodnn_graph::{Result, ensure};

use crate::ElementType::{Float, Int32, Uint8};
use crate::builder::{Quantized, Value};
use crate::node::Node;
use crate::operators::Rule::{Like, One};
use crate::operators::quantization::{self, dynamically, requantized, scaled_matmul};
use crate::operators::{Rules, activation, matmul, pooling};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("QuantizeLinear", "axis block_size output_dtype precision saturate", One(quantization::quantize_linear)),
    ("DequantizeLinear", "axis block_size output_dtype", One(quantization::dequantize_linear)),
    ("MatMulNBits", "K N accuracy_level bits block_size", Like(matmul_n_bits)),
    ("GatherBlockQuantized", "bits block_size gather_axis quantize_axis", One(gather_block_quantized)),
    ("DynamicQuantizeMatMul", "", Like(|n, a| with_bias(n, dynamically(a), [1, 2, 3], 4))),
    (
        "MatMulIntegerToFloat",
        "",
        One(|n| Ok(with_bias(n, Quantized::of(n, [0, 2, 4])?, [1, 3, 5], 6)?.cast(n.input(2)?.ty))),
    ),
    ("QGemm", "alpha transA transB", One(gemm)),
    ("QLinearAdd", "", Like(|n, a| requantized(n, operand(n, 0)? + operand(n, 3)?, 6, a.ty))),
    ("QLinearMul", "", Like(|n, a| requantized(n, operand(n, 0)? * operand(n, 3)?, 6, a.ty))),
    ("QLinearSigmoid", "", Like(|n, x| requantized(n, operand(n, 0)?.sigmoid(), 3, x.ty))),
    ("QLinearLeakyRelu", "alpha", Like(leaky_relu)),
    (
        "QLinearAveragePool",
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
        Like(|n, _| pooled(n, pooling::average_pool)),
    ),
    ("QLinearGlobalAveragePool", "channels_last", Like(|n, _| pooled(n, |_, x| Ok(x.mean(&pooling::plane(x)))))),
    ("QLinearConcat", "axis", One(concat)),
];

/// The floats that codes, a scale and a zero point stand for, from a position on.
fn operand<'b>(n: &Node<'b>, first: usize) -> Result<Value<'b>> {
    Ok(Quantized::of(n, [first, first + 1, first + 2])?.dequantized(Float))
}

fn with_bias<'b>(n: &Node<'b>, a: Quantized<'b>, b: [usize; 3], bias: usize) -> Result<Value<'b>> {
    let y = scaled_matmul(a, Quantized::of(n, b)?)?;
    Ok(n.optional(bias)?.map_or(y, |bias| y + bias))
}

fn gemm<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let [mut a, mut b] = [Quantized::of(n, [0, 1, 2])?, Quantized::of(n, [3, 4, 5])?];
    (a.codes, b.codes) = (matmul::transposed_if(n, "transA", a.codes)?, matmul::transposed_if(n, "transB", b.codes)?);
    let sums = quantization::integer_matmul(a.unscaled(), b.unscaled())?;
    let sums = n.optional(6)?.map_or(sums, |bias| sums + bias).cast(Int32).cast(Float);
    let y = sums * (a.scale * b.scale).scaled(n.float("alpha", 1.0)?);
    n.optional(7)?.map_or(Ok(y), |_| requantized(n, y, 7, a.codes.ty))
}

fn leaky_relu<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    requantized(n, activation::leaky_relu(operand(n, 0)?, n.float("alpha", 0.01)?), 3, x.ty)
}

fn pooled<'b>(n: &Node<'b>, pool: fn(&Node<'b>, Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    let x = operand(n, 0)?;
    let (first, channel) = (x.axis(1)?, x.axis(if n.flag("channels_last", false)? { -1 } else { 1 })?);
    requantized(n, pool(n, x.move_axis(channel, first))?.move_axis(first, channel), 3, n.input(0)?.ty)
}

fn concat<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let parts = (2..n.input_count().max(3)).step_by(3).map(|first| operand(n, first)).collect::<Result<Vec<_>>>()?;
    requantized(n, n.builder.concat(&parts, parts[0].axis(n.required_int("axis")?)?), 0, n.input(2)?.ty)
}

/// The codes in the bytes along the last axis, from the low bits up.
fn unpacked(bytes: Value, bits: i64) -> Result<Value> {
    ensure!([2, 4, 8].contains(&bits), Unsupported, "codes of {bits} bits are not supported");
    let last = bytes.axis(-1)?;
    let shifts = bytes.builder.positions(Dim::Fixed(8 / bits), 0, 1) * bits;
    let codes = bytes.unsqueeze(last + 1).combine(ShiftRight, shifts).combine(BitwiseAnd, (1 << bits) - 1);
    Ok(codes.cast(Uint8).merge(last..last + 2))
}

/// An embedding whose table has a scale for each block. Only the rows that are picked are dequantized.
fn gather_block_quantized<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let (table, indices, bits, block) = (n.input(0)?, n.input(1)?, n.int("bits", 4)?, n.int("block_size", 128)?);
    let (axis, last) = (table.axis(n.int("gather_axis", 0)?)?, table.rank() - 1);
    let are_in_rows = table.axis(n.int("quantize_axis", 1)?)? == last && axis < last;
    ensure!(are_in_rows, Unsupported, "its blocks must lie along the last axis, and its indices along another");
    let picked = |x: Value<'b>| {
        ensure!(x.rank() == table.rank(), "parameters of {:?} do not suit a table of {:?}", x.shape, table.shape);
        x.gather(axis, indices).and_then(|rows| if x.ty == Uint8 { unpacked(rows, bits) } else { Ok(rows) })
    };
    let (codes, scales) = (picked(table)?, picked(n.input(2)?)?);
    let last = codes.rank() - 1;
    let spread =
        |parameter: Value<'b>| parameter.repeat_each(last, Dim::Fixed(block)).narrow(last, 0, codes.shape[last]);
    let zero = match n.optional(3)? {
        Some(zeros) => Some(spread(picked(zeros)?)),
        None => (table.ty == Uint8).then(|| n.builder.full(Uint8, &[], f64::from(1 << (bits - 1)))),
    };
    Ok(Quantized { codes, scale: spread(scales), zero }.dequantized(scales.ty))
}

/// Floats times weights of a few bits, which have a scale for each block along K. `accuracy_level` allows less
/// precision, and we keep all.
fn matmul_n_bits<'b>(n: &Node<'b>, a: Value<'b>) -> Result<Value<'b>> {
    let (k, columns, block, bits) = (n.positive("K")?, n.positive("N")?, n.positive("block_size")?, n.int("bits", 4)?);
    let (columns, blocks) = (Dim::Fixed(columns), Dim::Fixed(k).div_ceil(block));
    let per_block = |parameter: Value<'b>| parameter.reshape(&dims![columns, blocks, 1]);
    let rows = |bytes: Value<'b>| unpacked(bytes.reshape(&[columns, bytes.volume() / columns]), bits);
    let codes = rows(n.input(1)?)?.reshape(&dims![columns, blocks, block]);
    let zero = match n.optional(3)? {
        Some(packed) if packed.ty == Uint8 => per_block(rows(packed)?.narrow(1, 0, blocks)),
        Some(floats) => per_block(floats),
        None => n.builder.full(Uint8, &[], f64::from(1 << (bits - 1))),
    };
    let quantized = Quantized { codes, scale: per_block(n.alike(2)?), zero: Some(zero) };
    let weights = quantized.dequantized_as(Float, &[columns, blocks * block]);
    // The last block is stored whole.
    let last = a.axis(-1)?;
    ensure!(a.shape[last] == k, "its K is {k}, but its input has the shape {:?}", a.shape);
    let y = a.pad_axis(last, dims![0, blocks * block - k], 0.0).matmul(weights.transposed())?;
    Ok(n.optional(5)?.map_or(y, |bias| y + bias))
}
