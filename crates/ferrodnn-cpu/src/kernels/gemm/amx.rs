//! The microkernel on tile registers: two by two tiles of sums, two of A and two of B.
//!
//! A register's rows are evenly spaced, so the rows of A are taken in runs that are. Edges get smaller shapes, and nothing
//! outside the panels is touched.

use std::ops::Range;

use super::{Multiply, Panels};
use crate::prefetch::{LineAddress, PrefetchQueue};
use crate::simd::{CellFormat, TILE_SIDE, TileRegisters, TileShapes, TileUnit, prefetch};
use crate::tile::Address;
use crate::tiling::chunks;

/// The registers. The sums of `A0 × B1` are in `C01`.
const C00: usize = 0;
const C01: usize = 1;
const C10: usize = 2;
const C11: usize = 3;
const A0: usize = 4;
const A1: usize = 5;
const B0: usize = 6;
const B1: usize = 7;

/// The lines that are taken from the queue with each step along K.
const LINES_PER_STEP: usize = 2;

/// The cells of each row of A must be adjacent, and K not empty.
pub(in crate::kernels) struct OnTiles<U> {
    pub unit: U,
    pub format: CellFormat,
}

/// The rows of A that one register takes.
#[derive(Clone, Copy)]
struct Band {
    /// The number of the first.
    row: usize,
    height: usize,
    start: *const f32,
    pitch: usize,
}

/// Cuts each run of evenly spaced rows into bands of even height, which mostly spares a change of shapes.
fn bands(rows: &[Address<f32>]) -> impl Iterator<Item = Band> {
    let distance = |row: usize| rows[row].start.addr().checked_sub(rows[row - 1].start.addr());
    let (mut run, mut pitch) = (0..0, 0);
    std::iter::from_fn(move || {
        let (row, start) = (run.start, rows.get(run.start)?.start);
        if run.is_empty() {
            run.end += 1;
            if let Some(bytes) = (run.end < rows.len()).then(|| distance(run.end)).flatten() {
                run.end = (run.end..rows.len()).find(|&row| distance(row) != Some(bytes)).unwrap_or(rows.len());
                pitch = bytes / size_of::<f32>();
            }
        }
        let height = run.len().div_ceil(run.len().div_ceil(TILE_SIDE));
        run.start += height;
        Some(Band { row, height, start, pitch })
    })
}

/// A part of each run of K, which is taken in steps of one depth.
struct Pass {
    cells: Range<usize>,
    depth: usize,
    accumulate: bool,
}

/// The sums that are in registers together.
struct Block<'a> {
    panels: &'a Panels<'a, f32>,
    pass: &'a Pass,
    bands: [Band; 2],
    col: usize,
}

impl<U: TileUnit> Multiply<f32> for OnTiles<U> {
    fn multiply(&self, panels: &Panels<f32>, queue: &mut PrefetchQueue) {
        assert_eq!(panels.step, 1);
        panels.check(1);
        // A change of shapes clears the sums, so what is left of a run takes a pass of its own.
        let (len, steps) = (panels.run_len, panels.run_len.div_ceil(TILE_SIDE));
        let depth = if len % steps == 0 { len / steps } else { TILE_SIDE };
        let whole = len - len % depth;
        self.sweep(panels, &Pass { cells: 0..whole, depth, accumulate: panels.accumulate }, queue);
        if whole < len {
            self.sweep(panels, &Pass { cells: whole..len, depth: len - whole, accumulate: true }, queue);
        }
    }

    fn release(&self) {
        self.unit.release();
    }
}

