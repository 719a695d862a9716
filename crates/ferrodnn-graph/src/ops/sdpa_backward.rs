use ferrodnn_ir::{AttentionPass, Dropout, Number, Space};

use super::shared::attention::{Scores, has_scores, push, sequence};
use super::shared::lengths::Batch;
use super::shared::positive;
use super::{DiagonalAlignment, Operation};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// The gradients of scaled dot-product attention, from its saved result and statistics.
    ///
    /// The options mean what they do in `sdpa`, and must repeat those of the forward pass. A sink token needs no port,
    /// since it is part of the statistics.
    pub fn sdpa_backward(
        q: TensorId, k: TensorId, v: TensorId, o: TensorId, d_o: TensorId, stats: TensorId
    ) -> SdpaBackward {
        /// The queries, `[B, H, Sq, D]`.
        Input q: TensorId = (0, HIPDNN_ATTR_OPERATION_SDPA_BWD_Q_EXT = 3100),
        /// The keys, `[B, Hk, Skv, D]`.
        Input k: TensorId = (1, HIPDNN_ATTR_OPERATION_SDPA_BWD_K_EXT = 3101),
        /// The values, `[B, Hv, Skv, Dv]`.
        Input v: TensorId = (2, HIPDNN_ATTR_OPERATION_SDPA_BWD_V_EXT = 3102),
        /// The forward result, `[B, H, Sq, Dv]`.
        Input o: TensorId = (3, HIPDNN_ATTR_OPERATION_SDPA_BWD_O_EXT = 3103),
        /// The gradient of the result.
        Input d_o: TensorId = (4, HIPDNN_ATTR_OPERATION_SDPA_BWD_DO_EXT = 3104).stored_as("do_tensor_uid"),
        /// The forward statistics, `[B, H, Sq, 1]`.
        Input stats: TensorId = (5, HIPDNN_ATTR_OPERATION_SDPA_BWD_STATS_EXT = 3105),
        /// The gradient of the queries, laid out like them.
        Output dq: TensorId = (6, HIPDNN_ATTR_OPERATION_SDPA_BWD_DQ_EXT = 3106),
        /// The gradient of the keys, summed over the heads that share them and laid out like them.
        Output dk: TensorId = (7, HIPDNN_ATTR_OPERATION_SDPA_BWD_DK_EXT = 3107),
        /// The gradient of the values, summed over the heads that share them and laid out like them.
        Output dv: TensorId = (8, HIPDNN_ATTR_OPERATION_SDPA_BWD_DV_EXT = 3108),
        /// A scalar, in place of `attn_scale_value`.
        Input scale: Option<TensorId> = (9, HIPDNN_ATTR_OPERATION_SDPA_BWD_SCALE_EXT = 3109),
        /// Added to the scores.
        Input attn_mask: Option<TensorId> = (10, HIPDNN_ATTR_OPERATION_SDPA_BWD_ATTN_MASK_EXT = 3110),
        /// How many queries of each batch count, as lengths or as running totals.
        Input seq_len_q: Option<TensorId> = (11, HIPDNN_ATTR_OPERATION_SDPA_BWD_SEQ_LEN_Q_EXT = 3111),
        /// The same for the keys.
        Input seq_len_kv: Option<TensorId> = (12, HIPDNN_ATTR_OPERATION_SDPA_BWD_SEQ_LEN_KV_EXT = 3112),
        /// With `offset`, the random stream of dropout.
        Input seed: Option<TensorId> = (13, HIPDNN_ATTR_OPERATION_SDPA_BWD_SEED_EXT = 3113),
        /// An integer that goes with `seed`.
        Input offset: Option<TensorId> = (14, HIPDNN_ATTR_OPERATION_SDPA_BWD_OFFSET_EXT = 3114),
        /// Multiplies the probabilities, in place of a random stream.
        Input dropout_mask: Option<TensorId> = (15, HIPDNN_ATTR_OPERATION_SDPA_BWD_DROPOUT_MASK_EXT = 3115),
        /// A scalar that multiplies `dropout_mask`.
        Input dropout_scale: Option<TensorId> = (16, HIPDNN_ATTR_OPERATION_SDPA_BWD_DROPOUT_SCALE_EXT = 3116),
        /// The reciprocal of `dropout_scale`, which stands in for it if that is absent.
        Input dropout_scale_inv: Option<TensorId> = (17, HIPDNN_ATTR_OPERATION_SDPA_BWD_DROPOUT_SCALE_INV_EXT = 3117),
        /// The gradient of `attn_mask`, summed over the axes along which that broadcasts.
        Output dbias: Option<TensorId> = (18, HIPDNN_ATTR_OPERATION_SDPA_BWD_DBIAS_EXT = 3118),
        /// Adds ALiBi's slopes to the scores.
        Attribute alibi_mask: bool = (19, HIPDNN_ATTR_SDPA_BWD_ALIBI_MASK_EXT = 3119),
        /// Demands the lengths.
        Attribute padding_mask: bool = (20, HIPDNN_ATTR_SDPA_BWD_PADDING_MASK_EXT = 3120),
        /// No key after the diagonal from the top left.
        Attribute causal_mask: bool = (21, HIPDNN_ATTR_SDPA_BWD_CAUSAL_MASK_EXT = 3121),
        /// No key after the diagonal to the bottom right.
        Attribute causal_mask_bottom_right: bool = (22, HIPDNN_ATTR_SDPA_BWD_CAUSAL_MASK_BOTTOM_RIGHT_EXT = 3122),
        /// The chance that a probability is dropped.
        Attribute dropout_probability: Option<f32> = (23, HIPDNN_ATTR_SDPA_BWD_DROPOUT_PROBABILITY_EXT = 3123),
        /// The factor of the dot products.
        Attribute attn_scale_value: Option<f32> = (24, HIPDNN_ATTR_SDPA_BWD_ATTN_SCALE_VALUE_EXT = 3124),
        /// How many keys before the diagonal a query sees.
        Attribute left_bound: Option<i64> = (25, HIPDNN_ATTR_SDPA_BWD_LEFT_BOUND_EXT = 3125),
        /// How many keys after the diagonal a query sees.
        Attribute right_bound: Option<i64> = (26, HIPDNN_ATTR_SDPA_BWD_RIGHT_BOUND_EXT = 3126),
        /// The diagonal that the bounds count from.
        Attribute diagonal_alignment: DiagonalAlignment = (27, HIPDNN_ATTR_SDPA_BWD_DIAGONAL_ALIGNMENT_EXT = 3127),
    }

    stored as {
        table: SdpaBackwardAttributes = 15,
        descriptor: HIPDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR_EXT = 30,
        operation_type: HIPDNN_OPERATION_TYPE_SDPA_BACKWARD_EXT = 14,
        compute_type: HIPDNN_ATTR_SDPA_BWD_COMP_TYPE_EXT = 3128,
        json: Json::NESTED.attributes_in("parameters").with_nulls(),
    }
}

