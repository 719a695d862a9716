//! How a tensor of a valid graph lies in memory.

use ferrodnn_ir::{DataType, for_each_index, packed_strides};

/// The type of a tensor's elements, and where each one is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The type of the elements.
    pub data_type: DataType,
    /// The sizes in logical order.
    pub dims: Vec<usize>,
    /// The step along each axis, in elements.
    pub strides: Vec<usize>,
}

impl Layout {
    pub(crate) fn new(data_type: DataType, dims: Vec<usize>, strides: Vec<usize>) -> Self {
        Self { data_type, dims, strides }
    }

    /// The same type and dims in row-major order, without gaps.
    #[must_use]
    pub fn packed(&self) -> Self {
        Self::new(self.data_type, self.dims.clone(), packed_strides(&self.dims))
    }

    /// The number of elements.
    pub fn volume(&self) -> usize {
        self.dims.iter().product()
    }

    /// The elements from the first to the last, gaps included: the length of a slice that holds the tensor.
    pub fn span(&self) -> usize {
        1 + self.dims.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    /// The size of a buffer that holds the tensor.
    pub fn bytes(&self) -> usize {
        self.data_type.bytes(self.span())
    }

    /// Where the element with this index is, counted in elements.
    pub fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum()
    }

    /// Visits the position of every element, in logical row-major order.
    pub fn for_each_position(&self, mut visit: impl FnMut(usize)) {
        for_each_index(&self.dims, |index| visit(self.position(index)));
    }
}
