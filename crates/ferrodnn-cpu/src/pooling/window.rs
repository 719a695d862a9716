//! The pixels in a window.

use std::ops::Range;

use ferrodnn_ir::Slide;

/// One axis of the pixels.
#[derive(Clone, Copy)]
pub(super) struct WindowAxis {
    pub size: usize,
    pub slide: Slide,
    pub inputs: usize,
    pub outputs: usize,
}

impl WindowAxis {
    /// The real inputs in an output's window.
    pub fn window(&self, output: usize) -> Range<usize> {
        let clip = |padded: usize| padded.saturating_sub(self.slide.padding).min(self.inputs);
        clip(output * self.slide.stride)..clip(output * self.slide.stride + self.size)
    }

    /// The outputs whose windows have an input.
    pub fn windows_with(&self, input: usize) -> Range<usize> {
        let Slide { stride, padding, .. } = self.slide;
        (input + padding + 1).saturating_sub(self.size).div_ceil(stride).min(self.outputs)
            ..((input + padding) / stride + 1).min(self.outputs)
    }
}

/// Visits the pixels of a box in row-major order.
#[inline]
pub(super) fn pixels([n, d, h, w]: [Range<usize>; 4]) -> impl Iterator<Item = [usize; 4]> {
    n.flat_map(move |n| d.clone().map(move |d| (n, d)))
        .flat_map(move |(n, d)| h.clone().map(move |h| (n, d, h)))
        .flat_map(move |(n, d, h)| w.clone().map(move |w| [n, d, h, w]))
}

/// The first pixel of each line of a box.
pub(super) fn lines([n, d, h, w]: [Range<usize>; 4]) -> impl Iterator<Item = [usize; 4]> {
    pixels([n, d, h, w.start..w.end.min(w.start + 1)])
}
