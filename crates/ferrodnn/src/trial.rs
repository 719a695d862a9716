//! Running a plan on made-up or given inputs, to check it and to time it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ferrodnn_graph::{Context as _, Domain, ensure};

use crate::buffer::HostAllocation;
use crate::plan::foreign_tensor;
use crate::{Array, Binding, Buffer, DataType, Device, Plan, Result, TensorId, ValidGraph};

/// A plan with a buffer on its device for each operand.
pub struct Trial<'a> {
    plan: &'a Plan,
    scalars: Vec<(TensorId, Array)>,
    inputs: Vec<(TensorId, Buffer)>,
    outputs: Vec<(TensorId, Buffer)>,
    workspace: Buffer,
}

impl<'a> Trial<'a> {
    /// Copies the inputs to the device, in the types and strides that the graph declares.
    pub fn new(plan: &'a Plan, given: &BTreeMap<TensorId, Array>) -> Result<Self> {
        let (graph, handle) = (plan.graph()?, &plan.engine().handle);
        let buffer = |id| handle.buffer(graph.layout(id).bytes()).at(|| graph[id].label());
        let outputs = graph.outputs().iter().map(|&id| Ok((id, buffer(id)?))).collect::<Result<_>>()?;
        let mut trial = Self { plan, scalars: Vec::new(), inputs: Vec::new(), outputs, workspace: plan.workspace()? };
        for (&id, array) in given {
            let tensor = graph.get(id).ok_or_else(foreign_tensor)?;
            ensure!(graph.is_input(id), "{} is no input", tensor.label());
            let converted = || array.converted(graph.layout(id)).at(|| graph[id].label());
            if graph[id].is_runtime_scalar {
                trial.scalars.push((id, converted()?));
                continue;
            }
            let heir = plan.heirs().iter().find(|(input, _)| *input == id).map(|&(_, output)| output);
            if heir.is_none() {
                trial.inputs.push((id, buffer(id)?));
            }
            let shared = trial.outputs.iter_mut().find(|(output, _)| Some(*output) == heir);
            let (_, buffer) = shared.or(trial.inputs.last_mut()).expect("the input or its heir has a buffer");
            let is_as_declared = *array.layout() == graph.layout(id);
            if is_as_declared { buffer.write(array.bytes()) } else { buffer.write(converted()?.bytes()) }?;
        }
        Ok(trial)
    }

    /// Executes once, and waits.
    pub fn execute(&mut self) -> Result<()> {
        self.repeat(1, None).map(drop)
    }

    /// The outputs as they are now.
    pub fn outputs(&self) -> Result<BTreeMap<TensorId, Array>> {
        let download = |(id, buffer): &(TensorId, Buffer)| {
            let mut array = Array::zeros(self.plan.graph()?.layout(*id))?;
            buffer.read(array.bytes_mut())?;
            Ok((*id, array))
        };
        self.outputs.iter().map(download).collect()
    }

    /// The times of one execution in rising order, from at least five samples that fill about `budget`.
    pub fn time(&mut self, budget: Duration) -> Result<Vec<Duration>> {
        self.execute()?;
        self.time_part(budget, None)
    }

    /// The median time of each kernel. They run in their order, so each finds the caches as a whole execution leaves them.
    pub fn time_kernels(&mut self, budget: Duration) -> Result<Vec<Duration>> {
        // One past the last runs nothing, and so times the call itself.
        let (started, mut samples) = (Instant::now(), vec![Vec::new(); self.plan.kernels().len() + 1]);
        while samples[0].len() < 5 || started.elapsed() < budget {
            for (kernel, own) in samples.iter_mut().enumerate() {
                own.push(self.repeat(1, Some(kernel))?);
            }
        }
        samples.iter_mut().for_each(|own| own.sort());
        let mut medians = Vec::from_iter(samples.iter().map(|own| own[own.len() / 2]));
        let call = medians.pop().unwrap_or_default();
        Ok(medians.into_iter().map(|median| median.saturating_sub(call)).collect())
    }

    /// As [`time`](Self::time) after a whole execution, for all kernels or `only` one.
    pub(crate) fn time_part(&mut self, budget: Duration, only: Option<usize>) -> Result<Vec<Duration>> {
        // A sample is long enough to hide the clock and the wait for a GPU.
        const SAMPLE: Duration = Duration::from_millis(1);
        let repeats = (SAMPLE.as_nanos() / self.repeat(1, only)?.as_nanos().max(100)).max(1) as u32;
        let (started, mut samples) = (Instant::now(), Vec::new());
        while samples.len() < 5 || started.elapsed() < budget {
            samples.push(self.repeat(repeats, only)? / repeats);
        }
        samples.sort();
        Ok(samples)
    }

