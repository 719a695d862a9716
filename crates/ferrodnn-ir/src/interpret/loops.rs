//! Scalar code, maps and reductions.

use super::Cells;
use crate::{Body, Loop, Op, Scalar, Type, for_each_index, uniform};

/// Computes a body's values at one point. Those of reductions are left as they are in `values`.
pub(super) fn evaluate(
    body: &Body,
    index: &[usize],
    sum_of: impl Fn(usize) -> f64,
    cells: &Cells,
    values: &mut Vec<Scalar>,
) {
    values.resize(body.ops.len(), Scalar::Int(0));
    for (value, op) in body.ops.iter().enumerate() {
        values[value] = match *op {
            Op::Constant(_, constant) => constant,
            Op::Load(ref view) => cells.read(view, view.position(index)),
            Op::LoadBlock(ref view, ref block) => {
                let index: Vec<_> = index.iter().zip(block).map(|(i, size)| i / size).collect();
                cells.read(view, view.position(&index))
            }
            Op::Gather { ref view, offset, reach } => match usize::try_from(values[offset].as_i64()) {
                Ok(offset) if offset < reach => cells.read(view, view.position(index) + offset),
                _ => Type::of(view.data_type).convert(Scalar::Int(0)),
            },
            Op::Index(ref weights) => {
                Scalar::Int(index.iter().zip(weights).map(|(i, weight)| (i * weight) as i64).sum())
            }
            Op::Accumulator(_, number) => Scalar::Float(sum_of(number)),
            Op::Unary(function, x) => function.apply(values[x]),
            Op::Binary(function, x, y) => function.apply(values[x], values[y]),
            Op::Select(condition, x, y) => values[if values[condition].is_true() { x } else { y }],
            Op::MulAdd(x, y, z) => Scalar::Float(values[x].as_f64() * values[y].as_f64() + values[z].as_f64()),
            Op::Cast(to, x) => to.convert(values[x]),
            Op::Wrap(data_type, x) => values[x].wrapped(data_type),
            Op::Round(data_type, x) => values[x].rounded(data_type),
            Op::RoundUp(data_type, x) => Scalar::Float(values[x].rounded_up(data_type).as_f64()),
            Op::Uniform(seed, offset, counter) => {
                Scalar::Float(uniform(values[seed].as_i64(), values[offset].as_i64(), values[counter].as_i64()).into())
            }
            Op::Reduce(..) => continue,
        };
    }
}

/// An epilogue finds the sums of each operand pair in `accumulators`, in row-major order.
pub(super) fn run(kernel: &Loop, accumulators: &[Vec<f64>], cells: &Cells) {
    let sum_at = |index: &[usize], pair: usize| accumulators[pair][super::flatten(index.iter().copied(), &kernel.dims)];
    let (body, passes) = (&kernel.body, kernel.passes());
    let dims_where = |reduced: bool| -> Vec<usize> {
        kernel.dims.iter().zip(&kernel.reduced).map(|(&size, &own)| if own == reduced { size } else { 1 }).collect()
    };
    let (row_dims, kept_dims) = (dims_where(true), dims_where(false));
    let (mut values, mut index) = (Vec::new(), kernel.dims.clone());
    let mut sums_across_rows = std::collections::HashMap::new();
    let depths = kernel.depths();
    // An offset means nothing before the reductions that it comes from are finished.
    let check_offsets = |values: &[Scalar], finished: usize| {
        for op in &body.ops {
            if let Op::Gather { offset, reach, .. } = *op
                && depths[offset] <= finished
                && values[offset].as_i64() >= reach as i64
            {
                cells.met_bad_index.set(true);
            }
        }
    };

    cells.for_each_index(&kept_dims, |row| {
        for (number, pass) in passes.iter().enumerate() {
            let mut terms = Vec::from_iter(pass.reductions.iter().map(|_| Vec::with_capacity(kernel.row_len())));
            for_each_index(&row_dims, |along| {
                index.iter_mut().zip(row.iter().zip(along)).for_each(|(i, (row, along))| *i = row + along);
                evaluate(body, &index, |pair| sum_at(&index, pair), cells, &mut values);
                check_offsets(&values, number);
                for (terms, &reduction) in terms.iter_mut().zip(&pass.reductions) {
                    terms.extend(body.ops[reduction].operands().map(|x| values[x]));
                }
                for store in &pass.stores {
                    let (position, value) = (store.view.position(&index), values[store.value]);
                    if store.across_rows {
                        let sum = sums_across_rows.entry((store.view.buffer, position)).or_insert(0.0);
                        *sum += value.as_f64();
                        cells.write(&store.view, position, Scalar::Float(*sum));
                    } else {
                        cells.write(&store.view, position, value);
                    }
                }
            });
            for (terms, &value) in terms.into_iter().zip(&pass.reductions) {
                let Op::Reduce(reduction, _) = body.ops[value] else { unreachable!("a pass lists reductions") };
                values[value] = match reduction.combiner() {
                    Some(function) => {
                        terms.into_iter().reduce(|a, b| function.apply(a, b)).expect("rows are not empty")
                    }
                    None => Scalar::Float(variance(&terms)),
                };
            }
        }
        if kernel.reduces() {
            evaluate(body, row, |pair| sum_at(row, pair), cells, &mut values);
            check_offsets(&values, usize::MAX);
            kernel
                .row_stores()
                .for_each(|store| cells.write(&store.view, store.view.position(row), values[store.value]));
        }
    });
}

fn variance(terms: &[Scalar]) -> f64 {
    let count = terms.len() as f64;
    let mean = terms.iter().map(|x| x.as_f64()).sum::<f64>() / count;
    terms.iter().map(|x| (x.as_f64() - mean).powi(2)).sum::<f64>() / count
}
