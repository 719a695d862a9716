use ferrodnn_ir::{NegativeIndex, Space, packed_strides};

use super::Operation;
use super::shared::indexing::{Indexed, push_scatter};
use crate::lower::Lowering;
use crate::schema::Json;
use crate::shape::{Shapes, Strides};
use crate::widening::Promotion;
use crate::{DataType, Domain, Graph, Result, Sampler, TensorId, ensure};

operation! {
    /// Writes tokens into a paged cache, and leaves the rest of it as it was in the caller's buffer.
    ///
    /// The token with slot `n` goes to row `n mod P` of block `n div P`. A negative slot is skipped, and one that is too
    /// great fails the execution. Of tokens with the same slot the last stays.
    pub fn paged_cache_store(x: TensorId, slot_mapping: TensorId, container: TensorId) -> PagedCacheStore {
        /// `[T, H, D]` or `[B, H, S, D]`.
        Input x: TensorId = (),
        /// Integers of 32 or 64 bits, as `[T]` or `[B, S]`.
        Input slot_mapping: TensorId = (),
        /// A scalar that multiplies the tokens before they are converted.
        Input scale: Option<TensorId> = (),
        /// `[blocks, H, P, D]`. Its dims must be given, and it must be an output of the graph.
        Output container: TensorId = (),
    }

    stored as {
        custom_op: "ferrodnn.paged_cache_store",
        json_type: PagedCacheStoreAttributes,
        json: Json::NESTED,
    }
}

impl Operation for PagedCacheStore {
    fn infer(&self, node: &mut Shapes) -> Result<()> {
        node.given(self.container)?;
        let container @ [_, heads, _, depth] = node.exactly(self.container)?;
        match node.dims(self.slot_mapping)[..] {
            [tokens] => node.expect(self.x, &[tokens, heads, depth])?,
            [batch, tokens] => node.expect(self.x, &[batch, heads, tokens, depth])?,
            _ => node.require(self.slot_mapping, false, "needs rank 1 or 2")?,
        }
        node.expect_indices(self.slot_mapping)?;
        node.expect_scalar(self.scale)?;
        node.output(self.container, &container, Strides::Packed)
    }

    fn promotion(&self) -> Promotion {
        Promotion::keeping_integers(self.scale.is_none()).ignoring([Some(self.slot_mapping)])
    }

    fn lower(&self, node: &mut Lowering) -> Result<()> {
        let [x, slots, container] = [self.x, self.slot_mapping, self.container].map(|id| node.view(id));
        ensure!(node.graph.is_output(self.container), Unsupported, "a virtual container has no contents to keep");
        ensure!(container.data_type.bits() >= 8, Unsupported, "the container's elements must be whole bytes");

        let (rows, space) = (Indexed::new(&container, &[0, 2]), Space::new(&slots.dims));
        let (slot, page) = (space.load(&slots), space.size(container.dims[2]));
        let offset = rows.checked_offset(&space, &[slot / page, slot - slot / page * page], false);
        let offsets = node.program.temporary("offsets", DataType::Int64, &slots.dims, &packed_strides(&slots.dims));
        space.store(&offsets, slot.lt(0).select(-1, offset));
        node.program.push_loop(space);

        let mut tokens = if x.dims.len() == 4 { x.permuted(&[0, 2, 1, 3]) } else { x };
        if self.scale.is_some() || tokens.data_type != container.data_type {
            let (dims, space) = (&tokens.dims, Space::new(&tokens.dims));
            let converted = node.program.temporary("tokens", container.data_type, dims, &packed_strides(dims));
            let token = space.load(&tokens);
            space.store(&converted, self.scale.map_or(token, |scale| token * node.load(&space, scale)));
            node.program.push_loop(space);
            tokens = converted;
        }
        let target = container.with_axes([(rows.reach(), 1)].into_iter().chain(container.permuted(&[1, 3]).axes()));
        push_scatter(node, [&offsets, &tokens, &target], None, NegativeIndex::Skips);
        Ok(())
    }

    fn declined(&self) -> &'static [&'static str] {
        &["a container that is virtual, or whose elements are narrower than a byte"]
    }

    /// Every slot is filled, so that the result does not depend on what the container held.
    fn sample(draw: &mut Sampler) {
        let [blocks, heads, page, depth] =
            [draw.between(1..=6), draw.between(1..=3), draw.pick(&[1, 4, 16]), draw.size()];
        let tokens = blocks * page + 2;
        let (x, slots) = match draw.chance(0.5) {
            true => (draw.input(&[tokens, heads, depth]), draw.indices(&[tokens])),
            false => (draw.input(&[2, heads, tokens, depth]), draw.indices(&[2, tokens])),
        };
        let (container, scale) = (draw.result(&[blocks, heads, page, depth]), draw.maybe(|draw| draw.scalar(0.5)));
        // A result with a type of its own is read by no later sample, and so is not virtual.
        let data_type = draw.pick(&[draw.graph.io_data_type.unwrap_or(DataType::Float), DataType::Float]);
        draw.retype(container, data_type);
        draw.add(paged_cache_store(x, slots, container).scale(scale));
    }

    fn domains(&self, graph: &Graph) -> Vec<(TensorId, Domain)> {
        let dims = &graph[self.container].dims;
        let tokens = graph[self.slot_mapping].dims.iter().product::<i64>();
        let slots = (0..dims[0] * dims[2]).rev().chain([-1]).take(tokens as usize);
        vec![(self.slot_mapping, Domain::Exactly(slots.collect()))]
    }
}