    pub(crate) fn repeat(&mut self, times: u32, only: Option<usize>) -> Result<Duration> {
        let bindings: Vec<_> = (self.scalars.iter().map(|(id, array)| Binding::input(*id, array.bytes())))
            .chain(self.inputs.iter().map(|(id, buffer)| Binding::input(*id, buffer)))
            .chain(self.outputs.iter_mut().map(|(id, buffer)| Binding::output(*id, buffer)))
            .collect();
        let started = Instant::now();
        (0..times).try_for_each(|_| self.plan.execute_part(&bindings, &mut self.workspace, &[], only))?;
        self.plan.engine().handle.synchronize()?;
        Ok(started.elapsed())
    }
}

/// Checks that there is memory for a trial and for this many more copies of its outputs, before any is slowly filled.
pub fn check_room(plan: &Plan, output_copies: usize) -> Result<()> {
    let graph = plan.graph()?;
    // The trial's own buffers and workspace are in the host's memory only on the CPU.
    let own = usize::from(plan.engine().handle.device() == Device::Cpu);
    let copies = |id| own + if graph.is_output(id) { output_copies } else { 1 };
    let sizes = graph.operands().map(|id| graph.layout(id).bytes().saturating_mul(copies(id)));
    let bytes = sizes.fold(own * plan.workspace_size(), usize::saturating_add);
    let largest = graph.operands().max_by_key(|&id| graph.layout(id).bytes()).map(|id| graph[id].label());
    // Threads and their heaps, which come later, take address space too.
    HostAllocation::zeros(bytes.saturating_add(bytes / 8))
        .map(drop)
        .at(|| format!("the tensors do not fit, with {} the largest", largest.unwrap_or_default()))
}

/// Seeded values for every input, on which the graph computes something meaningful.
pub fn random_inputs(graph: &ValidGraph, seed: u64) -> Result<BTreeMap<TensorId, Array>> {
    random_arrays(graph, graph.domains(), seed)
}

/// Seeded values for some inputs.
pub fn random_arrays(
    graph: &ValidGraph,
    domains: HashMap<TensorId, Domain>,
    seed: u64,
) -> Result<BTreeMap<TensorId, Array>> {
    let fill = |(id, domain): (TensorId, Domain)| {
        let seed = crate::engine::fnv1a(&[seed.to_le_bytes(), graph.uid(id).to_le_bytes()].concat());
        Ok((id, Array::from_values(graph.layout(id), domain.values(seed))?))
    };
    domains.into_iter().map(fill).collect()
}

/// The [error](Array::error_from) up to which two engines agree on a graph: a few roundings of its narrowest float.
pub fn tolerance(graph: &ValidGraph) -> f64 {
    let results = graph.nodes().iter().flat_map(|node| node.op.outputs());
    // Attention rounds its probabilities to the type of its inputs, so those count too.
    let inputs = graph.inputs().iter().copied().filter(|&id| graph.layout(id).data_type.bits() == 16);
    let types = results.chain(inputs).map(|id| graph.layout(id).data_type);
    let limit = |data_type| match data_type {
        DataType::Double => 1e-12,
        DataType::Float => 5e-5,
        DataType::Half => 3e-3,
        _ if data_type.is_float() => 1.5e-2,
        _ => 0.0,
    };
    types.chain(graph.nodes().iter().filter_map(|node| node.compute_data_type)).map(limit).fold(0.0, f64::max)
}

impl Array {
    /// The relative L2 distance from `expected`, or a twentieth of the worst single element's if that is more, so that
    /// one bad element cannot hide. A NaN or an infinity that `expected` lacks makes it infinite.
    pub fn error_from(&self, expected: &Self) -> f64 {
        let finite = || expected.values().map(|value| value.as_f64()).map(|it| if it.is_finite() { it } else { 0.0 });
        let count = expected.layout().volume() as f64;
        let typical = (finite().map(|value| value * value).sum::<f64>() / count).sqrt().max(1e-30);
        let (mut squares, mut worst) = (0.0, 0.0_f64);
        for ((got, wanted), size) in self.values().zip(expected.values()).zip(finite()) {
            let agree = got == wanted || (got.as_f64().is_nan() && wanted.as_f64().is_nan());
            let difference = if agree { 0.0 } else { (got.as_f64() - wanted.as_f64()).abs() };
            squares += difference * difference;
            worst = worst.max(difference / (size.abs() + typical));
        }
        if squares.is_nan() { f64::INFINITY } else { ((squares / count).sqrt() / typical).max(worst / 20.0) }
    }
}
