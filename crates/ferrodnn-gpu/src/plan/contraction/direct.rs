//! Gives a GEMM or a convolution, in the shape that it has, to Hopper's kernels or else to the portable one.

use ferrodnn_ir::{Direction, Operand};

use crate::body::joined;
use crate::plan::gemm::convolution::{CHANNEL, ConvProblem, channels_last};
use crate::plan::gemm::matmul::{Gemm, matmul_index_map};
use crate::plan::gemm::portable::PortableGemm;
use crate::plan::gemm::skinny;
use crate::plan::hopper;
use crate::plan::planner::Planner;
use crate::plan::repack::{Boxed, Repack};
use crate::target::ACCESS_BYTES;

const LONG_ROW: usize = 128;

pub(super) fn plan_matmul(planner: &mut Planner, matmul: &Gemm) {
    if skinny::applies(planner, matmul) {
        return skinny::plan(planner, matmul, None);
    }
    if hopper::matmul::applies(planner, matmul) {
        return hopper::matmul::plan(planner, matmul);
    }
    let operands = [&matmul.a, &matmul.b[0]].map(Operand::stored);
    let gemm = PortableGemm::new(operands, matmul_index_map(&matmul.a.dims, &matmul.epilogue.dims), &matmul.epilogue);
    PortableGemm { more_b: &matmul.b[1..], ..gemm }.plan(planner);
}

pub(super) fn plan_convolution(planner: &mut Planner, convolution: &ConvProblem) {
    if hopper::pixels::applies(planner, convolution) {
        return match convolution.direction {
            Direction::Wgrad => hopper::wgrad::plan(planner, convolution),
            _ if is_better_transposed(planner, convolution) => plan_transposed(planner, convolution),
            _ => hopper::convolution::plan(planner, convolution),
        };
    }
    let convolution = with_adjacent_channels(planner, convolution);
    plan_portable(planner, &convolution);
}

/// It reads the operands where they lie.
pub(super) fn plan_portable(planner: &mut Planner, convolution: &ConvProblem) {
    let (operands, index_map) = convolution.implicit_gemm();
    PortableGemm::new(operands.map(Operand::stored), index_map, &convolution.epilogue).plan(planner);
}

/// The tensor cores would wait for operands that are read an element at a time, once for each tap.
fn with_adjacent_channels(planner: &mut Planner, convolution: &ConvProblem) -> ConvProblem {
    let layout = Boxed { element: convolution.element(&planner.target), inner: CHANNEL, batch_rank: 0 };
    let has_whole_runs =
        convolution.group_channels().iter().all(|&count| layout.element.bytes(count).is_multiple_of(ACCESS_BYTES));
    if layout.element.bits() != 16 || !has_whole_runs || planner.is_frugal {
        return convolution.clone();
    }
    let [a, b] = [&convolution.a, &convolution.b].map(|view| layout.prepare(planner, view));
    ConvProblem { a, b, ..convolution.clone() }
}

/// Whether the output's planes are so narrow that a tile would write them in parts of sectors.
fn is_better_transposed(planner: &Planner, convolution: &ConvProblem) -> bool {
    let output = convolution.epilogue.output();
    let (last, is_alone) = (output.dims.len() - 1, convolution.epilogue.body.stores.len() == 1);
    // A long row wastes little at its ends, as long as it takes whole accesses.
    let unit = if output.dims[last] >= LONG_ROW { 8 } else { 16 };
    let is_narrow =
        output.strides[last] == 1 && !output.dims[last].is_multiple_of(unit) && output.data_type.bits() == 16;
    let reads_planes = convolution.epilogue.body.loads().any(|view| view.strides[last] != 0);
    is_alone && is_narrow && !reads_planes && output.dims[CHANNEL].is_multiple_of(8) && !planner.is_frugal
}

/// Writes a channels-last result, and copies that to the output.
fn plan_transposed(planner: &mut Planner, convolution: &ConvProblem) {
    let output = convolution.epilogue.output();
    let result = planner.buffers.scratch(output.data_type, &output.dims, &channels_last(&output.dims));
    let mut inner = convolution.clone();
    inner.epilogue.body.stores[0].view = result.broadcast(&output.dims);
    hopper::convolution::plan(planner, &inner);

    let last = output.dims.len() - 1;
    let mut views = (result, output.clone());
    for axis in (2..last).rev() {
        views = joined(&views.0, axis, last).zip(joined(&views.1, axis, last)).unwrap_or(views);
    }
    Repack::new(&views.0, &views.1, last).plan(planner);
}
