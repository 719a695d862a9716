//! Runs a translated model on host memory. The CPU reads its weights where they lie.

use std::sync::Arc;

use ferrodnn_graph::ensure;
use ferrodnn_onnx::{Constant, Program};

use super::Tensor;
use crate::buffer::HostAllocation;
use crate::engine::Builtin;
use crate::plugin::Plugins;
use crate::{Buffer, BuildOptions, Device, Handle, Launch, Plan, Result, TensorId};

/// Constants of up to this many elements in all are folded by the reference engine, which has nothing to compile.
const MOST_INTERPRETED: usize = 1 << 12;

/// A plan for a program's typical sizes, and what all sizes share.
pub(super) struct Runner {
    pub plan: Arc<Plan>,
    constants: Vec<(i64, Weights)>,
    /// Each uid, with its number among the model's inputs.
    inputs: Vec<(i64, usize)>,
    outputs: Vec<(i64, usize)>,
}

enum Weights {
    Host(Constant),
    Device(Buffer),
}

impl Runner {
    pub fn new(handle: &Handle, program: &Program, mut options: BuildOptions) -> Result<Self> {
        let (mut graph, is_on_host) = (program.graph.clone(), handle.device() == Device::Cpu);
        for (id, constant) in &program.constants {
            options = options.unchanging(*id, constant.digest);
            if is_on_host
                && !constant.bytes.as_ptr().addr().is_multiple_of(graph[*id].data_type.map_or(1, |it| it.bytes(1)))
            {
                graph[*id].alignment = 1;
            }
        }
        let plan = handle.build_with(&graph, &options)?;
        let graph = plan.graph()?;
        let place = |(id, constant): &(TensorId, Constant)| match is_on_host {
            true => Ok((graph.uid(*id), Weights::Host(constant.clone()))),
            false => Ok((graph.uid(*id), Weights::Device(handle.upload(&constant.bytes)?))),
        };
        let by_uid = |ports: &[(TensorId, usize)]| ports.iter().map(|&(id, number)| (graph.uid(id), number)).collect();
        let constants = program.constants.iter().map(place).collect::<Result<_>>()?;
        Ok(Self { constants, inputs: by_uid(&program.inputs), outputs: by_uid(&program.outputs), plan: Arc::new(plan) })
    }

    /// `plan` is its own at some sizes. The inputs and the outputs are all of the model's.
    pub fn run(
        &self,
        plan: &Plan,
        inputs: &[Tensor],
        outputs: &mut [HostAllocation],
        workspace: &mut Buffer,
        is_interrupted: &(dyn Fn() -> bool + Sync),
    ) -> Result<()> {
        let given = self.inputs.iter().map(|&(uid, number)| (uid, inputs[number].bytes().len()));
        for (uid, bytes) in given.chain(self.outputs.iter().map(|&(uid, number)| (uid, outputs[number].bytes().len())))
        {
            // A plugin tells no layouts, and takes no other sizes than its graph's.
            let expected = plan.layout(uid).map_or(bytes, |layout| layout.bytes());
            ensure!(bytes == expected, "tensor {uid} has {bytes} bytes, but the plan has it with {expected}");
        }
        let (handle, mut addresses) = (&plan.engine().handle, Vec::new());
        let (mut uploads, mut downloads) = (Vec::new(), Vec::new());
        if handle.device() == Device::Cpu {
            addresses
                .extend(self.inputs.iter().map(|&(uid, number)| (uid, inputs[number].bytes().as_ptr().cast_mut())));
            addresses.extend(self.outputs.iter().map(|&(uid, number)| (uid, outputs[number].bytes_mut().as_mut_ptr())));
        } else {
            for &(uid, number) in &self.inputs {
                uploads.push((uid, handle.upload(inputs[number].bytes())?));
            }
            for &(uid, number) in &self.outputs {
                downloads.push((uid, handle.buffer(outputs[number].bytes().len())?));
            }
            addresses.extend(uploads.iter().chain(&downloads).map(|(uid, buffer)| (*uid, buffer.as_ptr())));
        }
        let constants = self.constants.iter().map(|(uid, weights)| match weights {
            Weights::Host(constant) => (*uid, constant.bytes.as_ptr().cast_mut()),
            Weights::Device(buffer) => (*uid, buffer.as_ptr()),
        });
        let launch = Launch::new(workspace.as_ptr()).interrupted_by(is_interrupted);
        // SAFETY: inputs and outputs have the sizes checked above, and the translation sized the constants. Only the outputs
        // and the workspace are written, which are borrowed exclusively. A `Buffer` waits for queued work before it is freed.
        unsafe { plan.execute_raw(addresses.into_iter().chain(constants), &launch) }?;
        self.outputs
            .iter()
            .zip(downloads)
            .try_for_each(|(&(_, number), (_, buffer))| buffer.read(outputs[number].bytes_mut()))
    }
}

/// What folds a model's constants: the CPU, whatever the model is to run on.
pub fn evaluator(handle: &Handle) -> Result<impl Fn(&Program) -> Result<Vec<Constant>> + use<>> {
    let cpu = match handle.device() {
        Device::Cpu => handle.clone(),
        _ => Handle::with_plugins(Device::Cpu, &Plugins::default())?,
    };
    Ok(move |program: &Program| {
        let graph = program.graph.validate()?;
        let elements: usize = graph.tensors().into_iter().map(|id| graph.layout(id).volume()).sum();
        let engine = if elements <= MOST_INTERPRETED { Builtin::REFERENCE } else { Device::Cpu.kind() };
        let runner = Runner::new(&cpu, program, BuildOptions::default().engine(engine))?;
        let room = program.outputs.iter().map(|&(id, _)| HostAllocation::zeros(graph.layout(id).bytes()));
        let mut results = room.collect::<Result<Vec<_>>>()?;
        runner.run(&runner.plan, &[], &mut results, &mut runner.plan.workspace()?, &|| false)?;
        Ok(results.into_iter().map(Constant::new).collect())
    })
}
