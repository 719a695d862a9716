use ferrodnn_ir::{Primitive, Sort, Space, packed_strides};

use super::Operation;
use super::shared::indexing::Indexed;
use super::shared::typed;
use crate::lower::{Lowering, along};
use crate::schema::Json;
use crate::schema::Presence::Required;
use crate::shape::{Shapes, Strides};
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// Sorts the pairs of a token and one of its choices by expert, for `moe_grouped_matmul`.
    ///
    /// The pairs of one expert keep their order. Those whose expert does not exist are dropped, and the rows that are left
    /// over hold −1.
    pub fn moe_routing(topk_ids: TensorId, num_experts: i64) -> MoeRouting {
        /// `[S, K]`: the experts that each token chose, as integers of 32 or 64 bits.
        Input topk_ids: TensorId = (),
        /// `int32 [E + 1, 1, 1]`: the number of pairs before each expert's. `moe_grouped_matmul` takes all but the last.
        Output first_token_offset: TensorId = (),
        /// `int32 [1, S · K, 1]`: each row's token.
        Output token_index: TensorId = (),
        /// `int32 [1, S · K, 1]`: which of that token's choices the row is.
        Output token_ks: TensorId = (),
        /// `E`.
        Attribute num_experts: i64 = ().presence(Required),
    }

    stored as {
        custom_op: "ferrodnn.moe_routing",
        json_type: MoeRoutingAttributes,
        json: Json::NESTED,
    }
}

impl Operation for MoeRouting {
    fn prepare(&mut self, graph: &mut Graph) {
        for output in [&mut self.first_token_offset, &mut self.token_index, &mut self.token_ks] {
            typed(graph, output, DataType::Int32);
        }
    }

    fn infer(&self, node: &mut Shapes) -> Result<()> {
        let ([tokens, choices], experts, most) = (node.exactly(self.topk_ids)?, self.num_experts, i64::from(i32::MAX));
        ensure!((1..=most).contains(&experts), "num_experts is {experts}, but must be from 1 to {most}");
        node.require(self.topk_ids, tokens * choices <= most, "has more elements than an int32 can count")?;
        node.expect_indices(self.topk_ids)?;
        let rows = [1, tokens * choices, 1];
        for (id, dims) in
            [(self.first_token_offset, [experts + 1, 1, 1]), (self.token_index, rows), (self.token_ks, rows)]
        {
            node.expect_type(id, &[DataType::Int32])?;
            node.output(id, &dims, Strides::Packed)?;
        }
        Ok(())
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let (ids, experts) = (node.view(self.topk_ids), self.num_experts);
        let pairs = ids.volume();
        let [keys, order] =
            ["experts", "order"].map(|name| node.program.temporary(name, DataType::Int64, &[pairs], &[1]));

        // Dropped pairs go to one expert more, and so to the end.
        let space = Space::new(&ids.dims);
        let id = space.load(&ids);
        let unflattened = keys.with_axes(ids.dims.iter().copied().zip(packed_strides(&ids.dims)));
        space.store(&unflattened, id.lt(0).select(experts, id.min(experts)));
        node.program.push_loop(space);
        node.program.push(Primitive::Sort(Sort { keys: keys.clone(), order: order.clone(), descending: false }));

        let (space, expert_of) = (Space::new(&[pairs]), Indexed::new(&keys, &[0]));
        let (pair, choices) = (space.load(&order).wrapped(DataType::Int32), space.size(ids.dims[1]));
        let is_kept = expert_of.at(&space, pair).lt(experts);
        for (id, value) in [(self.token_index, pair / choices), (self.token_ks, pair - pair / choices * choices)] {
            space.store(&along(node.view(id), 1), is_kept.select(value, -1));
        }
        node.program.push_loop(space);

        let offsets = node.view(self.first_token_offset).permuted(&[0, 1]);
        let space = Space::reducing(&[offsets.dims[0], pairs], [1]);
        space.store(&offsets, space.load(&keys).lt(space.coordinate(0)).sum());
        node.program.push_loop(space);
        Ok(())
    }

    fn sample(draw: &mut Sampler) {
        let dims = [draw.size(), draw.between(1..=8)];
        let (ids, experts) = (draw.indices(&dims), draw.pick(&[1, 4, 9, 64]));
        draw.add(moe_routing(ids, experts));
    }

    fn domains(&self, _: &Graph) -> Vec<(TensorId, Domain)> {
        let ids = (1..200).map(|pair| pair * pair * 7 / 3 % (self.num_experts + 2) - 1);
        vec![(self.topk_ids, Domain::Exactly(ids.collect()))]
    }
}
