//! Finds the results that the transforms may have spoilt.
//!
//! The transforms mix all the pixels of a tile, so each result gets a rounding error in proportion to the largest of
//! them, even if its own sum has only small terms, or zeros. A result is kept if it is finite, and what it was mixed
//! with is at most [`SPREAD`] times what it sums. The magnitude of a pixel is the greatest among its channels.

use std::ops::Range;

use super::tiles::{PixelLine, Tiles};
use super::{INPUTS, OUTPUTS, TAPS};
use crate::convolution::geometry::{Geometry, Sweep};
use crate::kernels::{Along, Kernels};
use crate::planner::Planner;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Extent, Tile};
use crate::tiling::unflatten;

/// The manual states this factor.
const SPREAD: f32 = 32.0;

/// The magnitude of each pixel of a tile.
pub(super) type Square<const SIDE: usize> = [[f32; SIDE]; SIDE];

/// Whether a tile holds something too large for one of the windows of its first `outputs`.
pub(super) fn is_uneven(pixels: &Square<INPUTS>, outputs: Extent) -> bool {
    let of_three = |line: &[f32]| greater(greater(line[0], line[1]), line[2]);
    let across = pixels.map(|row| std::array::from_fn::<_, OUTPUTS, _>(|col| of_three(&row[col..])));
    let greatest = across.iter().fold(0.0, |greatest, row| greater(greatest, greater(row[0], row[OUTPUTS - 1])));
    let mut is_uneven = false;
    outputs
        .for_each(|row, col| is_uneven |= SPREAD * of_three(&[0, 1, 2].map(|tap| across[row + tap][col])) < greatest);
    is_uneven
}

/// Magnitudes are never NaN, so this is one instruction.
#[inline]
pub(super) fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// For each of up to `ROWS` rows, whether it has only finite cells.
pub(super) fn finite_rows<E: Cell, const ROWS: usize>(
    kernels: &'static dyn Kernels<E>,
    tile: Tile<E>,
    extent: Extent,
) -> [bool; ROWS] {
    kernels.row_sums(tile, extent).map(|sum| sum.to_f64().is_finite())
}

/// The inputs along an axis that every tap meets, counted from the first tap of the first output.
pub(super) fn core(sweep: &Sweep) -> Range<usize> {
    sweep.taps - 1..sweep.outputs
}

/// What one job has taken into the sums of a filter's gradient.
pub(super) struct Evidence<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    geometry: Geometry,
    /// For each plane of the filter.
    squares: Region<Squares>,
    /// The greatest magnitude of each channel of `x`: in the [`core`], and then around it.
    channels: Region<E>,
    most_channels: usize,
}

/// Sums of the squares of products of pixels' magnitudes.
#[derive(Clone, Copy)]
struct Squares {
    /// Of each pixel of `dy` with the one of `x` that a tap pairs it with.
    by_tap: [f64; TAPS],
    /// A further part that all taps have at least.
    by_any_tap: f64,
    /// Of each pixel of `dy` with the largest one in its tile of `x`.
    mixed: f64,
}

impl<E: Cell> Evidence<E> {
    pub fn new(planner: &mut Planner, geometry: &Geometry, most_channels: usize) -> Self {
        let (squares, channels) =
            (planner.scratch.local(geometry.sweeps[1].taps), planner.scratch.local(2 * most_channels));
        Self { kernels: planner.kernels(), geometry: *geometry, squares, channels, most_channels }
    }

    pub fn begin(&self, frame: Frame) {
        frame.clear(&self.squares);
        frame.clear(&self.channels);
    }

    /// Takes in a staged line of `x`.
    pub fn add_line(&self, frame: Frame, line: &PixelLine<E>) {
        let [rows, cols] = [2, 3].map(|axis| core(&self.geometry.sweeps[axis]));
        let clamped = |col: usize| col.saturating_sub(line.col).min(line.extent.rows);
        let inner = if rows.contains(&line.row) { clamped(cols.start)..clamped(cols.end) } else { 0..0 };
        let greatest = frame.tile(&self.channels, self.most_channels).from(0, line.channel);
        for (pixels, around) in [(0..inner.start, 1), (inner.clone(), 0), (inner.end..line.extent.rows, 1)] {
            if !pixels.is_empty() {
                let (from, extent) = (line.pixels.from(pixels.start, 0), Extent { rows: pixels.len(), ..line.extent });
                self.kernels.raise_to_magnitudes(from, extent, Along::Columns, greatest.address(around, 0));
            }
        }
    }

