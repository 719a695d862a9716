//! How a sweep shares the scores out into jobs, on any card.

use ferrodnn_ir::Attention;

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::{HEAD, ROW};
use crate::kernel::{Divisor, Int, KernelBuilder};

/// How a sweep cuts the scores.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScoreTile {
    pub rows: usize,
    pub step: usize,
    /// The columns of the result that one job computes.
    pub width: usize,
    /// The heads that share a tile's rows.
    pub pack: usize,
    pub splits: usize,
}

pub(super) struct ScoreSweep<'a> {
    pub attention: &'a Attention,
    pub operands: &'a AttentionOperands,
    pub goal: Goal,
    pub tile: ScoreTile,
}

impl<'a> ScoreSweep<'a> {
    /// The owned positions and the streamed ones.
    pub fn lengths(&self) -> [usize; 2] {
        let (queries, keys) = (self.attention.q.view.dims[ROW], self.attention.keys);
        if self.goal.owns_keys() { [keys, queries] } else { [queries, keys] }
    }

    pub fn blocks(&self) -> usize {
        self.lengths()[0].div_ceil(self.tile.rows / self.tile.pack)
    }

    fn heads_per_job(&self) -> usize {
        match self.goal {
            Goal::Output | Goal::Dq | Goal::DMask => self.tile.pack,
            Goal::Dk | Goal::DkAndDv | Goal::AllGradients => self.operands.group(&self.operands.k),
            Goal::Dv => self.operands.group(&self.operands.v),
        }
    }

    fn column_parts(&self) -> usize {
        let [head_dim, width] = self.operands.widths();
        let columns = match self.goal {
            _ if self.operands.is_for_hopper => 1,
            Goal::DMask => 1,
            Goal::Output | Goal::Dv => width,
            Goal::Dq | Goal::Dk => head_dim,
            Goal::DkAndDv | Goal::AllGradients => head_dim.max(width),
        };
        columns.div_ceil(self.tile.width)
    }

    pub fn jobs(&self) -> usize {
        let dims = &self.attention.q.view.dims;
        dims[0] * (dims[HEAD] / self.heads_per_job()) * self.column_parts() * self.tile.splits * self.blocks()
    }

    /// Defines what `attention/job.cuh` needs, and gives the number of units that blocks take.
    pub fn define_jobs(&self, kernel: &mut KernelBuilder, multiprocessors: usize) -> usize {
        // Resident blocks get equal work if each long job is paired with a short one.
        let is_triangular = self.attention.band.left.is_some() != self.attention.band.right.is_some();
        let members = if self.operands.is_for_hopper && is_triangular && self.jobs() > multiprocessors { 2 } else { 1 };
        let per_head = self.blocks().div_ceil(members);
        let units = self.jobs() / self.blocks() * per_head;
        kernel.field("units", units).field("members", Int(members)).field("blocks", self.blocks());
        kernel.field("blocks_per_head", Divisor(per_head)).field("splits", Divisor(self.tile.splits));
        kernel.field("column_parts", Divisor(self.column_parts())).field("heads_per_job", self.heads_per_job());
        kernel.field("head_units", Divisor(self.attention.q.view.dims[HEAD] / self.heads_per_job()));
        units
    }
}
