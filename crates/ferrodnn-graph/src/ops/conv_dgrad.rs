use ferrodnn_ir::Direction;

use super::{Convolution, Operation};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId, ensure, limits};

operation! {
    /// The gradient of a convolution with respect to its image, which is also a transposed convolution.
    ///
    /// Elements of `dx` that no tap reaches are 0.
    pub fn conv_dgrad(dy: TensorId, w: TensorId; convolution: Convolution) -> ConvDgrad {
        /// The gradient of the result, `[N, K, O..]`.
        Input dy: TensorId = (0, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY = 1700),
        /// The filter, `[K, C/G, R..]`.
        Input w: TensorId = (1, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W = 1701),
        /// `[N, C, I..]`, laid out like `dy`. Its dims must be given, since strides and groups make them ambiguous.
        Output dx: TensorId = (2, HIPDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX = 1702),
    }

    stored as {
        table: ConvolutionBwdAttributes = 6,
        descriptor: HIPDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 19,
        operation_type: HIPDNN_OPERATION_TYPE_CONVOLUTION_BACKWARD_DATA_EXT = 2,
        compute_type: HIPDNN_ATTR_CONVOLUTION_COMP_TYPE = 1500,
        json: Json::NESTED.attributes_in("parameters"),
    }
}

impl Operation for ConvDgrad {
    fn prepare(&mut self, graph: &mut Graph) {
        self.convolution.fill_defaults(graph, [self.dy, self.w, self.dx]);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = node.given(self.dx)?;
        node.expect(self.dy, &self.convolution.output_dims(node, self.dx, self.w)?)?;
        let phases: i64 =
            self.convolution.stride.iter().zip(&dims[2..]).map(|(stride, size)| stride.min(size)).product();
        ensure!(phases <= limits::PHASES, "its strides cut dx into {phases} phases; the limit is {}", limits::PHASES);
        node.output(self.dx, &dims, Strides::Like(self.dy))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.convolution.lower(node, Direction::Dgrad, [self.dy, self.w, self.dx]);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (dy, dims) = draw.subject(3..=5);
        let (convolution, [x, w, _]) = Convolution::sample(draw, Direction::Dgrad, &dims);
        let (w, dx) = (draw.input(&w), draw.result(&x));
        draw.add(conv_dgrad(dy, w, convolution).dx(dx));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        vec![(self.w, Domain::factor_of_sum(graph[self.w].dims.iter().product::<i64>() / graph[self.dx].dims[1]))]
    }
}
