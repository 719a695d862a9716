//! A convolution as an implicit GEMM, whose A is never written out: its rows point into a patch.

use std::ops::Range;

use ferrodnn_ir::{Body, Operand, View};

use super::geometry::{Geometry, Sweep, split_channels};
use super::paired_taps::PairedTaps;
use super::patch::{Patch, lines, offsets};
use super::{FilterGradient, Forward, moved};
use crate::evaluator::{Axes, Formula, as_cells};
use crate::gemm::{
    Dimension, Epilogue, Matrices, Nest, OperandA, OperandB, Operands, Problem, Side, Staged, moving_cost,
};
use crate::integer;
use crate::kernels::Microkernel;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::{Cell, CellFormat};
use crate::tile::Address;
use crate::tiling::shifted;

const TITLE: &str = "a direct convolution";
/// What the threads lose at the start and the end of one more step.
const STARTING_CYCLES: f64 = 50_000.0;

/// Of an image with its channels split: a matrix for each group, with a row for each pixel.
pub(super) fn image_axes() -> Axes {
    Axes::new([4], 0..4, [5])
}

/// Of a filter: a matrix for each group, with a row for each channel of each tap.
pub(super) fn filter_axes() -> Axes {
    Axes::new([0], 1..5, [5])
}

/// The inputs as a plain matrix, if each output meets just one.
fn as_matrix(geometry: &Geometry, x: &View, prologue: Option<&Body>) -> Option<Formula> {
    let picked = |image: &View| {
        geometry.sweeps.iter().enumerate().fold(split_channels(image, geometry.groups), |view, (axis, sweep)| {
            view.sliced(axis, sweep.first as usize, sweep.outputs, sweep.stride)
        })
    };
    geometry
        .sweeps
        .iter()
        .all(Sweep::only_picks)
        .then(|| Formula::of_operand(&Operand { view: picked(x), prologue: prologue.map(|body| moved(body, picked)) }))
}

fn side(formula: Formula, axes: Axes) -> Side {
    Side { formulas: vec![formula], axes }
}

/// The microkernel, the inputs and the filter, with several channels in each cell if they can be.
pub(super) fn packed<E: Cell>(
    planner: &Planner,
    Forward { x, filter, .. }: &Forward,
    format: CellFormat,
) -> Option<(Microkernel<E>, View, Formula)> {
    let (x, filter) = (as_cells(x, 4, format.k_pack())?, Formula::of(filter).grouped(4, format.k_pack())?);
    Some((Microkernel::packing(planner.features(), format)?, x, filter))
}

/// The convolution as plain GEMMs, if each output meets just one input.
pub(super) fn as_matrices<'a>(forward: &'a Forward, dims: &'a [usize]) -> Option<Matrices<'a>> {
    let Forward { geometry, x, prologue, filter, epilogue } = forward;
    let a = side(as_matrix(geometry, x, prologue.as_ref())?, image_axes());
    let b = side(Formula::of(filter), filter_axes().transposed());
    Some(Matrices { gemms: 1, a, b, epilogue: Epilogue { dims, body: epilogue, axes: image_axes() } })
}

pub(super) fn can_run_epilogue(forward: &Forward) -> bool {
    let epilogue = Epilogue { dims: &forward.geometry.output_dims(), body: &forward.epilogue, axes: image_axes() };
    as_matrices(forward, epilogue.dims).map_or_else(|| epilogue.can_run(), |matrices| matrices.can_run_epilogue())
}

/// A rough estimate for floats, over all threads, of multiplying and of packing the filter or fetching it packed.
pub(super) fn cycles<E: Cell>(planner: &Planner, forward @ Forward { geometry, filter, .. }: &Forward) -> f64 {
    let microkernel = packed::<E>(planner, forward, CellFormat::Pairs).map_or(Microkernel::new(planner.isa), |it| it.0);
    let (costs, pixels) = (planner.costs(), geometry.pixels().iter().product::<usize>());
    let terms = (geometry.groups * geometry.taps() * geometry.channels) as f64;
    let products =
        pixels.next_multiple_of(microkernel.mr(microkernel.nr)) * geometry.features.div_ceil(microkernel.lanes);
    let (packing, _) = OperandB::<E>::cost_and_max_kc(planner, &Formula::of(filter), &filter_axes(), usize::MAX);
    let per_term = products as f64 * microkernel.cost(costs) / microkernel.format.k_pack() as f64
        + geometry.features as f64 * packing.max(costs.transposing);
    terms * per_term + STARTING_CYCLES
}

