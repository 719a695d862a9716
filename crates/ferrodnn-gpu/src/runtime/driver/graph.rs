//! CUDA graphs of our own.

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::Arc;

use super::{Context, Current, Function, Handle, RELAXED};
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
        let (current, driver, mut stream) = (context.enter()?, context.driver, null_mut());
        let mut graph =
            Self { context: context.clone(), template: null_mut(), executable: null_mut(), nodes: Vec::new() };
        // SAFETY: the stream is this call's own, and every result outlives its call. After a launch the stream's one
        // dependency is that launch's node.
        current.despite_captures(|| unsafe {
            call!(driver, cuStreamCreate(&mut stream, NON_BLOCKING))?;
            let captured = call!(driver, cuStreamBeginCapture_v2(stream, RELAXED)).and_then(|()| {
                let queued = items.try_for_each(|item| {
                    queue(item, stream)?;
                    let (mut status, mut last, mut edges, mut count) = (0, null_mut(), null_mut(), 0);
                    let (no_id, no_graph) = (null_mut(), null_mut());
                    call!(
                        driver,
                        cuStreamGetCaptureInfo_v3(
                            stream,
                            &mut status,
                            no_id,
                            no_graph,
                            &mut last,
                            &mut edges,
                            &mut count
                        )
                    )?;
                    assert_eq!(count, 1, "a stream is a chain");
                    graph.nodes.push(*last.cast::<Handle>());
                    Ok(())
                });
                queued.and(call!(driver, cuStreamEndCapture(stream, &mut graph.template)))
            });
            (driver.cuStreamDestroy_v2)(stream);
            captured.and_then(|()| call!(driver, cuGraphInstantiateWithFlags(&mut graph.executable, graph.template, 0)))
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
        let kernel = (&raw const kernel).cast();
        // SAFETY: passed on to the caller. The driver copies the parameters before it returns.
        unsafe { call!(current.driver, cuGraphExecKernelNodeSetParams_v2(self.executable, self.nodes[node], kernel)) }
    }

    /// # Safety
    /// Its kernels must be loaded and their parameters valid, and the stream be null or one of this context.
    pub unsafe fn launch(&mut self, current: &Current, stream: Handle) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(current.driver, cuGraphLaunch(self.executable, stream)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let Ok(current) = self.context.enter() else { return };
        let parts =
            [(self.executable, current.driver.cuGraphExecDestroy), (self.template, current.driver.cuGraphDestroy)];
        for (handle, destroy) in parts.into_iter().filter(|(handle, _)| !handle.is_null()) {
            // SAFETY: it is ours alone, and the driver lets its queued launches finish first.
            current.despite_captures(|| unsafe { destroy(handle) });
        }
    }
}
