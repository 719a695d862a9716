use ferrodnn_ir::Direction;

use super::{Convolution, Operation};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// The gradient of a convolution with respect to its filter, summed over the batch.
    pub fn conv_wgrad(dy: TensorId, x: TensorId; convolution: Convolution) -> ConvWgrad {
        /// The image, `[N, C, I..]`.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X = 1600),
        /// The gradient of the result, `[N, K, O..]`.
        Input dy: TensorId = (1, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY = 1601),
        /// `[K, C/G, R..]`, laid out like `x`. Its dims must be given, since strides and groups make them ambiguous.
        Output dw: TensorId = (2, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW = 1602),
    }

    stored as {
        table: ConvolutionWrwAttributes = 7,
        descriptor: HIPDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 16,
        operation_type: HIPDNN_OPERATION_TYPE_CONVOLUTION_BACKWARD_WEIGHTS_EXT = 3,
        compute_type: HIPDNN_ATTR_CONVOLUTION_COMP_TYPE = 1500,
        json: Json::NESTED.attributes_in("parameters"),
    }
}

impl Operation for ConvWgrad {
    fn prepare(&mut self, graph: &mut Graph) {
        self.convolution.fill_defaults(graph, [self.x, self.dy, self.dw]);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.given(self.dw)?;
        node.expect(self.dy, &self.convolution.output_dims(node, self.x, self.dw)?)?;
        node.output(self.dw, &dims, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.convolution.lower(node, Direction::Wgrad, [self.x, self.dy, self.dw]);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(3..=5);
        let (convolution, [_, w, y]) = Convolution::sample(draw, Direction::Wgrad, &dims);
        let (dy, dw) = (draw.input(&y), draw.result(&w));
        draw.add(conv_wgrad(dy, x, convolution).dw(dw));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let dims = &graph[self.dy].dims;
        vec![(self.dy, Domain::factor_of_sum(dims.iter().product::<i64>() / dims[1]))]
    }
}
