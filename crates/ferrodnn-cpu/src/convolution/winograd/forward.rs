//! The forward pass. A job is a box of tiles and a panel of output channels; a thread keeps a box's transformed inputs
//! for the panels that follow.

use std::ops::Range;

use super::filters::{CHANNELS, Filters, Floats};
use super::guard::{finite_rows, greater, is_uneven};
use super::tiles::{LocalPoints, Tiles};
use super::{INPUTS, OUTPUTS, POINTS, TAPS, cycles, tile_counts, tiled};
use crate::convolution::Forward;
use crate::convolution::direct::image_axes;
use crate::convolution::geometry::Geometry;
use crate::convolution::patch::offsets;
use crate::evaluator::{Evaluator, Formula, Pace};
use crate::kernels::{Grid, Kernels, Microkernel, Panels, Transform};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Address, Extent};
use crate::tiling::{Tiling, chunks, shifted, unflatten};

/// The tiles of a line that go through the epilogue at once.
const TILES_PER_STRIP: usize = 7;

struct WinogradForward<E: 'static> {
    geometry: Geometry,
    kernels: &'static dyn Kernels<E>,
    microkernel: Microkernel<E>,
    boxes: Tiling,
    panels: Tiling,
    inputs: Tiles<E>,
    filters: Filters<E, Floats>,
    /// For each point, where each plane of the filter meets a tile's inputs.
    runs: Vec<usize>,
    rows: Region<Address<E>>,
    sums: LocalPoints<E>,
    /// For each tile of the box at hand, whether the guard distrusts it.
    uneven: Region<bool>,
    strip: Region<E>,
    epilogue: Evaluator,
    prefetch_buffer: PrefetchBuffer,
    /// Whether the transformed filter, and the transformed inputs, are too large to wait in the cache.
    prefetches: [bool; 2],
}

/// The bytes of scratch that a tile takes, with a panel of this width.
fn tile_bytes<E: Cell>(geometry: &Geometry, panel: usize) -> usize {
    size_of::<E>() * POINTS * (geometry.sweeps[1].taps * geometry.channels + panel)
}

/// The most tiles in a box that every thread can afford.
pub(super) fn most_tiles<E: Cell>(planner: &Planner, geometry: &Geometry) -> usize {
    planner.allowance_per_thread() / tile_bytes::<E>(geometry, Microkernel::<E>::new(planner.isa).nr)
}

pub(in crate::convolution) fn plan<E: Cell>(
    planner: &mut Planner,
    Forward { geometry, x, filter, epilogue, .. }: &Forward,
) {
    let microkernel = Microkernel::<E>::new(planner.isa);
    let (lanes, counts) = (microkernel.lanes, tile_counts(geometry));
    let threads = planner.choose_thread_count(geometry.groups as f64 * cycles::<E>(planner, geometry).1);
    let panels = Tiling::even(geometry.features, microkernel.nr, lanes);
    let panel = panels.size.next_multiple_of(lanes);

    // A small filter stays in the cache beside a small box. A large one has to pass through it for each box.
    let wanted = match (planner.cache * 7 / 8).checked_sub(Filters::<E, Floats>::bytes(geometry)) {
        Some(spare) if spare >= 12 * tile_bytes::<E>(geometry, panel) => {
            (spare / tile_bytes::<E>(geometry, panel)).min(32)
        }
        _ => 32,
    };
    let all: usize = counts.iter().product();
    let for_threads = (all * geometry.groups * panels.count() / threads).max(super::FEWEST_TILES);
    let boxes = Tiling::boxes(&counts, wanted.min(for_threads).min(most_tiles::<E>(planner, geometry)));
    planner.limit_thread_count(geometry.groups * boxes.count() * panels.count());

    let inputs = Tiles::new(planner, x, &tiled(geometry.sweeps, INPUTS), boxes, staggered::<E>(geometry.channels));
    let (planes, spacing, tap_step) = (geometry.sweeps[1].taps, inputs.spacing(), inputs.tap_step());
    let step = WinogradForward {
        geometry: *geometry,
        kernels: planner.kernels(),
        microkernel,
        boxes,
        panels,
        inputs,
        filters: Filters::new(planner, geometry, &Formula::of(filter), Floats, panels, boxes.count()),
        runs: offsets([1, 1, POINTS, planes], [0, 0, spacing, tap_step]).collect(),
        rows: planner.scratch.local(boxes.size),
        sums: LocalPoints::new(planner, INPUTS, boxes.size, panel),
        uneven: planner.scratch.local(boxes.size),
        strip: planner.scratch.local(OUTPUTS * OUTPUTS * TILES_PER_STRIP * panel),
        epilogue: Evaluator::epilogue(planner, &geometry.output_dims(), epilogue, &image_axes(), Pace::Arithmetic),
        prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
        prefetches: [
            Filters::<E, Floats>::bytes(geometry) > planner.cache * 3 / 4,
            size_of::<E>() * POINTS * spacing > planner.cache / 2,
        ],
    };
    planner.add(step);
}

