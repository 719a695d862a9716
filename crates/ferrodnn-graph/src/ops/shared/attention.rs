//! The scores of attention: what the forward and backward passes must agree on.

use std::ops::Mul;

use ferrodnn_ir::{Attention, AttentionPass, Band, Dropout, Expr, Number, Placement, Primitive, Sequence, Space, View};

use super::lengths::Batch;
use super::{all_or_none, positive};
use crate::lower::{Lowering, along};
use crate::schema::Mode;
use crate::shape::Shapes;
use crate::{DataType, Domain, Graph, Result, Sampler, Scalar, Tensor, TensorId, ensure, limits, strides};

mode! {
    /// Where the diagonal lies when there are not as many queries as keys.
    pub enum DiagonalAlignment, default TopLeft {
        /// It starts at the first query and key.
        TopLeft = (TOP_LEFT = 0, HIPDNN_DIAGONAL_ALIGNMENT_TOP_LEFT_EXT = 0),
        /// It ends at the last query and key that count.
        BottomRight = (BOTTOM_RIGHT = 1, HIPDNN_DIAGONAL_ALIGNMENT_BOTTOM_RIGHT_EXT = 1),
    }
    stored as {
        c_type: hipdnnDiagonalAlignment_t,
        tag: HIPDNN_TYPE_DIAGONAL_ALIGNMENT_EXT = 26,
        unset: None,
        json_upper_case: true,
    }
}

/// The types of lengths, offsets and seeds.
pub const INTEGERS: &[DataType] = &[DataType::Int32, DataType::Int64];

/// Declares [`Scores`]. Both operations have these fields, though in other slots and under other C attributes, so they
/// are not a group.
macro_rules! scores {
    ($($field:ident: $type:ty,)*) => {
        /// The fields that decide the probabilities.
        #[derive(Default)]
        pub struct Scores {
            $(pub $field: $type,)*
        }

        /// Converts between [`Scores`] and an operation that has all of its fields.
        macro_rules! has_scores {
            ($op:ty) => {
                impl $op {
                    fn scores(&self) -> Scores {
                        Scores { $($field: self.$field,)* }
                    }

                    fn from_scores(scores: &Scores) -> Self {
                        Self { $($field: scores.$field,)* ..Self::default() }
                    }
                }
            };
        }
        pub(crate) use has_scores;
    };
}

scores! {
    q: TensorId,
    k: TensorId,
    v: TensorId,
    scale: Option<TensorId>,
    attn_mask: Option<TensorId>,
    seq_len_q: Option<TensorId>,
    seq_len_kv: Option<TensorId>,
    seed: Option<TensorId>,
    offset: Option<TensorId>,
    dropout_mask: Option<TensorId>,
    dropout_scale: Option<TensorId>,
    alibi_mask: bool,
    padding_mask: bool,
    causal_mask: bool,
    causal_mask_bottom_right: bool,
    dropout_probability: Option<f32>,
    attn_scale_value: Option<f32>,
    left_bound: Option<i64>,
    right_bound: Option<i64>,
    diagonal_alignment: DiagonalAlignment,
}

impl Scores {
    /// Checks the options, and the tensors against scores of `[B, H, Sq, Skv]`. Returns the dims of the output.
    ///
    /// The batch and length of `k` and `v` are left to the caller, since they may be paged.
    pub fn infer(&self, node: &Shapes, batch: Batch, may_be_ragged: &[TensorId]) -> Result<[i64; 4]> {
        let [entries, heads, queries, depth] = node.exactly(self.q)?;
        let (k, v) = (node.exactly::<4>(self.k)?, node.exactly::<4>(self.v)?);
        node.expect(self.k, &[k[0], k[1], k[2], depth])?;
        for (id, own) in [(self.k, k[1]), (self.v, v[1])] {
            node.require(id, heads % own == 0, format_args!("has {own} heads, which must divide the {heads} of q"))?;
        }
        for mask in [self.attn_mask, self.dropout_mask] {
            node.expect_broadcast(mask, &[entries, heads, queries, batch.keys])?;
        }
        for scalar in [self.scale, self.seed, self.offset, self.dropout_scale] {
            node.expect_scalar(scalar)?;
        }
        for integers in [self.seq_len_q, self.seq_len_kv, self.seed, self.offset] {
            node.expect_type(integers, INTEGERS)?;
        }
        for lengths in [self.seq_len_q, self.seq_len_kv].into_iter().flatten() {
            batch.expect_lengths(node, lengths)?;
        }
        if !batch.is_paged {
            all_or_none("seq_len_q and seq_len_kv", &[self.seq_len_q, self.seq_len_kv])?;
        }
        for (id, offsets) in may_be_ragged.iter().filter_map(|&id| Some((id, node.tensor(id).ragged_offset?))) {
            node.require(id, self.seq_len_q.is_some(), "is ragged, which needs seq_len_q and seq_len_kv")?;
            node.expect(offsets, &[batch.sequences + 1, 1, 1, 1])?;
            node.expect_type(offsets, INTEGERS)?;
        }
        self.check_options()?;
        Ok([entries, heads, queries, v[3]])
    }

