//! Winograd's F(4×4, 3×3) along the last two axes, where the filter is 3×3 and moves by 1.
//!
//! Between the [transforms](crate::kernels::Transform) lie 36 independent GEMMs, one for each point of a tile.
//! Taps along the depth lengthen their K. What the [`guard`] distrusts is computed again directly.
//!
//! Bytes take [a smaller tile](integer), whose arithmetic is exact.

mod filters;
mod forward;
mod gradient;
mod guard;
mod integer;
mod tiles;

use ferrodnn_ir::View;

pub(super) use forward::plan as plan_forward;
pub(super) use gradient::plan as plan_gradient;
pub(super) use integer::{plan as plan_integers, suits as suits_integers};

use super::geometry::{Geometry, Sweep};
use super::{FilterGradient, Forward, direct};
use crate::evaluator::Formula;
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::simd::{Cell, CellFormat};

/// The outputs along each side of a tile, its inputs, and all its points.
const OUTPUTS: usize = 4;
const INPUTS: usize = 6;
const POINTS: usize = INPUTS * INPUTS;
/// The taps of one plane of the filter.
const TAPS: usize = 9;

/// Blocks of fewer tiles waste the microkernel.
const FEWEST_TILES: usize = 6;

/// The sweeps in which each output is a tile, and each tap one of its `side` pixels.
fn tiled(sweeps: [Sweep; 4], side: usize) -> [Sweep; 4] {
    tiled_by(sweeps, OUTPUTS, side)
}

/// The same, for tiles with this many outputs along each side.
fn tiled_by(mut sweeps: [Sweep; 4], outputs: usize, side: usize) -> [Sweep; 4] {
    for sweep in &mut sweeps[2..] {
        *sweep = Sweep { outputs: sweep.outputs.div_ceil(outputs), taps: side, stride: outputs, ..*sweep };
    }
    sweeps
}

fn has_three_by_three(geometry: &Geometry) -> bool {
    geometry.sweeps[2..].iter().all(|sweep| (sweep.taps, sweep.stride, sweep.dilation) == (3, 1, 1))
}

/// The tiles along each axis.
fn tile_counts(geometry: &Geometry) -> [usize; 4] {
    tiled(geometry.sweeps, INPUTS).map(|sweep| sweep.outputs)
}

/// Sums of doubles and of integers are expected to be as exact as the direct algorithm makes them.
fn applies<E: Cell>(planner: &Planner, geometry: &Geometry, operands: [&View; 2]) -> bool {
    !E::IS_DOUBLE
        && !planner.options.forbid_winograd
        && has_three_by_three(geometry)
        && operands.iter().all(|view| view.data_type.is_float())
}

/// The estimated cycles for one group: by the direct algorithm, and by this one without the filter's transform.
fn cycles<E: Cell>(planner: &Planner, geometry: &Geometry) -> (f64, f64) {
    let (costs, lanes) = (planner.costs(), planner.kernels::<E>().lanes());
    let [pixels, tiles] = [geometry.pixels(), tile_counts(geometry)].map(|dims| dims.iter().product::<usize>() as f64);
    let [inputs, outputs] = [geometry.channels, geometry.features].map(|channels| channels.div_ceil(lanes) as f64);
    let (planes, per_term) = (geometry.sweeps[1].taps as f64, geometry.channels as f64 * outputs * costs.fma);
    let per_tile = costs.winograd_gemm * POINTS as f64 * planes * per_term
        + costs.winograd_transform * (planes * inputs + outputs);
    (pixels * geometry.taps() as f64 * per_term, tiles * per_tile)
}

/// The estimated cycles of transforming one group's filter, or of fetching it from memory once it has been.
fn filter_cycles<E: Cell>(planner: &Planner, geometry: &Geometry) -> f64 {
    planner.costs().winograd_transform
        * (geometry.sweeps[1].taps * geometry.channels * geometry.features.div_ceil(planner.kernels::<E>().lanes()))
            as f64
}

/// How many times faster a microkernel is than the one for single values.
fn speedup<E: Cell>(planner: &Planner, microkernel: Microkernel<E>) -> f64 {
    microkernel.format.k_pack() as f64 * planner.costs().fma / microkernel.cost(planner.costs())
}

pub(super) fn suits_forward<E: Cell>(
    planner: &Planner,
    forward @ Forward { geometry, x, filter, .. }: &Forward,
) -> bool {
    if !applies::<E>(planner, geometry, [x, filter]) || forward::most_tiles::<E>(planner, geometry) < FEWEST_TILES {
        return false;
    }
    let (direct, winograd) = cycles::<E>(planner, geometry);
    let direct = direct::packed::<E>(planner, forward, CellFormat::Pairs)
        .map_or(direct, |(microkernel, ..)| direct / speedup(planner, microkernel));
    let share = if Formula::of(filter).is_constant(planner) { planner.costs().winograd_prepacked } else { 1.0 };
    planner.prefers(winograd + share * filter_cycles::<E>(planner, geometry) < direct)
}

pub(super) fn suits_gradient<E: Cell>(
    planner: &Planner,
    gradient @ FilterGradient { geometry, x, dy, .. }: &FilterGradient,
) -> bool {
    let has_core = geometry.sweeps[2..].iter().all(|sweep| !guard::core(sweep).is_empty());
    applies::<E>(planner, geometry, [x, dy]) && has_core && planner.allowance() >= 4 * planner.cache && {
        let (direct, winograd) = cycles::<E>(planner, geometry);
        let direct = direct::paired_images::<E>(planner, gradient)
            .map_or(direct, |(microkernel, _)| direct / speedup(planner, microkernel));
        planner.prefers(planner.costs().winograd_gradient * winograd + filter_cycles::<E>(planner, geometry) < direct)
    }
}
