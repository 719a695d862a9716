//! Attention, and rotary embeddings.

use ferrodnn_graph::ops::{self, DiagonalAlignment, ReductionMode};
use ferrodnn_graph::{Result, ensure};

use super::Rule::{Like, Many};
use super::Rules;
use crate::ElementType::{self, Bool, Double};
use crate::builder::{Operand, Value};
use crate::node::Node;
use crate::sizes::Dim;

pub const RULES: Rules = &[
    (
        "Attention",
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale \
         softcap softmax_precision",
        Many(attention),
    ),
    ("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", Like(rotary_embedding)),
];
pub const PREVIEW_RULES: Rules =
    &[("FlexAttention", "prob_mod scale score_mod softmax_precision", Like(flex_attention))];

/// From `[batch, tokens, heads · width]` to `[batch, heads, tokens, width]`.
pub fn split_heads(x: Value, heads: i64) -> Result<Value> {
    let [_, _, hidden] = x.dims()?;
    Ok(x.unflatten(2, &dims![heads, hidden / heads]).move_axis(2, 1))
}

/// The inverse.
pub fn merge_heads(x: Value) -> Value {
    x.move_axis(1, 2).merge(2..4)
}

/// Attention between tensors `[batch, heads, tokens, width]`. Keys and values may have fewer heads.
pub struct Attention<'b> {
    q: Value<'b>,
    k: Value<'b>,
    v: Value<'b>,
    pub scale: f64,
    /// What the scores are softly capped at, unless it is 0.
    pub softcap: f64,
    /// What is added to the scores.
    bias: Option<Value<'b>>,
    /// How many keys before and after its own place a query sees.
    pub band: [Option<i64>; 2],
    /// The place among the keys of the first query.
    pub offset: Offset<'b>,
    /// One more score for each head, which has no value.
    pub sink: Option<Value<'b>>,
}

