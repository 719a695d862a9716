//! Operand A of the filter's gradient, for tile registers: a row for each channel of each tap, with its pixels adjacent.
//!
//! A cell holds the same pixel of two images, so that a tap still moves the row by whole cells.

use std::ops::Range;

use ferrodnn_ir::View;

use super::geometry::{Geometry, Sweep};
use super::patch::{Patch, lines, offsets};
use crate::gemm::{Blocking, OperandA, Staged};
use crate::kernels::Kernels;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region, staggered};
use crate::simd::Cell;
use crate::tile::{Address, Extent, Strided};
use crate::tiling::shifted;

pub(super) struct PairedTaps<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    /// The two images of a pair are taps along the batch, and so each has half of it.
    patch: Patch<E>,
    /// The cells of a pixel in the patch.
    pitch: usize,
    /// The channels of a group.
    channels: usize,
    /// The pairs, with a row for each channel.
    planes: Region<E>,
    /// Where each tap is in such a row, in the order of the filter.
    taps: Vec<usize>,
    rows: Region<Address<E>>,
    runs: Region<usize>,
}

impl<E: Cell> PairedTaps<E> {
    pub fn new(planner: &mut Planner, x: &View, geometry: &Geometry, blocking: &Blocking) -> Self {
        let [images, d, h, w] = geometry.sweeps;
        let sweeps = [Sweep { outputs: images.outputs / 2, taps: 2, stride: 2, ..images }, d, h, w];
        let (pitch, are_by_tap) = (blocking.rows.size, [true, false, false, w.stride > 1]);
        let patch = Patch::with_slots_by_tap(planner, x, &sweeps, blocking.k, pitch, are_by_tap);
        let mut taps = Vec::from_iter(offsets([1, d.taps, h.taps, w.taps], patch.tap_steps().map(|step| step / pitch)));
        if geometry.reversed {
            taps.reverse();
        }
        Self {
            kernels: planner.kernels(),
            planes: planner.scratch.local(pitch * staggered::<E>(patch.pixels() / 2)),
            patch,
            pitch,
            channels: geometry.channels,
            taps,
            rows: planner.scratch.local(blocking.rows.most()),
            runs: planner.scratch.local(blocking.k.size),
        }
    }
}

impl<E: Cell> OperandA<E> for PairedTaps<E> {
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
        let (outputs, half) = (self.patch.box_of(&pixels), self.patch.pixels() / 2);
        let pairs = self.patch.stage(frame, &outputs, shifted(&channels, group * self.channels)).tile(self.pitch);
        let (planes, cols) = (frame.tile(&self.planes, staggered::<E>(half)), channels.len());
        self.kernels.join_pairs(pairs, pairs.from(half, 0), Extent { rows: half, cols });
        self.kernels.load(Strided::of(pairs).transposed(), planes, Extent { rows: cols, cols: half });

        let rows = self.taps.iter().flat_map(|&tap| (0..cols).map(move |channel| planes.address(channel, tap)));
        let runs = lines(&outputs, self.patch.output_steps().map(|step| step / self.pitch));
        Staged {
            rows: frame.list(&self.rows, rows),
            runs: frame.list(&self.runs, runs),
            run_len: outputs[3].len(),
            step: 1,
        }
    }

    fn line(&self) -> Option<usize> {
        Some(self.pitch)
    }
}
