//! What a model takes and gives.

use ferrodnn_graph::ensure;

use super::ElementType;
use crate::buffer::HostAllocation;
use crate::{DataType, Element, Result};

/// A row-major tensor in host memory, which it borrows or owns.
pub struct Tensor<'a> {
    element_type: ElementType,
    shape: Vec<usize>,
    /// Aligned to an element.
    memory: Memory<'a>,
}

enum Memory<'a> {
    Borrowed(&'a [u8]),
    Owned(HostAllocation),
}

impl<'a> Tensor<'a> {
    /// Borrows as many elements as the shape has. That of a scalar is empty.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, elements: &'a [T]) -> Result<Self> {
        Self::from_bytes(type_of(T::DATA_TYPE), shape, bytemuck::cast_slice(elements))
    }

    /// The same for any type, such as `Bool`. The bytes are copied only if they are not aligned to an element.
    pub fn from_bytes(element_type: ElementType, shape: impl Into<Vec<usize>>, bytes: &'a [u8]) -> Result<Self> {
        let (shape, size) = (shape.into(), element_type.size());
        let fits = length(&shape, size) == Some(bytes.len());
        ensure!(fits, "{} bytes are not the elements of {element_type} {shape:?}", bytes.len());
        let tensor = Self { element_type, shape, memory: Memory::Borrowed(bytes) };
        if bytes.as_ptr().addr().is_multiple_of(size) { Ok(tensor) } else { tensor.into_owned() }
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, if they have this type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(
            self.element_type == type_of(T::DATA_TYPE),
            "the tensor holds {}, not {}",
            self.element_type,
            type_of(T::DATA_TYPE)
        );
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The bytes of its elements.
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Borrowed(bytes) => bytes,
            Memory::Owned(allocation) => allocation.bytes(),
        }
    }

    /// A tensor that borrows its elements, such as an output that is the next run's input.
    pub fn view(&self) -> Tensor<'_> {
        Tensor { element_type: self.element_type, shape: self.shape.clone(), memory: Memory::Borrowed(self.bytes()) }
    }

    /// With a copy of its elements, if it borrows them.
    pub fn into_owned(self) -> Result<Tensor<'static>> {
        let allocation = match self.memory {
            Memory::Owned(allocation) => allocation,
            Memory::Borrowed(bytes) => {
                let mut copy = HostAllocation::zeros(bytes.len())?;
                copy.bytes_mut().copy_from_slice(bytes);
                copy
            }
        };
        Ok(Tensor { element_type: self.element_type, shape: self.shape, memory: Memory::Owned(allocation) })
    }
}

/// Graphs lack some of ONNX's types, and carry their elements in wider ones.
impl Tensor<'_> {
    /// In the type that carries it.
    pub(super) fn carried(&self) -> Result<Tensor<'_>> {
        if self.element_type.is_native() {
            return Ok(self.view());
        }
        let (carrier, bytes) = (type_of(self.element_type.carrier()), self.element_type.to_carrier(self.bytes()));
        Tensor::from_bytes(carrier, self.shape(), &bytes)?.into_owned()
    }

    /// The inverse.
    pub(super) fn from_carrier(element_type: ElementType, shape: Vec<usize>, carried: HostAllocation) -> Result<Self> {
        let mut own = carried;
        if !element_type.is_native() {
            let narrow = HostAllocation::zeros(shape.iter().product::<usize>() * element_type.size())?;
            let carried = std::mem::replace(&mut own, narrow);
            element_type.fill_from_carrier(own.bytes_mut(), carried.bytes());
        }
        Ok(Self { element_type, shape, memory: Memory::Owned(own) })
    }
}

/// Room for the elements of a shape, in the type that carries them.
pub(super) fn carrier_for(element_type: ElementType, shape: &[usize]) -> Result<HostAllocation> {
    HostAllocation::zeros(length(shape, element_type.carrier().bytes(1)).unwrap_or(usize::MAX))
}

fn type_of(carrier: DataType) -> ElementType {
    let own = ElementType::ALL.iter().find(|own| own.is_native() && own.carrier() == carrier);
    *own.expect("ONNX has the type of every `Element` and carrier")
}

fn length(shape: &[usize], element: usize) -> Option<usize> {
    shape.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size).filter(|_| isize::try_from(size).is_ok()))
}

impl std::fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensor({} {:?})", self.element_type, self.shape)
    }
}
