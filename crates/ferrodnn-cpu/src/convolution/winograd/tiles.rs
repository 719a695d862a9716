//! A box of an image's tiles, transformed: for each point, a matrix with a row for each tile.

use std::ops::Range;

use ferrodnn_ir::View;

use super::guard::Square;
use super::{INPUTS, OUTPUTS};
use crate::convolution::geometry::Sweep;
use crate::convolution::patch::Patch;
use crate::kernels::{Along, Grid, Kernels, Transform};
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::tile::{Extent, Tile};
use crate::tiling::{Tiling, chunks};

/// The channels that are staged at once.
const STAGED_CHANNELS: usize = 64;

/// A matrix for each point of a tile.
#[derive(Clone, Copy)]
pub(super) struct Points<E> {
    pub first: Tile<E>,
    pub spacing: usize,
    /// The points along each side of a tile.
    pub side: usize,
}

impl<E> Points<E> {
    /// The spacing of matrices of this size.
    pub fn spacing(rows: usize, pitch: usize) -> usize {
        staggered::<E>(rows * pitch)
    }

    #[inline]
    pub fn point(self, point: usize) -> Tile<E> {
        self.first.from(0, point * self.spacing)
    }

    /// The tiles that start at a row and a column of every matrix.
    #[inline]
    pub fn grid(self, row: usize, col: usize) -> Grid<E> {
        Grid {
            first: self.first.address(row, col),
            row_step: self.side * self.spacing,
            col_step: self.spacing,
            tile_step: self.first.pitch,
        }
    }
}

/// [`Points`] in a thread's scratch.
pub(super) struct LocalPoints<E> {
    cells: Region<E>,
    pitch: usize,
    spacing: usize,
    side: usize,
}

impl<E> LocalPoints<E> {
    pub fn new(planner: &mut Planner, side: usize, rows: usize, pitch: usize) -> Self {
        let spacing = Points::<E>::spacing(rows, pitch);
        Self { cells: planner.scratch.local(side * side * spacing), pitch, spacing, side }
    }

    #[inline]
    pub fn points(&self, frame: Frame) -> Points<E> {
        Points { first: frame.tile(&self.cells, self.pitch), spacing: self.spacing, side: self.side }
    }
}

/// A line of staged pixels, with a column for each of some channels.
pub(super) struct PixelLine<E> {
    pub pixels: Tile<E>,
    pub extent: Extent,
    /// Where it starts, counted from the first tap of the first output, and from the first channel that is transformed.
    pub row: usize,
    pub col: usize,
    pub channel: usize,
}

pub(super) struct Tiles<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    transform: Transform,
    /// It is free for other uses between transforms.
    pub patch: Patch<E>,
    /// For each pixel of the patch, the greatest magnitude among the channels that were transformed last.
    magnitudes: Region<E>,
    /// The pixels from one to the next: by axis for outputs, and then for taps.
    pixel_steps: [[usize; 4]; 2],
    side: usize,
    matrices: LocalPoints<E>,
    /// By axis, the rows from one slot of the patch to the next. Along the last two, a slot is a tile.
    slot_rows: [usize; 4],
}

impl<E: Cell> Tiles<E> {
    /// The sweeps must be [tiled](super::tiled). The matrices have `pitch` cells to a row, in whole vectors.
    pub fn new(planner: &mut Planner, image: &View, sweeps: &[Sweep; 4], boxes: Tiling, pitch: usize) -> Self {
        let patch = Patch::new(planner, image, sweeps, boxes, pitch.min(STAGED_CHANNELS));
        let [n, _, h, w] = patch.box_of(&boxes.piece(0)).map(|range| range.len());
        let slot_rows = [patch.planes().slots * h * w, h * w, w, 1];
        let transform = if sweeps[3].taps == OUTPUTS { Transform::OutputGradient } else { Transform::Input };
        let matrices = LocalPoints::new(planner, INPUTS, n * slot_rows[0], pitch);
        let (magnitudes, side) = (planner.scratch.local(patch.pixels()), sweeps[3].taps);
        let pixel_steps =
            [patch.output_steps(), patch.tap_steps()].map(|steps| steps.map(|step| step / patch.tap_steps()[3]));
        Self { kernels: planner.kernels(), transform, patch, magnitudes, pixel_steps, side, matrices, slot_rows }
    }

