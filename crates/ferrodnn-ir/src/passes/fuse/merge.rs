//! Joins two kernels into one, where the result is still a primitive.

use super::align::{Alignment, Side};
use super::refine;
use crate::{Body, BufferId, Contraction, Form, Loop, Op, Primitive, Reduction, Store, ValueId, View};

/// Whether a buffer is read by anyone but the two kernels.
type Wanted<'a> = &'a dyn Fn(BufferId) -> bool;

/// One kernel that does the work of `first` and then `second`, which reads its results or, being a loop too, its input.
pub(super) fn merge(first: &Primitive, second: &Primitive, wanted: Wanted) -> Option<Primitive> {
    let merged = match (first, second) {
        (Primitive::Loop(first), Primitive::Loop(second)) => return loops(first, second, wanted).map(Primitive::Loop),
        (Primitive::Contraction(contraction), Primitive::Loop(map)) if !map.reduces() => {
            into_epilogue(contraction, map, wanted)
        }
        (Primitive::Loop(map), Primitive::Contraction(contraction)) if !map.reduces() && is_fusible(contraction) => {
            match feeds_operand(&map.body, contraction) {
                true => with_prologue(map, contraction, wanted),
                false => before_epilogue(map, contraction, wanted),
            }
        }
        (Primitive::Contraction(first), Primitive::Contraction(second)) => {
            let (stored, loaded) = passed_tensor(&first.epilogue, &second.epilogue)?;
            side_by_side(first, second, wanted).filter(|_| stored == loaded)
        }
        _ => None,
    };
    merged.map(Primitive::Contraction)
}

/// [`merge`], but for an epilogue that would store all that it did, or more bytes. The map may do better with its reader, as
/// the square of a residual sum does with its norm, and as a sum in f32 after a GEMM of 16 bits does.
pub(super) fn sparing_stores(first: &Primitive, second: &Primitive, wanted: Wanted) -> Option<Primitive> {
    if !matches!(first, Primitive::Contraction(_)) {
        return merge(first, second, wanted);
    }
    let bytes =
        |kernel: &Primitive| kernel.writes().iter().map(|view| view.data_type.bytes(view.distinct())).sum::<usize>();
    let drops_store = first.writes().iter().any(|view| !wanted(view.buffer));
    drops_store.then(|| merge(first, second, wanted))?.filter(|merged| bytes(merged) <= bytes(first))
}

/// What [`sparing_stores`] leaves out.
pub(super) fn adding_stores(first: &Primitive, second: &Primitive, wanted: Wanted) -> Option<Primitive> {
    matches!(first, Primitive::Contraction(_)).then(|| merge(first, second, wanted))?
}

/// One kernel for two GEMMs of the same `a`, such as those of queries, keys and values.
pub(super) fn siblings(first: &Primitive, second: &Primitive, wanted: Wanted) -> Option<Primitive> {
    let (Primitive::Contraction(first), Primitive::Contraction(second)) = (first, second) else { return None };
    let share_input = first.form == Form::Matmul && first.pairs[0].a == second.pairs[0].a;
    share_input.then(|| side_by_side(first, second, wanted))?.map(Primitive::Contraction)
}

/// One map for two, if nothing but the second reads the first.
pub(super) fn inlining(first: &Primitive, second: &Primitive, wanted: Wanted) -> Option<Primitive> {
    let (Primitive::Loop(first), Primitive::Loop(second)) = (first, second) else { return None };
    let is_private = first.body.stores.iter().all(|store| !wanted(store.view.buffer));
    passed_tensor(&first.body, &second.body).filter(|_| is_private && !first.reduces() && !second.reduces())?;
    loops(first, second, wanted).map(Primitive::Loop)
}

