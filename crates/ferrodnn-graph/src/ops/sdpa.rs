use ferrodnn_ir::{AttentionPass, Placement, Reduction, ScoreDraws, Sequence, Space};

use super::shared::attention::{INTEGERS, Scores, has_scores, push, sequence};
use super::shared::lengths::Batch;
use super::shared::{packing, positive};
use super::{DiagonalAlignment, Operation};
use crate::lower::{Lowering, along, sizes};
use crate::schema::{Json, Mode};
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, Tensor, TensorId, ensure};

mode! {
    /// A hint for hipDNN's engines, which ours ignore.
    pub enum AttentionImplementation, default Auto {
        /// The engine chooses.
        Auto = (AUTO = 0, HIPDNN_ATTENTION_IMPLEMENTATION_AUTO_EXT = 0),
        /// Several operations.
        Composite = (COMPOSITE = 1, HIPDNN_ATTENTION_IMPLEMENTATION_COMPOSITE_EXT = 1),
        /// One operation.
        Unified = (UNIFIED = 2, HIPDNN_ATTENTION_IMPLEMENTATION_UNIFIED_EXT = 2),
    }
    stored as {
        c_type: hipdnnAttentionImplementation_t,
        tag: HIPDNN_TYPE_ATTENTION_IMPLEMENTATION_EXT = 27,
        unset: None,
        json_upper_case: true,
    }
}

