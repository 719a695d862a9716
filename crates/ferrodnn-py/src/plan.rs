//! Executing a plan on DLPack arrays.

use std::cell::Cell;
use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, OnceLock};

use ferrodnn::internal::Workspaces;
use ferrodnn::{Array, Buffer, Device, Launch, Layout, Scalar, ShapeOverride, Tensor, TensorId, ValidGraph};
use ferrodnn_graph::{Context, ensure, error};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use crate::dlpack::Borrowed;
use crate::error::{InvalidError, OrRaise, exception};
use crate::graph::{Graph, borrowed};
use crate::signals::Signals;

thread_local! {
    /// The workspace of every plan that this thread executes on the CPU.
    static WORKSPACE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// What a custom operation has raised during the execution that is under way.
    pub static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

#[pyclass(frozen, module = "ferrodnn._native")]
pub struct Plan {
    inner: ferrodnn::Plan,
    /// Of the inputs and then the outputs.
    uids: Arc<[i64]>,
    /// In the same order. They take a whole graph to make, which the PyTorch backend does without.
    ports: OnceLock<Vec<Port>>,
    /// Shared by all its sizes.
    workspaces: Arc<Workspaces>,
}

/// The arguments of one execution, with what keeps their memory alive.
#[derive(Default)]
struct Arguments {
    arrays: Vec<Borrowed>,
    scalars: Vec<Array>,
    /// By uid.
    addresses: Vec<(i64, usize)>,
    overrides: Vec<ShapeOverride>,
    stream: usize,
}

struct Port {
    id: TensorId,
    uid: i64,
    tensor: Tensor,
    layout: Layout,
    is_output: bool,
}

#[pymethods]
impl Plan {
    fn graph(&self) -> PyResult<Graph> {
        Ok(ferrodnn::Graph::clone(self.inner.graph().or_raise()?).into())
    }

    /// The number in the graph of each input and output, and which it is.
    fn ports(&self) -> PyResult<Vec<(usize, &str)>> {
        let role = |port: &Port| match port.is_output {
            true => "output",
            false if self.inner.is_constant(port.uid) => "constant",
            false => "input",
        };
        Ok(self.described_ports()?.iter().map(|port| (port.id.index(), role(port))).collect())
    }

    /// The number of each input that is run in place, and of its output.
    fn heirs(&self) -> Vec<(usize, usize)> {
        self.inner.heirs().iter().map(|(input, output)| (input.index(), output.index())).collect()
    }

    fn resized(&self, py: Python<'_>, sizes: HashMap<String, i64>) -> PyResult<Self> {
        let inner = py.detach(|| self.inner.resized(&borrowed(&sizes))).or_raise()?;
        Ok(Self { inner, uids: self.uids.clone(), ports: OnceLock::new(), workspaces: self.workspaces.clone() })
    }

    /// Those of some ports, if the engine tells.
    fn strides(&self, ports: Vec<usize>) -> Option<Vec<&[usize]>> {
        ports.into_iter().map(|port| Some(&self.inner.layout(*self.uids.get(port)?)?.strides[..])).collect()
    }

    fn engine(&self) -> &str {
        self.inner.engine().name()
    }

    fn device(&self) -> String {
        self.inner.engine().handle().device().to_string()
    }

    fn workspace_size(&self) -> usize {
        self.inner.workspace_size()
    }

    fn kernels(&self) -> Vec<(String, String, [Vec<String>; 3], f64)> {
        let kernels = self.inner.kernels().into_iter();
        kernels.map(|it| (it.kind, it.method, [it.nodes, it.reads, it.writes], it.flops)).collect()
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.inner.to_bytes().or_raise()
    }

    fn __str__(&self) -> String {
        self.inner.to_string()
    }

    /// Takes an array, a number or `None` for each port. `workspace` is an array of bytes, which only a GPU needs.
    fn execute(
        &self,
        py: Python<'_>,
        values: Vec<Bound<'_, PyAny>>,
        workspace: Option<Bound<'_, PyAny>>,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let given = self.arguments(py, &values, stream)?;
        let device = self.inner.engine().handle().device();
        let workspace = workspace.map(|array| Borrowed::for_use_on(&array, device, stream)).transpose()?;
        let workspace = workspace.as_ref().map_or(0, |array| array.address().expose_provenance());
        // SAFETY: each array was checked against its tensor, and stays borrowed. The package allocates the workspace.
        unsafe { self.launch(py, &given.addresses, workspace, given.stream, &given.overrides) }
    }

    /// The same with a workspace of our own, and until the device has finished.
    fn execute_and_wait(&self, py: Python<'_>, values: Vec<Bound<'_, PyAny>>, stream: Option<usize>) -> PyResult<()> {
        let (given, handle) = (self.arguments(py, &values, stream)?, self.inner.engine().handle());
        let run = |workspace: &mut Buffer| {
            let workspace = workspace.as_ptr().expose_provenance();
            // SAFETY: each array was checked against its tensor. They and the workspace stay borrowed until the end.
            let launched = unsafe { self.launch(py, &given.addresses, workspace, given.stream, &given.overrides) };
            py.detach(|| handle.synchronize()).map(|()| launched)
        };
        self.workspaces.lend(&self.inner, run).or_raise()?
    }

    /// For the PyTorch backend, which has made the plan for its tensors: an address for each port, unchecked.
    fn execute_addresses(
        &self,
        py: Python<'_>,
        addresses: Vec<usize>,
        workspace: usize,
        stream: usize,
    ) -> PyResult<()> {
        let addresses: Vec<_> = self.uids.iter().copied().zip(addresses).collect();
        // SAFETY: the backend vouches for the addresses.
        unsafe { self.launch(py, &addresses, workspace, stream, &[]) }
    }

    /// Values that suit each input, by uid and in logical order, for tests.
    fn random_inputs(&self, seed: u64) -> PyResult<Vec<(i64, Vec<f64>)>> {
        let graph = self.inner.graph().or_raise()?;
        let inputs = ferrodnn::internal::random_inputs(graph, seed).or_raise()?;
        Ok(inputs.iter().map(|(&id, array)| (graph.uid(id), array.values().map(Scalar::as_f64).collect())).collect())
    }
}

impl Plan {
    pub fn new(inner: ferrodnn::Plan) -> PyResult<Self> {
        let graph = inner.graph().or_raise()?;
        let uids = graph.operands().map(|id| graph.uid(id)).collect();
        Ok(Self { inner, uids, ports: OnceLock::new(), workspaces: Arc::default() })
    }

    /// Without a `stream`, the current one of the arrays' library is taken, or else the default one.
    fn arguments(&self, py: Python<'_>, values: &[Bound<'_, PyAny>], stream: Option<usize>) -> PyResult<Arguments> {
        let (device, mut given) = (self.inner.engine().handle().device(), Arguments::default());
        for (port, value) in self.described_ports()?.iter().zip(values).filter(|(_, value)| !value.is_none()) {
            if port.tensor.is_runtime_scalar && (value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>()) {
                let number = value.extract().map(Scalar::Int).or_else(|_| value.extract().map(Scalar::Float))?;
                let scalar = Array::from_values(port.layout.clone(), [number]).or_raise()?;
                given.addresses.push((port.uid, scalar.bytes().as_ptr().expose_provenance()));
                given.scalars.push(scalar);
                continue;
            }
            let home = if port.tensor.is_runtime_scalar { Device::Cpu } else { device };
            let array = Borrowed::for_use_on(value, home, stream).map_err(|cause| port.refusal(py, cause))?;
            let may_resize = self.inner.is_override_shape_enabled();
            given.overrides.extend(port.check(&array, home, may_resize).at(|| port.tensor.label()).or_raise()?);
            given.addresses.push((port.uid, array.address().expose_provenance()));
            given.arrays.push(array);
        }
        let current = given.arrays.iter().find_map(|array| array.current_stream(py).transpose()).transpose()?;
        given.stream = stream.or(current.map(|stream| stream.expose_provenance())).unwrap_or(0);
        Ok(given)
    }

    fn described_ports(&self) -> PyResult<&[Port]> {
        let graph = self.inner.graph().or_raise()?;
        Ok(self.ports.get_or_init(|| graph.operands().map(|id| Port::new(graph, id)).collect()))
    }

    /// # Safety
    /// As for [`ferrodnn::Plan::execute_raw`], except that the CPU is given its workspace here.
    unsafe fn launch(
        &self,
        py: Python<'_>,
        addresses: &[(i64, usize)],
        workspace: usize,
        stream: usize,
        overrides: &[ShapeOverride],
    ) -> PyResult<()> {
        let signals = Signals::new();
        let is_interrupted = || signals.have_raised();
        let outcome = py.detach(|| {
            let (mut host, mut workspace) = (WORKSPACE.take(), ptr::with_exposed_provenance_mut(workspace));
            if self.inner.engine().handle().device() == Device::Cpu {
                let bytes = self.inner.workspace_size();
                if host.capacity() < bytes {
                    host = Vec::new();
                    host.try_reserve_exact(bytes)
                        .map_err(|_| error!(OutOfMemory, "there is no memory for {bytes} bytes"))?;
                }
                workspace = host.as_mut_ptr();
            }
            let launch = Launch::new(workspace).stream(ptr::with_exposed_provenance_mut(stream)).overrides(overrides);
            let addresses = addresses.iter().map(|&(uid, address)| (uid, ptr::with_exposed_provenance_mut(address)));
            // SAFETY: the caller vouches for the rest.
            let outcome = unsafe { self.inner.execute_raw(addresses, &launch.interrupted_by(&is_interrupted)) };
            WORKSPACE.set(host);
            outcome
        });
        signals.into_result()?;
        outcome.map_err(|error| match RAISED.take() {
            Some(interruption) if !interruption.is_instance_of::<PyException>(py) => interruption,
            cause => {
                let raised = exception(error);
                raised.set_cause(py, cause);
                raised
            }
        })
    }
}

