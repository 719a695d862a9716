//! Proving that two strided tensors in one buffer share no byte.

use crate::Layout;

/// Whether `first`, and `second` at `distance` bytes after it, keep to different parts of some period, as the `dq`,
/// `dk` and `dv` of one packed projection do.
pub(super) fn are_interleaved(first: &Layout, second: &Layout, distance: usize) -> bool {
    let keep_apart = |period: usize| {
        let start = distance % period;
        reach(first, period) <= start && start + reach(second, period) <= period
    };
    let has_whole_bytes = |layout: &Layout| layout.data_type.bits() >= 8;
    has_whole_bytes(first) && has_whole_bytes(second) && steps(first).any(|(_, step)| step > 0 && keep_apart(step))
}

/// The size of each axis, and its step in bytes.
fn steps(layout: &Layout) -> impl Iterator<Item = (usize, usize)> {
    layout.dims.iter().zip(&layout.strides).map(|(&size, &stride)| (size, layout.data_type.bytes(stride)))
}

/// How far into a period the bytes of a tensor reach, if it starts with the period.
fn reach(layout: &Layout, period: usize) -> usize {
    layout.data_type.bytes(1) + steps(layout).map(|(size, step)| (size - 1) * (step % period)).sum::<usize>()
}
