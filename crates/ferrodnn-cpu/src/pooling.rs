//! Pooling. Both directions gather: each pixel of the result lists the pixels that it is made from.

use std::ops::Range;

use ferrodnn_ir::{Binary, Pooling, Precision, Slide, View, Window};

use crate::convolution::as_image;
use crate::cuts::{Cuts, box_of, unflatten};
use crate::kernels::{Combine, Extent, Kernels, Member, Operand, Pool, Strided, Tile};
use crate::scratch::{Frame, Region};
use crate::simd::Cell;
use crate::step::{Planner, Run, Step};

/// Positions in a plane are held in cells.
pub(crate) fn needs_doubles(window: &Window) -> bool {
    let x = if window.backward { &window.output } else { &window.input };
    window.precision == Precision::Double || x.dims[2..].iter().product::<usize>() > 1 << f32::MANTISSA_DIGITS
}

/// One axis of the pixels.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    slide: Slide,
    inputs: usize,
    outputs: usize,
}

impl Axis {
    /// The real inputs in an output's window.
    fn window(&self, output: usize) -> Range<usize> {
        let clip = |padded: usize| padded.saturating_sub(self.slide.padding).min(self.inputs);
        clip(output * self.slide.stride)..clip(output * self.slide.stride + self.size)
    }

    /// The outputs whose windows have an input.
    fn windows_with(&self, input: usize) -> Range<usize> {
        let Slide { stride, padding, .. } = self.slide;
        (input + padding + 1).saturating_sub(self.size).div_ceil(stride).min(self.outputs)
            ..((input + padding) / stride + 1).min(self.outputs)
    }
}

/// Pixels with their channels adjacent, from some first one on.
#[derive(Clone, Copy)]
struct Slab<E> {
    start: *mut E,
    first: [usize; 4],
    steps: [usize; 4],
}

impl<E> Slab<E> {
    #[inline]
    fn at(&self, pixel: [usize; 4]) -> *mut E {
        self.start.wrapping_add((0..4).map(|axis| (pixel[axis] - self.first[axis]) * self.steps[axis]).sum())
    }
}

struct Gather<E: 'static> {
    kernels: &'static dyn Kernels<E>,
    pooling: Pooling,
    backward: bool,
    axes: [Axis; 4],
    source: View,
    result: View,
    index: Option<View>,
    boxes: Cuts,
    channels: Cuts,
    /// The sources of a box and, backwards, their indices; `None` if the tensor serves as it is.
    slabs: Option<[Region<E>; 2]>,
    members: Region<Member<E>>,
    /// For a line of pixels: results, winners and divisors. Then the channels of a pixel of padding.
    line: [Region<E>; 3],
    padding: Region<E>,
}

pub(crate) fn plan<E: Cell>(planner: &mut Planner, window: &Window) {
    let (kernels, source, result) = (E::kernels(planner.isa), as_image(&window.input), as_image(&window.output));
    let (x, y) = if window.backward { (&result, &source) } else { (&source, &result) };
    let axes: [Axis; 4] = std::array::from_fn(|axis| {
        let still = (1, Slide { stride: 1, dilation: 1, padding: 0 });
        let (size, slide) =
            (axis + window.size.len()).checked_sub(4).map_or(still, |at| (window.size[at], window.slides[at]));
        Axis { size, slide, inputs: x.dims[axis], outputs: y.dims[axis] }
    });
    // The most sources of a box of results.
    let sources = |lens: [usize; 4]| -> usize {
        let along = |(axis, len): (&Axis, usize)| match window.backward {
            true => (len + axis.size - 1).div_ceil(axis.slide.stride).min(axis.outputs),
            false => ((len - 1) * axis.slide.stride + axis.size).min(axis.inputs),
        };
        axes.iter().zip(lens).map(along).product()
    };

    let (pixels, members, room) =
        ([0, 1, 2, 3].map(|axis| result.dims[axis]), sources([1; 4]), planner.cache / 4 / size_of::<E>());
    let threads = planner.hire(result.volume() as f64 * (members + 8) as f64 / kernels.lanes() as f64);
    let channels = Cuts::even(source.dims[4], (room / members / 8).min(256), kernels.lanes());
    let lens = |boxes: Cuts| box_of(&boxes.piece(0), pixels).map(|range| range.len());
    let mut most = (pixels.iter().product::<usize>() * channels.count()).div_ceil(4 * threads).min(1024);
    while most > 1 && sources(lens(Cuts::boxes(&pixels, most))) * channels.size > room {
        most /= 2;
    }
    let boxes = Cuts::boxes(&pixels, most);
    planner.dismiss_beyond(boxes.count() * channels.count());

    let index = window.index.as_ref().filter(|_| matches!(window.pooling, Pooling::Max { .. })).map(as_image);
    let reads_indices = window.backward && index.is_some();
    let serves = source.data_type == E::TYPE && (source.strides[4] == 1 || source.dims[4] == 1) && !reads_indices;
    let slab = sources(lens(boxes)) * channels.size;
    let step = Gather {
        kernels,
        pooling: window.pooling,
        backward: window.backward,
        axes,
        slabs: (!serves).then(|| [slab, slab * usize::from(reads_indices)].map(|len| planner.scratch.local(len))),
        members: planner.scratch.local(members + 1),
        line: [channels.size, channels.size, 1].map(|width| planner.scratch.local(lens(boxes)[3] * width)),
        padding: planner.scratch.local(channels.size),
        source,
        result,
        index,
        boxes,
        channels,
    };
    planner.add(step);
}