fn loops(first: &Loop, second: &Loop, wanted: Wanted) -> Option<Loop> {
    let Alignment { dims, sides: [first_side, second_side] } = match passed_tensor(&first.body, &second.body) {
        Some((stored, loaded)) => Alignment::new(stored, loaded)?,
        None => shared_inputs(&first.body, &second.body).find_map(|(a, b)| Alignment::new(a, b))?,
    };
    let (mut first_body, mut second_body) =
        (first_side.share(&first.body, &dims)?, second_side.share(&second.body, &dims)?);
    let (mut first_rows, second_rows) = (first_side.flags(&first.reduced), second_side.flags(&second.reduced));
    if first.reduces() && second.reduces() && first_rows != second_rows {
        first_rows.iter().zip(&second_rows).all(|(a, b)| a != b).then_some(())?;
        match summed_across_rows(second_body.clone()) {
            Some(body) => second_body = body,
            None => (first_body, first_rows) = (summed_across_rows(first_body)?, second_rows.clone()),
        }
    }
    // A kernel's reductions would gain terms, or be made again, along axes that it does not have.
    if (first.reduces() && !first_side.is_full()) || (second.reduces() && !second_side.is_full()) {
        return None;
    }
    Loop::new(&dims, if first.reduces() { &first_rows } else { &second_rows }, chain(first_body, &second_body, wanted)?)
}

/// The contraction with a loop of one pass at the end of its epilogue.
pub(super) fn into_epilogue(contraction: &Contraction, reader: &Loop, wanted: Wanted) -> Option<Contraction> {
    let alignment = |contraction: &Contraction| {
        let (stored, loaded) = passed_tensor(&contraction.epilogue, &reader.body)?;
        Alignment::new(stored, loaded).filter(|alignment| !reader.reduces() || alignment.sides[1].is_full())
    };
    let append = |contraction: &Contraction| {
        let Alignment { dims, sides: [own, other] } = alignment(contraction)?;
        let body = chain(own.share(&contraction.epilogue, &dims)?, &other.share(&reader.body, &dims)?, wanted)?;
        with_epilogue(contraction, &own, &body, &other.flags(&reader.reduced))
    };
    if !is_fusible(contraction) {
        return None;
    }
    let is_only_reader = contraction.epilogue.stores.iter().all(|store| !wanted(store.view.buffer));
    let sliced = is_only_reader.then(|| refine::split_into_slices(contraction, &reader.body)).flatten();
    let contraction = sliced.as_ref().unwrap_or(contraction);
    append(contraction).or_else(|| {
        // The reader treats the parts of some axis differently, so each part gets an axis of its own.
        let cuts = alignment(contraction)?.sides[0].cuts();
        let mut refined = contraction.clone();
        for (added, &(axis, inner)) in cuts.iter().enumerate() {
            refined = refine::split_axis(&refined, axis + added, inner)?;
        }
        append(&refined)
    })
}

/// The contraction with a map whose results its epilogue reads at the start of that.
fn before_epilogue(map: &Loop, contraction: &Contraction, wanted: Wanted) -> Option<Contraction> {
    let (stored, loaded) = passed_tensor(&map.body, &contraction.epilogue)?;
    let Alignment { dims, sides: [other, own] } = Alignment::new(stored, loaded)?;
    let body = chain(other.share(&map.body, &dims)?, &own.share(&contraction.epilogue, &dims)?, wanted)?;
    with_epilogue(contraction, &own, &body, &vec![false; dims.len()])
}

/// The contraction with an epilogue that was written, and whose axes are `reduced`, in a shared space.
fn with_epilogue(contraction: &Contraction, own: &Side, body: &Body, reduced: &[bool]) -> Option<Contraction> {
    let Loop { reduced, body, .. } = Loop::new(&contraction.dims, &own.reclaim_flags(reduced)?, own.reclaim(body)?)?;
    (!body.gathers()).then(|| Contraction { epilogue: body, reduced, ..contraction.clone() })
}

/// The operands of both contractions, under both epilogues.
fn side_by_side(first: &Contraction, second: &Contraction, wanted: Wanted) -> Option<Contraction> {
    let same_dims = first.operands().zip(second.operands()).all(|(a, b)| a.view.dims == b.view.dims);
    let are_alike =
        (&first.form, &first.dims, first.accumulator()) == (&second.form, &second.dims, second.accumulator());
    if !(same_dims && are_alike && is_fusible(first) && is_fusible(second)) || feeds_operand(&first.epilogue, second) {
        return None;
    }
    let second_epilogue = second.epilogue.clone().with_accumulators_from(first.pairs.len());
    let epilogue = chain(first.epilogue.clone(), &second_epilogue, wanted)?;
    Some(Contraction { pairs: [&first.pairs[..], &second.pairs].concat(), epilogue, ..first.clone() })
}

