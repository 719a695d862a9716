//! Activations, norms and products with what comes before them.

use ferrodnn_graph::ops::PointwiseMode::{self, GeluApproxTanhFwd, GeluFwd};
use ferrodnn_graph::{Result, ensure};

use crate::ElementType::Int32;
use crate::builder::Value;
use crate::node::Node;
use crate::operators::Rule::{Like, Many};
use crate::operators::{Rules, activation, matmul, norm};

pub const RULES: Rules = &[
    ("Gelu", "", Like(|_, x| Ok(x.map(GeluFwd)))),
    ("BiasGelu", "", Like(|n, x| biased(n, x, GeluFwd))),
    ("FastGelu", "", Like(|n, x| biased(n, x, GeluApproxTanhFwd))),
    ("QuickGelu", "alpha", Like(|n, x| Ok(activation::swish(x, n.float("alpha", 1.702)?)))),
    ("FusedMatMul", "alpha transA transB transBatchA transBatchB", Like(fused_matmul)),
    ("SkipLayerNormalization", "epsilon", Many(|n| skip_norm(n, true))),
    ("SkipSimplifiedLayerNormalization", "epsilon", Many(|n| skip_norm(n, false))),
    ("EmbedLayerNormalization", "epsilon mask_index_type", Many(embed_layer_norm)),
];

fn biased<'b>(n: &Node<'b>, x: Value<'b>, activation: PointwiseMode) -> Result<Value<'b>> {
    Ok(n.optional(1)?.map_or(x, |bias| x + bias).map(activation))
}

fn fused_matmul<'b>(n: &Node<'b>, a: Value<'b>) -> Result<Value<'b>> {
    let operand = |x: Value<'b>, batch_flag, flag| {
        let moves_batch = n.flag(batch_flag, false)? && x.rank() > 2;
        matmul::transposed_if(n, flag, if moves_batch { x.move_axis(0, x.rank() - 2) } else { x })
    };
    let y = matmul::product(operand(a, "transBatchA", "transA")?, operand(n.alike(1)?, "transBatchB", "transB")?)?;
    Ok(y.scaled(n.float("alpha", 1.0)?))
}

/// The outputs are the norm, its mean and its factor, and the sum that it is of.
fn skip_norm<'b>(n: &Node<'b>, is_centred: bool) -> Result<Vec<Value<'b>>> {
    let (x, scale, epsilon) = (n.input(0)?, n.input(2)?, n.float("epsilon", 1e-12)?);
    let sum = x + n.alike(1)?;
    let sum = n.optional(if is_centred { 4 } else { 3 })?.map_or(sum, |bias| sum + bias);
    let last = sum.axis(-1)?;
    let mean = sum.mean(&[last]);
    let factor = norm::inverse_rms(if is_centred { sum - mean } else { sum }, last, epsilon);
    let y = if is_centred { norm::by_rows(sum, last, scale, n.optional(3)?, epsilon) } else { sum * factor * scale };
    Ok(vec![y.cast(x.ty), mean, factor, sum.cast(x.ty)])
}

/// The outputs are the norm, the length of each sequence, and the sum of the embeddings.
fn embed_layer_norm<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (ids, words) = (n.input(0)?, n.input(2)?);
    let [batch, tokens] = ids.dims()?;
    ensure!(n.int("mask_index_type", 1)? <= 1, Unsupported, "its mask_index_type is not supported");
    let embedded = |table: Value<'b>, ids| table.dims::<2>().and_then(|_| table.gather(0, ids));
    let positions = n.optional(8)?.unwrap_or_else(|| n.builder.positions(tokens, 1, 2));
    let mut sum = embedded(words, ids)? + embedded(n.input(3)?, positions)?;
    if let Some((segments, table)) = n.optional(1)?.zip(n.optional(4)?) {
        sum = sum + embedded(table, segments)?;
    }
    let y = norm::by_rows(sum, sum.rank() - 1, n.input(5)?, n.optional(6)?, n.float("epsilon", 1e-12)?);
    let lengths = match n.optional(7)? {
        Some(mask) => mask.expand(&ids.shape).equals(1).sum(&[1]).squeeze(1).cast(Int32),
        None => n.builder.full(Int32, &[batch], 0.0),
    };
    Ok(vec![y.cast(words.ty), lengths, sum.cast(words.ty)])
}
