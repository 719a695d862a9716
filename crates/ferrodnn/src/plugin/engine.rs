//! An engine plugin's engines and plans, behind the same traits as ours.

use std::ffi::c_char;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrodnn_graph::{Context as _, ensure, error};

use super::abi::{Data, DeviceBuffer, ENGINE, NOT_APPLICABLE, Raw, Status, text};
use super::library::{Library, are_distinct};
use crate::dynamic::symbols;
use crate::engine::{Addresses, Identity, Provider, Restored, Runner, id_of, wire};
use crate::plan::constants::SavedConstant;
use crate::{BuildOptions, EngineDetails, Handle, Launch, Result, ShapeOverride, Stream, ValidGraph};

type Lists = *const *const i64;

symbols! {
    struct Functions {
        all_ids: hipdnnEnginePluginGetAllEngineIds(*mut i64, u32, *mut u32) -> Status,
        create: hipdnnEnginePluginCreate(*mut Raw) -> Status,
        destroy: hipdnnEnginePluginDestroy(Raw) -> Status,
        set_stream: hipdnnEnginePluginSetStream(Raw, Stream) -> Status,
        applicable_ids: hipdnnEnginePluginGetApplicableEngineIds(Raw, *const Data, *mut i64, u32, *mut u32) -> Status,
        details: hipdnnEnginePluginGetEngineDetails(Raw, i64, *const Data, *mut Data) -> Status,
        destroy_details: hipdnnEnginePluginDestroyEngineDetails(Raw, *mut Data) -> Status,
        workspace_size: hipdnnEnginePluginGetWorkspaceSize(Raw, *const Data, *const Data, *mut usize) -> Status,
        create_context: hipdnnEnginePluginCreateExecutionContext(Raw, *const Data, *const Data, *mut Raw) -> Status,
        context_workspace_size: hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(Raw, Raw, *mut usize) -> Status,
        destroy_context: hipdnnEnginePluginDestroyExecutionContext(Raw, Raw) -> Status,
        execute: hipdnnEnginePluginExecuteOpGraph(Raw, Raw, *mut u8, *const DeviceBuffer, u32) -> Status,
    }
    struct Naming {
        name: hipdnnEnginePluginGetEngineName(i64, *mut *const c_char) -> Status,
    }
    struct Resizing {
        execute: hipdnnEnginePluginExecuteOpGraphWithOverrides(
            Raw, Raw, *mut u8, *const DeviceBuffer, u32, u32, *const i64, *const u32, Lists, Lists
        ) -> Status,
    }
    struct Saving {
        save: hipdnnEnginePluginSerializeExecutionContext(Raw, Raw, *mut Data) -> Status,
        destroy_saved: hipdnnEnginePluginDestroySerializedExecutionContext(Raw, *mut Data) -> Status,
        restore: hipdnnEnginePluginCreateExecutionContextFromSerialized(Raw, *const Data, *mut Raw) -> Status,
    }
}

/// The engines of AMD's providers, which older plugins do not name.
const KNOWN_NAMES: [&str; 3] = ["MIOPEN_ENGINE", "MIOPEN_ENGINE_DETERMINISTIC", "HIPBLASLT_ENGINE"];

/// A loaded engine plugin.
pub(super) struct EnginePlugin {
    ids: Vec<i64>,
    functions: Functions,
    naming: Option<Naming>,
    resizing: Option<Resizing>,
    saving: Option<Saving>,
    pub library: Arc<Library>,
}

impl EnginePlugin {
    /// # Safety
    /// As for [`Library::open`].
    pub unsafe fn open(path: &Path) -> Result<Self> {
        // SAFETY: the caller vouches for the library, which stays loaded beside its functions.
        unsafe {
            let library = Library::open(path, ENGINE)?;
            let (major, code) = (library.api_version[0], &library.code);
            ensure!(major <= 1, Plugin, "it is written for engine API {major}, and this is 1");
            let functions = Functions::find(code)?;
            let (naming, resizing, saving) =
                (Naming::find(code).ok(), Resizing::find(code).ok(), Saving::find(code).ok());
            Ok(Self { ids: library.ids(functions.all_ids)?, functions, naming, resizing, saving, library })
        }
    }

    fn name_of(&self, id: i64) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the call writes one pointer.
        match self.naming.as_ref().map(|naming| unsafe { (naming.name)(id, &mut name) }) {
            None | Some(NOT_APPLICABLE) => {
                let known = KNOWN_NAMES.into_iter().find(|name| id_of(name) == id);
                Ok(known.map_or_else(|| format!("{id:#018X}"), String::from))
            }
            Some(status) => {
                self.library.check(status)?;
                // SAFETY: the plugin has given text that lives as long as it does.
                let name = unsafe { text(name) };
                ensure!(id_of(&name) == id, Plugin, "its name {name:?} does not hash to its id");
                Ok(name)
            }
        }
    }
}

