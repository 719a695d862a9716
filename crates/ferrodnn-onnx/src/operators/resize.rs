//! Resizing. Along each axis an output is a weighted sum of a few inputs, which tables give.

use ferrodnn_graph::ops::{self, ResizeMode};
use ferrodnn_graph::{Result, Scalar, ensure, limits::SPATIAL_AXES};

use super::Rule::Like;
use super::Rules;
use crate::ElementType::{Bool, Int64};
use crate::builder::Value;
use crate::limits::FOLDED_ELEMENTS;
use crate::node::{Node, missing};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    (
        "Resize",
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy mode nearest_mode",
        Like(resize),
    ),
    ("Upsample", "mode scales", Like(resize)),
];

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    /// With what rounds a place to an input.
    Nearest(Rounding),
    Linear,
    /// With Keys's coefficient.
    Cubic(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

/// Where an output lies among the inputs.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

struct Method {
    kernel: Kernel,
    placement: Placement,
    antialiases: bool,
    excludes_outside: bool,
    extrapolation: f64,
}

/// One axis that is resized.
struct Axis<'b> {
    axis: usize,
    inputs: Dim<'b>,
    outputs: Dim<'b>,
    /// Unless it is the ratio of the sizes.
    scale: Option<f64>,
    crop: [f64; 2],
}

fn resize<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (method, mut axes) = (Method::of(n)?, axes_of(n, x)?);
    axes.retain(|it| it.scale.is_some_and(|scale| scale != 1.0) || it.crop != [0.0, 1.0] || it.inputs != it.outputs);
    let y = match method.as_graphs_have_it(x, &axes) {
        Some((mode, align_corners)) => {
            let mut shape = x.shape.clone();
            axes.iter().for_each(|it| shape[it.axis] = it.outputs);
            n.builder.apply(ops::resize(x.id).mode(mode).align_corners(align_corners), x.ty, &shape)
        }
        None => axes.iter().try_fold(x, |x, axis| method.resample(x, axis))?,
    };
    Ok(if y.ty.is_float() && !x.ty.is_float() { super::quantization::saturated(y, x.ty) } else { y })
}

fn axes_of<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Vec<Axis<'b>>> {
    let axes = n.axes(4, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    let (region, scales, sizes) = match n.opset {
        ..11 => (None, n.filled(1)?, None),
        _ => (n.filled(1)?, n.filled(2)?, n.filled(3)?),
    };
    let stated = n.floats("scales")?.map(|scales| Vec::from_iter(scales.iter().map(|&scale| f64::from(scale))));
    let scales = scales.filter(|_| sizes.is_none()).map(Value::floats).transpose()?.or(stated);
    let region =
        region.filter(|_| n.text("coordinate_transformation_mode", "").is_ok_and(|it| it == "tf_crop_and_resize"));
    let region = region.map_or_else(|| Ok([0.0, 1.0].map(|end| vec![end; axes.len()]).concat()), Value::floats)?;
    let policy: Option<fn(f64, f64) -> f64> = n.choice(
        "keep_aspect_ratio_policy",
        &[("stretch", None), ("not_larger", Some(f64::min as _)), ("not_smaller", Some(f64::max as _))],
    )?;
    let scaled = |axis: usize, scale: f64, bias: f64| match scale.fract() {
        0.0 => (x.shape[axis] * scale as i64, Some(scale)),
        _ => (Dim::Fixed((x.shape[axis].get() as f64 * scale + bias) as i64), Some(scale)),
    };
    let outputs: Vec<_> = match (scales, sizes.map(Value::integers).transpose()?, policy) {
        (Some(scales), ..) if scales.len() == axes.len() => {
            axes.iter().zip(scales).map(|(&axis, by)| scaled(axis, by, 0.0)).collect()
        }
        (None, Some(sizes), Some(pick)) if sizes.len() == axes.len() => {
            let ratios = axes.iter().zip(sizes).map(|(&axis, size)| size.get() as f64 / x.shape[axis].get() as f64);
            let scale = ratios.reduce(pick).unwrap_or(1.0);
            axes.iter().map(|&axis| scaled(axis, scale, 0.5)).collect()
        }
        (None, Some(sizes), None) if sizes.len() == axes.len() => sizes.into_iter().map(|size| (size, None)).collect(),
        _ => return Err(missing("scale or size for an axis")),
    };
    ensure!(region.len() == 2 * axes.len(), "its roi has {} entries for {} axes", region.len(), axes.len());
    let axis = |(entry, (&axis, (outputs, scale))): (usize, (&usize, _))| Axis {
        axis,
        inputs: x.shape[axis],
        outputs,
        scale,
        crop: [region[entry], region[axes.len() + entry]],
    };
    Ok(axes.iter().zip(outputs).enumerate().map(axis).collect())
}

