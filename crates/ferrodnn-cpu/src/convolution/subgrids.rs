//! A dilated convolution as undilated ones, which Winograd's algorithm can take.
//!
//! The outputs that lie a whole number of dilations apart meet only inputs that do. Such subgrids of one shape, which start
//! on neighbouring lines, are stacked along the depth, so that they share one transform of the filter.

use ferrodnn_ir::View;

use super::geometry::{Geometry, Sweep};
use super::{Forward, moved};

/// Each piece is planned on its own.
const MOST_DILATION: usize = 64;

/// One subgrid along one axis.
#[derive(Clone, Copy)]
struct Subgrid {
    sweep: Sweep,
    first_input: usize,
    first_output: usize,
}

/// `None` unless the sweep moves by 1, and each subgrid has inputs.
fn along(whole: Sweep) -> Option<Vec<Subgrid>> {
    let Sweep { inputs, outputs, stride, dilation, .. } = whole;
    let subgrid = |first_output: usize| {
        let start = whole.first + first_output as isize;
        let (first, first_input) = (start.div_euclid(dilation as isize), start.rem_euclid(dilation as isize) as usize);
        let [inputs, outputs] = [inputs - first_input, outputs - first_output].map(|len| len.div_ceil(dilation));
        Subgrid { sweep: Sweep { inputs, outputs, dilation: 1, first, ..whole }, first_input, first_output }
    };
    (stride == 1 && dilation <= inputs.min(MOST_DILATION)).then(|| (0..dilation.min(outputs)).map(subgrid).collect())
}

/// The pieces of a dilated 3×3 convolution of flat images. Unless those are channels-last, gathering a subgrid costs more
/// than it saves.
pub(super) fn of(Forward { geometry, x, filter, epilogue, .. }: &Forward) -> Option<Vec<Forward>> {
    let [images, deep, down, across] = geometry.sweeps;
    let is_dilated = (down.taps, across.taps) == (3, 3) && down.dilation.max(across.dilation) > 1;
    if !is_dilated || deep != Sweep::pointwise(1) || x.strides[4] != 1 {
        return None;
    }
    let (lines, columns) = (along(down)?, along(across)?);
    let piece = |stack: &[Subgrid], column: &Subgrid| {
        let line = stack[0];
        let part = |view: &View, [top, left]: [usize; 2], [height, width]: [usize; 2]| {
            let mut part = view.sliced(2, top, height, down.dilation).sliced(3, left, width, across.dilation);
            if stack.len() > 1 {
                (part.dims[1], part.strides[1]) = (stack.len(), view.strides[2]);
            }
            part
        };
        let sweeps = [images, Sweep::pointwise(stack.len()), line.sweep, column.sweep];
        Forward {
            geometry: Geometry { sweeps, ..*geometry },
            x: part(x, [line.first_input, column.first_input], [line.sweep.inputs, column.sweep.inputs]),
            prologue: None,
            filter: filter.clone(),
            epilogue: moved(epilogue, |view| {
                part(view, [line.first_output, column.first_output], [line.sweep.outputs, column.sweep.outputs])
            }),
        }
    };
    let stacks = lines.chunk_by(|a, b| a.sweep == b.sweep);
    Some(stacks.flat_map(|stack| columns.iter().map(move |column| piece(stack, column))).collect())
}
