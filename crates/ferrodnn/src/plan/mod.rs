//! A graph made ready to run.

mod binding;
pub(crate) mod constants;
mod saved;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

pub use binding::Binding;
pub(crate) use binding::{check_holds, foreign_tensor};
use ferrodnn_graph::{ensure, error};
use ferrodnn_ir::Interrupt;

use crate::engine::{Alternatives, Runner};
use crate::trial::Trial;
use crate::{Array, Buffer, BuildOptions, Engine, Error, Layout, Result, ShapeOverride, Stream, TensorId, ValidGraph};

/// A graph compiled by one engine. Any number of threads may execute it at once, each with a workspace of its own.
pub struct Plan {
    engine: Engine,
    runner: Box<dyn Runner>,
    /// A plugin's plan that was restored without its container has none.
    graph: Option<ValidGraph>,
    /// The value of each named size, and the graph at those if they are not the typical ones and it was asked for.
    sizes: Option<(Vec<i64>, OnceLock<Result<ValidGraph>>)>,
    tensor_uids: Arc<[i64]>,
    is_override_shape_enabled: bool,
    constants: Arc<Constants>,
    heirs: Arc<[(TensorId, TensorId)]>,
    declined: Vec<(Engine, Error)>,
}

/// The copies of the inputs that were bound when a plan was built, by uid.
pub(crate) type Constants = BTreeMap<i64, Buffer>;

fn copies<'a>(handle: &crate::Handle, constants: impl Iterator<Item = (i64, &'a [u8])>) -> Result<Constants> {
    constants.map(|(uid, bytes)| Ok((uid, handle.upload(bytes)?))).collect()
}

/// One step of a plan.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Kernel {
    /// What kind of work it does, such as `matmul` or `map`.
    pub kind: String,
    /// The algorithm and its tiles, for people to read.
    pub method: String,
    /// The names of the nodes that it does some or all of the work of.
    pub nodes: Vec<String>,
    /// The tensors that it reads from memory.
    pub reads: Vec<String>,
    /// The tensors that it writes to memory.
    pub writes: Vec<String>,
    /// The floating-point operations in its products, by the direct algorithm.
    pub flops: f64,
}

/// All that [`Plan::execute_raw`] takes beside the tensors' addresses.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) workspace: *mut u8,
    pub(crate) stream: Stream,
    pub(crate) overrides: &'a [ShapeOverride],
    pub(crate) interrupt: Interrupt<'a>,
    /// The one kernel to run, for timing it.
    pub(crate) only: Option<usize>,
}

impl<'a> Launch<'a> {
    /// On the default stream, with a workspace at this address, which may be null if the plan needs none.
    pub fn new(workspace: *mut u8) -> Self {
        Self { workspace, stream: std::ptr::null_mut(), overrides: &[], interrupt: Interrupt::default(), only: None }
    }

    /// Queues the work on this stream.
    pub fn stream(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }

    /// Gives tensors other shapes, as in [`Plan::execute_resized`].
    pub fn overrides(self, overrides: &'a [ShapeOverride]) -> Self {
        Self { overrides, ..self }
    }

    /// Makes an execution on the CPU fail, with its outputs unfinished, once this gives true. Each of its threads asks
    /// between jobs, and the answer must then stay true.
    pub fn interrupted_by(self, is_raised: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { interrupt: Interrupt(Some(is_raised)), ..self }
    }
}

impl Plan {
    pub(crate) fn new(
        engine: &Engine,
        graph: &ValidGraph,
        runner: Box<dyn Runner>,
        options: &BuildOptions,
    ) -> Result<Self> {
        let constants =
            copies(&engine.handle, options.constants.iter().map(|(&id, &(_, bytes))| (graph.uid(id), bytes)))?;
        Ok(Self {
            engine: engine.clone(),
            runner,
            graph: Some(graph.clone()),
            sizes: None,
            tensor_uids: graph.tensors().into_iter().map(|id| graph.uid(id)).collect(),
            is_override_shape_enabled: graph.is_override_shape_enabled,
            constants: constants.into(),
            heirs: options.heirs().collect(),
            declined: Vec::new(),
        })
    }

