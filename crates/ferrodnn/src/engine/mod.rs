//! Engines, which turn graphs into plans. Ours and those of plugins stand behind the same two traits.

mod builtin;
mod knob;
mod options;
mod vetted;
pub mod wire;

use std::sync::Arc;

pub(crate) use builtin::{Builtin, is_ours, lasting, setting_for};
use ferrodnn_graph::{ensure, error};
pub(crate) use knob::Knobs;
pub use knob::{Knob, KnobValue};
pub use options::BuildOptions;
pub(crate) use vetted::Vetted;

use crate::plan::constants::SavedConstant;
use crate::{Handle, Kernel, Launch, Layout, Plan, Result, TensorId, ValidGraph};

/// One way to run graphs on a handle's device.
#[derive(Clone)]
pub struct Engine {
    pub(crate) handle: Handle,
    pub(crate) provider: Arc<dyn Provider>,
}

/// What an engine says about a graph that it accepts.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EngineDetails {
    /// What [`BuildOptions::knob`] can set.
    pub knobs: Vec<Knob>,
    /// How its plans behave.
    pub notes: Vec<BehaviorNote>,
}

/// One of hipDNN's behaviour notes. Plugins may have numbers that are not named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BehaviorNote(pub i32);

impl BehaviorNote {
    /// Building a plan may run a compiler.
    pub const RUNTIME_COMPILATION: Self = Self(0);
    /// Tensors are copied into another layout.
    pub const REQUIRES_LAYOUT_TRANSFORM: Self = Self(1);
    /// An execution can be captured in a CUDA or HIP graph.
    pub const SUPPORTS_GRAPH_CAPTURE: Self = Self(2);
    /// It calls another library.
    pub const EXTERNAL_LIBRARY_DEPENDENCY: Self = Self(3);
    /// Its plans can be [saved](Plan::to_bytes).
    pub const SUPPORTS_EXECUTION_PLAN_SERIALIZATION: Self = Self(4);
}

impl Engine {
    pub(crate) fn new(handle: &Handle, provider: &Arc<dyn Provider>) -> Self {
        Self { handle: handle.clone(), provider: provider.clone() }
    }

    /// hipDNN's id for it: the FNV-1a hash of its name.
    pub fn id(&self) -> i64 {
        self.provider.identity().id
    }

    /// Its name. Ours are `cpu`, `cuda`, `hip` and `reference`.
    pub fn name(&self) -> &str {
        &self.provider.identity().name
    }

    /// The name of the plugin that it comes from, or `ferrodnn`.
    pub fn plugin_name(&self) -> &str {
        &self.provider.identity().plugin_name
    }

    /// The version of that.
    pub fn plugin_version(&self) -> &str {
        &self.provider.identity().plugin_version
    }

    /// Whether it is one of ferrodnn's own, and not a plugin's.
    pub fn is_built_in(&self) -> bool {
        is_ours(self.id())
    }

    /// The handle that it belongs to.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Its knobs and notes for a graph, or why it declines the graph.
    pub fn details(&self, graph: &ValidGraph) -> Result<EngineDetails> {
        self.provider.accept(&self.handle, graph)?;
        self.provider.details(graph)
    }

    /// The bytes of workspace that a plan would need.
    pub fn workspace_size(&self, graph: &ValidGraph, options: &BuildOptions) -> Result<usize> {
        self.provider.workspace_size(&self.handle, graph, &self.tuned(graph, options))
    }

    /// Builds a plan. Unless the options set knobs, those of a stored [tuning](Handle::autotune) apply.
    pub fn build(&self, graph: &ValidGraph, options: &BuildOptions) -> Result<Plan> {
        self.build_exactly(graph, &self.tuned(graph, options))
    }

    pub(crate) fn build_exactly(&self, graph: &ValidGraph, options: &BuildOptions) -> Result<Plan> {
        options.check_constants(graph)?;
        let is_plain = graph.source().is_none() && options.in_place.is_empty();
        ensure!(
            is_plain || self.is_built_in(),
            Unsupported,
            "a plugin takes no named sizes, and runs nothing in place"
        );
        let runner = self.provider.compile(&self.handle, graph, options)?;
        let (needed, limit) = (runner.workspace_size(), options.workspace_limit().unwrap_or(usize::MAX));
        ensure!(needed <= limit, Unsupported, "it needs {needed} bytes of workspace; raise the limit from {limit}");
        Plan::new(self, graph, runner, options)
    }

