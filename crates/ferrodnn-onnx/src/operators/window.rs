//! The geometry that convolutions and pooling share.

use ferrodnn_graph::limits::GEOMETRY;
use ferrodnn_graph::ops::{Convolution, PadMode};
use ferrodnn_graph::{Result, ensure};

use crate::builder::Value;
use crate::node::Node;
use crate::sizes::{Dim, hints};

/// Each list has an entry for each spatial axis.
#[derive(Clone)]
pub struct Window<'b> {
    pub size: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub before: Vec<Dim<'b>>,
    pub after: Vec<Dim<'b>>,
    /// For `auto_pad` that keeps sizes, whether an odd element of padding goes at the end.
    pub same: Option<bool>,
}

/// An attribute with `count` entries of at least `least`, which is also their default.
pub fn per_axis(n: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let list = n.ints(name)?.filter(|list| !list.is_empty()).map_or_else(|| vec![least; count], Vec::from);
    let fits = list.len() == count && list.iter().all(|entry| (least..=GEOMETRY).contains(entry));
    ensure!(fits, "its {name} are {list:?}, but must be {count} numbers from {least} to {GEOMETRY}");
    Ok(list)
}

/// The sizes of an image after its batch and channels.
pub fn spatial<'b>(x: Value<'b>) -> Result<Vec<Dim<'b>>> {
    ensure!(x.rank() > 2, "a tensor has shape {:?}, but needs a spatial axis", x.shape);
    Ok(x.shape[2..].to_vec())
}

impl<'b> Window<'b> {
    /// With the padding as it is stated.
    pub fn stated(n: &Node<'b>, size: Vec<i64>) -> Result<Self> {
        let axes = size.len();
        ensure!(size.iter().all(|size| (1..=GEOMETRY).contains(size)), "its window is {size:?}");
        let same =
            [("NOTSET", None), ("VALID", None), ("", None), ("SAME_UPPER", Some(true)), ("SAME_LOWER", Some(false))];
        let mut before = Vec::from_iter(per_axis(n, "pads", 2 * axes, 0)?.into_iter().map(Dim::Fixed));
        let (strides, dilations) = (per_axis(n, "strides", axes, 1)?, per_axis(n, "dilations", axes, 1)?);
        Ok(Self { size, strides, dilations, after: before.split_off(axes), before, same: n.choice("auto_pad", &same)? })
    }

    /// With the padding that it has over an image.
    pub fn over(n: &Node<'b>, x: Value<'b>, size: Vec<i64>) -> Result<Self> {
        let (mut window, image) = (Self::stated(n, size)?, spatial(x)?);
        ensure!(
            window.size.len() == image.len(),
            "a window of {:?} does not suit the shape {:?}",
            window.size,
            x.shape
        );
        for (axis, size) in image.into_iter().enumerate() {
            if let Some(is_upper) = window.same {
                let stride = window.strides[axis];
                window.share(axis, ((size.div_ceil(stride) - 1) * stride + window.reach(axis) - size).max(0), is_upper);
            }
        }
        Ok(window)
    }

    /// Splits padding between the two ends of an axis.
    pub fn share(&mut self, axis: usize, total: Dim<'b>, is_upper: bool) {
        self.before[axis] = if is_upper { total / 2 } else { total - total / 2 };
        self.after[axis] = total - self.before[axis];
    }

    /// The elements from its first tap to its last.
    pub fn reach(&self, axis: usize) -> i64 {
        (self.size[axis] - 1) * self.dilations[axis] + 1
    }

    /// How far it can move along an axis of this size.
    pub fn travel(&self, axis: usize, size: Dim<'b>) -> Dim<'b> {
        self.before[axis] + size + self.after[axis] - self.reach(axis)
    }

    /// The shape of the result over `x`, with these channels.
    pub fn result(&self, x: Value<'b>, channels: Dim<'b>) -> Vec<Dim<'b>> {
        let places =
            x.shape[2..].iter().enumerate().map(|(axis, &size)| self.travel(axis, size) / self.strides[axis] + 1);
        [x.shape[0], channels].into_iter().chain(places).collect()
    }

    /// Adds its padding to the image, and is left without any.
    pub fn pad(&mut self, x: Value<'b>, value: Value<'b>) -> Value<'b> {
        let [before, after] = [&self.before, &self.after].map(|margins| [&dims![0, 0], &margins[..]].concat());
        self.before.iter_mut().chain(&mut self.after).for_each(|margin| *margin = Dim::Fixed(0));
        x.pad(&before, &after, PadMode::Constant, Some(value))
    }

    pub fn convolution(&self) -> Convolution {
        let steps = Convolution::default().stride(self.strides.clone()).dilation(self.dilations.clone());
        steps.pre_padding(hints(&self.before)).post_padding(hints(&self.after))
    }

    /// Those of an operation's attributes that may follow from sizes.
    pub fn padding(&self) -> Vec<(&'static str, Vec<Dim<'b>>)> {
        vec![("pre_padding", self.before.clone()), ("post_padding", self.after.clone())]
    }
}
