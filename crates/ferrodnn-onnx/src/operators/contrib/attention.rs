//! The attention of encoders and of language models.

use ferrodnn_graph::ops::ScatterMode;
use ferrodnn_graph::{Result, ensure, error};

use crate::ElementType::Int64;
use crate::builder::Value;
use crate::node::Node;
use crate::operators::Rule::{Like, Many};
use crate::operators::attention::{Attention, Offset, after_past, merge_heads, rotated, split_heads};
use crate::operators::{Rules, shape::parts};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    (
        "Attention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional",
        Many(packed_attention),
    ),
    (
        "MultiHeadAttention",
        "mask_filter_value num_heads past_present_share_buffer scale unidirectional",
        Many(multi_head_attention),
    ),
    (
        "GroupQueryAttention",
        "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap",
        Many(group_query_attention),
    ),
    ("RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale", Like(rotary_embedding)),
];

/// Zero stands for the default.
fn set_scale(n: &Node, attention: &mut Attention) -> Result<()> {
    attention.scale = n.optional_float("scale")?.filter(|&scale| scale != 0.0).unwrap_or(attention.scale);
    Ok(())
}

/// Attention of keys and values that include the past ones, with a mask and a bias at these positions.
fn masked<'b>(n: &Node<'b>, [q, k, v]: [Value<'b>; 3], [mask, bias]: [usize; 2]) -> Result<Value<'b>> {
    ensure!(!n.flag("past_present_share_buffer", false)?, Unsupported, "past_present_share_buffer is not supported");
    let (mut attention, filter) = (Attention::new(q, k, v)?, n.float("mask_filter_value", -10000.0)?);
    set_scale(n, &mut attention)?;
    if n.flag("unidirectional", false)? {
        (attention.band, attention.offset) = ([None, Some(0)], Offset::Shared(k.shape[2] - q.shape[2]));
    }
    if let Some(mask) = n.optional(mask)? {
        let (places, batch) = (attention.key_places(), q.shape[0]);
        let is_seen = match mask.shape[..] {
            [count] if count == batch => places.less(mask.along(0, 4)),
            [count] if count == batch * 2 => {
                let [ends, starts] = mask.chunks(0).map(|each| each.along(0, 4));
                places.less(ends) & places.at_least(starts)
            }
            [_, _] => mask.unsqueeze(1).unsqueeze(1).greater(0),
            [_, _, _] => mask.unsqueeze(1).greater(0),
            _ => return Err(error!(Unsupported, "a mask of shape {:?} is not supported", mask.shape)),
        };
        attention.mask(is_seen.select(0.0, filter));
    }
    n.optional(bias)?.into_iter().for_each(|bias| attention.mask(bias));
    attention.fused().map(merge_heads)
}

/// With the product that gives the queries, the keys and the values.
fn packed_attention<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    ensure!(!n.flag("do_rotary", false)?, Unsupported, "do_rotary is not supported");
    let (x, heads) = (n.input(0)?, n.positive("num_heads")?);
    let product = x.matmul(n.alike(1)?)?;
    let all = n.optional(2)?.map_or(product, |bias| product + bias).cast(x.ty);
    let third = all.dims::<3>()?[2] / 3;
    let widths =
        n.ints("qkv_hidden_sizes")?.map_or(vec![third; 3], |widths| widths.iter().map(|&it| it.into()).collect());
    ensure!(widths.len() == 3, "it has {} qkv_hidden_sizes", widths.len());
    let parts = parts(all, 2, &widths)?;
    let past = n.optional(4)?.map(|past| past.with_rank(5));
    let cached =
        |which: usize| after_past(past.map(|past| past.at(0, which as i64)), split_heads(parts[1 + which], heads)?);
    let (k, v) = (cached(0)?, cached(1)?);
    let y = masked(n, [split_heads(parts[0], heads)?, k, v], [3, 5])?;
    Ok([y].into_iter().chain(n.wants(1).then(|| n.builder.stack(&[k, v], 0))).collect())
}

fn multi_head_attention<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (q, heads, bias) = (n.input(0)?, n.positive("num_heads")?, n.optional(3)?.map(Value::flatten));
    let (k, v) =
        n.optional(1)?.zip(n.optional(2)?).ok_or_else(|| error!(Unsupported, "packed inputs are not supported"))?;
    let hidden = q.dims::<3>()?[2];
    // Keys and values that come with their heads split have had their bias.
    let prepared = |x: Value<'b>, which: i64| match x.shape[..] {
        [_, _, width] => {
            split_heads(bias.map_or(x, |bias| (x + bias.narrow(0, hidden * which, width)).cast(x.ty)), heads)
        }
        _ => Ok(x),
    };
    let (k, v) = (after_past(n.optional(6)?, prepared(k, 1)?)?, after_past(n.optional(7)?, prepared(v, 2)?)?);
    Ok(vec![masked(n, [prepared(q, 0)?, k, v], [4, 5])?, k, v])
}