operation! {
    /// Scaled dot-product attention: `o = softmax(scale · q·kᵀ + attn_mask) · v`, in memory that is linear in the lengths.
    ///
    /// Head `h` uses key head `h / (H / Hk)`, and likewise for values. A query that sees no key gives 0, and statistics of
    /// −∞. `q`, `k`, `v`, `o` and the statistics may be ragged, with `B + 1` offsets `[B + 1, 1, 1, 1]`: batch `b`
    /// starts at element `offset[b] · ragged_offset_multiplier`.
    ///
    /// With a page table of `B` rows, `q` may be packed: `[1, H, T, D]`, with the sequences end to end along `T`. The
    /// results are then packed too, and rows after the last sequence give 0 and −∞. The bounds and the causal masks apply
    /// within each sequence. `attn_mask`, `dropout_mask` and `rng_dump` need a batch for each.
    pub fn sdpa(q: TensorId, k: TensorId, v: TensorId) -> Sdpa {
        /// The queries, `[B, H, Sq, D]`.
        Input q: TensorId = (0, HIPDNN_ATTR_OPERATION_SDPA_FWD_QDESC = 2600),
        /// The keys, `[B, Hk, Skv, D]`, or `[pages, Hk, page size, D]` with a page table.
        Input k: TensorId = (1, HIPDNN_ATTR_OPERATION_SDPA_FWD_KDESC = 2601),
        /// The values, `[B, Hv, Skv, Dv]`, or `[pages, Hv, page size, Dv]` with a page table.
        Input v: TensorId = (2, HIPDNN_ATTR_OPERATION_SDPA_FWD_VDESC = 2602),
        /// The result, `[B, H, Sq, Dv]`, row-major.
        Output o: TensorId = (3, HIPDNN_ATTR_OPERATION_SDPA_FWD_ODESC = 2603),
        /// Added to the scores; it broadcasts to `[B, H, Sq, Skv]`.
        Input attn_mask: Option<TensorId> = (4, HIPDNN_ATTR_OPERATION_SDPA_FWD_ATTN_MASK_EXT = 2604),
        /// A scalar, in place of `attn_scale_value`.
        Input scale: Option<TensorId> = (5, HIPDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC = 2605),
        /// Integers `[B]` or `[B, 1, 1, 1]`: how many queries of each batch count. The others see nothing. `[B + 1]` are
        /// running totals, whose differences are the lengths; for a `B` of 1 they need a page table, since they could also
        /// be two lengths. With a page table it may be absent: all queries count, and packed ones are split evenly.
        Input seq_len_q: Option<TensorId> = (6, HIPDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_QDESC = 2606),
        /// How many keys of each batch count, in the same forms.
        Input seq_len_kv: Option<TensorId> = (7, HIPDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC = 2607),
        /// An integer that, with `offset`, names the random stream of dropout. Every engine draws the same numbers.
        Input seed: Option<TensorId> = (8, HIPDNN_ATTR_OPERATION_SDPA_FWD_SEED_EXT = 2608),
        /// An integer that goes with `seed`.
        Input offset: Option<TensorId> = (9, HIPDNN_ATTR_OPERATION_SDPA_FWD_OFFSET_EXT = 2609),
        /// Multiplies the probabilities, in place of a random stream; it broadcasts to `[B, H, Sq, Skv]`.
        Input dropout_mask: Option<TensorId> = (10, HIPDNN_ATTR_OPERATION_SDPA_FWD_DROPOUT_MASK_EXT = 2610),
        /// A scalar that multiplies `dropout_mask`; `1 / (1 − dropout_probability)` if absent.
        Input dropout_scale: Option<TensorId> = (11, HIPDNN_ATTR_OPERATION_SDPA_FWD_DROPOUT_SCALE_EXT = 2611),
        /// Integers `[B, M]` or `[B, 1, M, 1]`: the pages of `k` that hold each batch's keys. It needs `seq_len_kv`.
        Input page_table_k: Option<TensorId> = (12, HIPDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_KDESC = 2612),
        /// The same for `v`.
        Input page_table_v: Option<TensorId> = (13, HIPDNN_ATTR_OPERATION_SDPA_FWD_PAGE_TABLE_VDESC = 2613),
        /// Block sparsity. It is stored, but no engine accepts it.
        Input block_mask: Option<TensorId> = (14, HIPDNN_ATTR_OPERATION_SDPA_FWD_BLOCK_MASK_DESC = 2614),
        /// `[1, H, 1, 1]`: one more score in each softmax, which has no value. Queries past `seq_len_q` do not see it.
        Input sink_token: Option<TensorId> = (15, HIPDNN_ATTR_OPERATION_SDPA_FWD_SINK_TOKEN_EXT = 2615),
        /// A scalar that multiplies `q`.
        Input descale_q: Option<TensorId> = (16, HIPDNN_ATTR_OPERATION_SDPA_FWD_DESCALE_Q_EXT = 2616),
        /// A scalar that multiplies `k`.
        Input descale_k: Option<TensorId> = (17, HIPDNN_ATTR_OPERATION_SDPA_FWD_DESCALE_K_EXT = 2617),
        /// A scalar that multiplies `v`.
        Input descale_v: Option<TensorId> = (18, HIPDNN_ATTR_OPERATION_SDPA_FWD_DESCALE_V_EXT = 2618),
        /// A scalar that undoes `scale_s`.
        Input descale_s: Option<TensorId> = (19, HIPDNN_ATTR_OPERATION_SDPA_FWD_DESCALE_S_EXT = 2619),
        /// A scalar that multiplies the probabilities.
        Input scale_s: Option<TensorId> = (20, HIPDNN_ATTR_OPERATION_SDPA_FWD_SCALE_S_EXT = 2620),
        /// A scalar that multiplies the result.
        Input scale_o: Option<TensorId> = (21, HIPDNN_ATTR_OPERATION_SDPA_FWD_SCALE_O_EXT = 2621),
        /// `[B, H, Sq, 1]`: the logarithm of each softmax's denominator, for the backward pass.
        Output stats: Option<TensorId> = (22, HIPDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC = 2622),
        /// `[B, H, Sq, 1]`: each query's greatest score.
        Output max: Option<TensorId> = (23, HIPDNN_ATTR_OPERATION_SDPA_FWD_MAX_EXT = 2623),
        /// `[B, H, Sq, 1]`: the sum of `exp(score − max)`.
        Output sum_exp: Option<TensorId> = (24, HIPDNN_ATTR_OPERATION_SDPA_FWD_SUM_EXP_EXT = 2624),
        /// `[B, H, Sq, Skv]`: 1 where the random stream keeps a probability, and 0 elsewhere.
        Output rng_dump: Option<TensorId> = (25, HIPDNN_ATTR_OPERATION_SDPA_FWD_RNG_DUMP_EXT = 2625),
        /// A scalar: the greatest probability, before dropout and `scale_s`.
        Output amax_s: Option<TensorId> = (26, HIPDNN_ATTR_OPERATION_SDPA_FWD_AMAX_S_EXT = 2626),
        /// A scalar: the greatest magnitude in the result, before `scale_o`.
        Output amax_o: Option<TensorId> = (27, HIPDNN_ATTR_OPERATION_SDPA_FWD_AMAX_O_EXT = 2627),
        /// Whether the builder creates `stats`.
        Attribute generate_stats: Option<bool> = (28, HIPDNN_ATTR_SDPA_FWD_GENERATE_STATS_EXT = 2628),
        /// Adds `slope[h] · (j − i)` to the score of query `i` and key `j`. It needs a causal mask from the top left.
        Attribute alibi_mask: bool = (29, HIPDNN_ATTR_SDPA_FWD_ALIBI_MASK_EXT = 2629),
        /// Demands the lengths, which apply whenever they are connected.
        Attribute padding_mask: bool = (30, HIPDNN_ATTR_SDPA_FWD_PADDING_MASK_EXT = 2630),
        /// In place of the bounds: no key after the diagonal from the top left.
        Attribute causal_mask: bool = (31, HIPDNN_ATTR_SDPA_FWD_CAUSAL_MASK_EXT = 2631),
        /// In place of the bounds: no key after the diagonal to the bottom right.
        Attribute causal_mask_bottom_right: bool = (32, HIPDNN_ATTR_SDPA_FWD_CAUSAL_MASK_BOTTOM_RIGHT_EXT = 2632),
        /// The chance that a probability is dropped.
        Attribute dropout_probability: Option<f32> = (33, HIPDNN_ATTR_SDPA_FWD_DROPOUT_PROBABILITY_EXT = 2633),
        /// The factor of the dot products; `1 / √D` without this and `scale`.
        Attribute attn_scale_value: Option<f32> = (34, HIPDNN_ATTR_SDPA_FWD_ATTN_SCALE_VALUE_EXT = 2634),
        /// How many keys before the diagonal a query sees; all if absent or −1.
        Attribute left_bound: Option<i64> = (35, HIPDNN_ATTR_SDPA_FWD_LEFT_BOUND_EXT = 2635),
        /// How many keys after the diagonal a query sees; all if absent or −1.
        Attribute right_bound: Option<i64> = (36, HIPDNN_ATTR_SDPA_FWD_RIGHT_BOUND_EXT = 2636),
        /// The diagonal that the bounds count from.
        Attribute diagonal_alignment: DiagonalAlignment = (38, HIPDNN_ATTR_SDPA_FWD_DIAGONAL_ALIGNMENT_EXT = 2638),
        /// `Skv` when keys and values are both paged; what the tables can hold if absent.
        Attribute max_seq_len_kv: Option<i32> = (37, HIPDNN_ATTR_SDPA_FWD_MAX_SEQ_LEN_KV_EXT = 2637),
        /// A hint for hipDNN's engines, which ours ignore.
        Attribute mma_core_mode: Option<DataType> = (39, HIPDNN_ATTR_SDPA_FWD_MMA_CORE_MODE_EXT = 2639),
        /// A hint for hipDNN's engines, which ours ignore.
        Attribute implementation: AttentionImplementation = (40, HIPDNN_ATTR_SDPA_FWD_IMPLEMENTATION_EXT = 2640),
    }

    stored as {
        table: SdpaAttributes = 12,
        descriptor: HIPDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR = 24,
        operation_type: HIPDNN_OPERATION_TYPE_SDPA_FORWARD_EXT = 12,
        compute_type: HIPDNN_ATTR_SDPA_FWD_COMP_TYPE_EXT = 2641,
        json: Json::NESTED.attributes_in("attributes").with_nulls(),
    }
}