/// Visits the pixels of a box in row-major order.
#[inline]
fn pixels([n, d, h, w]: [Range<usize>; 4]) -> impl Iterator<Item = [usize; 4]> {
    n.flat_map(move |n| d.clone().map(move |d| (n, d)))
        .flat_map(move |(n, d)| h.clone().map(move |h| (n, d, h)))
        .flat_map(move |(n, d, h)| w.clone().map(move |w| [n, d, h, w]))
}

/// The first pixel of each line of a box.
fn lines([n, d, h, w]: [Range<usize>; 4]) -> impl Iterator<Item = [usize; 4]> {
    pixels([n, d, h, w.start..w.end.min(w.start + 1)])
}

/// A line of an image, from a pixel and a channel on.
fn line_of(frame: Frame, image: &View, [n, d, h, w]: [usize; 4], channel: usize) -> Strided {
    let first = Strided::within(frame.memory, image, image.position(&[n, d, h, w, channel]));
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
        let along = |(axis, at): (&Axis, usize)| if counts_padding { axis.size } else { axis.window(at).len() } as f64;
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

    unsafe fn stage(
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
            // SAFETY: the line is in the tensor, and the slab has room for the sources of any box.
            unsafe {
                self.kernels.load(
                    line_of(frame, image, first, channels.start),
                    Tile::new(slab.at(first), c),
                    Extent { rows: w, cols: c },
                )
            };
        }
        slab
    }

    unsafe fn job(&self, frame: Frame, results: [Range<usize>; 4], channels: Range<usize>) {
        let [first, last] =
            [results.each_ref().map(|range| range.start), results.each_ref().map(|range| range.end - 1)]
                .map(|pixel| self.sources(pixel));
        let sources = std::array::from_fn(|axis| first[axis].start..last[axis].end);
        let [values, winners, divisors] = self.line.each_ref().map(|region| frame.tile(region, channels.len()));
        let extent = Extent::of(&results[3], &channels);
        // SAFETY: the sources are within their tensors, and the results and the scratch are the job's.
        unsafe {
            let (slab, indices) = match &self.slabs {
                Some([values, indices]) => (
                    self.stage(frame, &self.source, &sources, &channels, values),
                    self.index
                        .as_ref()
                        .filter(|_| self.backward)
                        .map(|index| self.stage(frame, index, &sources, &channels, indices)),
                ),
                None => {
                    let start = line_of(frame, &self.source, [0; 4], channels.start).at(0, 0);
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
                    let (combine, members) = self.members(frame, [n, d, h, w + at], &slab, indices, winners.at(at, 0));
                    self.kernels.pool(&Pool { combine, members, channels: extent.cols, result: values.at(at, 0) });
                }
                if let (Pooling::Average { .. }, false) = (self.pooling, self.backward) {
                    (0..extent.rows).for_each(|at| *divisors.at(0, at) = E::from_f64(self.divisor([n, d, h, w + at])));
                    self.kernels.update(
                        values,
                        Binary::Div,
                        Operand { start: divisors.start, pitch: 1, step: 0 },
                        extent,
                    );
                }
                let outputs = [(&self.result, values)]
                    .into_iter()
                    .chain(self.index.as_ref().filter(|_| !self.backward).zip(Some(winners)));
                for (image, cells) in outputs {
                    self.kernels.store(Operand::of(cells), line_of(frame, image, first, channels.start), extent, false);
                }
            }
        }
    }

    #[inline]
    unsafe fn members<'a>(
        &self,
        frame: Frame<'a>,
        pixel: [usize; 4],
        slab: &Slab<E>,
        indices: Option<Slab<E>>,
        winners: *mut E,
    ) -> (Combine<E>, &'a [Member<E>]) {
        let window = self.sources(pixel);
        let member = |source, number| Member { channels: slab.at(source).cast_const(), number };
        // SAFETY: the list is the thread's, and has room for the largest window and one more.
        unsafe {
            match (self.pooling, indices) {
                (_, Some(indices)) => {
                    let (distance, own) = (indices.start.offset_from(slab.start), self.position(pixel));
                    (
                        Combine::Winning { distance },
                        frame.list(&self.members, pixels(window).map(|output| member(output, own))),
                    )
                }
                (Pooling::Max { zero_padding }, _) => {
                    let competes = zero_padding || window.iter().any(Range::is_empty);
                    let before = competes.then(|| self.before_padding(pixel, &window)).flatten();
                    let real = || pixels(window.clone()).map(|input| member(input, self.position(input)));
                    let padding = Member { channels: frame.at(&self.padding).cast_const(), number: E::from_f64(-1.0) };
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
}

impl<E: Cell> Step for Gather<E> {
    fn method(&self) -> String {
        format!("a gather in {}, boxes of {} pixels and {} channels", E::TYPE, self.boxes.size, self.channels.size)
    }

    unsafe fn run(&self, run: &Run) {
        let counts = [self.boxes.count(), self.channels.count()];
        run.for_each(counts[0] * counts[1], |frame, job| {
            let [piece, block] = unflatten(job, counts);
            let results = box_of(&self.boxes.piece(piece), [0, 1, 2, 3].map(|axis| self.result.dims[axis]));
            // SAFETY: the jobs divide the results among them.
            unsafe { self.job(frame, results, self.channels.piece(block)) };
        });
    }
}
