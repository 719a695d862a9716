//! Convolutions in their three directions.

use ferrodnn_ir::{Contraction, DataType, Direction, Slide, View, dense_strides, gcd};

use super::epilogue::epilogue_of;
use super::index_map::{A, B, GemmAxis, IndexMap, OUTPUT};
use crate::body::Elementwise;
use crate::target::Target;

pub(in crate::plan) const CHANNEL: usize = 1;

/// The operands are those that [`Direction`] names.
#[derive(Clone, Debug)]
pub(in crate::plan) struct ConvProblem {
    pub direction: Direction,
    pub slides: Vec<Slide>,
    pub groups: usize,
    pub flipped: bool,
    /// How many of the graph's groups each of these stands for, with a block-diagonal filter.
    pub bundle: usize,
    pub a: View,
    pub b: View,
    pub epilogue: Elementwise,
}

impl ConvProblem {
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
        target.operand_type([self.a.data_type, self.b.data_type], self.epilogue.body.precision())
    }

    /// The operands and the index map of its implicit GEMM.
    pub fn implicit_gemm(&self) -> ([&View; 2], IndexMap) {
        match self.direction {
            Direction::Fprop => ([&self.a, &self.b], self.fprop_index_map()),
            Direction::Dgrad => ([&self.a, &self.b], self.dgrad_index_map()),
            Direction::Wgrad => ([&self.b, &self.a], self.wgrad_index_map()),
        }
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

    fn fprop_index_map(&self) -> IndexMap {
        let ([_, w, y], [c, k]) = (self.dims(), self.group_channels());
        let mut index_map = IndexMap::default();
        index_map.push(
            GemmAxis::Batch,
            self.groups,
            [Some((1, c as isize)), Some((0, k as isize)), Some((1, k as isize))],
        );
        index_map.push(GemmAxis::Column, k, [None, Some((0, 1)), Some((1, 1))]);
        index_map.push(GemmAxis::K, c, [Some((1, 1)), Some((1, 1)), None]);
        for (axis, slide) in self.spatial() {
            let (origin, step) = self.taps(axis, slide);
            index_map.push(GemmAxis::Row, y[axis], [Some((axis, slide.stride as isize)), None, Some((axis, 1))]);
            index_map.push(GemmAxis::K, w[axis], [Some((axis, step)), Some((axis, 1)), None]);
            index_map.border(A, axis, origin);
        }
        index_map.push(GemmAxis::Row, y[0], [Some((0, 1)), None, Some((0, 1))]);
        index_map
    }

    /// Rows are channels of `dy`, which is the left operand here.
    fn wgrad_index_map(&self) -> IndexMap {
        let ([_, w, y], [c, k]) = (self.dims(), self.group_channels());
        let mut index_map = IndexMap::default();
        index_map.push(
            GemmAxis::Batch,
            self.groups,
            [Some((1, k as isize)), Some((1, c as isize)), Some((0, k as isize))],
        );
        index_map.push(GemmAxis::Row, k, [Some((1, 1)), None, Some((0, 1))]);
        index_map.push(GemmAxis::Column, c, [None, Some((1, 1)), Some((1, 1))]);
        for (axis, slide) in self.spatial() {
            let (origin, step) = self.taps(axis, slide);
            index_map.push(GemmAxis::Column, w[axis], [None, Some((axis, step)), Some((axis, 1))]);
            index_map.push(GemmAxis::K, y[axis], [Some((axis, 1)), Some((axis, slide.stride as isize)), None]);
            index_map.border(B, axis, origin);
        }
        index_map.push(GemmAxis::K, y[0], [Some((0, 1)), Some((0, 1)), None]);
        index_map
    }

    /// A batch is a phase of the output, which only every `spacing`-th tap reaches.
    ///
    /// Along an axis, tap `first + i × spacing` joins `y[row − i × dilation / shared]` to
    /// `x[row × stride + first × dilation + gap − padding]`, where `shared` divides both stride and dilation. No tap
    /// reaches a `gap` above zero, so that mode moves the tap out of the filter.
    fn dgrad_index_map(&self) -> IndexMap {
        let ([x, w, _], [c, k]) = (self.dims(), self.group_channels());
        let mut index_map = IndexMap::default();
        index_map.push(
            GemmAxis::Batch,
            self.groups,
            [Some((1, k as isize)), Some((0, k as isize)), Some((1, c as isize))],
        );
        index_map.push(GemmAxis::Column, c, [None, Some((1, 1)), Some((1, 1))]);
        index_map.push(GemmAxis::K, k, [Some((1, 1)), Some((0, 1)), None]);
        for (axis, slide) in self.spatial() {
            let shared = gcd(slide.stride, slide.dilation);
            let spacing = slide.stride / shared;
            let [stride, dilation, padding] = [slide.stride, slide.dilation, slide.padding].map(|n| n as isize);
            let (first_tap, sign) = if self.flipped { (w[axis] as isize - 1, -1) } else { (0, 1) };
            let first_row = -((spacing as isize - 1) * dilation + shared as isize - 1 - padding).div_euclid(stride);
            let rows = (x[axis] as isize - 1 + padding) / stride + 1 - first_row;

            let tap = |weight: usize| Some((axis, sign * weight as isize));
            index_map.push(GemmAxis::Batch, spacing, [None, tap(1), Some((axis, dilation))]);
            index_map.push(GemmAxis::Batch, shared, [None, tap(w[axis]), Some((axis, 1))]);
            index_map.push(GemmAxis::Row, rows as usize, [Some((axis, 1)), None, Some((axis, stride))]);
            index_map.push(
                GemmAxis::K,
                w[axis].div_ceil(spacing),
                [Some((axis, -dilation / shared as isize)), tap(spacing), None],
            );
            index_map.border(A, axis, first_row);
            index_map.border(B, axis, first_tap);
            if stride > 1 {
                index_map.skips_together = true;
                index_map.border(OUTPUT, axis, first_row * stride - padding);
            }
        }
        index_map.push(GemmAxis::Row, x[0], [Some((0, 1)), None, Some((0, 1))]);
        index_map
    }
}

pub(in crate::plan) fn channels_last(dims: &[usize]) -> Vec<usize> {
    dense_strides(dims, &(0..dims.len()).map(|axis| usize::from(axis != CHANNEL)).collect::<Vec<_>>())
}
