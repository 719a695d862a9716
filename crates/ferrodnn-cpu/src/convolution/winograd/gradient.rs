//! The gradient of the filter. A job is a block of input channels, a panel of output channels and a split of the tiles.
//! Its sums stay transformed until all its tiles are in.

use std::ops::Range;

use ferrodnn_ir::gcd;

use super::guard::{Evidence, finite_rows};
use super::tiles::{LocalPoints, Tiles};
use super::{INPUTS, OUTPUTS, POINTS, TAPS, cycles, tile_counts, tiled};
use crate::convolution::FilterGradient;
use crate::convolution::direct::filter_axes;
use crate::convolution::geometry::{Geometry, Sweep};
use crate::convolution::patch::offsets;
use crate::gemm::{Epilogue, Results};
use crate::kernels::{Grid, Kernels, Microkernel, Panels, Transform};
use crate::planner::Planner;
use crate::prefetch::{PrefetchBuffer, PrefetchQueue};
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Address, Extent};
use crate::tiling::{Tiling, chunks, shifted, unflatten};

/// The input channels that are transformed back at once.
const CHANNELS_PER_STRIP: usize = 16;

struct WinogradGradient<E: 'static> {
    geometry: Geometry,
    kernels: &'static dyn Kernels<E>,
    microkernel: Microkernel<E>,
    channels: Tiling,
    /// The output channels of a job, in whole panels.
    features: Tiling,
    boxes: Tiling,
    /// Runs of boxes.
    splits: Tiling,
    x: Tiles<E>,
    dy: Tiles<E>,
    rows: Region<Address<E>>,
    runs: Region<usize>,
    /// A row for each channel of each plane.
    sums: LocalPoints<E>,
    evidence: Evidence<E>,
    strip: Region<E>,
    results: Results<E>,
    prefetch_buffer: PrefetchBuffer,
}

pub(in crate::convolution) fn plan<E: Cell>(
    planner: &mut Planner,
    FilterGradient { geometry, x, dy, epilogue }: &FilterGradient,
) {
    let microkernel = Microkernel::<E>::new(planner.isa);
    let (lanes, planes, dims) = (microkernel.lanes, geometry.sweeps[1].taps, geometry.filter_dims());
    let threads = planner.choose_thread_count(geometry.groups as f64 * cycles::<E>(planner, geometry).1);
    let features = Tiling::even(geometry.features, 64, lanes);
    let width = features.size.next_multiple_of(lanes);
    let channels =
        Tiling::even(geometry.channels, planner.cache * 5 / 8 / (size_of::<E>() * POINTS * planes * width), lanes);
    let tile_bytes = size_of::<E>() * POINTS * (planes * channels.size + width);
    let boxes = Tiling::boxes(&tile_counts(geometry), (planner.allowance_per_thread() / 2 / tile_bytes).clamp(16, 64));

    let blocks = geometry.groups * channels.count() * features.count();
    let affordable = planner.allowance() / 2 / (size_of::<E>() * dims.iter().product::<usize>());
    let wanted = if blocks >= 4 * threads { 1 } else { threads / gcd(blocks, threads) };
    let splits = Tiling::in_parts(boxes.count(), wanted.min(affordable), 1);
    planner.limit_thread_count(blocks * splits.count());

    let of_outputs = geometry.sweeps.map(|sweep| Sweep::pointwise(sweep.outputs));
    let step = WinogradGradient {
        geometry: *geometry,
        kernels: planner.kernels(),
        microkernel,
        channels,
        features,
        boxes,
        splits,
        x: Tiles::new(planner, x, &tiled(geometry.sweeps, INPUTS), boxes, staggered::<E>(channels.size)),
        dy: Tiles::new(planner, dy, &tiled(of_outputs, OUTPUTS), boxes, width),
        rows: planner.scratch.local(planes * channels.size),
        runs: planner.scratch.local(boxes.size),
        sums: LocalPoints::new(planner, INPUTS, planes * channels.size, width),
        evidence: Evidence::new(planner, geometry, channels.size),
        strip: planner.scratch.local(TAPS * CHANNELS_PER_STRIP * width),
        prefetch_buffer: PrefetchBuffer::new(&mut planner.scratch),
        results: Results::new(
            planner,
            &Epilogue { dims: &dims, body: epilogue, axes: filter_axes() },
            1,
            splits.count(),
        ),
    };
    planner.add(step);
}