has_scores!(Sdpa);

impl Operation for Sdpa {
    fn prepare(&mut self, graph: &mut Graph) {
        if self.generate_stats == Some(true) {
            self.stats.get_or_insert_default();
        }
        if graph.widening.outputs {
            return; // `promotion` types the statistics once the inputs' types are known.
        }
        let wide = graph.compute_data_type.filter(|&compute| compute == DataType::Double).unwrap_or(DataType::Float);
        let statistics = [&mut self.stats, &mut self.max, &mut self.sum_exp, &mut self.amax_s, &mut self.amax_o];
        for statistic in statistics.into_iter().filter(|port| **port == Some(TensorId::NEW)) {
            *statistic = Some(graph.tensor(Tensor::intermediate().data_type(wide)));
        }
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let [entries, ..] = node.exactly::<4>(self.q)?;
        for (cache, table) in self.caches() {
            node.exactly::<4>(cache)?;
            if let Some(table) = table {
                let dims = node.dims(table);
                let rule = format_args!("has dims {dims:?}, but needs [sequences, pages] or [sequences, 1, pages, 1]");
                node.require(table, matches!(dims[..], [_, _] | [_, 1, _, 1]), rule)?;
                node.expect_type(table, INTEGERS)?;
                node.require(table, self.seq_len_kv.is_some(), "needs seq_len_kv")?;
                node.require(cache, node.tensor(cache).ragged_offset.is_none(), "cannot be both paged and ragged")?;
            }
        }
        let batch @ Batch { sequences, keys, .. } = self.batch(|id| node.dims(id));
        ensure!((1..=crate::limits::ELEMENTS).contains(&keys), "there are {keys} keys");
        for (cache, table) in self.caches() {
            let dims = node.dims(table.unwrap_or(cache));
            match table {
                Some(table) => node.expect(table, &[&[sequences], &dims[1..]].concat())?,
                None => node.expect(cache, &[sequences, dims[1], keys, dims[3]])?,
            }
        }
        if entries != sequences {
            self.check_packed(node, sequences)?;
        }
        let dims @ [_, heads, queries, _] = self.scores().infer(node, batch, &self.ragged_ports())?;
        node.expect(self.sink_token, &[1, heads, 1, 1])?;
        self.fp8_factors().into_iter().try_for_each(|factor| node.expect_scalar(factor))?;
        ensure!(self.rng_dump.is_none() || self.seed.is_some(), NotSet, "rng_dump needs seed and offset");

        node.output(self.o, &dims, Strides::Packed)?;
        for statistic in [self.stats, self.max, self.sum_exp] {
            node.output(statistic, &[entries, heads, queries, 1], Strides::Packed)?;
        }
        for amax in [self.amax_s, self.amax_o].into_iter().flatten() {
            let rank = Some(node.dims(amax).len()).filter(|&rank| rank > 0).unwrap_or(4);
            node.output(amax, &vec![1; rank], Strides::Packed)?;
        }
        node.output(self.rng_dump, &[entries, heads, queries, keys], Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        let selectors =
            self.scores().selectors().into_iter().chain([self.page_table_k, self.page_table_v, self.block_mask]);
        let statistics = [self.stats, self.max, self.sum_exp, self.amax_s, self.amax_o].into_iter().flatten().collect();
        Promotion { statistics, ..Promotion::default().ignoring(selectors) }
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let remedy = "no public source defines its layout, so express it with attn_mask";
        ensure!(self.block_mask.is_none(), Unsupported, "block_mask is declined: {remedy}");
        ensure!(
            self.amax_s.and(self.sink_token).is_none(),
            Unsupported,
            "amax_s is declined with sink_token: leave one out"
        );
        let output_factors: Vec<_> = [self.descale_v, self.descale_s, self.scale_s].into_iter().flatten().collect();
        let rescales = !output_factors.is_empty() || self.scale_o.or(self.amax_o).is_some();

        let mut o = sequence(node, self.o);
        let [stats, max, mut sum_exp] = [self.stats, self.max, self.sum_exp].map(|id| id.map(|id| sequence(node, id)));
        let is_dense = |sequence: &Sequence| sequence.placement == Placement::Dense;
        let fits = (!rescales || is_dense(&o)) && (self.amax_s.is_none() || sum_exp.as_ref().is_none_or(is_dense));
        ensure!(fits, Unsupported, "FP8 scaling of a ragged output is declined: make the output dense");
        if rescales {
            o = Sequence::dense(&node.temporary("unscaled", &o.view.dims));
        }
        if self.amax_s.is_some() && sum_exp.is_none() {
            sum_exp = Some(Sequence::dense(&node.temporary("sum_exp", &[&o.view.dims[..3], &[1]].concat())));
        }

        let batch = self.batch(|id| node.graph[id].dims.clone());
        let pass = AttentionPass::Forward { o: o.clone(), stats, max, sum_exp: sum_exp.clone() };
        let input_factors: Vec<_> = self.descale_q.into_iter().chain(self.descale_k).collect();
        let mut attention = self.scores().attention(node, batch, &input_factors, pass);
        attention.sink = self.sink_token.map(|sink| along(node.view(sink), 1));
        for (cache, table) in [(&mut attention.k, self.page_table_k), (&mut attention.v, self.page_table_v)] {
            if let Some(table) = table {
                let table = node.view(table);
                cache.placement = Placement::Paged(table.permuted(&[0, page_axis(&table.dims)]));
            }
        }
        match self.seq_len_q {
            _ if node.graph[self.q].dims[0] == batch.sequences => push(node, attention),
            Some(_) => packing::push_uneven(node, attention),
            None => packing::push_even(node, attention, batch.sequences as usize),
        }

        if rescales {
            self.rescale(node, &o, &output_factors);
        }
        if let Some(sum_exp) = sum_exp.filter(|_| self.amax_s.is_some()) {
            // The greatest score of a row has `exp(0)` for its numerator.
            let space = Space::reducing(&sum_exp.view.dims, 0..4);
            let sum = space.load(&sum_exp.view);
            node.store(&space, self.amax_s, sum.eq(0.0).select(0.0, 1.0 / sum).reduce(Reduction::Max));
            node.program.push_loop(space);
        }
        if let (Some(dump), Some(seed), Some(offset)) = (self.rng_dump, self.seed, self.offset) {
            let dims = sizes(&node.graph[dump].dims);
            let space = Space::new(&dims);
            let draw = ScoreDraws::formula(&space, node.load(&space, seed), node.load(&space, offset), dims[3]);
            node.store(&space, dump, draw.ge(f64::from(self.dropout_probability.unwrap_or(0.0))));
            node.program.push_loop(space);
        }
        Ok(())
    }

    fn declined(&self) -> &'static [&'static str] {
        &["`block_mask`", "`amax_s` with `sink_token`", "FP8 scaling of a ragged output"]
    }

