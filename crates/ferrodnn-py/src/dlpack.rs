//! Borrowing the memory of any array that speaks DLPack.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use ferrodnn::{DataType, Device, Stream};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyType};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const ROCM: i32 = 10;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    dims: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    delete: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// `DLPackExchangeAPI`, through which PyTorch answers without running any Python.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    older: *const c_void,
    allocate: *const c_void,
    export: unsafe extern "C" fn(*mut pyo3::ffi::PyObject, *mut *mut Managed) -> i32,
    import: *const c_void,
    peek: *const c_void,
    current_stream: unsafe extern "C" fn(i32, i32, *mut Stream) -> i32,
}

impl Exchange {
    fn of(kind: &Bound<'_, PyType>) -> PyResult<Option<&'static Self>> {
        static CAPSULE: TypeAttribute = TypeAttribute::new("__dlpack_c_exchange_api__");
        let table = CAPSULE.of(kind)?.and_then(|capsule| pointer(&capsule, c"dlpack_exchange_api"));
        // SAFETY: a capsule of this name holds a table that lasts as long as the process, with its version first.
        Ok(table.map(|table| unsafe { table.cast::<Self>().as_ref() }).filter(|exchange| exchange.version[0] == 1))
    }
}

/// An attribute that few types have. Each is asked once, since asking for one that is missing costs an exception.
struct TypeAttribute {
    name: &'static str,
    known: PyOnceLock<Py<PyDict>>,
}

impl TypeAttribute {
    const fn new(name: &'static str) -> Self {
        Self { name, known: PyOnceLock::new() }
    }

    fn of<'py>(&self, kind: &Bound<'py, PyType>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = kind.py();
        let known = self.known.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        if !known.contains(kind)? {
            known.set_item(kind, kind.getattr_opt(self.name)?)?;
        }
        Ok(known.get_item(kind)?.filter(|attribute| !attribute.is_none()))
    }
}

/// An array's memory, which stays alive as long as this does.
pub struct Borrowed {
    tensor: NonNull<Tensor>,
    flags: u64,
    owner: Owner,
}

