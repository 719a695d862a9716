//! Our own engines: a graph is lowered to primitives, which a device compiles.

mod compiled;
mod fit;
mod knobs;
mod overlap;
mod ports;
mod resizable;
mod saved;
mod sized;
mod variables;

use std::sync::Arc;

use compiled::{Compiled, Compiler};
use ferrodnn_graph::error;
pub(crate) use knobs::{lasting, setting_for};
use resizable::Resizable;
use saved::Saved;
use sized::WithSizes;

use super::{BehaviorNote, BuildOptions, EngineDetails, Identity, Provider, Restored, Runner, id_of};
use crate::plan::constants::SavedConstant;
use crate::{Device, Handle, Result, VERSION, ValidGraph};

pub(crate) struct Builtin {
    identity: Identity,
    compiler: Arc<dyn ferrodnn_ir::Device>,
    notes: Vec<BehaviorNote>,
}

impl Builtin {
    pub const REFERENCE: &str = "reference";

    /// The fast engine of a device.
    pub fn tuned(device: Device, compiler: Arc<dyn ferrodnn_ir::Device>) -> Self {
        let on_a_gpu = [BehaviorNote::RUNTIME_COMPILATION, BehaviorNote::SUPPORTS_GRAPH_CAPTURE];
        Self::new(device.kind(), compiler, if device == Device::Cpu { &[] } else { &on_a_gpu })
    }

    pub fn reference(interpreter: Arc<dyn ferrodnn_ir::Device>) -> Self {
        Self::new(Self::REFERENCE, interpreter, &[])
    }

    fn new(name: &str, compiler: Arc<dyn ferrodnn_ir::Device>, notes: &[BehaviorNote]) -> Self {
        let identity = Identity {
            id: id_of(name),
            name: name.into(),
            plugin_name: "ferrodnn".into(),
            plugin_version: VERSION.into(),
        };
        Self { identity, compiler, notes: [notes, &[BehaviorNote::SUPPORTS_EXECUTION_PLAN_SERIALIZATION]].concat() }
    }

    fn runner(
        &self,
        handle: &Handle,
        graph: &ValidGraph,
        options: &BuildOptions,
        saved: &[u8],
    ) -> Result<Box<dyn Runner>> {
        let compiler =
            Compiler { handle: handle.clone(), device: self.compiler.clone(), options: options.digested().into() };
        let compiled = compiler.compile(graph, saved)?;
        compiled.pack(graph, options);
        Ok(match (graph.source(), graph.is_override_shape_enabled) {
            (Some(_), true) => return Err(error!(Invalid, "a graph has either named sizes or shape overrides")),
            (Some(_), false) => Box::new(WithSizes::new(compiler, compiled)),
            (None, true) => Box::new(Resizable::new(compiler, compiled)),
            (None, false) => Box::new(compiled),
        })
    }
}

impl Provider for Builtin {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn accept(&self, handle: &Handle, graph: &ValidGraph) -> Result<()> {
        graph.lower(handle).map(drop)
    }

    fn details(&self, _: &ValidGraph) -> Result<EngineDetails> {
        Ok(EngineDetails { knobs: knobs::all(), notes: self.notes.clone() })
    }

    fn workspace_size(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<usize> {
        Ok(self.compile(handle, graph, options)?.workspace_size())
    }

    fn compile(&self, handle: &Handle, graph: &ValidGraph, options: &BuildOptions) -> Result<Box<dyn Runner>> {
        self.runner(handle, graph, options, &[])
    }

    fn restore(&self, handle: &Handle, saved: &[u8], constants: &[SavedConstant]) -> Result<Restored> {
        let saved = Saved::read(saved)?;
        let graph = saved.graph()?;
        let (options, kernels) = saved.for_device(&graph, &handle.model())?;
        let runner = self.runner(handle, &graph, &options.clone().with_saved(&graph, constants)?, kernels)?;
        Ok(Restored { runner, graph: Some(graph), options })
    }
}

/// Whether the engine with this id is one of ours, on any device. Each can restore the plans of the others.
pub(crate) fn is_ours(engine_id: i64) -> bool {
    [Device::Cpu.kind(), Device::Cuda(0).kind(), Device::Hip(0).kind(), Builtin::REFERENCE]
        .map(id_of)
        .contains(&engine_id)
}