    #[inline]
    pub fn box_of(&self, piece: &Range<usize>) -> [Range<usize>; 4] {
        self.patch.box_of(piece)
    }

    /// By axis, the cells from one output tile's row to the next one's.
    pub fn output_steps(&self) -> [usize; 4] {
        let [n, d, h, w] = self.slot_rows;
        [n, d * self.patch.planes().per_output, h, w].map(|rows| rows * self.matrices.pitch)
    }

    /// The cells from one tap's row to the next one's, along the depth.
    pub fn tap_step(&self) -> usize {
        self.slot_rows[1] * self.patch.planes().per_tap * self.matrices.pitch
    }

    /// The cells from one point's matrix to the next.
    pub fn spacing(&self) -> usize {
        self.matrices.spacing
    }

    #[inline]
    pub fn points(&self, frame: Frame) -> Points<E> {
        self.matrices.points(frame)
    }

    /// Queues the memory that transforming will read.
    pub fn prefetch(&self, frame: Frame, tiles: &[Range<usize>; 4], channels: Range<usize>, queue: &mut PrefetchQueue) {
        self.patch.prefetch(frame, tiles, channels, queue);
    }

    /// The magnitudes of one plane of a tile, which is counted within its box.
    ///
    /// The tile must be in the box that was transformed last.
    #[inline]
    pub fn magnitudes<const SIDE: usize>(&self, frame: Frame, tile: [usize; 4], plane: usize) -> Square<SIDE> {
        let [by_output, by_tap] = self.pixel_steps;
        let first = (0..4).map(|axis| tile[axis] * by_output[axis]).sum::<usize>() + plane * by_tap[1];
        let pixels = frame.tile(&self.magnitudes, by_tap[2]).from(0, first);
        std::array::from_fn(|row| std::array::from_fn(|col| pixels.get(row, col).to_f64() as f32))
    }

    /// Transforms a box and measures its pixels. `inspect` sees each line while it is staged.
    ///
    /// The box must be one of those planned, and the channels fit the pitch.
    pub fn transform(
        &self,
        frame: Frame,
        tiles: &[Range<usize>; 4],
        channels: Range<usize>,
        inspect: impl Fn(&PixelLine<E>),
    ) {
        let [height, width] = [2, 3].map(|axis| OUTPUTS * (tiles[axis].len() - 1) + self.side);
        frame.clear(&self.magnitudes);
        let ([n_step, _, h_step, tile_step], [_, _, row_step, col_step]) =
            (self.patch.output_steps(), self.patch.tap_steps());
        let ([n_rows, d_rows, h_rows, _], to) = (self.slot_rows, self.points(frame));
        for part in chunks(channels.clone(), STAGED_CHANNELS) {
            let patch = self.patch.stage(frame, tiles, part.clone());
            for n in 0..tiles[0].len() {
                for d in self.patch.planes_of(&tiles[1]) {
                    let plane = n * n_step + d * self.patch.planes().pitch;
                    let magnitudes = frame.tile(&self.magnitudes, self.pixel_steps[1][2]).from(0, plane / col_step);
                    let (pixels, line) = (patch.offset(plane).tile(col_step), magnitudes.pitch);
                    // Lines that fill the patch's width are measured as one.
                    let (runs, rows) = if width == line { (1, height * width) } else { (height, width) };
                    for run in 0..runs {
                        let (from, extent) = (pixels.from(run * line, 0), Extent { rows, cols: part.len() });
                        self.kernels.raise_to_magnitudes(from, extent, Along::Rows, magnitudes.address(run, 0));
                    }
                    for row in 0..height {
                        inspect(&PixelLine {
                            pixels: pixels.from(row * line, 0),
                            extent: Extent { rows: width, cols: part.len() },
                            row: OUTPUTS * tiles[2].start + row,
                            col: OUTPUTS * tiles[3].start,
                            channel: part.start - channels.start,
                        });
                    }
                    for h in 0..tiles[2].len() {
                        let from = Grid { first: patch.offset(plane + h * h_step), row_step, col_step, tile_step };
                        let to = to.grid(n * n_rows + d * d_rows + h * h_rows, part.start - channels.start);
                        self.kernels.transform(
                            self.transform,
                            from,
                            to,
                            tiles[3].len(),
                            part.len().div_ceil(self.kernels.lanes()),
                        );
                    }
                }
            }
        }
    }
}