/// A plugin's state for one of our handles.
pub(super) struct Instance {
    plugin: Arc<EnginePlugin>,
    raw: Raw,
    /// The stream that the plugin was last told of. Each call holds this lock, as a plugin's handle is for one thread.
    stream: Mutex<Stream>,
}

// SAFETY: the plugin's handle is only used under the lock.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

impl Instance {
    pub fn new(plugin: &Arc<EnginePlugin>, others: &[Arc<Self>]) -> Result<Arc<Self>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one pointer.
        plugin.library.check(unsafe { (plugin.functions.create)(&mut raw) })?;
        let is_new = !raw.is_null() && others.iter().all(|other| other.raw != raw);
        ensure!(is_new, Plugin, "its handle is null or another plugin's");
        Ok(Arc::new(Self { plugin: plugin.clone(), raw, stream: Mutex::new(ptr::null_mut()) }))
    }

    /// Each engine's id, with the engine or why it is not admitted.
    pub fn engines(self: &Arc<Self>) -> impl Iterator<Item = (i64, Result<PluginEngine>)> {
        let Library { name: plugin_name, version, .. } = &*self.plugin.library;
        self.plugin.ids.iter().map(move |&id| {
            let identity =
                |name| Identity { id, name, plugin_name: plugin_name.clone(), plugin_version: version.clone() };
            (id, self.plugin.name_of(id).map(|name| PluginEngine { identity: identity(name), instance: self.clone() }))
        })
    }

    /// Tells the plugin of a stream. It keeps that one until the guard is dropped.
    pub fn set_stream(&self, stream: Stream) -> Result<MutexGuard<'_, Stream>> {
        let mut current = self.lock();
        if *current != stream {
            // SAFETY: the handle is live and locked.
            self.plugin.library.check(unsafe { (self.plugin.functions.set_stream)(self.raw, stream) })?;
            *current = stream;
        }
        Ok(current)
    }

    fn lock(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call(&self, call: impl FnOnce(&Functions, Raw) -> Status) -> Result<()> {
        let _only_caller = self.lock();
        self.plugin.library.check(call(&self.plugin.functions, self.raw))
    }

    /// Copies the bytes that `fill` has the plugin allocate, and gives them back through `free`.
    fn fetch(
        &self,
        fill: impl FnOnce(Raw, *mut Data) -> Status,
        free: unsafe extern "C" fn(Raw, *mut Data) -> Status,
    ) -> Result<Vec<u8>> {
        let mut data = Data::EMPTY;
        self.call(|_, raw| fill(raw, &mut data))?;
        // SAFETY: the plugin has filled in bytes that last until they are given back.
        let bytes = unsafe { data.bytes() }.to_vec();
        // SAFETY: the handle is live, and allocated the data.
        self.call(|_, raw| unsafe { free(raw, &mut data) })?;
        ensure!(!bytes.is_empty(), Plugin, "plugin {} gave no bytes", self.plugin.library.name);
        Ok(bytes)
    }

    fn saving(&self) -> Result<&Saving> {
        let EnginePlugin { saving, library, .. } = &*self.plugin;
        saving.as_ref().ok_or_else(|| error!(Unsupported, "plugin {} cannot save and restore plans", library.name))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and its contexts are gone because each holds this instance.
        if let Err(why) = self.call(|functions, raw| unsafe { (functions.destroy)(raw) }) {
            tracing::warn!("{why}");
        }
    }
}

pub(super) struct PluginEngine {
    identity: Identity,
    instance: Arc<Instance>,
}

impl PluginEngine {
    /// Calls the plugin with an `EngineConfig` and a graph.
    fn configure(
        &self,
        graph: &ValidGraph,
        options: &BuildOptions,
        call: impl FnOnce(&Functions, Raw, &Data, &Data) -> Status,
    ) -> Result<()> {
        let (config, graph) = (wire::write_config(self.identity.id, &options.knobs), graph.to_binary()?);
        self.instance.call(|functions, raw| call(functions, raw, &Data::of(&config), &Data::of(&graph)))
    }
}

impl Provider for PluginEngine {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn accept(&self, _: &Handle, graph: &ValidGraph) -> Result<()> {
        let EnginePlugin { ids: own, resizing, library, .. } = &*self.instance.plugin;
        let floor @ [major, minor, _] = graph.min_required_engine_api_version.unwrap_or([1, 0, 0]);
        ensure!(library.api_version >= floor, Unsupported, "the graph needs a plugin for API {major}.{minor} or later");
        ensure!(resizing.is_some() || !graph.is_override_shape_enabled, Unsupported, "it takes no shape overrides");
        let (graph, mut ids, mut count) = (graph.to_binary()?, vec![0; own.len()], 0);
        // SAFETY: the handle is live, and the buffer has the capacity given.
        self.instance.call(|functions, raw| unsafe {
            (functions.applicable_ids)(raw, &Data::of(&graph), ids.as_mut_ptr(), own.len() as u32, &mut count)
        })?;
        let ids = ids.get(..count as usize).filter(|ids| are_distinct(ids) && ids.iter().all(|id| own.contains(id)));
        let ids = ids.ok_or_else(|| error!(Plugin, "its plugin lists too many, repeated or foreign engines"))?;
        ensure!(ids.contains(&self.identity.id), Unsupported, "its plugin declines the graph");
        Ok(())
    }

