//! A graph compiled for its own shapes.

use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;

use ferrodnn_graph::{Lowered, error};
use ferrodnn_ir::{BufferId, CompileOptions, Control, Declined, Executable, Failure, Program, View};

use super::knobs;
use super::ports::Ports;
use super::saved::Saved;
use crate::engine::{Addresses, Alternatives, Knobs, Runner};
use crate::{BuildOptions, Error, Handle, Kernel, Launch, Layout, Result, TensorId, ValidGraph};

/// Compiles one graph, at whatever shapes.
#[derive(Clone)]
pub(super) struct Compiler {
    pub handle: Handle,
    pub device: Arc<dyn ferrodnn_ir::Device>,
    /// [Digested](BuildOptions::digested).
    pub options: Arc<BuildOptions<'static>>,
}

impl Compiler {
    pub fn lower(&self, graph: &ValidGraph) -> Result<Lowered> {
        self.options.check_in_place(graph)?;
        let mut lowered = graph.lower(&self.handle)?;
        for (&output, &input) in &self.options.in_place {
            let [input, buffer] = [input, output].map(|id| buffer_of(graph, &lowered.buffers, id));
            let Layout { data_type, dims, strides, .. } = graph.layout(output);
            lowered.program.run_in_place(input, View { buffer, data_type, offset: 0, dims, strides });
        }
        Ok(lowered)
    }

    /// `buffers` are those of the graph's operands.
    pub fn device_options<'a>(&self, graph: &ValidGraph, buffers: &[BufferId]) -> Result<CompileOptions<'a>> {
        let constant = |(id, &buffer)| Some((buffer, *self.options.unchanging.get(&id)?));
        let constants = graph.operands().zip(buffers).filter_map(constant).collect();
        Ok(CompileOptions { constants, ..knobs::apply(&self.options)? })
    }

    /// `saved` is what an earlier executable of this graph saved, or nothing.
    pub fn compile(&self, graph: &ValidGraph, saved: &[u8]) -> Result<Compiled> {
        let (Lowered { program, buffers }, ir) = (self.lower(graph)?, RefCell::new(String::new()));
        let record = |pass: &str, program: &Program| *ir.borrow_mut() += &format!("# after {pass}\n{program}\n");
        let mut options = CompileOptions { saved, ..self.device_options(graph, &buffers)? };
        options.passes.trace = self.options.records_ir.then_some(&record);
        let executable = self.device.compile(&program, &options).map_err(unsupported)?;
        let ports = Ports::new(graph, &buffers, executable.program(), self);
        Ok(Compiled { ir: ir.take(), ..self.assemble(graph, executable, ports) })
    }

    pub fn assemble(&self, graph: &ValidGraph, executable: Box<dyn Executable>, ports: Ports) -> Compiled {
        let (graph, options, handle) = (graph.clone(), self.options.clone(), self.handle.clone());
        Compiled { graph, options, handle, executable, ports, ir: String::new() }
    }
}

pub(super) fn unsupported(why: Declined) -> Error {
    error!(Unsupported, "{why}")
}

/// The inputs and the outputs are each in order.
fn buffer_of(graph: &ValidGraph, buffers: &[BufferId], id: TensorId) -> BufferId {
    let as_output = || graph.outputs().binary_search(&id).map(|at| graph.inputs().len() + at);
    buffers[graph.inputs().binary_search(&id).or_else(|_| as_output()).expect("the tensor is an operand")]
}

pub(super) struct Compiled {
    /// With named sizes, it may be at others than the executable.
    pub graph: ValidGraph,
    options: Arc<BuildOptions<'static>>,
    handle: Handle,
    executable: Box<dyn Executable>,
    ports: Ports,
    ir: String,
}

impl Compiled {
    /// Those of the graph's operands.
    pub fn buffers(&self) -> Vec<BufferId> {
        self.graph.operands().map(|id| self.ports.buffer(self.graph.uid(id))).collect()
    }

    /// Packs the constants now, if the options have the bytes of them all, so that no execution has to.
    pub fn pack(&self, graph: &ValidGraph, options: &BuildOptions) {
        if options.constants.is_empty() || !options.unchanging.is_empty() {
            return;
        }
        let mut addresses = vec![ptr::null_mut(); self.executable.program().buffers().len()];
        for (&id, (_, bytes)) in &options.constants {
            addresses[self.ports.buffer(graph.uid(id)).index()] = bytes.as_ptr().cast_mut();
        }
        // SAFETY: each constant was checked to hold its tensor.
        unsafe { self.executable.pack(&addresses) }
    }
}

impl Runner for Compiled {
    fn workspace_size(&self) -> usize {
        self.executable.workspace_size()
    }

    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()> {
        let control = Control { stream: launch.stream, interrupt: launch.interrupt, only: launch.only };
        self.ports.bind(addresses, launch.workspace, self.workspace_size(), |table| {
            // SAFETY: `bind` has checked that no address is missing, misaligned or overlapped by an output. The caller
            // vouches for the sizes, and that nobody else uses the memory.
            unsafe { self.executable.run(table, launch.workspace, control) }.map_err(|why| match why {
                Failure::BadIndex(_) => error!(BadIndex, "{why}"),
                Failure::Other(_) => error!(Device, "{why}"),
            })
        })
    }

    fn save(&self) -> Result<Vec<u8>> {
        Saved::write(&self.graph, &self.options, self.handle.model(), &self.executable.save())
    }

    fn kernels(&self) -> Vec<Kernel> {
        let program = self.executable.program();
        let names = |views: Vec<&View>| {
            let mut buffers: Vec<_> = views.iter().map(|view| view.buffer).collect();
            buffers.sort();
            buffers.dedup();
            buffers.into_iter().map(|buffer| program.buffer(buffer).name.clone()).collect()
        };
        let describe = |(number, kernel): (usize, &ferrodnn_ir::Kernel)| Kernel {
            kind: kernel.primitive.title().into(),
            method: self.executable.report(number).method,
            nodes: kernel.nodes.clone(),
            reads: names(kernel.primitive.reads()),
            writes: names(kernel.primitive.writes()),
            flops: self.executable.primitive(number).flops(),
        };
        program.kernels().iter().enumerate().map(describe).collect()
    }

    fn ir(&self) -> &str {
        &self.ir
    }

    fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.ports.in_place_pairs()
    }

    fn layout(&self, uid: i64) -> Option<&Layout> {
        self.ports.layout(uid)
    }

    fn alternatives(&self) -> Alternatives {
        let reports: Vec<_> =
            (0..self.executable.program().kernels().len()).map(|at| self.executable.report(at)).collect();
        let uses_winograd = reports.iter().any(|report| report.is_winograd);
        Alternatives {
            variants: reports.iter().map(|report| report.alternatives).collect(),
            settings: uses_winograd.then(|| Knobs::from([(knobs::WINOGRAD.into(), 0.into())])).into_iter().collect(),
        }
    }
}
