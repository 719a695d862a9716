//! Operators that read shapes, or only rearrange elements.

use ferrodnn_graph::ops::{ElementwiseMode, PadMode};
use ferrodnn_graph::{Result, axes_among, ensure};

use super::Rule::{Like, Many, One};
use super::Rules;
use crate::builder::{Operand, Value, broadcast};
use crate::node::{Node, missing, unrolled};
use crate::sizes::{Dim, fixed, volume};

pub const RULES: Rules = &[
    ("Identity", "", One(|n| n.any(0).ok_or_else(|| missing("input")))),
    ("Shape", "end start", One(shape)),
    ("Size", "", One(|n| Ok(n.input(0)?.volume().value(n.builder)))),
    ("Reshape", "allowzero", Like(reshape)),
    ("Flatten", "axis", Like(flatten)),
    ("Squeeze", "axes", Like(squeeze)),
    ("Unsqueeze", "axes", Like(unsqueeze)),
    ("Transpose", "perm", Like(transpose)),
    ("Expand", "", Like(|n, x| Ok(x.expand(&broadcast(&x.shape, &n.input(1)?.integers()?)?)))),
    ("Tile", "", Like(tile)),
    ("Concat", "axis", Like(|n, x| Ok(n.builder.concat(&n.all_alike()?, x.axis(n.required_int("axis")?)?)))),
    ("Split", "axis num_outputs split", Many(split)),
    ("Slice", "axes ends starts", Like(slice)),
    ("Pad", "mode pads value", Like(pad)),
    ("CenterCropPad", "axes", Like(center_crop_pad)),
    ("DepthToSpace", "blocksize mode", Like(depth_to_space)),
    ("SpaceToDepth", "blocksize mode", Like(space_to_depth)),
];

fn shape<'b>(n: &Node<'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let rank = x.rank() as i64;
    let bound = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    Ok(n.builder.list(x.shape.get(bound(n.int("start", 0)?)..bound(n.int("end", rank)?)).unwrap_or(&[])))
}

fn reshape<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (mut shape, allows_zero) = (n.input(1)?.integers()?, n.flag("allowzero", false)?);
    for (size, &own) in shape.iter_mut().zip(&x.shape).filter(|(size, _)| !allows_zero && **size == 0) {
        *size = own;
    }
    if let Some(open) = shape.iter().position(|&size| size == -1) {
        // Cancelling first keeps a size such as `tokens + 1` out of a quotient.
        let (mut from, mut divisor) = (x.shape.clone(), Dim::Fixed(1));
        for &size in shape[..open].iter().chain(&shape[open + 1..]) {
            match from.iter().position(|own| own.is_always(size)) {
                Some(same) => _ = from.remove(same),
                None => divisor = divisor * size,
            }
        }
        shape[open] = volume(&from) / divisor;
    }
    Ok(x.reshape(&shape))
}

fn flatten<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let axis = n.int("axis", 1)?;
    let (rows, columns) = x.shape.split_at(if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? });
    Ok(x.reshape(&[volume(rows), volume(columns)]))
}

fn squeeze<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let axes = n.axes(1, x.rank())?.filter(|axes| !axes.is_empty());
    let stays = |&axis: &usize| axes.as_ref().map_or_else(|| x.shape[axis] != 1, |axes| !axes.contains(&axis));
    Ok(x.reshape(&Vec::from_iter((0..x.rank()).filter(stays).map(|axis| x.shape[axis]))))
}

fn unsqueeze<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let axes = fixed(&n.list("axes", 1)?.ok_or_else(|| missing("list of axes"))?);
    let (mut axes, mut shape) = (axes_among(&axes, x.rank() + axes.len())?, x.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::Fixed(1)));
    Ok(x.reshape(&shape))
}

fn transpose<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let order = n.ints("perm")?.map_or(Ok((0..x.rank()).rev().collect()), |order| axes_among(order, x.rank()))?;
    ensure!(order.len() == x.rank(), "its perm {order:?} does not suit the shape {:?}", x.shape);
    Ok(x.permute(&order))
}

fn tile<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let repeats = n.input(1)?.integers()?;
    ensure!(repeats.len() == x.rank(), "its repeats {repeats:?} do not suit the shape {:?}", x.shape);
    Ok(repeats.into_iter().enumerate().filter(|(_, times)| !times.is_always(1)).fold(x, |x, (axis, times)| {
        let spread = x.unsqueeze(axis);
        spread.expand(&spread.shape_with(axis, times)).merge(axis..axis + 2)
    }))
}

fn split<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    let (axis, count) = (n.axis(x, 0)?, unrolled(n.int("num_outputs", n.output_count() as i64)?.into())?);
    let sizes = n.list("split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let (whole, most) = (x.shape[axis], x.shape[axis].div_ceil(count));
        (0..count).map(|part| (whole - most * part).min(most).max(0)).collect()
    });
    parts(x, axis, &sizes)
}

