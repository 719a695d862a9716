//! A device with its engines.

use std::sync::Arc;

use ferrodnn_graph::{Context as _, error};
use ferrodnn_ir::Interpreter;

use crate::custom::{CustomOperation, Registry};
use crate::device::Hardware;
use crate::engine::{Builtin, Provider, Vetted};
use crate::plugin::{Instances, Plugins};
use crate::{Buffer, BuildOptions, Device, Engine, Graph, Plan, Result, Stream};

/// An open device, the engines that run on it, and the custom operations that they may call.
///
/// Clones share everything, and plans keep what they need of their handle alive.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub device: Device,
    pub hardware: Arc<dyn Hardware>,
    /// In the order in which they rank unless something says otherwise.
    pub providers: Vec<Arc<dyn Provider>>,
    pub plugins: Instances,
    pub custom_ops: Registry,
}

impl Handle {
    /// Opens a device, with the plugins in the [default directories](Plugins::from_env).
    pub fn new(device: Device) -> Result<Self> {
        Self::with_plugins(device, &Plugins::from_env())
    }

    /// Opens a device with these plugins. Those that are for other devices, or that fail to start, are left out.
    pub fn with_plugins(device: Device, plugins: &Plugins) -> Result<Self> {
        let hardware = device.open()?;
        Ok(Self::assemble(device, hardware.compiler(), hardware, plugins))
    }

    /// Opens a device whose engine is this compiler: one for a given instruction set, or on a host's threads.
    #[doc(hidden)]
    pub fn with_compiler(device: Device, compiler: Arc<dyn ferrodnn_ir::Device>, plugins: &Plugins) -> Result<Self> {
        Ok(Self::assemble(device, compiler, device.open()?, plugins))
    }

    fn assemble(
        device: Device,
        compiler: Arc<dyn ferrodnn_ir::Device>,
        hardware: Arc<dyn Hardware>,
        plugins: &Plugins,
    ) -> Self {
        let tuned: Arc<dyn Provider> = Arc::new(Builtin::tuned(device, compiler));
        // Our kernels for AMD's GPUs have only ever run on an emulator.
        let tuned = if matches!(device, Device::Hip(_)) { Arc::new(Vetted(tuned)) } else { tuned };
        let reference = (device == Device::Cpu).then(|| Builtin::reference(Arc::new(Interpreter)));
        let plugins = Instances::new(plugins, device);
        let mut providers = plugins.providers();
        providers.push(tuned);
        providers.extend(reference.map(|engine| Arc::new(engine) as _));
        Self(Arc::new(Shared { device, hardware, providers, plugins, custom_ops: Registry::default() }))
    }

    /// The device.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// What the device is, such as the name of a GPU. Tuning results are stored under it.
    pub fn model(&self) -> String {
        self.0.hardware.model()
    }

    /// Every engine: those of plugins, then ours for the device, then on the CPU `reference`.
    pub fn engines(&self) -> Vec<Engine> {
        self.0.providers.iter().map(|provider| Engine::new(self, provider)).collect()
    }

    /// The engine with this name, or with this id in decimal or after `0x`.
    pub fn engine(&self, name: &str) -> Result<Engine> {
        let engines = self.engines();
        engines.iter().find(|engine| engine.is_called(name)).cloned().ok_or_else(|| {
            let known: Vec<_> = engines.iter().map(Engine::name).collect();
            error!(Unsupported, "{} has no engine {name:?}; it has {known:?}", self.device())
        })
    }

    /// Makes `operation` the code behind [custom operations](crate::ops::custom_op) with this id, in plans built from
    /// now on.
    pub fn register(&self, id: impl Into<String>, operation: impl CustomOperation + 'static) {
        self.0.custom_ops.insert(id.into(), Arc::new(operation));
    }

    /// Validates a graph, ranks the engines, and builds a plan on the first that can.
    pub fn build(&self, graph: &Graph) -> Result<Plan> {
        self.build_with(graph, &BuildOptions::default())
    }

    /// The same with constants, knobs, or a choice of engines.
    pub fn build_with(&self, graph: &Graph, options: &BuildOptions) -> Result<Plan> {
        let graph = graph.validate()?;
        crate::log::dump_graph(&graph);
        if let Some(name) = &options.engine {
            return self.engine(name)?.build(&graph, options).at(|| format!("engine {name}"));
        }
        for unknown in options.deselected.iter().filter_map(|name| self.engine(name).err()) {
            // It may be a plugin's that other machines have.
            tracing::warn!("nothing is deselected: {unknown}");
        }
        self.rank(&graph)?.build_first(&graph, options)
    }

    /// Zeroed memory on the device.
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(self.0.hardware.allocate_zeros(bytes)?, bytes, self.device()))
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.buffer(bytes.len())?;
        buffer.write(bytes).map(|()| buffer)
    }

    /// Waits for all the work that is queued on the device.
    pub fn synchronize(&self) -> Result<()> {
        self.0.hardware.synchronize()
    }

    /// Tells plugins of a stream before it is executed on, as hipDNN's C API does.
    #[doc(hidden)]
    pub fn announce_stream(&self, stream: Stream) -> Result<()> {
        self.0.plugins.set_stream(stream)
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Handle({})", self.device())
    }
}
