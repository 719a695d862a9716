//! Depthwise convolutions that do so little with each input that copying it to a patch would take most of the time.
//!
//! They read a channels-last tensor where it lies. The common small windows slide along a line, whose padding points to
//! zeros. Other filters leave out the taps that meet padding.

use std::ops::Range;

use ferrodnn_ir::View;

use super::Forward;
use super::geometry::{Geometry, Sweep};
use super::lanewise::{filter_axes, image_axes};
use super::phase_group::GroupedPhase;
use crate::evaluator::{Axes, Evaluator, Formula, Pace};
use crate::gemm::{Epilogue, PlannedEpilogue};
use crate::kernels::{Depthwise, Kernels, Sliding, Tap, WINDOWS};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::Run;
use crate::tile::{Address, Extent, Strided, Tile};
use crate::tiling::{Tiling, box_of, shifted};

/// The weights of this many channels stay in the first-level cache.
const CHANNELS_PER_BLOCK: usize = 512;
const BOX_CELLS: usize = 16384;

/// With more taps side by side, it pays to keep a window of inputs in registers; later if those are few.
fn most_adjacent_taps(registers: usize) -> usize {
    if registers > 16 { 3 } else { 5 }
}

fn slides(geometry: &Geometry) -> bool {
    let [_, deep, _, across] = geometry.sweeps;
    WINDOWS.contains(&(across.taps, across.stride)) && across.dilation == 1 && deep.taps == 1
}

pub(super) fn suits<E: Cell>(planner: &Planner, Forward { geometry, x, .. }: &Forward) -> bool {
    let Sweep { taps, stride, dilation, .. } = geometry.sweeps[3];
    geometry.channels * geometry.features == 1
        && (x.data_type, x.strides[4]) == (E::TYPE, 1)
        && (slides(geometry) || taps <= most_adjacent_taps(planner.kernels::<E>().registers()) || stride != dilation)
}

/// The axes of an epilogue. Each image is a matrix of its own if it has results of its own, as a global pooling's are.
pub(super) fn epilogue_axes(Forward { geometry, epilogue, .. }: &Forward) -> Axes {
    match (Epilogue { dims: &geometry.output_dims(), body: epilogue, axes: image_axes() }).can_run() {
        true => image_axes(),
        false => Axes::new([0], 1..4, [4, 5]),
    }
}

pub(super) struct InPlace<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    geometry: Geometry,
    x: View,
    is_prefetched: bool,
    blocks: Tiling,
    /// The epilogue's matrices, and the boxes of each.
    matrices: usize,
    boxes: Tiling,
    filter: Evaluator,
    epilogue: PlannedEpilogue,
    /// A row for each tap in the order of the sweeps, and then one of zeros.
    weights: Region<E>,
    taps: Region<Tap>,
    /// The pixels that a window slides over.
    inputs: Region<Address<E>>,
    y: Region<E>,
}