    /// The inputs that only say which scores count.
    pub fn selectors(&self) -> [Option<TensorId>; 5] {
        [self.seq_len_q, self.seq_len_kv, self.seed, self.offset, self.dropout_mask]
    }

    fn check_options(&self) -> Result<()> {
        ensure!(
            self.scale.is_none() || self.attn_scale_value.is_none(),
            "give scale or attn_scale_value, but not both"
        );
        ensure!(!(self.causal_mask && self.causal_mask_bottom_right), "the two causal masks exclude each other");
        ensure!(self.left_bound.unwrap_or(0).min(self.right_bound.unwrap_or(0)) >= -1, "a bound must be -1 or more");
        let Band { right, bottom_right, .. } = self.band();
        ensure!(
            !self.alibi_mask || (right == Some(0) && !bottom_right),
            "alibi_mask needs a causal mask from the top left"
        );
        ensure!(!self.padding_mask || self.seq_len_kv.is_some(), NotSet, "padding_mask needs seq_len_q and seq_len_kv");

        all_or_none("seed and offset", &[self.seed, self.offset])?;
        let probability = self.dropout_probability.unwrap_or(0.0);
        ensure!((0.0..1.0).contains(&probability), "dropout_probability is {probability}, but must be in [0, 1)");
        match (self.seed, self.dropout_mask) {
            (Some(_), Some(_)) => Err(crate::error!(Invalid, "give seed and offset or dropout_mask, but not both")),
            (Some(_), None) if self.dropout_probability.is_none() => {
                Err(crate::error!(NotSet, "seed and offset need dropout_probability"))
            }
            (None, None) if probability > 0.0 => {
                Err(crate::error!(NotSet, "dropout needs seed and offset, or dropout_mask"))
            }
            (_, None) if self.dropout_scale.is_some() => Err(crate::error!(NotSet, "dropout_scale needs dropout_mask")),
            _ => Ok(()),
        }
    }

    fn band(&self) -> Band {
        if self.causal_mask || self.causal_mask_bottom_right {
            return Band { left: None, right: Some(0), bottom_right: self.causal_mask_bottom_right };
        }
        let [left, right] =
            [self.left_bound, self.right_bound].map(|bound| bound.and_then(|bound| bound.try_into().ok()));
        Band { left, right, bottom_right: self.diagonal_alignment == DiagonalAlignment::BottomRight }
    }

    /// The primitive for these scores. `factors` are scalars that multiply the scale.
    pub fn attention(&self, node: &mut Lowering, batch: Batch, factors: &[TensorId], pass: AttentionPass) -> Attention {
        let ([q, k, v], keys) = ([self.q, self.k, self.v].map(|id| sequence(node, id)), batch.keys as usize);
        let scores = [q.view.dims[0], q.view.dims[1], q.view.dims[2], keys];
        let value = self.attn_scale_value.map_or((q.view.dims[3] as f64).sqrt().recip(), f64::from);
        let factors: Vec<_> = self.scale.into_iter().chain(factors.iter().copied()).collect();
        let kept = 1.0 - f64::from(self.dropout_probability.unwrap_or(0.0));
        let dropout = match (self.dropout_mask, self.seed.zip(self.offset), self.dropout_probability) {
            (Some(mask), ..) => {
                let scale = product(
                    node,
                    if self.dropout_scale.is_some() { 1.0 } else { kept.recip() },
                    self.dropout_scale.as_slice(),
                );
                Some(Dropout::Given { mask: node.view(mask).broadcast(&scores), scale })
            }
            (_, Some((seed, offset)), Some(probability)) if probability > 0.0 => {
                Some(Dropout::Random { probability, seed: node.view(seed), offset: node.view(offset) })
            }
            _ => None,
        };
        Attention {
            keys,
            scale: product(node, if self.scale.is_some() { 1.0 } else { value }, &factors),
            mask: self.attn_mask.map(|mask| node.view(mask).broadcast(&scores)),
            keys_seen: None,
            queries_seeing: None,
            band: self.band(),
            lengths: self.seq_len_kv.map(|id| (self.query_lengths(node, batch), batch.lengths(node, id))),
            slopes: self.alibi_mask.then(|| alibi_slopes(node, scores[1])),
            sink: None,
            dropout,
            pass,
            precision: node.program.precision([&q.view, &k.view, &v.view]),
            q,
            k,
            v,
        }
    }

