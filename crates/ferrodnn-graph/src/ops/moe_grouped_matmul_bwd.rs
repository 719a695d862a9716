use ferrodnn_ir::Form;

use super::Operation;
use super::shared::segment_starts;
use crate::lower::{Lowering, along};
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// The gradient of a mixture of experts' weights: `dweight[e] = Σ token[r]ᵀ · doutput[r]` over the rows of expert `e`.
    pub fn moe_grouped_matmul_bwd(
        doutput: TensorId, token: TensorId, first_token_offset: TensorId
    ) -> MoeGroupedMatmulBwd {
        /// The gradient of the result, `[1, T, N]`.
        Input doutput: TensorId = (0, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_DOUTPUT_DESC = 3800),
        /// `[1, T, K]`.
        Input token: TensorId = (1, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_TOKEN_DESC = 3801),
        /// `int32 [E, 1, 1]`: the first row of each expert, never decreasing.
        Input first_token_offset: TensorId =
            (2, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_FIRST_TOKEN_OFFSET_DESC = 3802),
        /// `[E, K, N]`, with `K` innermost.
        Output dweight: TensorId = (3, HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_DWEIGHT_DESC = 3803),
    }

    stored as {
        table: MoeGroupedMatmulBwdAttributes = 23,
        descriptor: HIPDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_BWD_DESCRIPTOR = 38,
        operation_type: HIPDNN_OPERATION_TYPE_MOE_GROUPED_MATMUL_BWD_EXT = 23,
        compute_type: HIPDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_BWD_MATH_PREC = 3804,
        json: Json::NESTED,
    }
}

impl Operation for MoeGroupedMatmulBwd {
    fn check(&self, graph: &Graph) -> Result<()> {
        ensure!(
            graph[self.first_token_offset].data_type == Some(DataType::Int32),
            "first_token_offset must have type int32"
        );
        Ok(())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let ([_, tokens, depth], [.., width]) = (node.exactly(self.token)?, node.exactly::<3>(self.doutput)?);
        let [experts, ..] = node.exactly::<3>(self.first_token_offset)?;
        node.expect(self.token, &[1, tokens, depth])?;
        node.expect(self.doutput, &[1, tokens, width])?;
        node.expect(self.first_token_offset, &[experts, 1, 1])?;
        node.output(self.dweight, &[experts, depth, width], Strides::Order(vec![0, 2, 1]))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true).ignoring([Some(self.first_token_offset)])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [token, doutput] = [self.token, self.doutput].map(|id| node.view(id).permuted(&[1, 2]));
        let (starts, dweight) = (along(node.view(self.first_token_offset), 0), node.view(self.dweight));
        node.program.push_contraction(Form::Segmented(starts), &token, &doutput, &dweight);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (tokens, experts, depth, width) = (draw.size(), draw.between(1..=4), draw.size(), draw.size());
        let (doutput, token) = (draw.input(&[1, tokens, width]), draw.input(&[1, tokens, depth]));
        let offsets = draw.typed(&[experts, 1, 1], DataType::Int32);
        draw.add(moe_grouped_matmul_bwd(doutput, token, offsets));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let (experts, tokens) = (graph[self.first_token_offset].dims[0], graph[self.token].dims[1]);
        vec![(self.first_token_offset, segment_starts(experts, tokens)), (self.doutput, Domain::factor_of_sum(tokens))]
    }
}
