//! What a task's code is expected to take, with its memory in cache.

use super::Move;
use super::code::{Code, Gathering, Stage, Staging};
use super::task::Task;
use crate::planner::Planner;
use crate::scalar::{Routine, Shape};

impl Task<'_> {
    /// The cycles of the whole task, on one thread, if it is applied to rectangles of this many rows and columns.
    pub fn cycles(&self, planner: &Planner, [rows, cols]: [usize; 2]) -> f64 {
        let (space, body) = self.joined();
        // A tensor that can stand in for the port needs no work.
        if Move::of(self, &body, space.row_axis(), usize::MAX).is_some_and(|plain| plain.is_direct(&space)) {
            return 0.0;
        }
        let (costs, kernels) = (planner.costs(), planner.kernels::<f32>());
        let (lanes, registers) = (kernels.lanes(), kernels.registers());
        let code = Code::new(self, &space, body, usize::MAX);
        let (rows, cols) = if space.is_turned { (cols, rows) } else { (rows, cols) };
        let most = code.limits().largest(code.width.min(cols));
        let (rows, cols) = (most.rows.min(rows).min(space.dims[space.row_axis()]) as f64, most.cols);

        let stage = |Stage { program, bindings }: &Stage, rows: f64, cols: usize| {
            let work = program.work();
            let is_emitted = Routine::can_emit(program, planner.isa) && planner.core.emits_code;
            let instruction = if is_emitted { costs.instruction } else { costs.interpreted_instruction };
            // Only so many vectors are interleaved as the row and the registers have room for.
            let interleaved = cols.div_ceil(lanes).min(Routine::unrolled(&work, registers));
            let waiting = (work.latency as f64 - costs.hidden_latency) / interleaved as f64;
            let per_vector =
                (work.per_point as f64 * instruction).max(waiting) + (work.calls * lanes) as f64 * costs.library_call;
            let per_row =
                cols.div_ceil(lanes) as f64 * per_vector + work.per_row as f64 * instruction + costs.starting_row;
            bindings.len() as f64 * costs.binding + rows * per_row
        };
        let staging = |Staging { access, parameter, .. }: &Staging| {
            let per_element = match (access.col_stride, access.row_stride) {
                _ if access.view.data_type.bits() <= 8 => costs.gathering,
                (0 | 1, _) => costs.copying,
                (_, 1) if rows >= lanes as f64 => costs.transposing,
                _ => costs.gathering,
            };
            per_element * cols as f64 * if parameter.shape == Shape::FULL { rows } else { 1.0 }
        };
        let gather = |Gathering { terms, gather, .. }: &Gathering<Stage>| {
            let covered = |shape: Shape| (if shape.by_row { rows } else { 1.0 }, if shape.by_col { cols } else { 1 });
            let offsets = terms.iter().map(|(own, _, shape)| stage(own, covered(*shape).0, covered(*shape).1));
            let takes_rows = gather.access.col_stride == 1 && terms.iter().all(|(.., shape)| !shape.by_col);
            let ((rows, cols), per_element) =
                (covered(gather.parameter.shape), if takes_rows { costs.copying } else { costs.gathering });
            offsets.sum::<f64>() + rows * (costs.starting_row + per_element * cols as f64)
        };
        let per_tile = code.points.as_ref().map_or(0.0, |points| stage(points, rows, cols))
            + code.gathers.iter().map(gather).sum::<f64>()
            + code.turned_ports.len() as f64 * costs.transposing * rows * cols as f64
            + code.columns.as_ref().map_or(0.0, |columns| stage(columns, 1.0, cols))
            + code.loads.iter().chain(&code.stores).map(staging).sum::<f64>();
        per_tile * space.dims.iter().map(|&size| size as f64).product::<f64>() / (rows * cols as f64)
    }
}