enum Owner {
    /// A capsule that is not marked as used releases its tensor itself.
    Capsule(#[allow(dead_code, reason = "it is only kept alive")] Py<PyAny>),
    Exchange(NonNull<Managed>, &'static Exchange),
}

impl Borrowed {
    /// For work on a stream of a device, or on its default one.
    pub fn for_use_on(array: &Bound<'_, PyAny>, device: Device, stream: Option<usize>) -> PyResult<Self> {
        // NumPy refuses to be told of a stream, even when it holds managed memory.
        static HOST_INTERFACE: TypeAttribute = TypeAttribute::new("__array_interface__");
        let has_streams = device != Device::Cpu && HOST_INTERFACE.of(&array.get_type())?.is_none();
        // DLPack calls CUDA's default stream 1, and HIP's 0.
        let default_stream = usize::from(matches!(device, Device::Cuda(_)));
        Self::new(array, has_streams.then(|| stream.unwrap_or(0).max(default_stream)))
    }

    /// A library with another stream than `stream` is asked to order its work before that one's.
    pub fn new(array: &Bound<'_, PyAny>, stream: Option<usize>) -> PyResult<Self> {
        let py = array.py();
        let kind = array.get_type();
        // PyTorch negates some views by a flag, which DLPack drops.
        static IS_NEGATED: TypeAttribute = TypeAttribute::new("is_neg");
        if IS_NEGATED.of(&kind)?.map_or(Ok(false), |is_negated| is_negated.call1((array,))?.is_truthy())? {
            return Err(PyBufferError::new_err("the array is negated lazily: call resolve_neg() on it"));
        }
        if let Some(exchange) = Exchange::of(&kind)? {
            return Self::exchanged(array, exchange);
        }
        let Some(export) = array.getattr_opt(intern!(py, "__dlpack__"))? else {
            return Err(PyTypeError::new_err(format!("a {} is no DLPack array", kind.name()?)));
        };
        let options = PyDict::new(py);
        options.set_item(intern!(py, "stream"), stream)?;
        options.set_item(intern!(py, "max_version"), (1, 0))?;
        let capsule = export.call((), Some(&options)).or_else(|error| {
            options.del_item(intern!(py, "max_version"))?;
            if error.is_instance_of::<PyTypeError>(py) { export.call((), Some(&options)) } else { Err(error) }
        })?;
        let (tensor, flags) = match pointer(&capsule, c"dltensor_versioned") {
            // SAFETY: a capsule of this name holds a `Managed` of the major version that was asked for.
            Some(managed) => unsafe { managed.cast::<Managed>().as_ref() }.parts(),
            // The older struct starts with its tensor.
            None => {
                (pointer(&capsule, c"dltensor").ok_or_else(|| PyBufferError::new_err("no DLPack capsule"))?.cast(), 0)
            }
        };
        Ok(Self { tensor, flags, owner: Owner::Capsule(capsule.unbind()) })
    }

    fn exchanged(array: &Bound<'_, PyAny>, exchange: &'static Exchange) -> PyResult<Self> {
        let mut managed = ptr::null_mut();
        // SAFETY: the table is that of the array's type. The call writes one pointer, or sets an exception.
        let succeeded = unsafe { (exchange.export)(array.as_ptr(), &mut managed) } == 0;
        let managed = NonNull::new(managed).filter(|_| succeeded).ok_or_else(|| PyErr::fetch(array.py()))?;
        // SAFETY: the struct is ours until we delete it.
        let (tensor, flags) = unsafe { managed.as_ref() }.parts();
        Ok(Self { tensor, flags, owner: Owner::Exchange(managed, exchange) })
    }

    fn tensor(&self) -> &Tensor {
        // SAFETY: the owner keeps it alive.
        unsafe { self.tensor.as_ref() }
    }

    pub fn is_read_only(&self) -> bool {
        self.flags & READ_ONLY != 0
    }

    pub fn is_copy(&self) -> bool {
        self.flags & IS_COPIED != 0
    }

    pub fn address(&self) -> *mut u8 {
        self.tensor().data.wrapping_add(self.tensor().byte_offset as usize)
    }

    pub fn dims(&self) -> &[i64] {
        self.axes(self.tensor().dims).unwrap_or_default()
    }

    pub fn stride(&self, axis: usize) -> i64 {
        self.axes(self.tensor().strides)
            .map_or_else(|| self.dims()[axis + 1..].iter().product(), |strides| strides[axis])
    }

    pub fn strides(&self) -> Vec<i64> {
        (0..self.dims().len()).map(|axis| self.stride(axis)).collect()
    }

    fn axes(&self, numbers: *const i64) -> Option<&[i64]> {
        // SAFETY: dims and strides are null or have an entry for each axis.
        (!numbers.is_null()).then(|| unsafe { std::slice::from_raw_parts(numbers, self.tensor().rank as usize) })
    }

    pub fn device(&self) -> Option<Device> {
        match self.tensor().device {
            [CPU | PINNED, _] => Some(Device::Cpu),
            [CUDA | CUDA_MANAGED, number] => Some(Device::Cuda(number as usize)),
            [ROCM, number] => Some(Device::Hip(number as usize)),
            _ => None,
        }
    }

    /// Managed memory is on every NVIDIA GPU. It is not on the CPU, which would have to wait for them.
    pub fn is_on(&self, device: Device) -> bool {
        self.device() == Some(device) || matches!((self.tensor().device, device), ([CUDA_MANAGED, _], Device::Cuda(_)))
    }

    pub fn data_type(&self) -> Option<DataType> {
        use DataType::*;
        let Tensor { code, bits, lanes, .. } = self.tensor();
        Some(match (code, bits, lanes) {
            (0, 8, 1) => Int8,
            (0, 32, 1) => Int32,
            (0, 64, 1) => Int64,
            (1, 8, 1) => Uint8,
            (2, 16, 1) => Half,
            (2, 32, 1) => Float,
            (2, 64, 1) => Double,
            (4, 16, 1) => BFloat16,
            (6, 8, 1) => Boolean,
            (10, 8, 1) => Fp8E4M3,
            (11, 8, 1) => Fp8E4M3Fnuz,
            (12, 8, 1) => Fp8E5M2,
            (13, 8, 1) => Fp8E5M2Fnuz,
            (14, 8, 1) => Fp8E8M0,
            _ => return None,
        })
    }

    /// The stream that the array's library now queues its work on, if it tells.
    pub fn current_stream(&self, py: Python<'_>) -> PyResult<Option<Stream>> {
        let (Owner::Exchange(_, exchange), [kind @ (CUDA | ROCM), number]) = (&self.owner, self.tensor().device) else {
            return Ok(None);
        };
        let mut stream = ptr::null_mut();
        // SAFETY: the call writes one pointer, or sets an exception.
        if unsafe { (exchange.current_stream)(kind, number, &mut stream) } == 0 {
            Ok(Some(stream))
        } else {
            Err(PyErr::fetch(py))
        }
    }
}

impl Managed {
    fn parts(&self) -> (NonNull<Tensor>, u64) {
        (NonNull::from(&self.tensor), self.flags)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Owner::Exchange(managed, _) = self.owner {
            // SAFETY: the struct is ours to delete.
            unsafe { managed.as_ref().delete.map(|delete| delete(managed.as_ptr())) };
        }
    }
}

fn pointer(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<NonNull<c_void>> {
    capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok()
}
