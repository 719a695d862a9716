//! The engines under test, and running a plan so that its mistakes show.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use ferrodnn::custom::Call;
use ferrodnn::internal::{random_inputs, tolerance};
use ferrodnn::plugin::Plugins;
use ferrodnn::{
    Array, BuildOptions, Device, Engine, Graph, Handle, Launch, Layout, Plan, Scalar, TensorId, ValidGraph,
};
use ferrodnn_cpu::{Cpu, Isa};

use crate::memory::{Block, Fence, POISON};

pub type Arrays = BTreeMap<TensorId, Array>;

/// The fast engines, each with a name for messages.
pub static TUNED: LazyLock<Vec<(String, Engine)>> = LazyLock::new(|| {
    let device = Device::from_env().unwrap();
    if device != Device::Cpu {
        return vec![(device.to_string(), first_engine(Handle::with_plugins(device, &Plugins::default()).unwrap()))];
    }
    // With a tiny cache and an odd number of threads, small tensors are blocked and shared out as large ones are.
    let cramped = |isa| (format!("{isa} with a tiny cache"), Cpu::new(isa, 3).with_cache(16 << 10));
    let cpus = Isa::available().map(cramped).chain([("cpu".into(), Cpu::from_env().unwrap())]);
    let engine = |cpu| first_engine(Handle::with_compiler(device, Arc::new(cpu), &Plugins::default()).unwrap());
    cpus.map(|(name, cpu)| (name, engine(cpu))).collect()
});

pub static REFERENCE: LazyLock<Engine> = LazyLock::new(|| {
    let handle = Handle::with_plugins(Device::Cpu, &Plugins::default()).unwrap();
    handle.register("sample.sum", sum);
    handle.engine("reference").unwrap()
});

fn first_engine(handle: Handle) -> Engine {
    handle.register("sample.sum", sum);
    handle.engines().remove(0)
}

pub fn all_engines() -> impl Iterator<Item = (&'static str, &'static Engine)> {
    TUNED.iter().map(|(name, engine)| (name.as_str(), engine)).chain([("reference", &*REFERENCE)])
}

/// The custom operation of the samples: each output is the sum of the inputs.
fn sum(call: &Call) -> ferrodnn::Result<()> {
    let signature = call.signature();
    let mut sums = vec![0.0; signature.outputs[0].volume()];
    for (number, layout) in signature.inputs.iter().enumerate() {
        let mut input = Array::zeros(layout.clone())?;
        // SAFETY: on the CPU the address is that of the whole tensor.
        input
            .bytes_mut()
            .copy_from_slice(unsafe { std::slice::from_raw_parts(call.input_address(number), layout.bytes()) });
        sums.iter_mut().zip(input.values()).for_each(|(sum, value)| *sum += value.as_f64());
    }
    for (number, layout) in signature.outputs.iter().enumerate() {
        // SAFETY: as above, and nobody else uses an output.
        let bytes = unsafe { std::slice::from_raw_parts_mut(call.output_address(number), layout.bytes()) };
        scatter(layout, sums.iter().copied().map(Scalar::Float), bytes);
    }
    Ok(())
}

fn scatter(layout: &Layout, mut values: impl Iterator<Item = Scalar>, bytes: &mut [u8]) {
    layout.for_each_position(|position| values.next().unwrap().write(layout.data_type, bytes, position));
}

/// Whether every byte belongs to one element, which spares visiting those of a large tensor.
fn is_dense(layout: &Layout) -> bool {
    layout.data_type.bits() >= 8
        && layout.bytes() == layout.data_type.bytes(layout.volume())
        && !layout.strides.contains(&0)
}

/// Executes with poison in the outputs, the workspace and every gap, and checks that only outputs' elements change.
/// `shapes` is the plan's graph, or that with the shapes of `launch`'s overrides.
pub fn run_resized(
    plan: &Plan,
    shapes: &ValidGraph,
    overrides: &[ferrodnn::ShapeOverride],
    inputs: &Arrays,
    fence: Fence,
) -> Arrays {
    let handle = plan.engine().handle();
    let mut blocks = BTreeMap::new();
    for id in shapes.operands().filter(|id| shapes.is_output(*id) || inputs.contains_key(id)) {
        let layout = shapes.layout(id);
        let mut bytes = vec![POISON; layout.bytes()];
        match inputs.get(&id) {
            Some(array) if is_dense(&layout) && *array.layout() == layout => bytes.copy_from_slice(array.bytes()),
            Some(array) => scatter(&layout, array.values(), &mut bytes),
            None => {}
        }
        let device = if shapes[id].is_runtime_scalar { Device::Cpu } else { handle.device() };
        blocks.insert(id, (Block::new(handle, device, &bytes, fence, shapes.is_output(id)), bytes));
    }
    let workspace = Block::new(handle, handle.device(), &vec![POISON; plan.workspace_size()], fence, true);
    let addresses = blocks.iter().map(|(&id, (block, _))| (shapes.uid(id), block.address()));
    // SAFETY: each block holds its tensor, on the right device, until after the wait.
    unsafe { plan.execute_raw(addresses, &Launch::new(workspace.address()).overrides(overrides)) }.unwrap();
    handle.synchronize().unwrap();

    let mut outputs = Arrays::new();
    for (id, (block, before)) in blocks {
        let (layout, mut after) = (shapes.layout(id), block.contents());
        if shapes.is_output(id) {
            outputs.entry(id).or_insert(Array::zeros(layout.clone()).unwrap()).bytes_mut().copy_from_slice(&after);
            let size = layout.data_type.bytes(1);
            match is_dense(&layout) || layout.data_type.bits() < 8 || shapes[id].ragged_offset.is_some() {
                true => after.fill(POISON),
                false => layout.for_each_position(|position| after[position * size..][..size].fill(POISON)),
            }
        }
        assert!(after == before, "{} was written outside an output's elements by {plan}", shapes[id].label());
    }
    outputs
}

