//! Convolutions whose groups are too narrow to fill a vector each. A vector holds the channels of several whole groups.

use std::ops::Range;

use ferrodnn_ir::View;

use super::geometry::Geometry;
use super::patch::{Patch, lines};
use super::phase_group::GroupedPhase;
use super::{FilterGradient, Forward};
use crate::evaluator::{Axes, Evaluator, Formula, Pace};
use crate::gemm::{Epilogue, Results};
use crate::kernels::{Groups, Kernels, Lanewise, RUN_LENS};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::Tile;
use crate::tiling::{Tiling, chunks, shifted};

/// The channels that are staged at once: enough to read long runs of a pixel.
const CHANNELS_PER_BLOCK: usize = 128;

/// Taken one at a time, groups this narrow would use only half of each cache line.
const WIDEST_GROUP: usize = 8;

pub(super) fn suits<E: Cell>(planner: &Planner, geometry: &Geometry) -> bool {
    geometry.groups > 1 && geometry.channels.max(geometry.features) <= WIDEST_GROUP.min(planner.kernels::<E>().lanes())
}

pub(super) fn image_axes() -> Axes {
    Axes::new([], 0..4, [4, 5])
}

/// A row for each tap of each channel, and a column for each output channel.
pub(super) fn filter_axes() -> Axes {
    Axes::new([], [4, 1, 2, 3], [0, 5])
}

/// What both directions need.
struct Lanes<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    geometry: Geometry,
    groups_per_vector: usize,
    /// Runs of groups, in whole vectors.
    blocks: Tiling,
    boxes: Tiling,
    patch: Patch<E>,
    runs: Vec<usize>,
    run_len: usize,
    /// By lane, the lane of the input where its group starts.
    firsts: Vec<E>,
    /// For each vector of a block, a vector for each term.
    filter: Region<E>,
    /// The outputs of a box and a block.
    y: Region<E>,
    /// Where each line of a box has its inputs and its outputs.
    lines: Region<(Tile<E>, Tile<E>)>,
    prefetches: bool,
    threads: usize,
}

impl<E: Cell> Lanes<E> {
    /// For one of this many `phases` of about the same size.
    fn new(planner: &mut Planner, geometry: &Geometry, x: &View, phases: usize) -> Self {
        let Geometry { sweeps, groups, channels, features, .. } = *geometry;
        let kernels = planner.kernels::<E>();
        let (lanes, terms, pixels) =
            (kernels.lanes(), channels * geometry.taps(), geometry.pixels().iter().product::<usize>());
        let groups_per_vector = lanes / channels.max(features);
        let costs = planner.costs();
        let threads = planner.choose_thread_count(
            (phases * pixels * groups.div_ceil(groups_per_vector)) as f64
                * (terms as f64 * costs.fma + costs.lanewise_output),
        );

        let blocks = Tiling::even(groups, CHANNELS_PER_BLOCK / channels.max(features), groups_per_vector);
        let pitch = staggered::<E>(blocks.size * channels);
        let per_pixel = pitch as f64 * geometry.spread() * geometry.taps() as f64 + (blocks.size * features) as f64;
        let fitting = ((planner.cache / 3 / phases / size_of::<E>()) as f64 / per_pixel) as usize;
        let boxes =
            Tiling::boxes(&geometry.pixels(), fitting.min((pixels * blocks.count()).div_ceil(4 * threads)).max(16));
        let patch = Patch::new(planner, x, &sweeps, boxes, pitch);

        let slides_by_one_tap = patch.tap_steps()[3] == patch.output_steps()[3];
        let run_len = RUN_LENS.into_iter().rfind(|len| slides_by_one_tap && sweeps[3].taps % len == 0).unwrap_or(1);
        let first_of_group =
            |lane: usize| E::from_f64(((lane / features).min(groups_per_vector - 1) * channels) as f64);
        Self {
            kernels,
            geometry: *geometry,
            groups_per_vector,
            blocks,
            boxes,
            runs: patch.tap_offsets().into_iter().step_by(run_len).collect(),
            run_len,
            lines: planner.scratch.local(boxes.size / patch.line()),
            patch,
            firsts: (0..lanes).map(first_of_group).collect(),
            filter: planner.scratch.local(blocks.size.div_ceil(groups_per_vector) * terms * lanes),
            y: planner.scratch.local(boxes.size * blocks.size * features),
            prefetches: planner.core.prefetches_operands(),
            threads,
        }
    }

