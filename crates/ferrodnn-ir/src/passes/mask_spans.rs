//! Summarizes each mask of attention once, for all the layers that share it.

use std::collections::HashMap;

use crate::{AttentionPass, DataType, Kind, Primitive, Program, Reduction, Space, Spans, View, packed_strides};

const QUERY: usize = 2;
const KEY: usize = 3;

pub(super) fn add(program: &mut Program) {
    let mut known = HashMap::new();
    for mut kernel in std::mem::take(&mut program.kernels) {
        if let Primitive::Attention(attention) = &mut kernel.primitive
            && let Some(mask) = &attention.mask
        {
            program.begin_node(&kernel.nodes[0], DataType::Float);
            let mut along =
                |axis| known.entry((mask.clone(), axis)).or_insert_with(|| summarize(program, mask, axis)).clone();
            attention.keys_seen = Some(along(KEY));
            attention.queries_seeing = matches!(attention.pass, AttentionPass::Backward { .. }).then(|| along(QUERY));
        }
        program.kernels.push(kernel);
    }
}

/// Appends the loop that finds the spans along one axis.
fn summarize(program: &mut Program, mask: &View, axis: usize) -> Spans {
    let distinct = mask.with_axes(mask.axes().map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride)));
    let mut dims = distinct.dims.clone();
    dims[axis] = 1;
    let [begin, end, zeros] = ["span begin", "span end", "span zeros"]
        .map(|name| program.temporary(name, DataType::Int64, &dims, &packed_strides(&dims)));

    let space = Space::reducing(&distinct.dims, [axis]);
    let value = space.load(&distinct).cast(Kind::Float);
    // An element that repeats along the axis stands for all of it.
    let (length, covered) = (space.size(mask.dims[axis]), space.size(mask.dims[axis] / distinct.dims[axis]));
    let (is_hidden, position) = (value.eq(f64::NEG_INFINITY), space.coordinate(axis));
    space.store(&begin, is_hidden.select(length, position).reduce(Reduction::Min));
    space.store(&end, is_hidden.select(0, position + covered).reduce(Reduction::Max));
    space.store(&zeros, value.eq(0.0).select(covered, 0).sum());
    program.push_loop(space);

    let [begin, end, zeros] = [begin, end, zeros].map(|view| {
        let view = view.broadcast(&mask.dims);
        view.with_axes(view.axes().enumerate().filter(|&(own, _)| own != axis).map(|(_, own)| own))
    });
    Spans { begin, end, zeros }
}