    /// Without `seq_len_q`, every query counts.
    fn query_lengths(&self, node: &mut Lowering, batch: Batch) -> View {
        let all = Scalar::Int(node.graph[self.q].dims[2]);
        match self.seq_len_q {
            Some(id) => batch.lengths(node, id),
            None => node.program.constant("lengths", DataType::Int64, &[batch.sequences as usize], all),
        }
    }

    /// The subject if it could be queries, and otherwise new ones; with their dims.
    pub fn sample_queries(draw: &mut Sampler) -> (TensorId, Vec<i64>) {
        match draw.subject(4..=4) {
            (q, dims) if draw.graph[q].is_virtual && dims[0] * dims[1] <= 16 => (q, dims),
            _ => {
                let depth = if draw.chance(0.5) { draw.pick(&[16, 64]) } else { draw.size() };
                let dims = vec![draw.between(1..=3), draw.pick(&[1, 2, 3, 4]), draw.size(), depth];
                (draw.input(&dims), dims)
            }
        }
    }

    /// Random scores for queries of these dims.
    pub fn sample(draw: &mut Sampler, q: TensorId, dims: &[i64]) -> Self {
        let (batch, heads, queries, depth) = (dims[0], dims[1], dims[2], dims[3]);
        let keys = if draw.chance(0.4) { queries } else { draw.size() };
        let key_heads = draw.divisor_of(heads);
        let value_heads = if draw.chance(0.8) { key_heads } else { draw.divisor_of(heads) };
        let width = if draw.chance(0.7) { depth } else { draw.size() };
        let (k, v) = (draw.input(&[batch, key_heads, keys, depth]), draw.input(&[batch, value_heads, keys, width]));
        let mut scores = Self { q, k, v, ..Self::default() };
        let mask = |draw: &mut Sampler| [draw.pick(&[1, batch]), draw.pick(&[1, heads]), queries, keys];
        match draw.between(0..=3) {
            0 => scores.scale = Some(draw.scalar(0.125)),
            1 => scores.attn_scale_value = Some(0.1),
            _ => {}
        }
        match draw.between(0..=5) {
            0 => (scores.causal_mask, scores.alibi_mask) = (true, draw.chance(0.5)),
            1 => scores.causal_mask_bottom_right = true,
            2 => {
                [scores.left_bound, scores.right_bound] = [(); 2].map(|()| draw.maybe(|draw| draw.between(-1..=9)));
                scores.diagonal_alignment = draw.pick(DiagonalAlignment::ALL);
            }
            _ => {}
        }
        if draw.chance(0.3) {
            let dims = mask(draw);
            scores.attn_mask = Some(draw.input(&dims));
        }
        if draw.chance(0.3) {
            [scores.seq_len_q, scores.seq_len_kv] = [(); 2].map(|()| Some(Batch::sample_lengths(draw, batch)));
            scores.padding_mask = draw.chance(0.5);
        }
        match draw.between(0..=7) {
            0 => {
                (scores.seed, scores.dropout_probability) =
                    (Some(draw.typed(&[1, 1, 1, 1], DataType::Int64)), Some(0.25));
                scores.offset = Some(draw.graph.tensor(Tensor::integer(3)));
            }
            1 => {
                let dims = mask(draw);
                (scores.dropout_mask, scores.dropout_scale) = (Some(draw.input(&dims)), Some(draw.scalar(1.25)));
            }
            _ => {}
        }
        scores
    }

    /// Makes tensors ragged, with each batch's rows straight after those of the one before.
    pub fn sample_ragged(draw: &mut Sampler, tensors: &[TensorId]) {
        for &id in tensors {
            let dims = draw.graph[id].dims.clone();
            draw.graph[id].ragged_offset = Some(draw.typed(&[dims[0] + 1, 1, 1, 1], DataType::Int32));
            draw.graph[id].strides = strides::nested(&dims, &[0, 2, 1, 3]);
            draw.graph[id].ragged_offset_multiplier = draw.pick(&[1, dims[3], dims[1] * dims[3]]);
        }
    }

