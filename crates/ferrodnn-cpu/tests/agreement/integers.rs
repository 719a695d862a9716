use ferrodnn_cpu::Isa;
use ferrodnn_ir::{Convolution, DataType, Direction, Form, Kind, Program, Slide, Space, View};

use crate::case::Case;
use crate::check::check;

/// Some are at the ends of their range, where a sum of two products overflows 16 bits.
fn bytes(case: &mut Case, dims: &[usize]) -> View {
    let (data_type, is_extreme) = (case.pick(&[DataType::Int8, DataType::Int8, DataType::Uint8]), case.one_in(3));
    let (least, greatest) = data_type.integer_range().unwrap();
    case.input_of(data_type, dims, |random| match is_extreme {
        true => [least, greatest, greatest][random.usize(..3)] as f64,
        false => random.i64(least..=greatest) as f64,
    })
}

/// One end of their range throughout, which gives the largest sums there are.
fn extreme_bytes(case: &mut Case, dims: &[usize]) -> View {
    let (data_type, value) = case.pick(&[(DataType::Uint8, 255.0), (DataType::Int8, -128.0), (DataType::Int8, 127.0)]);
    case.input_of(data_type, dims, |_| value)
}

/// The sums as they are, or with a bias along `axis` and requantized. A power of two as the scale leaves no rounding open.
fn with_requantization(case: &mut Case, dims: &[usize], axis: usize, produce: impl FnOnce(&mut Program, &View)) {
    if case.one_in(2) {
        let output = case.output_of(DataType::Int32, dims);
        return produce(&mut case.program, &output);
    }
    let sums = case.program.temporary("sums", DataType::Int32, dims, &ferrodnn_ir::packed_strides(dims));
    produce(&mut case.program, &sums);
    let along = Vec::from_iter((0..dims.len()).map(|at| if at == axis { dims[at] } else { 1 }));
    let (bias, output, space) =
        (case.integers(&along, -999..=999), case.output_of(DataType::Int8, dims), Space::new(dims));
    space.store(&output, (space.load(&sums) + space.load(&bias)).cast(Kind::Float) * (1.0 / 4096.0));
    case.program.push_loop(space);
}

/// On emulated tiles and, if the processor has products of bytes, on vectors.
fn check_in_quads(title: &str, build: impl Fn(&mut Case)) {
    let [on_tiles, on_vectors] = [" on AMX", ","].map(|end| format!("{title} in quads of bytes{end}"));
    let has_vectors = Isa::available().any(|isa| isa > Isa::Neon);
    check(150, &[&on_tiles, if has_vectors { &on_vectors } else { &on_tiles }], build);
}

#[test]
fn matrices() {
    check_in_quads("a GEMM", |case| {
        let [m, n, k] = case.pick(&[[120, 150, 300], [20, 70, 12_000]]).map(|most| case.size(1..=most));
        let (k, batch) = (k.next_multiple_of(case.pick(&[4, 4, 16, 1])), case.pick(&[1, 1, 2]));
        let [a, b] = [[m, k], [k, n]].map(|[rows, cols]| {
            let own = case.pick(&[1, batch]);
            bytes(case, &[own, rows, cols])
        });
        let dims = [a.dims[0].max(b.dims[0]), m, n];
        with_requantization(case, &dims, 2, |program, sums| program.push_matmul(&a, &b, sums));
    });
}

/// With rows and columns enough for several blocks of the microkernel that takes bytes as signs and magnitudes.
#[test]
fn large_matrices() {
    check(40, &["in quads of bytes"], |case| {
        let [m, n, k] = [16..=420, 17..=300, 4..=200].map(|range| case.size(range));
        let (a, b) = (bytes(case, &[m, k]), bytes(case, &[k, n]));
        with_requantization(case, &[m, n], 1, |program, sums| program.push_matmul(&a, &b, sums));
    });
}

#[test]
fn convolutions() {
    check_in_quads("a direct convolution", |case| {
        let (images, groups) = (case.size(1..=2), case.pick(&[1, 1, 2]));
        let (channels, features) = (case.size(1..=70).next_multiple_of(case.pick(&[4, 4, 4, 1])), case.size(1..=80));
        let [(h, r, p, down), (w, s, q, across)] = [(); 2].map(|()| {
            let (taps, stride, outputs) = (case.pick(&[3, 1, 2]), case.pick(&[1, 1, 2]), case.size(1..=12));
            let padding = case.among(0..=(taps - 1) / 2);
            let slide = Slide { stride, dilation: 1, padding };
            ((outputs - 1) * stride + taps - 2 * padding, taps, outputs, slide)
        });
        let x = bytes(case, &[images, h, w, groups * channels]).permuted(&[0, 3, 1, 2]);
        let filter = bytes(case, &[groups * features, channels, r, s]);
        let form =
            Convolution { direction: Direction::Fprop, slides: vec![down, across], groups, flipped: case.one_in(4) };
        with_requantization(case, &[images, groups * features, p, q], 1, |program, sums| {
            program.push_contraction(Form::Convolution(form), &x, &filter, sums)
        });
    });
}

/// A 3×3 convolution of stride 1, with outputs of this height and width.
fn convolve_three_by_three(
    case: &mut Case,
    [images, groups, channels, features]: [usize; 4],
    [p, q]: [usize; 2],
    bytes: fn(&mut Case, &[usize]) -> View,
) {
    let [(h, down), (w, across)] = [p, q].map(|outputs| {
        let padding = case.among(0..=outputs.div_ceil(2).min(2));
        (outputs + 2 - 2 * padding, Slide { stride: 1, dilation: 1, padding })
    });
    case.innermost = Some(3);
    let x = bytes(case, &[images, h, w, groups * channels]).permuted(&[0, 3, 1, 2]);
    case.innermost = None;
    let filter = bytes(case, &[groups * features, channels, 3, 3]);
    let form = Convolution { direction: Direction::Fprop, slides: vec![down, across], groups, flipped: case.one_in(4) };
    with_requantization(case, &[images, groups * features, p, q], 1, |program, sums| {
        program.push_contraction(Form::Convolution(form), &x, &filter, sums)
    });
}

/// Those of these methods that the processor can have. Winograd's algorithm on bytes needs products of words.
fn winograd_methods<'a>(methods: &'a [&'a str]) -> &'a [&'a str] {
    if Isa::available().any(|isa| isa == Isa::Avx2) { methods } else { &[] }
}

#[test]
fn three_by_three() {
    let methods = ["F(2×2, 3×3)", "transformed ahead", "transformed once", "transformed as needed"];
    check(80, winograd_methods(&methods), |case| {
        let sizes = [case.size(1..=3), case.pick(&[1, 1, 1, 2]), 4 * case.size(1..=44), case.size(8..=90)];
        let outputs = [case.size(2..=14), case.size(2..=24)];
        convolve_three_by_three(case, sizes, outputs, bytes);
    });
}

/// Winograd's sums are four times the outputs. With each pair of types, some of these channels take them past an `i32`.
#[test]
fn the_largest_sums_of_three_by_three() {
    check(40, winograd_methods(&["F(2×2, 3×3)"]), |case| {
        let channels = case.pick(&[916, 920, 1824, 1828, 3640, 3644]);
        convolve_three_by_three(case, [1, 1, channels, 8], [6, 6], extreme_bytes);
    });
}
