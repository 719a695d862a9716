//! Copies that give a tensor the type, layout and alignment that a kernel needs.

use std::cmp::Reverse;

use ferrodnn_ir::{DataType, View, dense_strides};

use super::planner::Planner;
use crate::body::{joined, longest_run};
use crate::kernel::{Divisor, FieldValue, Grid, KernelBuilder, TensorMap};
use crate::target::ACCESS_BYTES;

/// A copy into a tensor that may be larger. What the source does not cover becomes zero.
pub(super) struct Repack {
    pub from: View,
    pub to: View,
    /// The axis that is contiguous in `to`.
    pub inner: usize,
    /// Where the source starts along each axis but the inner one.
    pub margins: Vec<usize>,
    /// Two axes along which only equal coordinates are copied.
    pub diagonal: Option<[usize; 2]>,
}

impl Repack {
    pub fn new(from: &View, to: &View, inner: usize) -> Self {
        Self { from: from.clone(), to: to.clone(), inner, margins: vec![0; to.dims.len()], diagonal: None }
    }

    pub fn plan(mut self, planner: &mut Planner) {
        self.join_axes();
        let Self { from, to, inner, margins, diagonal } = self;
        // The source's contiguous axis comes second, so that a block is a run in both tensors.
        let mut order: Vec<_> = (0..to.dims.len()).filter(|&axis| axis != inner && to.dims[axis] > 1).collect();
        order.sort_by_key(|&axis| (from.strides[axis] != 1, to.strides[axis]));
        order.insert(0, inner);
        let arrange = |view: &View| {
            view.with_axes(order.iter().map(|&axis| (view.dims[axis], view.strides[axis])).chain([(1, 0)]))
        };
        let (from, to) = (arrange(&from), arrange(&to));
        let margins: Vec<_> = order.iter().map(|&axis| margins[axis]).chain([0]).collect();
        let place = |axis| order.iter().position(|&own| own == axis).map_or(-1, |place| place as isize);
        let diagonal = diagonal.map_or([-1; 2], |axes| axes.map(place));

        let run = |view: &View, axis: usize| {
            let suits = |run| view.dims[axis].is_multiple_of(run) && planner.buffers.is_aligned(view, axis, run);
            longest_run(ACCESS_BYTES / view.data_type.bytes(1).max(2), suits)
        };
        let is_whole = to.dims[1] == from.dims[1] && !diagonal.contains(&1);
        let (width, height) = (run(&to, 0), if is_whole { run(&from, 1) } else { 1 });
        let mut blocks = to.dims.clone();
        (blocks[0], blocks[1]) = (blocks[0] / width, blocks[1] / height);
        let count: usize = blocks.iter().product();
        let lanes =
            if from.strides[1] == 1 { longest_run(4, |lanes| blocks[0].is_multiple_of(lanes)) } else { blocks[0] };
        blocks[0] /= lanes;
        let items = (16 / (width * height)).clamp(1, 4);

        let mut kernel = KernelBuilder::new("repack");
        kernel.constant("RANK", to.dims.len()).constant("WIDTH", width).constant("HEIGHT", height);
        kernel.constant("ITEMS", items).constants("DIAGONAL", diagonal);
        kernel.field("from", &from).field("to", &to).field("count", count).field("lanes", Divisor(lanes));
        kernel.field("blocks", FieldValue::array(blocks.into_iter().map(Divisor)));
        kernel.field("margins", FieldValue::array(margins)).field("sizes", FieldValue::array(from.dims.clone()));
        planner.launch(kernel, Grid::covering(count.div_ceil(items), 256), "a repacking copy");
    }

    /// Longer axes allow wider accesses.
    fn join_axes(&mut self) {
        let is_free = |axis: &usize| {
            let on_diagonal = self.diagonal.is_some_and(|axes| axes.contains(axis));
            *axis != self.inner && !on_diagonal && self.from.dims[*axis] == self.to.dims[*axis]
        };
        let mut axes: Vec<_> = (0..self.to.dims.len()).filter(is_free).collect();
        axes.sort_by_key(|&axis| Reverse(self.to.strides[axis]));
        for pair in axes.windows(2) {
            if let Some(both) = joined(&self.from, pair[0], pair[1]).zip(joined(&self.to, pair[0], pair[1])) {
                (self.from, self.to) = both;
            }
        }
    }
}

/// What TMA is to read.
#[derive(Clone, Copy)]
pub(super) struct Boxed {
    pub element: DataType,
    /// The axis that must be contiguous.
    pub inner: usize,
    /// How many leading axes may have stride 0.
    pub batch_rank: usize,
}

impl Boxed {
    /// Whether TMA can take the view as it is.
    pub fn fits(self, planner: &Planner, view: &View) -> bool {
        view.data_type == self.element
            && view.axes().skip(self.batch_rank).all(|(size, stride)| size == 1 || stride != 0)
            && planner.buffers.is_aligned(view, self.inner, self.unit())
    }

    /// The view, or else a copy of it that fits.
    pub fn prepare(self, planner: &mut Planner, view: &View) -> View {
        if self.fits(planner, view) { view.clone() } else { self.copy(planner, view) }
    }

    /// A copy that fits, with zeros up to the next whole unit of its inner axis.
    pub fn copy(self, planner: &mut Planner, view: &View) -> View {
        let repeats = |axis: usize| axis < self.batch_rank && view.strides[axis] == 0;
        let distinct =
            view.with_axes(view.axes().enumerate().map(|(axis, own)| if repeats(axis) { (1, 0) } else { own }));
        let mut dims = distinct.dims.clone();
        dims[self.inner] = dims[self.inner].next_multiple_of(self.unit());
        let nesting: Vec<_> = (0..dims.len()).map(|axis| usize::from(axis != self.inner)).collect();
        let mut copy = planner.buffers.scratch(self.element, &dims, &dense_strides(&dims, &nesting));
        Repack::new(&distinct, &copy, self.inner).plan(planner);
        copy.dims = distinct.dims;
        copy.broadcast(&view.dims)
    }

    fn unit(self) -> usize {
        TensorMap::UNIT_BYTES / self.element.bytes(1)
    }
}
