//! A copy of the inputs that a box of outputs needs: channels last, in cells, and with its padding.
//!
//! Every tap of every output is then at a fixed distance, whatever the tensor's layout and type, and the kernels have
//! no borders to think of.

use std::ops::Range;

use ferrodnn_ir::View;

use super::geometry::Sweep;
use crate::kernels::Kernels;
use crate::planner::Planner;
use crate::prefetch::PrefetchQueue;
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::tile::{Address, Extent, Strided};
use crate::tiling::{Tiling, box_of};

/// How one axis of the inputs is laid out in slots.
#[derive(Clone, Copy)]
struct PatchAxis {
    sweep: Sweep,
    /// The most outputs in a box.
    outputs: usize,
    /// Whether each tap has its own slots. That takes fewer where strides and dilations skip most inputs.
    is_by_tap: bool,
    /// The cells from one slot to the next.
    pitch: usize,
}

/// Slots that follow each other, and hold inputs a fixed step apart.
struct Stretch {
    slot: usize,
    input: isize,
    step: usize,
    len: usize,
}

impl PatchAxis {
    fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.sweep.stride + (self.sweep.taps - 1) * self.sweep.dilation + 1
    }

    fn slots(&self) -> usize {
        if self.is_by_tap { self.outputs * self.sweep.taps } else { self.reach(self.outputs) }
    }

    #[inline]
    fn stretches(self, outputs: &Range<usize>) -> impl Iterator<Item = Stretch> + use<> {
        let Sweep { taps, stride, dilation, first, .. } = self.sweep;
        let input = first + (outputs.start * stride) as isize;
        let (count, step, len) =
            if self.is_by_tap { (taps, stride, outputs.len()) } else { (1, 1, self.reach(outputs.len())) };
        (0..count).map(move |tap| Stretch {
            slot: tap * self.outputs,
            input: input + (tap * dilation) as isize,
            step,
            len,
        })
    }

    /// Each slot, with its input unless it is padding.
    #[inline]
    fn inputs(self, outputs: &Range<usize>) -> impl Iterator<Item = (usize, Option<usize>)> + use<> {
        self.stretches(outputs).flat_map(move |Stretch { slot, input, step, len }| {
            let real = move |at: usize| {
                usize::try_from(input + (at * step) as isize).ok().filter(|&input| input < self.sweep.inputs)
            };
            (0..len).map(move |at| (slot + at, real(at)))
        })
    }
}

/// The slots along the depth: their number, the cells between them, and the slots between outputs and between taps.
pub(super) struct Planes {
    pub slots: usize,
    pub pitch: usize,
    pub per_output: usize,
    pub per_tap: usize,
}

pub(super) struct Patch<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    x: View,
    is_prefetched: bool,
    axes: [PatchAxis; 4],
    cells: Region<E>,
}

impl<E: Cell> Patch<E> {
    /// For the `boxes` of the sweeps' outputs, with `pitch` cells to a pixel. A vector may be read from any cell.
    pub fn new(planner: &mut Planner, x: &View, sweeps: &[Sweep; 4], boxes: Tiling, pitch: usize) -> Self {
        Self::with_slots_by_tap(planner, x, sweeps, boxes, pitch, [false; 4])
    }

    /// The same, where each tap has its own slots at least along the axes that are marked.
    pub fn with_slots_by_tap(
        planner: &mut Planner,
        x: &View,
        sweeps: &[Sweep; 4],
        boxes: Tiling,
        mut pitch: usize,
        are_by_tap: [bool; 4],
    ) -> Self {
        let largest = box_of(&boxes.piece(0), sweeps.map(|sweep| sweep.outputs));
        let mut axes: [PatchAxis; 4] = std::array::from_fn(|at| PatchAxis {
            sweep: sweeps[at],
            outputs: largest[at].len(),
            is_by_tap: are_by_tap[at],
            pitch: 0,
        });
        for axis in axes.iter_mut().rev() {
            axis.is_by_tap |= axis.outputs * axis.sweep.taps < axis.slots();
            axis.pitch = pitch;
            pitch = pitch.saturating_mul(axis.slots());
        }
        let kernels = planner.kernels::<E>();
        Self {
            kernels,
            x: x.clone(),
            is_prefetched: planner.prefetches(x),
            axes,
            cells: planner.scratch.local(pitch.saturating_add(kernels.lanes())),
        }
    }

    /// The pixels that it has room for.
    pub fn pixels(&self) -> usize {
        self.axes.iter().map(PatchAxis::slots).product()
    }

    /// The most outputs in a line of a box.
    pub fn line(&self) -> usize {
        self.axes[3].outputs
    }

    /// By axis, the cells from one output's inputs to the next one's.
    pub fn output_steps(&self) -> [usize; 4] {
        self.axes.map(|axis| axis.pitch * if axis.is_by_tap { 1 } else { axis.sweep.stride })
    }

