//! The one shape in which convolutions and poolings see their tensors.

use ferrodnn_ir::View;

/// `[N, C, I..]` as `[N, D, H, W, C]`.
pub(crate) fn as_image(view: &View) -> View {
    let axes: Vec<_> = view.axes().collect();
    let absent = std::iter::repeat_n((1, 0), 5 - axes.len());
    view.with_axes([axes[0]].into_iter().chain(absent).chain(axes[2..].iter().copied()).chain([axes[1]]))
}
