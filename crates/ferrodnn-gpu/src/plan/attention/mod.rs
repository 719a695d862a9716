//! Attention. Every kernel is a sweep: it owns some rows of the scores, and streams the other side past them.

mod backward;
mod dispatch;
mod forward;
mod goal;
mod hopper;
mod operands;
mod portable;
mod scores;
mod sequence;
mod sweep;

use ferrodnn_ir::{Attention, AttentionPass};

use super::planner::Planner;

pub(super) fn plan(planner: &mut Planner, attention: &Attention) {
    match attention.pass {
        AttentionPass::Forward { .. } => forward::plan(planner, attention),
        AttentionPass::Backward { .. } => backward::plan(planner, attention),
    }
}
