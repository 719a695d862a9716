//! Attention with every option.

use ferrodnn_graph::Domain;
use ferrodnn_ir::{
    Attention, AttentionPass, Band, DataType, Dropout, Number, Placement, Precision, Primitive, Sequence, Space, View,
    packed_strides,
};

use super::{Case, Draw};

/// The forward pass and, half of the time, the backward pass on its results.
pub fn attention(seed: u64) -> Case {
    let mut draw = Draw::new(seed);
    let (batch, [heads, k_heads, v_heads]) =
        (draw.pick(&[1, 2]), draw.pick(&[[1, 1, 1], [2, 2, 2], [4, 1, 1], [6, 2, 2], [2, 1, 2]]));
    let [queries, keys] =
        draw.pick(&[[1, 700], [3, 1100], [64, 64], [100, 37], [130, 200], [260, 260], [33, 300], [400, 400]]);
    let (batch, heads) = if queries * keys > 60_000 { (1, heads.min(2)) } else { (batch, heads) };
    let [d, dv] =
        draw.pick(&[[64, 64], [64, 64], [128, 128], [128, 128], [256, 256], [40, 40], [96, 64], [20, 7], [320, 272]]);
    let (is_training, is_ragged) = (draw.chance(0.5), draw.chance(0.15));
    let is_paged = !is_training && !is_ragged && draw.chance(0.25);
    let precision = Precision::holding(draw.data_type);

    let lengths = [queries, keys].map(|most| (0..batch).map(|_| draw.rng.i64(0..=most as i64 + 2)).collect::<Vec<_>>());
    let shift = draw.pick(&[0, 0, 3]);
    // A ragged batch starts where the one before it ends, or a few elements later.
    let place = |draw: &mut Draw, view: View, lengths: &[i64]| {
        let step = |length: i64| length.min(view.dims[2] as i64) * view.strides[2] as i64 + shift;
        let starts = lengths.iter().scan(0, |start, &length| Some(std::mem::replace(start, *start + step(length))));
        let placement = if is_ragged { Placement::Ragged(draw.integers(starts.collect())) } else { Placement::Dense };
        Sequence { view, placement }
    };
    let strides = |draw: &mut Draw, dims: [usize; 4]| match is_ragged || draw.chance(0.3) {
        true => vec![dims[1] * dims[2] * dims[3], dims[3], dims[1] * dims[3], 1],
        false => draw.strides(&dims, 3),
    };
    let input = |draw: &mut Draw, dims: [usize; 4], lengths: &[i64]| {
        let strides = strides(draw, dims);
        let view = draw.filled(draw.data_type, &dims, &strides, Domain::Between(-2.0, 2.0));
        place(draw, view, lengths)
    };
    let output = |draw: &mut Draw, name: &str, dims: [usize; 4], lengths: &[i64]| {
        let (strides, data_type) =
            (strides(draw, dims), if dims[3] == 1 { precision.data_type() } else { draw.data_type });
        let view = draw.program.output(name, data_type, &dims, &strides);
        place(draw, view, lengths)
    };
    let cache = |draw: &mut Draw, heads: usize, width: usize| {
        if !is_paged {
            return input(draw, [batch, heads, keys, width], &lengths[1]);
        }
        let page = draw.pick(&[16, 24, 128]);
        let (pages, dims) = (batch * keys.div_ceil(page), [batch, keys.div_ceil(page)]);
        let table = Domain::Exactly((0..pages).map(|_| draw.rng.i64(-1..=pages as i64)).collect());
        let table = draw.filled(DataType::Int32, &dims, &packed_strides(&dims), table);
        Sequence { view: draw.input(&[pages, heads, page, width], 3), placement: Placement::Paged(table) }
    };

    let scores = [batch, heads, queries, keys];
    let mask_dims = [draw.pick(&[1, batch]), draw.pick(&[1, heads]), draw.pick(&[1, queries, queries]), keys];
    let forward = Attention {
        q: input(&mut draw, [batch, heads, queries, d], &lengths[0]),
        k: cache(&mut draw, k_heads, d),
        v: cache(&mut draw, v_heads, dv),
        keys,
        scale: match draw.chance(0.2) {
            true => Number::Stored(draw.filled(DataType::Float, &[1], &[1], Domain::Between(-0.1, 0.1))),
            false => Number::Constant((d as f64).sqrt().recip()),
        },
        mask: draw.chance(0.4).then(|| mask(&mut draw, mask_dims).broadcast(&scores)),
        keys_seen: None,
        queries_seeing: None,
        band: Band {
            left: draw.pick(&[None, None, None, Some(20), Some(150)]),
            right: draw.pick(&[None, None, Some(0), Some(0), Some(70)]),
            // With only one key in sight, a query's gradient would be all cancellation.
            bottom_right: draw.chance(0.4) || queries == 1,
        },
        lengths: (is_ragged || draw.chance(0.25)).then(|| lengths.clone().map(|values| draw.integers(values)).into()),
        slopes: draw.chance(0.15).then(|| draw.filled(DataType::Float, &[heads], &[1], Domain::Between(0.0, 0.05))),
        sink: draw.chance(0.15).then(|| draw.input(&[heads], 0)),
        dropout: match draw.rng.usize(..10) {
            0 => Some(Dropout::Random {
                probability: 0.25,
                seed: draw.integers(vec![7]),
                offset: draw.integers(vec![9]),
            }),
            1 => Some(Dropout::Given {
                mask: draw.input(&mask_dims, 3).broadcast(&scores),
                scale: Number::Constant(1.5),
            }),
            _ => None,
        },
        pass: AttentionPass::Forward {
            o: output(&mut draw, "o", [batch, heads, queries, dv], &lengths[0]),
            stats: (is_training || draw.chance(0.3))
                .then(|| output(&mut draw, "stats", [batch, heads, queries, 1], &lengths[0])),
            max: draw.chance(0.1).then(|| output(&mut draw, "max", [batch, heads, queries, 1], &lengths[0])),
            sum_exp: draw.chance(0.1).then(|| output(&mut draw, "sum_exp", [batch, heads, queries, 1], &lengths[0])),
        },
        precision,
    };
    draw.program.push(Primitive::Attention(Box::new(forward.clone())));
    if let (true, AttentionPass::Forward { o, stats: Some(stats), .. }) = (is_training, forward.pass.clone()) {
        let pass = AttentionPass::Backward {
            o,
            stats,
            d_o: input(&mut draw, [batch, heads, queries, dv], &lengths[0]),
            dq: output(&mut draw, "dq", [batch, heads, queries, d], &lengths[0]),
            dk: output(&mut draw, "dk", [batch, k_heads, keys, d], &lengths[1]),
            dv: output(&mut draw, "dv", [batch, v_heads, keys, dv], &lengths[1]),
            d_mask: forward.mask.as_ref().map(|_| draw.output("d_mask", &mask_dims, 3).broadcast(&scores)),
        };
        draw.program.push(Primitive::Attention(Box::new(Attention { pass, ..forward.clone() })));
    }
    let Attention { band, mask, dropout, lengths, .. } = forward;
    let flags = [
        ("ragged", is_ragged),
        ("paged", is_paged),
        ("mask", mask.is_some()),
        ("dropout", dropout.is_some()),
        ("lengths", lengths.is_some()),
    ];
    let flags: Vec<_> = flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name).collect();
    draw.finish(format!("attention of {scores:?}, widths {d} and {dv}, {band:?}, {flags:?}"))
}

