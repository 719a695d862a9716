//! The forward pass on bytes, by F(2×2, 3×3) in 16-bit words. It is exact, and so needs no guard.
//!
//! A cell of the input has four channels, and its even and odd halves each give a cell of words. K has all the even halves,
//! and then the odd ones. A job is a box of tiles and a block of output channels; a thread keeps a box's transformed inputs
//! for the blocks that follow.

use std::ops::Range;

use ferrodnn_ir::{DataType, View};

use super::filters::{FilterTransform, Filters};
use super::tiles::LocalPoints;
use super::{FEWEST_TILES, has_three_by_three, tiled_by};
use crate::convolution::Forward;
use crate::convolution::direct::{self, image_axes};
use crate::convolution::geometry::{Geometry, Sweep};
use crate::convolution::patch::{Patch, lines};
use crate::evaluator::{Evaluator, Formula, Pace};
use crate::integer;
use crate::kernels::{Grid, Half, IntegerTransforms, Kernels, Microkernel, Panels, integer_transforms};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::{Frame, Region, staggered};
use crate::simd::CellFormat;
use crate::step::{Run, Step};
use crate::tile::{Address, Tile};
use crate::tiling::{Tiling, shifted, unflatten};

/// The outputs along each side of a tile, its inputs, and all its points.
const OUTPUTS: usize = 2;
const INPUTS: usize = 4;
const POINTS: usize = INPUTS * INPUTS;
/// The cells of words that a cell of bytes gives.
const HALVES: usize = 2;
/// The factor by which the transforms enlarge the sums.
const GAIN: usize = 4;

/// The output channels that go through the epilogue at once: a cache line of bytes.
const BLOCK: usize = 64;
/// The tiles in a box. So many share each pass of the filter through the cache, even if they do not fit there, and more
/// gain nothing.
const BOX_TILES: (usize, usize) = (32, 64);

/// The transforms of an operand's bytes.
#[derive(Clone, Copy)]
struct Bytes {
    transforms: &'static dyn IntegerTransforms,
    is_signed: bool,
}

impl Bytes {
    fn half(self, number: usize) -> Half {
        Half { takes_odd: number == 1, is_signed: self.is_signed }
    }
}

impl FilterTransform<f32> for Bytes {
    const SIDE: usize = INPUTS;
    const PARTS: usize = HALVES;

    fn name(&self) -> &'static str {
        if self.is_signed { "Winograd of signed bytes" } else { "Winograd of unsigned bytes" }
    }

    fn apply(&self, _: &dyn Kernels<f32>, part: usize, [from, to]: [Grid<f32>; 2], count: usize, vectors: usize) {
        self.transforms.filter(self.half(part), from, to, count, vectors)
    }
}

/// A convolution that the algorithm applies to, with its channels in cells.
struct Problem {
    geometry: Geometry,
    x: View,
    filter: Formula,
    /// Of the input, and of the filter.
    bytes: [Bytes; 2],
    microkernel: Microkernel<f32>,
    /// The estimate for the direct algorithm, for one group.
    direct_cycles: f64,
}

impl Problem {
    fn of(planner: &Planner, forward @ Forward { geometry, x, filter, .. }: &Forward) -> Option<Self> {
        let most_terms = integer::most_terms([x, filter])? / GAIN;
        if !has_three_by_three(geometry)
            || geometry.sweeps[1].taps > 1
            || geometry.taps() * geometry.channels > most_terms
        {
            return None;
        }
        let transforms = integer_transforms(planner.isa)?;
        let bytes = [x, filter].map(|view| Bytes { transforms, is_signed: view.data_type == DataType::Int8 });
        let (direct, x, filter) = direct::packed::<f32>(planner, forward, integer::format_of([x, filter]))?;
        let geometry = Geometry { channels: filter.dims[4], ..*geometry };
        let terms = geometry.pixels().iter().product::<usize>() as f64 * (geometry.taps() * geometry.channels) as f64;
        let direct_cycles = terms * geometry.features.div_ceil(direct.lanes) as f64 * direct.cost(planner.costs());
        let microkernel = Microkernel::packing(planner.features(), CellFormat::Words)?;
        Some(Self { geometry, x, filter, bytes, microkernel, direct_cycles })
    }