    fn sample(draw: &mut Sampler) {
        let (q, dims) = Scores::sample_queries(draw);
        let mut op = Self::from_scores(&Scores::sample(draw, q, &dims));
        op.generate_stats = draw.maybe(|draw| draw.chance(0.8));
        op.implementation = draw.pick(AttentionImplementation::ALL);
        op.mma_core_mode = draw.maybe(|_| DataType::Half);
        op.rng_dump = op.seed.and(draw.maybe(|_| TensorId::NEW));
        match draw.between(0..=9) {
            0 => (op.max, op.sum_exp) = (Some(TensorId::NEW), Some(TensorId::NEW)),
            1 => op.sink_token = Some(draw.typed(&[1, dims[1], 1, 1], DataType::Float)),
            2 => {
                [op.descale_q, op.descale_k] = [(); 2].map(|()| Some(draw.scalar(0.25)));
                [op.descale_v, op.descale_s, op.scale_s, op.scale_o] =
                    [(); 4].map(|()| Some(draw.typed(&[1], DataType::Float)));
                (op.amax_s, op.amax_o) = (Some(TensorId::NEW), Some(TensorId::NEW));
                [op.k, op.v].into_iter().for_each(|id| draw.retype(id, DataType::Fp8E4M3));
            }
            3..=5 if op.seq_len_q.is_some() => op.sample_pages(draw, dims[0]),
            6..=8 if op.seq_len_q.is_some() && !draw.graph[q].is_virtual => {
                op.o = draw.result(&[dims[0], dims[1], dims[2], draw.graph[op.v].dims[3]]);
                Scores::sample_ragged(draw, &[op.q, op.k, op.v, op.o]);
            }
            _ => {}
        }
        let may_pack = [op.seq_len_q, op.attn_mask, op.dropout_mask, op.seed].iter().all(Option::is_none);
        if dims[0] == 1 && may_pack && draw.chance(0.6) {
            let sequences = draw.between(2..=4);
            let is_even = dims[2] % sequences == 0 && draw.chance(0.5);
            op.seq_len_q = (!is_even).then(|| Batch::sample_lengths(draw, sequences));
            op.seq_len_kv = Some(Batch::sample_lengths(draw, sequences));
            op.sample_pages(draw, sequences);
        }
        draw.add(op);
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let per_query: Vec<_> =
            [self.q, self.o].into_iter().chain(self.stats).chain(self.max).chain(self.sum_exp).collect();
        let mut domains =
            self.scores().domains(graph, self.batch(|id| graph[id].dims.clone()), &per_query, &[self.k, self.v]);
        domains.extend(positive(self.fp8_factors()));
        for (cache, table) in self.caches() {
            domains.extend(table.map(|table| (table, Domain::Exactly((0..graph[cache].dims[0]).rev().collect()))));
        }
        domains
    }

