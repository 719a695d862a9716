//! Attention, a tile of queries against a block of keys at a time, so that its memory is linear in their numbers.
//!
//! Scores are held transposed, with the queries on the lanes. Keys and values are then the A operands of GEMMs,
//! which are read where they lie, and a softmax never has to combine the lanes of a vector. Heads that share their keys
//! and values share a tile when there are few queries, as in decoding.

mod backward;
mod forward;
mod gradients;
mod mask_gradient;
mod paired;
mod queries;
mod rows;
mod scores;

use ferrodnn_ir::{Attention, AttentionPass};

use crate::planner::Planner;
use crate::simd::Cell;

pub(crate) fn plan<E: Cell>(planner: &mut Planner, attention: &Attention) {
    match &attention.pass {
        AttentionPass::Forward { o, stats, max, sum_exp } => {
            forward::plan::<E>(planner, attention, o, [stats, max, sum_exp])
        }
        AttentionPass::Backward { o, d_o, stats, dq, dk, dv, d_mask } => {
            backward::plan::<E>(planner, attention, [o, d_o, stats], [dq, dk, dv]);
            if let Some(d_mask) = d_mask {
                mask_gradient::plan::<E>(planner, attention, [o, d_o, stats], d_mask);
            }
        }
    }
}
