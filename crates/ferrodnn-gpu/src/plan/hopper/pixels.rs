//! What the three convolutions share: their axes, and the boxes that `hopper/pixels.cuh` cuts pixels into.

use std::cmp::Reverse;

use ferrodnn_ir::{Direction, Slide, View};

use super::{MMA_K, MMA_ROWS, MOST_SIZE, takes, takes_along_k};
use crate::kernel::{BoxAxis, Divisor, FieldValue, Int, KernelBuilder, TensorMap, codec};
use crate::plan::gemm::convolution::{CHANNEL, ConvProblem};
use crate::plan::planner::Planner;
use crate::plan::repack::Boxed;

/// Pixels have the coordinates x, y, z and image.
pub(super) const Z: usize = 2;
const IMAGE: usize = 3;
const BOX_BITS: usize = MMA_ROWS.ilog2() as usize;
/// How many jumps to another line of pixels take TMA as long as one row.
const JUMPS_PER_ROW: usize = 3;
/// The order in which a box's rows nest, the innermost first.
const NESTING: [usize; 4] = [0, 1, IMAGE, Z];

pub(in crate::plan) fn applies(planner: &Planner, convolution: &ConvProblem) -> bool {
    let [a, b] = layouts(planner, convolution);
    suits_geometry(planner, convolution)
        && (convolution.groups == 1 || convolution.group_channels().iter().all(|count| count.is_multiple_of(MMA_K)))
        && (!planner.is_frugal || (a.fits(planner, &convolution.a) && b.fits(planner, &convolution.b)))
}

pub(in crate::plan) fn suits_geometry(planner: &Planner, convolution: &ConvProblem) -> bool {
    let is_small = |slide: &Slide| slide.stride <= TensorMap::MOST_STEP && slide.dilation.max(slide.padding) < 1 << 16;
    let takes = if convolution.direction == Direction::Wgrad { takes } else { takes_along_k };
    takes(planner, convolution.element(&planner.target))
        && (1..=3).contains(&convolution.slides.len())
        && convolution.slides.iter().all(is_small)
        && convolution.dims().iter().all(|dims| dims[0] * dims[2..].iter().product::<usize>() < MOST_SIZE)
}

/// Channels are contiguous. In TF32 they must be those that are summed, which for a dgrad's filter are its first axis.
fn layouts(planner: &Planner, convolution: &ConvProblem) -> [Boxed; 2] {
    let element = convolution.element(&planner.target);
    let is_turned = convolution.direction == Direction::Dgrad && element.bits() > 16;
    [CHANNEL, if is_turned { 0 } else { CHANNEL }].map(|inner| Boxed { element, inner, batch_rank: 0 })
}

/// A convolution along x, y and z, with operands that TMA can read.
pub(super) struct BoxGeometry {
    /// The tensors' axes for x, y and z.
    pub axes: [Option<usize>; 3],
    pub slides: [Slide; 3],
    pub filter: [usize; 3],
    pub a: View,
    pub b: View,
    flipped: bool,
}

impl BoxGeometry {
    pub fn new(planner: &mut Planner, convolution: &ConvProblem) -> Self {
        let axes = match convolution.slides.len() {
            1 => [Some(2), None, None],
            2 => [Some(3), None, Some(2)],
            _ => [Some(4), Some(3), Some(2)],
        };
        let [a, b] = layouts(planner, convolution);
        Self {
            axes,
            slides: axes.map(|axis| {
                axis.map_or(Slide { stride: 1, dilation: 1, padding: 0 }, |axis| convolution.slides[axis - 2])
            }),
            filter: axes.map(|axis| axis.map_or(1, |axis| convolution.dims()[1][axis])),
            a: a.prepare(planner, &convolution.a),
            b: b.prepare(planner, &convolution.b),
            flipped: convolution.flipped,
        }
    }

    /// The size along each coordinate, of a tensor with these dims.
    pub fn pixels(&self, dims: &[usize]) -> [usize; 4] {
        let [x, y, z] = self.axes.map(|axis| axis.map_or(1, |axis| dims[axis]));
        [x, y, z, dims[0]]
    }

    /// The boxes worth trying for `pixels` that are read `steps` apart: for each extent along z and, if `by_width`,
    /// along x, the one that wastes least. Each comes with its taps along z apart and, where they can be, shared.
    pub fn boxes(&self, pixels: [usize; 4], steps: [usize; 3], by_width: bool) -> Vec<Boxes> {
        let splits = (0..(BOX_BITS + 1).pow(3)).map(|n| [n % 7, n / 7 % 7, n / 49]);
        let fits = |bits: &[usize; 3]| (0..3).all(|axis| steps[axis] << bits[axis] <= TensorMap::MOST_EXTENT);
        let bits = splits.filter(fits).filter_map(|[x, y, z]| Some([x, y, z, BOX_BITS.checked_sub(x + y + z)?]));
        let mut all: Vec<_> =
            bits.map(|bits| Boxes { bits, pixels, shared_taps: 1, dilation: self.slides[Z].dilation }).collect();
        all.sort_by_key(|boxes| (boxes.count(), Reverse(boxes.bits)));

        let can_share = |boxes: &Boxes| {
            self.slides[Z].stride == 1
                && boxes.tap_rows().is_multiple_of(8)
                && boxes.rows() < MMA_ROWS * boxes.shared_taps.min(4)
        };
        let shared = all.iter().map(|&boxes| Boxes { shared_taps: self.filter[Z], ..boxes }).filter(can_share);
        let mut seen = std::collections::HashSet::new();
        let kind = |boxes: &Boxes| (boxes.rows(), if by_width { boxes.bits[0] } else { 0 });
        all.iter().copied().chain(shared).filter(|boxes| seen.insert(kind(boxes))).collect()
    }

