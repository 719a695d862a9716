//! GEMMs on Hopper's warpgroup tensor cores, fed by TMA.

pub(super) mod convolution;
mod epilogue;
mod exit;
pub(super) mod experts;
pub(super) mod fp8;
pub(super) mod matmul;
mod output;
pub(super) mod pixels;
mod tiling;
pub(super) mod wgrad;

use ferrodnn_ir::DataType;

use super::planner::Planner;

/// The rows and K of one instruction.
pub(super) const MMA_ROWS: usize = 64;
pub(super) const MMA_K: usize = 16;
pub(super) const WARPGROUP: usize = 128;
/// TMA's coordinates are 32 bits wide, and a last tile overshoots.
pub(super) const MOST_SIZE: usize = 1 << 30;

/// Whether all the kernels here multiply this type.
pub(super) fn takes(planner: &Planner, element: DataType) -> bool {
    planner.target.is_hopper() && element.bits() == 16
}

/// Whether those do whose operands can both be contiguous along K, as TF32 must.
pub(super) fn takes_along_k(planner: &Planner, element: DataType) -> bool {
    takes(planner, element) || (planner.target.is_hopper() && element == DataType::Float && planner.allows_tf32)
}

/// The kernels count K in units of 16 bits.
fn units_of(element: DataType, count: usize) -> usize {
    element.bytes(count).div_ceil(2)
}

fn elements_in(element: DataType, units: usize) -> usize {
    16 * units / element.bits()
}

/// Records whether a GEMM rounds to TF32, and gives the start of its description.
fn note_precision(planner: &mut Planner, element: DataType) -> &'static str {
    planner.step.rounds_to_tf32 |= element == DataType::Float;
    if element == DataType::Float { "TF32 " } else { "" }
}
