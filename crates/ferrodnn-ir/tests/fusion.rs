//! Fusion makes the kernels that it should, and they compute what the unfused ones do.

use ferrodnn_ir::{
    CompileOptions, Control, Convolution, DataType, Device, Direction, Expr, Form, Interpreter, NegativeIndex, Op,
    Passes, Pooling, Primitive, Program, Reduction, Role, Scalar, Scatter, Slide, Space, View, Window, in_place_pairs,
    packed_strides,
};

#[derive(Default)]
struct Builder(Program);

impl Builder {
    fn input(&mut self, dims: &[usize]) -> View {
        self.0.input("", DataType::Float, dims, &packed_strides(dims))
    }

    fn temporary(&mut self, dims: &[usize]) -> View {
        self.0.temporary("", DataType::Float, dims, &packed_strides(dims))
    }

    fn keep(&mut self, view: &View) -> View {
        let output = self.0.output("", DataType::Float, &view.dims, &packed_strides(&view.dims));
        self.0.push_copy(view, &output);
        output
    }

    fn map(&mut self, a: &View, b: &View, formula: for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>) -> View {
        let (space, result) = (Space::new(&a.dims), self.temporary(&a.dims));
        space.store(&result, formula(space.load(a), space.load(b)));
        self.0.push_loop(space);
        result
    }

    fn reduce(&mut self, x: &View, axis: usize, reduction: Reduction) -> View {
        let mut dims = x.dims.clone();
        dims[axis] = 1;
        let (space, result) = (Space::reducing(&x.dims, [axis]), self.temporary(&dims));
        space.store(&result, space.load(x).reduce(reduction));
        self.0.push_loop(space);
        result
    }

    fn matmul(&mut self, a: &View, b: &View) -> View {
        let c = self.temporary(&[a.dims[0], b.dims[1]]);
        self.0.push_matmul(a, b, &c);
        c
    }

    /// With a filter of one tap, in NCHW.
    fn convolve(&mut self, x: &View, features: usize) -> View {
        let (w, y) = (self.input(&[features, x.dims[1], 1]), self.temporary(&[x.dims[0], features, x.dims[2]]));
        let slides = vec![Slide { stride: 1, dilation: 1, padding: 0 }];
        let convolution = Convolution { direction: Direction::Fprop, slides, groups: 1, flipped: false };
        self.0.push_contraction(Form::Convolution(convolution), x, &w, &y);
        y
    }

    /// The means of pairs, in NCW.
    fn pool(&mut self, x: &View) -> View {
        let output = self.temporary(&[x.dims[0], x.dims[1], x.dims[2] / 2]);
        self.0.push(Primitive::Window(Window {
            pooling: Pooling::Average { counts_padding: false },
            backward: false,
            size: vec![2],
            slides: vec![Slide { stride: 2, dilation: 1, padding: 0 }],
            input: x.clone(),
            output: output.clone(),
            index: None,
            precision: self.0.precision([x]),
        }));
        output
    }

    /// Along the last of two axes.
    fn concat(&mut self, parts: &[&View]) -> View {
        let (whole, mut start) = (self.temporary(&[parts[0].dims[0], parts.iter().map(|part| part.dims[1]).sum()]), 0);
        for part in parts {
            self.0.push_copy(part, &whole.sliced(1, start, part.dims[1], 1));
            start += part.dims[1];
        }
        whole
    }

    /// Rows 0, 2, 4 and so on, by way of a tensor of their offsets.
    fn embed(&mut self, table: &View, rows: usize) -> View {
        let (offsets, space) = (self.0.temporary("", DataType::Int64, &[rows, 1], &[1, 1]), Space::new(&[rows, 1]));
        space.store(&offsets, space.coordinate(0) * space.size(2 * table.strides[0]));
        self.0.push_loop(space);
        let (result, space) = (self.temporary(&[rows, table.dims[1]]), Space::new(&[rows, table.dims[1]]));
        let reach = table.permuted(&[0]).span();
        space.store(&result, space.gather(&table.sliced(0, 0, 1, 1), space.load(&offsets), reach));
        self.0.push_loop(space);
        result
    }

