//! A tensor as Hopper's TMA sees it.

use ferrodnn_ir::{BufferId, View};

/// One axis of a [`TensorMap`], and what a copy takes along it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BoxAxis {
    /// The view's axis, or `None` for one of size 1.
    pub axis: Option<usize>,
    pub count: usize,
    /// The distance between the elements taken.
    pub step: usize,
}

impl BoxAxis {
    pub fn new(axis: impl Into<Option<usize>>, count: usize) -> Self {
        Self { axis: axis.into(), count, step: 1 }
    }
}

/// Five axes, the contiguous one first, and the box that one copy takes. A box's rows are swizzled by their width.
#[derive(Clone, Debug)]
pub(crate) struct TensorMap {
    pub buffer: BufferId,
    pub offset_bytes: usize,
    pub element_bytes: usize,
    pub sizes: [u64; Self::RANK],
    pub stride_bytes: [u64; Self::RANK],
    pub box_sizes: [u32; Self::RANK],
    pub steps: [u32; Self::RANK],
}

impl TensorMap {
    pub const RANK: usize = 5;
    /// The size and alignment of the driver's encoding.
    pub const BYTES: usize = 128;
    pub const ALIGNMENT: usize = 64;
    /// What the address and every stride but the first must be a multiple of.
    pub const UNIT_BYTES: usize = 16;
    pub const MOST_STEP: usize = 8;
    /// The most elements that a box may span along an axis, the skipped ones included.
    pub const MOST_EXTENT: usize = 256;

    /// Axes that are not listed have size 1. So has one of stride 0, which the kernel must not move along.
    pub fn new(view: &View, axes: &[BoxAxis]) -> Self {
        let axes: [_; Self::RANK] = std::array::from_fn(|i| axes.get(i).copied().unwrap_or(BoxAxis::new(None, 1)));
        let moving = axes.map(|own| own.axis.filter(|&axis| view.dims[axis] > 1 && view.strides[axis] != 0));
        let bytes = |elements| view.data_type.bytes(elements);
        Self {
            buffer: view.buffer,
            offset_bytes: bytes(view.offset),
            element_bytes: bytes(1),
            sizes: moving.map(|axis| axis.map_or(1, |axis| view.dims[axis]) as u64),
            stride_bytes: moving.map(|axis| axis.map_or(Self::UNIT_BYTES, |axis| bytes(view.strides[axis])) as u64),
            box_sizes: axes.map(|axis| ((axis.count - 1) * axis.step + 1) as u32),
            steps: axes.map(|axis| axis.step as u32),
        }
    }

    /// Whether the memory after a box's rows is likely to be wanted soon.
    pub fn has_long_rows(&self) -> bool {
        self.sizes[0] as usize * self.element_bytes >= 256
    }

    pub fn row_bytes(&self) -> usize {
        self.box_sizes[0] as usize * self.element_bytes
    }
}