    /// By axis, the cells from one tap to the next.
    pub fn tap_steps(&self) -> [usize; 4] {
        self.axes.map(|axis| axis.pitch * if axis.is_by_tap { axis.outputs } else { axis.sweep.dilation })
    }

    /// The cells from an output's first tap to each, in row-major order.
    pub fn tap_offsets(&self) -> Vec<usize> {
        offsets(self.axes.map(|axis| axis.sweep.taps), self.tap_steps()).collect()
    }

    pub fn planes(&self) -> Planes {
        let depth @ PatchAxis { pitch, .. } = self.axes[1];
        Planes {
            slots: depth.slots(),
            pitch,
            per_output: self.output_steps()[1] / pitch,
            per_tap: self.tap_steps()[1] / pitch,
        }
    }

    /// The slots along the depth that some outputs use.
    pub fn planes_of(&self, outputs: &Range<usize>) -> impl Iterator<Item = usize> + use<E> {
        self.axes[1].inputs(outputs).map(|(slot, _)| slot)
    }

    /// The box of outputs that a piece stands for.
    #[inline]
    pub fn box_of(&self, piece: &Range<usize>) -> [Range<usize>; 4] {
        box_of(piece, self.axes.map(|axis| axis.sweep.outputs))
    }

    /// Fills the patch, and says where the first tap of the first output is.
    ///
    /// The box must be no larger than was planned, and the channels fit the pitch.
    pub fn stage(&self, frame: Frame, outputs: &[Range<usize>; 4], channels: Range<usize>) -> Address<E> {
        let (start, pitch) = (frame.at(&self.cells), self.axes[3].pitch);
        self.for_each_stretch(frame, outputs, channels.start, |offset, len, real, from| {
            let slots = start.offset(offset).tile(pitch);
            for padding in [0..real.start, real.end..len].into_iter().filter(|padding| !padding.is_empty()) {
                slots.address(padding.start, 0).clear(padding.len() * pitch);
            }
            if !real.is_empty() {
                self.kernels.load(from, slots.from(real.start, 0), Extent::of(&real, &channels));
            }
        });
        start
    }

    /// Queues the memory that staging will read.
    pub fn prefetch(
        &self,
        frame: Frame,
        outputs: &[Range<usize>; 4],
        channels: Range<usize>,
        queue: &mut PrefetchQueue,
    ) {
        if self.is_prefetched {
            self.for_each_stretch(frame, outputs, channels.start, |_, _, real, from| {
                if !real.is_empty() {
                    queue.add(from, Extent::of(&real, &channels));
                }
            });
        }
    }

    /// Visits each stretch of a line with its offset in the patch, its length, its part that is not padding, and that
    /// part's inputs.
    #[inline]
    fn for_each_stretch(
        &self,
        frame: Frame,
        outputs: &[Range<usize>; 4],
        channel: usize,
        mut visit: impl FnMut(usize, usize, Range<usize>, Strided),
    ) {
        let ([n, d, h, w], strides) = (self.axes, &self.x.strides);
        for Stretch { slot, input, step, len } in w.stretches(&outputs[3]) {
            let real = w.sweep.real(input, step, len);
            let column = if real.is_empty() { 0 } else { (input + (real.start * step) as isize) as usize };
            let first = frame.strided(&self.x, self.x.position(&[0, 0, 0, column, channel]));
            let first = Strided { row_stride: step * strides[3], col_stride: strides[4], ..first };
            for (image_slot, image) in n.inputs(&outputs[0]) {
                for (plane_slot, plane) in d.inputs(&outputs[1]) {
                    h.inputs(&outputs[2]).for_each(|(line_slot, line)| {
                        let offset = image_slot * n.pitch + plane_slot * d.pitch + line_slot * h.pitch + slot * w.pitch;
                        match image
                            .zip(plane)
                            .zip(line)
                            .map(|((n, d), h)| n * strides[0] + d * strides[1] + h * strides[2])
                        {
                            Some(distance) => visit(
                                offset,
                                len,
                                real.clone(),
                                Strided { position: first.position + distance, ..first },
                            ),
                            None => visit(offset, len, 0..0, first),
                        }
                    });
                }
            }
        }
    }
}

/// `Σ index × steps` for each index of a box, in row-major order.
#[inline]
pub(super) fn offsets(dims: [usize; 4], steps: [usize; 4]) -> impl Iterator<Item = usize> {
    let along = move |axis: usize| move |base: usize| (0..dims[axis]).map(move |at| base + at * steps[axis]);
    along(0)(0).flat_map(along(1)).flat_map(along(2)).flat_map(along(3))
}

/// The offset of the first pixel of each line of a box.
#[inline]
pub(super) fn lines(outputs: &[Range<usize>; 4], steps: [usize; 4]) -> impl Iterator<Item = usize> + use<> {
    offsets([outputs[0].len(), outputs[1].len(), outputs[2].len(), 1], steps)
}
