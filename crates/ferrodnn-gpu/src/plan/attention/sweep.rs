//! How a sweep shares the scores out into jobs, on any card.

use ferrodnn_ir::{Attention, Spans};

use super::goal::Goal;
use super::operands::AttentionOperands;
use super::sequence::{HEAD, ROW};
use crate::kernel::{Divisor, Int, KernelBuilder};

/// The kernels that run a sweep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    /// `hopper/attention.cuh`.
    Hopper,
    /// `attention/mma.cuh`.
    Pipelined,
    /// `attention/tiles.cuh`.
    General,
}

/// How a sweep cuts the scores.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScoreTile {
    pub family: Family,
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

    /// What the mask leaves of the streamed positions, for each owned one.
    pub fn spans(&self) -> Option<&'a Spans> {
        if self.goal.owns_keys() { &self.attention.queries_seeing } else { &self.attention.keys_seen }.as_ref()
    }

    /// Whether jobs are likely to get longer or shorter along the owned positions.
    pub fn is_triangular(&self) -> bool {
        let Attention { band, mask, .. } = self.attention;
        let may_be_causal = mask.as_ref().is_some_and(|mask| mask.strides[ROW] != 0) && self.spans().is_some();
        band.left.is_some() != band.right.is_some() || may_be_causal
    }

    pub fn blocks(&self) -> usize {
        self.lengths()[0].div_ceil(self.tile.rows / self.tile.pack)
    }

    fn heads_per_job(&self) -> usize {
        match self.goal {
            Goal::Output | Goal::Dq | Goal::RoundedDq | Goal::DMask => self.tile.pack,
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
            Goal::Dq | Goal::RoundedDq | Goal::Dk => head_dim,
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
        let is_paired = self.operands.is_for_hopper && self.is_triangular() && self.jobs() > multiprocessors;
        let members = if is_paired { 2 } else { 1 };
        let per_head = self.blocks().div_ceil(members);
        let units = self.jobs() / self.blocks() * per_head;
        kernel.field("units", units).field("members", Int(members)).field("blocks", self.blocks());
        kernel.field("blocks_per_head", Divisor(per_head)).field("splits", Divisor(self.tile.splits));
        kernel.field("column_parts", Divisor(self.column_parts())).field("heads_per_job", self.heads_per_job());
        kernel.field("head_units", Divisor(self.attention.q.view.dims[HEAD] / self.heads_per_job()));
        let spans = self.spans();
        kernel.optional("span_begins", spans.map(|own| &own.begin)).optional("span_ends", spans.map(|own| &own.end));
        kernel.optional("span_zeros", spans.map(|own| &own.zeros));
        kernel
            .optional("span_heads", spans.map(|own| if own.end.strides[HEAD] == 0 { 1 } else { self.heads_per_job() }));
        units
    }
}