impl<E: Cell> WinogradGradient<E> {
    /// Takes a box of tiles into the sums. The channels and features are counted across the groups.
    fn add(&self, frame: Frame, piece: usize, channels: Range<usize>, features: Range<usize>, accumulate: bool) {
        let tiles = self.x.box_of(&self.boxes.piece(piece));
        let ([n, d, h, w], steps) = (tiles.each_ref().map(Range::len), self.x.output_steps());
        let (x, dy, sums) = (self.x.points(frame), self.dy.points(frame), self.sums.points(frame));
        self.x.transform(frame, &tiles, channels.clone(), |line| self.evidence.add_line(frame, line));
        self.dy.transform(frame, &tiles, features.clone(), |_| {});
        self.evidence.add_box(frame, &self.x, &self.dy, &tiles);
        let queue = &mut self.prefetch_buffer.open(frame);
        let next = self.x.box_of(&self.boxes.piece((piece + 1) % self.boxes.count()));
        self.x.prefetch(frame, &next, channels.clone(), queue);
        self.dy.prefetch(frame, &next, features.clone(), queue);
        let starts = offsets([1, 1, self.geometry.sweeps[1].taps, channels.len()], [0, 0, self.x.tap_step(), 1]);
        let rows = frame.list(&self.rows, starts.map(|at| x.first.address(0, at)));
        for point in 0..POINTS {
            // The tiles of one plane follow each other.
            let runs = frame.list(&self.runs, offsets([n, d, 1, 1], steps).map(|at| at + point * x.spacing));
            for cols in chunks(0..features.len().next_multiple_of(self.microkernel.lanes), self.microkernel.nr) {
                self.microkernel.multiply(
                    &Panels {
                        rows,
                        runs,
                        run_len: h * w,
                        step: x.first.pitch,
                        b: dy.point(point).from(0, cols.start),
                        c: sums.point(point).from(0, cols.start),
                        cols: cols.len(),
                        accumulate,
                    },
                    queue,
                );
            }
        }
    }

    /// Sums one plane of the filter directly, for those of a strip's channels that are `spoilt`. The channels and
    /// features are counted across the groups.
    #[cold]
    fn repair(&self, frame: Frame, [split, plane]: [usize; 2], ranges: [Range<usize>; 2], spoilt: &[bool]) {
        let ([channels, features], strip) = (ranges, frame.tile(&self.strip, self.sums.points(frame).first.pitch));
        let ([x_taps, dy_taps], pixels) = ([&self.x, &self.dy].map(|it| it.patch.tap_steps()), self.geometry.pixels());
        // The steps between pixels, and not between tiles.
        let [x_steps, dy_steps] = [(&self.x, x_taps), (&self.dy, dy_taps)]
            .map(|(it, taps)| [it.patch.output_steps()[0], it.patch.output_steps()[1], taps[2], 0]);
        let mut accumulate = false;
        for tiles in self.splits.piece(split).map(|piece| self.x.box_of(&self.boxes.piece(piece))) {
            let [height, width] =
                [2, 3].map(|axis| pixels[axis].min(OUTPUTS * tiles[axis].end) - OUTPUTS * tiles[axis].start);
            let lines = [tiles[0].len(), tiles[1].len(), height, 1];
            let x = self.x.patch.stage(frame, &tiles, channels.clone()).offset(plane * x_taps[1]);
            let dy = self.dy.patch.stage(frame, &tiles, features.clone());
            for (x_line, dy_line) in offsets(lines, x_steps).zip(offsets(lines, dy_steps)) {
                for channel in (0..channels.len()).filter(|&channel| spoilt[channel]) {
                    let start = |tap: usize| x.offset(tap / 3 * x_taps[2] + tap % 3 * x_taps[3] + channel);
                    for cols in chunks(0..features.len(), self.microkernel.nr) {
                        let panels = Panels {
                            rows: &std::array::from_fn::<_, TAPS, _>(start),
                            runs: &[x_line],
                            run_len: width,
                            step: x_taps[3],
                            b: dy.offset(dy_line + cols.start).tile(dy_taps[3]),
                            c: strip.from(channel, cols.start).with_pitch(CHANNELS_PER_STRIP * strip.pitch),
                            cols: cols.len(),
                            accumulate,
                        };
                        self.microkernel.multiply(&panels, &mut PrefetchQueue::default());
                    }
                }
                accumulate = true;
            }
        }
    }