pub fn run(plan: &Plan, inputs: &Arrays, fence: Fence) -> Arrays {
    run_resized(plan, plan.graph().unwrap(), &[], inputs, fence)
}

pub fn build(engine: &Engine, graph: &ValidGraph) -> Plan {
    engine.build(graph, &BuildOptions::default()).unwrap_or_else(|why| panic!("{why}\n{}", graph.to_json().unwrap()))
}

/// Where the outputs differ from the expected ones by more than a few roundings, if anywhere.
pub fn mismatch(graph: &ValidGraph, outputs: &Arrays, expected: &Arrays) -> Option<String> {
    let differing = expected.iter().filter(|(id, expected)| outputs[id].bytes() != expected.bytes());
    let errors = differing.map(|(id, expected)| (id, outputs[id].error_from(expected)));
    let (&id, error) = errors.max_by(|a, b| a.1.total_cmp(&b.1))?;
    (error > tolerance(graph)).then(|| format!("{} is off by {error:.1e}", graph[id].label()))
}

/// The reference's outputs, without those that are nothing but rounding noise, such as the mean of a norm's gradient.
/// They are known by changing altogether when the inputs change in their last bits.
fn meaningful_outputs(graph: &ValidGraph, inputs: &Arrays) -> Arrays {
    let plan = build(&REFERENCE, graph);
    let mut outputs = run(&plan, inputs, Fence::After);
    if graph.nodes().iter().rev().skip(1).any(|node| node.op.schema().function.contains("norm")) {
        let nudge = |(&id, array): (&TensorId, &Array)| {
            let mut nudged = array.clone();
            let (size, is_float) = (array.layout().data_type.bytes(1), array.layout().data_type.is_float());
            nudged.bytes_mut().chunks_mut(size).filter(|_| is_float && size > 1).for_each(|element| element[0] ^= 1);
            (id, nudged)
        };
        let nudged = run(&plan, &inputs.iter().map(nudge).collect(), Fence::After);
        outputs.retain(|id, output| nudged[id].error_from(output) < 0.25);
    }
    outputs
}

/// Checks every fast engine against the reference, and that it gives the same bits wherever its buffers lie.
pub fn disagreements(graph: &ValidGraph, inputs: &Arrays) -> Vec<String> {
    let expected = meaningful_outputs(graph, inputs);
    let check = |(name, engine): &(String, Engine)| {
        let plan = build(engine, graph);
        let [first, second] = [Fence::After, Fence::Before].map(|fence| run(&plan, inputs, fence));
        let varies = first.values().zip(second.values()).any(|(a, b)| a.bytes() != b.bytes());
        let fault = mismatch(graph, &first, &expected).or(varies.then(|| "two runs give different bits".into()))?;
        Some(format!("{name}: {fault}\n{plan}"))
    };
    TUNED.iter().filter_map(check).collect()
}

#[track_caller]
pub fn assert_engines_agree(graph: &Graph) {
    let graph = graph.validate().unwrap();
    let faults = disagreements(&graph, &random_inputs(&graph, 1).unwrap());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Each input's values in logical order, repeated if they are too few.
pub fn arrays(graph: &ValidGraph, inputs: &[(TensorId, &[f64])]) -> Arrays {
    let array =
        |id, values: &[f64]| Array::from_values(graph.layout(id), values.iter().cycle().map(|&it| Scalar::Float(it)));
    inputs.iter().map(|&(id, values)| (id, array(id, values).unwrap())).collect()
}

/// Checks outputs on every engine, element by element. Values repeat if they are too few, and a NaN expects a NaN.
#[track_caller]
pub fn expect(graph: &Graph, inputs: &[(TensorId, &[f64])], outputs: &[(TensorId, &[f64])], tolerance: f64) {
    let graph = graph.validate().unwrap();
    for (name, engine) in all_engines() {
        let results = run(&build(engine, &graph), &arrays(&graph, inputs), Fence::After);
        for &(id, expected) in outputs {
            for (at, (got, &wanted)) in
                results[&id].values().map(Scalar::as_f64).zip(expected.iter().cycle()).enumerate()
            {
                let is_right = got == wanted || (got - wanted).abs() <= tolerance || (got.is_nan() && wanted.is_nan());
                assert!(is_right, "{name}: element {at} of {} is {got}, not {wanted}", graph[id].label());
            }
        }
    }
}
