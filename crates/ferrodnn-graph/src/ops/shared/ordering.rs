//! What the operations that put elements in order have in common.

use ferrodnn_ir::{Primitive, Sort, Space, View};

use super::indexing::Indexed;
use crate::lower::Lowering;
use crate::{DataType, Sampler, TensorId};

/// The view with an axis moved to the end, where the primitives want it.
pub fn along(view: &View, axis: usize) -> View {
    view.permuted(&Vec::from_iter((0..view.dims.len()).filter(|&other| other != axis).chain([axis])))
}

/// Appends a stable sort along an axis, of which `indices` and `values` get as much as they have room for.
pub fn push_sort(
    node: &mut Lowering,
    x: TensorId,
    (axis, descending): (usize, bool),
    (indices, values): (TensorId, Option<TensorId>),
) {
    let x = node.view(x);
    let keys = node.converted(&x, x.data_type.widened());
    node.fill_as(&node.view(indices), DataType::Int64, |node, order| {
        node.program.push(Primitive::Sort(Sort { keys: along(&keys, axis), order: along(order, axis), descending }));
        let (keys, space) = (Indexed::new(&keys, &[axis]), Space::new(&order.dims));
        if let Some(values) = values {
            node.store(&space, values, keys.at(&space, keys.offset(&space, [space.load(order)])));
            node.program.push_loop(space);
        }
    });
}

/// A new input, since a rounding error could change an order. Some have ties, and some long rows.
pub fn sample_keys(draw: &mut Sampler) -> (TensorId, Vec<i64>) {
    match draw.between(0..=4) {
        3 => draw.unusual_subject(1..=4),
        4 => {
            let dims = draw.pick(&[vec![5000], vec![3, 700]]);
            (draw.input(&dims), dims)
        }
        _ => draw.fresh_subject(1..=4),
    }
}
