//! Seeded random graphs of all operations: odd sizes, permuted and gapped strides, intermediates that are also outputs.
//!
//! `FERRODNN_TEST_SEEDS=START..END` draws others. The graph of a failure is saved for `ferrodnn check` and `explain`,
//! and that of the first is shrunk too. About one chain in 1,000 is too ill-conditioned for the tolerance: it magnifies a
//! rounding to 16 bits that fusion may leave out, and then passes with `--knob ferrodnn.fusion=0`, or its result cancels to
//! nearly nothing, or a sum overflows f32 where the reference has f64.

use std::sync::Mutex;

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::SCHEMAS;
use ferrodnn::{Array, BuildOptions, Device, Graph, Op};
use ferrodnn_graph::schema::OpSchema;

use crate::harness::{REFERENCE, TUNED, build, disagreements, mismatch, run};
use crate::memory::Fence;
use crate::shrink::{Sample, fault_of, seeds};

/// The samples' custom operation is host code.
fn runs_here(graph: &Graph) -> bool {
    Device::from_env().unwrap() == Device::Cpu || !graph.nodes().iter().any(|node| matches!(node.op, Op::CustomOp(_)))
}

fn named(function: &str) -> &'static OpSchema {
    SCHEMAS.iter().find(|schema| schema.function == function).unwrap()
}

fn disagreement(graph: &Graph) -> Option<String> {
    let valid = runs_here(graph).then(|| graph.validate().unwrap())?;
    disagreements(&valid, &random_inputs(&valid, 0).unwrap()).into_iter().next()
}

/// The path of the file, or the name if there can be none.
fn save(name: String, graph: &Graph) -> String {
    let path = format!("{}/{name}.json", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, graph.to_json_pretty().unwrap_or_default()).map_or(name, |()| path)
}

/// On a GPU most of the time goes to compiling, so every core takes graphs.
#[track_caller]
fn check_all(samples: impl Iterator<Item = Sample> + Send, test: fn(&Graph) -> Option<String>) {
    let is_cpu = Device::from_env().unwrap() == Device::Cpu;
    let threads = if is_cpu { 1 } else { std::thread::available_parallelism().unwrap().get() };
    let samples = Mutex::new(samples.enumerate());
    let failure = |(number, sample): (usize, Sample)| Some((number, fault_of(&sample.graph(), test)?, sample));
    let check = || std::iter::from_fn(|| samples.lock().unwrap().next()).filter_map(failure).collect::<Vec<_>>();
    let mut failures: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(check)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort_by_key(|(number, ..)| *number);
    let Some((_, _, first)) = failures.first() else { return };

    let describe =
        |(_, fault, sample): &(_, String, Sample)| format!("{} on {fault}\n", save(sample.name(), &sample.graph()));
    let list: String = failures.iter().map(describe).collect();
    let shrunk = match first.shrunk(test) {
        Some((graph, fault)) => format!("shrinks to {} on {fault}", save(first.name() + "-shrunk", &graph)),
        None => "passes when it is run again".into(),
    };
    panic!("{} graphs fail:\n{list}\nThe first {shrunk}", failures.len());
}

#[test]
fn each_operation_alone() {
    let samples = |&schema: &&'static OpSchema| seeds(40).map(move |seed| Sample { seed, operations: vec![schema] });
    check_all(SCHEMAS.iter().flat_map(samples), disagreement);
}

#[test]
fn pointwise_chains() {
    let chain = |seed| Sample { seed, operations: vec![named("pointwise"); 2 + seed as usize % 4] };
    check_all(seeds(300).map(chain), disagreement);
}

#[test]
fn each_operation_between_maps() {
    let chain = |schema: &'static OpSchema, seed| {
        let operations = [named("pointwise"), schema, named("pointwise"), named("pointwise")];
        Sample { seed, operations: operations[seed as usize % 2..].to_vec() }
    };
    check_all(SCHEMAS.iter().flat_map(|&schema| seeds(12).map(move |seed| chain(schema, seed))), disagreement);
}

#[test]
fn chains_of_any_operations() {
    let chain = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        Sample { seed, operations: (0..rng.usize(2..=4)).map(|_| SCHEMAS[rng.usize(..SCHEMAS.len())]).collect() }
    };
    check_all(seeds(250).map(chain), disagreement);
}

#[test]
fn constants_variants_workspace_limits_and_saving_keep_the_results() {
    let functions = ["conv_fprop", "conv_dgrad", "conv_wgrad", "matmul", "moe_grouped_matmul", "sdpa"];
    let samples =
        |function| seeds(10).map(move |seed| Sample { seed, operations: vec![named(function), named("pointwise")] });
    check_all(functions.into_iter().flat_map(samples), disagreement_under_options);
}

fn disagreement_under_options(graph: &Graph) -> Option<String> {
    let graph = graph.validate().unwrap();
    let inputs = random_inputs(&graph, 0).unwrap();
    let expected = run(&build(&REFERENCE, &graph), &inputs, Fence::After);
    let weights = inputs.iter().skip(1).filter(|(id, _)| !graph[**id].is_by_value());
    let bind = |options, (&id, array)| BuildOptions::constant(options, id, Array::bytes(array));
    let all_options = [
        weights.fold(BuildOptions::default(), bind),
        BuildOptions::default().knob("ferrodnn.variant", 1),
        BuildOptions::default().knob("ferrodnn.variant", 2).knob("ferrodnn.winograd", false),
        BuildOptions::default().knob("ferrodnn.kernel_variants", "1:3,2:1"),
        BuildOptions::default().max_workspace(1 << 22),
    ];
    for ((name, engine), options) in TUNED.iter().flat_map(|engine| all_options.iter().map(move |it| (engine, it))) {
        let plan = engine.build(&graph, options).unwrap();
        // SAFETY: the bytes were saved just now.
        for plan in [unsafe { engine.handle().restore(&plan.to_bytes().unwrap()) }.unwrap(), plan] {
            // A restored graph numbers its tensors anew.
            let own = plan.graph().unwrap();
            let renumber = |from: &Graph, to: &Graph, id| to.tensor_by_uid(from[id].uid.unwrap()).unwrap();
            let inputs = inputs.iter().map(|(&id, array)| (renumber(&graph, own, id), array.clone())).collect();
            let outputs =
                run(&plan, &inputs, Fence::After).into_iter().map(|(id, array)| (renumber(own, &graph, id), array));
            if let Some(fault) = mismatch(&graph, &outputs.collect(), &expected) {
                return Some(format!("{name}: {fault}\n{plan}"));
            }
        }
    }
    None
}
