//! Splits a loop after its first pass, so that an epilogue can take that pass.

use crate::{Body, DataType, Loop, Op, Program, Store, Type, dense_strides};

/// A loop of the first pass alone, and one of the rest if there is any. The first's results reach the second through new
/// temporaries.
pub(super) fn split(kernel: &Loop, program: &mut Program) -> Option<(Loop, Option<Loop>)> {
    let Loop { dims, reduced, body } = kernel;
    let depths = kernel.depths();
    let is_early = |store: &&Store| depths[store.value] <= usize::from(kernel.is_row_store(store));
    let (early, late): (Vec<_>, Vec<_>) = body.stores.iter().partition(is_early);
    let [mut first, mut rest] =
        [early, late].map(|stores| Body { ops: body.ops.clone(), stores: stores.into_iter().cloned().collect() });

    let is_statistic = |value: usize| matches!(body.ops[value], Op::Reduce(..)) && depths[value] == 1;
    let needed = rest.needs(rest.stores.iter().map(|store| store.value), is_statistic);
    let row_dims = Vec::from_iter(dims.iter().zip(reduced).map(|(&size, &reduced)| if reduced { 1 } else { size }));
    let strides = dense_strides(&row_dims, &body.loads().max_by_key(|view| view.distinct())?.strides);
    for value in (0..body.ops.len()).filter(|&value| needed[value] && is_statistic(value)) {
        let data_type = match body.type_of(value) {
            Type::F32 => DataType::Float,
            Type::F64 => DataType::Double,
            Type::Bool | Type::I64 => DataType::Int64,
        };
        let view = program.temporary("statistic", data_type, &row_dims, &strides).broadcast(dims);
        first.store(view.clone(), value);
        rest.ops[value] = Op::Load(view);
    }
    first.prune();
    rest.prune();
    let rest = if rest.stores.is_empty() { None } else { Some(Loop::new(dims, reduced, rest)?) };
    let sums_across_rows = first.stores.iter().any(|store| store.across_rows);
    Some((Loop::new(dims, reduced, first).filter(|first| first.reduces() && !sums_across_rows)?, rest))
}
