//! A graph compiled for its own shapes.

use std::cell::RefCell;

use ferrodnn_graph::{Lowered, error};
use ferrodnn_ir::{Control, Executable, Failure, Program, View};

use super::knobs;
use super::ports::Ports;
use super::saved::Saved;
use crate::engine::{Addresses, Alternatives, Knobs, Runner};
use crate::{BuildOptions, Handle, Kernel, Launch, Result, TensorId, ValidGraph};

pub(super) struct Compiled {
    pub graph: ValidGraph,
    pub knobs: Knobs,
    handle: Handle,
    executable: Box<dyn Executable>,
    ports: Ports,
    ir: String,
}

impl Compiled {
    /// `saved` is what an earlier executable of this graph saved, or nothing.
    pub fn new(
        handle: &Handle,
        compiler: &dyn ferrodnn_ir::Device,
        graph: &ValidGraph,
        options: &BuildOptions,
        saved: &[u8],
    ) -> Result<Self> {
        let Lowered { program, buffers } = graph.lower(handle)?;
        let constant = |(id, &buffer)| Some((buffer, options.constants.get(&id)?.1));
        let constants = graph.operands().zip(&buffers).filter_map(constant).collect();
        let ir = RefCell::new(String::new());
        let record = |pass: &str, program: &Program| *ir.borrow_mut() += &format!("# after {pass}\n{program}\n");
        let mut device_options = ferrodnn_ir::CompileOptions { constants, saved, ..knobs::apply(options)? };
        device_options.passes.trace = options.records_ir.then_some(&record);
        let executable = compiler.compile(&program, &device_options).map_err(|why| error!(Unsupported, "{why}"))?;
        let ports = Ports::new(graph, &buffers, &*executable, handle.device());
        Ok(Self {
            graph: graph.clone(),
            knobs: options.knobs.clone(),
            handle: handle.clone(),
            executable,
            ports,
            ir: ir.take(),
        })
    }
}

impl Runner for Compiled {
    fn workspace_size(&self) -> usize {
        self.executable.workspace_size()
    }

    unsafe fn run(&self, addresses: Addresses, launch: &Launch) -> Result<()> {
        let control = Control { stream: launch.stream, interrupt: launch.interrupt, only: launch.only };
        self.ports.bind(addresses, launch.workspace, |table| {
            // SAFETY: `bind` has checked that no address is missing, misaligned or overlapped by an output. The caller
            // vouches for the sizes, and that nobody else uses the memory.
            unsafe { self.executable.run(table, launch.workspace, control) }.map_err(|why| match why {
                Failure::BadIndex(_) => error!(BadIndex, "{why}"),
                Failure::Other(_) => error!(Device, "{why}"),
            })
        })
    }

    fn save(&self) -> Result<Vec<u8>> {
        Saved::write(&self.graph, &self.knobs, self.handle.model(), &self.executable.save())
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
            flops: kernel.primitive.flops(),
        };
        program.kernels().iter().enumerate().map(describe).collect()
    }

    fn ir(&self) -> &str {
        &self.ir
    }

    fn in_place_pairs(&self) -> Vec<(TensorId, TensorId)> {
        self.ports.in_place_pairs()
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