/// Consecutive parts of these sizes, which must cover the axis.
pub fn parts<'b>(x: Value<'b>, axis: usize, sizes: &[Dim<'b>]) -> Result<Vec<Value<'b>>> {
    let mut end = Dim::Fixed(0);
    let parts = Vec::from_iter(sizes.iter().map(|&size| {
        end = end + size;
        x.narrow(axis, end - size, size)
    }));
    ensure!(end == x.shape[axis], "parts of {sizes:?} do not add up to {:?}", x.shape[axis]);
    Ok(parts)
}

fn slice<'b>(n: &Node<'b>, mut x: Value<'b>) -> Result<Value<'b>> {
    let (starts, ends) = n.list("starts", 1)?.zip(n.list("ends", 2)?).ok_or_else(|| missing("start or end"))?;
    let axes = n.axes(3, x.rank())?.unwrap_or_else(|| (0..starts.len().min(x.rank())).collect());
    let steps = n.list("steps", 4)?.unwrap_or_else(|| vec![Dim::Fixed(1); axes.len()]);
    ensure!([starts.len(), ends.len(), steps.len()] == [axes.len(); 3], "its lists differ in length");
    for (entry, &axis) in axes.iter().enumerate() {
        let (size, step) = (x.shape[axis], steps[entry].get());
        ensure!(step != 0, "a step is 0");
        let [start, end] = [starts[entry], ends[entry]].map(|bound| if bound < 0 { bound + size } else { bound });
        // No axis is longer, so a larger step gives the same.
        let stride = step.saturating_abs().min(ferrodnn_graph::limits::ELEMENTS);
        x = if step > 0 {
            let start = start.max(0).min(size);
            x.slice(axis, start, (end.max(0).min(size) - start).max(0).div_ceil(stride), stride)
        } else {
            let start = start.max(0).min(size - 1);
            let count = (start - end.max(-1).min(size - 1)).max(0).div_ceil(stride);
            x.slice(axis, start - (count - 1) * stride, count, stride).flip(axis)
        };
    }
    Ok(x)
}

fn pad<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    use PadMode::*;
    let mode =
        n.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Replicate), ("wrap", Circular)])?;
    let value = n.filled(2)?.or(n.optional_float("value")?.map(|value| n.builder.full(x.ty, &[], value)));
    let pads = n.list("pads", 1)?.ok_or_else(|| missing("list of pads"))?;
    let axes = n.axes(3, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    let margins = axes.iter().enumerate().map(|(entry, &axis)| (axis, [pads[entry], pads[axes.len() + entry]]));
    padded(x, margins, mode, value.filter(|_| mode == Constant).map(Value::single).transpose()?)
}

/// A negative margin crops.
fn padded<'b>(
    mut x: Value<'b>,
    margins: impl Iterator<Item = (usize, [Dim<'b>; 2])>,
    mode: PadMode,
    value: Option<Value<'b>>,
) -> Result<Value<'b>> {
    let [mut before, mut after] = [(); 2].map(|()| vec![Dim::Fixed(0); x.rank()]);
    for (axis, margins) in margins {
        let (whole, [first, last]) = (x.shape[axis], margins.map(|margin| margin.min(0)));
        if mode == PadMode::Constant && whole + first + last < 0 {
            x = x.narrow(axis, 0, 0);
            after[axis] = margins[0] + whole + margins[1];
            continue;
        }
        x = x.narrow(axis, first * -1, whole + first + last);
        [before[axis], after[axis]] = margins.map(|margin| margin.max(0));
        let size = x.shape[axis];
        let period = if mode == PadMode::Reflect { size * 2 - 2 } else { size };
        // Graphs take no margin that goes around more than once.
        if matches!(mode, PadMode::Reflect | PadMode::Circular) && before[axis].max(after[axis]) >= size {
            let places = x.builder.positions(before[axis] + size + after[axis], 0, 1) - before[axis];
            let place = places.combine(ElementwiseMode::Remainder, period.max(1));
            let place = place.less(size).select(place, -place + period);
            x = x.gather(axis, place)?;
            [before[axis], after[axis]] = dims![0, 0];
        }
    }
    Ok(x.pad(&before, &after, mode, value))
}

fn center_crop_pad<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let (sizes, axes) = (n.input(1)?.integers()?, n.axes(2, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect()));
    ensure!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let margins = axes.into_iter().zip(sizes).map(|(axis, size)| {
        let growth = size - x.shape[axis];
        let before = if growth < 0 { (growth * -1) / 2 * -1 } else { growth / 2 };
        (axis, [before, growth - before])
    });
    padded(x, margins, PadMode::Constant, None)
}

/// The size of a block, and whether the channel is outermost in the depth.
fn blocks(n: &Node) -> Result<(i64, bool)> {
    Ok((n.positive("blocksize")?, n.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let ([batch, depth, height, width], (block, is_channel_first)) = (x.dims()?, blocks(n)?);
    let channels = depth / (block * block);
    let spread = match is_channel_first {
        true => x.unflatten(1, &dims![channels, block, block]).permute(&[0, 1, 4, 2, 5, 3]),
        false => x.unflatten(1, &dims![block, block, channels]).permute(&[0, 3, 4, 1, 5, 2]),
    };
    Ok(spread.reshape(&[batch, channels, height * block, width * block]))
}

fn space_to_depth<'b>(n: &Node<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let ([batch, channels, height, width], (block, is_channel_first)) = (x.dims()?, blocks(n)?);
    let spread = x.reshape(&dims![batch, channels, height / block, block, width / block, block]);
    Ok(spread.permute(if is_channel_first { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] }).merge(1..4))
}
