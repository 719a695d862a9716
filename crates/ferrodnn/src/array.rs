//! Tensors with their elements, in host memory.

use ferrodnn_graph::ensure;

use crate::buffer::HostAllocation;
use crate::{Layout, Result, Scalar};

/// The elements of a tensor of any type, in host memory. See [`Plan::run`](crate::Plan::run).
pub struct Array {
    layout: Layout,
    memory: HostAllocation,
}

impl Array {
    /// An array whose bytes are all zero.
    pub fn zeros(layout: Layout) -> Result<Self> {
        Ok(Self { memory: HostAllocation::zeros(layout.bytes())?, layout })
    }

    /// An array of the first of these values in logical row-major order, each rounded to the layout's type.
    pub fn from_values(layout: Layout, values: impl IntoIterator<Item = Scalar>) -> Result<Self> {
        let (mut array, mut values, mut count) = (Self::zeros(layout)?, values.into_iter(), 0);
        let Self { layout, memory } = &mut array;
        layout.for_each_position(|position| {
            if let Some(value) = values.next() {
                value.write(layout.data_type, memory.bytes_mut(), position);
                count += 1;
            }
        });
        ensure!(count == layout.volume(), "there are {count} values for dims {:?}", layout.dims);
        Ok(array)
    }

    /// The same elements under the type and strides of a layout with the same dims.
    pub fn converted(&self, layout: Layout) -> Result<Self> {
        ensure!(layout.dims == self.layout.dims, "the dims are {:?}, but must be {:?}", self.layout.dims, layout.dims);
        Self::from_values(layout, self.values())
    }

    /// The type, dims and strides.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The elements in logical row-major order.
    pub fn values(&self) -> impl Iterator<Item = Scalar> {
        let Layout { data_type, dims, strides, .. } = &self.layout;
        (0..self.layout.volume()).map(move |number| {
            let step = |(rest, position), (size, stride)| (rest / size, position + rest % size * stride);
            Scalar::read(*data_type, self.bytes(), dims.iter().zip(strides).rev().fold((number, 0), step).1)
        })
    }

    /// The memory, gaps included.
    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// The memory, gaps included.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.memory.bytes_mut()
    }
}

impl Clone for Array {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.layout.clone()).expect("there is memory for a copy");
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Array").field(&self.layout).finish()
    }
}
