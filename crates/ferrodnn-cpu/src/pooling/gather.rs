//! The jobs of a pooling: each makes some channels of a box of results.

use std::ops::Range;

use ferrodnn_ir::{Pooling, View};

use super::window::{WindowAxis, lines, pixels};
use crate::kernels::{Combine, Kernels, Member, PooledPixel, Update};
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Run, Step};
use crate::tile::{Address, Broadcast, Extent, Strided};
use crate::tiling::{Tiling, box_of, unflatten};

/// Pixels with their channels adjacent, from some first one on.
#[derive(Clone, Copy)]
struct Slab<E> {
    start: Address<E>,
    first: [usize; 4],
    steps: [usize; 4],
}

impl<E> Slab<E> {
    #[inline]
    fn at(&self, pixel: [usize; 4]) -> Address<E> {
        self.start.offset((0..4).map(|axis| (pixel[axis] - self.first[axis]) * self.steps[axis]).sum())
    }
}

pub(super) struct Gather<E: 'static> {
    pub kernels: &'static dyn Kernels<E>,
    pub pooling: Pooling,
    pub backward: bool,
    pub axes: [WindowAxis; 4],
    pub source: View,
    pub result: View,
    pub index: Option<View>,
    pub boxes: Tiling,
    pub channels: Tiling,
    /// The sources of a box and, backwards, their indices; `None` if the tensor serves as it is.
    pub slabs: Option<[Region<E>; 2]>,
    pub members: Region<Member<E>>,
    /// For a line of pixels: results, winners and divisors. Then the channels of a pixel of padding.
    pub line: [Region<E>; 3],
    pub padding: Region<E>,
}

/// A line of an image, from a pixel and a channel on.
fn line_of(frame: Frame, image: &View, [n, d, h, w]: [usize; 4], channel: usize) -> Strided {
    let first = frame.strided(image, image.position(&[n, d, h, w, channel]));
    Strided { row_stride: image.strides[3], col_stride: image.strides[4], ..first }
}

impl<E: Cell> Gather<E> {
    #[inline]
    fn sources(&self, pixel: [usize; 4]) -> [Range<usize>; 4] {
        std::array::from_fn(|at| {
            if self.backward { self.axes[at].windows_with(pixel[at]) } else { self.axes[at].window(pixel[at]) }
        })
    }

    /// An input's row-major position in its plane.
    #[inline]
    fn position(&self, [_, d, h, w]: [usize; 4]) -> E {
        E::from_f64(((d * self.axes[2].inputs + h) * self.axes[3].inputs + w) as f64)
    }

    #[inline]
    fn divisor(&self, output: [usize; 4]) -> f64 {
        let counts_padding = self.pooling == Pooling::Average { counts_padding: true };
        let along =
            |(axis, at): (&WindowAxis, usize)| if counts_padding { axis.size } else { axis.window(at).len() } as f64;
        self.axes.iter().zip(output).map(along).product::<f64>().max(1.0)
    }

    /// How many real inputs come before the first padding of an output's window, if it has any.
    fn before_padding(&self, output: [usize; 4], window: &[Range<usize>; 4]) -> Option<usize> {
        let innermost = (0..4).rfind(|&at| window[at].len() < self.axes[at].size)?;
        let starts_early = (0..4).any(|at| output[at] * self.axes[at].slide.stride < self.axes[at].slide.padding);
        Some(if starts_early || window.iter().any(Range::is_empty) {
            0
        } else {
            window[innermost..].iter().map(Range::len).product()
        })
    }

    fn stage(
        &self,
        frame: Frame,
        image: &View,
        sources: &[Range<usize>; 4],
        channels: &Range<usize>,
        to: &Region<E>,
    ) -> Slab<E> {
        let ([_, d, h, w], c) = (sources.each_ref().map(Range::len), channels.len());
        let slab = Slab {
            start: frame.at(to),
            first: sources.each_ref().map(|range| range.start),
            steps: [d * h * w * c, h * w * c, w * c, c],
        };
        for first in lines(sources.clone()) {
            self.kernels.load(
                line_of(frame, image, first, channels.start),
                slab.at(first).tile(c),
                Extent { rows: w, cols: c },
            );
        }
        slab
    }

