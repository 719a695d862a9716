//! Strided windows onto buffers.

use std::cmp::Reverse;

use crate::{BufferId, DataType};

/// A tensor inside a buffer: the element at index `i` is number `offset + Σ i[axis] × strides[axis]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// Where the elements are.
    pub buffer: BufferId,
    /// The buffer's element type.
    pub data_type: DataType,
    /// The position of the first element, counted in elements.
    pub offset: usize,
    /// The size of each axis.
    pub dims: Vec<usize>,
    /// The step along each axis, counted in elements. Zero repeats an element.
    pub strides: Vec<usize>,
}

impl View {
    /// The number of elements.
    pub fn volume(&self) -> usize {
        self.dims.iter().product()
    }

    /// The number of elements that differ in place, taking only zero strides to repeat.
    pub fn distinct(&self) -> usize {
        self.axes().filter(|&(_, stride)| stride != 0).map(|(size, _)| size).product()
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> usize {
        1 + self.axes().map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    /// The size and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        self.dims.iter().copied().zip(self.strides.iter().copied())
    }

    /// The position of an element in the buffer. Axes past the end of `index` are taken at zero.
    #[inline]
    pub fn position(&self, index: &[usize]) -> usize {
        self.offset + index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum::<usize>()
    }

    /// The same buffer and offset under other axes.
    pub fn with_axes(&self, axes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let (dims, strides) = axes.into_iter().unzip();
        Self { dims, strides, ..*self }
    }

    /// Repeats the view to fill `dims`, aligning axes from the right. Axes of size 1 get stride 0.
    pub fn broadcast(&self, dims: &[usize]) -> Self {
        let mut own = self.axes().rev();
        let mut strides = vec![0; dims.len()];
        for ((stride, &size), (own_size, own_stride)) in strides.iter_mut().zip(dims).rev().zip(&mut own) {
            assert!(own_size == size || own_size == 1, "{:?} does not broadcast to {dims:?}", self.dims);
            *stride = if own_size == 1 { 0 } else { own_stride };
        }
        assert!(own.all(|(size, _)| size == 1), "{:?} does not broadcast to {dims:?}", self.dims);
        Self { dims: dims.to_vec(), strides, ..*self }
    }

    /// The view whose axis `i` is this one's axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        self.with_axes(order.iter().map(|&axis| (self.dims[axis], self.strides[axis])))
    }

    /// `count` positions of one axis, `step` apart, from `start` on.
    pub fn sliced(&self, axis: usize, start: usize, count: usize, step: usize) -> Self {
        assert!(start + (count - 1) * step < self.dims[axis], "the slice leaves axis {axis}");
        let mut view = self.clone();
        view.offset += start * self.strides[axis];
        view.dims[axis] = count;
        view.strides[axis] *= if count == 1 { 0 } else { step };
        view
    }

    /// The same elements in the same row-major order under other dims, if strides can express that.
    pub fn reshaped(&self, dims: &[usize]) -> Option<Self> {
        assert_eq!(self.volume(), dims.iter().product::<usize>(), "a reshape keeps the volume");
        let mut own = self.axes().rev().filter(|&(size, _)| size > 1);
        let mut strides = vec![0; dims.len()];
        // The evenly spaced run of elements that has not been handed out yet.
        let (mut run, mut step) = (1, 0);
        for (stride, &size) in strides.iter_mut().zip(dims).rev().filter(|(_, size)| **size > 1) {
            while run % size != 0 {
                let (own_size, own_stride) = own.next()?;
                if run == 1 {
                    step = own_stride;
                } else if own_stride != step * run {
                    return None;
                }
                run *= own_size;
            }
            *stride = step;
            (run, step) = (run / size, step * size);
        }
        Some(Self { dims: dims.to_vec(), strides, ..*self })
    }
}

/// Row-major strides without gaps.
pub fn packed_strides(dims: &[usize]) -> Vec<usize> {
    dense_strides(dims, &vec![0; dims.len()])
}

/// Strides without gaps whose axes nest as in `hint`. Axes with equal hints keep their order.
pub fn dense_strides(dims: &[usize], hint: &[usize]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..dims.len()).collect();
    order.sort_by_key(|&axis| Reverse(hint[axis]));
    let (mut strides, mut step) = (vec![0; dims.len()], 1);
    for axis in order.into_iter().rev() {
        strides[axis] = step;
        step *= dims[axis];
    }
    strides
}

/// Visits every index of `dims` in row-major order.
pub fn for_each_index(dims: &[usize], mut visit: impl FnMut(&[usize])) {
    for_each_index_while(dims, |index| {
        visit(index);
        true
    });
}

/// The same, for as long as `visit` gives true.
pub(crate) fn for_each_index_while(dims: &[usize], mut visit: impl FnMut(&[usize]) -> bool) {
    let mut index = vec![0; dims.len()];
    for _ in 0..dims.iter().product() {
        if !visit(&index) {
            return;
        }
        for (i, &size) in index.iter_mut().zip(dims).rev() {
            *i += 1;
            if *i < size {
                break;
            }
            *i = 0;
        }
    }
}

/// The bytes of the widest access that a device makes.
pub(crate) const WIDEST_ACCESS: usize = 16;

/// The greatest common divisor of two sizes or strides.
pub fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    fn view(dims: &[usize], strides: &[usize]) -> View {
        Program::default().input("x", DataType::Float, dims, strides)
    }

    #[test]
    fn a_reshape_joins_only_axes_that_follow_each_other_in_memory() {
        let gapped = view(&[4, 2, 3], &[10, 3, 1]);
        assert_eq!(gapped.reshaped(&[2, 2, 6]).unwrap().strides, [20, 10, 1]);
        assert_eq!(gapped.reshaped(&[4, 3, 2]).unwrap().strides, [10, 2, 1]);
        assert_eq!(gapped.reshaped(&[8, 3]), None);
    }

    #[test]
    fn broadcasting_aligns_from_the_right() {
        assert_eq!(view(&[3, 1], &[7, 1]).broadcast(&[2, 3, 4]).strides, [0, 7, 0]);
    }

    #[test]
    fn dense_strides_close_gaps_and_keep_the_nesting() {
        assert_eq!(dense_strides(&[2, 3, 4], &[100, 1, 10]), [12, 1, 3]);
    }
}