pub(super) fn plan_forward<E: Cell>(planner: &mut Planner, forward: &Forward) {
    let Forward { geometry, x, filter, epilogue, .. } = forward;
    let epilogue = Epilogue { dims: &geometry.output_dims(), body: epilogue, axes: image_axes() };
    if let Some(matrices) = as_matrices(forward, epilogue.dims) {
        return matrices.plan::<E>(planner);
    }

    let (microkernel, x, filter) = match epilogue.sums_integers() {
        true => packed(planner, forward, integer::format_of([x, filter])).expect("only what can run is narrowed"),
        false => packed::<E>(planner, forward, CellFormat::Pairs)
            .unwrap_or_else(|| (Microkernel::new(planner.isa), x.clone(), Formula::of(filter))),
    };
    let (channels, rows) = (filter.dims[4], Dimension::Pixels(geometry.pixels()));
    let (packing, _) = OperandB::<E>::cost_and_max_kc(planner, &filter, &filter_axes(), usize::MAX);
    let problem = Problem {
        batch: geometry.groups,
        rows,
        cols: geometry.features,
        k: Dimension::Repeated { len: channels, repeats: geometry.taps() },
        gemms: 1,
        tallest: 512,
        max_kc: None,
        spread: (planner.costs().patch_halo * geometry.spread()).min(1.0),
        staging: moving_cost(planner, &Formula::of(&x), &[4], &[3]),
        packing,
        storing: planner.costs().copying,
        can_split: !epilogue.sums_integers(),
    };
    let blocking = problem.block(planner, microkernel);
    let patch = Patch::new(planner, &x, &geometry.sweeps, blocking.rows, blocking.k.size);
    let (mut runs, mut taps_per_run) = (tap_offsets(&patch, geometry), 1);
    // Taps that follow each other in the patch make one longer run, which matters when channels are few.
    if blocking.k.count() == 1 && !geometry.reversed && patch.tap_steps()[3] == channels {
        taps_per_run = geometry.sweeps[3].taps;
        runs = runs.into_iter().step_by(taps_per_run).collect();
    }
    let a = Windows { patch, channels, runs, taps_per_run, rows: planner.scratch.local(blocking.rows.size) };
    let operands = Operands::single(a, OperandB::new(planner, &filter, &filter_axes(), &blocking));
    let nest = Nest::new(planner, TITLE, microkernel, blocking, operands, &epilogue);
    planner.add(nest);
}

/// The microkernel, and the gradient of the output with two images in each cell, if tile registers can take those.
pub(super) fn paired_images<E: Cell>(
    planner: &Planner,
    FilterGradient { geometry, x, dy, .. }: &FilterGradient,
) -> Option<(Microkernel<E>, Formula)> {
    let dy = Formula::of(&split_channels(dy, geometry.groups)).grouped(0, 2).filter(|_| x.data_type == dy.data_type)?;
    Some((Microkernel::on_tiles(planner.features(), CellFormat::Pairs)?, dy))
}