    /// `per_query` and `per_key` are the tensors that may be ragged.
    pub fn domains(
        &self,
        graph: &Graph,
        batch: Batch,
        per_query: &[TensorId],
        per_key: &[TensorId],
    ) -> Vec<(TensorId, Domain)> {
        let (count, queries) = (batch.sequences, graph[self.q].dims[2]);
        let mut domains = positive([self.scale, self.dropout_scale]);
        domains.extend(self.dropout_mask.map(|mask| (mask, Domain::Exactly(vec![1, 1, 0, 1, 1, 1, 0]))));
        let up_to = |most: i64| Vec::from_iter((0..count).map(|entry| most - most * ((entry + 1) % 3) / 3));
        let query_lengths = if graph[self.q].dims[0] == count {
            up_to(queries)
        } else {
            let start = |entry: i64| (queries as f64 * (entry as f64 / count as f64).powi(2)) as i64;
            (0..count).map(|entry| start(entry + 1) - start(entry)).collect()
        };
        let sides = [(self.seq_len_q, query_lengths, per_query), (self.seq_len_kv, up_to(batch.keys), per_key)];
        for (port, lengths, tensors) in sides {
            for (tensor, offsets) in tensors.iter().filter_map(|&id| Some((&graph[id], graph[id].ragged_offset?))) {
                let multiplier = tensor.ragged_offset_multiplier as u64;
                let units = |length: &i64| ((length * tensor.strides[2]) as u64).div_ceil(multiplier) as i64;
                let start = |entry: usize| lengths[..entry].iter().map(units).sum();
                domains.push((offsets, Domain::Exactly((0..=lengths.len()).map(start).collect())));
            }
            domains.extend(port.map(|port| (port, batch.domain(graph, port, lengths))));
        }
        domains
    }
}

/// A tensor with the ragged offsets that it may have.
pub fn sequence(node: &mut Lowering, id: TensorId) -> Sequence {
    let Tensor { ragged_offset, ragged_offset_multiplier, .. } = node.graph[id];
    let starts = ragged_offset.map(|offsets| ragged_starts(node, offsets, ragged_offset_multiplier));
    Sequence { view: node.view(id), placement: starts.map_or(Placement::Dense, Placement::Ragged) }
}

/// The element at which each batch starts.
fn ragged_starts(node: &mut Lowering, offsets: TensorId, multiplier: i64) -> View {
    let given = along(node.view(offsets), 0);
    if multiplier == 1 {
        return given;
    }
    if let Some(starts) = node.ragged_starts.get(&(offsets, multiplier)) {
        return starts.clone();
    }
    let (space, starts) =
        (Space::new(&given.dims), node.program.temporary("starts", DataType::Int64, &given.dims, &[1]));
    let offset = space.load(&given);
    // An offset outside every tensor becomes -1 first, or its product could wrap around into this one.
    space.store(&starts, offset.le(limits::ELEMENTS / multiplier).select(offset.max(-1), -1) * multiplier);
    node.program.push_loop(space);
    node.ragged_starts.insert((offsets, multiplier), starts.clone());
    starts
}

/// Appends the primitive.
pub fn push(node: &mut Lowering, attention: Attention) {
    node.program.push(Primitive::Attention(Box::new(attention)));
}

/// The product of a number and some scalar tensors, which takes a kernel only if several are unknown until execution.
fn product(node: &mut Lowering, number: f64, scalars: &[TensorId]) -> Number {
    let constant =
        |id: TensorId| node.graph[id].value.filter(|_| !node.graph[id].is_runtime_scalar).map(Scalar::as_f64);
    let known = scalars.iter().filter_map(|&id| constant(id)).product::<f64>() * number;
    let unknown: Vec<_> = scalars.iter().copied().filter(|&id| constant(id).is_none()).collect();
    match unknown[..] {
        [] => Number::Constant(known),
        [only] if known == 1.0 => Number::Stored(node.view(only)),
        _ => {
            let (space, result) = (Space::new(&[1]), node.temporary("scale", &[1]));
            let factors = unknown.iter().map(|&id| node.load(&space, id));
            space.store(&result, factors.fold(space.constant(Scalar::Float(known)), Expr::mul));
            node.program.push_loop(space);
            Number::Stored(result)
        }
    }
}

/// The slopes of the ALiBi paper: a geometric run for as many heads as make a power of two, and for the other heads
/// every second slope of the run for twice as many.
fn alibi_slopes(node: &mut Lowering, heads: usize) -> View {
    let (space, slopes) = (Space::new(&[heads]), node.temporary("slopes", &[heads]));
    let (head, first) = (space.coordinate(0), (1_u64 << heads.ilog2()) as f64);
    let exponent = head.lt(first).select(head + 1.0, head - first + 0.5) * (-8.0 / first);
    space.store(&slopes, exponent.exp2());
    node.program.push_loop(space);
    slopes
}
