//! Convolutions in their three directions.

use ferrodnn_ir::{Contraction, DataType, Direction, Operand, Slide, View};

use super::digits::{A, B, Digits, OUTPUT, Part};
use super::{depthwise, epilogue_of, portable, reshape};
use crate::Target;
use crate::body::Map;
use crate::plan::{Planner, hopper};

pub(in crate::plan) const CHANNEL: usize = 1;

/// The factors are those that [`Direction`] names.
#[derive(Clone, Debug)]
pub(in crate::plan) struct Convolution {
    pub direction: Direction,
    pub slides: Vec<Slide>,
    pub groups: usize,
    pub flipped: bool,
    /// How many of the graph's groups each of these stands for, with a block-diagonal filter.
    pub bundle: usize,
    pub a: View,
    pub b: View,
    pub epilogue: Map,
}

impl Convolution {
    pub fn of(contraction: &Contraction, geometry: &ferrodnn_ir::Convolution) -> Self {
        let ferrodnn_ir::Convolution { direction, mut slides, groups, flipped } = geometry.clone();
        let (a, b) = (contraction.pairs[0].a.view.clone(), contraction.pairs[0].b.view.clone());
        let [_, w, y] = direction.as_xwy(&a.dims, &b.dims, &contraction.dims);
        // A step that is never taken may be any size.
        for (axis, slide) in slides.iter_mut().enumerate() {
            slide.stride = if y[2 + axis] == 1 { 1 } else { slide.stride };
            slide.dilation = if w[2 + axis] == 1 { 1 } else { slide.dilation };
        }
        Self { direction, slides, groups, flipped, bundle: 1, a, b, epilogue: epilogue_of(contraction) }
    }

    /// The dims of `x`, `w` and `y`.
    pub fn dims(&self) -> [&[usize]; 3] {
        self.direction.as_xwy(&self.a.dims, &self.b.dims, &self.epilogue.dims)
    }

    /// The channels of `x` and of `y` in one group.
    pub fn group_channels(&self) -> [usize; 2] {
        let [_, w, _] = self.dims();
        [w[1], w[0] / self.groups]
    }

    pub fn element(&self, target: &Target) -> DataType {
        target.product_type([self.a.data_type, self.b.data_type], self.epilogue.body.precision())
    }

    pub fn plan(&self, planner: &mut Planner) {
        if depthwise::applies(planner, self) {
            depthwise::plan(planner, self);
        } else if let Some(matmul) = reshape::as_matmul(self) {
            matmul.plan(planner);
        } else if let Some(bundle) = reshape::bundle_size(planner, self) {
            reshape::plan_bundled(planner, self, bundle);
        } else if let Some(channels) = reshape::folded_channels(planner, self) {
            reshape::plan_folded(planner, self, channels);
        } else {
            self.plan_as_it_is(planner);
        }
    }

    pub fn plan_as_it_is(&self, planner: &mut Planner) {
        if hopper::pixels::applies(planner, self) {
            return match self.direction {
                Direction::Wgrad => hopper::wgrad::plan(planner, self),
                _ if reshape::is_better_transposed(planner, self) => reshape::plan_transposed(planner, self),
                _ => hopper::convolution::plan(planner, self),
            };
        }
        let (factors, digits) = match self.direction {
            Direction::Fprop => ([self.a.clone(), self.b.clone()], self.fprop_digits()),
            Direction::Dgrad => ([self.a.clone(), self.b.clone()], self.dgrad_digits()),
            Direction::Wgrad => ([self.b.clone(), self.a.clone()], self.wgrad_digits()),
        };
        portable::Product::new(factors.each_ref().map(Operand::stored), digits, &self.epilogue).plan(planner);
    }

    /// Each spatial axis with its slide, the innermost first.
    fn spatial(&self) -> impl Iterator<Item = (usize, Slide)> {
        self.slides.iter().enumerate().map(|(axis, &slide)| (2 + axis, slide)).rev()
    }

    /// Where the filter's first element meets `x` along an axis, and the step to the next.
    fn taps(&self, axis: usize, slide: Slide) -> (isize, isize) {
        let (padding, dilation) = (slide.padding as isize, slide.dilation as isize);
        let last = self.dims()[1][axis] as isize - 1;
        if self.flipped { (last * dilation - padding, -dilation) } else { (-padding, dilation) }
    }