    fn tuned<'a>(&self, graph: &ValidGraph, options: &BuildOptions<'a>) -> BuildOptions<'a> {
        let stored = options.knobs.is_empty().then(|| self.handle.stored_tuning(graph)).flatten();
        let knobs = stored.filter(|stored| stored.engines.first() == Some(&self.id())).map(|stored| stored.knobs);
        BuildOptions { knobs: knobs.unwrap_or_else(|| options.knobs.clone()), ..options.clone() }
    }

    /// Whether a user who wrote this meant this engine.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        parse_id(name) == self.id()
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Engine({:?})", self.name())
    }
}

/// hipDNN's id for the name of an engine or a policy.
pub(crate) fn id_of(name: &str) -> i64 {
    if name.is_empty() { 0 } else { fnv1a(name.as_bytes()).cast_signed() }
}

/// The id that a name, a decimal number or a hexadecimal one after `0x` stands for.
pub(crate) fn parse_id(text: &str) -> i64 {
    let text = text.trim();
    let hexadecimal = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    hexadecimal.map(u64::cast_signed).or(text.parse().ok()).unwrap_or_else(|| id_of(text))
}

pub(crate) fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

pub(crate) struct Identity {
    pub id: i64,
    pub name: String,
    pub plugin_name: String,
    pub plugin_version: String,
}

/// What stands behind an [`Engine`].
pub(crate) trait Provider: Send + Sync {
    fn identity(&self) -> &Identity;

    /// An error says why it cannot run the graph.
    fn accept(&self, handle: &Handle, graph: &ValidGraph) -> Result<()>;

    fn details(&self, graph: &ValidGraph) -> Result<EngineDetails>;

    fn workspace_size(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<usize>;

    fn compile(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<Box<dyn Runner>>;

    /// The inverse of [`Runner::save`].
    fn restore(&self, handle: &Handle, saved: &[u8], constants: &[SavedConstant]) -> Result<Restored>;
}

pub(crate) struct Restored {
    pub runner: Box<dyn Runner>,
    /// If the bytes hold it.
    pub graph: Option<ValidGraph>,
    /// Those that it was built with again.
    pub options: BuildOptions<'static>,
}

/// The address of each tensor, by uid.
pub(crate) type Addresses<'a> = &'a mut dyn Iterator<Item = (i64, *mut u8)>;

/// What stands behind a [`Plan`].
pub(crate) trait Runner: Send + Sync {
    fn workspace_size(&self) -> usize;

    /// # Safety
    /// As for [`Plan::execute_raw`].
    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()>;

    fn save(&self) -> Result<Vec<u8>>;

    fn kernels(&self) -> Vec<Kernel> {
        Vec::new()
    }

    fn ir(&self) -> &str {
        ""
    }

    fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        Vec::new()
    }

    /// The runner for a value of each named size.
    fn resized(&self, _sizes: &[i64]) -> Result<Box<dyn Runner>> {
        Err(error!(Invalid, "the plan's graph has no named sizes"))
    }

    /// That of an input or an output, if the engine tells.
    fn layout(&self, _uid: i64) -> Option<&Layout> {
        None
    }

    fn alternatives(&self) -> Alternatives {
        Alternatives::default()
    }
}

/// What is worth timing beside a plan.
#[derive(Default)]
pub(crate) struct Alternatives {
    /// For each kernel, how many variants it has after the first.
    pub variants: Vec<usize>,
    /// Settings of the other knobs.
    pub settings: Vec<Knobs>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_those_of_hipdnn() {
        assert_eq!(parse_id("MIOPEN_ENGINE"), 1563989756945604898);
        assert_eq!(parse_id("MIOPEN_ENGINE_DETERMINISTIC"), parse_id("0xA258541A6DAA1DE3"));
        assert_eq!(parse_id("SelectionHeuristic::StaticOrdering"), parse_id("-5112828146460458467"));
        assert_eq!(id_of(""), 0);
    }
}
