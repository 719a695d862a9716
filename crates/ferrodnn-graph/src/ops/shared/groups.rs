//! The groups of channels that a group normalization works within.
//!
//! In a channels-last image a group is a few neighbours in each pixel, which is too short a run to work on. So loops over
//! whole images read and write only values that are spread out to one for each channel.

use ferrodnn_ir::{DataType, Space, View, packed_strides};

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

    /// An intermediate with a value for each channel of each image.
    pub fn per_channel(&self, node: &mut Lowering, name: &str, data_type: DataType) -> View {
        self.leading(&node.program.temporary(name, data_type, &self.dims[..3], &packed_strides(&self.dims[..3])))
    }

    /// The space of such values, reduced along an axis.
    pub fn channels_along(&self, axis: usize) -> Space {
        Space::reducing(&[&self.dims[..3], &vec![1; self.dims.len() - 3]].concat(), [axis])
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