    /// The sweeps in which each output is a tile, and each tap one of its pixels.
    fn sweeps(&self) -> [Sweep; 4] {
        tiled_by(self.geometry.sweeps, OUTPUTS, INPUTS)
    }

    /// The estimate for one group.
    fn cycles(&self, planner: &Planner) -> f64 {
        let (costs, Geometry { channels, features, .. }) = (planner.costs(), self.geometry);
        let [inputs, outputs] = [channels, features].map(|cells| cells.div_ceil(self.microkernel.lanes));
        let vectors_per_point = (HALVES * channels * outputs) as f64;
        let per_tile = costs.winograd_gemm * POINTS as f64 * vectors_per_point * self.microkernel.cost(costs)
            + costs.integer_winograd_transform * (HALVES * inputs + outputs) as f64;
        let share = if self.filter.is_constant(planner) { costs.winograd_prepacked } else { 1.0 };
        self.sweeps().iter().map(|sweep| sweep.outputs as f64).product::<f64>() * per_tile
            + share * costs.integer_winograd_transform * vectors_per_point
    }

    /// The bytes of scratch that a tile takes: its points, their sums for one panel, and its outputs.
    fn tile_bytes(&self) -> usize {
        size_of::<f32>()
            * (POINTS * (HALVES * self.geometry.channels + self.microkernel.nr) + OUTPUTS * OUTPUTS * BLOCK)
    }

    /// The most tiles in a box that every thread can afford.
    fn most_tiles(&self, planner: &Planner) -> usize {
        planner.allowance_per_thread() / self.tile_bytes()
    }
}

pub(in crate::convolution) fn suits(planner: &Planner, forward: &Forward) -> bool {
    !planner.options.forbid_winograd
        && Problem::of(planner, forward).is_some_and(|problem| {
            problem.most_tiles(planner) >= FEWEST_TILES
                && planner.prefers(problem.cycles(planner) < problem.direct_cycles)
        })
}

struct IntegerWinograd {
    /// Its channels count cells.
    geometry: Geometry,
    bytes: Bytes,
    microkernel: Microkernel<f32>,
    boxes: Tiling,
    panels: Tiling,
    /// Runs of those panels.
    blocks: Tiling,
    patch: Patch<f32>,
    inputs: LocalPoints<f32>,
    filters: Filters<f32, Bytes>,
    /// Whether the transformed filter is too large to wait in the cache.
    prefetches_filter: bool,
    rows: Region<Address<f32>>,
    sums: LocalPoints<f32>,
    /// A row for each pixel of a box's whole tiles, and a column for each channel of a block.
    outputs: Region<f32>,
    epilogue: Evaluator,
    prefetch_buffer: PrefetchBuffer,
}

