//! Joins two kernels into one, where the result is still a primitive.

use super::align::Alignment;
use crate::{Body, BufferId, Contraction, Form, Loop, Op, Primitive, Reduction, Store, ValueId, View};

/// The most operations that are computed again for every point that reads their result, to save a kernel.
const MOST_REPEATED_OPS: usize = 12;

/// One kernel that does the work of `first` and then `second`. It stores only the buffers that are `wanted` elsewhere.
pub(super) fn merge(first: &Primitive, second: &Primitive, wanted: impl Fn(BufferId) -> bool) -> Option<Primitive> {
    let is_fusible = |primitive: &Primitive| match primitive {
        Primitive::Contraction(contraction) => matches!(contraction.form, Form::Matmul | Form::Convolution(_)),
        _ => matches!(primitive, Primitive::Loop(_)),
    };
    if !is_fusible(first) || !is_fusible(second) {
        return None;
    }
    let (first_body, second_body) = (first.body()?.1, second.body()?.1);
    if let Primitive::Contraction(contraction) = second
        && contraction.operand_reads().any(|view| store_to(first_body, view.buffer).is_some())
    {
        let Primitive::Loop(map) = first else { return None };
        return with_prologue(map, contraction, wanted).map(Primitive::Contraction);
    }

    let both_loops = matches!((first, second), (Primitive::Loop(_), Primitive::Loop(_)));
    let (first_view, second_view) = passed_tensor(first_body, second_body)
        .or_else(|| shared_input(first_body, second_body).filter(|_| both_loops))?;
    let alignment = Alignment::new(first_view, second_view)?;
    let Alignment { dims, sides: [first_side, second_side] } = &alignment;
    let (first_body, mut second_body) = (first_side.share(first_body, dims)?, second_side.share(second_body, dims)?);

    if let (Primitive::Loop(a), Primitive::Loop(b)) = (first, second) {
        let (a_rows, b_rows) = (first_side.flags(&a.reduced), second_side.flags(&b.reduced));
        if a.reduces() && b.reduces() && a_rows != b_rows {
            let crosses = a_rows.iter().zip(&b_rows).all(|(a, b)| a != b);
            second_body = summed_across_rows(second_body).filter(|_| crosses)?;
        }
        // The second's reductions would gain terms from axes that it does not have.
        if b.reduces() && !second_side.is_full() {
            return None;
        }
        let reduced = if a.reduces() { a_rows } else { b_rows };
        let merged = Loop::new(dims, &reduced, chain(first_body, &second_body, wanted)?)?;
        return (first_side.is_full() || is_cheap_to_repeat(a)).then_some(Primitive::Loop(merged));
    }

    let (mut contraction, side) = match (first, second) {
        (Primitive::Contraction(contraction), Primitive::Loop(map)) if !map.reduces() => {
            (contraction.clone(), first_side)
        }
        (Primitive::Loop(map), Primitive::Contraction(contraction)) if !map.reduces() => {
            (first_side.is_full() || is_cheap_to_repeat(map)).then(|| (contraction.clone(), second_side))?
        }
        (Primitive::Contraction(a), Primitive::Contraction(b)) if are_alike(a, b) && first_view == second_view => {
            for op in &mut second_body.ops {
                if let Op::Accumulator(_, number) = op {
                    *number += a.pairs.len();
                }
            }
            (Contraction { pairs: [&a.pairs[..], &b.pairs].concat(), ..a.clone() }, first_side)
        }
        _ => return None,
    };
    let epilogue = side.reclaim(&chain(first_body, &second_body, wanted)?)?;
    contraction.epilogue = Loop::new(&contraction.dims, &vec![false; contraction.dims.len()], epilogue)?.body;
    Some(Primitive::Contraction(contraction))
}

fn store_to(body: &Body, buffer: BufferId) -> Option<&Store> {
    body.stores.iter().find(|store| store.view.buffer == buffer)
}

