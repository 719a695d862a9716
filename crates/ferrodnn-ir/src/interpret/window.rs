//! Pooling, by its definition.

use super::{Cells, flatten};
use crate::{Pooling, Scalar, Window};

pub(super) fn run(window: &Window, cells: &Cells) {
    let (x, y) = if window.backward { (&window.output, &window.input) } else { (&window.input, &window.output) };
    let mut dx = vec![0.0; if window.backward { x.volume() } else { 0 }];
    let place_in_plane = |input: &[usize]| flatten(input[2..].iter().copied(), &x.dims[2..]) as i64;

    cells.for_each_index(&y.dims, |output| {
        // The index in x of each of the window's elements; `None` for padding.
        let members = (0..window.size.iter().product()).map(|number: usize| -> Option<Vec<usize>> {
            let tap = |i: usize| number / window.size[i + 1..].iter().product::<usize>() % window.size[i];
            let spatial =
                window.slides.iter().enumerate().map(|(i, slide)| slide.input(output[2 + i], tap(i), x.dims[2 + i]));
            output[..2].iter().copied().map(Some).chain(spatial).collect()
        });
        let real = || members.clone().flatten();
        let divisor = match window.pooling {
            Pooling::Average { counts_padding: true } => members.len(),
            Pooling::Average { counts_padding: false } => real().count().max(1),
            Pooling::Max { .. } => 1,
        } as f64;

        if window.backward {
            let winner = window.index.as_ref().filter(|_| matches!(window.pooling, Pooling::Max { .. }));
            let winner = winner.map(|index| cells.read(index, index.position(output)).as_i64());
            for input in real().filter(|input| winner.is_none_or(|winner| winner == place_in_plane(input))) {
                dx[flatten(input.iter().copied(), &x.dims)] += cells.float(y, output) / divisor;
            }
        } else if let Pooling::Max { zero_padding } = window.pooling {
            let candidates = members.filter_map(|input| match input {
                Some(input) => Some((cells.float(x, &input), place_in_plane(&input))),
                None => zero_padding.then_some((0.0, -1)),
            });
            let beats = |new: f64, best: f64| new > best || (new.is_nan() && !best.is_nan());
            let best = candidates.reduce(|best, new| if beats(new.0, best.0) { new } else { best });
            let (value, place) = best.unwrap_or((y.data_type.min_finite(), -1));
            cells.write(y, y.position(output), Scalar::Float(value));
            if let Some(index) = &window.index {
                cells.write(index, index.position(output), Scalar::Int(place));
            }
        } else {
            let sum: f64 = real().map(|input| cells.float(x, &input)).sum();
            cells.write(y, y.position(output), Scalar::Float(sum / divisor));
        }
    });
    if window.backward {
        cells.write_all(x, dx);
    }
}
