use ferrodnn_ir::{Form, Routing, Space, View};

use crate::case::Case;
use crate::check::check;

/// Sizes that are often whole vectors, or even.
fn side(case: &mut Case, most: usize) -> usize {
    case.size(1..=most).next_multiple_of(case.pick(&[1, 1, 2, 16]))
}

/// An operand that is stored, or computed from one that is.
fn operand(case: &mut Case, dims: &[usize]) -> View {
    let stored = case.input(dims);
    if !case.one_in(5) {
        return stored;
    }
    let (space, computed) = (Space::new(dims), case.temporary(dims));
    space.store(&computed, space.load(&stored).max(0.0));
    case.program.push_loop(space);
    computed
}

#[test]
fn matrices() {
    check(250, &["a GEMM", "split in"], |case| {
        let [m, n, k] =
            case.pick(&[[200, 200, 200], [20, 600, 200], [600, 20, 200], [30, 30, 5000]]).map(|most| side(case, most));
        let batch = [case.pick(&[1, 1, 2]), case.pick(&[1, 1, 3])];
        let [a, b] = [[m, k], [k, n]].map(|matrix| {
            let own = batch.map(|size| case.pick(&[1, size]));
            operand(case, &[own, matrix].concat())
        });
        let dims = [a.dims[0].max(b.dims[0]), a.dims[1].max(b.dims[1]), m, n];
        case.with_epilogue(&dims, 3, |program, sums| program.push_matmul(&a, &b, sums));
    });
}

#[test]
fn few_rows() {
    check(120, &["a GEMM", "dot products"], |case| {
        let ([mut m, mut n], k) = ([case.size(1..=9), case.size(1..=300)], side(case, 2500));
        if case.one_in(3) {
            (m, n) = (n, m);
        }
        let batch = case.pick(&[1, 1, 3]);
        let [a, b] = [[m, k], [k, n]].map(|[rows, cols]| {
            let own = case.pick(&[1, batch]);
            operand(case, &[own, rows, cols])
        });
        let dims = [a.dims[0].max(b.dims[0]), m, n];
        case.with_epilogue(&dims, 2, |program, sums| program.push_matmul(&a, &b, sums));
    });
}

#[test]
fn gated_pairs() {
    check(60, &["a GEMM", "dot products"], |case| {
        let is_one_token = case.one_in(3);
        let [m, n, k] = match is_one_token {
            true => [1, case.size(30..=200), case.size(60..=1500)],
            false => [100, 200, 600].map(|most| side(case, most)),
        };
        let (x, output) = (case.input(&[m, k]), case.output(&[m, n]));
        let [gate, up] = [(); 2].map(|()| {
            let weights = if is_one_token { case.input(&[n, k]).permuted(&[1, 0]) } else { case.input(&[k, n]) };
            let sums = case.temporary(&[m, n]);
            case.program.push_matmul(&x, &weights, &sums);
            sums
        });
        let space = Space::new(&[m, n]);
        space.store(&output, space.load(&gate).sigmoid() * space.load(&up));
        case.program.push_loop(space);
    });
}

#[test]
fn routed_rows() {
    check(60, &["gathered rows"], |case| {
        let ([tokens, n, k], experts, top_k) =
            ([250, 150, 150].map(|most| side(case, most)), case.size(1..=5), case.size(1..=3));
        let (rows, segments) = (tokens * top_k, experts * case.size(1..=2));
        let routing = Routing {
            starts: case.integers(&[segments], -1..=rows as i64 + 1),
            source: case.one_in(2).then(|| case.integers(&[rows], -1..=tokens as i64)),
            destination: case
                .one_in(2)
                .then(|| (case.integers(&[rows], -1..=tokens as i64), case.integers(&[rows], -1..=top_k as i64))),
            top_k,
        };
        let (a, b, output) = (case.input(&[tokens, k]), case.input(&[experts, k, n]), case.output(&[rows, n]));
        case.program.push_contraction(Form::Routed(Box::new(routing)), &a, &b, &output);
    });
}

#[test]
fn segments() {
    check(60, &["a GEMM"], |case| {
        let ([tokens, n, k], experts) = ([600, 150, 100].map(|most| side(case, most)), case.size(1..=5));
        let starts = case.integers(&[experts], -1..=tokens as i64 + 1);
        let (a, b, output) = (case.input(&[tokens, k]), case.input(&[tokens, n]), case.output(&[experts, k, n]));
        case.program.push_contraction(Form::Segmented(starts), &a, &b, &output);
    });
}