    fn method(&self) -> String {
        let plural = if self.groups_per_vector == 1 { "" } else { "s" };
        format!(
            "{} group{plural} to a vector in {}, boxes of {} pixels",
            self.groups_per_vector,
            E::TYPE,
            self.boxes.size
        )
    }

    fn groups(&self) -> Groups<'_, E> {
        match self.groups_per_vector {
            _ if self.geometry.channels * self.geometry.features == 1 => Groups::Depthwise,
            1 => Groups::One,
            _ => Groups::Several(&self.firsts),
        }
    }

    fn terms(&self) -> usize {
        self.geometry.channels * self.geometry.taps()
    }

    /// The output channels of some groups.
    fn features(&self, groups: &Range<usize>) -> Range<usize> {
        groups.start * self.geometry.features..groups.end * self.geometry.features
    }

    /// Each vector of a block: its groups, and its filter.
    fn vectors(&self, frame: Frame, block: usize) -> impl Iterator<Item = (Range<usize>, Tile<E>)> {
        let (filter, terms) = (frame.tile(&self.filter, self.kernels.lanes()), self.terms());
        chunks(self.blocks.piece(block), self.groups_per_vector)
            .enumerate()
            .map(move |(at, groups)| (groups, filter.from(at * terms, 0)))
    }

    /// Turns a vector's filter from the tensor's order of taps to the kernels', or back.
    fn reorder(&self, filter: Tile<E>) {
        let taps = self.geometry.taps();
        for first in (0..self.terms()).step_by(taps).filter(|_| self.geometry.reversed) {
            for tap in 0..taps / 2 {
                filter.swap_rows(first + tap, first + taps - 1 - tap);
            }
        }
    }

    /// Starts the queue afresh with the inputs of a box and a block, and with what `other` touches of their outputs.
    fn prefetch(&self, frame: Frame, block: usize, piece: usize, other: &Evaluator, queue: &mut PrefetchQueue) {
        queue.clear();
        if self.prefetches && piece < self.boxes.count() {
            let (pixels, groups, channels) =
                (self.boxes.piece(piece), self.blocks.piece(block), self.geometry.channels);
            self.patch.prefetch(
                frame,
                &self.patch.box_of(&pixels),
                groups.start * channels..groups.end * channels,
                queue,
            );
            other.prefetch(frame, 0, pixels, self.features(&groups), queue);
        }
    }

    /// Stages a box, and calls a kernel for each line of each vector. `y` gives the outputs of the line that
    /// starts so many pixels into the box.
    fn sweep(
        &self,
        frame: Frame,
        block: usize,
        pixels: &Range<usize>,
        y: impl Fn(usize) -> Tile<E>,
        queue: &PrefetchQueue,
        kernel: impl Fn(&Lanewise<E>),
    ) {
        let Geometry { channels, features, .. } = self.geometry;
        let (outputs, all, steps) = (self.patch.box_of(pixels), self.blocks.piece(block), self.patch.output_steps());
        let x = self.patch.stage(frame, &outputs, all.start * channels..all.end * channels).tile(steps[3]);
        let calls = all.len().div_ceil(self.groups_per_vector) * pixels.len() / outputs[3].len();
        let mut shares = queue.pending().chunks(queue.pending().len().div_ceil(calls).max(1));
        let pixels = outputs[3].len();
        let starts = lines(&outputs, steps).enumerate().map(|(line, offset)| (x.from(0, offset), y(line * pixels)));
        let lines = frame.list(&self.lines, starts);
        for (groups, filter) in self.vectors(frame, block) {
            let skipped = groups.start - all.start;
            for (x, y) in lines {
                kernel(&Lanewise {
                    x: x.from(0, skipped * channels),
                    runs: &self.runs,
                    run_len: self.run_len,
                    groups: self.groups(),
                    group: channels,
                    filter: filter.address(0, 0),
                    y: y.from(0, skipped * features),
                    width: groups.len() * features,
                    pixels,
                    lines: shares.next().unwrap_or_default(),
                });
            }
        }
    }
}

pub(super) struct Convolve<E: 'static> {
    lanes: Lanes<E>,
    filter: Evaluator,
    epilogue: Evaluator,
}

impl<E: Cell> GroupedPhase for Convolve<E> {
    fn new(planner: &mut Planner, Forward { geometry, x, filter, epilogue, .. }: &Forward, phases: usize) -> Self {
        let dims = geometry.output_dims();
        Self {
            lanes: Lanes::new(planner, geometry, x, phases),
            filter: Evaluator::reader::<E>(planner, &Formula::of(filter), &filter_axes()),
            epilogue: Evaluator::epilogue(planner, &dims, epilogue, &image_axes(), Pace::Memory { lead: 0 }),
        }
    }