    /// The fused program, which must give the outputs of the unfused one.
    fn printed(&self) -> String {
        self.fused();
        fuse(&self.0).to_string()
    }

    /// The titles of the fused kernels, which must give the outputs of the unfused ones.
    fn fused(&self) -> Vec<&'static str> {
        self.titles_of(&fuse(&self.0))
    }

    fn titles_of(&self, fused: &Program) -> Vec<&'static str> {
        for (got, want) in outputs(fused).into_iter().zip(outputs(&self.0)) {
            assert!((got - want).abs() <= 1e-5 * (1.0 + want.abs()), "{got} is not {want}");
        }
        fused.kernels().iter().map(|kernel| kernel.primitive.title()).collect()
    }
}

/// For a device that runs anything, and pays for each kernel and for each tensor that it walks across its layout.
fn fuse(program: &Program) -> Program {
    Passes::default().run(program, &|primitive: &Primitive| {
        let views = primitive.reads().into_iter().chain(primitive.writes());
        let crossings = match primitive {
            Primitive::Contraction(contraction) if matches!(contraction.form, Form::Convolution(_)) => {
                views.filter(|view| view.strides[1] > 1).count()
            }
            _ => 0,
        };
        Some(100.0 + crossings as f64)
    })
}

fn outputs(program: &Program) -> Vec<f32> {
    let values = |seed: usize, len| (0..len).map(|i| (((seed * 31 + i) * 37 % 101) as f32 - 50.0) / 25.0).collect();
    let mut buffers: Vec<Vec<f32>> =
        program.buffers().iter().enumerate().map(|(i, buffer)| values(i, buffer.len)).collect();
    let addresses: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr().cast()).collect();
    let executable = Interpreter.compile(program, &CompileOptions::default()).unwrap();
    let mut workspace = vec![0; executable.workspace_size()];
    // SAFETY: every buffer has an allocation of its own, with four bytes per element.
    unsafe { executable.run(&addresses, workspace.as_mut_ptr(), Control::default()).unwrap() };
    let outputs = buffers.into_iter().zip(program.buffers()).filter(|(_, buffer)| buffer.role == Role::Output);
    outputs.flat_map(|(values, _)| values).collect()
}

#[test]
fn a_softmax_is_one_loop_of_three_passes() {
    let mut b = Builder::default();
    let x = b.input(&[3, 5, 7]);
    let max = b.reduce(&x, 1, Reduction::Max);
    let powers = b.map(&x, &max, |x, max| (x - max).exp());
    let sum = b.reduce(&powers, 1, Reduction::Sum);
    let y = b.map(&powers, &sum, |power, sum| power / sum);
    let y = b.keep(&y);
    assert_eq!(b.fused(), ["reduce"]);
    let fused = fuse(&b.0);
    assert!(matches!(&fused.kernels()[0].primitive, Primitive::Loop(kernel) if kernel.passes().len() == 3));
    assert_eq!(in_place_pairs(&fused), [(x.buffer, y.buffer)]);
}

#[test]
fn two_products_share_an_epilogue() {
    let mut b = Builder::default();
    let (x, gate, up) = (b.input(&[4, 6]), b.input(&[6, 5]), b.input(&[6, 5]));
    let (gate, up) = (b.matmul(&x, &gate), b.matmul(&x, &up));
    let gate = b.map(&gate, &gate, |x, _| x * x.sigmoid());
    let y = b.map(&gate, &up, |gate, up| gate * up);
    b.keep(&y);
    assert_eq!(b.fused(), ["matmul"]);
}