pub(in crate::convolution) fn plan(planner: &mut Planner, forward: &Forward) {
    let problem = Problem::of(planner, forward).expect("only what suits is planned");
    let Problem { geometry, ref x, ref filter, bytes: [bytes, filter_bytes], microkernel, .. } = problem;
    let (lanes, sweeps) = (microkernel.lanes, problem.sweeps());
    let threads = planner.choose_thread_count(geometry.groups as f64 * problem.cycles(planner));
    let panels = Tiling::even(geometry.features, microkernel.nr, lanes);
    let blocks = Tiling::even(panels.count(), BLOCK / microkernel.nr, 1);

    let counts = sweeps.map(|sweep| sweep.outputs);
    let wanted = (planner.cache / 2 / problem.tile_bytes()).clamp(BOX_TILES.0, BOX_TILES.1);
    let for_threads = (counts.iter().product::<usize>() * geometry.groups * blocks.count() / threads).max(FEWEST_TILES);
    let boxes = Tiling::boxes(&counts, wanted.min(for_threads).min(problem.most_tiles(planner)));
    planner.limit_thread_count(geometry.groups * boxes.count() * blocks.count());

    // Each half is written in whole vectors, and the odd one over what the even one has too many.
    let pitch = staggered::<f32>(geometry.channels + geometry.channels.next_multiple_of(lanes));
    let step = IntegerWinograd {
        geometry,
        bytes,
        microkernel,
        boxes,
        panels,
        blocks,
        patch: Patch::new(planner, x, &sweeps, boxes, geometry.channels),
        inputs: LocalPoints::new(planner, INPUTS, boxes.size, pitch),
        filters: Filters::new(planner, &geometry, filter, filter_bytes, panels, boxes.count()),
        prefetches_filter: Filters::<f32, Bytes>::bytes(&geometry) > planner.cache / 2,
        rows: planner.scratch.local(boxes.size),
        sums: LocalPoints::new(planner, INPUTS, boxes.size, panels.size.next_multiple_of(lanes)),
        outputs: planner.scratch.local(OUTPUTS * OUTPUTS * boxes.size * BLOCK),
        epilogue: Evaluator::epilogue(
            planner,
            &geometry.output_dims(),
            &forward.epilogue,
            &image_axes(),
            Pace::Arithmetic,
        ),
        prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
    };
    planner.add(step);
}

impl IntegerWinograd {
    fn channels(&self, group: usize) -> Range<usize> {
        shifted(&(0..self.geometry.channels), group * self.geometry.channels)
    }

    fn features(&self, block: usize) -> Range<usize> {
        let panels = self.blocks.piece(block);
        self.panels.piece(panels.start).start..self.panels.piece(panels.end - 1).end
    }

    /// Each line of pixels that a box's tiles have within the image, with the row of the outputs at which it starts.
    fn pixel_lines(&self, tiles: &[Range<usize>; 4]) -> impl Iterator<Item = (usize, Range<usize>)> {
        let [_, planes, height, width] = self.geometry.pixels();
        let (lens, cols) = (
            [tiles[0].len(), tiles[1].len(), OUTPUTS * tiles[2].len()],
            OUTPUTS * tiles[3].start..width.min(OUTPUTS * tiles[3].end),
        );
        (0..lens.iter().product()).filter_map(move |line| {
            let [n, d, h] = unflatten(line, lens);
            let (plane, row) = ((tiles[0].start + n) * planes + tiles[1].start + d, OUTPUTS * tiles[2].start + h);
            (row < height).then(|| (line * OUTPUTS * tiles[3].len(), shifted(&cols, (plane * height + row) * width)))
        })
    }

    /// Starts the queue afresh with a job's outputs and, if it is its box's last, the next box's inputs.
    fn prefetch(
        &self,
        frame: Frame,
        [group, piece, block]: [usize; 3],
        tiles: &[Range<usize>; 4],
        queue: &mut PrefetchQueue,
    ) {
        queue.clear();
        for (_, pixels) in self.pixel_lines(tiles) {
            self.epilogue.prefetch(frame, group, pixels, self.features(block), queue);
        }
        if block + 1 == self.blocks.count() && piece + 1 < self.boxes.count() {
            self.patch.prefetch(frame, &self.patch.box_of(&self.boxes.piece(piece + 1)), self.channels(group), queue);
        }
    }

    fn transform_inputs(&self, frame: Frame, group: usize, tiles: &[Range<usize>; 4]) {
        let (patch, points) = (self.patch.stage(frame, tiles, self.channels(group)), self.inputs.points(frame));
        let (steps @ [.., tile_step], [.., row_step, col_step]) = (self.patch.output_steps(), self.patch.tap_steps());
        let (count, vectors) = (tiles[3].len(), self.geometry.channels.div_ceil(self.microkernel.lanes));
        for (line, start) in lines(tiles, steps).enumerate() {
            let from = Grid { first: patch.offset(start), row_step, col_step, tile_step };
            for half in 0..HALVES {
                let to = points.grid(line * count, half * self.geometry.channels);
                self.bytes.transforms.input(self.bytes.half(half), from, to, count, vectors);
            }
        }
    }

