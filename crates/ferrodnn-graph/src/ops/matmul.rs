use super::Operation;
use super::shared::indexing::surrounded;
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Batched matrix product. Strides express a transposition.
    ///
    /// On each batch axis one size divides the other, and the smaller operand repeats each of its matrices
    /// consecutively. Batch axes that an operand lacks in front have size 1, though hipDNN itself needs equal ranks.
    pub fn matmul(a: TensorId, b: TensorId) -> Matmul {
        /// `[B.., M, K]`.
        Input a: TensorId = (0, HIPDNN_ATTR_OPERATION_MATMUL_ADESC = 2500),
        /// `[B.., K, N]`.
        Input b: TensorId = (1, HIPDNN_ATTR_OPERATION_MATMUL_BDESC = 2501),
        /// `[B.., M, N]`, row-major.
        Output c: TensorId = (2, HIPDNN_ATTR_OPERATION_MATMUL_CDESC = 2502),
    }

    stored as {
        table: MatmulAttributes = 9,
        descriptor: HIPDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR = 22,
        operation_type: HIPDNN_OPERATION_TYPE_MATMUL_EXT = 9,
        compute_type: HIPDNN_ATTR_MATMUL_COMP_TYPE = 2503,
        json: Json::NESTED,
    }
}

impl Operation for Matmul {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let (own_a, own_b) = (node.at_least(self.a, 2)?, node.at_least(self.b, 2)?);
        let rank = own_a.len().max(own_b.len());
        let ([a, b], rows) = ([&own_a, &own_b].map(|dims| [&vec![1; rank - dims.len()], &dims[..]].concat()), rank - 2);
        let require = |holds, rule: &str| {
            node.require(self.b, holds, format_args!("has dims {own_b:?} and a has {own_a:?}, but {rule}"))
        };
        require(a[rows + 1] == b[rows], "b needs a row for each column of a")?;
        let batches = a[..rows].iter().zip(&b);
        require(
            batches.clone().all(|(a, b)| a.max(b) % a.min(b) == 0),
            "on each batch axis one size must divide the other",
        )?;
        let dims: Vec<_> = batches.map(|(&a, &b)| a.max(b)).chain([a[rows], b[rows + 1]]).collect();
        node.output(self.c, &dims, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [a, b, c] = [self.a, self.b, self.c].map(|id| node.view(id));
        let [a, b] = [a, b].map(|operand| surrounded(&operand, c.dims.len() - operand.dims.len(), 0));
        node.program.push_matmul(&a, &b, &c);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (a, dims) = draw.subject(2..=4);
        let batch = |&size| if draw.chance(0.2) { 2 * size } else { draw.divisor_of(size) };
        let mut b: Vec<_> = dims[..dims.len() - 2].iter().map(batch).collect();
        let depth = dims[dims.len() - 1];
        b.extend([depth, draw.size().min((40_000 * depth / dims.iter().product::<i64>()).max(1))]);
        let b = draw.input(&b);
        draw.add(matmul(a, b));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let dims = &graph[self.b].dims;
        vec![(self.b, Domain::factor_of_sum(dims[dims.len() - 2]))]
    }
}
