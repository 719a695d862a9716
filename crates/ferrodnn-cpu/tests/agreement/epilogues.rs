//! What fusion puts behind a GEMM or a convolution, besides a map of its whole result.

use ferrodnn_ir::{Convolution, Direction, Form, Reduction, Slide, Space, View};

use crate::case::Case;
use crate::check::check;

/// `x × w`, in a temporary. The weights often lie as a linear layer's do.
fn multiply(case: &mut Case, x: &View, n: usize) -> View {
    let k = x.dims[1];
    let weights = if case.one_in(2) { case.input(&[n, k]).permuted(&[1, 0]) } else { case.input(&[k, n]) };
    let sums = case.temporary(&[x.dims[0], n]);
    case.program.push_matmul(x, &weights, &sums);
    sums
}

/// Stores some reductions of `y`, and sometimes `y` less its mean.
fn take_statistics(case: &mut Case, y: &View, axes: &[usize]) {
    let kept =
        Vec::from_iter(y.dims.iter().enumerate().map(|(axis, &size)| if axes.contains(&axis) { 1 } else { size }));
    let space = Space::reducing(&y.dims, axes.iter().copied());
    let term = space.load(y) + 5.0;
    for _ in 0..case.among(1..=3) {
        let reduction = case.pick(&[Reduction::Sum, Reduction::Variance, Reduction::Max]);
        space.store(&case.output(&kept), term.reduce(reduction));
    }
    if case.one_in(2) {
        space.store(&case.output(&y.dims), term - term.mean());
    }
    case.program.push_loop(space);
}

#[test]
fn reductions_of_a_gemm() {
    check(150, &["reducing"], |case| {
        let [m, n, k] = case
            .pick(&[[1500, 200, 60], [200, 1500, 60], [4, 600, 200], [40, 40, 5000]])
            .map(|most| case.size(most / 4..=most));
        let x = case.input(&[m, k]);
        let y = multiply(case, &x, n);
        let axis = case.among(0..=1);
        take_statistics(case, &y, &[axis]);
    });
}

#[test]
fn statistics_of_a_convolution() {
    check(60, &["reducing"], |case| {
        let ([n, c, k, size], groups, taps) =
            ([4, 24, 60, 40].map(|most| case.size(most / 4..=most)), case.pick(&[1, 1, 2]), case.pick(&[1, 2]));
        let (x, mut w) = (case.input(&[n, groups * c, size, size]), case.input(&[groups * k, c, taps, taps]));
        if case.one_in(4) {
            // Groups that share a filter are folded into the rows, along with the axes that are reduced.
            w.strides[0] = 0;
        }
        let y = case.temporary(&[n, groups * k, size + 1 - taps, size + 1 - taps]);
        let slides = vec![Slide { stride: 1, dilation: 1, padding: 0 }; 2];
        let convolution = Convolution { direction: Direction::Fprop, slides, groups, flipped: false };
        case.program.push_contraction(Form::Convolution(convolution), &x, &w, &y);
        take_statistics(case, &y, &[0, 2, 3]);
    });
}

#[test]
fn siblings() {
    check(60, &["a GEMM"], |case| {
        let [m, n, k] = [100, 200, 300].map(|most| case.size(1..=most));
        let x = case.input(&[m, k]);
        for _ in 0..case.among(2..=5) {
            let (y, output) = (multiply(case, &x, n), case.output(&[m, n]));
            case.program.push_copy(&y, &output);
        }
    });
}

#[test]
fn slices_that_are_mixed() {
    check(100, &["a GEMM", "dot products"], |case| {
        let [batch, tokens, heads, half, k] = [3, 40, 4, 64, 200].map(|most| case.size(1..=most));
        let x = case.input(&[batch * tokens, k]);
        let y = multiply(case, &x, heads * 2 * half).reshaped(&[batch, tokens, heads, 2 * half]).unwrap();
        let (second, step) = case.pick(&[(half, 1), (1, 2)]);
        let [real, imaginary] = [0, second].map(|start| y.sliced(3, start, half, step));
        let (space, [cos, sin]) = (Space::new(&real.dims), [(); 2].map(|()| case.input(&[tokens, 1, half])));
        let [x, y, cos, sin] = [&real, &imaginary, &cos, &sin].map(|view| space.load(view));
        space.store(&case.output(&real.dims), x * cos - y * sin);
        space.store(&case.output(&real.dims), y * cos + x * sin);
        case.program.push_loop(space);
    });
}