    fn fprop_digits(&self) -> Digits {
        let ([_, w, y], [c, k]) = (self.dims(), self.group_channels());
        let mut digits = Digits::default();
        digits.push(Part::Batch, self.groups, [Some((1, c as isize)), Some((0, k as isize)), Some((1, k as isize))]);
        digits.push(Part::Column, k, [None, Some((0, 1)), Some((1, 1))]);
        digits.push(Part::Depth, c, [Some((1, 1)), Some((1, 1)), None]);
        for (axis, slide) in self.spatial() {
            let (origin, step) = self.taps(axis, slide);
            digits.push(Part::Row, y[axis], [Some((axis, slide.stride as isize)), None, Some((axis, 1))]);
            digits.push(Part::Depth, w[axis], [Some((axis, step)), Some((axis, 1)), None]);
            digits.border(A, axis, origin);
        }
        digits.push(Part::Row, y[0], [Some((0, 1)), None, Some((0, 1))]);
        digits
    }

    /// Rows are channels of `dy`, which is the left factor here.
    fn wgrad_digits(&self) -> Digits {
        let ([_, w, y], [c, k]) = (self.dims(), self.group_channels());
        let mut digits = Digits::default();
        digits.push(Part::Batch, self.groups, [Some((1, k as isize)), Some((1, c as isize)), Some((0, k as isize))]);
        digits.push(Part::Row, k, [Some((1, 1)), None, Some((0, 1))]);
        digits.push(Part::Column, c, [None, Some((1, 1)), Some((1, 1))]);
        for (axis, slide) in self.spatial() {
            let (origin, step) = self.taps(axis, slide);
            digits.push(Part::Column, w[axis], [None, Some((axis, step)), Some((axis, 1))]);
            digits.push(Part::Depth, y[axis], [Some((axis, 1)), Some((axis, slide.stride as isize)), None]);
            digits.border(B, axis, origin);
        }
        digits.push(Part::Depth, y[0], [Some((0, 1)), Some((0, 1)), None]);
        digits
    }

    /// A batch is a phase of the output, which only every `spacing`-th tap reaches.
    ///
    /// Along an axis, tap `first + i × spacing` joins `y[row − i × dilation / shared]` to
    /// `x[row × stride + first × dilation + gap − padding]`, where `shared` divides both stride and dilation. No tap
    /// reaches a `gap` above zero, so that digit moves the tap out of the filter.
    fn dgrad_digits(&self) -> Digits {
        let ([x, w, _], [c, k]) = (self.dims(), self.group_channels());
        let mut digits = Digits::default();
        digits.push(Part::Batch, self.groups, [Some((1, k as isize)), Some((0, k as isize)), Some((1, c as isize))]);
        digits.push(Part::Column, c, [None, Some((1, 1)), Some((1, 1))]);
        digits.push(Part::Depth, k, [Some((1, 1)), Some((0, 1)), None]);
        for (axis, slide) in self.spatial() {
            let shared = gcd(slide.stride, slide.dilation);
            let spacing = slide.stride / shared;
            let [stride, dilation, padding] = [slide.stride, slide.dilation, slide.padding].map(|n| n as isize);
            let (first_tap, sign) = if self.flipped { (w[axis] as isize - 1, -1) } else { (0, 1) };
            let first_row = -((spacing as isize - 1) * dilation + shared as isize - 1 - padding).div_euclid(stride);
            let rows = (x[axis] as isize - 1 + padding) / stride + 1 - first_row;

            let tap = |weight: usize| Some((axis, sign * weight as isize));
            digits.push(Part::Batch, spacing, [None, tap(1), Some((axis, dilation))]);
            digits.push(Part::Batch, shared, [None, tap(w[axis]), Some((axis, 1))]);
            digits.push(Part::Row, rows as usize, [Some((axis, 1)), None, Some((axis, stride))]);
            digits.push(
                Part::Depth,
                w[axis].div_ceil(spacing),
                [Some((axis, -dilation / shared as isize)), tap(spacing), None],
            );
            digits.border(A, axis, first_row);
            digits.border(B, axis, first_tap);
            if stride > 1 {
                digits.skips_together = true;
                digits.border(OUTPUT, axis, first_row * stride - padding);
            }
        }
        digits.push(Part::Row, x[0], [Some((0, 1)), None, Some((0, 1))]);
        digits
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