    fn ragged_ports(&self) -> Vec<TensorId> {
        [self.q, self.k, self.v, self.o].into_iter().chain(self.stats).chain(self.max).chain(self.sum_exp).collect()
    }
}

impl Sdpa {
    fn caches(&self) -> [(TensorId, Option<TensorId>); 2] {
        [(self.k, self.page_table_k), (self.v, self.page_table_v)]
    }

    fn fp8_factors(&self) -> [Option<TensorId>; 6] {
        [self.descale_q, self.descale_k, self.descale_v, self.descale_s, self.scale_s, self.scale_o]
    }

    fn batch(&self, dims: impl Fn(TensorId) -> Vec<i64>) -> Batch {
        let Some(table) = self.page_table_k.or(self.page_table_v).map(&dims) else {
            return Batch::dense(&dims(self.q), &dims(self.k));
        };
        let keys = match self.caches().into_iter().find(|(_, table)| table.is_none()) {
            Some((unpaged, _)) => dims(unpaged)[2],
            None => self.max_seq_len_kv.map_or(table[page_axis(&table)].saturating_mul(dims(self.k)[2]), i64::from),
        };
        Batch { sequences: table[0], keys, is_paged: true }
    }

    /// Checks queries that do not have a batch for each row of the page table.
    fn check_packed(&self, node: &Shapes, sequences: i64) -> Result<()> {
        let [entries, _, queries, _] = node.exactly(self.q)?;
        let rule =
            format_args!("has a batch of {entries}, but needs the page table's {sequences}, or 1 if it is packed");
        node.require(self.q, entries == 1, rule)?;
        let rule = format_args!("has {queries} rows, which {sequences} sequences cannot share evenly: give seq_len_q");
        node.require(self.q, self.seq_len_q.is_some() || queries % sequences == 0, rule)?;
        for id in [self.q, self.o].into_iter().chain(self.stats).chain(self.max).chain(self.sum_exp) {
            node.require(id, node.tensor(id).ragged_offset.is_none(), "cannot be both packed and ragged")?;
        }
        let doubt = "could count its rows along the packed queries or within each sequence: give q a batch for each";
        let per_score = [self.attn_mask, self.dropout_mask, self.rng_dump];
        per_score.into_iter().flatten().try_for_each(|id| node.require(id, false, doubt))
    }