#[derive(Clone, Copy)]
pub enum Offset<'b> {
    Shared(Dim<'b>),
    /// `[batch, 1, 1, 1]`.
    PerSequence(Value<'b>),
}

/// The steps of attention that is written out.
pub struct Stages<'b> {
    /// The scores: scaled, then capped, then biased, and then as probabilities.
    pub scores: [Value<'b>; 4],
    pub result: Value<'b>,
}

impl<'b> Attention<'b> {
    pub fn new(q: Value<'b>, k: Value<'b>, v: Value<'b>) -> Result<Self> {
        let ([_, heads, _, depth], [_, key_heads, ..], [_, value_heads, ..]) =
            (q.dims()?, k.dims::<4>()?, v.dims::<4>()?);
        let divide = [key_heads, value_heads].iter().all(|&own| own > 0 && heads % own == 0);
        ensure!(divide, "{key_heads:?} and {value_heads:?} heads do not divide the {heads:?} of the queries");
        let (scale, offset) = ((depth.get() as f64).sqrt().recip(), Offset::Shared(Dim::Fixed(0)));
        Ok(Self { q, k, v, scale, softcap: 0.0, bias: None, band: [None; 2], offset, sink: None })
    }

    /// The place of each key, along the last of four axes.
    pub fn key_places(&self) -> Value<'b> {
        self.q.builder.positions(self.k.shape[2], 3, 4)
    }

    /// Adds floats to the scores, or hides the keys for which booleans are false.
    pub fn mask(&mut self, mask: Value<'b>) {
        let bias = if mask.ty == Bool { mask.select(0.0, f64::NEG_INFINITY) } else { mask };
        self.bias = Some(self.bias.map_or(bias, |earlier| earlier + bias));
    }

    /// Turns the band into a mask.
    fn write_out_band(&mut self) {
        let offset = match self.offset {
            Offset::Shared(offset) => offset.value(self.q.builder),
            Offset::PerSequence(offsets) => offsets,
        };
        let ahead = self.key_places() - (self.q.builder.positions(self.q.shape[2], 2, 4) + offset);
        let [before, after] = std::mem::take(&mut self.band);
        let sides =
            before.map(|before| ahead.at_least(-before)).into_iter().chain(after.map(|after| ahead.at_most(after)));
        sides.reduce(|a, b| a & b).into_iter().for_each(|is_seen| self.mask(is_seen));
    }

    /// As one operation, if that can do it. A query that sees no key gives zeros.
    pub fn fused(mut self) -> Result<Value<'b>> {
        let Self { q, k, v, .. } = self;
        if self.softcap > 0.0 || k.is_empty() {
            return Ok(self.staged(None)?.result);
        }
        let alignment = match self.offset {
            Offset::Shared(offset) if offset.is_always(0) => DiagonalAlignment::TopLeft,
            Offset::Shared(offset) if offset.is_always(k.shape[2] - q.shape[2]) => DiagonalAlignment::BottomRight,
            _ => {
                self.write_out_band();
                DiagonalAlignment::TopLeft
            }
        };
        let op = ops::sdpa(q.id, k.id, v.id).scale(self.scale.value(q.builder).id).diagonal_alignment(alignment);
        let op =
            op.left_bound(self.band[0]).right_bound(self.band[1]).attn_mask(self.bias.map(|bias| bias.with_rank(4).id));
        Ok(q.builder.apply(
            op.sink_token(self.sink.map(|sink| sink.along(1, 4).id)),
            q.ty,
            &q.shape_with(3, v.shape[3]),
        ))
    }

    /// With all the scores in memory. They round as they would between operators.
    pub fn staged(mut self, softmax_type: Option<ElementType>) -> Result<Stages<'b>> {
        self.write_out_band();
        let ty = self.q.ty;
        let scaled = self.scaled_scores()?;
        let cap = self.softcap;
        let capped = if cap > 0.0 { (((scaled / cap).cast(ty).tanh()).cast(ty) * cap).cast(ty) } else { scaled };
        let biased = self.bias.map_or(capped, |bias| (capped + bias).cast(ty));
        let mut scores = biased.cast(softmax_type.unwrap_or(ty));
        if let Some(sink) = self.sink {
            scores =
                scores.builder.concat(&[scores, sink.along(1, 4).cast(scores.ty).expand(&scores.shape_with(3, 1))], 3);
        }
        let sees_none = scores.reduce(ReductionMode::Max, &[3]).equals(f64::NEG_INFINITY);
        let weights = sees_none.select(0.0, scores.softmax(3)).narrow(3, 0, biased.shape[3]).cast(ty);
        Ok(Stages { scores: [scaled, capped, biased, weights], result: self.weighted(weights)? })
    }

    /// Each operand takes the root of the scale, so that narrow floats do not overflow.
    fn scaled_scores(&self) -> Result<Value<'b>> {
        let (ty, root) = (self.q.ty, self.scale.abs().sqrt());
        let scaled = |x: Value<'b>, factor: f64| (x * factor.value(x.builder).cast(ty)).cast(ty);
        let (q, k) = (scaled(self.q, root.copysign(self.scale)), scaled(self.k, root));
        Ok(q.matmul(self.for_each_head(k).transposed())?.cast(ty))
    }

    fn weighted(&self, weights: Value<'b>) -> Result<Value<'b>> {
        Ok(weights.matmul(self.for_each_head(self.v))?.cast(self.q.ty))
    }

    fn for_each_head(&self, x: Value<'b>) -> Value<'b> {
        x.repeat_each(1, self.q.shape[1] / x.shape[1])
    }
}

fn attention<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let is_packed = n.input(0)?.rank() == 3;
    let heads = |position, count| {
        if is_packed { split_heads(n.input(position)?, n.positive(count)?) } else { n.input(position) }
    };
    let (q, past) = (heads(0, "q_num_heads")?, n.optional(4)?);
    let (k, v) = (after_past(past, heads(1, "kv_num_heads")?)?, after_past(n.optional(5)?, heads(2, "kv_num_heads")?)?);

    let mut attention = Attention::new(q, k, v)?;
    attention.scale = n.optional_float("scale")?.unwrap_or(attention.scale);
    attention.softcap = n.float("softcap", 0.0)?;
    let [before, after] =
        [n.int("left_window_size", -1)?, n.int("right_window_size", -1)?].map(|it| Some(it).filter(|&it| it >= 0));
    attention.band = [before, if n.flag("is_causal", false)? { Some(0) } else { after }];
    attention.offset = Offset::Shared(past.map_or(Dim::Fixed(0), |past| past.shape[2]));
    if let Some(mask) = n.optional(3)? {
        // Keys beyond a short mask are hidden.
        let (mask, hidden) = (mask.with_rank(4), if mask.ty == Bool { 0.0 } else { f64::NEG_INFINITY });
        attention.mask(mask.pad_axis(3, dims![0, k.shape[2] - mask.shape[3]], hidden));
    }
    if let Some(lengths) = n.optional(6)?.map(|lengths| lengths.along(0, 4)) {
        attention.mask(attention.key_places().less(lengths));
        attention.offset = Offset::PerSequence(lengths - q.shape[2]);
    }

    let (softmax_type, stage) = (n.element_type("softmax_precision")?, n.int("qk_matmul_output_mode", 0)?);
    ensure!((0..4).contains(&stage), "its qk_matmul_output_mode is {stage}");
    let (y, scores) = if n.wants(3) || (softmax_type == Some(Double) && q.ty != Double) {
        let Stages { scores, result } = attention.staged(softmax_type)?;
        (result, Some(scores[stage as usize]))
    } else {
        (attention.fused()?, None)
    };
    Ok([if is_packed { merge_heads(y) } else { y }, k, v].into_iter().chain(scores).collect())
}

