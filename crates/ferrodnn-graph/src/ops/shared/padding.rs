//! What padding and its gradient have in common.

use crate::schema::Mode;
use crate::{Result, Sampler, ensure, limits};

mode! {
    /// What lies beyond the edges of a tensor.
    pub enum PadMode, default Constant {
        /// One value.
        Constant = "constant",
        /// Its mirror image, without the edge itself. A margin is less than the size of its axis.
        Reflect = "reflect",
        /// Copies of the edge.
        Replicate = "replicate",
        /// Its other end. A margin is at most the size of its axis.
        Circular = "circular",
    }
}

/// The elements that are added before and after each axis.
pub struct Margins<'a> {
    pub before: &'a [i64],
    pub after: &'a [i64],
    pub mode: PadMode,
}

impl Margins<'_> {
    /// The dims with the margins added, or for a `sign` of −1 taken away.
    pub fn applied(&self, dims: &[i64], sign: i64) -> Result<Vec<i64>> {
        for (name, list) in [("before", self.before), ("after", self.after)] {
            let fits = list.len() == dims.len() && list.iter().all(|margin| (0..=limits::ELEMENTS).contains(margin));
            ensure!(fits, "{name} is {list:?}, but needs an entry from 0 to 2^48 for each axis of {dims:?}");
        }
        let changed = |(axis, &size): (usize, &i64)| {
            let (before, after) = (self.before[axis], self.after[axis]);
            let changed = size + sign * (before + after);
            let inner = size.min(changed);
            ensure!(inner > 0, "margins of {before} and {after} leave nothing of the {size} elements on axis {axis}");
            let most = self.mode.widest_margin(inner);
            ensure!(
                before.max(after) <= most,
                "axis {axis} has {inner} elements, so its margins can be at most {most}"
            );
            Ok(changed)
        };
        dims.iter().enumerate().map(changed).collect()
    }

    /// The axes that have a margin.
    pub fn axes(&self) -> Vec<usize> {
        (0..self.before.len()).filter(|&axis| self.before[axis] + self.after[axis] > 0).collect()
    }

    /// Random margins for a tensor of these dims.
    pub fn sample(draw: &mut Sampler, dims: &[i64]) -> (Vec<i64>, Vec<i64>, PadMode) {
        let mode = draw.pick(PadMode::ALL);
        let mut margins = |(axis, &size): (usize, &i64)| {
            let is_padded = axis + 3 >= dims.len() && draw.chance(0.6);
            let most = if is_padded { mode.widest_margin(size).min(3) } else { 0 };
            (draw.between(0..=most), draw.between(0..=most))
        };
        let (before, after) = dims.iter().enumerate().map(&mut margins).unzip();
        (before, after, mode)
    }
}

impl PadMode {
    fn widest_margin(self, size: i64) -> i64 {
        match self {
            Self::Reflect => size - 1,
            Self::Circular => size,
            Self::Constant | Self::Replicate => i64::MAX,
        }
    }
}