/// The angles at positions `[batch, tokens]`, from the caches at an input and the next.
fn angles<'b>(n: &Node<'b>, caches: usize, positions: Value<'b>) -> Result<[Value<'b>; 2]> {
    positions.dims::<2>()?;
    let rows = |cache: Value<'b>| cache.dims::<2>().and_then(|_| Ok(cache.gather(0, positions)?.unsqueeze(1)));
    Ok([rows(n.input(caches)?)?, rows(n.input(caches + 1)?)?])
}

/// The caches tell `rotary_embedding_dim`.
fn rotary_embedding<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let is_plain = n.float("scale", 1.0)? == 1.0 && !n.flag("is_packed_batching", false)?;
    ensure!(is_plain, Unsupported, "scale and is_packed_batching are not supported");
    let ([_, half], stated) = (n.input(2)?.dims()?, n.int("num_heads", 0)?);
    let heads = match x.shape[..] {
        [_, _, hidden] => split_heads(x, if stated > 0 { stated } else { (hidden / (half * 2)).get() })?,
        _ => x,
    };
    let ([_, _, tokens, _], given) = (heads.dims()?, n.input(1)?);
    // One position is that of the first token.
    let positions = if given.volume() == 1 { n.builder.positions(tokens, 1, 2) + given.single()? } else { given };
    let y = rotated(heads, angles(n, 2, positions)?, n.flag("interleaved", false)?)?;
    Ok(if x.rank() == 3 { merge_heads(y) } else { y })
}

/// Causal attention over a cache that either grows or has room to spare. Each sequence has a length of its own.
fn group_query_attention<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let (heads, key_heads) = (n.positive("num_heads")?, n.positive("kv_num_heads")?);
    let [mut q, mut k, v] = match n.filled(1)?.zip(n.filled(2)?) {
        Some((k, v)) => [split_heads(n.input(0)?, heads)?, split_heads(k, key_heads)?, split_heads(v, key_heads)?],
        None => {
            let all = split_heads(n.input(0)?, heads + 2 * key_heads)?;
            [all.narrow(1, 0, heads), all.narrow(1, heads, key_heads), all.narrow(1, heads + key_heads, key_heads)]
        }
    };
    let (tokens, total) = (q.shape[2], n.input(6)?.integer()?);
    let lengths = n.input(5)?.cast(Int64).along(0, 4) + 1;
    // A first prompt is padded on the right. Later tokens are the last of their sequences.
    let offsets = (tokens != total).then(|| lengths - tokens);
    let steps = n.builder.positions(tokens, 2, 4);
    let places = offsets.map_or(steps, |offsets| offsets + steps);

    let (given, is_interleaved) = (n.optional(9)?, n.flag("rotary_interleaved", false)?);
    if n.flag("do_rotary", false)? {
        let angles = angles(n, 7, given.unwrap_or_else(|| places.merge(1..4)))?;
        [q, k] = [rotated(q, angles, is_interleaved)?, rotated(k, angles, is_interleaved)?];
    }
    // Without `do_rotary` the caches have no effect.
    _ = [n.any(7), n.any(8)];
    let cached = |position: usize, new: Value<'b>| {
        let past = n.optional(position)?.unwrap_or_else(|| new.narrow(2, 0, 0));
        let room = (total - past.dims::<4>()?[2]).max(0);
        match offsets {
            None => Ok(new.pad_axis(2, dims![0, past.shape[2] + room - tokens], 0.0)),
            Some(_) => past.pad_axis(2, dims![0, room], 0.0).scatter(&[(2, places)], new, ScatterMode::Replace),
        }
    };
    let (k, v) = (cached(3, k)?, cached(4, v)?);

    let mut attention = Attention::new(q, k.narrow(2, 0, total), v.narrow(2, 0, total))?;
    set_scale(n, &mut attention)?;
    attention.softcap = n.float("softcap", 0.0)?;
    attention.band = [Some(n.int("local_window_size", -1)?).filter(|&size| size > 0).map(|size| size - 1), Some(0)];
    attention.offset = offsets.map_or(Offset::Shared(Dim::Fixed(0)), Offset::PerSequence);
    if offsets.is_none() {
        attention.mask(attention.key_places().less(lengths));
    }
    n.optional(10)?.into_iter().for_each(|bias| attention.mask(bias));
    let is_smooth = n.int("smooth_softmax", 0)? == 1;
    attention.sink = n.optional(11)?.or_else(|| is_smooth.then(|| n.builder.full(q.ty, &dims![heads], 0.0)));
    Ok(vec![merge_heads(attention.fused()?), k, v])
}
