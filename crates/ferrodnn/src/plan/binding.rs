//! Executing a plan safely.

use std::marker::PhantomData;

use ferrodnn_graph::{ensure, error};

use super::{Launch, Plan};
use crate::buffer::Region;
use crate::{DataType, Device, Error, Memory, Result, ShapeOverride, Tensor, TensorId, ValidGraph};

/// A tensor of a graph, and the memory that holds it during one execution.
///
/// The memory is laid out as the tensor's strides say, and lies on the plan's device unless it is a run-time scalar.
#[derive(Debug)]
pub struct Binding<'a> {
    tensor: TensorId,
    region: Region,
    is_writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Binding<'a> {
    /// Memory that the plan reads.
    pub fn input(tensor: TensorId, memory: &'a (impl Memory + ?Sized)) -> Self {
        Self { tensor, region: memory.region(), is_writable: false, borrow: PhantomData }
    }

    /// Memory that the plan writes.
    pub fn output(tensor: TensorId, memory: &'a mut (impl Memory + ?Sized)) -> Self {
        Self { tensor, region: memory.region_mut(), is_writable: true, borrow: PhantomData }
    }

    fn check(&self, graph: &ValidGraph, device: Device) -> Result<()> {
        let (tensor, Region { bytes, element, device: place, .. }) = (&graph[self.tensor], &self.region);
        let home = if tensor.is_runtime_scalar { Device::Cpu } else { device };
        ensure!(*place == home, "{} must be on {home}, but its memory is on {place}", tensor.label());
        check_holds(tensor, *element, *bytes)
    }
}

impl Plan {
    /// Executes the plan, or on a GPU queues it on the default stream.
    ///
    /// Every input and output needs a binding, except run-time scalars that have a default. Constants take none.
    /// The
    /// [workspace](Self::workspace) may hold anything, and can be used again.
    pub fn execute(&self, bindings: &[Binding], workspace: &mut (impl Memory + ?Sized)) -> Result<()> {
        self.execute_resized(bindings, workspace, &[])
    }

    /// Executes with other shapes for some tensors, none larger than the graph's. The graph must have
    /// `is_override_shape_enabled` set. Each call validates the shapes, and the first with new ones plans for them.
    pub fn execute_resized(
        &self,
        bindings: &[Binding],
        workspace: &mut (impl Memory + ?Sized),
        overrides: &[ShapeOverride],
    ) -> Result<()> {
        self.execute_part(bindings, workspace, overrides, None)
    }

    /// Executes all kernels, or `only` one on what a whole execution has left in the same memory.
    pub(crate) fn execute_part(
        &self,
        bindings: &[Binding],
        workspace: &mut (impl Memory + ?Sized),
        overrides: &[ShapeOverride],
        only: Option<usize>,
    ) -> Result<()> {
        let resized = if overrides.is_empty() { None } else { Some(self.graph()?.resized(overrides)?) };
        let graph = resized.as_ref().map_or_else(|| self.graph(), Ok)?;
        self.check_bindings(graph, bindings)?;
        let (workspace, needed, device) = (workspace.region_mut(), self.workspace_size(), self.engine.handle.device());
        ensure!(workspace.bytes >= needed, "the workspace has {} bytes, but needs {needed}", workspace.bytes);
        ensure!(workspace.device == device || needed == 0, "the workspace must be on {device}");
        let addresses = bindings.iter().map(|binding| (graph.uid(binding.tensor), binding.region.address));
        // SAFETY: each operand has memory of its size on the right device, and that of outputs and of the workspace is
        // borrowed exclusively. GPU memory is a `Buffer`, which waits for queued work before it is copied or freed.
        unsafe { self.execute_raw(addresses, &Launch { only, ..Launch::new(workspace.address).overrides(overrides) }) }
    }

    fn check_bindings(&self, graph: &ValidGraph, bindings: &[Binding]) -> Result<()> {
        for binding in bindings {
            let tensor = graph.get(binding.tensor).ok_or_else(foreign_tensor)?;
            let is_output = graph.is_output(binding.tensor);
            let is_operand = is_output || graph.is_input(binding.tensor);
            ensure!(is_operand, "{} is neither an input nor an output, so it takes no memory", tensor.label());
            ensure!(binding.is_writable || !is_output, "{} is an output, but is bound as an input", tensor.label());
            let is_constant = self.is_constant(graph.uid(binding.tensor));
            ensure!(!is_constant, "{} was fixed as a constant when the plan was built", tensor.label());
            binding.check(graph, self.engine.handle.device())?;
        }
        // Our engines find what is missing as they sort the addresses, but a plugin takes them on trust.
        if !self.engine.is_built_in() {
            for id in graph.operands().filter(|&id| graph[id].value.is_none() && !self.is_constant(graph.uid(id))) {
                let is_bound = bindings.iter().any(|binding| binding.tensor == id);
                ensure!(is_bound, NotSet, "{} has no buffer", graph[id].label());
            }
        }
        Ok(())
    }
}

pub(crate) fn foreign_tensor() -> Error {
    error!(Invalid, "a tensor is from another graph: find it in the plan's own by uid or by name")
}

/// Checks that this many bytes of this type of element can hold a tensor of a valid graph.
pub(crate) fn check_holds(tensor: &Tensor, element: DataType, bytes: usize) -> Result<()> {
    let data_type = tensor.data_type.unwrap_or(element);
    let is_typed_alike = element == data_type || element == DataType::Uint8;
    ensure!(is_typed_alike, "{} has type {data_type}, but its memory holds {element}", tensor.label());
    let last: i64 = tensor.dims.iter().zip(&tensor.strides).map(|(size, stride)| (size - 1) * stride).sum();
    let needed = data_type.bytes(last as usize + 1);
    ensure!(bytes >= needed, "{} needs {needed} bytes, but its memory has {bytes}", tensor.label());
    Ok(())
}
