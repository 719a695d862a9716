//! CUDA graphs of our own.

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::Arc;

use super::calls::{Handle, RELAXED, call};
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

/// A chain of kernels that is ready to launch.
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
    /// The graph of what `queue` puts on a stream, which must be one kernel for each item. Nothing runs.
    pub fn record<T>(
        context: &Arc<Context>,
        mut items: impl Iterator<Item = T>,
        mut queue: impl FnMut(T, Handle) -> Result<()>,
    ) -> Result<Self> {
        const NON_BLOCKING: c_uint = 1;
        let (current, (common, cuda), mut stream) = (context.enter()?, cuda::functions()?, null_mut());
        let mut graph =
            Self { context: context.clone(), cuda, template: null_mut(), executable: null_mut(), nodes: Vec::new() };
        // SAFETY: the stream is this call's own, and every result outlives its call. After a launch the stream's one
        // dependency is that launch's node.
        current.despite_captures(|| unsafe {
            call!(common, cuda.create_stream(&mut stream, NON_BLOCKING))?;
            let captured = call!(common, cuda.begin_capture(stream, RELAXED)).and_then(|()| {
                let queued = items.try_for_each(|item| {
                    queue(item, stream)?;
                    let (mut status, mut last, mut edges, mut count) = (0, null_mut(), null_mut(), 0);
                    let (no_id, no_graph) = (null_mut(), null_mut());
                    call!(common, cuda.capture_edges(stream, &mut status, no_id, no_graph, &mut last, &mut edges, &mut count))?;
                    assert_eq!(count, 1, "a stream is a chain");
                    graph.nodes.push(*last.cast::<Handle>());
                    Ok(())
                });
                queued.and(call!(common, cuda.end_capture(stream, &mut graph.template)))
            });
            (cuda.destroy_stream.function)(stream);
            captured.and_then(|()| call!(common, cuda.instantiate(&mut graph.executable, graph.template, 0)))
        })?;
        Ok(graph)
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
        let parameters = parameters.as_ptr();
        let kernel = KernelNode {
            function: function.handle,
            grid: [grid.blocks as c_uint, 1, 1],
            block: [grid.threads as c_uint, 1, 1],
            shared_bytes: grid.shared_bytes as c_uint,
            parameters: &parameters,
            unused: [null_mut(); 3],
        };
        let (cuda, kernel) = (self.cuda, (&raw const kernel).cast());
        // SAFETY: passed on to the caller. The driver copies the parameters before it returns.
        unsafe { call!(current.common, cuda.update_node(self.executable, self.nodes[node], kernel)) }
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
        let parts =
            [(self.executable, self.cuda.destroy_executable), (self.template, self.cuda.destroy_graph)];
        for (handle, destroy) in parts.into_iter().filter(|(handle, _)| !handle.is_null()) {
            // SAFETY: it is ours alone, and the driver lets its queued launches finish first.
            current.despite_captures(|| unsafe { (destroy.function)(handle) });
        }
    }
}
