//! Strides without gaps, and the orders of axes that they come from. An order lists the axes from outermost in.

use std::cmp::Reverse;

/// The strides that nest the axes in this order.
pub(crate) fn nested(dims: &[i64], order: &[usize]) -> Vec<i64> {
    let (mut strides, mut step) = (vec![0; dims.len()], 1_i64);
    for &axis in order.iter().rev() {
        strides[axis] = step;
        // A tensor that is large enough to saturate is refused when its layout is checked.
        step = step.saturating_mul(dims[axis]);
    }
    strides
}

/// Row-major order.
pub(crate) fn packed(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// Row-major order, but with axis 1 innermost.
pub(crate) fn channels_last(rank: usize) -> Vec<usize> {
    let mut order = packed(rank);
    order.sort_by_key(|&axis| axis == 1);
    order
}

/// The order that these strides have. Axes of size 1 cause ties, which hipDNN breaks towards channels-last if the
/// strides look like it.
pub(crate) fn order_of(strides: &[i64]) -> Vec<usize> {
    let looks_channels_last = match strides {
        [batch, channel, rest @ ..] => {
            strides.iter().all(|stride| (channel..=batch).contains(&stride)) && rest.iter().any(|other| other > channel)
        }
        _ => false,
    };
    let mut order = packed(strides.len());
    order.sort_by_key(|&axis| (Reverse(strides[axis]), looks_channels_last && axis == 1));
    order
}

/// Whether each axis steps over all the axes inside it, so that no two elements share a place.
pub(crate) fn are_disjoint(dims: &[i64], strides: &[i64]) -> bool {
    let mut axes = order_of(strides).into_iter().rev().filter(|&axis| dims[axis] > 1);
    axes.try_fold(0, |last, axis| (strides[axis] > last).then(|| last + strides[axis] * (dims[axis] - 1))).is_some()
}

/// Whether the elements fill their span exactly.
pub(crate) fn are_dense(dims: &[i64], strides: &[i64]) -> bool {
    let dense = nested(dims, &order_of(strides));
    (0..dims.len()).all(|axis| dims[axis] == 1 || strides[axis] == dense[axis])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_channel_does_not_hide_the_layout() {
        assert_eq!(order_of(&[25, 1, 5, 1]), [0, 2, 3, 1]);
        assert_eq!(order_of(&[25, 25, 5, 1]), [0, 1, 2, 3]);
        assert_eq!(order_of(&[8, 1, 1, 1]), [0, 1, 2, 3]);
        assert_eq!(nested(&[2, 3, 4, 5], &channels_last(4)), [60, 1, 15, 3]);
    }
}
