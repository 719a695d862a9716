//! GEMMs and convolutions, with epilogues.

use ferrodnn_graph::Domain;
use ferrodnn_ir::DataType::{Float, Fp4E2M1, Fp8E4M3, Fp8E5M2, Fp8E8M0, Int4, Int8, Uint8};
use ferrodnn_ir::{
    Binary, Body, Contraction, Convolution, Direction, Form, Op, Operand, OperandPair, Precision, Primitive, Routing,
    Slide, Space, Store, View, dense_strides, packed_strides,
};

use super::{Case, Draw};

impl Draw {
    /// Where a product should go, and what pushes its epilogue afterwards: nothing, a bias, a residual too, or a
    /// gate with a second result.
    fn result(&mut self, dims: &[usize], inner: usize, channel: usize) -> (View, impl FnOnce(&mut Self) + use<>) {
        let (output, kind) = (self.output("the result", dims, inner), self.rng.usize(..4));
        let sums = self.program.temporary("sums", self.data_type, dims, &dense_strides(dims, &output.strides));
        let target = if kind == 0 { &output } else { &sums }.clone();
        (target, move |draw: &mut Self| {
            let (dims, space) = (&output.dims, Space::new(&output.dims));
            let line: Vec<_> = (0..dims.len()).map(|axis| if axis == channel { dims[axis] } else { 1 }).collect();
            let biased = space.load(&sums) + space.load(&draw.input(&line, channel));
            match kind {
                0 => return,
                1 => space.store(&output, biased.max(-1.0)),
                2 => space.store(&output, biased + space.load(&draw.input(dims, inner))),
                _ => {
                    let [gate, value] = [(); 2].map(|()| space.load(&draw.input(dims, inner)));
                    space.store(&output, biased * gate + value);
                    space.store(&draw.output("a second result", dims, inner), biased - gate);
                }
            }
            draw.program.push_loop(space);
        })
    }

    fn matrix(&mut self, batch: &[usize], rows: usize, columns: usize) -> View {
        let inner = batch.len() + self.rng.usize(..2);
        self.input(&[batch, &[rows, columns]].concat(), inner)
    }
}

pub fn matmul(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let [m, n] = [(); 2].map(|()| draw.pick(&[1, 16, 24, 64, 100, 136, 197, 256, 520]));
    let k = if m * n < 3000 { draw.pick(&[7, 1000, 2048]) } else { draw.pick(&[8, 33, 64, 96, 200]) };
    let batch = if m * n < 30_000 { draw.pick(&[[1, 1], [1, 3], [2, 2]]) } else { [1, 1] };
    let b_batch = if draw.chance(0.5) { batch } else { [1, 1] };
    let (a, b, dims) = (draw.matrix(&batch, m, k), draw.matrix(&b_batch, k, n), [batch[0], batch[1], m, n]);
    if draw.chance(0.2) {
        let other = draw.filled(b.data_type, &b.dims, &b.strides, Domain::Between(-1.0, 1.0));
        let [gate, up] = [&b, &other].map(|b| {
            let product = draw.program.temporary("sums", Float.max(b.data_type), &dims, &packed_strides(&dims));
            draw.program.push_matmul(&a, b, &product);
            product
        });
        let space = Space::new(&dims);
        space.store(&draw.output("the result", &dims, 3), space.load(&gate).sigmoid() * space.load(&up));
        draw.program.push_loop(space);
    } else {
        let inner = draw.pick(&[3, 3, 3, 2]);
        let (product, push_epilogue) = draw.result(&dims, inner, 3);
        draw.program.push_matmul(&a, &b, &product);
        push_epilogue(&mut draw);
    }
    draw.finish(format!("{batch:?} of {m}x{k}x{n}"))
}

