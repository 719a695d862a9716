//! Your own code as a node of a graph.
//!
//! ```
//! use ferrodnn::custom::Call;
//! use ferrodnn::ops::custom_op;
//! use ferrodnn::{Binding, DataType, Device, Graph, Handle, Tensor};
//!
//! let handle = Handle::new(Device::Cpu)?;
//! handle.register("example.reverse", |call: &Call| {
//!     let (x, y) = (call.input::<f32>(0)?, call.output::<f32>(0)?);
//!     y.iter().zip(x.iter().rev()).for_each(|(y, &x)| y.set(x));
//!     Ok(())
//! });
//!
//! let mut graph = Graph::new(DataType::Float);
//! let (x, y) = (graph.input("x", [3]), graph.tensor(Tensor::new([3])));
//! graph.add(custom_op("example.reverse").inputs([x]).outputs([y]));
//!
//! let (plan, mut result) = (handle.build(&graph)?, [0.0_f32; 3]);
//! plan.execute(&[Binding::input(x, &[1.0_f32, 2.0, 3.0]), Binding::output(y, &mut result)], &mut plan.workspace()?)?;
//! assert_eq!(result, [3.0, 2.0, 1.0]);
//! # Ok::<(), ferrodnn::Error>(())
//! ```

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, PoisonError, RwLock};

use ferrodnn_graph::ops::CustomOp;
use ferrodnn_graph::{Context as _, CustomOps, ensure, error};
use ferrodnn_ir::{Failure, Opaque, OpaqueCall};

use crate::{DataType, Device, Element, Error, ErrorKind, Handle, Layout, Node, Result, Stream, TensorId, ValidGraph};

/// The code behind a [custom operation](crate::ops::custom_op). A function of a [`Call`] is one for the CPU.
pub trait CustomOperation: Send + Sync {
    /// Says how many bytes of workspace a node needs, or why it is declined. It may be asked more than once for a plan.
    ///
    /// Unless it is overridden, it accepts any node on the CPU.
    fn prepare(&self, signature: &Signature) -> Result<usize> {
        ensure!(signature.device == Device::Cpu, Unsupported, "it does not run on {}", signature.device);
        Ok(0)
    }

    /// Writes every element of the outputs, or on a GPU queues that work on the call's stream.
    fn run(&self, call: &Call) -> Result<()>;
}

impl<F: Fn(&Call) -> Result<()> + Send + Sync> CustomOperation for F {
    fn run(&self, call: &Call) -> Result<()> {
        self(call)
    }
}

/// All that a graph says about one custom node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// The node's `data`.
    pub payload: Vec<u8>,
    /// The declared layout of each input.
    pub inputs: Vec<Layout>,
    /// The declared layout of each output.
    pub outputs: Vec<Layout>,
    /// Where their memory is. That of a run-time scalar is always the host's.
    pub device: Device,
}

impl Signature {
    pub(crate) fn new(graph: &ValidGraph, op: &CustomOp, device: Device) -> Self {
        let layouts = |ids: &[TensorId]| ids.iter().map(|&id| graph.layout(id)).collect();
        Self { payload: op.data.clone(), inputs: layouts(&op.inputs), outputs: layouts(&op.outputs), device }
    }
}

/// One execution of a custom node. Slices span whole tensors; their [`Layout`]s say where each element is.
pub struct Call<'a> {
    signature: &'a Signature,
    /// The address of each input, and then of each output.
    address: &'a dyn Fn(usize) -> *mut u8,
    workspace: *mut [u8],
    stream: Stream,
}

impl<'a> Call<'a> {
    /// # Safety
    /// Each address must point to its whole tensor, and nobody else may use the outputs or the workspace, or write the
    /// inputs, while the call lives.
    pub(crate) unsafe fn new(
        signature: &'a Signature,
        address: &'a dyn Fn(usize) -> *mut u8,
        workspace: *mut [u8],
        stream: Stream,
    ) -> Self {
        Self { signature, address, workspace, stream }
    }

    /// The payload, layouts and device.
    pub fn signature(&self) -> &Signature {
        self.signature
    }

    /// The elements of an input, on the CPU.
    pub fn input<T: Element>(&self, number: usize) -> Result<&[T]> {
        let elements = self
            .elements(&self.signature.inputs, number, self.input_address(number))
            .at(|| format!("input {number}"))?;
        let (start, bytes) = (elements.addr(), elements.len() * size_of::<T>());
        let is_apart = |(output, layout): (usize, &Layout)| {
            let other = self.output_address(output).addr();
            start + bytes <= other || other + layout.bytes() <= start
        };
        ensure!(
            self.signature.outputs.iter().enumerate().all(is_apart),
            "input {number} is interleaved with an output"
        );
        // SAFETY: the memory holds that many aligned elements, which no output shares and nobody else writes.
        Ok(unsafe { &*elements })
    }

