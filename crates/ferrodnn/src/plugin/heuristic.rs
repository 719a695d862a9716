//! A heuristic plugin's policies.

use std::ffi::c_char;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_graph::ensure;

use super::abi::{Data, HEURISTIC, Raw, Status, text};
use super::library::{Library, are_distinct};
use crate::dynamic::symbols;
use crate::engine::{id_of, wire};
use crate::{Device, Handle, Policy, Result, ValidGraph};

symbols! {
    struct Functions {
        all_ids: hipdnnHeuristicPluginGetAllPolicyIds(*mut i64, u32, *mut u32) -> Status,
        name: hipdnnHeuristicPluginGetPolicyName(i64, *mut *const c_char) -> Status,
        create: hipdnnHeuristicHandleCreate(*mut Raw) -> Status,
        destroy: hipdnnHeuristicHandleDestroy(Raw) -> Status,
        set_device: hipdnnHeuristicHandleSetDeviceProperties(Raw, *const Data) -> Status,
        create_policy: hipdnnHeuristicPolicyDescriptorCreate(Raw, i64, *mut Raw) -> Status,
        destroy_policy: hipdnnHeuristicPolicyDescriptorDestroy(Raw) -> Status,
        set_engines: hipdnnHeuristicPolicySetEngineIds(Raw, *const i64, usize) -> Status,
        set_graph: hipdnnHeuristicPolicySetSerializedGraph(Raw, *const Data) -> Status,
        finalize: hipdnnHeuristicPolicyFinalize(Raw, *mut i32) -> Status,
        sorted_ids: hipdnnHeuristicPolicyGetSortedEngineIds(Raw, *mut i64, *mut usize) -> Status,
    }
}

/// A loaded heuristic plugin.
pub(super) struct HeuristicPlugin {
    policies: Vec<Policy>,
    functions: Functions,
    pub library: Arc<Library>,
}

impl HeuristicPlugin {
    /// # Safety
    /// As for [`Library::open`].
    pub unsafe fn open(path: &Path) -> Result<Self> {
        // SAFETY: the caller vouches for the library, which stays loaded beside its functions.
        unsafe {
            let library = Library::open(path, HEURISTIC)?;
            let [major, minor, patch] = library.api_version;
            ensure!(major == 0, Plugin, "it is written for heuristic API {major}, and this is 0");
            let functions = Functions::find(&library.code)?;
            let policy = |id| {
                let mut name = ptr::null();
                library.check((functions.name)(id, &mut name))?;
                let name = text(name);
                ensure!(id_of(&name) == id, Plugin, "the name of its policy {name:?} does not hash to the id");
                let (plugin_name, plugin_version) = (library.name.clone(), library.version.clone());
                Ok(Policy { id, name, plugin_name, plugin_version, api_version: format!("{major}.{minor}.{patch}") })
            };
            let policies = library.ids(functions.all_ids)?.into_iter().map(policy).collect::<Result<_>>()?;
            Ok(Self { policies, functions, library })
        }
    }
}

/// A heuristic plugin's state for one of our handles.
pub(super) struct Advisor {
    plugin: Arc<HeuristicPlugin>,
    raw: Mutex<Raw>,
}

// SAFETY: the plugin's handle is only used under the lock.
unsafe impl Send for Advisor {}
// SAFETY: as above.
unsafe impl Sync for Advisor {}

impl Advisor {
    pub fn new(plugin: &Arc<HeuristicPlugin>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one pointer.
        plugin.library.check(unsafe { (plugin.functions.create)(&mut raw) })?;
        Ok(Self { plugin: plugin.clone(), raw: Mutex::new(raw) })
    }

    pub fn policies(&self) -> &[Policy] {
        &self.plugin.policies
    }

    /// Some or all of the candidates, the best first, unless the policy has no opinion.
    pub fn order(
        &self,
        policy: i64,
        handle: &Handle,
        graph: &ValidGraph,
        candidates: &[i64],
    ) -> Result<Option<Vec<i64>>> {
        let HeuristicPlugin { functions, library, .. } = &*self.plugin;
        let number = if let Device::Cuda(number) | Device::Hip(number) = handle.device() { number as i32 } else { -1 };
        let (device, graph) = (wire::write_device(number, &handle.model()), graph.to_binary()?);
        let (raw, mut descriptor) = (self.raw.lock().unwrap_or_else(PoisonError::into_inner), ptr::null_mut());
        let (mut applied, mut order, mut count) = (0, vec![0; candidates.len()], candidates.len());
        // SAFETY: the handle is live and locked, the descriptor lives until its last call, and each buffer has the
        // length given.
        unsafe {
            library.check((functions.set_device)(*raw, &Data::of(&device)))?;
            library.check((functions.create_policy)(*raw, policy, &mut descriptor))?;
            let mut ask = || {
                library.check((functions.set_engines)(descriptor, candidates.as_ptr(), candidates.len()))?;
                library.check((functions.set_graph)(descriptor, &Data::of(&graph)))?;
                library.check((functions.finalize)(descriptor, &mut applied))?;
                if applied == 0 {
                    Ok(())
                } else {
                    library.check((functions.sorted_ids)(descriptor, order.as_mut_ptr(), &mut count))
                }
            };
            ask().and(library.check((functions.destroy_policy)(descriptor)))?;
        }
        if applied == 0 {
            return Ok(None);
        }
        order.truncate(count);
        let is_subset = order.len() == count && are_distinct(&order) && order.iter().all(|id| candidates.contains(id));
        ensure!(is_subset, Plugin, "plugin {} ranks engines that it was not given", library.name);
        Ok(Some(order))
    }
}

impl Drop for Advisor {
    fn drop(&mut self) {
        let raw = *self.raw.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the handle is live, and ours.
        if let Err(why) = self.plugin.library.check(unsafe { (self.plugin.functions.destroy)(raw) }) {
            tracing::warn!("{why}");
        }
    }
}
