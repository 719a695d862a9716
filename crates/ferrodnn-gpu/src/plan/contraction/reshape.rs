//! Convolutions that the tensor cores do better in another shape.

use ferrodnn_ir::{Direction, Slide, View};

use super::direct;
use crate::body::{Elementwise, joined};
use crate::kernel::TensorMap;
use crate::plan::gemm::convolution::{CHANNEL, ConvProblem, channels_last};
use crate::plan::gemm::epilogue::plan_on_stored;
use crate::plan::gemm::matmul::Gemm;
use crate::plan::hopper;
use crate::plan::planner::Planner;
use crate::plan::repack::Repack;
use crate::target::ACCESS_BYTES;

const UNIT_SLIDE: Slide = Slide { stride: 1, dilation: 1, padding: 0 };

/// A 1×1 convolution whose pixels follow each other in memory is a GEMM.
pub(super) fn as_matmul(convolution: &ConvProblem) -> Option<Gemm> {
    let ([x, w, y], ConvProblem { a, b, epilogue, .. }) = (convolution.dims(), convolution);
    let is_pointwise =
        w[2..].iter().all(|&size| size == 1) && convolution.slides.iter().all(|&slide| slide == UNIT_SLIDE);
    if !is_pointwise || convolution.groups > 1 || x[2..] != y[2..] {
        return None;
    }
    let pixel = x.len() - 1;
    let flat = |view: &View| (2..pixel).rev().try_fold(view.clone(), |view, axis| joined(&view, axis, pixel));
    let matmul = if convolution.direction == Direction::Wgrad {
        let matrix = |view, axes: [usize; 2]| Some(joined(&flat(view)?, 0, pixel)?.permuted(&axes));
        let epilogue = epilogue.arranged(&[Some(0), Some(1)]);
        Gemm { a: matrix(b, [CHANNEL, pixel])?, b: vec![matrix(a, [pixel, CHANNEL])?], epilogue }
    } else {
        let epilogue = (2..pixel).rev().try_fold(epilogue.clone(), |map, axis| map.joined(axis, pixel))?;
        let filter = b.permuted(if convolution.direction == Direction::Fprop { &[1, 0] } else { &[0, 1] });
        Gemm {
            a: flat(a)?.permuted(&[0, pixel, CHANNEL]),
            b: vec![filter.with_axes([(x[0], 0)].into_iter().chain(filter.axes()))],
            epilogue: epilogue.arranged(&[Some(0), Some(pixel), Some(CHANNEL)]),
        }
    };
    Some(matmul.simplified())
}

fn may_reshape(planner: &Planner, convolution: &ConvProblem) -> bool {
    !planner.is_frugal && hopper::pixels::suits_geometry(planner, convolution)
}

/// How many narrow groups to treat as one, so that they fill the tensor cores' least tile.
pub(super) fn bundle_size(planner: &Planner, convolution: &ConvProblem) -> Option<usize> {
    const MOST_CHANNELS: usize = 128;
    let [c, k] = convolution.group_channels();
    let fills = |bundle: usize| [c, k].iter().all(|channels| (bundle * channels).is_multiple_of(hopper::MMA_K));
    if convolution.groups == 1 || fills(1) || !may_reshape(planner, convolution) {
        return None;
    }
    let wanted = if convolution.direction == Direction::Wgrad { hopper::MMA_ROWS } else { hopper::MMA_ROWS / 2 };
    let bundles = (2..=MOST_CHANNELS / c.max(k)).filter(|&bundle| convolution.groups.is_multiple_of(bundle));
    let bundles = bundles.filter(|&bundle| fills(bundle) || bundle == convolution.groups);
    bundles.min_by_key(|bundle| (bundle * c.max(k)).abs_diff(wanted))
}

/// The bundles' filter is block diagonal. Its gradient has the wanted blocks on its diagonal.
pub(super) fn plan_bundled(planner: &mut Planner, convolution: &ConvProblem, bundle: usize) {
    let ([_, w, _], [c, k]) = (convolution.dims(), convolution.group_channels());
    let groups = convolution.groups / bundle;
    let mut dims = w.to_vec();
    dims[CHANNEL] *= bundle;
    let wide = wide_filter(planner, convolution, &dims);
    // The axes (bundle, group of y, channel of y, group of x, channel of x, taps).
    let in_groups = |view: &View, x_group_stride: usize| {
        let (rows, columns) = (view.strides[0], view.strides[CHANNEL]);
        let channels =
            [(groups, rows * k * bundle), (bundle, rows * k), (k, rows), (bundle, x_group_stride), (c, columns)];
        view.with_axes(channels.into_iter().chain(view.axes().skip(2)))
    };
    let mut blocks = in_groups(&wide, c);

    if convolution.direction == Direction::Wgrad {
        let epilogue = Elementwise::storing(&[wide], convolution.epilogue.body.precision());
        direct::plan_convolution(planner, &ConvProblem { groups, epilogue, ..convolution.clone() });
        blocks.strides[1] += c;
        let diagonal = blocks.permuted(&(0..blocks.dims.len()).filter(|&axis| axis != 3).collect::<Vec<_>>());
        plan_on_stored(planner, &convolution.epilogue.split(0, k).split(0, bundle), &diagonal);
    } else {
        Repack { diagonal: Some([1, 3]), ..Repack::new(&in_groups(&convolution.b, 0), &blocks, 4) }.plan(planner);
        direct::plan_convolution(planner, &ConvProblem { groups, bundle, b: wide, ..convolution.clone() });
    }
}

