//! Scatters, sorts and scans that are long enough to take several launches.

use ferrodnn_graph::Domain;
use ferrodnn_ir::DataType::{Double, Float, Int64};
use ferrodnn_ir::{Binary, NegativeIndex, Primitive, Scan, Scatter, Sort, View};

use super::{Case, Draw};

fn wide_draw(seed: u64) -> Draw {
    let mut draw = Draw::new(seed);
    draw.data_type = draw.pick(&[Float, Float, Double, Int64]);
    draw
}

/// Whole numbers, so that sums are exact in any order and keys have ties.
fn whole_input(draw: &mut Draw, dims: &[usize], inner: usize, most: i64) -> View {
    let (strides, values) = (draw.strides(dims, inner), (0..4999).map(|_| draw.rng.i64(-most..=most)).collect());
    draw.filled(draw.data_type, dims, &strides, Domain::Exactly(values))
}

pub fn scatter(seed: u64) -> Case {
    let mut draw = wide_draw(seed);
    let (count, size, width) = (draw.pick(&[1, 64, 65, 512, 3000]), draw.pick(&[1, 3, 200]), draw.pick(&[1, 7, 32]));
    let combine = draw.pick(&[None, Some(Binary::Add), Some(Binary::Add), Some(Binary::Min), Some(Binary::Max)]);
    let negative = draw.pick(&[NegativeIndex::Fails, NegativeIndex::Wraps, NegativeIndex::Skips]);
    let least = if negative == NegativeIndex::Fails { 0 } else { -size };
    let indices = (0..count).map(|_| draw.rng.i64(least..size)).collect();
    let (index, dims) = (draw.integers(indices), [size as usize, width]);
    let [source, x] = [[count, width], dims].map(|dims| whole_input(&mut draw, &dims, 1, 100));
    let target = draw.output("y", &dims, 1);
    draw.program.push_copy(&x, &target);
    draw.program.push(Primitive::Scatter(Scatter { index, source, target, combine, negative }));
    draw.finish(format!("{count} updates of {dims:?} by {combine:?}"))
}

pub fn sort(seed: u64) -> Case {
    let mut draw = wide_draw(seed);
    let [rows, count] = draw.pick(&[[70, 8], [5, 64], [3, 65], [2, 513], [1, 4097], [1, 33_000]]);
    let (wanted, inner, most) =
        (draw.pick(&[1, 50, 100, count]).min(count), draw.pick(&[1, 1, 0]), draw.pick(&[3, 9999]));
    let keys = whole_input(&mut draw, &[rows, count], inner, most);
    let order = draw.program.output("order", Int64, &[rows, wanted], &[wanted, 1]);
    let descending = draw.chance(0.5);
    draw.program.push(Primitive::Sort(Sort { keys, order, descending }));
    draw.finish(format!("the first {wanted} of {rows} rows of {count} keys"))
}

pub fn scan(seed: u64) -> Case {
    let mut draw = wide_draw(seed);
    let (dims, inner) = (draw.pick(&[[300, 5], [9, 100], [40, 700], [3, 2049], [1, 70_000]]), draw.rng.usize(..2));
    let (input, output) = (whole_input(&mut draw, &dims, inner, 100), draw.output("sums", &dims, inner));
    draw.program.push(Primitive::Scan(Scan { input, output }));
    draw.finish(format!("a scan of {dims:?}"))
}
