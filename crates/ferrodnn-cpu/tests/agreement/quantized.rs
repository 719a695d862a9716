use ferrodnn_ir::{DataType, Kind, Space, View};

use crate::case::Case;
use crate::check::check;

fn codes(case: &mut Case, data_type: DataType, dims: &[usize], (least, greatest): (i64, i64)) -> View {
    case.input_of(data_type, dims, |random| random.i64(least..=greatest) as f64)
}

/// `[batch, K, N]`, from codes whose groups along K have their parameters in blocks, or on an axis of their own.
fn weights(case: &mut Case, [batch, k, n]: [usize; 3], group: usize) -> View {
    let (data_type, range) = case.pick(&[
        (DataType::Int4, (-8, 7)),
        (DataType::Int8, (-8, 7)),
        (DataType::Int8, (-128, 127)),
        (DataType::Uint8, (0, 15)),
        (DataType::Uint8, (0, 255)),
    ]);
    let (weights, step) = (case.temporary(&[batch, n, k]), 1.0 / (range.1 - range.0) as f64);
    let (dims, counts, block) = match k.is_multiple_of(group) && case.one_in(2) {
        true => (vec![batch, n, k / group, group], vec![batch, n, k / group, 1], vec![1; 4]),
        false => {
            let rows = case.pick(&[1, 1, 5]);
            (vec![batch, n, k], vec![batch, n.div_ceil(rows), k.div_ceil(group)], vec![1, rows, group])
        }
    };
    let space = Space::new(&dims);
    let mut value = space.load(&codes(case, data_type, &dims, range)).cast(Kind::Float);
    if case.one_in(2) {
        let range = case.pick(&[range, (0, 0)]);
        value = value - space.load_blocks(&codes(case, data_type, &counts, range), &block).cast(Kind::Float);
    }
    let scale_type = case.pick(&[case.data_type, DataType::BFloat16, DataType::Half]);
    value = value * space.load_blocks(&case.input_of(scale_type, &counts, |random| step * random.f64()), &block);
    if case.one_in(3) {
        value = value + space.load_blocks(&case.input(&counts), &block);
    }
    space.store(&weights.reshaped(&dims).unwrap(), value);
    case.program.push_loop(space);
    weights.permuted(&[0, 2, 1])
}

#[test]
fn quantized_weights() {
    check(200, &["decoded in registers", "a GEMM of quantized weights"], |case| {
        case.constants_one_in = case.pick(&[1, 1, 1, 4]);
        let (m, n, group) = (case.size(1..=80), case.size(1..=200), case.pick(&[32, 16, 128, 10, 9, 3, 2000]));
        let k = case.size(8..=1200).next_multiple_of(case.pick(&[group, group, 2, 1]).min(128));
        let batch = case.pick(&[1, 1, 2]);
        let (own, is_turned, is_gated) = (case.pick(&[1, batch]), case.one_in(4), case.one_in(4));
        let (x, w) = (case.input(&[batch, m, k]), weights(case, [own, k, n], group));
        if is_gated {
            let (other, output) = (weights(case, [own, k, n], group), case.output(&[batch, m, n]));
            let (space, sums) = (Space::new(&output.dims), [(); 2].map(|()| case.temporary(&output.dims)));
            case.program.push_matmul(&x, &w, &sums[0]);
            case.program.push_matmul(&x, &other, &sums[1]);
            space.store(&output, space.load(&sums[0]).max(0.0) + space.load(&sums[1]));
            case.program.push_loop(space);
        } else if is_turned {
            let [x, w] = [x, w].map(|view| view.permuted(&[0, 2, 1]));
            case.with_epilogue(&[batch, n, m], 1, |program, sums| program.push_matmul(&w, &x, sums));
        } else {
            case.with_epilogue(&[batch, m, n], 2, |program, sums| program.push_matmul(&x, &w, sums));
        }
    });
}

/// An infinity keeps its sign, though a weight's code and its offset are multiplied apart.
#[test]
fn infinite_inputs() {
    check(60, &["decoded in registers"], |case| {
        case.constants_one_in = 1;
        let (m, n, k) = (case.size(1..=8), case.size(1..=100), 32 * case.size(1..=20));
        let x = case.input_of(case.data_type, &[1, m, k], |random| match random.usize(..2 * k) {
            0 => f64::INFINITY,
            1 => f64::NEG_INFINITY,
            _ => 2.0 * random.f64() - 1.0,
        });
        let (w, output) = (weights(case, [1, k, n], 32), case.output(&[1, m, n]));
        case.program.push_matmul(&x, &w, &output);
    });
}
