//! Which inputs each output of a resize is made from, and with what weights.
//!
//! The formulas are PyTorch's. They run in doubles, on tables as long as one axis, and round wherever its `float` would.

use ferrodnn_ir::{DataType, Expr, Kind, Space};

use crate::lower::Lowering;
use crate::schema::Mode;
use crate::shape::Shapes;
use crate::validate::check_dims;
use crate::{Context, Domain, Result, Sampler, TensorId, ensure, limits};

mode! {
    /// How an output is made from the inputs around its place.
    pub enum ResizeMode, default Nearest {
        /// It is the input in which its first corner lies.
        Nearest = "nearest",
        /// It is the input in which its centre lies.
        NearestExact = "nearest_exact",
        /// From two inputs along each axis.
        Linear = "linear",
        /// From four along each axis, by Keys's kernel with `a = −0.75`.
        Cubic = "cubic",
    }
}

impl ResizeMode {
    /// The inputs along one axis that an output is made from.
    pub(crate) fn taps(self) -> usize {
        match self {
            Self::Nearest | Self::NearestExact => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }
}

/// The batch and the channels come before the spatial axes.
pub const FIRST_SPATIAL: usize = 2;

/// The attributes of a resize, or of its gradient.
pub struct Interpolation<'a> {
    pub mode: ResizeMode,
    pub align_corners: bool,
    pub scales: &'a [TensorId],
}

impl Interpolation<'_> {
    /// Checks everything, and gives the dims of the output.
    pub fn infer(&self, node: &Shapes, input: TensorId, output: TensorId) -> Result<Vec<i64>> {
        let (from, to) = (node.at_least(input, FIRST_SPATIAL + 1)?, node.given(output)?);
        let (axes, most) = (from.len() - FIRST_SPATIAL, limits::SPATIAL_AXES);
        ensure!(axes <= most, "there are {axes} spatial axes; the limit is {most}");
        let fits = to.len() == from.len() && to[..FIRST_SPATIAL] == from[..FIRST_SPATIAL];
        node.require(
            output,
            fits,
            format_args!("has dims {to:?}, but needs the rank, batch and channels of {from:?}"),
        )?;
        let largest = Vec::from_iter(from.iter().zip(&to).map(|(&from, &to)| from.max(to)));
        check_dims(&largest).at(|| "an image on the way")?;
        ensure!(!self.align_corners || self.mode.taps() > 1, "align_corners needs the mode Linear or Cubic");
        let scales = self.scales.len();
        ensure!(scales == 0 || scales == axes, "there are {scales} scales for {axes} spatial axes");
        self.scales.iter().try_for_each(|&scale| node.expect_scalar(scale))?;
        Ok(to)
    }

    pub fn domains(&self) -> Vec<(TensorId, Domain)> {
        super::positive(self.scales.iter().copied().map(Some))
    }

    /// The map along an axis that has these sizes before and after the resize, for tensors that are worked on in `real`.
    pub fn along<'s>(
        &self,
        node: &Lowering,
        space: &'s Space,
        axis: usize,
        sizes: [usize; 2],
        real: DataType,
    ) -> AxisMap<'s> {
        let [inputs, outputs] = sizes.map(|size| space.size(size).cast(Kind::Float));
        let step = match self.scales.get(axis - FIRST_SPATIAL) {
            _ if self.align_corners => outputs.gt(1.0).select((inputs - 1.0) / (outputs - 1.0), 0.0),
            Some(&scale) => {
                let scale = node.load(space, scale);
                let counts =
                    if self.mode == ResizeMode::Linear { scale.gt(0.0) & inputs.ne(outputs) } else { scale.gt(0.0) };
                counts.select(1.0 / scale, inputs / outputs)
            }
            None => inputs / outputs,
        };
        let (before, after) = match self.mode {
            ResizeMode::NearestExact => (0.5, 0.0),
            ResizeMode::Linear | ResizeMode::Cubic if !self.align_corners => (0.5, 0.5),
            _ => (0.0, 0.0),
        };
        AxisMap { mode: self.mode, step: step.rounded(real), before, after, last: inputs - 1.0, real }
    }

    /// Random attributes for an input of these dims, and the dims of the output.
    pub fn sample(draw: &mut Sampler, dims: &[i64]) -> (ResizeMode, bool, Vec<TensorId>, Vec<i64>) {
        let (mode, mut resized, mut scales) = (draw.pick(ResizeMode::ALL), dims.to_vec(), Vec::new());
        let (has_scales, mut room) = (draw.chance(0.5), 30_000.0 / dims.iter().product::<i64>() as f64);
        for size in &mut resized[FIRST_SPATIAL..] {
            let scale: f64 = draw.pick(&[2.0, 2.0, 0.5, 1.0, 1.7, 0.3, 3.0, 11.0]);
            let scale = if scale > room || scale * (*size as f64) < 1.0 { 1.0 } else { scale };
            (*size, room) = ((*size as f64 * scale) as i64, room / scale);
            scales.extend(has_scales.then(|| draw.scalar(scale)));
        }
        (mode, mode.taps() > 1 && draw.chance(0.3), scales, resized)
    }
}

/// Output `o` lies at `(o + before) · step − after` among the inputs. Coordinates are whole floats.
pub struct AxisMap<'s> {
    mode: ResizeMode,
    step: Expr<'s>,
    before: f64,
    after: f64,
    last: Expr<'s>,
    real: DataType,
}

impl<'s> AxisMap<'s> {
    /// The inputs that an output is made from, in rising order, and the weight of each unless there is only one.
    pub fn taps(&self, output: Expr<'s>) -> Vec<(Expr<'s>, Option<Expr<'s>>)> {
        const A: f64 = -0.75;
        let place = (((output + self.before) * self.step).rounded(self.real) - self.after).rounded(self.real);
        let place = if self.mode == ResizeMode::Cubic { place } else { place.max(0.0) };
        let base = place.floor().min(self.last);
        let fraction = (place - base).min(1.0);
        let tap = |distance: f64, weight| ((base + distance).max(0.0).min(self.last), Some(weight));
        let near = |x: Expr<'s>| (x * (A + 2.0) - (A + 3.0)) * x * x + 1.0;
        let far = |x: Expr<'s>| ((x * A - 5.0 * A) * x + 8.0 * A) * x - 4.0 * A;
        match self.mode {
            ResizeMode::Nearest | ResizeMode::NearestExact => vec![(base, None)],
            ResizeMode::Linear => vec![tap(0.0, 1.0 - fraction), tap(1.0, fraction)],
            ResizeMode::Cubic => vec![
                tap(-1.0, far(fraction + 1.0)),
                tap(0.0, near(fraction)),
                tap(1.0, near(1.0 - fraction)),
                tap(2.0, far(2.0 - fraction)),
            ],
        }
    }

    /// The first output that is made from an input, or the place that it would have.
    pub fn first_reader(&self, input: Expr<'s>) -> Expr<'s> {
        let exact = (input - (self.mode.taps() / 2) as f64 + self.after) / self.step - self.before;
        // With a step of 0 the quotient may be NaN.
        let first = exact.gt(0.0).select(exact.ceil(), 0.0);
        if self.mode.taps() > 1 {
            // Rounding can only move an output whose weight is next to nothing.
            return first;
        }
        let reaches = |output| self.taps(output)[0].0.ge(input);
        (first.gt(0.0) & reaches(first - 1.0)).select(first - 1.0, reaches(first).select(first, first + 1.0))
    }
}
