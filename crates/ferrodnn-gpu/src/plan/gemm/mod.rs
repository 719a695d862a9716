//! Contractions as GEMMs: their descriptions and epilogues, and the kernel that runs them on any card.

pub(super) mod convolution;
pub(super) mod epilogue;
pub(super) mod index_map;
pub(super) mod matmul;
pub(super) mod portable;
pub(super) mod skinny;
mod tiling;
pub(super) mod weights;