/// Two or three GEMMs of one left operand in one contraction. The right ones are tensors of their own or slices of each
/// head of one weight, and the results are stored side by side, apart, or combined.
pub fn siblings(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (count, heads) = (draw.pick(&[2, 3]), draw.pick(&[1, 1, 3]));
    let (m, n) = (draw.pick(&[1, 24, 100, 136]), draw.pick(&[7, 16, 20, 32, 64, 136]));
    let k = if m * n < 1000 { draw.pick(&[40, 1024]) } else { draw.pick(&[33, 64, 200]) };
    let (dims, are_slices) = ([heads, m, n], draw.chance(0.6));
    let a = draw.matrix(&[1], m, k).broadcast(&[heads, m, k]);
    let b: Vec<_> = if are_slices {
        // A gap leaves only some of the slices aligned.
        let (step, inner) = (n + draw.pick(&[0, 0, 1, 4]), draw.pick(&[0, 2]));
        let weight = draw.input(&[k, heads, count * n + 8], inner).permuted(&[1, 0, 2]);
        (0..count).map(|number| weight.sliced(2, number * step, n, 1)).collect()
    } else {
        let first = draw.matrix(&[heads], k, n);
        (0..count)
            .map(|_| draw.filled(first.data_type, &first.dims, &first.strides, Domain::Between(-1.0, 1.0)))
            .collect()
    };

    let mut epilogue = Body::default();
    let precision = Precision::holding(draw.data_type);
    let sums: Vec<_> = (0..count).map(|number| epilogue.push(Op::Accumulator(precision.into(), number))).collect();
    let results: Vec<_> = match draw.rng.usize(..3) {
        0 | 1 => {
            let inner = [2, draw.pick(&[2, 2, 1]), 2];
            (0..count).map(|number| (draw.output("a result", &dims, inner[number]), sums[number])).collect()
        }
        _ => {
            let difference = sums.into_iter().reduce(|x, y| epilogue.push(Op::Binary(Binary::Sub, y, x))).unwrap();
            vec![(draw.output("the result", &dims, 2), difference)]
        }
    };
    let store = |(view, value): (View, _)| Store { view: view.broadcast(&dims), value, across_rows: false };
    epilogue.stores = results.into_iter().map(store).collect();

    let pair = |b: &View| OperandPair { a: Operand::stored(&a), b: Operand::stored(&b.broadcast(&b.dims)) };
    let (pairs, stores) = (b.iter().map(pair).collect(), epilogue.stores.len());
    draw.program.push(Primitive::Contraction(Contraction {
        form: Form::Matmul,
        pairs,
        reduced: vec![false; dims.len()],
        dims: dims.to_vec(),
        epilogue,
    }));
    draw.finish(format!("{count} of {heads}x{m}x{k}x{n} with {stores} stores, slices: {are_slices}"))
}

/// Operands of 8 bits or fewer, with or without block scales.
pub fn quantized_matmul(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let ([m, n], k) = ([(); 2].map(|()| draw.pick(&[8, 72, 136, 256])), draw.pick(&[64, 160, 256, 384]));
    let (is_fp8, block) = (draw.chance(0.6), draw.pick(&[0, 16, 32, 128, 1000]));
    let mut operand = |dims: [usize; 2], k_axis: usize| {
        if !is_fp8 && k_axis == 1 && draw.chance(0.5) {
            return draw.input(&dims, 1);
        }
        let narrow = if is_fp8 { draw.pick(&[Fp8E4M3, Fp8E4M3, Fp8E5M2]) } else { draw.pick(&[Fp4E2M1, Int4, Int8]) };
        let nesting = if draw.chance(0.8) { [k_axis, 1 - k_axis] } else { [1 - k_axis, k_axis] };
        let strides = dense_strides(&dims, &nesting);
        let elements = draw.filled(narrow, &dims, &strides, Domain::Between(-4.0, 4.0));
        if block == 0 {
            return elements;
        }
        let mut blocks = [draw.pick(&[1, 1, 128]); 2];
        blocks[k_axis] = block;
        let (counts, scale_type) = ([0, 1].map(|axis| dims[axis].div_ceil(blocks[axis])), draw.pick(&[Fp8E8M0, Float]));
        let scales = draw.filled(scale_type, &counts, &packed_strides(&counts), Domain::Between(0.1, 0.5));
        let wide_type = if draw.data_type.bits() == 16 { draw.pick(&[Float, draw.data_type]) } else { draw.data_type };
        let (space, wide) = (Space::new(&dims), draw.program.temporary("wide", wide_type, &dims, &strides));
        space.store(&wide, space.load(&elements) * space.load_blocks(&scales, &blocks));
        draw.program.push_loop(space);
        wide
    };
    let (a, b) = (operand([m, k], 1), operand([k, n], 0));
    let (product, push_epilogue) = draw.result(&[m, n], 1, 1);
    draw.program.push_matmul(&a, &b, &product);
    push_epilogue(&mut draw);
    draw.finish(format!("{m}x{k}x{n} in blocks of {block}"))
}

