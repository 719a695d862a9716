//! CUDA graphs of our own.
//!
//! They are built node by node. Capturing a stream would be spoilt by any thread that waits for the GPU meanwhile.

use std::ffi::c_uint;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::calls::{Handle, call};
use super::context::{Context, Current, Function};
use super::cuda::{self, Cuda};
use crate::error::Result;
use crate::kernel::Grid;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
struct KernelNode {
    function: Handle,
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    parameters: *const *const u8,
    unused: [Handle; 3],
}

impl KernelNode {
    fn new(function: &Function, grid: Grid, parameters: &[*const u8; 1]) -> Self {
        Self {
            function: function.handle,
            grid: [grid.blocks as c_uint, 1, 1],
            block: [grid.threads as c_uint, 1, 1],
            shared_bytes: grid.shared_bytes as c_uint,
            parameters: parameters.as_ptr(),
            unused: [null_mut(); 3],
        }
    }
}

/// A chain of kernels.
pub(crate) struct Graph {
    context: Arc<Context>,
    cuda: &'static Cuda,
    /// It owns the nodes.
    template: Handle,
    executable: Handle,
    nodes: Vec<Handle>,
}

// SAFETY: the driver's graphs may move between threads, and only `&mut self` changes one.
unsafe impl Send for Graph {}

impl Graph {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let ((common, cuda), mut template) = (cuda::functions()?, null_mut());
        // SAFETY: the result outlives the call.
        unsafe { call!(common, cuda.create_graph(&mut template, 0)) }?;
        Ok(Self { context: context.clone(), cuda, template, executable: null_mut(), nodes: Vec::new() })
    }

    /// Adds a kernel at the end.
    ///
    /// # Safety
    /// As for [`Current::launch`], whenever the graph is launched.
    pub unsafe fn push(
        &mut self,
        current: &Current,
        function: &Function,
        grid: Grid,
        parameters: &[u8],
        overlaps: bool,
    ) -> Result<()> {
        // `CUgraphEdgeData`, whose port of departure and type both say 1 for a programmatic launch.
        let edge = [overlaps.into(), 0, overlaps.into(), 0, 0, 0, 0, 0];
        let (cuda, parameters, mut node) = (self.cuda, [parameters.as_ptr()], null_mut());
        let kernel = KernelNode::new(function, grid, &parameters);
        // SAFETY: the driver copies the parameters before it returns, and both nodes are this graph's.
        unsafe {
            call!(current.common, cuda.add_node(&mut node, self.template, null(), 0, (&raw const kernel).cast()))?;
            if let Some(last) = self.nodes.last() {
                call!(current.common, cuda.add_edges(self.template, last, &node, edge.as_ptr(), 1))?;
            }
        }
        self.nodes.push(node);
        Ok(())
    }

    /// Ends the chain, and makes it ready to launch.
    pub fn instantiated(mut self, current: &Current) -> Result<Self> {
        let cuda = self.cuda;
        // SAFETY: the template is ours, and the result outlives the call.
        current.despite_captures(|| unsafe {
            call!(current.common, cuda.instantiate(&mut self.executable, self.template, 0))
        })?;
        Ok(self)
    }

    /// Gives a node another parameter, for later launches.
    ///
    /// # Safety
    /// The function and the grid must be the node's, and the parameter as [`Current::launch`] asks.
    pub unsafe fn update(
        &mut self,
        current: &Current,
        node: usize,
        function: &Function,
        grid: Grid,
        parameters: &[u8],
    ) -> Result<()> {
        let (cuda, parameters) = (self.cuda, [parameters.as_ptr()]);
        let kernel = KernelNode::new(function, grid, &parameters);
        // SAFETY: passed on to the caller. The driver copies the parameters before it returns.
        unsafe {
            call!(current.common, cuda.update_node(self.executable, self.nodes[node], (&raw const kernel).cast()))
        }
    }

    /// # Safety
    /// Its kernels must be loaded and their parameters valid, and the stream be null or one of this context.
    pub unsafe fn launch(&mut self, current: &Current, stream: Handle) -> Result<()> {
        let cuda = self.cuda;
        // SAFETY: passed on to the caller.
        unsafe { call!(current.common, cuda.launch_graph(self.executable, stream)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let Ok(current) = self.context.enter() else { return };
        let parts = [(self.executable, self.cuda.destroy_executable), (self.template, self.cuda.destroy_graph)];
        for (handle, destroy) in parts.into_iter().filter(|(handle, _)| !handle.is_null()) {
            // SAFETY: it is ours alone, and the driver lets its queued launches finish first.
            current.despite_captures(|| unsafe { (destroy.function)(handle) });
        }
    }
}
