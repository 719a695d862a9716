use ferrodnn_ir::{Attention, AttentionPass, Band, DataType, Dropout, Number, Placement, Primitive, Sequence, View};

use crate::case::Case;
use crate::check::check;

fn input(case: &mut Case, dims: [usize; 4]) -> Sequence {
    let view = case.input(&dims);
    // Starts that are anywhere would put rows in the gaps.
    if !case.one_in(6) || view.span() != view.volume() {
        return Sequence::dense(&view);
    }
    Sequence { placement: Placement::Ragged(case.integers(&dims[..1], -1..=view.span() as i64 / 2)), view }
}

fn output(case: &mut Case, dims: [usize; 4]) -> Sequence {
    Sequence::dense(&case.output(&dims))
}

fn paged(case: &mut Case, [batch, heads, keys, features]: [usize; 4]) -> Sequence {
    let (pages, size) = (case.size(1..=9), case.size(1..=200));
    let view = case.input(&[pages, heads, size, features]);
    Sequence { view, placement: Placement::Paged(case.integers(&[batch, keys.div_ceil(size)], -1..=pages as i64)) }
}

/// A tensor of the scores' dims that repeats along some axes.
fn repeating(case: &mut Case, scores: [usize; 4], make: impl FnOnce(&mut Case, &[usize]) -> View) -> View {
    let dims = scores.map(|size| case.pick(&[1, size, size]));
    make(case, &dims).broadcast(&scores)
}

pub fn attend(case: &mut Case, backward: bool) {
    let (batch, heads) = (case.size(1..=2), case.pick(&[1, 1, 2, 4, 6]));
    let [key_heads, value_heads] =
        [(); 2].map(|()| case.pick(&[1, 2, 3, heads])).map(|own| if heads % own == 0 { own } else { 1 });
    let [queries, keys] = case.pick(&[[150, 250], [4, 900]]).map(|most: usize| case.size(most.div_ceil(30)..=most));
    let [d, dv] = [(); 2].map(|()| case.size(1..=80).next_multiple_of(if case.innermost.is_some() { 2 } else { 1 }));
    let ([q, k, v, o], scores) = (
        [
            [batch, heads, queries, d],
            [batch, key_heads, keys, d],
            [batch, value_heads, keys, dv],
            [batch, heads, queries, dv],
        ],
        [batch, heads, queries, keys],
    );
    let one_each = [batch, heads, queries, 1];

    let pass = if backward {
        AttentionPass::Backward {
            o: input(case, o),
            d_o: input(case, o),
            stats: Sequence::dense(&case.input_of(DataType::Float, &one_each, |random| 3.0 + random.f64())),
            dq: output(case, q),
            dk: output(case, k),
            dv: output(case, v),
            d_mask: case.one_in(3).then(|| repeating(case, scores, Case::output)),
        }
    } else {
        let [stats, max, sum_exp] = [(); 3].map(|()| case.one_in(2).then(|| output(case, one_each)));
        AttentionPass::Forward { o: output(case, o), stats, max, sum_exp }
    };
    let shared = if !backward && case.one_in(5) { paged } else { input };
    let [left, right] = [3, 2].map(|odds| case.one_in(odds).then(|| case.size(1..=100) - 1));
    let dropout = match case.among(0..=5) {
        4 => {
            Some(Dropout::Given { mask: repeating(case, scores, Case::input), scale: Number::Stored(case.input(&[1])) })
        }
        5 => Some(Dropout::Random {
            probability: 0.3,
            seed: case.integers(&[1], 0..=99),
            offset: case.integers(&[1], 0..=99),
        }),
        _ => None,
    };
    let hiding = |case: &mut Case, dims: &[usize]| {
        case.input_of(case.data_type, dims, |random| if random.u8(..4) == 0 { f64::NEG_INFINITY } else { random.f64() })
    };
    let q = input(case, q);
    let attention = Attention {
        precision: case.program.precision([&q.view]),
        q,
        k: shared(case, k),
        v: shared(case, v),
        keys,
        scale: Number::Constant((d as f64).sqrt().recip()),
        mask: case.one_in(3).then(|| repeating(case, scores, hiding)),
        keys_seen: None,
        queries_seeing: None,
        band: Band { left, right, bottom_right: case.one_in(2) },
        lengths: case
            .one_in(3)
            .then(|| (case.integers(&[batch], -1..=queries as i64 + 1), case.integers(&[batch], -1..=keys as i64 + 1))),
        slopes: case.one_in(4).then(|| case.input_of(DataType::Float, &[heads], |random| random.f64() / 500.0)),
        sink: case.one_in(4).then(|| case.input(&[heads])),
        dropout,
        pass,
    };
    case.program.push(Primitive::Attention(Box::new(attention)));
}

#[test]
fn forward() {
    check(200, &["keys split"], |case| attend(case, false));
}

#[test]
fn backward() {
    check(150, &["queries split"], |case| attend(case, true));
}
