//! One shape for every convolution: four axes of pixels, of which the batch is the first, and then the channels.

use std::ops::Range;

use ferrodnn_ir::{Convolution, View};

use crate::image::as_image;
use crate::tiling::shifted;

/// How a filter moves along one axis: tap `r` of output `o` meets input `first + o × stride + r × dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sweep {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub first: isize,
}

impl Sweep {
    /// An axis that the filter does not reach along.
    pub const fn pointwise(size: usize) -> Self {
        Self { inputs: size, outputs: size, taps: 1, stride: 1, dilation: 1, first: 0 }
    }

    /// Whether each output meets one input, which is never padding.
    pub fn only_picks(&self) -> bool {
        self.taps == 1 && self.first >= 0 && self.first as usize + (self.outputs - 1) * self.stride < self.inputs
    }

    /// Which of `len` inputs, `step` apart from `start` on, are not padding.
    #[inline]
    pub fn real(&self, start: isize, step: usize, len: usize) -> Range<usize> {
        // Only a run that crosses a border pays for a division.
        let before = |limit: isize| match (limit - start).max(0) as usize {
            0 => 0,
            distance if distance > (len - 1) * step => len,
            distance => distance.div_ceil(step),
        };
        before(0)..before(self.inputs as isize)
    }

    /// The input that a tap of an output meets, which must not be padding.
    pub fn input(&self, output: usize, tap: usize) -> usize {
        (output * self.stride + tap * self.dilation).wrapping_add_signed(self.first)
    }

    /// The taps of an output that meet no padding.
    pub fn real_taps(&self, output: usize) -> Range<usize> {
        self.real(self.first + (output * self.stride) as isize, self.dilation, self.taps)
    }

    /// Runs of outputs that have the same real taps, each with those.
    pub fn stretches(self, mut outputs: Range<usize>) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        std::iter::from_fn(move || {
            let first = outputs.next()?;
            let taps = self.real_taps(first);
            if taps.len() == self.taps {
                let more = (self.inputs - 1 - self.input(first, self.taps - 1)) / self.stride;
                outputs.start = outputs.end.min(outputs.start + more);
            }
            Some((first..outputs.start, taps))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub sweeps: [Sweep; 4],
    pub groups: usize,
    /// The input channels of a group.
    pub channels: usize,
    /// The output channels of a group.
    pub features: usize,
    /// Whether the filter holds its taps last to first.
    pub reversed: bool,
}

impl Geometry {
    pub fn new(convolution: &Convolution, x: &[usize], w: &[usize], y: &[usize]) -> Self {
        let mut sweeps = [x[0], 1, 1, 1].map(Sweep::pointwise);
        for (sweep, (axis, slide)) in sweeps.iter_mut().rev().zip(convolution.slides.iter().enumerate().rev()) {
            let [inputs, taps, outputs] = [x, w, y].map(|dims| dims[2 + axis]);
            let (stride, dilation) = (slide.stride, if taps > 1 { slide.dilation } else { 1 });
            *sweep = Sweep { inputs, outputs, taps, stride, dilation, first: -(slide.padding as isize) };
        }
        let groups = convolution.groups;
        Self { sweeps, groups, channels: w[1], features: w[0] / groups, reversed: convolution.flipped }
    }

    pub fn pixels(&self) -> [usize; 4] {
        self.sweeps.map(|sweep| sweep.outputs)
    }

    pub fn taps(&self) -> usize {
        self.sweeps.iter().map(|sweep| sweep.taps).product()
    }

    pub fn output_dims(&self) -> [usize; 6] {
        let [n, d, h, w] = self.pixels();
        [n, d, h, w, self.groups, self.features]
    }

    pub fn filter_dims(&self) -> [usize; 6] {
        let [_, d, h, w] = self.sweeps.map(|sweep| sweep.taps);
        [self.groups, d, h, w, self.channels, self.features]
    }

    /// The rows of a group's filter that hold some channels of one tap, counted in the order of the sweeps.
    pub fn filter_rows(&self, tap: usize, channels: &Range<usize>) -> Range<usize> {
        shifted(channels, self.channels * if self.reversed { self.taps() - 1 - tap } else { tap })
    }

    /// The inputs that the outputs use, for each term that they sum: 1 if no two share any.
    pub fn spread(&self) -> f64 {
        self.sweeps.iter().map(|sweep| (sweep.stride as f64 / sweep.taps as f64).min(1.0)).product()
    }
}

/// `[N, D, H, W, G × C]` as `[N, D, H, W, G, C]`.
pub(super) fn split_channels(image: &View, groups: usize) -> View {
    image.with_axes(image.axes().take(4).chain(split(image, 4, groups)))
}

/// `[G × K, C, R..]` as `[G, Rd, Rh, Rw, C, K]`.
pub(super) fn as_filter(view: &View, groups: usize) -> View {
    let [group, features] = split(view, 0, groups);
    view.with_axes([group].into_iter().chain(as_image(view).axes().skip(1)).chain([features]))
}

fn split(view: &View, axis: usize, groups: usize) -> [(usize, usize); 2] {
    let (size, stride) = (view.dims[axis] / groups, view.strides[axis]);
    [(groups, size * stride), (size, stride)].map(|(size, stride)| (size, if size == 1 { 0 } else { stride }))
}
