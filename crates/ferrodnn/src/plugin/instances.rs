//! The plugins of one handle.

use std::sync::Arc;

use ferrodnn_graph::ensure;

use super::Plugins;
use super::engine::{Instance, PluginEngine};
use super::heuristic::Advisor;
use super::library::Library;
use crate::engine::{Provider, is_ours};
use crate::{Device, Handle, Policy, Result, Stream, ValidGraph};

pub(crate) struct Instances {
    engines: Vec<Arc<Instance>>,
    advisors: Vec<Advisor>,
}

impl Instances {
    /// Starts the plugins that are for this device.
    pub fn new(plugins: &Plugins, device: Device) -> Self {
        let (mut engines, mut advisors) = (Vec::new(), Vec::new());
        for plugin in &plugins.engines {
            engines.extend(start(&plugin.library, device, || Instance::new(plugin, &engines)));
        }
        for plugin in &plugins.heuristics {
            advisors.extend(start(&plugin.library, device, || Advisor::new(plugin)));
        }
        Self { engines, advisors }
    }

    /// Their engines, in the order of hipDNN's static policy: MIOpen first, and deterministic ones last.
    pub fn providers(&self) -> Vec<Arc<dyn Provider>> {
        let mut admitted: Vec<PluginEngine> = Vec::new();
        for (id, engine) in self.engines.iter().flat_map(Instance::engines) {
            let is_new = !is_ours(id) && admitted.iter().all(|other| other.identity().id != id);
            let admit = |engine| {
                ensure!(is_new, Plugin, "another engine has its id");
                Ok(engine)
            };
            admitted.extend(
                engine.and_then(admit).inspect_err(|why| tracing::warn!("engine {id:#018X} is skipped: {why}")),
            );
        }
        admitted.sort_by_key(|engine| {
            let name = &engine.identity().name;
            (name.ends_with("_DETERMINISTIC"), name != "MIOPEN_ENGINE")
        });
        admitted.into_iter().map(|engine| Arc::new(engine) as _).collect()
    }

    pub fn set_stream(&self, stream: Stream) -> Result<()> {
        self.engines.iter().try_for_each(|instance| instance.set_stream(stream).map(drop))
    }

    pub fn policies(&self) -> impl Iterator<Item = Policy> {
        self.advisors.iter().flat_map(Advisor::policies).cloned()
    }

    /// `None` if the policy is missing, fails, or has no opinion.
    pub fn order_by(&self, policy: i64, handle: &Handle, graph: &ValidGraph, candidates: &[i64]) -> Option<Vec<i64>> {
        let advisor = self.advisors.iter().find(|advisor| advisor.policies().iter().any(|own| own.id == policy))?;
        let order = advisor.order(policy, handle, graph, candidates);
        order.inspect_err(|why| tracing::warn!("policy {policy} is passed over: {why}")).ok()?
    }
}

fn start<T>(library: &Library, device: Device, create: impl FnOnce() -> Result<T>) -> Option<T> {
    let path = library.path.display();
    if !library.supports(device) {
        tracing::info!("the plugin {path} is not for {device}");
        return None;
    }
    create().inspect_err(|why| tracing::warn!("the plugin {path} is skipped: {why}")).ok()
}