impl Method {
    fn of(n: &Node) -> Result<Self> {
        use {Placement::*, Rounding::*};
        let roundings =
            [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Down), ("ceil", Up)];
        let placements = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_crop_and_resize", Crop),
        ];
        let (rounding, placement) = match n.opset {
            ..11 => (Down, Asymmetric),
            _ => (n.choice("nearest_mode", &roundings)?, n.choice("coordinate_transformation_mode", &placements)?),
        };
        let cubic = Kernel::Cubic(n.float("cubic_coeff_a", -0.75)?);
        Ok(Self {
            kernel: n.choice(
                "mode",
                &[("nearest", Kernel::Nearest(rounding)), ("linear", Kernel::Linear), ("cubic", cubic)],
            )?,
            placement,
            antialiases: n.flag("antialias", false)?,
            excludes_outside: n.flag("exclude_outside", false)?,
            extrapolation: n.float("extrapolation_value", 0.0)?,
        })
    }

    /// The mode of `resize` that does the same, and whether it aligns corners. That one keeps sizes named, and layouts.
    fn as_graphs_have_it(&self, x: Value, axes: &[Axis]) -> Option<(ResizeMode, bool)> {
        let is_spatial = x.rank() <= 2 + SPATIAL_AXES && axes.iter().all(|it| it.axis >= 2);
        let follows_sizes = axes.iter().all(|it| it.scale.is_none_or(|scale| scale.fract() == 0.0) && it.outputs > 1);
        if axes.is_empty() || !is_spatial || !follows_sizes || self.antialiases || self.excludes_outside {
            return None;
        }
        let mode = match (self.kernel, self.placement) {
            // With any other ratio, rounding could pick the neighbour.
            (Kernel::Nearest(Rounding::Down), Placement::Asymmetric) => {
                return axes.iter().all(|it| it.outputs % it.inputs == 0).then_some((ResizeMode::NearestExact, false));
            }
            (Kernel::Linear, _) => ResizeMode::Linear,
            (Kernel::Cubic(-0.75), _) => ResizeMode::Cubic,
            _ => return None,
        };
        let suits =
            matches!(self.placement, Placement::HalfPixel | Placement::PytorchHalfPixel | Placement::AlignCorners);
        (suits && x.ty.is_float()).then_some((mode, self.placement == Placement::AlignCorners))
    }

    fn resample<'b>(&self, x: Value<'b>, along: &Axis<'b>) -> Result<Value<'b>> {
        let (b, axis, inputs, outputs) = (x.builder, along.axis, along.inputs.get(), along.outputs.get());
        let scale = along.scale.unwrap_or(outputs as f64 / inputs as f64);
        // Antialiasing widens the kernel as much as the image shrinks.
        let narrowing = if self.antialiases { scale.min(1.0) } else { 1.0 };
        let taps = match self.kernel {
            Kernel::Nearest(_) => 1.0,
            Kernel::Linear => 2.0 * (1.0 / narrowing).ceil(),
            Kernel::Cubic(_) => 2.0 * (2.0 / narrowing).ceil(),
        };
        let fits = inputs > 0 && scale > 0.0 && (1.0..=FOLDED_ELEMENTS as f64).contains(&(taps * outputs as f64));
        ensure!(fits, Unsupported, "resizing {inputs} elements to {outputs} takes no or too many weights");
        let places = Vec::from_iter((0..outputs).map(|output| self.place(output as f64, along, scale)));
        let rows = Vec::from_iter(places.iter().map(|&place| self.taps(place, taps as i64, narrowing, inputs)));

        let shape = [outputs, taps as i64];
        let indices = b.table(Int64, &shape, rows.iter().flatten().map(|&(input, _)| Scalar::Int(input)));
        let mut y = x.gather(axis, indices)?;
        if taps > 1.0 {
            let ty = if x.ty.is_float() { x.ty.widened() } else { crate::ElementType::Double };
            let weights = b.table(ty, &shape, rows.iter().flatten().map(|&(_, weight)| Scalar::Float(weight)));
            y = (y * weights.surrounded(0, x.rank() - 1 - axis)).sum(&[axis + 1]);
        }
        y = y.squeeze(axis + 1);
        if self.placement == Placement::Crop {
            let are_inside = places.iter().map(|place| Scalar::Int((0.0..=(inputs - 1) as f64).contains(place).into()));
            y = b
                .table(Bool, &[outputs], are_inside)
                .along(axis, x.rank())
                .select(y, b.full(y.ty, &[], self.extrapolation));
        }
        Ok(y)
    }

    fn place(&self, output: f64, along: &Axis, scale: f64) -> f64 {
        let (inputs, outputs, [start, end]) = (along.inputs.get() as f64, along.outputs.get() as f64, along.crop);
        let centred = (output + 0.5) / scale - 0.5;
        match self.placement {
            Placement::PytorchHalfPixel | Placement::AlignCorners if outputs == 1.0 => 0.0,
            Placement::Crop if outputs == 1.0 => (start + end) / 2.0 * (inputs - 1.0),
            Placement::HalfPixel | Placement::PytorchHalfPixel => centred,
            Placement::HalfPixelSymmetric => inputs / 2.0 * (1.0 - outputs / (scale * inputs)) + centred,
            Placement::AlignCorners => output * (inputs - 1.0) / (outputs - 1.0),
            Placement::Asymmetric => output / scale,
            Placement::Crop => start * (inputs - 1.0) + output * (end - start) * (inputs - 1.0) / (outputs - 1.0),
        }
    }

    /// The inputs around a place, each with its weight.
    fn taps(&self, place: f64, count: i64, narrowing: f64, inputs: i64) -> Vec<(i64, f64)> {
        let first = match self.kernel {
            Kernel::Nearest(Rounding::HalfDown) => (place - 0.5).ceil(),
            Kernel::Nearest(Rounding::HalfUp) => (place + 0.5).floor(),
            Kernel::Nearest(Rounding::Up) => place.ceil(),
            _ => place.floor() - ((count - 1) / 2) as f64,
        };
        let tap = |offset: i64| {
            let input = first + offset as f64;
            let weight = match (self.kernel, (input - place).abs() * narrowing) {
                (Kernel::Nearest(_), _) => 1.0,
                _ if self.excludes_outside && !(0.0..inputs as f64).contains(&input) => 0.0,
                (Kernel::Linear, distance) => (1.0 - distance).max(0.0),
                (Kernel::Cubic(a), x @ ..=1.0) => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                (Kernel::Cubic(a), x @ ..2.0) => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
                (Kernel::Cubic(_), _) => 0.0,
            };
            ((input as i64).clamp(0, inputs - 1), weight)
        };
        let total: f64 = (0..count).map(|offset| tap(offset).1).sum();
        (0..count).map(tap).map(|(input, weight)| (input, if total == 0.0 { 0.0 } else { weight / total })).collect()
    }
}
