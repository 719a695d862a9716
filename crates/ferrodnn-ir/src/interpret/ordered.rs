//! The primitives in which the order of elements matters: scatter, sort and scan.

use std::cmp::Ordering;

use super::Cells;
use crate::{Binary, OutOfRange, Scalar, Scan, Scatter, Sort, View};

pub(super) fn scatter(scatter: &Scatter, cells: &Cells) {
    let Scatter { index, source, target, combine, .. } = scatter;
    cells.for_each_index(&source.dims, |at| match scatter.slice_at(cells.read(index, index.position(at)).as_i64()) {
        Ok(Some(slice)) => {
            let (position, update) =
                (target.position(&[&[slice], &at[1..]].concat()), cells.read(source, source.position(at)));
            let combined = combine.map_or(update, |function| function.apply(cells.read(target, position), update));
            cells.write(target, position, combined);
        }
        Ok(None) => {}
        Err(OutOfRange) => cells.met_bad_index.set(true),
    });
}

pub(super) fn sort(Sort { keys, order, descending }: &Sort, cells: &Cells) {
    cells.for_each_index(&keys.dims[..keys.dims.len() - 1], |row| {
        let mut entries = Vec::from_iter(positions(keys, row).map(|position| cells.read(keys, position)).zip(0..));
        entries.sort_by(|&(a, _), &(b, _)| if *descending { compare(b, a) } else { compare(a, b) });
        positions(order, row)
            .zip(entries)
            .for_each(|(position, (_, at))| cells.write(order, position, Scalar::Int(at)));
    });
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
        _ => a.as_i64().cmp(&b.as_i64()),
    }
}

pub(super) fn scan(Scan { input, output }: &Scan, cells: &Cells) {
    cells.for_each_index(&input.dims[..input.dims.len() - 1], |row| {
        let mut sum = Scalar::Int(0);
        for (from, to) in positions(input, row).zip(positions(output, row)) {
            sum = Binary::Add.apply(sum, cells.read(input, from));
            cells.write(output, to, sum);
        }
    });
}

/// Where the elements of a row are.
fn positions(view: &View, row: &[usize]) -> impl Iterator<Item = usize> {
    let (first, stride) = (view.position(row), view.strides[row.len()]);
    (0..view.dims[row.len()]).map(move |at| first + at * stride)
}
