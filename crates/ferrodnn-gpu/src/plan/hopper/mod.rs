//! GEMMs on Hopper's warpgroup tensor cores, fed by TMA.

pub(super) mod convolution;
mod epilogue;
mod exit;
pub(super) mod experts;
pub(super) mod fp8;
pub(super) mod matmul;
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

/// Whether the kernels here multiply this type.
pub(super) fn takes(planner: &Planner, element: DataType) -> bool {
    planner.target.is_hopper() && element.bits() == 16
}