/// The largest tensor that `first` stores and `second` loads, as each sees it.
fn passed_tensor<'a>(first: &'a Body, second: &'a Body) -> Option<(&'a View, &'a View)> {
    let passed = second.loads().filter_map(|load| Some((&store_to(first, load.buffer)?.view, load)));
    passed.max_by_key(|(stored, _)| stored.distinct())
}

/// A tensor that both load a different element of at every point, as each sees it.
fn shared_input<'a>(first: &'a Body, second: &'a Body) -> Option<(&'a View, &'a View)> {
    let whole = |body: &'a Body| body.loads().filter(|view| view.distinct() == view.volume() && view.volume() > 1);
    whole(first).find_map(|a| Some((a, whole(second).find(|b| b.buffer == a.buffer)?)))
}

fn is_cheap_to_repeat(kernel: &Loop) -> bool {
    !kernel.reduces() && kernel.body.ops.len() <= MOST_REPEATED_OPS
}

fn are_alike(a: &Contraction, b: &Contraction) -> bool {
    let same_dims = a.operands().zip(b.operands()).all(|(a, b)| a.view.dims == b.view.dims);
    a.form == b.form && a.dims == b.dims && a.accumulator() == b.accumulator() && same_dims
}

/// `first` and then `second`, which share a space, with what the first stores handed straight to the second.
fn chain(mut first: Body, second: &Body, wanted: impl Fn(BufferId) -> bool) -> Option<Body> {
    let mut new: Vec<ValueId> = Vec::with_capacity(second.ops.len());
    for op in &second.ops {
        let value = match op.view().and_then(|view| store_to(&first, view.buffer)).cloned() {
            Some(store) if store.across_rows || *op != Op::Load(store.view.clone()) => return None,
            Some(store) => first.forward(&store),
            None => first.push(op.renumbered(|x| new[x])),
        };
        new.push(value);
    }
    first.stores.extend(second.stores.iter().map(|store| Store { value: new[store.value], ..store.clone() }));
    first.stores.retain(|store| wanted(store.view.buffer));
    first.prune();
    Some(first)
}

/// A body that only stores sums along its rows, as one that stores sums across the rows of a loop at right angles.
fn summed_across_rows(mut body: Body) -> Option<Body> {
    for store in &mut body.stores {
        let (Op::Reduce(Reduction::Sum, term), false) = (&body.ops[store.value], store.across_rows) else {
            return None;
        };
        (store.value, store.across_rows) = (*term, true);
    }
    body.prune();
    let is_plain = !body.ops.iter().any(|op| matches!(op, Op::Reduce(..)));
    (is_plain && body.stores.iter().all(|store| store.view.data_type.is_float())).then_some(body)
}

/// The contraction with a map as the prologue of the operand that is its only reader.
fn with_prologue(map: &Loop, contraction: &Contraction, wanted: impl Fn(BufferId) -> bool) -> Option<Contraction> {
    let [store] = &map.body.stores[..] else { return None };
    let buffer = store.view.buffer;
    let readers =
        contraction.operand_reads().chain(contraction.epilogue.loads()).filter(|view| view.buffer == buffer).count();
    if map.reduces() || wanted(buffer) || readers != 1 || map.body.precision() > contraction.accumulator() {
        return None;
    }
    let mut contraction = contraction.clone();
    let operands = contraction.pairs.iter_mut().flat_map(|pair| [&mut pair.a, &mut pair.b]);
    let operand = operands.into_iter().find(|operand| operand.prologue.is_none() && operand.view.buffer == buffer)?;
    let Alignment { dims, sides: [map_side, operand_side] } = Alignment::new(&store.view, &operand.view)?;
    let mut prologue = operand_side.reclaim(&map_side.share(&map.body, &dims)?)?;
    prologue.stores[0].value = prologue.forward(store);
    operand.prologue = Some(prologue);
    Some(contraction)
}