#[test]
fn an_epilogue_reaches_through_a_reshape_and_a_shuffle_of_its_parts() {
    for order in [[0, 1, 2], [1, 0, 2], [2, 0, 1]] {
        let mut b = Builder::default();
        let (x, w) = (b.input(&[6, 4]), b.input(&[4, 5]));
        let y = b.matmul(&x, &w).reshaped(&[2, 3, 5]).unwrap().permuted(&order);
        let bias = b.input(&y.dims[1..]);
        let y = b.map(&y, &bias, |y, bias| y + bias);
        b.keep(&y);
        assert_eq!(b.fused(), ["matmul"]);
    }
}

#[test]
fn gemms_of_one_input_are_one_kernel() {
    let mut b = Builder::default();
    let x = b.input(&[4, 6]);
    for _ in ["queries", "keys", "values"] {
        let (w, bias) = (b.input(&[6, 5]), b.input(&[5]));
        let y = b.matmul(&x, &w);
        let y = b.map(&y, &bias, |y, bias| y + bias);
        b.keep(&y);
    }
    insta::assert_snapshot!(b.printed());
}

#[test]
fn the_halves_of_one_gemm_gate_each_other_in_its_epilogue() {
    let mut b = Builder::default();
    let (x, w, bias) = (b.input(&[4, 6]), b.input(&[6, 10]), b.input(&[10]));
    let both = b.matmul(&x, &w);
    let both = b.map(&both, &bias, |y, bias| y + bias);
    let [gate, up] = [0, 5].map(|start| both.sliced(1, start, 5, 1));
    let gate = b.map(&gate, &gate, |x, _| x * x.sigmoid());
    let y = b.map(&gate, &up, |gate, up| gate * up);
    b.keep(&y);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn a_rotary_embedding_runs_in_the_epilogue() {
    for (name, second, step) in [("rotary_by_halves", 4, 1), ("rotary_by_neighbours", 1, 2)] {
        let mut b = Builder::default();
        let (x, w, cos, sin) = (b.input(&[2 * 5, 6]), b.input(&[6, 3 * 8]), b.input(&[5, 4]), b.input(&[5, 4]));
        let heads = b.matmul(&x, &w).reshaped(&[2, 5, 3, 8]).unwrap().permuted(&[0, 2, 1, 3]);
        let [real, imaginary] = [0, second].map(|start| heads.sliced(3, start, 4, step));
        let terms = [(&real, &cos), (&imaginary, &sin)].map(|(x, factor)| b.map(x, factor, |x, factor| x * factor));
        let first = b.map(&terms[0], &terms[1], |a, b| a - b);
        let terms = [(&imaginary, &cos), (&real, &sin)].map(|(x, factor)| b.map(x, factor, |x, factor| x * factor));
        let second = b.map(&terms[0], &terms[1], |a, b| a + b);
        b.keep(&first);
        b.keep(&second);
        insta::assert_snapshot!(name, b.printed());
    }
}

#[test]
fn a_gemm_is_not_sliced_while_another_kernel_reads_it_whole() {
    let mut b = Builder::default();
    let (x, w) = (b.input(&[4, 6]), b.input(&[6, 10]));
    let both = b.matmul(&x, &w);
    let y = b.map(&both.sliced(1, 0, 5, 1), &both.sliced(1, 5, 5, 1), |gate, up| gate * up);
    b.keep(&y);
    b.keep(&both);
    assert_eq!(b.fused(), ["matmul", "map"]);
}

#[test]
fn a_bias_gradient_is_summed_in_the_epilogue() {
    let mut b = Builder::default();
    let (dy, w) = (b.input(&[4, 6]), b.input(&[6, 5]));
    let dx = b.matmul(&dy, &w);
    b.keep(&dx);
    let sums = b.reduce(&dx, 0, Reduction::Sum);
    b.keep(&sums);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn a_norm_takes_its_statistics_from_the_epilogue_before_it() {
    let mut b = Builder::default();
    let x = b.input(&[2, 3, 4]);
    let y = b.convolve(&x, 5);
    let (channels, normalized) = (Space::reducing(&y.dims, [0, 2]), b.temporary(&y.dims));
    let y = channels.load(&y);
    channels.store(&normalized, (y - y.mean()) * y.variance().rsqrt());
    b.0.push_loop(channels);
    b.keep(&normalized);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn images_between_convolutions_become_channels_last() {
    let mut b = Builder::default();
    let x = b.input(&[2, 3, 4]);
    let hidden = b.convolve(&x, 5);
    let active = b.map(&hidden, &hidden, |x, _| x.max(0.0));
    let y = b.convolve(&active, 6);
    b.keep(&y);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn an_image_that_is_also_read_flat_keeps_its_layout() {
    let mut b = Builder::default();
    let x = b.input(&[2, 3, 4]);
    let hidden = b.convolve(&x, 5);
    let w = b.input(&[20, 3]);
    let y = b.matmul(&hidden.reshaped(&[2, 20]).unwrap(), &w);
    b.keep(&y);
    assert_eq!(b.fused(), ["convolution fprop", "matmul"]);
    assert_eq!(fuse(&b.0).kernels()[0].primitive.writes()[0].strides, hidden.strides);
}

#[test]
fn a_merge_that_costs_more_than_its_parts_is_not_made() {
    let mut b = Builder::default();
    let x = b.input(&[8]);
    let y = b.map(&x, &x, |a, b| a * b);
    b.keep(&y);
    for (merged, kernels) in [(Some(2.0), 1), (Some(2.1), 2), (None, 2)] {
        let cost = |primitive: &Primitive| {
            let is_merged = primitive.reads()[0].buffer == x.buffer && primitive.writes()[0].buffer != y.buffer;
            if is_merged { merged } else { Some(1.0) }
        };
        assert_eq!(Passes::default().run(&b.0, &cost).kernels().len(), kernels);
    }
}

#[test]
fn block_scales_are_applied_as_a_factor_is_read() {
    let mut b = Builder::default();
    let (x, scales, w, scaled) = (b.input(&[4, 7]), b.input(&[4, 3]), b.input(&[7, 2]), b.temporary(&[4, 7]));
    let space = Space::new(&x.dims);
    space.store(&scaled, space.load(&x) * space.load_blocks(&scales, &[1, 3]));
    b.0.push_loop(space);
    let y = b.matmul(&scaled, &w);
    b.keep(&y);
    assert_eq!(b.fused(), ["matmul"]);
}

#[test]
fn sums_down_the_columns_join_a_loop_along_the_rows() {
    let mut b = Builder::default();
    let x = b.input(&[4, 6]);
    let sum = b.reduce(&x, 1, Reduction::Sum);
    let y = b.map(&x, &sum, |x, sum| x - sum);
    b.keep(&y);
    let (columns, total) = (Space::reducing(&x.dims, [0]), b.0.output("", DataType::Float, &[1, 6], &[6, 1]));
    columns.store(&total, columns.load(&x).sum());
    b.0.push_loop(columns);
    assert_eq!(b.fused(), ["reduce"]);
}

#[test]
fn sums_down_the_columns_join_a_later_loop_along_the_rows() {
    let mut b = Builder::default();
    let x = b.input(&[4, 6]);
    let (columns, total) = (Space::reducing(&x.dims, [0]), b.0.output("", DataType::Float, &[1, 6], &[6, 1]));
    columns.store(&total, columns.load(&x).sum());
    b.0.push_loop(columns);
    let greatest = b.reduce(&x, 1, Reduction::Max);
    let y = b.map(&x, &greatest, |x, greatest| x - greatest);
    b.keep(&y);
    assert_eq!(b.fused(), ["reduce"]);
}

#[test]
fn a_residual_sum_that_is_wider_than_its_product_goes_to_the_norm() {
    let mut b = Builder::default();
    let (x, w, residual) = (b.input(&[4, 5]), b.input(&[5, 6]), b.input(&[4, 6]));
    let product = b.0.temporary("", DataType::BFloat16, &[4, 6], &[6, 1]);
    b.0.push_matmul(&x, &w, &product);
    let sum = b.map(&product, &residual, |product, residual| product + residual);
    let greatest = b.reduce(&sum, 1, Reduction::Max);
    let y = b.map(&sum, &greatest, |sum, greatest| sum - greatest);
    b.keep(&y);
    let without_reducing_epilogues = |primitive: &Primitive| match primitive {
        Primitive::Contraction(own) if own.epilogue.ops.iter().any(|op| matches!(op, Op::Reduce(..))) => None,
        _ => Some(100.0),
    };
    let fused = Passes::default().run(&b.0, &without_reducing_epilogues);
    assert_eq!(b.titles_of(&fused), ["matmul", "reduce"]);
    assert_eq!(fused.kernels()[0].primitive.writes()[0].data_type, DataType::BFloat16);
}

#[test]
fn an_epilogue_hoists_what_it_computes_for_each_column_if_that_costs_less() {
    let mut b = Builder::default();
    let (x, w, variance) = (b.input(&[64, 5]), b.input(&[5, 6]), b.input(&[1, 6]));
    let product = b.matmul(&x, &w);
    let y = b.map(&product, &variance, |product, variance| product / (variance * variance + 1.0));
    b.keep(&y);
    for (launch, wanted) in [(1e6, &["matmul"][..]), (100.0, &["map", "matmul"])] {
        let cost = |primitive: &Primitive| match primitive {
            Primitive::Contraction(own) => Some(launch + (own.dims[0] * own.epilogue.ops.len()) as f64),
            Primitive::Loop(own) => Some(launch + (own.dims.iter().product::<usize>() / 6 * own.body.ops.len()) as f64),
            _ => None,
        };
        assert_eq!(b.titles_of(&Passes::default().run(&b.0, &cost)), wanted);
    }
}

#[test]
fn a_map_does_not_join_one_whose_result_it_also_reads_transposed() {
    let mut b = Builder::default();
    let x = b.input(&[4, 4]);
    let square = b.map(&x, &x, |a, b| a * b);
    let y = b.map(&square, &square.permuted(&[1, 0]), |a, b| a - b);
    b.keep(&y);
    assert_eq!(b.fused(), ["map", "map"]);
}

#[test]
fn a_narrow_intermediate_is_rounded_although_it_is_never_stored() {
    let mut b = Builder::default();
    let (x, narrow) = (b.input(&[9]), b.0.temporary("", DataType::Int8, &[9], &[1]));
    let three = b.0.constant("", DataType::Float, &[1], Scalar::Float(3.0));
    let scaled = b.map(&x, &three, |x, three| x * three);
    b.0.push_copy(&scaled, &narrow);
    b.keep(&narrow);
    assert_eq!(b.fused(), ["map"]);
}

#[test]
fn a_long_lattice_fuses_into_bounded_kernels() {
    let mut b = Builder::default();
    let (mut older, mut newer) = (b.input(&[2]), b.input(&[2]));
    for _ in 0..2000 {
        (older, newer) = (newer.clone(), b.map(&older, &newer, |a, b| a.max(b)));
    }
    b.keep(&newer);
    assert!(b.fused().len() < 20);
}

#[test]
fn producers_write_straight_into_a_concatenation() {
    let mut b = Builder::default();
    let (x, w, skip, head) = (b.input(&[4, 6]), b.input(&[6, 5]), b.input(&[4, 3]), b.input(&[8, 2]));
    let (product, activated) = (b.matmul(&x, &w), b.map(&skip, &skip, |x, _| x.tanh()));
    let joined = b.concat(&[&product, &activated]);
    let y = b.matmul(&joined, &head);
    b.keep(&y);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn pooling_writes_straight_into_a_concatenation_unless_it_is_read_apart() {
    let mut b = Builder::default();
    let x = b.input(&[2, 3, 8]);
    let [private, shared] = [(); 2].map(|()| b.pool(&x).reshaped(&[2, 12]).unwrap());
    let joined = b.concat(&[&shared, &private]);
    let (head, other_head) = (b.input(&[24, 2]), b.input(&[12, 2]));
    for y in [b.matmul(&joined, &head), b.matmul(&shared, &other_head)] {
        b.keep(&y);
    }
    insta::assert_snapshot!(b.printed());
}

#[test]
fn no_part_of_a_concatenation_is_safe_in_place() {
    let mut b = Builder::default();
    let (first, second) = (b.input(&[4]), b.input(&[4]));
    let y = b.0.output("", DataType::Float, &[8], &[1]);
    b.0.push_copy(&first, &y.sliced(0, 0, 4, 1));
    b.0.push_copy(&second, &y.sliced(0, 4, 4, 1));
    assert_eq!(in_place_pairs(&fuse(&b.0)), []);
}

#[test]
fn a_map_of_a_concatenation_is_cut_into_its_parts() {
    let mut b = Builder::default();
    let (x, w, cos, sin) = (b.input(&[4, 6]), b.input(&[6, 8]), b.input(&[8]), b.input(&[8]));
    let q = b.matmul(&x, &w);
    let (straight, [first, second]) = (b.map(&q, &cos, |q, cos| q * cos), [0, 4].map(|start| q.sliced(1, start, 4, 1)));
    let negated = b.map(&second, &second, |x, _| -x);
    let turned = b.concat(&[&negated, &first]);
    let turned = b.map(&turned, &sin, |turned, sin| turned * sin);
    let y = b.map(&straight, &turned, |a, b| a + b);
    b.keep(&y);
    assert_eq!(b.fused(), ["matmul"]);
}

#[test]
fn an_embedding_joins_its_offsets_and_its_norm_but_not_its_table() {
    let mut b = Builder::default();
    let (weights, positions) = (b.input(&[9, 5]), b.input(&[4, 5]));
    let table = b.map(&weights, &weights, |x, _| x.tanh());
    let rows = b.embed(&table, 4);
    let rows = b.map(&rows, &positions, |row, position| row + position);
    let greatest = b.reduce(&rows, 1, Reduction::Max);
    let y = b.map(&rows, &greatest, |row, greatest| row - greatest);
    b.keep(&y);
    insta::assert_snapshot!(b.printed());
}

#[test]
fn a_gather_stays_out_of_contractions_and_is_never_in_place() {
    let mut b = Builder::default();
    let (table, w) = (b.input(&[9, 5]), b.input(&[5, 5]));
    let rows = b.embed(&table, 4);
    let product = b.matmul(&rows, &w);
    let more = b.embed(&table, 4);
    let y = b.map(&product, &more, |product, row| product + row);
    b.keep(&y);
    let fused = fuse(&b.0);
    assert!(b.fused().contains(&"map") && in_place_pairs(&fused).is_empty(), "{fused}");
}

#[test]
fn the_copy_before_a_scatter_stays_by_itself_and_serves_no_reader() {
    let mut b = Builder::default();
    let (x, source) = (b.input(&[4, 3]), b.input(&[1, 3]));
    let sibling = b.map(&x, &x, |x, _| x.tanh());
    b.keep(&sibling);
    let (index, target) = (b.0.constant("", DataType::Int64, &[1], Scalar::Int(2)), b.keep(&x));
    let scatter = Scatter { index, source, target: target.clone(), combine: None, negative: NegativeIndex::Fails };
    b.0.push(Primitive::Scatter(scatter));
    let y = b.map(&target, &target, |x, _| x.exp());
    b.keep(&y);
    assert_eq!(b.fused(), ["map", "map", "map", "scatter", "map"]);
}