impl<E: Cell> InPlace<E> {
    fn weights(&self, frame: Frame) -> Tile<E> {
        frame.tile(&self.weights, self.blocks.size.next_multiple_of(self.kernels.lanes()))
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
                    weight: weights.pitch * number,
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

    /// The same, with a window that [slides].
    fn slide(
        &self,
        frame: Frame,
        [n, d, h]: [usize; 3],
        along: &Range<usize>,
        channels: &Range<usize>,
        y: Tile<E>,
        queue: &PrefetchQueue,
    ) {
        let ([_, deep, down, across], strides) = (self.geometry.sweeps, &self.x.strides);
        let (weights, lines) =
            (self.weights(frame), if deep.real_taps(d).is_empty() { 0..0 } else { down.real_taps(h) });
        let start = across.first + (along.start * across.stride) as isize;
        let reach = (along.len() - 1) * across.stride + across.taps;
        let (real, zeros) = (across.real(start, 1, reach), weights.address(self.geometry.taps(), 0));
        let image = frame.strided(&self.x, self.x.position(&[n, 0, 0, 0, channels.start])).address::<E>(0, 0);
        let inputs = lines.clone().flat_map(|line| {
            let (first, real) =
                (image.offset(deep.input(d, 0) * strides[1] + down.input(h, line) * strides[2]), real.clone());
            (0..reach).map(move |at| {
                if real.contains(&at) { first.offset(at.wrapping_add_signed(start) * strides[3]) } else { zeros }
            })
        });
        let job = Sliding {
            inputs: frame.list(&self.inputs, inputs),
            window: (across.taps, across.stride),
            filter: weights.from(lines.start * across.taps, 0),
            y,
            lines: queue.pending(),
        };
        self.kernels.slide(&job, Extent::of(along, channels));
    }
}

impl<E: Cell> GroupedPhase for InPlace<E> {
    fn new(planner: &mut Planner, forward: &Forward, phases: usize) -> Self {
        let Forward { geometry, x, filter, epilogue, .. } = forward;
        let (kernels, taps, pixels) =
            (planner.kernels::<E>(), geometry.taps(), geometry.pixels().iter().product::<usize>());
        let vectors = phases * pixels * geometry.groups.div_ceil(kernels.lanes());
        let costs = planner.costs();
        let threads = planner.choose_thread_count(vectors as f64 * (taps as f64 * costs.fma + costs.depthwise_output));
        let blocks = Tiling::even(geometry.groups, CHANNELS_PER_BLOCK, kernels.lanes());
        let cells = BOX_CELLS.min(planner.cache / 4 / size_of::<E>()) / phases;
        let most = (cells / blocks.size).min((pixels * blocks.count()).div_ceil(4 * threads));
        let epilogue = Epilogue { dims: &geometry.output_dims(), body: epilogue, axes: epilogue_axes(forward) };
        let boxes = Tiling::boxes(&geometry.pixels()[epilogue.axes.batch.len()..], most.max(32));
        let [.., down, across] = geometry.sweeps;
        let reach = boxes.size.min(across.outputs) * across.stride + across.taps;
        Self {
            kernels,
            geometry: *geometry,
            x: x.clone(),
            is_prefetched: planner.prefetches(x),
            blocks,
            matrices: pixels / boxes.len,
            boxes,
            filter: Evaluator::reader::<E>(planner, &Formula::of(filter), &filter_axes()),
            epilogue: epilogue.plan(planner, [boxes, blocks], Pace::Memory { lead: 0 }),
            weights: planner.scratch.local((taps + 1) * blocks.size.next_multiple_of(kernels.lanes())),
            inputs: planner.scratch.local(if slides(geometry) { down.taps * reach } else { 0 }),
            taps: planner.scratch.local(taps),
            y: planner.scratch.local(boxes.size * blocks.size),
        }
    }

    fn method(&self) -> String {
        let window = if slides(&self.geometry) { " with a sliding window" } else { "" };
        format!(
            "a depthwise pass{window} in {}, boxes of {} pixels{}",
            E::TYPE,
            self.boxes.size,
            self.epilogue.method()
        )
    }

    fn blocks(&self) -> usize {
        self.blocks.count()
    }

    fn boxes(&self) -> usize {
        self.matrices * self.boxes.count()
    }

    fn pack_filter(&self, frame: Frame, block: usize) {
        let (weights, taps) = (self.weights(frame), self.geometry.taps());
        frame.clear(&self.weights);
        self.filter.read(frame, 0, 0..taps, self.blocks.piece(block), weights);
        for tap in (0..taps / 2).filter(|_| self.geometry.reversed) {
            weights.swap_rows(tap, taps - 1 - tap);
        }
    }

    fn convolve(&self, frame: Frame, block: usize, piece: usize, queue: &mut PrefetchQueue) {
        let (matrix, rows) = (piece / self.boxes.count(), self.boxes.piece(piece % self.boxes.count()));
        let (pixels, channels) = (shifted(&rows, matrix * self.boxes.len), self.blocks.piece(block));
        let ([images, planes, lines, along], spare) =
            (box_of(&pixels, self.geometry.pixels()), frame.tile(&self.y, channels.len()));
        let lines = images
            .flat_map(|n| planes.clone().map(move |d| (n, d)))
            .flat_map(|(n, d)| lines.clone().map(move |h| [n, d, h]));
        for (line, first) in lines.zip(rows.clone().step_by(along.len())) {
            if self.is_prefetched {
                self.prefetch(frame, line, &along, &channels, queue);
            }
            // The pixels of a line are evenly spaced in any output.
            let output = self.epilogue.evaluator().in_place(frame, matrix, first, channels.start);
            let y = output.map_or(spare.from(first - rows.start, 0), |(y, _)| y);
            match slides(&self.geometry) {
                true => self.slide(frame, line, &along, &channels, y, queue),
                false => self.line(frame, line, &along, &channels, y, queue),
            }
        }
        if !self.epilogue.evaluator().is_direct() {
            self.epilogue.apply(frame, (matrix, rows, channels), &|_| spare.bytes());
        }
    }

    fn finish(&self, run: &Run) {
        self.epilogue.finish(run);
    }
}