impl Port {
    fn new(graph: &ValidGraph, id: TensorId) -> Self {
        Self {
            id,
            uid: graph.uid(id),
            tensor: graph[id].clone(),
            layout: graph.layout(id),
            is_output: graph.is_output(id),
        }
    }

    fn refusal(&self, py: Python<'_>, cause: PyErr) -> PyErr {
        InvalidError::new_err(format!("{}: {}", self.tensor.label(), cause.value(py)))
    }

    /// Checks that an array holds the tensor, and gives its shape if that is to override the tensor's.
    fn check(&self, array: &Borrowed, home: Device, may_resize: bool) -> ferrodnn::Result<Option<ShapeOverride>> {
        let (Tensor { dims, strides, .. }, wanted) = (&self.tensor, self.layout.data_type);
        let place = || array.device().map_or("another device".into(), |device| device.to_string());
        ensure!(array.is_on(home), "it must be on {home}, but the array is on {}", place());
        ensure!(!(self.is_output && array.is_read_only()), "it is an output, but the array is read-only");
        let is_lost = self.is_output && array.is_copy();
        ensure!(!is_lost, "it is an output, but the array's library gave a copy, in which the result would be lost");
        let given = array.data_type().map_or("a type that ferrodnn lacks", |data_type| data_type.name());
        if array.data_type() == Some(ferrodnn::DataType::Uint8) && wanted.bits() < 8 {
            let bytes = self.layout.bytes() as i64;
            ensure!(
                array.dims() == [bytes] && array.stride(0) == 1,
                "its {wanted} elements need a flat array of {bytes} bytes"
            );
            return Ok(None);
        }
        ensure!(array.data_type() == Some(wanted), "it has type {wanted}, but the array has {given}");
        let has_dims = array.dims() == dims;
        let has_strides =
            has_dims && (0..dims.len()).all(|axis| dims[axis] == 1 || array.stride(axis) == strides[axis]);
        if has_strides || array.dims().iter().chain(dims).all(|&size| size == 1) {
            return Ok(None);
        }
        ensure!(has_dims || may_resize, "it has dims {dims:?}, but the array has {:?}", array.dims());
        ensure!(may_resize, "it has strides {strides:?}, but the array has {:?}", array.strides());
        Ok(Some(ShapeOverride::new(self.uid, array.dims(), array.strides())))
    }
}

