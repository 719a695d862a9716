//! Quantized layers.

use ferrodnn_graph::ops::ElementwiseMode::{BitwiseAnd, ShiftRight};
use ferrodnn_graph::{Result, ensure};

use crate::ElementType::{Float, Int32, Uint8};
use crate::builder::Value;
use crate::node::Node;
use crate::operators::Rule::{Like, One};
use crate::operators::quantization::{self, Quantized, dynamically, requantized, scaled_matmul};
use crate::operators::{Rules, activation, matmul, pooling};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    ("QuantizeLinear", One(quantization::quantize_linear)),
    ("DequantizeLinear", One(quantization::dequantize_linear)),
    ("MatMulNBits", Like(matmul_n_bits)),
    ("DynamicQuantizeMatMul", Like(|n, a| with_bias(n, dynamically(a), [1, 2, 3], 4))),
    (
        "MatMulIntegerToFloat",
        One(|n| Ok(with_bias(n, Quantized::of(n, [0, 2, 4])?, [1, 3, 5], 6)?.cast(n.input(2)?.ty))),
    ),
    ("QGemm", One(gemm)),
    ("QLinearAdd", Like(|n, a| requantized(n, operand(n, 0)? + operand(n, 3)?, 6, a.ty))),
    ("QLinearMul", Like(|n, a| requantized(n, operand(n, 0)? * operand(n, 3)?, 6, a.ty))),
    ("QLinearSigmoid", Like(|n, x| requantized(n, operand(n, 0)?.sigmoid(), 3, x.ty))),
    ("QLinearLeakyRelu", Like(leaky_relu)),
    ("QLinearGlobalAveragePool", Like(global_average_pool)),
    ("QLinearConcat", One(concat)),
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
    let y = sums * matmul::scaled(a.scale * b.scale, n.float("alpha", 1.0)?);
    n.optional(7)?.map_or(Ok(y), |_| requantized(n, y, 7, a.codes.ty))
}

fn leaky_relu<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    requantized(n, activation::leaky_relu(operand(n, 0)?, n.float("alpha", 0.01)?), 3, x.ty)
}

fn global_average_pool<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let shift = usize::from(n.flag("channels_last", false)?);
    let axes = Vec::from_iter(pooling::plane(x).into_iter().map(|axis| axis - shift));
    requantized(n, operand(n, 0)?.mean(&axes), 3, x.ty)
}

fn concat<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let parts = (2..n.input_count().max(3)).step_by(3).map(|first| operand(n, first)).collect::<Result<Vec<_>>>()?;
    requantized(n, n.builder.concat(&parts, parts[0].axis(n.required_int("axis")?)?), 0, n.input(2)?.ty)
}

/// Rows of bytes as rows of the codes in them, from the low bits up.
fn unpacked<'b>(bytes: Value<'b>, rows: Dim<'b>, bits: i64) -> Value<'b> {
    let bytes = bytes.reshape(&dims![rows, bytes.volume() / rows, 1]);
    let shifts = bytes.builder.positions(Dim::Fixed(8 / bits), 2, 3) * bits;
    bytes.combine(ShiftRight, shifts).combine(BitwiseAnd, (1 << bits) - 1).cast(Uint8).merge(1..3)
}

/// Floats times weights of a few bits, which have a scale for each block along K.
fn matmul_n_bits<'b>(n: &Node<'b>, a: Value<'b>) -> Result<Value<'b>> {
    // These allow less precision, and we keep all.
    n.ignore(&["accuracy_level"]);
    let (k, columns, block, bits) = (n.positive("K")?, n.positive("N")?, n.positive("block_size")?, n.int("bits", 4)?);
    ensure!([2, 4, 8].contains(&bits), Unsupported, "weights of {bits} bits are not supported");
    let (columns, blocks) = (Dim::Fixed(columns), Dim::Fixed(k).div_ceil(block));
    let per_block = |parameter: Value<'b>| parameter.reshape(&dims![columns, blocks, 1]);
    let zero = match n.optional(3)? {
        Some(packed) if packed.ty == Uint8 => per_block(unpacked(packed, columns, bits).narrow(1, 0, blocks)),
        Some(floats) => per_block(floats),
        None => n.builder.full(Uint8, &[], f64::from(1 << (bits - 1))),
    };
    let codes = unpacked(n.input(1)?, columns, bits).reshape(&dims![columns, blocks, block]);
    let quantized = Quantized { codes, scale: per_block(n.alike(2)?), zero: Some(zero) };
    let weights = quantized.dequantized_as(Float, &[columns, blocks * block]);
    // The last block is stored whole.
    let last = a.axis(-1)?;
    ensure!(a.shape[last] == k, "its K is {k}, but its input has the shape {:?}", a.shape);
    let y = a.pad_axis(last, dims![0, blocks * block - k], 0.0).matmul(weights.transposed())?;
    Ok(n.optional(5)?.map_or(y, |bias| y + bias))
}