    pub(crate) fn passing_over(self, declined: Vec<(Engine, Error)>) -> Self {
        Self { declined, ..self }
    }

    /// The engine that built it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engines that were passed over, each with its reason.
    pub fn declined(&self) -> &[(Engine, Error)] {
        &self.declined
    }

    /// The graph, with all that validation filled in. Only a plugin's plan that was saved without it has none.
    pub fn graph(&self) -> Result<&ValidGraph> {
        let graph = self.graph.as_ref().ok_or_else(|| error!(NotSet, "the plan was saved without its graph"))?;
        let Some(((sizes, resized), source)) = self.sizes.as_ref().zip(graph.source()) else { return Ok(graph) };
        resized.get_or_init(|| source.validate_at(sizes)).as_ref().map_err(Error::clone)
    }

    /// The plan for other values of the graph's [named sizes](crate::Graph::name_size). It has its own
    /// [`workspace_size`](Self::workspace_size), and shares the constants, as they are and as they were packed.
    ///
    /// The first call finds out how the fused kernels depend on the sizes. Later ones only tile the kernels that changed.
    pub fn resized(&self, sizes: &[(&str, i64)]) -> Result<Self> {
        let named = self.graph.as_ref().and_then(|graph| Some((graph, graph.source()?)));
        let (graph, source) = named.ok_or_else(|| error!(Invalid, "the plan's graph has no named sizes"))?;
        let present = self.sizes.as_ref().map_or_else(|| graph.typical_sizes(), |(sizes, _)| sizes.clone());
        let sizes = source.size_values(&present, sizes)?;
        let runner = self.runner.resized(&sizes)?;
        for id in graph.inputs().iter().filter(|&&id| self.is_constant(graph.uid(id))) {
            let keeps_layout = runner.layout(graph.uid(*id)) == self.runner.layout(graph.uid(*id));
            ensure!(keeps_layout, "{} was bound as a constant, and cannot change its shape", graph[*id].label());
        }
        Ok(Self {
            engine: self.engine.clone(),
            runner,
            graph: Some(graph.clone()),
            sizes: Some((sizes, OnceLock::new())),
            tensor_uids: self.tensor_uids.clone(),
            is_override_shape_enabled: false,
            constants: self.constants.clone(),
            heirs: self.heirs.clone(),
            declined: Vec::new(),
        })
    }

    /// The layout of the input or output with this uid, for which [`graph`](Self::graph) would validate every node.
    #[doc(hidden)]
    pub fn layout(&self, uid: i64) -> Option<&Layout> {
        self.runner.layout(uid)
    }

    /// The uid of every tensor of the graph, virtual ones included.
    #[doc(hidden)]
    pub fn tensor_uids(&self) -> &[i64] {
        &self.tensor_uids
    }

    /// Whether it takes other shapes at execution.
    pub fn is_override_shape_enabled(&self) -> bool {
        self.is_override_shape_enabled
    }

    /// What it runs, in order. A plugin does not tell.
    pub fn kernels(&self) -> Vec<Kernel> {
        self.runner.kernels()
    }

    /// Its intermediate representation after each pass, if it was built [to record that](crate::BuildOptions::record_ir).
    /// The text is for people, and changes between releases. Only the fusing engines have any.
    pub fn ir(&self) -> &str {
        self.runner.ir()
    }

