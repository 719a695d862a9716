//! The groups of channels that a group normalization works within.

use ferrodnn_ir::{Space, View};

use super::indexing::surrounded;
use crate::lower::Lowering;
use crate::shape::Shapes;
use crate::{Result, Sampler, TensorId, ensure};

/// Checks `x [N, C, spatial..]` and the parameters that are connected, and gives the dims of a statistic.
pub fn infer(node: &Shapes, x: TensorId, groups: i64, parameters: &[Option<TensorId>]) -> Result<[i64; 2]> {
    let dims = node.at_least(x, 2)?;
    ensure!(groups > 0 && dims[1] % groups == 0, "groups is {groups}, which does not divide the {} channels", dims[1]);
    parameters.iter().try_for_each(|&parameter| node.expect(parameter, &dims[1..2]))?;
    Ok([dims[0], groups])
}

/// Random dims of `x`, with groups of several elements, and the number of groups.
pub fn sample(draw: &mut Sampler) -> (TensorId, Vec<i64>, i64) {
    let (x, dims) = draw.subject(2..=5);
    let groups = draw.divisor_of(dims[1]);
    // Over very few values the results are mostly cancellation.
    let groups = if dims[1..].iter().product::<i64>() < 4 * groups { 1 } else { groups };
    (x, dims, groups)
}

/// The space `[N, groups, channels of a group, spatial..]`.
pub struct Groups {
    pub dims: Vec<usize>,
}

impl Groups {
    pub fn new(node: &Lowering, x: TensorId, groups: i64) -> Self {
        let mut dims = node.view(x).dims;
        dims.splice(1..2, [groups as usize, dims[1] / groups as usize]);
        Self { dims }
    }

    /// The space, reduced along the axes from this one on.
    pub fn reducing_from(&self, axis: usize) -> Space {
        Space::reducing(&self.dims, axis..self.dims.len())
    }

    /// A tensor with the dims of `x`.
    pub fn image(&self, node: &Lowering, id: TensorId) -> View {
        self.split(&node.view(id), 1)
    }

    /// A tensor `[C]`.
    pub fn parameter(&self, node: &Lowering, id: TensorId) -> View {
        self.leading(&surrounded(&self.split(&node.view(id), 0), 1, 0))
    }

    /// A tensor whose axes are the first of the space.
    pub fn leading(&self, view: &View) -> View {
        surrounded(view, 0, self.dims.len() - view.dims.len())
    }

    fn split(&self, view: &View, axis: usize) -> View {
        let (mut axes, stride) = (Vec::from_iter(view.axes()), view.strides[axis]);
        axes.splice(axis..=axis, [(self.dims[1], stride * self.dims[2]), (self.dims[2], stride)]);
        view.with_axes(axes)
    }
}