impl<E: Cell> WinogradForward<E> {
    fn multiply(&self, frame: Frame, group: usize, tiles: &[Range<usize>; 4], panel: usize, queue: &mut PrefetchQueue) {
        let (inputs, sums, cols) = (self.inputs.points(frame), self.sums.points(frame), self.panels.piece(panel).len());
        let planes = self.geometry.sweeps[1].taps;
        for channels in self.filters.channels().pieces() {
            let starts = offsets(tiles.each_ref().map(Range::len), self.inputs.output_steps());
            let rows = frame.list(&self.rows, starts.map(|at| inputs.first.address(0, at + channels.start)));
            let filter = self.filters.get(frame, group, panel, channels.clone());
            for (point, runs) in self.runs.chunks(planes).enumerate() {
                for (matrices, _) in [filter, inputs]
                    .iter()
                    .zip(self.prefetches)
                    .filter(|&(_, prefetches)| prefetches && channels.len() == self.geometry.channels)
                {
                    queue.add_urgent(matrices.point(point + 1).start, matrices.spacing);
                }
                self.microkernel.multiply(
                    &Panels {
                        rows,
                        runs,
                        run_len: channels.len(),
                        step: 1,
                        b: filter.point(point),
                        c: sums.point(point),
                        cols: cols.next_multiple_of(self.microkernel.lanes),
                        accumulate: channels.start > 0,
                    },
                    queue,
                );
            }
        }
    }

    /// Each line of a box's tiles: the first pixel of its first row of outputs, and how many rows it has.
    fn lines(&self, tiles: &[Range<usize>; 4]) -> impl Iterator<Item = (usize, usize)> {
        let ([_, planes, height, width], lens) = (self.geometry.pixels(), [0, 1, 2].map(|axis| tiles[axis].len()));
        (0..lens.iter().product()).map(move |number| {
            let index = unflatten(number, lens);
            let [n, d, h] = [0, 1, 2].map(|axis| tiles[axis].start + index[axis]);
            (((n * planes + d) * height + OUTPUTS * h) * width, OUTPUTS.min(height - OUTPUTS * h))
        })
    }

    /// The pixels of some tiles, in one row of a line.
    fn pixels(&self, first: usize, row: usize, tiles: &Range<usize>) -> Range<usize> {
        let width = self.geometry.sweeps[3].outputs;
        shifted(&(OUTPUTS * tiles.start..width.min(OUTPUTS * tiles.end)), first + row * width)
    }

    /// Starts the queue afresh with a job's outputs and, if it is its box's last, the next box's inputs.
    fn prefetch(
        &self,
        frame: Frame,
        [group, piece, panel]: [usize; 3],
        tiles: &[Range<usize>; 4],
        queue: &mut PrefetchQueue,
    ) {
        queue.clear();
        for (first, row) in self.lines(tiles).flat_map(|(first, rows)| (0..rows).map(move |row| (first, row))) {
            self.epilogue.prefetch(frame, group, self.pixels(first, row, &tiles[3]), self.panels.piece(panel), queue);
        }
        if panel + 1 == self.panels.count() && piece + 1 < self.boxes.count() {
            self.inputs.prefetch(frame, &self.inputs.box_of(&self.boxes.piece(piece + 1)), self.channels(group), queue);
        }
    }

    fn channels(&self, group: usize) -> Range<usize> {
        group * self.geometry.channels..(group + 1) * self.geometry.channels
    }