/// A host array that was checked to hold an input.
pub struct Constant {
    pub id: TensorId,
    array: Borrowed,
    size: usize,
}

impl Constant {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the array has the tensor's layout, so it spans this many bytes.
        unsafe { std::slice::from_raw_parts(self.array.address(), self.size) }
    }
}

pub fn borrow_constants(graph: &Graph, constants: Vec<(isize, Bound<'_, PyAny>)>) -> PyResult<Vec<Constant>> {
    if constants.is_empty() {
        return Ok(Vec::new());
    }
    let valid = graph.inner.validate().or_raise()?;
    let borrow = |(number, array): (isize, Bound<'_, PyAny>)| {
        let id = graph.id(number)?;
        if !valid.is_input(id) {
            return Err(InvalidError::new_err(format!(
                "{} is no input, so it cannot be a constant",
                valid[id].label()
            )));
        }
        let port = Port::new(&valid, id);
        let array = Borrowed::new(&array, None).map_err(|cause| port.refusal(array.py(), cause))?;
        port.check(&array, Device::Cpu, false).at(|| port.tensor.label()).or_raise()?;
        Ok(Constant { id, array, size: port.layout.bytes() })
    };
    constants.into_iter().map(borrow).collect()
}

/// The type, dims and strides of an array.
#[pyfunction]
pub fn describe(array: &Bound<'_, PyAny>) -> PyResult<(&'static str, Vec<i64>, Vec<i64>)> {
    let array = Borrowed::new(array, None)?;
    let data_type =
        array.data_type().ok_or_else(|| InvalidError::new_err("the array has a type that ferrodnn lacks"))?;
    Ok((data_type.name(), array.dims().to_vec(), array.strides()))
}