/// To how many channels a thin input is padded, if the taps along its innermost axis are worth treating as channels.
pub(super) fn folded_channels(planner: &Planner, convolution: &ConvProblem) -> Option<usize> {
    let ([x, w, _], slide) = (convolution.dims(), *convolution.slides.last()?);
    let is_plain = convolution.groups == 1 && !convolution.flipped && slide.dilation == 1;
    let is_thin = x[CHANNEL] < hopper::MMA_K && w[w.len() - 1] > 1 && convolution.direction != Direction::Dgrad;
    // Each output's run of taps must start on 16 bytes.
    let element = convolution.element(&planner.target);
    let unit = if slide.stride.is_multiple_of(2) { 4 } else { ACCESS_BYTES / element.bytes(1) };
    (is_plain && is_thin && !planner.is_frugal && element.bits() <= 32).then_some(x[CHANNEL].next_multiple_of(unit))
}

/// In a padded, channels-last copy of `x`, a row of the filter meets one unbroken run of elements. Those runs overlap,
/// which no kernel minds.
pub(super) fn plan_folded(planner: &mut Planner, convolution: &ConvProblem, channels: usize) {
    let ([x, w, y], mut slides) = (convolution.dims(), convolution.slides.clone());
    let (last, element) = (x.len() - 1, convolution.element(&planner.target));
    let slide = std::mem::replace(&mut slides[last - 2], UNIT_SLIDE);
    let folded = |view: &View, size: usize, step: usize| {
        let mut view = view.clone();
        (view.dims[CHANNEL], view.dims[last], view.strides[last]) = (channels * w[last], size, channels * step);
        view
    };

    let mut dims = x.to_vec();
    let width = ((y[last] - 1) * slide.stride + w[last]).max(slide.padding + x[last]);
    (dims[CHANNEL], dims[last]) = (channels, width.next_multiple_of(2));
    let padded = planner.buffers.scratch(element, &dims, &channels_last(&dims));
    let mut copy = Repack::new(&convolution.a, &padded, CHANNEL);
    copy.margins[last] = slide.padding;
    copy.plan(planner);
    let mut inner = ConvProblem { slides, a: folded(&padded, y[last], slide.stride), ..convolution.clone() };

    let mut dims = w.to_vec();
    (dims[CHANNEL], dims[last]) = (channels, w[last].next_multiple_of(2));
    let filter = wide_filter(planner, convolution, &dims);
    if convolution.direction == Direction::Wgrad {
        inner.epilogue = Elementwise::storing(&[folded(&filter, 1, 0)], convolution.epilogue.body.precision());
        direct::plan_convolution(planner, &in_patches(inner));
        plan_on_stored(planner, &convolution.epilogue, &View { dims: w.to_vec(), ..filter });
    } else {
        Repack::new(&convolution.b, &filter, CHANNEL).plan(planner);
        direct::plan_convolution(planner, &in_patches(ConvProblem { b: folded(&filter, 1, 0), ..inner }));
    }
}

/// A transformer's patches are further apart than TMA can step. They do not overlap, so the rows within one can have an
/// axis of their own. This is for fprop and wgrad.
fn in_patches(mut convolution: ConvProblem) -> ConvProblem {
    const ROW: usize = 2;
    let ([x, w, y], slide) = (convolution.dims(), convolution.slides[0]);
    let (taps, rows) = (w[ROW], y[ROW]);
    let are_patches = slide == Slide { stride: taps, ..UNIT_SLIDE } && rows * taps <= x[ROW] && x.len() == 4;
    if !are_patches || taps <= TensorMap::MOST_STEP {
        return convolution;
    }
    let split = |view: &View, outer: usize, inner: usize| {
        let parts = [(outer, view.strides[ROW] * inner), (inner, view.strides[ROW])];
        view.with_axes(view.axes().take(ROW).chain(parts).chain(view.axes().skip(ROW + 1)))
    };
    let is_wgrad = convolution.direction == Direction::Wgrad;
    convolution.a = split(&convolution.a, rows, taps);
    convolution.b = if is_wgrad { split(&convolution.b, rows, 1) } else { split(&convolution.b, 1, taps) };
    convolution.epilogue = convolution.epilogue.split(ROW, if is_wgrad { taps } else { 1 });
    convolution.slides.splice(..1, [UNIT_SLIDE; 2]);
    convolution
}

/// Scratch for a reshaped filter, or for its gradient.
fn wide_filter(planner: &mut Planner, convolution: &ConvProblem, dims: &[usize]) -> View {
    let data_type = match convolution.direction {
        Direction::Wgrad => convolution.epilogue.body.precision().data_type(),
        _ => convolution.element(&planner.target),
    };
    planner.buffers.scratch(data_type, dims, &channels_last(dims))
}