    /// Replaces the keys and values with pages for this many sequences.
    fn sample_pages(&mut self, draw: &mut Sampler, sequences: i64) {
        let (keys, page) = (draw.graph[self.k].dims[2], draw.pick(&[1, 4, 16]));
        let pages = (keys + page - 1) / page;
        for (cache, table) in [(&mut self.k, &mut self.page_table_k), (&mut self.v, &mut self.page_table_v)] {
            let dense = draw.graph[*cache].dims.clone();
            *cache = draw.input(&[sequences * pages + 1, dense[1], page, dense[3]]);
            let dims = draw.pick(&[vec![sequences, 1, pages, 1], vec![sequences, pages]]);
            *table = Some(draw.typed(&dims, DataType::Int32));
        }
        self.max_seq_len_kv = Some(keys as i32);
    }

    fn rescale(&self, node: &mut Lowering, unscaled: &Sequence, factors: &[TensorId]) {
        let space = Space::reducing(&unscaled.view.dims, if self.amax_o.is_some() { 0..4 } else { 0..0 });
        let times = |value, id: &TensorId| value * node.load(&space, *id);
        let result = factors.iter().fold(space.load(&unscaled.view), times);
        node.store(&space, self.o, self.scale_o.iter().fold(result, times));
        node.store(&space, self.amax_o, result.abs().reduce(Reduction::Max));
        node.program.push_loop(space);
    }
}

/// The axis of a page table, `[B, M]` or `[B, 1, M, 1]`, along which a sequence's pages are listed.
fn page_axis<T>(dims: &[T]) -> usize {
    if dims.len() == 2 { 1 } else { 2 }
}