/// A few rows times a linear layer's integer weights, with scales and offsets for blocks of K, or as they are.
pub fn weight_only(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (m, n, k) = (draw.pick(&[1, 5, 9, 32]), draw.pick(&[7, 16, 40]), draw.pick(&[32, 80, 576, 2048, 4256]));
    let (narrow, least, greatest) =
        draw.pick(&[(Int4, -8.0, 7.0), (Int4, -8.0, 7.0), (Int8, -128.0, 127.0), (Uint8, 0.0, 255.0)]);
    let (a, mut b) = (draw.input(&[m, k], 1), draw.filled(narrow, &[k, n], &[1, k], Domain::Between(least, greatest)));
    let block = draw.pick(&[0, 16, 32, 128, k]);
    if block > 0 {
        let (space, weights) =
            (Space::new(&[k, n]), draw.program.temporary("weights", draw.data_type, &[k, n], &[1, k]));
        let mut part = || space.load_blocks(&draw.input(&[k.div_ceil(block), n], 1), &[block, 1]);
        let (codes, scale, term) = (space.load(&b), part(), part());
        space.store(&weights, draw.pick(&[codes * scale, codes * scale + term, (codes - term) * scale]));
        draw.program.push_loop(space);
        b = weights;
    }
    let (product, push_epilogue) = draw.result(&[m, n], 1, 1);
    draw.program.push_matmul(&a, &b, &product);
    push_epilogue(&mut draw);
    draw.finish(format!("{m}x{k}x{n} of {narrow} in blocks of {block}"))
}

/// A mixture of experts' product or its weight gradient, with empty segments and some bad indices.
pub fn experts(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (experts, rows, [k, n]) =
        (draw.pick(&[1, 3, 8]), draw.pick(&[10, 150, 400]), [(); 2].map(|()| draw.pick(&[20, 64, 136])));
    let mut starts: Vec<_> = (0..experts).map(|_| draw.rng.i64(-20..rows as i64 + 20)).collect();
    if draw.chance(0.8) {
        starts.sort();
    }
    let (starts, a) = (draw.integers(starts), draw.input(&[rows, k], 1));
    let (form, b, output) = if draw.chance(0.3) {
        (Form::Segmented(starts), draw.input(&[rows, n], 1), draw.output("dw", &[experts, k, n], 2))
    } else {
        let mut shuffled: Vec<_> = (-2..rows as i64 - 2).collect();
        draw.rng.shuffle(&mut shuffled);
        let source = draw.chance(0.4).then(|| draw.integers(shuffled.clone()));
        let parts =
            [shuffled.iter().map(|row| row.div_euclid(2)).collect(), shuffled.iter().map(|row| row & 1).collect()];
        let destination = draw.chance(0.4).then(|| parts.map(|part| draw.integers(part)).into());
        let routing = Routing { starts, source, destination, top_k: 2 };
        (Form::Routed(Box::new(routing)), draw.matrix(&[experts], k, n), draw.output("y", &[rows, n], 1))
    };
    draw.program.push_contraction(form, &a, &b, &output);
    draw.finish(format!("{experts} experts of {k}x{n} on {rows} rows"))
}

