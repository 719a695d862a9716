//! Sampling an image at places that are data.

use ferrodnn_graph::ops::{ElementwiseMode, ScatterMode};
use ferrodnn_graph::{Result, ensure, limits::SPATIAL_AXES};

use super::Rule::Like;
use super::Rules;
use super::window::{Window, spatial};
use crate::ElementType::Int64;
use crate::builder::{Operand, Value};
use crate::node::Node;
use crate::sizes::{Dim, fixed, volume};

pub const RULES: Rules = &[
    ("GridSample", "align_corners mode padding_mode", Like(grid_sample)),
    ("AffineGrid", "align_corners", Like(affine_grid)),
    ("Col2Im", "dilations pads strides", Like(col2im)),
];

#[derive(Clone, Copy, PartialEq)]
enum Interpolation {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Zeros,
    Edge,
    Mirror,
}

/// An input along one axis that an output is made from.
#[derive(Clone, Copy)]
struct Tap<'b> {
    index: Value<'b>,
    weight: Value<'b>,
    is_inside: Value<'b>,
}

struct Sampler {
    interpolation: Interpolation,
    border: Border,
    aligns_corners: bool,
}

impl Sampler {
    /// The taps for coordinates from −1 to 1, along an axis of this size.
    fn taps<'b>(&self, coordinate: Value<'b>, size: Dim<'b>) -> Vec<Tap<'b>> {
        let mut place = match self.aligns_corners {
            true => (coordinate + 1.0) / 2.0 * (size - 1),
            false => ((coordinate + 1.0) * size - 1.0) / 2.0,
        };
        // A cubic kernel has each tap brought inside by itself.
        if self.interpolation != Interpolation::Cubic {
            place = self.brought_inside(place, size);
        }
        let (base, one) = (place.floor(), 1.0.value(place.builder));
        let fraction = place - base;
        let near = |x: Value<'b>| (x * 1.25 - 2.25) * x * x + 1.0;
        let far = |x: Value<'b>| (((x - 5.0) * x + 8.0) * x - 4.0) * -0.75;
        let taps = match self.interpolation {
            Interpolation::Nearest => vec![(place.apply(ElementwiseMode::Round), one)],
            Interpolation::Linear => vec![(base, one - fraction), (base + 1.0, fraction)],
            Interpolation::Cubic => {
                let weights = [far(fraction + 1.0), near(fraction), near(one - fraction), far(-fraction + 2.0)];
                [-1.0, 0.0, 1.0, 2.0]
                    .map(|offset| self.brought_inside(base + offset, size))
                    .into_iter()
                    .zip(weights)
                    .collect()
            }
        };
        let tap = |(at, weight): (Value<'b>, _)| Tap {
            index: at.cast(Int64).clamp(0, size - 1),
            weight,
            is_inside: at.at_least(0.0) & at.less(size),
        };
        taps.into_iter().map(tap).collect()
    }

    fn brought_inside<'b>(&self, place: Value<'b>, size: Dim<'b>) -> Value<'b> {
        let (start, span) = if self.aligns_corners { (0.0, size - 1) } else { (-0.5, size) };
        match self.border {
            Border::Zeros => place,
            Border::Mirror if span > 0 => {
                let phase = (place - start).abs().combine(ElementwiseMode::Fmod, span * 2);
                (phase.min(-phase + span * 2) + start).clamp(0.0, size - 1)
            }
            Border::Edge | Border::Mirror => place.clamp(0.0, size - 1),
        }
    }
}

fn grid_sample<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    use {Border::*, Interpolation::*};
    let kernels =
        [("linear", Linear), ("bilinear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bicubic", Cubic)];
    let border = n.choice("padding_mode", &[("zeros", Zeros), ("border", Edge), ("reflection", Mirror)])?;
    let sampler =
        Sampler { interpolation: n.choice("mode", &kernels)?, border, aligns_corners: n.flag("align_corners", false)? };
    let (grid, image, last) = (n.input(1)?, spatial(x)?, x.rank() - 1);
    ensure!(
        image.len() <= SPATIAL_AXES,
        Unsupported,
        "there are {} spatial axes; the limit is {SPATIAL_AXES}",
        image.len()
    );
    ensure!(grid.rank() == x.rank(), "a grid of {:?} does not suit the shape {:?}", grid.shape, x.shape);

    // Every corner of the box around a place. The grid lists the last axis first.
    let mut corners = vec![Vec::new()];
    for (axis, &size) in image.iter().enumerate() {
        let taps = sampler.taps(grid.at(last, (image.len() - 1 - axis) as i64).unsqueeze(1), size);
        corners =
            corners.iter().flat_map(|corner| taps.iter().map(move |&tap| [&corner[..], &[tap]].concat())).collect();
    }
    let mut sum = 0.0.value(n.builder);
    for corner in corners {
        let element = x.take(&Vec::from_iter((2..).zip(corner.iter().map(|tap| tap.index))))?;
        sum = sum + corner.iter().fold(element, |term, tap| tap.is_inside.select(term * tap.weight, 0.0));
    }
    Ok(sum)
}

fn affine_grid<'b>(n: &Node<'b>, theta: Value<'b>) -> Result<Value<'b>> {
    let (shape, aligns_corners, [batch, axes, _]) =
        (n.input(1)?.integers()?, n.flag("align_corners", false)?, theta.dims()?);
    ensure!(axes + 2 == shape.len() as i64, "a theta of {:?} does not suit the size {shape:?}", theta.shape);
    let (axes, rank) = (shape.len() - 2, shape.len());
    let column = |column: usize| {
        theta.at(2, column as i64).reshape(&[&[batch], &dims![1].repeat(axes)[..], &[theta.shape[1]]].concat())
    };
    Ok(shape[2..].iter().enumerate().fold(column(axes), |sum, (axis, &size)| {
        let doubled = (n.builder.positions(size, 1 + axis, rank) * 2 + 1 - size).cast(theta.ty.widened());
        sum + doubled / (size - i64::from(aligns_corners)).max(1) * column(axes - 1 - axis)
    }))
}

fn col2im<'b>(n: &Node<'b>, columns: Value<'b>) -> Result<Value<'b>> {
    let (image, block, [batch, rows, _]) = (n.input(1)?.integers()?, n.input(2)?.integers()?, columns.dims()?);
    let (window, axes) = (Window::stated(n, fixed(&block))?, image.len());
    ensure!(axes == block.len() && axes <= SPATIAL_AXES, "blocks of {block:?} do not suit an image of {image:?}");
    // The place in the padded image of each tap of each block.
    let (mut places, mut padded) = (0.value(n.builder), Vec::new());
    for (axis, &size) in image.iter().enumerate() {
        let blocks = window.travel(axis, size) / window.strides[axis] + 1;
        let taps = n.builder.positions(block[axis], axis, 2 * axes) * window.dilations[axis];
        padded.push(window.before[axis] + size + window.after[axis]);
        places =
            places * padded[axis] + taps + n.builder.positions(blocks, axes + axis, 2 * axes) * window.strides[axis];
    }
    let channels = rows / volume(&block);
    let zeros = n.builder.full(columns.ty, &[batch, channels, volume(&padded)], 0.0);
    let terms = columns.reshape(&[batch, channels, places.volume()]);
    let sums = zeros.scatter(&[(2, places.along(2, 3))], terms, ScatterMode::Add)?.unflatten(2, &padded);
    Ok(image.iter().enumerate().fold(sums, |y, (axis, &size)| y.narrow(2 + axis, window.before[axis], size)))
}
