use ferrodnn_ir::{DataType, Pooling, Primitive, Slide, Window};

use crate::check::check;

#[test]
fn windows() {
    check(300, &["a gather"], |case| {
        let (rank, backward, flag) = (case.pick(&[1, 2, 2, 3]), case.one_in(2), case.one_in(2));
        let pooling = case.pick(&[Pooling::Max { zero_padding: flag }, Pooling::Average { counts_padding: flag }]);
        let mut x = vec![case.size(1..=3), case.size(1..=70)];
        let (mut y, mut size, mut slides) = (x.clone(), Vec::new(), Vec::new());
        for _ in 0..rank {
            let (inputs, padding, after) =
                (case.size(1..=[200, 30, 9][rank - 1]), case.pick(&[0, 0, 1, 3]), case.pick(&[0, 0, 1, 3]));
            let (window, stride) = (case.size(1..=7).min(inputs + padding + after), case.size(1..=4));
            x.push(inputs);
            y.push((inputs + padding + after - window) / stride + 1);
            size.push(window);
            slides.push(Slide { stride, dilation: 1, padding });
        }
        let (from, to) = if backward { (&y, &x) } else { (&x, &y) };
        // Few values make ties.
        let input = case.input_of(case.data_type, from, |random| {
            if random.u8(..) == 0 { f64::NAN } else { f64::from(random.i8(-3..3)) }
        });
        let output = case.output(to);
        let index = matches!(pooling, Pooling::Max { .. }).then(|| match backward {
            true => case.integers(&y, -1..=x[2..].iter().product::<usize>().min(20) as i64),
            false => case.output_of(DataType::Int32, &y),
        });
        let precision = case.program.precision([&input]);
        case.program.push(Primitive::Window(Window {
            pooling,
            backward,
            size,
            slides,
            input,
            output,
            index,
            precision,
        }));
    });
}