    fn method(&self) -> String {
        self.lanes.method()
    }

    fn blocks(&self) -> usize {
        self.lanes.blocks.count()
    }

    fn boxes(&self) -> usize {
        self.lanes.boxes.count()
    }

    fn pack_filter(&self, frame: Frame, block: usize) {
        let lanes = &self.lanes;
        frame.clear(&lanes.filter);
        for (groups, filter) in lanes.vectors(frame, block) {
            self.filter.read(frame, 0, 0..lanes.terms(), lanes.features(&groups), filter);
            lanes.reorder(filter);
        }
    }

    fn convolve(&self, frame: Frame, block: usize, piece: usize, queue: &mut PrefetchQueue) {
        let lanes = &self.lanes;
        let (pixels, features) = (lanes.boxes.piece(piece), lanes.features(&lanes.blocks.piece(block)));
        let (line, sums) = (lanes.patch.box_of(&pixels)[3].len(), frame.tile(&lanes.y, features.len()));
        // The pixels of a line are evenly spaced, even where a phase's lines are not.
        let in_place = |first: usize| {
            self.epilogue.whole_in_place(frame, 0, &shifted(&(first..first + line), pixels.start), features.start)
        };
        let is_in_place = in_place(0).is_some();
        let y = |first| if is_in_place { in_place(first).expect("lines are alike") } else { sums.from(first, 0) };
        lanes.prefetch(frame, block, piece + 1, &self.epilogue, queue);
        lanes.sweep(frame, block, &pixels, y, queue, |job| lanes.kernels.convolve_lanes(job));
        if !is_in_place {
            self.epilogue.write(frame, 0, pixels, features, sums);
        }
    }
}

struct Correlate<E: 'static> {
    lanes: Lanes<E>,
    /// Runs of boxes.
    splits: Tiling,
    dy: Evaluator,
    results: Results<E>,
    prefetch_buffer: PrefetchBuffer,
}

pub(super) fn plan_gradient<E: Cell>(
    planner: &mut Planner,
    FilterGradient { geometry, x, dy, epilogue }: &FilterGradient,
) {
    let lanes = Lanes::<E>::new(planner, geometry, x, 1);
    let dims = geometry.filter_dims();
    let affordable = planner.allowance() / (size_of::<E>() * dims.iter().product::<usize>());
    let wanted = (4 * lanes.threads).div_ceil(lanes.blocks.count()).max(lanes.boxes.count() / 64);
    let splits = Tiling::in_parts(lanes.boxes.count(), wanted.min(affordable), 1);
    let step = Correlate {
        lanes,
        splits,
        dy: Evaluator::reader::<E>(planner, &Formula::of(dy), &Axes::new([], 0..4, [4])),
        results: Results::new(
            planner,
            &Epilogue { dims: &dims, body: epilogue, axes: filter_axes() },
            1,
            splits.count(),
        ),
        prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
    };
    planner.add(step);
}

impl<E: Cell> Step for Correlate<E> {
    fn method(&self) -> String {
        self.lanes.method()
    }

    fn run(&self, run: &Run) {
        let lanes @ Lanes { blocks, boxes, .. } = &self.lanes;
        // Each job sums in the thread's own scratch, and delivers its own split of its own channels.
        run.for_each(blocks.count() * self.splits.count(), |frame, job| {
            let (block, split) = (job % blocks.count(), job / blocks.count());
            let features = lanes.features(&blocks.piece(block));
            frame.clear(&lanes.filter);
            let queue = &mut self.prefetch_buffer.open(frame);
            for piece in self.splits.piece(split) {
                let pixels = boxes.piece(piece);
                let dy = frame.tile(&lanes.y, features.len());
                self.dy.read(frame, 0, pixels.clone(), features.clone(), dy);
                lanes.prefetch(frame, block, piece + 1, &self.dy, queue);
                lanes.sweep(
                    frame,
                    block,
                    &pixels,
                    |first| dy.from(first, 0),
                    queue,
                    |job| lanes.kernels.correlate_lanes(job),
                );
            }
            for (groups, filter) in lanes.vectors(frame, block) {
                lanes.reorder(filter);
                self.results.deliver(frame, split, 0, 0..lanes.terms(), lanes.features(&groups), &|_| filter);
            }
        });
        self.results.finish(run);
    }
}