has_scores!(SdpaBackward);

impl Operation for SdpaBackward {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (q, k @ [.., keys, _]) = (node.exactly::<4>(self.q)?, node.exactly::<4>(self.k)?);
        let dims @ [batch, heads, queries, _] =
            self.scores().infer(node, Batch::dense(&q, &k), &self.ragged_ports())?;
        for cache in [self.k, self.v] {
            node.expect(cache, &[batch, node.dims(cache)[1], keys, node.dims(cache)[3]])?;
        }
        node.expect(self.o, &dims)?;
        node.expect(self.d_o, &dims)?;
        node.expect(self.stats, &[batch, heads, queries, 1])?;
        node.expect_scalar(self.dropout_scale_inv)?;
        ensure!(
            self.dropout_scale_inv.is_none() || self.dropout_mask.is_some(),
            NotSet,
            "dropout_scale_inv needs dropout_mask"
        );
        for (gradient, of) in [(self.dq, self.q), (self.dk, self.k), (self.dv, self.v)] {
            node.output(gradient, &node.dims(of), Strides::Like(of))?;
        }
        match (self.dbias, self.attn_mask) {
            (Some(_), None) => Err(crate::error!(NotSet, "dbias needs attn_mask")),
            (dbias, mask) => mask.map_or(Ok(()), |mask| node.output(dbias, &node.dims(mask), Strides::Like(mask))),
        }
    }

    fn promotion(&self) -> Promotion {
        Promotion::default().ignoring(self.scores().selectors())
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [o, d_o, stats, dq, dk, dv] =
            [self.o, self.d_o, self.stats, self.dq, self.dk, self.dv].map(|id| sequence(node, id));
        let keys = dk.view.dims[2];
        let d_mask = self.dbias.map(|dbias| node.view(dbias).broadcast(&[&o.view.dims[..3], &[keys]].concat()));
        let pass = AttentionPass::Backward { o, d_o, stats, dq, dk, dv, d_mask };
        let mut attention = self.scores().attention(node, self.batch(node.graph), &[], pass);
        if let (Some(Dropout::Given { scale, .. }), None, Some(inverse)) =
            (&mut attention.dropout, self.dropout_scale, self.dropout_scale_inv)
        {
            let (space, reciprocal) = (Space::new(&[1]), node.temporary("dropout_scale", &[1]));
            space.store(&reciprocal, 1.0 / node.load(&space, inverse));
            node.program.push_loop(space);
            *scale = Number::Stored(reciprocal);
        }
        push(node, attention);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (q, dims) = Scores::sample_queries(draw);
        // With made-up statistics, only small scores keep the probabilities near 1.
        let q = if draw.graph[q].is_virtual { draw.input(&dims) } else { q };
        let op = Self::from_scores(&Scores::sample(draw, q, &dims));
        let result = [dims[0], dims[1], dims[2], draw.graph[op.v].dims[3]];
        let mut op = op.o(draw.input(&result)).d_o(draw.input(&result));
        op.stats = draw.typed(&[dims[0], dims[1], dims[2], 1], DataType::Float);
        op.dbias = op.attn_mask.and(draw.maybe(|_| TensorId::NEW));
        if op.dropout_scale.is_some() && draw.chance(0.5) {
            op.dropout_scale_inv = op.dropout_scale.take();
        }
        if op.seq_len_q.is_some() && draw.chance(0.3) {
            [op.dq, op.dk, op.dv] = [op.q, op.k, op.v].map(|of| draw.result(&draw.graph[of].dims.clone()));
            Scores::sample_ragged(draw, &op.ragged_ports());
        }
        draw.add(op);
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let (per_query, keys) = ([self.q, self.o, self.d_o, self.stats, self.dq], graph[self.k].dims[2]);
        let mut domains =
            self.scores().domains(graph, self.batch(graph), &per_query, &[self.k, self.v, self.dk, self.dv]);
        let typical = (keys as f64).ln() + 1.0;
        domains.push((self.stats, Domain::Between(typical, typical + 1.0)));
        domains.extend(positive([self.dropout_scale_inv]));
        domains
    }

    fn ragged_ports(&self) -> Vec<TensorId> {
        vec![self.q, self.k, self.v, self.o, self.d_o, self.stats, self.dq, self.dk, self.dv]
    }
}

impl SdpaBackward {
    fn batch(&self, graph: &Graph) -> Batch {
        Batch::dense(&graph[self.q].dims, &graph[self.k].dims)
    }
}
