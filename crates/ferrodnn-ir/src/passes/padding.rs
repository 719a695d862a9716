//! Row padding: starts each long row of a GEMM's operand on a whole access, as those of a vocabulary seldom do.

use super::CostModel;
use super::layout::{takes_any_strides, views};
use crate::view::WIDEST_ACCESS;
use crate::{Form, Primitive, Program, Role, View};

/// A padded length is no polynomial, so a [`Stencil`](crate::Stencil) gives up if it varies. Beside kernels on rows of
/// this length, lowering again is cheap.
const LEAST_ROW: usize = 8192;

pub(super) fn pad_rows(program: &mut Program, costs: &dyn CostModel) {
    let operands = program.kernels.iter().flat_map(|kernel| match &kernel.primitive {
        Primitive::Contraction(own) if own.form == Form::Matmul => own.operand_reads().cloned().collect(),
        _ => Vec::new(),
    });
    for operand in Vec::from_iter(operands) {
        let row = operand.axes().find(|&(_, stride)| stride == 1).map_or(0, |(size, _)| size);
        let padded = row.next_multiple_of(WIDEST_ACCESS / operand.data_type.bytes(1));
        if row >= LEAST_ROW && padded > row && program.buffer(operand.buffer).role == Role::Temporary {
            try_padding(program, costs, &operand, [row, padded]);
        }
    }
}

fn try_padding(program: &mut Program, costs: &dyn CostModel, operand: &View, [row, padded]: [usize; 2]) -> Option<()> {
    let moved = |distance: usize| distance / row * padded + distance % row;
    let is_own = |view: &View| view.buffer == operand.buffer;
    let stays_in_row = |view: &View| {
        view.offset % row + view.axes().map(|(size, stride)| (size - 1) * (stride % row)).sum::<usize>() < row
    };
    let users = program.kernels.iter().enumerate().filter(|(_, kernel)| views(&kernel.primitive).any(is_own));
    let (mut changed, mut saving) = (Vec::new(), 0.0);
    for (at, before) in users.map(|(at, kernel)| (at, &kernel.primitive)) {
        if !takes_any_strides(before, operand.buffer) || !views(before).filter(|view| is_own(view)).all(stays_in_row) {
            return None;
        }
        let mut after = before.clone();
        for view in after.views_mut().into_iter().filter(|view| is_own(view)) {
            (view.offset, view.strides) = (moved(view.offset), view.strides.iter().copied().map(moved).collect());
        }
        saving += costs.cost(before)? - costs.cost(&after)?;
        changed.push((at, after));
    }
    if saving > 0.0 {
        let old = program.buffer(operand.buffer).clone();
        let new = program.temporary(&old.name, old.data_type, &[old.len.div_ceil(row) * padded], &[1]).buffer;
        for (at, mut primitive) in changed {
            primitive.views_mut().into_iter().filter(|view| is_own(view)).for_each(|view| view.buffer = new);
            program.kernels[at].primitive = primitive;
        }
    }
    Some(())
}