    fn job(&self, frame: Frame, results: [Range<usize>; 4], channels: Range<usize>) {
        let [first, last] =
            [results.each_ref().map(|range| range.start), results.each_ref().map(|range| range.end - 1)]
                .map(|pixel| self.sources(pixel));
        let sources = std::array::from_fn(|axis| first[axis].start..last[axis].end);
        let [values, winners, divisors] = self.line.each_ref().map(|region| frame.tile(region, channels.len()));
        let extent = Extent::of(&results[3], &channels);
        let (slab, indices) = match &self.slabs {
            Some([values, indices]) => (
                self.stage(frame, &self.source, &sources, &channels, values),
                self.index
                    .as_ref()
                    .filter(|_| self.backward)
                    .map(|index| self.stage(frame, index, &sources, &channels, indices)),
            ),
            None => {
                let start = line_of(frame, &self.source, [0; 4], channels.start).address(0, 0);
                (Slab { start, first: [0; 4], steps: [0, 1, 2, 3].map(|axis| self.source.strides[axis]) }, None)
            }
        };
        let padding = if self.pooling == (Pooling::Max { zero_padding: false }) {
            self.result.data_type.min_finite()
        } else {
            0.0
        };
        frame.tile(&self.padding, 0).fill(Extent { rows: 1, ..extent }, E::from_f64(padding));

        for first @ [n, d, h, w] in lines(results.clone()) {
            for at in 0..extent.rows {
                let (combine, members) = self.members(frame, [n, d, h, w + at], &slab, indices, winners.address(at, 0));
                self.kernels.pool(&PooledPixel {
                    combine,
                    members,
                    channels: extent.cols,
                    result: values.address(at, 0),
                });
            }
            if let (Pooling::Average { .. }, false) = (self.pooling, self.backward) {
                (0..extent.rows).for_each(|at| divisors.set(0, at, E::from_f64(self.divisor([n, d, h, w + at]))));
                self.kernels.update(values, Update::Div, Broadcast::by_row(divisors.address(0, 0)), extent);
            }
            let outputs = [(&self.result, values)]
                .into_iter()
                .chain(self.index.as_ref().filter(|_| !self.backward).zip(Some(winners)));
            for (image, cells) in outputs {
                self.kernels.store(Broadcast::of(cells), line_of(frame, image, first, channels.start), extent, false);
            }
        }
    }

    #[inline]
    fn members<'a>(
        &self,
        frame: Frame<'a>,
        pixel: [usize; 4],
        slab: &Slab<E>,
        indices: Option<Slab<E>>,
        winners: Address<E>,
    ) -> (Combine<E>, &'a [Member<E>]) {
        let window = self.sources(pixel);
        let member = |source, number| Member { channels: slab.at(source), number };
        match (self.pooling, indices) {
            (_, Some(indices)) => {
                let own = self.position(pixel);
                (
                    Combine::Winning { values: slab.start, indices: indices.start },
                    frame.list(&self.members, pixels(window).map(|output| member(output, own))),
                )
            }
            (Pooling::Max { zero_padding }, _) => {
                let competes = zero_padding || window.iter().any(Range::is_empty);
                let before = competes.then(|| self.before_padding(pixel, &window)).flatten();
                let real = || pixels(window.clone()).map(|input| member(input, self.position(input)));
                let padding = Member { channels: frame.at(&self.padding), number: E::from_f64(-1.0) };
                let members = match before {
                    Some(count) => {
                        frame.list(&self.members, real().take(count).chain([padding]).chain(real().skip(count)))
                    }
                    None => frame.list(&self.members, real()),
                };
                (Combine::Max { winners }, members)
            }
            (Pooling::Average { .. }, _) => {
                let weight = |source| E::from_f64(if self.backward { self.divisor(source).recip() } else { 1.0 });
                (
                    Combine::Weighted,
                    frame.list(&self.members, pixels(window).map(|source| member(source, weight(source)))),
                )
            }
        }
    }
}

impl<E: Cell> Step for Gather<E> {
    fn method(&self) -> String {
        format!("a gather in {}, boxes of {} pixels and {} channels", E::TYPE, self.boxes.size, self.channels.size)
    }

    fn run(&self, run: &Run) {
        let counts = [self.boxes.count(), self.channels.count()];
        run.for_each(counts[0] * counts[1], |frame, job| {
            let [piece, block] = unflatten(job, counts);
            let results = box_of(&self.boxes.piece(piece), [0, 1, 2, 3].map(|axis| self.result.dims[axis]));
            self.job(frame, results, self.channels.piece(block));
        });
    }
}