    fn deliver(&self, frame: Frame, group: usize, split: usize, channels: Range<usize>, features: Range<usize>) {
        let (kernels, sums) = (self.kernels, self.sums.points(frame));
        let strip = frame.tile(&self.strip, sums.first.pitch);
        let tap_step = CHANNELS_PER_STRIP * strip.pitch;
        let to =
            Grid { first: strip.address(0, 0), row_step: 3 * tap_step, col_step: tap_step, tile_step: strip.pitch };
        for plane in 0..self.geometry.sweeps[1].taps {
            for part in chunks(channels.clone(), CHANNELS_PER_STRIP) {
                let from = sums.grid(plane * channels.len() + part.start - channels.start, 0);
                kernels.transform(
                    Transform::FilterGradient,
                    from,
                    to,
                    part.len(),
                    features.len().div_ceil(kernels.lanes()),
                );
                let mut spoilt = [false; CHANNELS_PER_STRIP];
                for (at, channel) in part.clone().enumerate() {
                    let taps = strip.from(at, 0).with_pitch(tap_step);
                    spoilt[at] = !self.evidence.trusts(frame, plane, channel - channels.start)
                        || finite_rows(kernels, taps, Extent { rows: TAPS, cols: features.len() }) != [true; TAPS];
                }
                if spoilt.contains(&true) {
                    let ranges =
                        [shifted(&part, group * self.channels.len), shifted(&features, group * self.features.len)];
                    self.repair(frame, [split, plane], ranges, &spoilt);
                }
                for tap in 0..TAPS {
                    let rows = self.geometry.filter_rows(plane * TAPS + tap, &part);
                    self.results.deliver(frame, split, group, rows, features.clone(), &|_| {
                        strip.from(tap * CHANNELS_PER_STRIP, 0)
                    });
                }
            }
        }
    }
}

impl<E: Cell> Step for WinogradGradient<E> {
    fn is_winograd(&self) -> bool {
        true
    }

    fn method(&self) -> String {
        let (channels, features, tiles, splits) =
            (self.channels.size, self.features.size, self.boxes.size, self.splits.count());
        let split = if splits > 1 { format!(", each sum split in {splits}") } else { String::new() };
        format!("Winograd F(4×4, 3×3) in {}, blocks {channels}×{features}, boxes of {tiles} tiles{split}", E::TYPE)
    }

    fn run(&self, run: &Run) {
        let counts = [self.splits.count(), self.geometry.groups, self.features.count(), self.channels.count()];
        // The jobs divide the sums among them, and are all done before those are added up.
        run.for_each(counts.iter().product(), |frame, job| {
            let [split, group, features, channels] = unflatten(job, counts);
            let (channels, features, pieces) =
                (self.channels.piece(channels), self.features.piece(features), self.splits.piece(split));
            self.evidence.begin(frame);
            for piece in pieces.clone() {
                let (x, dy) =
                    (shifted(&channels, group * self.channels.len), shifted(&features, group * self.features.len));
                self.add(frame, piece, x, dy, piece > pieces.start);
            }
            self.deliver(frame, group, split, channels, features);
        });
        self.results.finish(run);
    }
}