/// A bias, or what hides the keys outside a span for each row: causal, padded, in a window, or with holes.
fn mask(draw: &mut Draw, dims @ [.., rows, keys]: [usize; 4]) -> View {
    if draw.chance(0.3) {
        return draw.input(&dims, 3);
    }
    let (window, hole, mut values) = (draw.pick(&[40, keys]), draw.pick(&[None, None, Some(keys / 3)]), Vec::new());
    let is_causal = draw.chance(0.5);
    for _ in 0..dims[0] * dims[1] {
        let kept = draw.rng.usize(..keys / 2)..draw.rng.usize(keys / 3..=keys);
        for row in 0..rows {
            let end = if is_causal { (row + 1 + keys).saturating_sub(rows) } else { keys };
            let is_seen = |key| kept.contains(&key) && key < end && key + window >= end && hole != Some(key);
            values.extend((0..keys).map(|key| i64::from(is_seen(key))));
        }
    }
    let strides = packed_strides(&dims);
    let is_seen = draw.filled(DataType::Int32, &dims, &strides, Domain::Exactly(values));
    let (mask, space) = (draw.program.temporary("mask", draw.data_type, &dims, &strides), Space::new(&dims));
    // In a row that it fills, a finite stand-in leaves all keys in sight. In floats it would leave few bits of the scores.
    let least = if draw.data_type.bits() == 16 { -65504.0 } else { f64::NEG_INFINITY };
    space.store(&mask, space.load(&is_seen).select(0.0, draw.pick(&[f64::NEG_INFINITY, least])));
    draw.program.push_loop(space);
    mask
}