    /// The map that takes `channels` of a box of these extents, whose pixels are `steps` apart.
    pub fn tensor_map(&self, view: &View, channels: usize, extents: [usize; 4], steps: [usize; 3]) -> TensorMap {
        let along = |coordinate: usize| match coordinate {
            IMAGE => BoxAxis::new(0, extents[IMAGE]),
            _ => BoxAxis { step: steps[coordinate], ..BoxAxis::new(self.axes[coordinate], extents[coordinate]) },
        };
        TensorMap::new(view, &[&[BoxAxis::new(CHANNEL, channels)], &NESTING.map(along)[..]].concat())
    }

    pub fn define(&self, kernel: &mut KernelBuilder, boxes: Boxes, chunk: usize) {
        kernel.alias("Element", codec(self.a.data_type)).constant("CHUNK", chunk).constant("FLIPPED", self.flipped);
        kernel.constants("FILTER", self.filter).constants("STRIDE", self.slides.map(|slide| slide.stride));
        kernel.constants("DILATION", self.slides.map(|slide| slide.dilation));
        kernel.constants("PADDING", self.slides.map(|slide| slide.padding));
        kernel.constant("SHARED_TAPS", boxes.shared_taps);
        kernel.constant("TAP_ROWS", if boxes.shared_taps > 1 { boxes.tap_rows() } else { 0 });
        kernel.field("boxes", FieldValue::array([0, 1, Z].map(|axis| Divisor(boxes.along(axis)))));
        kernel.field("box_bits", FieldValue::array(boxes.bits.map(Int)));
        kernel.field("box_shifts", FieldValue::array([0, 1, Z, IMAGE].map(|axis| Int(boxes.shift(axis)))));
    }
}

/// A way to cut pixels into boxes of 64.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boxes {
    /// The logarithm of a box's extent along each coordinate.
    pub bits: [usize; 4],
    pixels: [usize; 4],
    /// The taps along z that share one copy.
    pub shared_taps: usize,
    dilation: usize,
}

impl Boxes {
    fn along(self, axis: usize) -> usize {
        self.pixels[axis].div_ceil(1 << self.bits[axis])
    }

    pub fn count(self) -> usize {
        (0..4).map(|axis| self.along(axis)).product()
    }

    /// The lowest bit that a coordinate takes of a row's number.
    fn shift(self, axis: usize) -> usize {
        NESTING.iter().take_while(|&&inner| inner != axis).map(|&inner| self.bits[inner]).sum()
    }

    fn tap_rows(self) -> usize {
        self.dilation << self.shift(Z)
    }

    /// The rows of a copy that all the shared taps read.
    pub fn rows(self) -> usize {
        MMA_ROWS + (self.shared_taps - 1) * self.tap_rows()
    }

    /// What copying `rows` of these boxes costs, in rows: each jump to another line of pixels takes a part of one.
    pub fn effort(self, rows: usize) -> usize {
        rows + ((rows / JUMPS_PER_ROW) >> self.bits[0])
    }

    /// The extents of a box's first `rows` rows, which is a power of two.
    pub fn extents(self, rows: usize) -> [usize; 4] {
        [0, 1, Z, IMAGE].map(|axis| (rows >> self.shift(axis)).clamp(1, 1 << self.bits[axis]))
    }

    /// The extents of a copy that all the shared taps read.
    pub fn copied_extents(self) -> [usize; 4] {
        let mut extents = self.extents(MMA_ROWS);
        extents[Z] += (self.shared_taps - 1) * self.dilation;
        extents
    }

    /// The map that takes a fragment's slab of a tensor whose axes are the channel and then the coordinates.
    pub fn slab_map(self, view: &View, slab: usize) -> TensorMap {
        let along = |coordinate: usize| BoxAxis::new(1 + coordinate, self.extents(16)[coordinate]);
        TensorMap::new(view, &[&[BoxAxis::new(0, slab)], &NESTING.map(along)[..]].concat())
    }

    pub fn method(self) -> String {
        let [x, y, z, images] = self.extents(MMA_ROWS);
        format!("boxes of {images}x{z}x{y}x{x} pixels")
    }
}
