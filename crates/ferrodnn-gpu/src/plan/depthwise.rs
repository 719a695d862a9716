//! Convolutions with one channel to a group, which have nothing for the tensor cores.

use ferrodnn_ir::{Direction, Precision, Slide, View, dense_strides};

use super::gemm::convolution::{CHANNEL, ConvProblem};
use super::gemm::epilogue::plan_on_sums;
use super::planner::Planner;
use crate::body::{Elementwise, Vectorized, longest_run, real_type};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::target::REGISTERS;

const THREADS: usize = 128;
/// The kernels unroll the whole filter.
const MOST_TAPS: usize = 121;
const MOST_STRIDE: usize = 4;
const MOST_REGISTERS: usize = 250;
/// The registers for addresses and counters.
const SPARE_REGISTERS: usize = 40;

/// The cost model's constants, roughly in clocks of one multiprocessor. No card has special instructions for this work.
mod clocks {
    /// What a step waits for its loads.
    pub const LATENCY: f64 = 900.0;
    /// The bytes that arrive in one clock, and the bytes' worth that each access wastes.
    pub const BYTES: f64 = 13.0;
    pub const NARROW: f64 = 0.8;
    /// For each step, for each pixel that it loads or stores, and for each weight of the filter.
    pub const STEP: usize = 20;
    pub const ACCESS: usize = 5;
    pub const WEIGHT: usize = 4;
    /// Per byte of a strip's row in planes, for each of its columns up to the widest that adds any.
    pub const SPREAD: usize = 2;
    pub const WIDEST_SPREAD: usize = 4;
}

pub(super) fn applies(planner: &Planner, convolution: &ConvProblem) -> bool {
    let is_small = |slide: &Slide| {
        let most_dilation = if slide.stride == 1 { 1 << 16 } else { MOST_STRIDE };
        slide.stride <= MOST_STRIDE && slide.dilation <= most_dilation && slide.padding < 1 << 20
    };
    convolution.group_channels() == [1, 1]
        && (1..=2).contains(&convolution.slides.len())
        && convolution.slides.iter().all(is_small)
        && convolution.dims()[1][2..].iter().product::<usize>() <= MOST_TAPS
        && !(planner.is_frugal && convolution.direction == Direction::Wgrad)
}

/// The convolution in the templates' axes: channel, width, height and batch.
struct DepthwiseProblem {
    direction: Direction,
    slides: [Slide; 2],
    filter: [usize; 2],
    flipped: bool,
    /// The tensor whose pixels the strips are linked to.
    source: View,
    /// The dims of the tensor that is cut into strips.
    dims: [usize; 4],
    precision: Precision,
}

/// What a thread owns.
#[derive(Clone, Copy, Debug)]
struct Strip {
    vector: usize,
    width: usize,
    height: usize,
}

impl Strip {
    fn method(self) -> String {
        format!("depthwise, a thread per {} channels of {}x{} pixels", self.vector, self.height, self.width)
    }
}

pub(super) fn plan(planner: &mut Planner, convolution: &ConvProblem) {
    let ([x, w, y], direction) = (convolution.dims(), convolution.direction);
    let spatial = [Some(x.len() - 1), (x.len() == 4).then_some(2)];
    let (image_axes, filter_axes) =
        ([Some(CHANNEL), spatial[0], spatial[1], Some(0)], [Some(0), spatial[0], spatial[1]]);
    let striped = if direction == Direction::Dgrad { x } else { y };
    let problem = DepthwiseProblem {
        direction,
        slides: spatial
            .map(|axis| axis.map_or(Slide { stride: 1, dilation: 1, padding: 0 }, |axis| convolution.slides[axis - 2])),
        filter: spatial.map(|axis| axis.map_or(1, |axis| w[axis])),
        flipped: convolution.flipped,
        source: arranged(&convolution.a, &image_axes),
        dims: image_axes.map(|axis| axis.map_or(1, |axis| striped[axis])),
        precision: convolution.epilogue.body.precision(),
    };
    if direction == Direction::Wgrad {
        let epilogue = convolution.epilogue.arranged(&[filter_axes[0], filter_axes[1], filter_axes[2], None]);
        problem.plan_wgrad(planner, &arranged(&convolution.b, &image_axes), &epilogue);
    } else {
        let epilogue = convolution.epilogue.arranged(&image_axes);
        problem.plan_strips(planner, &arranged(&convolution.b, &filter_axes), &epilogue);
    }
}

