use ferrodnn_ir::{Convolution, DataType, Direction, Form, Slide};

use crate::case::Case;
use crate::check::check;

/// A convolution in any direction. Each axis has its inputs, its taps, its slide and its padding at the end.
pub fn convolve(case: &mut Case, [n, groups, channels, features]: [usize; 4], axes: &[(usize, usize, Slide, usize)]) {
    let (mut x, mut w, mut y) =
        (vec![n, groups * channels], vec![groups * features, channels], vec![n, groups * features]);
    for &(inputs, taps, slide, after) in axes {
        let reach = (taps - 1) * slide.dilation + 1;
        let inputs = inputs.max(reach.saturating_sub(slide.padding + after));
        x.push(inputs);
        w.push(taps);
        y.push((inputs + slide.padding + after - reach) / slide.stride + 1);
    }
    let (direction, a, b, result) =
        case.pick(&[(Direction::Fprop, &x, &w, &y), (Direction::Dgrad, &y, &w, &x), (Direction::Wgrad, &x, &y, &w)]);
    let form = Form::Convolution(Convolution {
        direction,
        slides: axes.iter().map(|axis| axis.2).collect(),
        groups,
        flipped: case.one_in(3),
    });
    let (a, b) = (case.input(a), case.input(b));
    case.with_epilogue(result, 1, |program, sums| program.push_contraction(form, &a, &b, sums));
}

pub fn any_axes(case: &mut Case, pixels: usize) -> Vec<(usize, usize, Slide, usize)> {
    let (rank, is_pointwise) = (case.pick(&[1, 2, 2, 3]), case.one_in(5));
    let axis = |_| {
        let taps = if is_pointwise { 1 } else { case.size(1..=[9, 7, 3][rank - 1]) };
        let mut padding = || if is_pointwise { 0 } else { case.among(0..=taps) };
        let (padding, after) = (padding(), padding());
        let slide =
            Slide { stride: case.pick(&[1, 1, 1, 2, 2, 3, 4]), dilation: case.pick(&[1, 1, 1, 2, 3, 6]), padding };
        (case.among(1..=(pixels as f64).powf(1.0 / rank as f64) as usize), taps, slide, after)
    };
    (0..rank).map(axis).collect()
}

#[test]
fn wide_groups() {
    check(200, &["direct convolution", "a GEMM", "split in", "phases"], |case| {
        let sizes = [case.size(1..=3), case.pick(&[1, 1, 2, 3]), case.size(1..=80), case.size(1..=100)];
        let axes = any_axes(case, 200);
        convolve(case, sizes, &axes);
    });
}

#[test]
fn narrow_groups() {
    check(150, &["groups to a vector", "depthwise pass in", "in each of"], |case| {
        let (channels, features) = if case.one_in(2) { (1, 1) } else { (case.size(1..=8), case.size(1..=8)) };
        let sizes = [case.size(1..=3), case.size(2..=200 / channels.max(features)), channels, features];
        let axes = any_axes(case, 900);
        convolve(case, sizes, &axes);
    });
}

#[test]
fn sliding_windows() {
    check(60, &["sliding window"], |case| {
        (case.data_type, case.innermost) = (case.pick(&[DataType::Float, DataType::Float, DataType::Double]), Some(1));
        let (sizes, mut axes) = ([case.size(1..=2), case.size(2..=600), 1, 1], any_axes(case, 12));
        let (taps, stride) = (case.pick(&[3, 5, 7]), case.pick(&[1, 1, 2]));
        let slide = Slide { stride, dilation: 1, padding: case.among(0..=taps) };
        *axes.last_mut().unwrap() = (case.size(1..=40), taps, slide, case.among(0..=taps));
        convolve(case, sizes, &axes);
    });
}

#[test]
fn three_by_three() {
    check(90, &["transformed ahead", "transformed once", "transformed as needed", "tiles, each sum split"], |case| {
        let sizes = [case.size(1..=4), case.pick(&[1, 1, 1, 2]), case.size(12..=80), case.size(12..=80)];
        let mut axes = if case.one_in(5) { any_axes(case, 3) } else { Vec::new() };
        axes.truncate(1);
        axes.iter_mut().for_each(|axis| axis.1 = axis.1.min(3));
        for _ in 0..2 {
            let slide = Slide { stride: 1, dilation: 1, padding: case.among(0..=2) };
            axes.push((case.size(5..=if axes.len() < 2 { 30 } else { 12 }), 3, slide, case.among(0..=2)));
        }
        convolve(case, sizes, &axes);
    });
}

#[test]
fn dilated_about_as_widely_as_the_image() {
    check(30, &["phases, the first by a direct convolution"], |case| {
        case.data_type = case.pick(&[DataType::Float, DataType::Double, DataType::BFloat16]);
        let sizes = [case.size(1..=3), case.pick(&[1, 1, 1, 2]), case.size(24..=64), case.size(24..=64)];
        let axes = [(); 2].map(|()| {
            let dilation = case.among(4..=16);
            let slide = Slide { stride: case.pick(&[1, 1, 1, 2]), dilation, padding: dilation + case.among(0..=3) };
            (case.size(6..=20), case.among(2..=3), slide, dilation)
        });
        convolve(case, sizes, &axes);
    });
}

#[test]
fn dilated_three_by_three() {
    check(30, &["phases, the first by Winograd"], |case| {
        (case.data_type, case.innermost) = (DataType::Float, Some(1));
        let sizes = [case.size(1..=3), case.pick(&[1, 1, 1, 2]), case.size(12..=48), case.size(12..=48)];
        let axes = [(); 2].map(|()| {
            let slide = Slide { stride: 1, dilation: case.among(1..=4), padding: case.among(0..=6) };
            (case.size(8..=32), 3, slide, case.among(0..=6))
        });
        convolve(case, sizes, &axes);
    });
}
