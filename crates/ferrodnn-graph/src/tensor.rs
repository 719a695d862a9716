//! What a graph says about a tensor.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrodnn_ir::{DataType, Scalar};

use crate::schema::Presence;
use crate::{Result, ensure};

/// A tensor of one [`Graph`](crate::Graph), and of its clones and plans. The default refers to none.
///
/// A graph that is read from a file or from descriptors has ids of its own: find its tensors by uid or by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId {
    pub(crate) origin: Origin,
    pub(crate) index: usize,
}

/// What tells the ids of one graph from another's. Each default is new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Origin(u64);

impl Default for Origin {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Origin {
    pub fn id(self, index: usize) -> TensorId {
        TensorId { origin: self, index }
    }
}

impl TensorId {
    /// As an output port, asks [`Graph::add`](crate::Graph::add) for a new virtual tensor.
    pub const NEW: Self = Self { origin: Origin(0), index: usize::MAX };

    /// How many tensors were added to its graph before it.
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.index
    }
}

impl Default for TensorId {
    fn default() -> Self {
        Self::NEW
    }
}

/// The description of a tensor. What is left empty is filled in when the graph is validated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// Its number in files and in the C API. Without one it gets the smallest that is unused.
    pub uid: Option<i64>,
    /// Any text; it need not be unique.
    pub name: String,
    /// Without one, a virtual tensor has the graph's intermediate type and any other its io type.
    pub data_type: Option<DataType>,
    /// The sizes in logical order, such as `N, C, H, W`, whatever the layout.
    pub dims: Vec<i64>,
    /// The layout, in elements. Without strides an input is row-major, and an output follows its operation's rule.
    pub strides: Vec<i64>,
    /// Whether it is an intermediate, for which the caller supplies no buffer.
    pub is_virtual: bool,
    /// The value of a scalar: a constant, or the default of a run-time scalar.
    pub value: Option<Scalar>,
    /// Whether it is a scalar that is read from host memory at each execution.
    pub is_runtime_scalar: bool,
    /// For a ragged batch, the tensor that holds the offset of each of its entries.
    pub ragged_offset: Option<TensorId>,
    /// The elements in one unit of those offsets. With the stride between tokens, they count tokens.
    pub ragged_offset_multiplier: i64,
    /// What the address of its buffer is a multiple of, in bytes. A GPU relies on it. The CPU needs only that of an
    /// element, and for an input not even that if less is stated here.
    pub alignment: i64,
}

record!(Tensor {
    Attribute uid: Option<i64> = (0, HIPDNN_ATTR_TENSOR_UNIQUE_ID = 1300).defaults_to(0),
    Attribute name: String = (1, HIPDNN_ATTR_TENSOR_NAME_EXT = 1301),
    Attribute data_type: Option<DataType> = (2, HIPDNN_ATTR_TENSOR_DATA_TYPE = 1302).presence(Presence::Required),
    Attribute dims: Vec<i64> = (4, HIPDNN_ATTR_TENSOR_DIMENSIONS = 1303),
    Attribute strides: Vec<i64> = (3, HIPDNN_ATTR_TENSOR_STRIDES = 1304),
    Attribute is_virtual: bool = (5, HIPDNN_ATTR_TENSOR_IS_VIRTUAL = 1305).stored_as("virtual"),
    Attribute is_runtime_scalar: bool = (8, HIPDNN_ATTR_TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT = 1308)
        .stored_as("is_runtime_pass_by_value"),
    Attribute ragged_offset: Option<TensorId> = (9, HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC = 1310),
    Attribute alignment: i64 = (10, HIPDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 1309).defaults_to(Tensor::DEFAULT_ALIGNMENT),
    Attribute ragged_offset_multiplier: i64 = (11, HIPDNN_ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER = 1311)
        .defaults_to(1).recent(),
});

impl Default for Tensor {
    fn default() -> Self {
        Self {
            uid: None,
            name: String::new(),
            data_type: None,
            dims: Vec::new(),
            strides: Vec::new(),
            is_virtual: false,
            value: None,
            is_runtime_scalar: false,
            ragged_offset: None,
            ragged_offset_multiplier: 1,
            alignment: Self::DEFAULT_ALIGNMENT,
        }
    }
}

impl Tensor {
    pub(crate) const DEFAULT_ALIGNMENT: i64 = 16;

    /// A tensor of these sizes, for which the caller supplies a buffer.
    pub fn new(dims: impl Into<Vec<i64>>) -> Self {
        Self { dims: dims.into(), ..Self::default() }
    }

    /// A virtual tensor, whose sizes its operation infers.
    pub fn intermediate() -> Self {
        Self { is_virtual: true, ..Self::default() }
    }

    /// A constant scalar of type `Double`.
    pub fn constant(value: f64) -> Self {
        Self { value: Some(Scalar::Float(value)), ..Self::new([1]).data_type(DataType::Double) }
    }

    /// A constant scalar of type `Int64`.
    pub fn integer(value: i64) -> Self {
        Self { value: Some(Scalar::Int(value)), ..Self::new([1]).data_type(DataType::Int64) }
    }

    /// A scalar that is read from host memory at each execution.
    pub fn runtime_scalar(data_type: DataType) -> Self {
        Self { is_runtime_scalar: true, ..Self::new([1]).data_type(data_type) }
    }

    /// Sets the uid.
    #[must_use]
    pub fn uid(self, uid: i64) -> Self {
        Self { uid: Some(uid), ..self }
    }

    /// Sets the name.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the element type.
    #[must_use]
    pub fn data_type(self, data_type: DataType) -> Self {
        Self { data_type: Some(data_type), ..self }
    }

    /// Sets the sizes.
    #[must_use]
    pub fn dims(self, dims: impl Into<Vec<i64>>) -> Self {
        Self { dims: dims.into(), ..self }
    }

    /// Sets the strides.
    #[must_use]
    pub fn strides(self, strides: impl Into<Vec<i64>>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// Sets strides without gaps, with the last axis innermost: NCHW for an image.
    #[must_use]
    pub fn row_major(self) -> Self {
        let strides = crate::strides::nested(&self.dims, &crate::strides::packed(self.dims.len()));
        self.strides(strides)
    }

    /// Sets strides without gaps, with axis 1 innermost: NHWC for an image.
    #[must_use]
    pub fn channels_last(self) -> Self {
        let strides = crate::strides::nested(&self.dims, &crate::strides::channels_last(self.dims.len()));
        self.strides(strides)
    }

    /// Whether it is a constant or run-time scalar.
    pub fn is_by_value(&self) -> bool {
        self.value.is_some() || self.is_runtime_scalar
    }

    /// How messages refer to it: `tensor 3 "bias"`.
    pub fn label(&self) -> String {
        let uid = self.uid.map(|uid| format!(" {uid}")).unwrap_or_default();
        if self.name.is_empty() { format!("tensor{uid}") } else { format!("tensor{uid} {:?}", self.name) }
    }

    /// The type and the bits of the value.
    pub(crate) fn value_bits(&self) -> Option<(DataType, u64)> {
        // JSON has only one NaN, so all count as that.
        let value = self.value.map(|value| if value.as_f64().is_nan() { Scalar::Float(f64::NAN) } else { value });
        self.data_type.zip(value).map(|(data_type, value)| (data_type, value.encode(data_type)))
    }
}

/// Checks that files and descriptors can hold a value of this type.
pub(crate) fn check_value_type(data_type: DataType) -> Result<()> {
    ensure!(data_type.bits() >= 8 && data_type != DataType::Fp8E8M0, "a by-value scalar cannot have type {data_type}");
    Ok(())
}
