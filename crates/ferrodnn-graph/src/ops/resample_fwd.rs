use super::{Operation, ResampleMode, Resampling};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Graph, Result, Sampler, Tensor, TensorId};

operation! {
    /// Pooling. Element `t` of window `o` is `x` at `o·stride + t − pre_padding`.
    pub fn resample_fwd(x: TensorId; resampling: Resampling) -> ResampleFwd {
        /// `[N, C, I..]`.
        Input x: TensorId = (0, HIPDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC = 3300),
        /// `[N, C, O..]`, laid out like `x`.
        Output y: TensorId = (1, HIPDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC = 3301),
        /// Integers with the dims of `y`: each maximum's row-major position among all of `I..`, or −1 for padding.
        Output index: Option<TensorId> = (2, HIPDNN_ATTR_OPERATION_RESAMPLE_FWD_IDXDESC = 3302),
        /// Whether the builder creates `index`.
        Attribute generate_index: Option<bool> = (9, HIPDNN_ATTR_RESAMPLE_GENERATE_INDEX_EXT = 3406),
    }

    stored as {
        table: ResampleFwdAttributes = 19,
        descriptor: HIPDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR = 32,
        operation_type: HIPDNN_OPERATION_TYPE_RESAMPLE_FWD = 18,
        compute_type: HIPDNN_ATTR_RESAMPLE_COMP_TYPE = 3407,
        json: Json::FLAT,
    }
}

impl Operation for ResampleFwd {
    fn prepare(&mut self, graph: &mut Graph) {
        self.resampling.fill_defaults(graph, self.x);
        if self.index == Some(TensorId::NEW) || (self.index.is_none() && self.generate_index == Some(true)) {
            self.index = Some(graph.tensor(Tensor::intermediate().data_type(DataType::Int32)));
        }
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let x = node.at_least(self.x, 3)?;
        let dims = self.resampling.output_dims(&x)?;
        self.resampling.check_index(node, self.index, &x)?;
        node.output(self.y, &dims, Strides::Like(self.x))?;
        node.output(self.index, &dims, Strides::Of(self.y))
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(self.resampling.resample_mode == ResampleMode::Maxpool)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.resampling.lower(node, false, [self.x, self.y], self.index)
    }

    fn declined(&self) -> &'static [&'static str] {
        &["an input of `int64`"]
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = draw.subject(3..=5);
        let resampling = Resampling::sample(draw, &dims);
        // Rounding can change which of two close values wins.
        let may_index = resampling.resample_mode == ResampleMode::Maxpool && !draw.graph[x].is_virtual;
        let generate_index = draw.maybe(|_| may_index);
        draw.add(resample_fwd(x, resampling).generate_index(generate_index));
    }
}
