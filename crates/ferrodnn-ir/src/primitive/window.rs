//! Windows that slide along spatial axes, and pooling over them.

use crate::{Precision, View};

/// How a window moves along one axis: tap `r` of output `o` meets input `o × stride + r × dilation − padding`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    /// The step between outputs.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// The padding before the first input. That after the last follows from the sizes.
    pub padding: usize,
}

impl Slide {
    /// The input that a tap meets, unless it is outside the `size` real ones.
    #[inline]
    pub fn input(self, output: usize, tap: usize, size: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&input| input < size)
    }

    /// The output, among `size`, at which a tap meets this input.
    #[inline]
    pub fn output(self, input: usize, tap: usize, size: usize) -> Option<usize> {
        let reach = (input + self.padding).checked_sub(tap * self.dilation)?;
        (reach % self.stride == 0 && reach / self.stride < size).then_some(reach / self.stride)
    }
}

/// What is made of a window's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The greatest, or the first NaN; the first in row-major order wins a tie.
    /// With nothing to pick, the result is the least finite value of the output's type.
    Max {
        /// Whether padding competes as zero, or is skipped.
        zero_padding: bool,
    },
    /// The mean, with padding as zero.
    Average {
        /// Whether the divisor counts padding, or only real elements (but at least 1).
        counts_padding: bool,
    },
}

/// Pooling of `x [N, C, I..]` to `y [N, C, O..]`, or its gradient.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// What is made of each window.
    pub pooling: Pooling,
    /// Whether this computes `dx` from `dy`.
    pub backward: bool,
    /// The window's size along each spatial axis.
    pub size: Vec<usize>,
    /// How it moves along each; the dilation is 1.
    pub slides: Vec<Slide>,
    /// `x`, or `dy`.
    pub input: View,
    /// `y`, or `dx`.
    pub output: View,
    /// With the dims of `y`, each maximum's row-major position among `I..`, or −1 for none. The backward pass of a
    /// maximum needs it, and ignores a position that lies outside its own window.
    pub index: Option<View>,
    /// The least width of floats.
    pub precision: Precision,
}
