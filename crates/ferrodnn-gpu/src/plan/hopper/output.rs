//! What an epilogue costs for each of a tile's results.

use ferrodnn_ir::Op;

use crate::body::{Elementwise, instructions};
use crate::plan::gemm::epilogue::{StagedEpilogue, TileAxes};

#[derive(Clone, Copy, Debug)]
pub(super) struct TileOutput {
    pub instructions: f64,
    /// Whether it needs few registers: it stores 16 bits once for each sum, and loads no tensor of the result's size.
    pub is_light: bool,
    /// The bytes of the output that lie side by side in a tile.
    pub run_bytes: usize,
}

impl TileOutput {
    pub fn of(map: &Elementwise, lines: TileAxes) -> Self {
        let (axis, run) = lines.rows.filter(|_| StagedEpilogue::runs_down_rows(map, lines)).unwrap_or(lines.columns);
        Self {
            is_light: map.output().data_type.bits() == 16
                && map.body.stores.len() <= map.body.ops.iter().filter(|op| matches!(op, Op::Accumulator(..))).count()
                && map.body.loads().all(|view| view.distinct() < view.volume()),
            instructions: instructions(&map.body),
            run_bytes: map.output().data_type.bytes(if map.output().strides[axis] == 1 { run } else { 1 }),
        }
    }
}