    /// Takes in a box of tiles that both tensors have just transformed.
    pub fn add_box(&self, frame: Frame, x: &Tiles<E>, dy: &Tiles<E>, tiles: &[Range<usize>; 4]) {
        let counts = tiles.each_ref().map(Range::len);
        for tile in (0..counts.iter().product()).map(|number| unflatten(number, counts)) {
            let (dy, dy_unit) = squared(dy.magnitudes::<OUTPUTS>(frame, tile, 0));
            let dy_total = f64::from(total(dy.map(total)));
            for plane in 0..self.geometry.sweeps[1].taps {
                let (x, sums) = (x.magnitudes::<INPUTS>(frame, tile, plane), &mut frame.slice(&self.squares)[plane]);
                let (least, greatest) = (extreme(&x, |a, b| if a < b { a } else { b }), extreme(&x, greater));
                let unit = f64::from(greatest).powi(2) * dy_unit;
                sums.mixed += unit * dy_total;
                // In an even tile, the least pixel is estimate enough.
                if greatest <= SPREAD / 8.0 * least {
                    sums.by_any_tap += f64::from(least).powi(2) * dy_unit * dy_total;
                    continue;
                }
                for (sum, own) in sums.by_tap.iter_mut().zip(correlation(&squared(x).0, &dy)) {
                    *sum += unit * f64::from(own);
                }
            }
        }
    }

    /// Whether a plane of the filter can be trusted for the job's channel with this number.
    pub fn trusts(&self, frame: Frame, plane: usize, channel: usize) -> bool {
        let greatest = frame.tile(&self.channels, self.most_channels);
        let (sums, core, around) =
            (frame.slice(&self.squares)[plane], greatest.get(0, channel), greatest.get(1, channel));
        let spread = f64::from(SPREAD);
        around.to_f64() <= spread * core.to_f64()
            && sums.by_tap.iter().all(|own| sums.mixed <= spread * spread * (own + sums.by_any_tap))
    }
}

#[inline]
fn extreme<const SIDE: usize>(pixels: &Square<SIDE>, pick: impl Fn(f32, f32) -> f32) -> f32 {
    let fours = pixels.as_flattened().as_chunks::<4>().0.iter().copied();
    let [a, b, c, d] = fours.reduce(|x, y| std::array::from_fn(|lane| pick(x[lane], y[lane]))).unwrap_or_default();
    pick(pick(a, c), pick(b, d))
}

/// The squares in units of the greatest, which keeps them in range, and that unit.
#[inline]
fn squared<const SIDE: usize>(mut pixels: Square<SIDE>) -> (Square<SIDE>, f64) {
    let greatest = extreme(&pixels, greater);
    let scale = greater(greatest, f32::MIN_POSITIVE).recip();
    pixels.as_flattened_mut().iter_mut().for_each(|pixel| *pixel = (*pixel * scale).powi(2));
    (pixels, f64::from(greatest).powi(2))
}

/// For each tap, the sum of the products of the pixels that it pairs.
#[inline]
fn correlation(x: &Square<INPUTS>, dy: &Square<OUTPUTS>) -> [f32; TAPS] {
    let mut sums = [[[0.0; OUTPUTS]; 3]; 3];
    for (row, dy) in dy.iter().enumerate() {
        for (down, sums) in sums.iter_mut().enumerate() {
            for (across, sum) in sums.iter_mut().enumerate() {
                *sum = std::array::from_fn(|col| sum[col] + dy[col] * x[row + down][col + across]);
            }
        }
    }
    std::array::from_fn(|tap| total(sums[tap / 3][tap % 3]))
}

#[inline]
fn total([a, b, c, d]: [f32; OUTPUTS]) -> f32 {
    (a + c) + (b + d)
}