    fn multiply(&self, frame: Frame, group: usize, tiles: usize, panel: usize, queue: &mut PrefetchQueue) {
        let (inputs, sums, cells) = (self.inputs.points(frame), self.sums.points(frame), self.geometry.channels);
        let cols = self.panels.piece(panel).len().next_multiple_of(self.microkernel.lanes);
        for channels in self.filters.channels().pieces() {
            let rows = frame.list(&self.rows, (0..tiles).map(|tile| inputs.first.address(tile, channels.start)));
            let (filter, accumulate) = (self.filters.get(frame, group, panel, channels.clone()), channels.start > 0);
            // The halves of all the channels follow each other, and make one run.
            let is_whole = channels.len() == cells;
            let (count, run_len) = if is_whole { (1, HALVES * cells) } else { (HALVES, channels.len()) };
            for point in 0..POINTS {
                if self.prefetches_filter && is_whole {
                    queue.add_urgent(filter.point(point + 1).start, filter.spacing);
                }
                let runs = &[point * inputs.spacing, point * inputs.spacing + cells][..count];
                let (b, c) = (filter.point(point), sums.point(point));
                self.microkernel.multiply(&Panels { rows, runs, run_len, step: 1, b, c, cols, accumulate }, queue);
            }
        }
    }

    /// Turns a panel's sums into the first columns of `outputs`.
    fn transform_sums(&self, frame: Frame, tiles: &[Range<usize>; 4], panel: usize, outputs: Tile<f32>) {
        let (count, vectors) = (tiles[3].len(), self.panels.piece(panel).len().div_ceil(self.microkernel.lanes));
        let (width, sums) = (OUTPUTS * count, self.sums.points(frame));
        for line in 0..tiles[..3].iter().map(Range::len).product() {
            let to = Grid {
                first: outputs.address(line * OUTPUTS * width, 0),
                row_step: width * outputs.pitch,
                col_step: outputs.pitch,
                tile_step: OUTPUTS * outputs.pitch,
            };
            self.bytes.transforms.output(sums.grid(line * count, 0), to, count, vectors);
        }
    }
}

impl Step for IntegerWinograd {
    fn is_winograd(&self) -> bool {
        true
    }

    fn method(&self) -> String {
        format!(
            "Winograd F(2×2, 3×3) in pairs of words, boxes of {} tiles, filter transformed {}",
            self.boxes.size,
            self.filters.method()
        )
    }

    fn pack_constants(&self, run: &Run, _: &[bool]) {
        self.filters.pack_constants(run)
    }

    fn run(&self, run: &Run) {
        let counts = [self.geometry.groups, self.boxes.count(), self.blocks.count()];
        // The filter is whole before any job starts, and each job has its own pixels and channels of the output.
        self.filters.begin(run);
        run.share(counts.iter().product(), |frame, jobs| {
            let (mut held, queue) = (None, &mut self.prefetch_buffer.open(frame));
            let outputs = frame.tile(&self.outputs, BLOCK);
            for job @ [group, piece, block] in jobs.map(|job| unflatten(job, counts)) {
                let (numbers, features) = (self.boxes.piece(piece), self.features(block));
                let tiles = self.patch.box_of(&numbers);
                if held.replace((group, piece)) != Some((group, piece)) {
                    self.transform_inputs(frame, group, &tiles);
                }
                self.prefetch(frame, job, &tiles, queue);
                for panel in self.blocks.piece(block) {
                    self.multiply(frame, group, numbers.len(), panel, queue);
                    let col = self.panels.piece(panel).start - features.start;
                    self.transform_sums(frame, &tiles, panel, outputs.from(0, col));
                }
                for (row, pixels) in self.pixel_lines(&tiles) {
                    self.epilogue.write(frame, group, pixels, features.clone(), outputs.from(row, 0));
                }
            }
        });
    }
}
