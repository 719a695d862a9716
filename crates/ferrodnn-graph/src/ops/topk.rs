use super::Operation;
use super::shared::ordering::{push_sort, sample_keys};
use super::shared::{typed, typed_like};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::schema::Presence::Required;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// The `k` greatest or least elements along the last axis, the best first.
    ///
    /// Of equal elements the earlier comes first, and NaN is greater than any number.
    pub fn topk(x: TensorId, k: i64, largest: bool) -> Topk {
        /// The input.
        Input x: TensorId = (),
        /// Their positions, as `int64` or `int32`; row-major, with `k` on the last axis.
        Output indices: TensorId = (),
        /// The elements themselves.
        Output values: Option<TensorId> = (),
        /// How many are wanted.
        Attribute k: i64 = ().presence(Required),
        /// Whether the greatest are wanted; true if absent.
        Attribute largest: Option<bool> = (),
    }

    stored as {
        custom_op: "ferrodnn.topk",
        json_type: TopkAttributes,
        json: Json::NESTED,
    }
}

impl Operation for Topk {
    fn prepare(&mut self, graph: &mut Graph) {
        typed(graph, &mut self.indices, DataType::Int64);
        self.values.iter_mut().for_each(|values| typed_like(graph, values, self.x));
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let mut dims = node.dims(self.x);
        let last = dims.len() - 1;
        ensure!((1..=dims[last]).contains(&self.k), "k is {}, but x has {} elements to a row", self.k, dims[last]);
        dims[last] = self.k;
        node.expect_indices(self.indices)?;
        node.output(self.indices, &dims, Strides::Packed)?;
        node.output(self.values, &dims, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(true)
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let last = node.view(self.x).dims.len() - 1;
        push_sort(node, self.x, (last, self.largest != Some(false)), (self.indices, self.values));
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let (x, dims) = sample_keys(draw);
        let k = draw.size().min(dims[dims.len() - 1]);
        let mut op = topk(x, k, draw.chance(0.5)).values(draw.maybe(|_| TensorId::NEW));
        if draw.chance(0.3) {
            typed(&mut draw.graph, &mut op.indices, DataType::Int32);
        }
        draw.add(op);
    }
}