pub(super) fn plan_gradient<E: Cell>(planner: &mut Planner, gradient: &FilterGradient) {
    let FilterGradient { geometry, x, dy, epilogue } = gradient;
    let (epilogue, dy) = (
        Epilogue { dims: &geometry.filter_dims(), body: epilogue, axes: filter_axes() },
        Formula::of(&split_channels(dy, geometry.groups)),
    );
    if let Some(x) = as_matrix(geometry, x, None) {
        let (a, b) = (side(x, image_axes().transposed()), side(dy, image_axes().transposed()));
        return Matrices { gemms: 1, a, b, epilogue }.plan::<E>(planner);
    }

    let (microkernel, dy) = paired_images::<E>(planner, gradient).unwrap_or((Microkernel::new(planner.isa), dy));
    let (is_paired, [images, d, h, w]) = (microkernel.format == CellFormat::Pairs, geometry.pixels());
    let (packing, _) = OperandB::<E>::cost_and_max_kc(planner, &dy, &image_axes(), usize::MAX);
    let staging = moving_cost(planner, &Formula::of(x), &[4], &[3]);
    let problem = Problem {
        batch: geometry.groups,
        rows: Dimension::Repeated { len: geometry.channels, repeats: geometry.taps() },
        cols: geometry.features,
        k: Dimension::Pixels([images / microkernel.format.k_pack(), d, h, w]),
        gemms: 1,
        tallest: 48 * geometry.taps(),
        max_kc: Some(384),
        spread: (planner.costs().patch_halo * geometry.spread()).min(1.0),
        staging: if is_paired { 2.0 * staging + planner.costs().transposing } else { staging },
        packing,
        storing: planner.costs().transposing,
        can_split: true,
    };
    let blocking = problem.block(planner, microkernel);
    let b = OperandB::new(planner, &dy, &image_axes(), &blocking);
    if is_paired {
        let operands = Operands::single(PairedTaps::new(planner, x, geometry, &blocking), b);
        let nest = Nest::new(planner, TITLE, microkernel, blocking, operands, &epilogue);
        return planner.add(nest);
    }
    let pitch = if blocking.rows.size < 32 { blocking.rows.size } else { staggered::<E>(blocking.rows.size) };
    let patch = Patch::new(planner, x, &geometry.sweeps, blocking.k, pitch);
    let a = Taps {
        taps: tap_offsets(&patch, geometry),
        patch,
        channels: geometry.channels,
        rows: planner.scratch.local(blocking.rows.most()),
        runs: planner.scratch.local(blocking.k.size),
    };
    let nest = Nest::new(planner, TITLE, microkernel, blocking, Operands::single(a, b), &epilogue);
    planner.add(nest);
}

/// Where each tap is in a patch, in the order in which the filter holds them.
fn tap_offsets<E: Cell>(patch: &Patch<E>, geometry: &Geometry) -> Vec<usize> {
    let mut offsets = patch.tap_offsets();
    if geometry.reversed {
        offsets.reverse();
    }
    offsets
}

/// A row for each output pixel, and a step along K for each channel of each tap.
struct Windows<E: 'static> {
    patch: Patch<E>,
    channels: usize,
    runs: Vec<usize>,
    taps_per_run: usize,
    rows: Region<Address<E>>,
}

impl<E: Cell> OperandA<E> for Windows<E> {
    fn prefetch(
        &self,
        frame: Frame,
        group: usize,
        pixels: Range<usize>,
        channels: Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        self.patch.prefetch(frame, &self.patch.box_of(&pixels), shifted(&channels, group * self.channels), queue);
    }

    fn stage<'a>(
        &'a self,
        frame: Frame<'a>,
        group: usize,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) -> Staged<'a, E> {
        let (outputs, first) = (self.patch.box_of(&pixels), group * self.channels);
        let rows = {
            let start = self.patch.stage(frame, &outputs, shifted(&channels, first));
            frame.list(
                &self.rows,
                offsets(outputs.map(|range| range.len()), self.patch.output_steps()).map(|at| start.offset(at)),
            )
        };
        Staged { rows, runs: &self.runs, run_len: channels.len() * self.taps_per_run, step: 1 }
    }

    fn line(&self) -> Option<usize> {
        Some(self.patch.line())
    }
}

/// A row for each channel of each tap, and a step along K for each output pixel.
struct Taps<E: 'static> {
    patch: Patch<E>,
    channels: usize,
    taps: Vec<usize>,
    rows: Region<Address<E>>,
    runs: Region<usize>,
}

impl<E: Cell> OperandA<E> for Taps<E> {
    fn prefetch(
        &self,
        frame: Frame,
        group: usize,
        channels: Range<usize>,
        pixels: Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        self.patch.prefetch(frame, &self.patch.box_of(&pixels), shifted(&channels, group * self.channels), queue);
    }

    fn stage<'a>(
        &'a self,
        frame: Frame<'a>,
        group: usize,
        channels: Range<usize>,
        pixels: Range<usize>,
    ) -> Staged<'a, E> {
        let (outputs, first, steps) = (self.patch.box_of(&pixels), group * self.channels, self.patch.output_steps());
        let start = self.patch.stage(frame, &outputs, shifted(&channels, first));
        let rows = self.taps.iter().flat_map(|tap| (0..channels.len()).map(move |channel| start.offset(tap + channel)));
        let (rows, runs) = (frame.list(&self.rows, rows), frame.list(&self.runs, lines(&outputs, steps)));
        Staged { rows, runs, run_len: outputs[3].len(), step: steps[3] }
    }
}
