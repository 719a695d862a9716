//! The index map of an implicit GEMM: it cuts each of batch, row, column and K into modes, which move along the
//! axes of the tensors.

use crate::kernel::{Divisor, FieldValue, KernelBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::plan) enum GemmAxis {
    Batch,
    Row,
    Column,
    K,
}

/// The tensors, in the order in which everything here lists them.
pub(in crate::plan) const A: usize = 0;
pub(in crate::plan) const B: usize = 1;
pub(in crate::plan) const OUTPUT: usize = 2;

/// An axis, and how far a step of a mode moves along it.
pub(in crate::plan) type Move = Option<(usize, isize)>;

#[derive(Clone, Debug)]
struct IndexMode {
    gemm_axis: GemmAxis,
    size: usize,
    moves: [Move; 3],
}

#[derive(Clone, Debug, Default)]
pub(in crate::plan) struct IndexMap {
    /// By GEMM axis, the innermost first.
    modes: Vec<IndexMode>,
    /// The tensors and axes that a GEMM may leave, each with its coordinate when all modes are zero.
    borders: Vec<(usize, usize, isize)>,
    /// Whether `a` is also skipped at the values of K where `b` is, so that a NaN in it meets no stand-in zero.
    pub skips_together: bool,
}

impl IndexMap {
    /// Adds a mode outside those that its GEMM axis has.
    pub fn push(&mut self, gemm_axis: GemmAxis, size: usize, moves: [Move; 3]) {
        self.modes.insert(
            self.modes.partition_point(|mode| mode.gemm_axis <= gemm_axis),
            IndexMode { gemm_axis, size, moves },
        );
    }

    /// Says that a tensor's axis starts at `origin`, and that what lies outside it is skipped.
    pub fn border(&mut self, tensor: usize, axis: usize, origin: isize) {
        self.borders.push((tensor, axis, origin));
    }

    pub fn size(&self, gemm_axis: GemmAxis) -> usize {
        self.modes.iter().filter(|mode| mode.gemm_axis == gemm_axis).map(|mode| mode.size).product()
    }

    /// The axis that neighbours on a GEMM axis lie along, and the length of the runs of them that are never cut by a
    /// border.
    pub fn run(&self, gemm_axis: GemmAxis, tensor: usize) -> Option<(usize, usize)> {
        let mode = self.modes.iter().find(|mode| mode.gemm_axis == gemm_axis && mode.size > 1)?;
        let (axis, weight) = mode.moves[tensor]?;
        let is_bordered =
            |(own, own_move): (usize, &Move)| own_move.is_some_and(|(axis, _)| self.origin(own, axis).is_some());
        Some((axis, if weight == 1 && !mode.moves.iter().enumerate().any(is_bordered) { mode.size } else { 1 }))
    }

    fn origin(&self, tensor: usize, axis: usize) -> Option<isize> {
        self.borders.iter().find(|border| (border.0, border.1) == (tensor, axis)).map(|border| border.2)
    }

    /// Defines the tables of `gemm/portable.cu`, for tensors of these dims.
    pub fn define(&self, kernel: &mut KernelBuilder, dims: [&[usize]; 3]) {
        let most_axes = dims.iter().map(|dims| dims.len()).max().unwrap_or(0);
        let axes = || (0..3).flat_map(|tensor| (0..most_axes).map(move |axis| (tensor, axis)));
        let moves = || (0..3).flat_map(|tensor| self.modes.iter().map(move |mode| mode.moves[tensor]));
        kernel.constant("MOST_AXES", most_axes).constant("MODES", self.modes.len());
        kernel.constant("SKIPS_TOGETHER", self.skips_together);
        kernel.constants("MODE_GEMM_AXIS", self.modes.iter().map(|mode| mode.gemm_axis as usize));
        kernel.constants("MODE_AXIS", moves().map(|own| own.map_or(-1, |(axis, _)| axis as isize)));
        kernel.constants("CHECKED", axes().map(|(tensor, axis)| self.origin(tensor, axis).is_some()));
        kernel.field("mode_sizes", FieldValue::array(self.modes.iter().map(|mode| Divisor(mode.size))));
        kernel.field("mode_weights", FieldValue::array(moves().map(|own| own.map_or(0, |(_, weight)| weight))));
        kernel.field("origins", FieldValue::array(axes().map(|(tensor, axis)| self.origin(tensor, axis).unwrap_or(0))));
        kernel.field(
            "sizes",
            FieldValue::array(axes().map(|(tensor, axis)| dims[tensor].get(axis).copied().unwrap_or(1))),
        );
    }
}
