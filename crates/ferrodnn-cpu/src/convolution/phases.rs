//! The gradient of a convolution's input, as forward convolutions of the output's.
//!
//! The inputs that lie a whole number of strides apart meet the same taps. Each such phase is a convolution of stride 1
//! with just those taps, so nothing is ever multiplied by an inserted zero.

use ferrodnn_ir::{View, gcd};

use super::geometry::{Geometry, Sweep};
use crate::tiling::unflatten;

pub(super) struct Phase {
    whole: Geometry,
    /// By axis, the first input.
    starts: [usize; 4],
}

pub(super) fn of(whole: &Geometry) -> impl Iterator<Item = Phase> {
    let counts = whole.sweeps.map(|sweep| sweep.stride.min(sweep.inputs));
    (0..counts.iter().product()).map(move |number| Phase { whole: *whole, starts: unflatten(number, counts) })
}

impl Phase {
    fn len(&self, axis: usize) -> usize {
        let Sweep { inputs, stride, .. } = self.whole.sweeps[axis];
        (inputs - self.starts[axis]).div_ceil(stride)
    }

    /// Its part of a view whose first axes are the inputs' pixels.
    pub fn pixels_of(&self, view: &View) -> View {
        (0..4).fold(view.clone(), |view, axis| {
            view.sliced(axis, self.starts[axis], self.len(axis), self.whole.sweeps[axis].stride)
        })
    }

    /// Its geometry and its part of the filter, unless it meets no tap.
    pub fn convolution(&self, filter: &View) -> Option<(Geometry, View)> {
        let Geometry { mut sweeps, groups, channels, features, reversed } = self.whole;
        let mut filter = filter.permuted(&[0, 1, 2, 3, 5, 4]);
        for (axis, sweep) in sweeps.iter_mut().enumerate().skip(1) {
            let Sweep { outputs, taps, stride, dilation, first, .. } = *sweep;
            // The distance from the first input of output 0 to where a tap must start to meet the phase's first.
            let reach = |tap: usize| self.starts[axis] as isize - first - (tap * dilation) as isize;
            let step = stride / gcd(stride, dilation);
            let earliest = (0..taps.min(step)).find(|&tap| reach(tap) % stride as isize == 0)?;
            let count = (taps - earliest).div_ceil(step);
            let latest = earliest + (count - 1) * step;
            filter = filter.sliced(axis, if reversed { taps - 1 - latest } else { earliest }, count, step);
            *sweep = Sweep {
                inputs: outputs,
                outputs: self.len(axis),
                taps: count,
                stride: 1,
                dilation: if count > 1 { dilation / gcd(stride, dilation) } else { 1 },
                first: reach(latest) / stride as isize,
            };
        }
        Some((Geometry { sweeps, groups, channels: features, features: channels, reversed: !reversed }, filter))
    }
}
