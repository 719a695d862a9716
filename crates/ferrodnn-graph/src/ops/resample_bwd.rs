use ferrodnn_ir::for_each_index;

use super::{Operation, ResampleMode, Resampling};
use crate::lower::{Lowering, sizes};
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// The gradient of pooling.
    pub fn resample_bwd(dy: TensorId; resampling: Resampling) -> ResampleBwd {
        /// The gradient of the result, `[N, C, O..]`.
        Input dy: TensorId = (0, HIPDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC = 3408),
        /// `[N, C, I..]`, laid out like `dy`. Without dims it gets the smallest that give those of `dy`.
        Output dx: TensorId = (1, HIPDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC = 3409),
        /// The forward index, which a maximum needs. A position outside its own window goes nowhere.
        Input index: Option<TensorId> = (2, HIPDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC = 3410),
    }

    stored as {
        table: ResampleBwdAttributes = 21,
        descriptor: HIPDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR = 36,
        operation_type: HIPDNN_OPERATION_TYPE_RESAMPLE_BWD_EXT = 21,
        compute_type: HIPDNN_ATTR_RESAMPLE_COMP_TYPE = 3407,
        json: Json::FLAT,
    }
}

impl Operation for ResampleBwd {
    fn prepare(&mut self, graph: &mut Graph) {
        self.resampling.fill_defaults(graph, self.dy);
    }

    fn check(&self, _: &Graph) -> Result<()> {
        let is_maximum = self.resampling.resample_mode == ResampleMode::Maxpool;
        ensure!(self.index.is_some() || !is_maximum, NotSet, "the gradient of a maximum needs the index");
        Ok(())
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let Resampling { pre_padding, post_padding, stride, window, .. } = &self.resampling;
        let dy = node.at_least(self.dy, 3)?;
        self.resampling.check_lists(dy.len())?;
        let smallest = |axis: usize| {
            (dy[2 + axis] - 1)
                .saturating_mul(stride[axis])
                .saturating_add(window[axis] - pre_padding[axis] - post_padding[axis])
        };
        let mut dims = node.dims(self.dx);
        if dims.is_empty() {
            dims = dy[..2].iter().copied().chain((0..window.len()).map(|axis| smallest(axis).max(1))).collect();
        }
        node.output(self.dx, &dims, Strides::Like(self.dy))?;
        node.expect(self.dy, &self.resampling.output_dims(&node.at_least(self.dx, 3)?)?)?;
        node.expect(self.index, &dy)?;
        self.resampling.check_index(node, self.index, &dims)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(self.resampling.resample_mode == ResampleMode::Maxpool).ignoring([self.index])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        self.resampling.lower(node, true, [self.dy, self.dx], self.index)
    }

    fn declined(&self) -> &'static [&'static str] {
        &["an input of `int64`"]
    }

    fn sample(draw: &mut Sampler) {
        let (_, x) = draw.fresh_subject(3..=5);
        let resampling = Resampling::sample(draw, &x);
        let y = resampling.output_dims(&x).expect("the windows fit");
        let index = (resampling.resample_mode == ResampleMode::Maxpool).then(|| draw.typed(&y, DataType::Int32));
        let op = resample_bwd(draw.input(&y), resampling).dx(draw.result(&x)).index(index);
        draw.add(op);
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let Resampling { pre_padding, stride, window, .. } = &self.resampling;
        let (plane, mut positions) = (&graph[self.dx].dims[2..], Vec::new());
        for_each_index(&sizes(&graph[self.dy].dims[2..]), |output| {
            let position = (0..plane.len()).try_fold(0, |position, axis| {
                let tap = (positions.len() + axis) as i64 % window[axis];
                let input = output[axis] as i64 * stride[axis] + tap - pre_padding[axis];
                (0..plane[axis]).contains(&input).then_some(position * plane[axis] + input)
            });
            positions.push(position.unwrap_or(-1));
        });
        self.index.zip(Some(Domain::Exactly(positions))).into_iter().collect()
    }
}
