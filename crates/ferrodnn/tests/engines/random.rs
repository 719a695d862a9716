//! Seeded random graphs of all operations: odd sizes, permuted and gapped strides, intermediates that are also outputs.
//!
//! `FERRODNN_TEST_SEEDS=START..END` draws others. The graph of a failure is saved for `ferrodnn check` and `explain`.

use std::ops::Range;
use std::sync::Mutex;

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::SCHEMAS;
use ferrodnn::{Array, BuildOptions, Device, Graph, Op};
use ferrodnn_graph::Sampler;
use ferrodnn_graph::schema::OpSchema;

use crate::harness::{REFERENCE, TUNED, build, disagreements, mismatch, run};
use crate::memory::Fence;

fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("FERRODNN_TEST_SEEDS") else { return 0..count };
    let (start, end) = range.split_once("..").expect("FERRODNN_TEST_SEEDS is START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// The samples' custom operation is host code.
fn runs_here(graph: &Graph) -> bool {
    Device::from_env().unwrap() == Device::Cpu || !graph.nodes().iter().any(|node| matches!(node.op, Op::CustomOp(_)))
}

fn named(function: &str) -> &'static OpSchema {
    SCHEMAS.iter().find(|schema| schema.function == function).unwrap()
}

fn fault_of((name, graph): (String, Graph)) -> Option<String> {
    let valid = graph.validate().unwrap_or_else(|why| panic!("{name}: {why}"));
    let fault = disagreements(&valid, &random_inputs(&valid, 0).unwrap()).into_iter().next()?;
    let path = format!("{}/{name}.json", env!("CARGO_TARGET_TMPDIR"));
    let saved = std::fs::write(&path, graph.to_json_pretty().unwrap()).map_or(name, |()| path);
    Some(format!("{saved} on {fault}"))
}

/// On a GPU most of the time goes to compiling, so every core takes graphs.
#[track_caller]
fn check_all(graphs: impl Iterator<Item = (String, Graph)> + Send) {
    let is_cpu = Device::from_env().unwrap() == Device::Cpu;
    let threads = if is_cpu { 1 } else { std::thread::available_parallelism().unwrap().get() };
    let graphs = Mutex::new(graphs.filter(|(_, graph)| runs_here(graph)));
    let check = || std::iter::from_fn(|| graphs.lock().unwrap().next()).filter_map(fault_of).collect::<Vec<_>>();
    let faults: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(check)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{} graphs fail:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn each_operation_alone() {
    let samples =
        |schema: &'static &OpSchema| seeds(40).map(|seed| (format!("{}-{seed}", schema.function), schema.sample(seed)));
    check_all(SCHEMAS.iter().flat_map(samples));
}

#[test]
fn pointwise_chains() {
    check_all(
        seeds(300).map(|seed| {
            (format!("maps-{seed}"), Sampler::chain(seed, vec![named("pointwise"); 2 + seed as usize % 4]))
        }),
    );
}

#[test]
fn each_operation_between_maps() {
    let chain = |schema: &'static OpSchema, seed| {
        let operations = [named("pointwise"), schema, named("pointwise"), named("pointwise")];
        (
            format!("fused-{}-{seed}", schema.function),
            Sampler::chain(seed, operations[seed as usize % 2..].iter().copied()),
        )
    };
    check_all(SCHEMAS.iter().flat_map(|&schema| seeds(12).map(move |seed| chain(schema, seed))));
}

#[test]
fn chains_of_any_operations() {
    let chain = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let operations: Vec<_> = (0..rng.usize(2..=4)).map(|_| SCHEMAS[rng.usize(..SCHEMAS.len())]).collect();
        (format!("chain-{seed}"), Sampler::chain(seed, operations))
    };
    check_all(seeds(250).map(chain));
}

#[test]
fn constants_variants_workspace_limits_and_saving_keep_the_results() {
    let products = ["conv_fprop", "conv_dgrad", "conv_wgrad", "matmul", "moe_grouped_matmul", "sdpa"];
    for (function, seed) in products.into_iter().flat_map(|function| seeds(10).map(move |seed| (function, seed))) {
        let graph = Sampler::chain(seed, [named(function), named("pointwise")]).validate().unwrap();
        let inputs = random_inputs(&graph, seed).unwrap();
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
        for ((name, engine), options) in TUNED.iter().flat_map(|engine| all_options.iter().map(move |it| (engine, it)))
        {
            let plan = engine.build(&graph, options).unwrap();
            // SAFETY: the bytes were saved just now.
            for plan in [unsafe { engine.handle().restore(&plan.to_bytes().unwrap()) }.unwrap(), plan] {
                // A restored graph numbers its tensors anew.
                let own = plan.graph().unwrap();
                let renumber = |from: &Graph, to: &Graph, id| to.tensor_by_uid(from[id].uid.unwrap()).unwrap();
                let inputs = inputs.iter().map(|(&id, array)| (renumber(&graph, own, id), array.clone())).collect();
                let outputs =
                    run(&plan, &inputs, Fence::After).into_iter().map(|(id, array)| (renumber(own, &graph, id), array));
                assert_eq!(
                    mismatch(&graph, &outputs.collect(), &expected),
                    None,
                    "{function} {seed} on {name}: {plan}"
                );
            }
        }
    }
}