    /// The elements of an output, on the CPU. They hold anything at first.
    pub fn output<T: Element>(&self, number: usize) -> Result<&[Cell<T>]> {
        let elements = self.elements::<T>(&self.signature.outputs, number, self.output_address(number));
        // SAFETY: the memory holds that many aligned elements, which only this thread uses, and only as cells.
        Ok(unsafe { &*(elements.at(|| format!("output {number}"))? as *const [Cell<T>]) })
    }

    /// The workspace that [`CustomOperation::prepare`] asked for, on the CPU.
    pub fn workspace(&self) -> Result<&[Cell<u8>]> {
        self.check_is_on_host()?;
        // SAFETY: only this thread uses the workspace, and only as cells.
        Ok(if self.workspace.is_empty() { &[] } else { unsafe { &*(self.workspace as *const [Cell<u8>]) } })
    }

    /// The address of an input on the device, or null if there is no such input.
    pub fn input_address(&self, number: usize) -> *mut u8 {
        if number < self.signature.inputs.len() { (self.address)(number) } else { std::ptr::null_mut() }
    }

    /// The address of an output on the device, or null if there is no such output.
    pub fn output_address(&self, number: usize) -> *mut u8 {
        let Signature { inputs, outputs, .. } = self.signature;
        if number < outputs.len() { (self.address)(inputs.len() + number) } else { std::ptr::null_mut() }
    }

    /// The address of the workspace on the device.
    pub fn workspace_address(&self) -> *mut u8 {
        self.workspace.cast()
    }

    /// The stream to queue work on.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    fn elements<T: Element>(&self, layouts: &[Layout], number: usize, address: *mut u8) -> Result<*mut [T]> {
        self.check_is_on_host()?;
        let layout = layouts.get(number).ok_or_else(|| error!(Invalid, "the node has only {}", layouts.len()))?;
        let (declared, asked) = (layout.data_type, T::DATA_TYPE);
        ensure!(asked == declared || asked == DataType::Uint8, "it has type {declared}, not {asked}");
        ensure!(!address.is_null() && address.cast::<T>().is_aligned(), "its address is null or misaligned");
        Ok(std::ptr::slice_from_raw_parts_mut(address.cast(), layout.bytes() / size_of::<T>()))
    }

    fn check_is_on_host(&self) -> Result<()> {
        ensure!(self.signature.device == Device::Cpu, "its memory is on {}: use its address", self.signature.device);
        Ok(())
    }
}

/// Runs code, and turns its panic into an error of this kind.
#[doc(hidden)]
#[inline]
pub fn contained<T>(kind: ErrorKind, code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(kind, format_args!("it panicked: {}", message.unwrap_or("without a message"))))
    })
}

/// A handle's custom operations, by id.
#[derive(Default)]
pub(crate) struct Registry(RwLock<HashMap<String, Arc<dyn CustomOperation>>>);

impl Registry {
    pub fn insert(&self, id: String, operation: Arc<dyn CustomOperation>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(id, operation);
    }

    fn get(&self, id: &str) -> Option<Arc<dyn CustomOperation>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }
}

#[doc(hidden)]
impl CustomOps for Handle {
    fn prepare(&self, graph: &ValidGraph, node: &Node, op: &CustomOp) -> Result<(Arc<dyn OpaqueCall>, usize)> {
        let id = op.custom_op_id.clone();
        let operation = match self.0.custom_ops.get(&id) {
            Some(registered) => registered,
            None => Arc::new(crate::plugin::Delegated::new(self, graph, node, op)?),
        };
        let signature = Signature::new(graph, op, self.device());
        let workspace_size =
            contained(ErrorKind::Device, || operation.prepare(&signature)).at(|| format!("custom op {id:?}"))?;
        Ok((Arc::new(Prepared { id, operation, signature }), workspace_size))
    }
}

struct Prepared {
    id: String,
    operation: Arc<dyn CustomOperation>,
    signature: Signature,
}

impl OpaqueCall for Prepared {
    unsafe fn run(
        &self,
        kernel: &Opaque,
        memory: &ferrodnn_ir::Memory,
        scratch: *mut u8,
        stream: Stream,
    ) -> Result<(), Failure> {
        let Opaque { inputs, outputs, scratch_size, .. } = kernel;
        let address =
            |number: usize| memory.view(inputs.get(number).unwrap_or_else(|| &outputs[number - inputs.len()]));
        let workspace = std::ptr::slice_from_raw_parts_mut(scratch, *scratch_size);
        // SAFETY: the views have the signature's layouts, and the caller vouches for their memory and the scratch.
        let call = unsafe { Call::new(&self.signature, &address, workspace, stream) };
        contained(ErrorKind::Device, || self.operation.run(&call))
            .map_err(|error| Failure::Other(format!("custom op {:?}: {error}", self.id)))
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}
