//! Depthwise convolutions that do so little with each input that copying it to a patch would take most of the time.
//!
//! They read a channels-last tensor where it lies, and leave out the taps that meet padding.

use std::ops::Range;

use ferrodnn_ir::View;

use super::Forward;
use super::geometry::{Geometry, Sweep};
use super::lanewise::{filter_axes, image_axes};
use super::phase_group::GroupedPhase;
use crate::evaluator::{Evaluator, Formula, Pace};
use crate::kernels::{Depthwise, Kernels, Tap};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Extent, Strided, Tile};
use crate::tiling::{Tiling, box_of};

/// The weights of this many channels stay in the first-level cache.
const CHANNELS_PER_BLOCK: usize = 512;
const BOX_CELLS: usize = 16384;

/// With more taps side by side, it pays to keep a window of inputs in registers; later if those are few.
fn most_adjacent_taps(registers: usize) -> usize {
    if registers > 16 { 3 } else { 5 }
}

pub(super) fn suits<E: Cell>(planner: &Planner, Forward { geometry, x, .. }: &Forward) -> bool {
    let Sweep { taps, stride, dilation, .. } = geometry.sweeps[3];
    geometry.channels * geometry.features == 1
        && (x.data_type, x.strides[4]) == (E::TYPE, 1)
        && (taps <= most_adjacent_taps(planner.kernels::<E>().registers()) || stride != dilation)
}

pub(super) struct InPlace<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    geometry: Geometry,
    x: View,
    is_prefetched: bool,
    blocks: Tiling,
    boxes: Tiling,
    filter: Evaluator,
    epilogue: Evaluator,
    /// A row for each tap.
    weights: Region<E>,
    taps: Region<Tap>,
    y: Region<E>,
}

impl<E: Cell> InPlace<E> {
    fn weights(&self, frame: Frame) -> Tile<E> {
        frame.tile(&self.weights, self.blocks.size)
    }

    /// Starts the queue afresh with the lines of inputs that the next line of outputs will be the first to need.
    fn prefetch(
        &self,
        frame: Frame,
        [n, d, h]: [usize; 3],
        along: &Range<usize>,
        col: &Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        let [_, deep, down, across] = self.geometry.sweeps;
        let first = (across.first + (along.start * across.stride) as isize).max(0) as usize;
        let extent = Extent { rows: along.len() * across.stride, cols: col.len() };
        queue.clear();
        for plane in deep.real_taps(d).map(|tap| deep.input(d, tap)) {
            for line in down.real_taps(h + 1).rev().take(down.stride).map(|tap| down.input(h + 1, tap)) {
                let start = frame.strided(&self.x, self.x.position(&[n, plane, line, first, col.start]));
                queue.add(Strided { row_stride: self.x.strides[3], col_stride: 1, ..start }, extent);
            }
        }
    }

    /// Computes some pixels of one line into `y`.
    fn line(
        &self,
        frame: Frame,
        [n, d, h]: [usize; 3],
        along: &Range<usize>,
        channels: &Range<usize>,
        y: Tile<E>,
        queue: &PrefetchQueue,
    ) {
        let ([_, deep, down, across], strides) = (self.geometry.sweeps, &self.x.strides);
        let image = frame.strided(&self.x, self.x.position(&[n, 0, 0, 0, channels.start]));
        let (x, weights) = (image.address(0, 0).tile(across.stride * strides[3]), self.weights(frame));
        let (planes, lines) = (deep.real_taps(d), down.real_taps(h));
        for (pixels, columns) in across.stretches(along.clone()) {
            let tap = |plane: usize, line: usize, column: usize| {
                let number = (plane * down.taps + line) * across.taps + column;
                Tap {
                    input: deep.input(d, plane) * strides[1]
                        + down.input(h, line) * strides[2]
                        + across.input(pixels.start, column) * strides[3],
                    weight: weights.pitch * self.geometry.filter_rows(number, &(0..1)).start,
                }
            };
            let rows = planes.clone().flat_map(|plane| lines.clone().map(move |line| (plane, line)));
            let taps = rows.flat_map(|(plane, line)| columns.clone().map(move |column| tap(plane, line, column)));
            let (y, lines) =
                (y.from(pixels.start - along.start, 0), if pixels.len() > 1 { queue.pending() } else { &[] });
            let job = Depthwise { x, taps: frame.list(&self.taps, taps), filter: weights.address(0, 0), y, lines };
            self.kernels.convolve_depthwise(&job, Extent::of(&pixels, channels));
        }
    }
}

impl<E: Cell> GroupedPhase for InPlace<E> {
    fn new(planner: &mut Planner, Forward { geometry, x, filter, epilogue }: &Forward, phases: usize) -> Self {
        let (kernels, taps, pixels) =
            (planner.kernels::<E>(), geometry.taps(), geometry.pixels().iter().product::<usize>());
        let vectors = phases * pixels * geometry.groups.div_ceil(kernels.lanes());
        let costs = planner.costs();
        let threads = planner.choose_thread_count(vectors as f64 * (taps as f64 * costs.fma + costs.depthwise_output));
        let blocks = Tiling::even(geometry.groups, CHANNELS_PER_BLOCK, kernels.lanes());
        let cells = BOX_CELLS.min(planner.cache / 4 / size_of::<E>()) / phases;
        let most = (cells / blocks.size).min((pixels * blocks.count()).div_ceil(4 * threads));
        let boxes = Tiling::boxes(&geometry.pixels(), most.max(32));
        let dims = geometry.output_dims();
        Self {
            kernels,
            geometry: *geometry,
            x: x.clone(),
            is_prefetched: planner.prefetches(x),
            blocks,
            boxes,
            filter: Evaluator::reader::<E>(planner, &Formula::of(filter), &filter_axes()),
            epilogue: Evaluator::epilogue(planner, &dims, epilogue, &image_axes(), Pace::Memory { lead: 0 }),
            weights: planner.scratch.local(taps * blocks.size),
            taps: planner.scratch.local(taps),
            y: planner.scratch.local(boxes.size * blocks.size),
        }
    }

    fn method(&self) -> String {
        format!("a depthwise pass in {}, boxes of {} pixels", E::TYPE, self.boxes.size)
    }

    fn blocks(&self) -> usize {
        self.blocks.count()
    }

    fn boxes(&self) -> usize {
        self.boxes.count()
    }

    fn pack_filter(&self, frame: Frame, block: usize) {
        self.filter.read(frame, 0, 0..self.geometry.taps(), self.blocks.piece(block), self.weights(frame))
    }

    fn convolve(&self, frame: Frame, block: usize, piece: usize, queue: &mut PrefetchQueue) {
        let (pixels, channels) = (self.boxes.piece(piece), self.blocks.piece(block));
        let ([images, planes, lines, along], spare) =
            (box_of(&pixels, self.geometry.pixels()), frame.tile(&self.y, channels.len()));
        let lines = images
            .flat_map(|n| planes.clone().map(move |d| (n, d)))
            .flat_map(|(n, d)| lines.clone().map(move |h| [n, d, h]));
        for (line, first) in lines.zip(pixels.clone().step_by(along.len())) {
            if self.is_prefetched {
                self.prefetch(frame, line, &along, &channels, queue);
            }
            // The pixels of a line are evenly spaced in any output.
            let output = self.epilogue.in_place(frame, 0, first, channels.start);
            let y = output.map_or(spare.from(first - pixels.start, 0), |(y, _)| y);
            self.line(frame, line, &along, &channels, y, queue);
        }
        if !self.epilogue.is_direct() {
            self.epilogue.write(frame, 0, pixels, channels, spare);
        }
    }
}
