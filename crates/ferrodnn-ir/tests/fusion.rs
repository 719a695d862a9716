//! Fusion makes the kernels that it should, and they compute what the unfused ones do.

use ferrodnn_ir::{
    CompileOptions, Control, DataType, Device, Expr, Interpreter, Primitive, Program, Reduction, Role, Scalar, Space,
    View, fuse, in_place_pairs, packed_strides,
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

    /// The titles of the fused kernels, which must give the outputs of the unfused ones.
    fn fused(&self) -> Vec<&'static str> {
        let fused = fuse(&self.0, |_| true);
        for (got, want) in outputs(&fused).into_iter().zip(outputs(&self.0)) {
            assert!((got - want).abs() <= 1e-5 * (1.0 + want.abs()), "{got} is not {want}");
        }
        fused.kernels().iter().map(|kernel| kernel.primitive.title()).collect()
    }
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
    let fused = fuse(&b.0, |_| true);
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
fn an_epilogue_reaches_through_a_reshape_but_not_a_shuffle_of_its_parts() {
    for (order, kernels) in [([0, 1, 2], &["matmul"][..]), ([1, 0, 2], &["matmul", "map"])] {
        let mut b = Builder::default();
        let (x, w, bias) = (b.input(&[6, 4]), b.input(&[4, 5]), b.input(&[5]));
        let y = b.matmul(&x, &w).reshaped(&[2, 3, 5]).unwrap().permuted(&order);
        let y = b.map(&y, &bias, |y, bias| y + bias);
        b.keep(&y);
        assert_eq!(b.fused(), kernels);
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