fn arranged(view: &View, axes: &[Option<usize>]) -> View {
    view.with_axes(axes.iter().map(|axis| axis.map_or((1, 0), |axis| (view.dims[axis], view.strides[axis]))))
}

impl DepthwiseProblem {
    fn plan_strips(&self, planner: &mut Planner, filter: &View, epilogue: &Elementwise) {
        let strip =
            self.choose_strip(planner, Vectorized::new(&epilogue.body, 0, self.dims[0], &planner.buffers).vector);
        let (mut kernel, grid) = self.describe("depthwise/fprop_dgrad", strip, self.count(strip));
        kernel
            .field("filter", filter)
            .constant("FILTER_CONTIGUOUS", planner.buffers.is_aligned(filter, 0, strip.vector));
        Vectorized::new(&epilogue.body, 0, strip.vector, &planner.buffers).define_map(&mut kernel);
        planner.launch(kernel, grid, strip.method());
    }

    fn plan_wgrad(&self, planner: &mut Planner, dy: &View, epilogue: &Elementwise) {
        let strip = self.choose_strip(planner, longest_run(8, |run| planner.buffers.is_aligned(dy, 0, run)));
        let shares = self.count(strip).div_ceil(self.rounds(strip, planner.target.multiprocessors));
        let dims = [self.dims[0], self.filter[0], self.filter[1], shares];
        let partials = planner.buffers.scratch(self.precision.data_type(), &dims, &dense_strides(&dims, &[0, 1, 2, 3]));
        let (mut kernel, grid) = self.describe("depthwise/wgrad", strip, shares);
        kernel.alias("Real", real_type(self.precision)).constant("VECTOR", strip.vector);
        kernel.field("dy", dy).field("partials", &partials).field("strip_count", self.count(strip));
        planner.launch(kernel, grid, strip.method());
        plan_on_sums(planner, epilogue, &[partials]);
    }

    fn describe(&self, template: &'static str, strip: Strip, shares: usize) -> (KernelBuilder, Grid) {
        let vectors = self.dims[0] / strip.vector;
        let mut kernel = KernelBuilder::new(template);
        kernel.constant("DGRAD", self.is_dgrad()).constant("FLIPPED", self.flipped).constant("WIDTH", strip.width);
        kernel.constant("CHANNELS_LAST", self.is_channels_last());
        kernel.constants("FILTER", self.filter).constants("STRIDE", self.slides.map(|slide| slide.stride));
        kernel.constants("DILATION", self.slides.map(|slide| slide.dilation));
        kernel.constants("PADDING", self.slides.map(|slide| slide.padding));
        kernel.field("source", &self.source).field("source_size", FieldValue::array(self.source.dims[1..3].to_vec()));
        kernel.field("size", FieldValue::array(self.dims[1..3].to_vec())).field("threads", vectors * shares);
        kernel
            .field("strips", FieldValue::array(self.per_image(strip).map(Divisor)))
            .field("strip_height", strip.height);
        kernel.field("channel_vectors", Divisor(vectors)).field("shares", Divisor(shares));
        (kernel, Grid { blocks_per_sm: self.blocks_per_sm(strip), ..Grid::covering(vectors * shares, THREADS) })
    }

    fn is_channels_last(&self) -> bool {
        self.source.strides[0] < self.source.strides[1].max(self.source.strides[2])
    }

    fn is_dgrad(&self) -> bool {
        self.direction == Direction::Dgrad
    }

    /// The rows between those of one strip.
    fn row_step(&self) -> usize {
        if self.slides[1].stride == 1 { self.slides[1].dilation } else { 1 }
    }

    fn per_image(&self, strip: Strip) -> [usize; 2] {
        [self.dims[1].div_ceil(strip.width), self.dims[2].div_ceil(strip.height * self.row_step()) * self.row_step()]
    }

    fn count(&self, strip: Strip) -> usize {
        self.per_image(strip).iter().product::<usize>() * self.dims[3]
    }

    /// How many times the strips fill the GPU.
    fn rounds(&self, strip: Strip, multiprocessors: usize) -> usize {
        let resident = multiprocessors * self.blocks_per_sm(strip) * THREADS / (self.dims[0] / strip.vector);
        self.count(strip).div_ceil(resident.max(1))
    }

