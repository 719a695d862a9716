//! The rows that layer and RMS normalization work along.

use ferrodnn_ir::{Space, View};

use crate::lower::{Lowering, sizes};
use crate::shape::{Shapes, Strides};
use crate::{Result, Sampler, TensorId, ensure};

mode! {
    /// Whether a backward pass is to follow.
    pub enum NormFwdPhase, default Inference {
        /// The builder creates no statistics.
        Inference = (INFERENCE = 1, HIPDNN_NORM_FWD_INFERENCE = 1),
        /// The builder creates the statistics that the backward pass needs.
        Training = (TRAINING = 2, HIPDNN_NORM_FWD_TRAINING = 2),
    }
    stored as {
        c_type: hipdnnNormFwdPhase_t,
        tag: HIPDNN_TYPE_NORM_FWD_PHASE = 22,
        unset: Some("NOT_SET"),
        json_upper_case: true,
    }
}

/// The dims of `x`, split into leading axes that count rows and trailing ones that are normalized together.
pub struct Rows {
    dims: Vec<i64>,
    leading: usize,
}

impl Rows {
    /// For layer normalization: the last `count` axes or, if that is not positive, those that `scale` covers.
    pub fn of_layernorm(x: &[i64], scale: &[i64], count: i64) -> Result<Self> {
        let covered =
            if scale.len() < x.len() { scale.len() } else { scale.iter().skip_while(|&&size| size == 1).count() };
        let count = if count > 0 { count as usize } else { covered.max(1) };
        ensure!(count <= x.len(), "it normalizes {count} axes, but x has dims {x:?}");
        Ok(Self { dims: x.to_vec(), leading: x.len() - count })
    }

    /// For RMS normalization: the trailing axes, the first aside, on which `scale` has the sizes of `x`.
    pub fn of_rmsnorm(x: &[i64], scale: &[i64]) -> Result<Self> {
        let count = x[1..].iter().rev().zip(scale.iter().rev()).take_while(|(x, scale)| x == scale).count();
        ensure!(
            count > 0,
            "scale has dims {scale:?}, but must match x's {x:?} on one or more trailing axes after the first"
        );
        Ok(Self { dims: x.to_vec(), leading: x.len() - count })
    }

    /// Checks that a connected tensor has the normalized dims, after any number of 1s.
    pub fn expect_parameter(&self, node: &Shapes, id: impl Into<Option<TensorId>>) -> Result<()> {
        let Some(id) = id.into() else { return Ok(()) };
        let ones =
            node.dims(id).len().clamp(self.dims.len() - self.leading, self.dims.len()) + self.leading - self.dims.len();
        node.expect(id, &[&vec![1; ones], &self.dims[self.leading..]].concat())
    }

    /// Checks that a connected tensor has a value for each row.
    pub fn expect_statistic(&self, node: &Shapes, id: Option<TensorId>) -> Result<()> {
        id.map_or(Ok(()), |id| node.expect(id, &self.statistic_dims(node.dims(id).len())))
    }

    /// Completes a connected output that has a value for each row.
    pub fn output_statistic(&self, node: &mut Shapes, id: Option<TensorId>, x: TensorId) -> Result<()> {
        id.map_or(Ok(()), |id| node.output(id, &self.statistic_dims(node.dims(id).len()), Strides::Like(x)))
    }

    /// The leading dims, followed by 1s unless a statistic of this rank leaves those out.
    fn statistic_dims(&self, rank: usize) -> Vec<i64> {
        let rank = if rank == self.leading && rank > 0 { rank } else { self.dims.len() };
        self.dims[..self.leading].iter().copied().chain(std::iter::repeat(1)).take(rank).collect()
    }

    /// The dims of a statistic with the rank of `x`.
    pub fn counts(&self) -> Vec<usize> {
        sizes(&self.statistic_dims(self.dims.len()))
    }

    /// A statistic with the rank of `x`.
    pub fn statistic(&self, node: &Lowering, id: TensorId) -> View {
        let view = node.view(id);
        view.with_axes(view.axes().chain(std::iter::repeat((1, 0))).take(self.dims.len()))
    }

    /// A space whose reductions run along each row.
    pub fn along(&self) -> Space {
        Space::reducing(&sizes(&self.dims), self.leading..self.dims.len())
    }

    /// A space whose reductions run across the rows.
    pub fn across(&self) -> Space {
        Space::reducing(&sizes(&self.dims), 0..self.leading)
    }

    /// The dims of a parameter and of a statistic, for a random split of these.
    pub fn sample(draw: &mut Sampler, dims: &[i64]) -> (Vec<i64>, Vec<i64>) {
        let mut leading =
            if draw.chance(0.6) { dims.len() - 1 } else { draw.between(1..=dims.len() as i64 - 1) as usize };
        // A backward pass over very few values is mostly cancellation.
        while leading > 1 && dims[leading..].iter().product::<i64>() < 4 {
            leading -= 1;
        }
        let rows = Self { dims: dims.to_vec(), leading };
        ([&vec![1; leading], &dims[leading..]].concat(), rows.statistic_dims(dims.len()))
    }
}
