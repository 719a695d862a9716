//! Pooling.

use ferrodnn_ir::{Pooling, Window};

use super::planner::Planner;
use crate::body::{longest_run, real_type};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder};
use crate::target::ACCESS_BYTES;

const CHANNEL: usize = 1;

pub(super) fn plan(planner: &mut Planner, window: &Window) {
    let Window { input, output, size, slides, .. } = window;
    let (x, y) = if window.backward { (output, input) } else { (input, output) };
    let is_maximum = matches!(window.pooling, Pooling::Max { .. });
    let index = window.index.as_ref().filter(|_| is_maximum);
    let vector = longest_run(ACCESS_BYTES / output.data_type.bytes(1).max(2), |vector| {
        let mut views = [input, output].into_iter().chain(index);
        x.dims[CHANNEL].is_multiple_of(vector) && views.all(|view| planner.buffers.is_aligned(view, CHANNEL, vector))
    });
    let mut order: Vec<_> = (0..output.dims.len()).collect();
    order.sort_by_key(|&axis| output.strides[axis]);
    let mut sizes = output.dims.clone();
    sizes[CHANNEL] /= vector;
    let vectors = output.volume() / vector;

    let mut kernel = KernelBuilder::new("window");
    kernel.alias("Real", real_type(window.precision)).constant("VECTOR", vector).constants("ORDER", order);
    kernel.constant("BACKWARD", window.backward).constant("MAXIMUM", is_maximum);
    kernel.constant("ZERO_PADDING", window.pooling == Pooling::Max { zero_padding: true });
    kernel.constant("COUNTS_PADDING", window.pooling == Pooling::Average { counts_padding: true });
    kernel.constant("AXES", size.len()).constants("SIZE", size);
    kernel.constants("STRIDE", slides.iter().map(|slide| slide.stride));
    kernel.constants("PADDING", slides.iter().map(|slide| slide.padding));
    kernel.constants("OVERLAP", size.iter().zip(slides).map(|(size, slide)| size.div_ceil(slide.stride)));
    kernel.field("input", input).field("output", output).optional("index", index);
    kernel.field("x_sizes", FieldValue::array(x.dims[2..].iter().copied()));
    kernel.field("y_sizes", FieldValue::array(y.dims[2..].iter().copied()));
    kernel.field("vectors", vectors).field("sizes", FieldValue::array(sizes.into_iter().map(Divisor)));
    kernel.field("least_value", FieldValue::real(output.data_type.min_finite(), window.precision));
    planner.launch(kernel, Grid::covering(vectors, 256), format!("a thread per {vector} channels of an output"));
}