pub fn convolution(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let dense = [[1, 64, 64], [1, 32, 136], [1, 128, 32], [1, 24, 40], [1, 3, 64], [1, 1, 5], [1, 72, 3]];
    let grouped = [[2, 32, 16], [8, 8, 8], [16, 4, 4], [3, 5, 2], [8, 1, 2], [24, 1, 1], [64, 1, 1], [5, 1, 1]];
    let [groups, c, k] = if draw.chance(0.55) { draw.pick(&dense) } else { draw.pick(&grouped) };
    let (rank, batch, is_pointwise) = (draw.pick(&[1, 2, 2, 2, 2, 3]), draw.pick(&[1, 2, 5]), draw.chance(0.1));
    let (mut x, mut w, mut y) = (vec![batch, groups * c], vec![groups * k, c], vec![batch, groups * k]);
    let usual_stride = draw.pick(&[1, 1, 2]);
    let mut slide = |_| {
        let size = draw.pick(&[[40, 64, 131], [7, 8, 14], [3, 4, 6]][rank - 1]);
        let taps = if is_pointwise { 1 } else { draw.pick(&[3, 3, 3, 1, 2, if rank < 3 { 5 } else { 3 }]) };
        let stride = if is_pointwise { 1 } else { draw.pick(&[usual_stride, usual_stride, usual_stride, 3]) };
        let dilation = draw.pick(&[1, 1, 1, 2]);
        let reach: usize = (taps - 1) * dilation;
        let padding = if size > reach { draw.pick(&[reach / 2, reach / 2, 0, reach]) } else { reach };
        x.push(size);
        w.push(taps);
        y.push((size + 2 * padding - reach - 1) / stride + 1);
        Slide { stride, dilation, padding }
    };
    let slides = (0..rank).map(&mut slide).collect();
    let direction = draw.pick(&[Direction::Fprop, Direction::Dgrad, Direction::Wgrad]);
    let geometry = Convolution { direction, slides, groups, flipped: draw.chance(0.2) };
    let name = format!("{geometry:?} of {x:?} and {w:?}");

    let inner = draw.pick(&[1, 1, 1, rank + 1]);
    let [a, b, result] = match direction {
        Direction::Fprop => [x, w, y],
        Direction::Dgrad => [y, w, x],
        Direction::Wgrad => [x, y, w],
    };
    let (a, b) = (draw.input(&a, inner), draw.input(&b, inner));
    let (product, push_epilogue) = draw.result(&result, inner, 1);
    draw.program.push_contraction(Form::Convolution(geometry), &a, &b, &product);
    push_epilogue(&mut draw);
    draw.finish(name)
}

/// A transformer's patch embedding, or its filter's gradient. The image may have pixels left over.
pub fn patches(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (side, spare, direction) =
        (draw.pick(&[9, 14, 16]), draw.pick(&[0, 3]), draw.pick(&[Direction::Fprop, Direction::Wgrad]));
    let (x, w, y) = ([2, 3, 3 * side + spare, 2 * side], [24, 3, side, side], [2, 24, 3, 2]);
    let ([b, result], inner) = (if direction == Direction::Fprop { [w, y] } else { [y, w] }, draw.pick(&[1, 3]));
    let (a, b) = (draw.input(&x, inner), draw.input(&b, inner));
    let (product, push_epilogue) = draw.result(&result, inner, 1);
    let slides = vec![Slide { stride: side, dilation: 1, padding: 0 }; 2];
    let geometry = Convolution { direction, slides, groups: 1, flipped: false };
    draw.program.push_contraction(Form::Convolution(geometry), &a, &b, &product);
    push_epilogue(&mut draw);
    draw.finish(format!("{direction:?} of patches of {side}"))
}

/// A computed matrix whose long rows are not aligned, which two GEMMs read as a vocabulary's gradient is.
pub fn long_rows(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (m, words, n) = (draw.pick(&[3, 40]), draw.pick(&[8193, 8202]), 16);
    let gradient = draw.program.temporary("gradient", draw.data_type, &[m, words], &[words, 1]);
    let space = Space::new(&[m, words]);
    space.store(&gradient, space.load(&draw.input(&[m, words], 1)).abs());
    draw.program.push_loop(space);
    for a in [gradient.clone(), gradient.permuted(&[1, 0])] {
        let (b, product) = (draw.input(&[a.dims[1], n], 1), draw.output("a product", &[a.dims[0], n], 1));
        draw.program.push_matmul(&a, &b, &product);
    }
    draw.finish(format!("rows of {words}"))
}
