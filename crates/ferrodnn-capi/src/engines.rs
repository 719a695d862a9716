//! What a handle's engines and ranking policies are called, and stored rankings.

use std::ffi::c_char;

use ferrodnn::internal::text;
use ferrodnn::{Engine, Policy, Result};
use ferrodnn_graph::abi::cache_write;
use ferrodnn_graph::error;

use crate::buffer::{Out, put, put_texts, slice};
use crate::descriptor::{Descriptor, GraphDraft};
use crate::handle::Handle;
use crate::status::{Status, null_pointer, report, required};

#[unsafe(no_mangle)]
extern "C" fn hipdnnGetEngineCount_ext(handle: Option<&Handle>, count: Out<usize>) -> Status {
    report(|| put(count, "count", || Ok(required(handle, "handle")?.inner.engines().len())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetEngineInfo_ext(
    handle: Option<&Handle>,
    index: usize,
    id: Out<i64>,
    name: *mut c_char,
    name_length: *mut usize,
    plugin: *mut c_char,
    plugin_length: *mut usize,
    version: *mut c_char,
    version_length: *mut usize,
    kind: *mut c_char,
    kind_length: *mut usize,
) -> Status {
    report(|| {
        let mut engines = required(handle, "handle")?.inner.engines();
        engines.sort_by(|a, b| a.name().cmp(b.name()));
        let engine = nth(&engines, index)?;
        id.map(|id| id.write(engine.id()));
        let texts = [engine.name(), engine.plugin_name(), engine.plugin_version(), "HIPDNN_PLUGIN_TYPE_ENGINE"];
        let buffers = [(name, name_length), (plugin, plugin_length), (version, version_length), (kind, kind_length)];
        // SAFETY: each buffer has the capacity that its length holds.
        unsafe { put_texts(texts, buffers) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetEngineIdByName_ext(handle: Option<&Handle>, name: *const c_char, id: Out<i64>) -> Status {
    report(|| {
        if name.is_null() {
            return Err(null_pointer("name"));
        }
        // SAFETY: the name is a C string.
        put(id, "id", || Ok(required(handle, "handle")?.inner.engine(&unsafe { text(name) })?.id()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetEngineNameById_ext(
    handle: Option<&Handle>,
    id: i64,
    name: *mut c_char,
    length: *mut usize,
) -> Status {
    report(|| {
        let engine: Engine = required(handle, "handle")?.inner.engine(&id.to_string())?;
        // SAFETY: the buffer has the capacity that the length holds.
        unsafe { put_texts([engine.name()], [(name, length)]) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipdnnGetHeuristicPolicyCount_ext(handle: Option<&Handle>, count: Out<usize>) -> Status {
    report(|| put(count, "count", || Ok(required(handle, "handle")?.inner.policies().len())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnGetHeuristicPolicyInfo_ext(
    handle: Option<&Handle>,
    index: usize,
    id: Out<i64>,
    name: *mut c_char,
    name_length: *mut usize,
    plugin: *mut c_char,
    plugin_length: *mut usize,
    version: *mut c_char,
    version_length: *mut usize,
    api: *mut c_char,
    api_length: *mut usize,
) -> Status {
    report(|| {
        let policies = required(handle, "handle")?.inner.policies();
        let policy: &Policy = nth(&policies, index)?;
        id.map(|id| id.write(policy.id));
        let texts = [&policy.name, &policy.plugin_name, &policy.plugin_version, &policy.api_version];
        let buffers = [(name, name_length), (plugin, plugin_length), (version, version_length), (api, api_length)];
        // SAFETY: each buffer has the capacity that its length holds.
        unsafe { put_texts(texts.map(String::as_str), buffers) }
    })
}

fn nth<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(|| error!(Invalid, "index {index} is not below the count {}", list.len()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipdnnBackendWriteEngineRankingResults_ext(
    handle: Option<&Handle>,
    graph: Option<&Descriptor>,
    ids: *const i64,
    count: usize,
    outcome: Out<i32>,
) -> Status {
    report(|| {
        let handle = &required(handle, "handle")?.inner;
        let graph = graph.and_then(|graph| graph.finalized::<GraphDraft>().ok()?.valid().ok().cloned());
        // SAFETY: there are this many ids.
        let result = match (graph, unsafe { slice(ids, count, "ids") }) {
            (None, _) => cache_write::DECLINED_UNKEYABLE_OR_UNFINALIZED,
            (_, Err(_) | Ok([])) => cache_write::DECLINED_NO_ENGINES,
            (Some(graph), Ok(ids)) => match handle.store_ranking(&graph, ids) {
                Ok(true) => cache_write::WRITTEN,
                Ok(false) => cache_write::UNCHANGED,
                Err(_) => cache_write::DECLINED_DISABLED,
            },
        };
        outcome.map(|outcome| outcome.write(result));
        Ok(())
    })
}
