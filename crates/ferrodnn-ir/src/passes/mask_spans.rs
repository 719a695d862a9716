//! Summarizes each mask of attention once, for all the layers that share it.

use std::collections::HashMap;

use crate::{
    Attention, AttentionPass, Band, DataType, Kind, Primitive, Program, Reduction, Space, Spans, View, packed_strides,
};

const QUERY: usize = 2;
const KEY: usize = 3;

/// Frameworks hide a key with the least half or the least float in place of −∞. Beside a key that the mask leaves as it
/// is, that gives a probability of zero, unless the scores themselves are as far apart.
const NEAR_LEAST_HALF: f64 = -65_000.0;
const NEAR_LEAST_FLOAT: f64 = -1e38;

pub(super) fn add(program: &mut Program) {
    let mut known = HashMap::new();
    for mut kernel in std::mem::take(&mut program.kernels) {
        if let Primitive::Attention(attention) = &mut kernel.primitive
            && let Some(mask) = &attention.mask
        {
            program.begin_node(&kernel.nodes[0], DataType::Float);
            let floor = floor_of(attention);
            let mut along = |axis, of_rows: Option<&Spans>| {
                let spans = known.entry((mask.clone(), floor.to_bits(), axis));
                spans.or_insert_with(|| summarize(program, mask, floor, of_rows)).clone()
            };
            let of_rows = along(KEY, None);
            let is_backward = matches!(attention.pass, AttentionPass::Backward { .. });
            attention.queries_seeing = is_backward.then(|| along(QUERY, Some(&of_rows)));
            attention.keys_seen = Some(of_rows);
        }
        program.kernels.push(kernel);
    }
}

/// The greatest value that hides a key, in a row of the mask that has a zero.
fn floor_of(attention: &Attention) -> f64 {
    let sees_every_zero = matches!(attention.band, Band { left: None, right: None, .. }) && attention.lengths.is_none();
    match attention.q.view.data_type.bits() {
        ..=16 if sees_every_zero => NEAR_LEAST_HALF,
        32 if sees_every_zero => NEAR_LEAST_FLOAT,
        _ => f64::NEG_INFINITY,
    }
}

/// Appends the loop that finds the spans of the rows or, given those, of the columns.
fn summarize(program: &mut Program, mask: &View, floor: f64, of_rows: Option<&Spans>) -> Spans {
    let axis = if of_rows.is_some() { QUERY } else { KEY };
    let distinct = mask.with_axes(mask.axes().map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride)));
    let mut dims = distinct.dims.clone();
    dims[axis] = 1;
    let [begin, end, zeros] = ["span begin", "span end", "span zeros"]
        .map(|name| program.temporary(name, DataType::Int64, &dims, &packed_strides(&dims)));

    let space = Space::reducing(&distinct.dims, [axis]);
    let value = space.load(&distinct).cast(Kind::Float);
    // An element that repeats along the axis stands for all of it.
    let (length, covered) = (space.size(mask.dims[axis]), space.size(mask.dims[axis] / distinct.dims[axis]));
    let own_zeros = value.eq(0.0).select(covered, 0).sum();
    let zeros_in_row = of_rows.map_or(own_zeros, |Spans { zeros, .. }| {
        space.load(&zeros.with_axes(distinct.dims.iter().copied().zip(zeros.strides.clone()).chain([(1, 0)])))
    });
    let is_hidden = value.le(zeros_in_row.gt(0).select(floor, f64::NEG_INFINITY));
    let position = space.coordinate(axis);
    space.store(&begin, is_hidden.select(length, position).reduce(Reduction::Min));
    space.store(&end, is_hidden.select(0, position + covered).reduce(Reduction::Max));
    space.store(&zeros, own_zeros);
    program.push_loop(space);

    let [begin, end, zeros] = [begin, end, zeros].map(|view| {
        let view = view.broadcast(&mask.dims);
        view.with_axes(view.axes().enumerate().filter(|&(own, _)| own != axis).map(|(_, own)| own))
    });
    Spans { begin, end, zeros }
}
