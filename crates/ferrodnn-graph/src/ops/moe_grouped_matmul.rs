use ferrodnn_ir::{Form, Routing};

use super::Operation;
use super::shared::segment_starts;
use crate::lower::{Lowering, along};
use crate::schema::{Json, Mode};
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

mode! {
    /// Which token row `r` of a group reads, and which row of the output it writes.
    pub enum MoeGroupedMatmulMode, default None {
        /// Token `r` gives row `r`.
        None = (NONE = 0, HIPDNN_MOE_GROUPED_MATMUL_MODE_NONE = 0),
        /// Token `token_index[r]` gives row `r`.
        Gather = (GATHER = 1, HIPDNN_MOE_GROUPED_MATMUL_MODE_GATHER = 1),
        /// Token `r` gives row `token_index[r] · top_k + token_ks[r]`, which no other token may give.
        Scatter = (SCATTER = 2, HIPDNN_MOE_GROUPED_MATMUL_MODE_SCATTER = 2),
    }
    stored as {
        c_type: hipdnnMoeGroupedMatmulMode_t,
        tag: HIPDNN_TYPE_MOE_GROUPED_MATMUL_MODE = 31,
        unset: None,
        json_upper_case: false,
    }
}

operation! {
    /// The product of a mixture of experts: group `g` of the rows is multiplied by the weights of expert `g mod E`.
    ///
    /// A row whose index is out of range is skipped, and rows that nothing reaches are 0.
    pub fn moe_grouped_matmul(token: TensorId, weight: TensorId, first_token_offset: TensorId) -> MoeGroupedMatmul {
        /// `[1, T, K]`.
        Input token: TensorId = (0, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC = 3700),
        /// `[E, K, N]`.
        Input weight: TensorId = (1, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC = 3701),
        /// `int32 [G, 1, 1]` with `G` a multiple of `E`: the first row of each group, never decreasing.
        Input first_token_offset: TensorId =
            (2, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC = 3702),
        /// `int32 [1, R, 1]`, to gather or scatter.
        Input token_index: Option<TensorId> = (3, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC = 3703),
        /// `int32 [1, R, 1]`, to scatter.
        Input token_ks: Option<TensorId> = (4, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_KS_DESC = 3704),
        /// `[1, T, N]`, or `[1, R, N]` when gathering; row-major.
        Output output: TensorId = (5, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC = 3705),
        /// How rows are routed.
        Attribute mode: MoeGroupedMatmulMode = (6, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE = 3706),
        /// From 1 to `E` when scattering, and otherwise 0.
        Attribute top_k: i32 = (7, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOP_K = 3707),
    }

    stored as {
        table: MoeGroupedMatmulAttributes = 22,
        descriptor: HIPDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR = 37,
        operation_type: HIPDNN_OPERATION_TYPE_MOE_GROUPED_MATMUL_EXT = 22,
        compute_type: HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC = 3708,
        json: Json::NESTED,
    }
}

impl Operation for MoeGroupedMatmul {
    fn check(&self, graph: &Graph) -> Result<()> {
        let (mode, scatters) = (self.mode, self.mode == MoeGroupedMatmulMode::Scatter);
        let is_routed = mode != MoeGroupedMatmulMode::None;
        ensure!(
            self.token_index.is_some() == is_routed,
            "token_index goes with Gather and Scatter, and the mode is {mode:?}"
        );
        ensure!(self.token_ks.is_some() == scatters, "token_ks goes with Scatter, and the mode is {mode:?}");
        for indices in [self.first_token_offset].into_iter().chain(self.token_index).chain(self.token_ks) {
            ensure!(
                graph[indices].data_type == Some(DataType::Int32),
                "{} must have type int32",
                graph[indices].label()
            );
        }
        let range = if scatters { 1..=graph[self.weight].dims[0] } else { 0..=0 };
        ensure!(range.contains(&self.top_k.into()), "top_k is {}, but must be in {range:?} for {mode:?}", self.top_k);
        Ok(())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let ([_, tokens, _], [experts, depth, width]) = (node.exactly(self.token)?, node.exactly(self.weight)?);
        node.expect(self.token, &[1, tokens, depth])?;
        let [groups, ..] = node.exactly::<3>(self.first_token_offset)?;
        node.expect(self.first_token_offset, &[groups, 1, 1])?;
        let rule = format_args!("has {groups} groups, but needs a multiple of the {experts} experts");
        node.require(self.first_token_offset, groups % experts == 0, rule)?;
        let [_, routes, _] = node.exactly(self.token_index.unwrap_or(self.token))?;
        node.expect(self.token_index, &[1, routes, 1])?;
        node.expect(self.token_ks, &[1, routes, 1])?;
        let rows = if self.mode == MoeGroupedMatmulMode::Gather { routes } else { tokens };
        node.output(self.output, &[1, rows, width], Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring([Some(self.first_token_offset), self.token_index, self.token_ks])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [index, rank] = [self.token_index, self.token_ks].map(|id| id.map(|id| along(node.view(id), 1)));
        let routing = Routing {
            starts: along(node.view(self.first_token_offset), 0),
            source: index.clone().filter(|_| rank.is_none()),
            destination: index.zip(rank),
            top_k: self.top_k as usize,
        };
        let [token, output] = [self.token, self.output].map(|id| node.view(id).permuted(&[1, 2]));
        let weight = node.view(self.weight);
        node.program.push_contraction(Form::Routed(Box::new(routing)), &token, &weight, &output);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (tokens, experts, depth, width) = (draw.size(), draw.between(1..=4), draw.size(), draw.size());
        let (mode, groups) = (draw.pick(MoeGroupedMatmulMode::ALL), experts * draw.between(1..=2));
        let offsets = draw.typed(&[groups, 1, 1], DataType::Int32);
        let op = moe_grouped_matmul(draw.input(&[1, tokens, depth]), draw.input(&[experts, depth, width]), offsets)
            .mode(mode);
        let routes = [1, if mode == MoeGroupedMatmulMode::Gather { draw.size() } else { tokens }, 1];
        let [index, rank] = [(); 2].map(|()| draw.typed(&routes, DataType::Int32));
        let op = match mode {
            MoeGroupedMatmulMode::None => op,
            MoeGroupedMatmulMode::Gather => op.token_index(index),
            MoeGroupedMatmulMode::Scatter => {
                op.token_index(index).token_ks(rank).top_k(draw.between(1..=experts) as i32)
            }
        };
        draw.add(op);
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let (tokens, rows, top_k) =
            (graph[self.token].dims[1], graph[self.output].dims[1], i64::from(self.top_k.max(1)));
        let routes = self.token_index.map_or(0, |index| graph[index].dims[1]);
        let backwards =
            |part: &dyn Fn(i64) -> i64| Domain::Exactly((0..routes).rev().map(|row| part(row % tokens)).collect());
        let mut domains = vec![
            (self.weight, Domain::factor_of_sum(graph[self.weight].dims[1])),
            (self.first_token_offset, segment_starts(graph[self.first_token_offset].dims[0], rows)),
        ];
        domains.extend(self.token_index.map(|index| (index, backwards(&|row| row / top_k))));
        domains.extend(self.token_ks.map(|rank| (rank, backwards(&|row| row % top_k))));
        domains
    }
}
