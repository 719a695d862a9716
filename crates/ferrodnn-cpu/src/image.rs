//! The one shape in which convolutions and poolings see their tensors.

use ferrodnn_ir::View;

use crate::processor::Costs;

/// `[N, C, I..]` as `[N, D, H, W, C]`.
pub(crate) fn as_image(view: &View) -> View {
    let axes: Vec<_> = view.axes().collect();
    let absent = std::iter::repeat_n((1, 0), 5 - axes.len());
    view.with_axes([axes[0]].into_iter().chain(absent).chain(axes[2..].iter().copied()).chain([axes[1]]))
}

/// The cycles of moving an image to or from tiles that have its channels adjacent.
pub(crate) fn staging_cycles(costs: &Costs, image: &View) -> f64 {
    image.distinct() as f64 * if image.strides[1] > 1 && image.dims[1] > 1 { costs.transposing } else { costs.copying }
}
