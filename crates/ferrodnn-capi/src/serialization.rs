//! Graphs and plans as bytes.

use std::ffi::c_char;

use ferrodnn::{Graph, Result};
use ferrodnn_graph::abi::{serialized_content, status};
use ferrodnn_graph::{Container, ensure, error};

use crate::buffer::{Out, put, put_bytes, slice};
use crate::descriptor::{Descriptor, GraphDraft, PlanDraft, graph_in, restored_plan};
use crate::handle::Handle;
use crate::status::{Status, report, required};

unsafe fn input<'a>(data: *const u8, size: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller vouches for the data.
    let bytes = unsafe { slice(data, size, "data") }?;
    ensure!(size > 0, "the data is empty");
    Ok(bytes)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendCreateAndDeserializeGraph_ext(
    graph: Out<Box<Descriptor>>,
    data: *const u8,
    size: usize,
) -> Status {
    // SAFETY: the data has this size.
    report(|| put(graph, "graph", || GraphDraft::load(Graph::from_binary(unsafe { input(data, size) }?)?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendCreateAndDeserializeJsonGraph_ext(
    graph: Out<Box<Descriptor>>,
    json: *const c_char,
    size: usize,
) -> Status {
    report(|| {
        put(graph, "graph", || {
            // SAFETY: the text has this size.
            let text = str::from_utf8(unsafe { input(json.cast(), size) }?);
            let text = text.map_err(|cause| error!(Invalid, "JSON must be UTF-8: {cause}"))?;
            GraphDraft::load(Graph::from_json(text.strip_suffix('\0').unwrap_or(text))?)
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendCreateAndDeserializeExecutionPlan_ext(
    handle: Option<&Handle>,
    plan: Out<Box<Descriptor>>,
    data: *const u8,
    size: usize,
) -> Status {
    // SAFETY: the data has this size, and the client asks for the plan in it to be run.
    let restore = || unsafe { required(handle, "handle")?.inner.restore(input(data, size)?) };
    report(|| put(plan, "plan", || restore().map(restored_plan)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetSerializedBinaryGraph_ext(
    graph: Option<&Descriptor>,
    capacity: usize,
    size: Out<usize>,
    buffer: *mut u8,
) -> Status {
    // SAFETY: the buffer is null or has this capacity.
    report(|| unsafe { put_bytes(&graph_in(required(graph, "graph")?)?.to_binary()?, capacity, size, buffer) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetSerializedJsonGraph_ext(
    graph: Option<&Descriptor>,
    capacity: usize,
    size: Out<usize>,
    buffer: *mut c_char,
) -> Status {
    report(|| {
        let text = graph_in(required(graph, "graph")?)?.to_json()? + "\0";
        // SAFETY: the buffer is null or has this capacity.
        unsafe { put_bytes(text.as_bytes(), capacity, size, buffer.cast()) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetSerializedExecutionPlan_ext(
    plan: Option<&Descriptor>,
    capacity: usize,
    size: Out<usize>,
    buffer: *mut u8,
) -> Status {
    // SAFETY: the buffer is null or has this capacity.
    report(|| unsafe { put_bytes(&plan_bytes(required(plan, "plan")?)?, capacity, size, buffer) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(
    graph: Option<&Descriptor>,
    plan: Option<&Descriptor>,
    capacity: usize,
    size: Out<usize>,
    buffer: *mut u8,
) -> Status {
    report(|| {
        let graph = graph_in(required(graph, "graph")?)?.to_binary()?;
        let plan = plan.map(plan_bytes).transpose()?.unwrap_or_default();
        // SAFETY: the buffer is null or has this capacity.
        unsafe { put_bytes(&Container { graph: &graph, plan: &plan }.write(), capacity, size, buffer) }
    })
}

fn plan_bytes(plan: &Descriptor) -> Result<Vec<u8>> {
    let plan = plan.staged::<PlanDraft>()?.finalized();
    plan.ok_or_else(|| error!(Backend(status::NOT_INITIALIZED), "the plan is not finalized"))?.plan.to_bare_bytes()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendGetSerializedBinaryContents_ext(
    data: *const u8,
    size: usize,
    flags: Out<i32>,
) -> Status {
    report(|| {
        put(flags, "flags", || {
            // SAFETY: the data has this size.
            let container = Container::read(unsafe { slice(data, size, "data") }?)?;
            let has_plan = container.is_some_and(|container| !container.plan.is_empty());
            Ok(serialized_content::GRAPH | if has_plan { serialized_content::EXECUTION_PLAN } else { 0 })
        })
    })
}