    fn details(&self, graph: &ValidGraph) -> Result<EngineDetails> {
        let (graph, functions) = (graph.to_binary()?, &self.instance.plugin.functions);
        // SAFETY: the handle is live, and the call fills in `details`.
        let fill = |raw, details| unsafe { (functions.details)(raw, self.identity.id, &Data::of(&graph), details) };
        wire::read_details(&self.instance.fetch(fill, functions.destroy_details)?).at(|| "the engine's details")
    }

    fn workspace_size(&self, _: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<usize> {
        let mut size = 0;
        // SAFETY: the handle is live, and the call writes one size.
        self.configure(graph, options, |functions, raw, config, graph| unsafe {
            (functions.workspace_size)(raw, config, graph, &mut size)
        })?;
        Ok(size)
    }

    fn compile(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<Box<dyn Runner>> {
        self.accept(handle, graph)?;
        let mut context = ptr::null_mut();
        // SAFETY: the handle is live, and the call writes one pointer.
        self.configure(graph, options, |functions, raw, config, graph| unsafe {
            (functions.create_context)(raw, config, graph, &mut context)
        })?;
        Context::adopt(&self.instance, context)
    }

    fn restore(&self, _: &Handle, saved: &[u8], _: &[SavedConstant]) -> Result<Restored> {
        // A copy, which is aligned for any FlatBuffer in it.
        let (saving, saved, mut context) = (self.instance.saving()?, saved.to_vec(), ptr::null_mut());
        // SAFETY: the handle is live, and the call writes one pointer.
        self.instance.call(|_, raw| unsafe { (saving.restore)(raw, &Data::of(&saved), &mut context) })?;
        Ok(Restored { runner: Context::adopt(&self.instance, context)?, graph: None, options: BuildOptions::default() })
    }
}

/// A plugin's execution context.
struct Context {
    instance: Arc<Instance>,
    raw: Raw,
    workspace_size: usize,
}

// SAFETY: the context is only used under its instance's lock.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn adopt(instance: &Arc<Instance>, raw: Raw) -> Result<Box<dyn Runner>> {
        ensure!(!raw.is_null(), Plugin, "plugin {} gave a null context", instance.plugin.library.name);
        let mut context = Self { instance: instance.clone(), raw, workspace_size: 0 };
        let size = &mut context.workspace_size;
        // SAFETY: the handle and the context are live, and the call writes one size.
        instance.call(|functions, handle| unsafe { (functions.context_workspace_size)(handle, raw, size) })?;
        Ok(Box::new(context))
    }
}

impl Runner for Context {
    fn workspace_size(&self) -> usize {
        self.workspace_size
    }

    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()> {
        let (plugin, handle, &Launch { workspace, stream, overrides, .. }) =
            (&self.instance.plugin, self.instance.raw, launch);
        let buffers: Vec<_> = addresses.map(|(uid, address)| DeviceBuffer { uid, address }).collect();
        let (buffers, count) = (buffers.as_ptr(), buffers.len() as u32);
        let _only_caller = self.instance.set_stream(stream)?;
        if overrides.is_empty() {
            // SAFETY: the handle and the context are live, and the caller vouches for the memory.
            return plugin
                .library
                .check(unsafe { (plugin.functions.execute)(handle, self.raw, workspace, buffers, count) });
        }
        let execute =
            plugin.resizing.as_ref().ok_or_else(|| error!(Unsupported, "it takes no shape overrides"))?.execute;
        ensure!(overrides.iter().all(|it| it.dims.len() == it.strides.len()), "dims and strides differ in number");
        let columns = |it: &ShapeOverride| (it.uid, it.dims.len() as u32, it.dims.as_ptr(), it.strides.as_ptr());
        let (uids, ranks, dims, strides): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = overrides.iter().map(columns).collect();
        let (rows, uids, ranks) = (overrides.len() as u32, uids.as_ptr(), ranks.as_ptr());
        // SAFETY: as above, and the four arrays have a row for each override.
        plugin.library.check(unsafe {
            execute(handle, self.raw, workspace, buffers, count, rows, uids, ranks, dims.as_ptr(), strides.as_ptr())
        })
    }

    fn save(&self) -> Result<Vec<u8>> {
        let saving = self.instance.saving()?;
        // SAFETY: the handle and the context are live, and the call fills in `saved`.
        self.instance.fetch(|handle, saved| unsafe { (saving.save)(handle, self.raw, saved) }, saving.destroy_saved)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the handle and the context are live, and the context is ours.
        let destroy = |functions: &Functions, handle| unsafe { (functions.destroy_context)(handle, self.raw) };
        if let Err(why) = self.instance.call(destroy) {
            tracing::warn!("{why}");
        }
    }
}