fn is_fusible(contraction: &Contraction) -> bool {
    matches!(contraction.form, Form::Matmul | Form::Convolution(_)) && !contraction.reduces()
}

fn feeds_operand(body: &Body, contraction: &Contraction) -> bool {
    contraction.operand_reads().any(|view| stores_to(body, view.buffer).next().is_some())
}

/// There are several for the parts of a concatenation, and in a GEMM that is [split into slices](refine::split_into_slices).
fn stores_to(body: &Body, buffer: BufferId) -> impl Iterator<Item = &Store> {
    body.stores.iter().filter(move |store| store.view.buffer == buffer)
}

/// The store that a load most likely reads.
fn source_of<'a>(body: &'a Body, load: &View) -> Option<&'a Store> {
    stores_to(body, load.buffer).max_by_key(|store| store.view.offset == load.offset)
}

/// The largest tensor that `first` stores and `second` loads, as each sees it.
fn passed_tensor<'a>(first: &'a Body, second: &'a Body) -> Option<(&'a View, &'a View)> {
    let passed = second.loads().filter_map(|load| Some((&source_of(first, load)?.view, load)));
    passed.max_by_key(|(stored, _)| stored.distinct())
}

/// The tensors that both load a different element of at every point, as each sees them.
fn shared_inputs<'a>(first: &'a Body, second: &'a Body) -> impl Iterator<Item = (&'a View, &'a View)> {
    let whole = |body: &'a Body| body.loads().filter(|view| view.distinct() == view.volume() && view.volume() > 1);
    whole(first).flat_map(move |a| whole(second).filter(move |b| b.buffer == a.buffer).map(move |b| (a, b)))
}

/// `first` and then `second`, which share a space, with what the first stores handed straight to the second.
fn chain(mut first: Body, second: &Body, wanted: Wanted) -> Option<Body> {
    let mut new: Vec<ValueId> = Vec::with_capacity(second.ops.len());
    for op in &second.ops {
        let value = match op.view().and_then(|view| source_of(&first, view)).cloned() {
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

/// A body that stores sums along its rows, and perhaps a map, as one that stores sums across the rows of a loop at right angles.
fn summed_across_rows(mut body: Body) -> Option<Body> {
    for store in &mut body.stores {
        let is_map = store.view.distinct() == store.view.volume();
        match body.ops[store.value] {
            _ if is_map => {}
            Op::Reduce(Reduction::Sum, term) if !store.across_rows && store.view.data_type.is_float() => {
                (store.value, store.across_rows) = (term, true);
            }
            _ => return None,
        }
    }
    body.prune();
    (!body.ops.iter().any(|op| matches!(op, Op::Reduce(..)))).then_some(body)
}

/// The contraction with a map as the prologue of the operand that is its only reader.
pub(super) fn with_prologue(map: &Loop, contraction: &Contraction, wanted: Wanted) -> Option<Contraction> {
    let [store] = &map.body.stores[..] else { return None };
    let buffer = store.view.buffer;
    let readers =
        contraction.operand_reads().chain(contraction.epilogue.loads()).filter(|view| view.buffer == buffer).count();
    if wanted(buffer) || readers != 1 || map.body.gathers() || map.body.precision() > contraction.accumulator() {
        return None;
    }
    let mut contraction = contraction.clone();
    let operand =
        contraction.operands_mut().find(|operand| operand.prologue.is_none() && operand.view.buffer == buffer)?;
    let Alignment { dims, sides: [map_side, operand_side] } = Alignment::new(&store.view, &operand.view)?;
    let mut prologue = operand_side.reclaim_in_blocks(&map_side.share(&map.body, &dims)?)?;
    prologue.stores[0].value = prologue.forward(store);
    operand.prologue = Some(prologue);
    Some(contraction)
}