    /// Transforms a box's inputs, and says for each of its tiles whether it is uneven.
    fn transform<'a>(&self, frame: Frame<'a>, group: usize, tiles: &[Range<usize>; 4]) -> &'a [bool] {
        let (counts, pixels) = (tiles.each_ref().map(Range::len), self.geometry.pixels());
        self.inputs.transform(frame, tiles, self.channels(group), |_| {});
        let judge = |tile: [usize; 4]| {
            let mut magnitudes = self.inputs.magnitudes::<INPUTS>(frame, tile, 0);
            for plane in 1..self.geometry.sweeps[1].taps {
                let others = self.inputs.magnitudes::<INPUTS>(frame, tile, plane);
                let pairs = magnitudes.as_flattened_mut().iter_mut().zip(others.as_flattened());
                pairs.for_each(|(own, &other)| *own = greater(*own, other));
            }
            let [rows, cols] =
                [2, 3].map(|axis| OUTPUTS.min(pixels[axis] - OUTPUTS * (tiles[axis].start + tile[axis])));
            is_uneven(&magnitudes, Extent { rows, cols })
        };
        frame.list(&self.uneven, (0..counts.iter().product()).map(|number| judge(unflatten(number, counts))))
    }

    /// Computes some tiles of a strip directly. Each comes with its place among all tiles, and its outputs.
    #[cold]
    fn repair(
        &self,
        frame: Frame,
        [group, panel]: [usize; 2],
        tiles: impl Iterator<Item = ([usize; 4], Grid<E>)> + Clone,
    ) {
        let (patch, steps) = (&self.inputs.patch, self.inputs.patch.tap_steps());
        let runs: [usize; TAPS] = std::array::from_fn(|tap| tap / 3 * steps[2] + tap % 3 * steps[3]);
        for channels in chunks(0..self.geometry.channels, CHANNELS) {
            for plane in 0..self.geometry.sweeps[1].taps {
                let filter = self.filters.untransformed(frame, group, panel, plane, &channels);
                for (tile, outputs) in tiles.clone() {
                    let x =
                        patch.stage(frame, &tile.map(|at| at..at + 1), shifted(&channels, self.channels(group).start));
                    for row in 0..OUTPUTS {
                        let window = |col| x.offset(plane * steps[1] + row * steps[2] + col * steps[3]);
                        let panels = Panels {
                            rows: &std::array::from_fn::<_, OUTPUTS, _>(window),
                            runs: &runs,
                            run_len: channels.len(),
                            step: 1,
                            b: filter,
                            c: outputs.first.offset(row * outputs.row_step).tile(outputs.col_step),
                            cols: self.panels.piece(panel).len(),
                            accumulate: channels.start + plane > 0,
                        };
                        self.microkernel.multiply(&panels, &mut PrefetchQueue::default());
                    }
                }
            }
        }
    }

    fn finish(&self, frame: Frame, group: usize, tiles: &[Range<usize>; 4], panel: usize, uneven: &[bool]) {
        let counts = tiles.each_ref().map(Range::len);
        let (kernels, features) = (self.kernels, self.panels.piece(panel));
        let vectors = features.len().div_ceil(kernels.lanes());
        let (strip, line) = (frame.tile(&self.strip, vectors * kernels.lanes()), OUTPUTS * TILES_PER_STRIP);
        let to = Grid {
            first: strip.address(0, 0),
            row_step: line * strip.pitch,
            col_step: strip.pitch,
            tile_step: OUTPUTS * strip.pitch,
        };
        for (number, (first, rows)) in self.lines(tiles).enumerate() {
            for run in chunks(tiles[3].clone(), TILES_PER_STRIP) {
                let in_box = number * tiles[3].len() + run.start - tiles[3].start;
                let tile = |at: usize| {
                    let index = unflatten(in_box + at, counts);
                    let outputs = Grid { first: to.first.offset(at * to.tile_step), ..to };
                    (std::array::from_fn(|axis| tiles[axis].start + index[axis]), outputs)
                };
                kernels.transform(Transform::Output, self.sums.points(frame).grid(in_box, 0), to, run.len(), vectors);
                let (outputs, extent) = (to.first.tile(to.row_step), Extent { rows, cols: run.len() * to.tile_step });
                let is_finite = finite_rows::<E, OUTPUTS>(kernels, outputs, extent) == [true; OUTPUTS];
                let spoilt = (0..run.len()).filter(|at| uneven[in_box + at] || !is_finite);
                if spoilt.clone().next().is_some() {
                    self.repair(frame, [group, panel], spoilt.map(tile));
                }
                for row in 0..rows {
                    self.epilogue.write(
                        frame,
                        group,
                        self.pixels(first, row, &run),
                        features.clone(),
                        strip.from(row * line, 0),
                    );
                }
            }
        }
    }
}

impl<E: Cell> Step for WinogradForward<E> {
    fn is_winograd(&self) -> bool {
        true
    }

    fn method(&self) -> String {
        format!(
            "Winograd F(4×4, 3×3) in {}, boxes of {} tiles, filter transformed {}",
            E::TYPE,
            self.boxes.size,
            self.filters.method()
        )
    }

    fn pack_constants(&self, run: &Run, _: &[bool]) {
        self.filters.pack_constants(run)
    }

    fn run(&self, run: &Run) {
        let counts = [self.geometry.groups, self.boxes.count(), self.panels.count()];
        // The filter is whole before any job starts, and each job has its own pixels and channels of the output.
        self.filters.begin(run);
        run.share(counts.iter().product(), |frame, jobs| {
            let (mut held, mut uneven, queue) = (None, &[][..], &mut self.prefetch_buffer.open(frame));
            for [group, piece, panel] in jobs.map(|job| unflatten(job, counts)) {
                let tiles = self.inputs.box_of(&self.boxes.piece(piece));
                if held.replace((group, piece)) != Some((group, piece)) {
                    uneven = self.transform(frame, group, &tiles);
                }
                self.prefetch(frame, [group, piece, panel], &tiles, queue);
                self.multiply(frame, group, &tiles, panel, queue);
                self.finish(frame, group, &tiles, panel, uneven);
            }
        });
    }
}
