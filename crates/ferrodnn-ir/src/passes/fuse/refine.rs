//! Other ways to write one GEMM, for readers that see more structure in its result than rows and columns.

use crate::{Body, Contraction, Form, Op, Operand, OperandPair, Store, View};

/// The most slices of one result that an epilogue takes together.
const MOST_SLICES: usize = 4;

/// The same GEMM with an axis of its result cut into runs of `inner`, which a new first batch axis counts.
pub(super) fn split_axis(gemm: &Contraction, axis: usize, inner: usize) -> Option<Contraction> {
    let (rank, outer) = (gemm.dims.len(), gemm.dims[axis] / inner);
    let cut = |dims: &[usize], has_axis: bool| {
        let own = dims.iter().enumerate().map(|(at, &size)| if has_axis && at == axis { inner } else { size });
        Vec::from_iter([outer].into_iter().chain(own))
    };
    let strides = |own: &[usize], has_axis: bool| {
        let kept =
            own.iter().enumerate().map(|(at, &stride)| if has_axis && at == axis && inner == 1 { 0 } else { stride });
        Vec::from_iter([if has_axis { own[axis] * inner } else { 0 }].into_iter().chain(kept))
    };
    let body = |body: &Body, dims: &[usize], has_axis: bool| {
        let blocks = |own: &[usize]| (!has_axis || own[axis] == 1).then(|| [&[1], own].concat());
        body.reindexed(dims, |own| Some(strides(own, has_axis)), blocks)
    };
    let operand = |Operand { view, prologue }: &Operand, has_axis: bool| {
        let view = View { dims: cut(&view.dims, has_axis), strides: strides(&view.strides, has_axis), ..*view };
        let prologue =
            prologue.as_ref().map(|prologue| body(prologue, &view.dims, has_axis).ok_or(())).transpose().ok()?;
        Some(Operand { view, prologue })
    };
    let pair = |OperandPair { a, b }: &OperandPair| {
        Some(OperandPair { a: operand(a, axis != rank - 1)?, b: operand(b, axis != rank - 2)? })
    };
    let dims = cut(&gemm.dims, true);
    (gemm.form == Form::Matmul && !gemm.reduces()).then_some(Contraction {
        form: Form::Matmul,
        pairs: gemm.pairs.iter().map(pair).collect::<Option<_>>()?,
        epilogue: body(&gemm.epilogue, &dims, true)?,
        reduced: vec![false; dims.len()],
        dims,
    })
}

/// The same GEMM as one for each slice of its columns that `reader` loads, such as the gate and the value of a gated unit,
/// or the halves of each head that a rotary embedding mixes. Its epilogue stores each slice by itself.
pub(super) fn split_into_slices(gemm: &Contraction, reader: &Body) -> Option<Contraction> {
    let ([Store { view: result, .. }], [pair]) = (&gemm.epilogue.stores[..], &gemm.pairs[..]) else { return None };
    let mut starts = Vec::from_iter(reader.loads().filter(|view| view.buffer == result.buffer).map(|view| view.offset));
    starts.sort();
    starts.dedup();
    let (count, last) = (starts.len(), gemm.dims.len() - 1);
    let width = starts.get(1)?.checked_sub(result.offset)?.checked_div(result.strides[last])?;
    let are_even = (0..count).all(|slice| starts[slice] == result.offset + slice * width * result.strides[last]);
    let can_shift = |op: &Op| !matches!(op, Op::Index(_) | Op::LoadBlock(..));
    if gemm.form != Form::Matmul
        || !(are_even && count <= MOST_SLICES && gemm.dims[last].is_multiple_of(count * width))
        || pair.b.prologue.is_some()
        || !gemm.epilogue.ops.iter().all(can_shift)
    {
        return None;
    }

    // Single columns in turn are a slice with a step. Wider ones that recur need an axis to count them.
    let recurs = width > 1 && gemm.dims[last] > count * width;
    let gemm = if recurs { split_axis(gemm, last, count * width)? } else { gemm.clone() };
    let (last, step) = (gemm.dims.len() - 1, if width == 1 { count } else { 1 });
    let columns = gemm.dims[last] / count;
    let mut sliced = Contraction { pairs: Vec::new(), epilogue: Body::default(), ..gemm.clone() };
    sliced.dims[last] = columns;
    for number in 0..count {
        let slice = |view: &View| view.sliced(last, number * width, columns, step);
        let OperandPair { a, b } = &gemm.pairs[0];
        sliced.pairs.push(OperandPair { a: a.clone(), b: Operand::stored(&slice(&b.view)) });
        let mut epilogue = gemm.epilogue.clone();
        epilogue.views_mut().for_each(|view| *view = slice(view));
        sliced.epilogue.append(&epilogue.with_accumulators_from(number));
    }
    Some(sliced)
}