/// New keys or values behind those of a cache.
pub fn after_past<'b>(past: Option<Value<'b>>, new: Value<'b>) -> Result<Value<'b>> {
    new.dims::<4>()?;
    past.map_or(Ok(new), |past| past.dims::<4>().map(|_| new.builder.concat(&[past, new], 2)))
}

fn flex_attention<'b>(n: &Node<'b>, q: Value<'b>) -> Result<Value<'b>> {
    let mut attention = Attention::new(q, n.alike(1)?, n.alike(2)?)?;
    attention.scale = n.optional_float("scale")?.unwrap_or(attention.scale);
    let softmax_type = n.element_type("softmax_precision")?.unwrap_or(q.ty.widened());
    let modifiers = [n.optional_graph("score_mod")?, n.optional_graph("prob_mod")?];
    if modifiers.iter().all(Option::is_none) {
        return attention.fused();
    }
    let modified = |x: Value<'b>, which: usize| {
        let outputs = modifiers[which].map_or(Ok(vec![x]), |modifier| n.run(modifier, &[x]))?;
        ensure!(outputs.len() == 1 && outputs[0].shape == x.shape, "a modifier must give one tensor like its input");
        Ok(outputs[0])
    };
    let scores = modified(attention.scaled_scores()?.cast(softmax_type), 0)?;
    attention.weighted(modified(scores.softmax(3).cast(softmax_type), 1)?)
}

/// Turns the first elements of each head, in pairs of neighbours or across halves. The angles broadcast to a half.
pub fn rotated<'b>(x: Value<'b>, [cos, sin]: [Value<'b>; 2], is_interleaved: bool) -> Result<Value<'b>> {
    let (last, half) = (x.axis(-1)?, cos.shape[cos.axis(-1)?]);
    ensure!(cos.rank().max(sin.rank()) <= x.rank(), "angles of {:?} do not suit the shape {:?}", cos.shape, x.shape);
    let [a, b] = match is_interleaved {
        true => [0, 1].map(|start| x.slice(last, start, half, 2)),
        false => x.narrow(last, 0, half * 2).chunks(last),
    };
    let pair = [a * cos - b * sin, a * sin + b * cos].map(|part| part.cast(x.ty));
    let turned =
        if is_interleaved { vec![x.builder.stack(&pair, last + 1).merge(last..last + 2)] } else { pair.to_vec() };
    Ok(x.builder.concat(&[&turned[..], &[x.narrow(last, half * 2, x.shape[last] - half * 2)]].concat(), last))
}

/// The caches tell `rotary_embedding_dim`.
fn rotary_embedding<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let positions = n.optional(3)?;
    let angles = |position| {
        let cache = n.alike(position)?.with_rank(1);
        let angles = positions.map_or(Ok(cache), |positions| cache.gather(0, positions))?;
        angles.dims::<3>().map(|_| angles.unsqueeze(1))
    };
    let (angles, is_interleaved) = ([angles(1)?, angles(2)?], n.flag("interleaved", false)?);
    match x.rank() {
        3 => rotated(split_heads(x, n.positive("num_heads")?)?, angles, is_interleaved).map(merge_heads),
        _ => rotated(x, angles, is_interleaved),
    }
}
