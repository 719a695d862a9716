use ferrodnn_ir::{Reduction, Space, View};

use crate::case::Case;
use crate::check::check;

fn any_dims(case: &mut Case) -> Vec<usize> {
    let mut dims = case.pick(&[&[40_000][..], &[3000, 20], &[300, 300], &[8, 60, 20, 20], &[5, 4, 30, 3, 30]]).to_vec();
    case.shuffle(&mut dims);
    dims.into_iter().map(|most: usize| case.size(most.div_ceil(30)..=most)).collect()
}

/// The dims, with 1 on some axes.
fn thinned(case: &mut Case, dims: &[usize]) -> Vec<usize> {
    dims.iter().map(|&size| case.pick(&[1, size])).collect()
}

fn reduce(case: &mut Case, x: &View, to: &View, reduction: Reduction) {
    let space = Space::reducing(&x.dims, (0..x.dims.len()).filter(|&axis| to.dims[axis] == 1));
    space.store(to, space.load(x).reduce(reduction));
    case.program.push_loop(space);
}

#[test]
fn maps() {
    check(120, &["one pass"], |case| {
        let dims = any_dims(case);
        let [small, other] = [(); 2].map(|()| thinned(case, &dims));
        let (a, b, c) = (case.input(&dims), case.input(&small), case.input(&other));
        let (first, second, space) = (case.output(&dims), case.output(&dims), Space::new(&dims));
        let sum = space.load(&a) * space.load(&b).exp() + space.load(&c);
        space.store(&first, space.load(&b).lt(space.load(&c)).select(sum.tanh(), space.load(&a)));
        space.store(&second, if case.one_in(2) { sum } else { space.load(&b) - 1.0 });
        case.program.push_loop(space);
    });
}

#[test]
fn reductions() {
    check(200, &["split in"], |case| {
        let dims = any_dims(case);
        let kept = thinned(case, &dims);
        let (x, output) = (case.input_of(case.data_type, &dims, |random| 3.0 + random.f64()), case.output(&kept));
        let reduction = case.pick(&[Reduction::Sum, Reduction::Min, Reduction::Max, Reduction::Variance]);
        reduce(case, &x, &output, reduction);
    });
}

#[test]
fn softmaxes_with_sums_across_their_rows() {
    check(150, &["3 passes"], |case| {
        let dims = any_dims(case);
        let kept = thinned(case, &dims);
        let (x, y, output) = (case.input(&dims), case.temporary(&dims), case.output(&dims));
        let rows = Space::reducing(&dims, (0..dims.len()).filter(|&axis| kept[axis] == 1));
        let power = (rows.load(&x) - rows.load(&x).reduce(Reduction::Max)).exp();
        rows.store(&y, power / power.mean());
        case.program.push_loop(rows);
        case.program.push_copy(&y, &output);
        if case.one_in(2) {
            let sums = case.output(&dims.iter().zip(&kept).map(|(size, kept)| size / kept).collect::<Vec<_>>());
            reduce(case, &y, &sums, Reduction::Sum);
        }
    });
}