impl<U: TileUnit> OnTiles<U> {
    fn sweep(&self, panels: &Panels<f32>, pass: &Pass, queue: &mut PrefetchQueue) {
        let (mut bands, mut lines) = (bands(panels.rows), queue.pending());
        let mut configured: Option<([usize; 4], U::Registers)> = None;
        while let Some(upper) = bands.next() {
            let lower = bands.next();
            for cols in chunks(0..panels.cols, 2 * TILE_SIDE) {
                let block = Block { panels, pass, bands: [upper, lower.unwrap_or(upper)], col: cols.start };
                let (left, is_wide) = (cols.len().min(TILE_SIDE), cols.len() > TILE_SIDE);
                let sides = [upper.height, block.bands[1].height, left, if is_wide { cols.len() - left } else { left }];
                configured.take_if(|(known, _)| *known != sides);
                let (_, registers) =
                    configured.get_or_insert_with(|| (sides, self.unit.configure(&shapes(sides, pass.depth))));
                // SAFETY: the registers were just given the block's shapes, and the panels are within their bounds.
                lines = unsafe {
                    match (lower.is_some(), is_wide) {
                        (true, true) => block.multiply::<true, true>(registers, self.format, lines),
                        (true, false) => block.multiply::<true, false>(registers, self.format, lines),
                        (false, true) => block.multiply::<false, true>(registers, self.format, lines),
                        (false, false) => block.multiply::<false, false>(registers, self.format, lines),
                    }
                };
            }
        }
        queue.keep_last(lines.len());
    }
}

fn shapes([upper, lower, left, right]: [usize; 4], depth: usize) -> TileShapes {
    [
        [upper, left],
        [upper, right],
        [lower, left],
        [lower, right],
        [upper, depth],
        [lower, depth],
        [depth, left],
        [depth, right],
    ]
}

impl Block<'_> {
    /// Uses the lower band if `TALL`, and the right tile of columns if `WIDE`. Says which lines are left to fetch.
    ///
    /// # Safety
    /// The registers must have the block's shapes, and the panels be within their bounds.
    #[inline(always)]
    unsafe fn multiply<'l, const TALL: bool, const WIDE: bool>(
        &self,
        registers: &mut impl TileRegisters,
        format: CellFormat,
        mut lines: &'l [LineAddress],
    ) -> &'l [LineAddress] {
        let Self { panels: &Panels { runs, run_len, b, c, .. }, pass, bands: [upper, lower], col } = *self;
        macro_rules! for_each_sum {
            ($action:ident) => {
                $action!(C00, c.at(upper.row, col));
                if WIDE {
                    $action!(C01, c.at(upper.row, col + TILE_SIDE));
                }
                if TALL {
                    $action!(C10, c.at(lower.row, col));
                }
                if TALL && WIDE {
                    $action!(C11, c.at(lower.row, col + TILE_SIDE));
                }
            };
        }
        macro_rules! start {
            ($sums:ident, $at:expr) => {
                if pass.accumulate { registers.load::<$sums>($at, c.pitch) } else { registers.zero::<$sums>() }
            };
        }
        macro_rules! finish {
            ($sums:ident, $at:expr) => {
                registers.store::<$sums>($at, c.pitch)
            };
        }
        // SAFETY: each rectangle is part of the panels, and has its register's shape.
        unsafe {
            for_each_sum!(start);
            for (number, &run) in runs.iter().enumerate() {
                for cell in pass.cells.clone().step_by(pass.depth) {
                    let b = b.from(number * run_len + cell, col);
                    // Each load comes as late as it can, since it waits for the last product that read its register.
                    // B passes by, so that A stays in the first-level cache for the next taps and panels.
                    registers.load::<A0>(upper.start.add(run + cell), upper.pitch);
                    registers.stream::<B0>(b.start, b.pitch);
                    registers.multiply::<C00, A0, B0>(format);
                    if WIDE {
                        registers.stream::<B1>(b.at(0, TILE_SIDE), b.pitch);
                        registers.multiply::<C01, A0, B1>(format);
                    }
                    if TALL {
                        registers.load::<A1>(lower.start.add(run + cell), lower.pitch);
                        registers.multiply::<C10, A1, B0>(format);
                    }
                    if TALL && WIDE {
                        registers.multiply::<C11, A1, B1>(format);
                    }
                    let now;
                    (now, lines) = lines.split_at(LINES_PER_STEP.min(lines.len()));
                    now.iter().for_each(|&line| prefetch(line));
                }
            }
            for_each_sum!(finish);
        }
        lines
    }
}
