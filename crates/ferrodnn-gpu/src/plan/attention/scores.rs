//! What `attention/scores.cuh` needs: the band, the scale, masks and dropout.

use ferrodnn_ir::{Attention, Dropout, Number};

use super::sequence::{COLUMN, ROW};
use super::sweep::ScoreSweep;
use crate::kernel::{FieldValue, Int, KernelBuilder};
use crate::plan::planner::Planner;
use crate::target::Vendor;

pub(super) fn define_scores(planner: &Planner, kernel: &mut KernelBuilder, sweep: &ScoreSweep) {
    let attention = sweep.attention;
    let Attention { band, scale, mask, slopes, sink, lengths, dropout, precision, .. } = attention;
    let number = |number: &Number| match number {
        Number::Constant(value) => FieldValue::real(*value, *precision),
        Number::Stored(view) => view.into(),
    };
    let everything = attention.q.view.dims[ROW] + attention.keys;
    let [left, right] = [band.left, band.right].map(|reach| reach.map_or(everything, |reach| reach.min(everything)));
    kernel.field("left", left).field("right", right).field("bottom_right", Int(band.bottom_right.into()));
    kernel.constant("PLAIN", may_be_plain(sweep)).field("scale", number(scale));
    let suits = |&run: &usize| {
        // Runs of eight are shared out among the lanes of a row as NVIDIA's fragments have them.
        let shares_runs = planner.target.vendor() == Vendor::Nvidia && sweep.tile.step >= 32;
        let mask = mask.as_ref().filter(|mask| run == 2 || (mask.data_type.bits() == 16 && shares_runs));
        !sweep.goal.owns_keys()
            && attention.keys.is_multiple_of(run)
            && mask.is_some_and(|mask| planner.buffers.is_aligned(mask, COLUMN, run))
    };
    kernel.constant("MASK_RUN", [8, 2].into_iter().find(suits).unwrap_or(1));
    kernel.optional("mask", mask.as_ref()).optional("slopes", slopes.as_ref()).optional("sinks", sink.as_ref());
    kernel.optional("key_counts", lengths.as_ref().map(|(_, keys)| keys));
    let (keep_mask, seed) = match dropout {
        Some(Dropout::Given { mask, .. }) => (Some(mask), None),
        Some(Dropout::Random { seed, .. }) => (None, Some(seed.with_axes([]))),
        None => (None, None),
    };
    kernel.optional("keep_mask", keep_mask).optional("seed", seed.as_ref());
    match dropout {
        Some(Dropout::Given { scale, .. }) => kernel.field("keep_scale", number(scale)),
        Some(Dropout::Random { probability, offset, .. }) => {
            kernel.field("seed_offset", &offset.with_axes([]));
            // In the upper half of a word. Where no draw reaches it, all are kept with a factor of zero.
            let least_kept = u16::try_from((f64::from(*probability) * 65536.0).ceil() as u32).ok();
            let scale = least_kept.map_or(0.0, |_| 1.0 / (1.0 - f64::from(*probability)));
            kernel.field("keep_scale", FieldValue::real(scale, *precision));
            kernel.field("least_kept", FieldValue::Int(i32::from(least_kept.unwrap_or(0)) << 16))
        }
        None => kernel,
    };
}

/// Whether the scores are what `attention/scores.cuh` calls plain, in jobs that need not read the mask.
fn may_be_plain(sweep: &ScoreSweep) -> bool {
    let Attention { mask, slopes, scale, .. } = sweep.attention;
    sweep.operands.element.bits() == 16
        && (mask.is_none() || sweep.spans().is_some())
        && slopes.is_none()
        && matches!(scale, Number::Constant(scale) if (1e-10..1e10).contains(scale))
}
