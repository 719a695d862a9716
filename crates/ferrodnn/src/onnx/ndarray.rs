//! Conversions to and from `ndarray`'s arrays.

use ferrodnn_graph::error;
use ndarray::{ArrayView, ArrayViewD, Dimension};

use super::Tensor;
use crate::{Element, Error, Result};

/// It borrows an array in standard layout, and copies any other.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for Tensor<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        match array.to_slice() {
            Some(elements) => Tensor::new(array.shape(), elements),
            None => Tensor::new(array.shape(), &Vec::from_iter(array.iter().copied()))?.into_owned(),
        }
    }
}

impl Tensor<'_> {
    /// Its elements as an array, if they have this type. It needs the feature `ndarray`.
    pub fn as_array<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.as_slice()?).map_err(|cause| error!(Invalid, "{cause}"))
    }
}