    /// The pairs of an input and an output that [`execute_raw`](Self::execute_raw) may be given at one address.
    pub fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.runner.in_place_pairs()
    }

    /// Those of the pairs that it was [built](BuildOptions::in_place) to run at one address.
    #[doc(hidden)]
    pub fn heirs(&self) -> &[(TensorId, TensorId)] {
        &self.heirs
    }

    /// The bytes of scratch memory that an execution needs, at any alignment.
    pub fn workspace_size(&self) -> usize {
        self.runner.workspace_size()
    }

    /// A new workspace on the device.
    pub fn workspace(&self) -> Result<Buffer> {
        self.engine.handle.buffer(self.workspace_size())
    }

    /// Copies the inputs to the device, executes, and returns every output. This is for trying things out, since it
    /// allocates all that [`execute`](Self::execute) lets you reuse.
    pub fn run(&self, inputs: &BTreeMap<TensorId, Array>) -> Result<BTreeMap<TensorId, Array>> {
        let mut trial = Trial::new(self, inputs)?;
        trial.execute()?;
        trial.outputs()
    }

    /// Executes on addresses by uid, or on a GPU queues the work. Uids that the plan has no use for are ignored,
    /// those of constants too.
    ///
    /// Our engines refuse an address that is missing or misaligned, and an output that overlaps anything except as
    /// [`in_place_pairs`](Self::in_place_pairs) allow.
    ///
    /// # Safety
    /// Each address must point to a whole tensor, and the workspace to [`workspace_size`](Self::workspace_size) bytes,
    /// on the plan's device; run-time scalars are in host memory. Until the work is done, nobody may write any of that
    /// memory, or read the outputs or the workspace. The stream must belong to the device.
    pub unsafe fn execute_raw(
        &self,
        addresses: impl IntoIterator<Item = (i64, *mut u8)>,
        launch: &Launch,
    ) -> Result<()> {
        let is_allowed = launch.overrides.is_empty() || self.is_override_shape_enabled;
        ensure!(is_allowed, Unsupported, "the plan takes no other shapes: set is_override_shape_enabled on its graph");
        let resizes_constant = launch.overrides.iter().any(|shape| self.is_constant(shape.uid));
        ensure!(!resizes_constant, "a tensor that was bound as a constant cannot change its shape");
        if !self.constants.is_empty() {
            // SAFETY: the caller vouches for the stream.
            unsafe { self.engine.handle.0.hardware.share_with_capture(launch.stream, &self.constants) }?;
        }
        let given = addresses.into_iter().filter(|&(uid, _)| !self.is_constant(uid));
        let constants = self.constants.iter().map(|(&uid, buffer)| (uid, buffer.as_ptr()));
        // SAFETY: the caller vouches for the addresses given, and each constant was checked to hold its tensor.
        unsafe { self.runner.run(&mut given.chain(constants), launch) }
    }

    /// Whether the input with this uid was bound as a [constant](BuildOptions::constant).
    pub fn is_constant(&self, uid: i64) -> bool {
        self.constants.contains_key(&uid)
    }

    pub(crate) fn alternatives(&self) -> Alternatives {
        self.runner.alternatives()
    }
}

/// The kernels, what each has fused, and why engines were passed over.
impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (kernels, engine, workspace) = (self.kernels(), self.engine.name(), self.workspace_size());
        let count = match kernels.len() {
            _ if !self.engine.is_built_in() => "a plugin's plan".to_owned(),
            1 => "1 kernel".to_owned(),
            count => format!("{count} kernels"),
        };
        write!(f, "{count} on engine {engine}, with {workspace} bytes of workspace")?;
        for (number, Kernel { kind, method, nodes, reads, writes, .. }) in (1..).zip(kernels) {
            write!(f, "\n{number:3}. {kind}: {method}")?;
            for (heading, names) in [("nodes ", nodes), ("reads ", reads), ("writes", writes)] {
                write!(f, "\n       {heading} {}", names.join(", ").replace(char::is_control, " "))?;
            }
        }
        self.declined.iter().try_for_each(|(engine, why)| write!(f, "\nengine {} declined: {why}", engine.name()))
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Plan").field("engine", &self.engine).field("kernels", &self.kernels()).finish_non_exhaustive()
    }
}
