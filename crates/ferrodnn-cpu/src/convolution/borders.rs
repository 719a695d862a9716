//! A dilated convolution as zones of outputs, each without the taps that would meet only padding there.
//!
//! A wide dilation has padding to match, so on a small image most of the products would be zeros.

use std::ops::Range;

use super::geometry::Sweep;
use super::{Forward, direct, moved};
use crate::planner::Planner;
use crate::simd::Cell;

/// Each tap adds up to two zones along its axis, and each zone packs its own part of the filter.
const MOST_TAPS: usize = 3;
/// How much slower the microkernel runs on the short blocks of zones.
const SHORT_BLOCKS: f64 = 1.05;

/// Runs of outputs, each with the taps that it keeps: at least one, so that it is still a convolution.
fn along(whole: Sweep) -> Vec<(Range<usize>, Range<usize>)> {
    let reach = |tap: usize| whole.real(whole.first + (tap * whole.dilation) as isize, whole.stride, whole.outputs);
    let mut cuts: Vec<_> = (0..whole.taps).map(reach).flat_map(|outputs| [outputs.start, outputs.end]).collect();
    cuts.extend([0, whole.outputs]);
    cuts.sort_unstable();
    cuts.dedup();
    let kept = |output| Some(whole.real_taps(output)).filter(|taps| !taps.is_empty()).unwrap_or(0..1);
    cuts.windows(2).map(|ends| (ends[0]..ends[1], kept(ends[0]))).collect()
}

fn zone(whole: &Forward, axis: usize, outputs: Range<usize>, taps: Range<usize>) -> Forward {
    let (mut geometry, sweep) = (whole.geometry, whole.geometry.sweeps[axis]);
    geometry.sweeps[axis] = Sweep {
        outputs: outputs.len(),
        taps: taps.len(),
        dilation: if taps.len() > 1 { sweep.dilation } else { 1 },
        first: sweep.first + (outputs.start * sweep.stride + taps.start * sweep.dilation) as isize,
        ..sweep
    };
    let first_tap = if geometry.reversed { sweep.taps - taps.end } else { taps.start };
    Forward {
        geometry,
        x: whole.x.clone(),
        prologue: None,
        filter: whole.filter.sliced(axis, first_tap, taps.len(), 1),
        epilogue: moved(&whole.epilogue, |view| view.sliced(axis, outputs.start, outputs.len(), 1)),
    }
}

/// The zones, along the axes on which they are expected to pay. `None` if they do on no axis.
pub(super) fn of<E: Cell>(planner: &Planner, whole: &Forward) -> Option<Vec<Forward>> {
    let cycles = |pieces: &[Forward]| pieces.iter().map(|piece| direct::cycles::<E>(planner, piece)).sum::<f64>();
    let mut best: Option<Vec<Forward>> = None;
    for (axis, sweep) in whole.geometry.sweeps.into_iter().enumerate() {
        if sweep.dilation > 1 && sweep.taps <= MOST_TAPS {
            let pieces = best.as_deref().unwrap_or(std::slice::from_ref(whole));
            let cut = |piece| along(sweep).into_iter().map(move |(outputs, taps)| zone(piece, axis, outputs, taps));
            let zones: Vec<_> = pieces.iter().flat_map(cut).collect();
            if planner.prefers(cycles(&zones) * SHORT_BLOCKS < cycles(pieces)) {
                best = Some(zones);
            }
        }
    }
    best
}
