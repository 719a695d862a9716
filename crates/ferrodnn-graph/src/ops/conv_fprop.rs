use ferrodnn_ir::Direction;

use super::{Convolution, Operation};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{Domain, Graph, Result, Sampler, TensorId};

operation! {
    /// Convolution over one to three spatial axes: `y[n,k,o] = Σ x[n, g·C/G + c, o·stride + r·dilation − pre_padding] ·
    /// w[k,c,r]` over `c` and `r`, where `g` is the group of `k`.
    ///
    /// The number of groups `G` is `x`'s channels over `w`'s.
    pub fn conv_fprop(x: TensorId, w: TensorId; convolution: Convolution) -> ConvFprop {
        /// The image, `[N, C, I..]`.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 1401),
        /// The filter, `[K, C/G, R..]`.
        Input w: TensorId = (1, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 1400),
        /// `[N, K, O..]`, laid out like `x`.
        Output y: TensorId = (2, HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 1402),
    }

    stored as {
        table: ConvolutionFwdAttributes = 5,
        descriptor: HIPDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 15,
        operation_type: HIPDNN_OPERATION_TYPE_CONVOLUTION_FORWARD_EXT = 1,
        compute_type: HIPDNN_ATTR_CONVOLUTION_COMP_TYPE = 1500,
        json: Json::NESTED.attributes_in("parameters"),
    }
}

impl Operation for ConvFprop {
    fn prepare(&mut self, graph: &mut Graph) {
        self.convolution.fill_defaults(graph, [self.x, self.w, self.y]);
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let dims = self.convolution.output_dims(node, self.x, self.w)?;
        node.output(self.y, &dims, Strides::Like(self.x))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.convolution.lower(node, Direction::Fprop, [self.x, self.w, self.y]);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(3..=5);
        let (convolution, [_, w, _]) = Convolution::sample(draw, Direction::Fprop, &dims);
        let w = draw.input(&w);
        draw.add(conv_fprop(x, w, convolution));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        vec![(self.w, Domain::factor_of_sum(graph[self.w].dims[1..].iter().product()))]
    }
}
