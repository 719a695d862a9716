//! Products of bfloat16 in the layouts that tile registers take. The other tests meet those only now and then.

use ferrodnn_ir::DataType;

use crate::check::check;
use crate::{attention, convolution};

#[test]
fn matrices() {
    check(50, &["a GEMM in pairs of bfloat16 on AMX"], |case| {
        case.data_type = DataType::BFloat16;
        let [m, n, k] = [150, 150, 400].map(|most| case.size(4..=most));
        let (a, b) = (case.input(&[m, 2 * k]), case.input(&[2 * k, n]));
        case.with_epilogue(&[m, n], 1, |program, sums| program.push_matmul(&a, &b, sums));
    });
}

#[test]
fn convolutions() {
    check(100, &["a direct convolution in pairs of bfloat16 on AMX"], |case| {
        (case.data_type, case.innermost) = (DataType::BFloat16, Some(1));
        let sizes = [2 * case.size(1..=2), case.pick(&[1, 1, 2]), 2 * case.size(2..=36), 2 * case.size(2..=36)];
        let axes = convolution::any_axes(case, 200);
        convolution::convolve(case, sizes, &axes);
    });
}

#[test]
fn attention() {
    check(80, &["on AMX"], |case| {
        (case.data_type, case.innermost) = (DataType::BFloat16, Some(3));
        attention::attend(case, false);
    });
}
