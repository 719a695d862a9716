//! Pooling. Both directions gather: each pixel of the result lists the pixels that it is made from.

mod gather;
mod window;

use ferrodnn_ir::{Pooling, Precision, Slide, Window};

use self::gather::Gather;
use self::window::WindowAxis;
use crate::image::as_image;
use crate::planner::Planner;
use crate::simd::Cell;
use crate::tiling::{Tiling, box_of};

/// Positions in a plane are held in cells.
pub(crate) fn needs_doubles(window: &Window) -> bool {
    let x = if window.backward { &window.output } else { &window.input };
    window.precision == Precision::Double || x.dims[2..].iter().product::<usize>() > 1 << f32::MANTISSA_DIGITS
}

pub(crate) fn plan<E: Cell>(planner: &mut Planner, window: &Window) {
    let (kernels, source, result) = (planner.kernels::<E>(), as_image(&window.input), as_image(&window.output));
    let (x, y) = if window.backward { (&result, &source) } else { (&source, &result) };
    let axes: [WindowAxis; 4] = std::array::from_fn(|axis| {
        let still = (1, Slide { stride: 1, dilation: 1, padding: 0 });
        let (size, slide) =
            (axis + window.size.len()).checked_sub(4).map_or(still, |at| (window.size[at], window.slides[at]));
        WindowAxis { size, slide, inputs: x.dims[axis], outputs: y.dims[axis] }
    });
    // The most sources of a box of results.
    let sources = |lens: [usize; 4]| -> usize {
        let along = |(axis, len): (&WindowAxis, usize)| match window.backward {
            true => (len + axis.size - 1).div_ceil(axis.slide.stride).min(axis.outputs),
            false => ((len - 1) * axis.slide.stride + axis.size).min(axis.inputs),
        };
        axes.iter().zip(lens).map(along).product()
    };

    let (pixels, members, room) =
        ([0, 1, 2, 3].map(|axis| result.dims[axis]), sources([1; 4]), planner.cache / 4 / size_of::<E>());
    let per_vector = members as f64 + planner.costs().pooling_output;
    let threads = planner.choose_thread_count(result.volume() as f64 * per_vector / kernels.lanes() as f64);
    let channels = Tiling::even(source.dims[4], (room / members / 8).min(256), kernels.lanes());
    let lens = |boxes: Tiling| box_of(&boxes.piece(0), pixels).map(|range| range.len());
    let mut most = (pixels.iter().product::<usize>() * channels.count()).div_ceil(4 * threads).min(1024);
    while most > 1 && sources(lens(Tiling::boxes(&pixels, most))) * channels.size > room {
        most /= 2;
    }
    let boxes = Tiling::boxes(&pixels, most);
    planner.limit_thread_count(boxes.count() * channels.count());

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