    fn choose_strip(&self, planner: &mut Planner, most_vector: usize) -> Strip {
        let suits = |&vector: &usize| {
            vector <= most_vector
                && self.dims[0].is_multiple_of(vector)
                && planner.buffers.is_aligned(&self.source, 0, vector)
        };
        // A dgrad's strips start on a multiple of the stride.
        let unit = if self.is_dgrad() { self.slides[0].stride } else { 1 };
        let mut heights =
            [1, 2, 3, 4, 7, 14, 32, 128].map(|parts| self.dims[2].div_ceil(self.row_step() * parts)).to_vec();
        heights.dedup();
        let mut strips = Vec::new();
        for vector in [1, 2, 4, 8].into_iter().filter(suits) {
            for width in [1, 2, 4, 7, 8].map(|width| width * unit) {
                let all = heights.iter().map(|&height| Strip { vector, width, height });
                strips.extend(all.filter(|&strip| vector * width == unit || self.registers(strip) <= MOST_REGISTERS));
            }
        }
        let multiprocessors = planner.target.multiprocessors;
        planner.choose(strips, |&strip| self.cost(strip, multiprocessors))
    }

    /// The pixels that a step loads from the source, the rows that it completes, and those that are live.
    fn step(&self, strip: Strip) -> [usize; 3] {
        let [across, down] = self.slides;
        let reach = [(self.filter[0] - 1) * across.dilation, (self.filter[1] - 1) * down.dilation / self.row_step()];
        let links = strip.width * self.filter[0];
        if self.is_dgrad() {
            [(strip.width + reach[0]).div_ceil(across.stride).min(links), down.stride, down.stride.max(reach[1] + 1)]
        } else {
            [((strip.width - 1) * across.stride + reach[0] + 1).min(links) * down.stride, 1, reach[1] / down.stride + 1]
        }
    }

    fn registers(&self, strip: Strip) -> usize {
        let [loads, _, live] = self.step(strip);
        let values = (live * strip.width + self.filter[0] * self.filter[1]) * strip.vector;
        self.precision.data_type().bytes(values) / 4
            + 2 * loads * self.source.data_type.bytes(strip.vector).div_ceil(4)
            + SPARE_REGISTERS
    }

    fn blocks_per_sm(&self, strip: Strip) -> usize {
        (REGISTERS / THREADS / self.registers(strip)).clamp(2, 8)
    }

    /// Roughly, the clocks of the busiest multiprocessor.
    fn cost(&self, strip: Strip, multiprocessors: usize) -> f64 {
        let ([loads, completed, live], taps) = (self.step(strip), self.filter[0] * self.filter[1]);
        let (pixels, phases) = (completed * strip.width, if self.is_dgrad() { self.slides[0].stride } else { 1 });
        let instructions = strip.width * taps * strip.vector / phases
            + (loads + pixels) * (strip.vector + clocks::ACCESS)
            + clocks::STEP;
        // In planes, a warp's access spans all its strips, and takes a turn of the cache for each sector or two.
        let spread = if self.is_channels_last() {
            0
        } else {
            self.source.data_type.bytes(clocks::SPREAD * strip.width * strip.width.min(clocks::WIDEST_SPREAD))
        };
        let instructions = instructions + (loads + pixels) * spread;
        let steps = (strip.height + live - 1).div_ceil(completed) as f64 + 1.0;
        // Neighbours share the columns at a strip's edges in the cache, but not the rows at its ends.
        let unique = strip.width * self.slides[0].stride * self.slides[1].stride / (phases * completed).pow(2)
            * completed
            + pixels;
        let bytes = THREADS * self.source.data_type.bytes(unique * strip.vector);
        let narrowness = 1.0 + clocks::NARROW / self.source.data_type.bytes(strip.vector) as f64;
        let step = (instructions as f64).hypot(bytes as f64 / clocks::BYTES * narrowness);

        let blocks = (self.dims[0] / strip.vector * self.count(strip)).div_ceil(THREADS).div_ceil(multiprocessors);
        let resident = blocks.min(self.blocks_per_sm(strip));
        let rounds = (blocks as f64 / resident as f64 + blocks.div_ceil(resident) as f64) / 2.0;
        rounds
            * (steps * (resident as f64 * step).hypot(clocks::LATENCY)
                + (resident * taps * strip.vector * clocks::WEIGHT) as f64)
    }
}
