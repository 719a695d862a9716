//! An output depends only on the inputs that its definition names, also where a fast algorithm mixes neighbours.

use ferrodnn::ops::{Convolution, conv_dgrad, conv_fprop, conv_wgrad};
use ferrodnn::{Array, DataType, Device, Graph, Scalar, Tensor, TensorId, ValidGraph};

use crate::harness::{Arrays, REFERENCE, TUNED, build, run};
use crate::memory::Fence;

/// Of the terms that a result sums. Winograd's transforms magnify a term up to 38 times, and round it more than once.
const ROUNDING_OF_A_SUM: f64 = 100.0 / (1 << 24) as f64;

/// Makes an image's element from its index and from a value of ordinary size.
type Pattern = Box<dyn Fn(&[usize], f64) -> f64>;

fn ordinary() -> Pattern {
    Box::new(|_, value| value)
}

/// One element of the last image and of channel 1, at this row and column.
fn outlier(value: f64, pixel: [usize; 2]) -> Pattern {
    Box::new(move |index, usual| if index[..2] == [1, 1] && index.ends_with(&pixel) { value } else { usual })
}

fn zero_where(is_zero: fn(&[usize]) -> bool) -> Pattern {
    Box::new(move |index, value| if is_zero(index) { 0.0 } else { value })
}

fn column(index: &[usize]) -> usize {
    index[index.len() - 1]
}

struct Case {
    graph: ValidGraph,
    factors: [TensorId; 2],
    /// The relative error of storing a result.
    rounding: f64,
}

impl Case {
    /// The three directions of a 3×3 convolution that keeps the channels, with the factors that are images first.
    fn all(data_type: DataType, x: &[i64], groups: i64, stride: i64) -> [Self; 3] {
        let axes = x.len() - 2;
        let geometry = Convolution::default().padding(vec![1; axes]).stride(vec![stride; axes]);
        let w = [&[x[1], x[1] / groups], &[3; 3][..axes]].concat();
        let y: Vec<_> = x[..2].iter().copied().chain(x[2..].iter().map(|size| (size - 1) / stride + 1)).collect();
        [0, 1, 2].map(|direction| {
            let mut graph = Graph::new(data_type);
            let [x, w, y] = [x, &w, &y].map(|dims| graph.tensor(Tensor::new(dims).channels_last()));
            let factors = match direction {
                0 => (graph.add(conv_fprop(x, w, geometry.clone()).y(y)).x, w),
                1 => (graph.add(conv_dgrad(y, w, geometry.clone()).dx(x)).dy, w),
                _ => (graph.add(conv_wgrad(y, x, geometry.clone()).dw(w)).x, y),
            };
            let rounding = if data_type == DataType::Float { 0.0 } else { 1.0 / 128.0 };
            Self { graph: graph.validate().unwrap(), factors: factors.into(), rounding }
        })
    }

    fn inputs(&self, patterns: [&Pattern; 2], usual: fn(&mut fastrand::Rng) -> f64) -> Arrays {
        let fill = |(seed, (id, pattern)): (u64, (TensorId, &Pattern))| {
            let (layout, mut random, mut values) = (self.graph.layout(id), fastrand::Rng::with_seed(seed), Vec::new());
            ferrodnn_ir::for_each_index(&layout.dims, |index| values.push(pattern(index, usual(&mut random))));
            (id, Array::from_values(layout, values.into_iter().map(Scalar::Float)).unwrap())
        };
        (1..).zip(self.factors.into_iter().zip(patterns)).map(fill).collect()
    }

    /// The error of each result must be a few roundings of the terms that it sums, with ordinary values taken as 1.
    fn check(&self, what: &str, patterns: [&Pattern; 2]) {
        let (inputs, output) = (self.inputs(patterns, |random| random.f64() * 2.0 - 1.0), self.graph.outputs()[0]);
        let reference = |inputs: &Arrays| run(&build(&REFERENCE, &self.graph), inputs, Fence::After)[&output].clone();
        let expected = reference(&inputs);
        let terms: Vec<_> = reference(&self.inputs(patterns, |_| 1.0)).values().map(Scalar::as_f64).collect();
        for (name, engine) in TUNED.iter() {
            let plan = build(engine, &self.graph);
            let results = run(&plan, &inputs, Fence::After);
            for (at, (got, wanted)) in results[&output].values().zip(expected.values()).enumerate() {
                let (got, wanted) = (got.as_f64(), wanted.as_f64());
                let allowed =
                    if wanted.is_finite() { self.rounding * wanted.abs() + ROUNDING_OF_A_SUM * terms[at] } else { 0.0 };
                let is_right = got == wanted || (got - wanted).abs() <= allowed || (got.is_nan() && wanted.is_nan());
                assert!(is_right, "{name}, {what}: element {at} is {got}, not {wanted}\n{plan}");
            }
        }
    }

    fn check_outliers(&self, corner: [usize; 2]) {
        for value in [1e4, 1e10, f64::NAN, f64::INFINITY] {
            for pixel in [[5, 6], corner] {
                self.check(&format!("{value} at {pixel:?}"), [&outlier(value, pixel), &ordinary()]);
            }
        }
    }

    /// Otherwise the test would not reach what it is about.
    fn assert_uses(&self, device: fn(Device) -> bool, method: &str) {
        let engine = &TUNED[TUNED.len() - 1].1;
        let plan = build(engine, &self.graph).to_string();
        assert!(!device(engine.handle().device()) || plan.contains(method), "{plan}");
    }
}

#[test]
fn outliers_and_zeros_stay_in_their_windows() {
    for (x, groups) in [(&[2, 40, 18, 19][..], 1), (&[2, 72, 15, 16], 2), (&[2, 24, 3, 12, 15], 1)] {
        for case in Case::all(DataType::Float, x, groups, 1) {
            case.assert_uses(|device| device == Device::Cpu, "Winograd");
            case.check_outliers([0, 0]);
            case.check("a band of zeros", [&zero_where(|index| (3..9).contains(&column(index))), &ordinary()]);
        }
    }
}

#[test]
fn each_tap_of_a_filters_gradient_keeps_to_its_own_pixels() {
    let [.., case] = Case::all(DataType::Float, &[2, 40, 18, 19], 1, 1);
    case.assert_uses(|device| device == Device::Cpu, "Winograd");
    case.check("an outlier in a corner of dy", [&ordinary(), &outlier(1e10, [17, 18])]);
    case.check(
        "an outlier where dy is zero",
        [&outlier(1e10, [5, 6]), &zero_where(|index| (5..8).contains(&column(index)))],
    );
    case.check(
        "factors that never meet",
        [&zero_where(|index| column(index) > 4), &zero_where(|index| column(index) < 6)],
    );
    case.check("a channel with only a border", [&zero_where(|index| index[1] == 3 && column(index) > 0), &ordinary()]);
}

#[test]
fn narrow_groups_keep_apart() {
    for (x, groups, stride) in [(&[2, 64, 14, 14][..], 16, 1), (&[2, 48, 13, 14], 6, 2), (&[2, 32, 3, 8, 8], 8, 1)] {
        for case in Case::all(DataType::BFloat16, x, groups, stride) {
            case.check_outliers([0, 0]);
        }
    }
}
