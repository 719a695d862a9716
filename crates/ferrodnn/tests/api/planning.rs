use ferrodnn::ops::{self, PointwiseMode};
use ferrodnn::{BehaviorNote, BuildOptions, DataType, Engine, ErrorKind, Graph};

use crate::{assert_says, cpu, difference};

#[test]
fn each_stage_can_be_taken_alone() {
    let (graph, options) = (difference().0.validate().unwrap(), BuildOptions::default());
    let ranking = cpu().rank(&graph).unwrap();
    assert_eq!(ranking.engines.iter().map(Engine::name).collect::<Vec<_>>(), ["cpu", "reference"]);
    let engine = &ranking.engines[0];
    let details = engine.details(&graph).unwrap();
    assert!(details.notes.contains(&BehaviorNote::SUPPORTS_EXECUTION_PLAN_SERIALIZATION));
    assert!(details.knobs.iter().any(|knob| knob.name == "global.workspace_size_limit"));
    assert_eq!(engine.workspace_size(&graph, &options), Ok(engine.build(&graph, &options).unwrap().workspace_size()));
}

#[test]
fn engines_can_be_preferred_named_or_deselected() {
    let (handle, mut graph) = (cpu(), difference().0);
    let chosen =
        |graph: &Graph, options| handle.build_with(graph, &options).map(|plan| plan.engine().name().to_owned());
    let options = BuildOptions::default;
    assert_eq!(chosen(&graph, options().engine("reference")).unwrap(), "reference");
    assert_eq!(chosen(&graph, options().deselect_engine("cpu")).unwrap(), "reference");
    assert_says(chosen(&graph, options().deselect_engine("cpu").deselect_engine("reference")), "cpu: it is deselected");
    assert_says(chosen(&graph, options().engine("miopen")), "no engine \"miopen\"");
    graph.preferred_engine_id = Some(handle.engine("reference").unwrap().id());
    assert_eq!(chosen(&graph, options()).unwrap(), "reference");
    graph.preferred_engine_id = Some(42);
    assert_eq!(chosen(&graph, options()).unwrap(), "cpu");
}

#[test]
fn knobs_are_checked() {
    let build = |options| cpu().build_with(&difference().0, &options);
    assert_says(
        build(BuildOptions::default().knob("ferrodnn.turbo", 1)),
        "the known ones are global.workspace_size_limit",
    );
    assert_says(build(BuildOptions::default().knob("ferrodnn.tf32", 4)), "from 0 to 3");
    assert_says(build(BuildOptions::default().knob("ferrodnn.tf32", "yes")), "takes an integer");
    let each = |list| BuildOptions::default().knob("ferrodnn.kernel_variants", list);
    for list in ["3", "0:1", "1:256", "1:1,", "a:b", "1:-1", "99999999999:1"] {
        assert_says(build(each(list)), "lists KERNEL:VARIANT");
    }
    assert_says(build(each("1:1,1:2")), "kernel 1 twice");
    assert_says(build(each("1:1").knob("ferrodnn.variant", 2)), "not both");
    assert!(build(each("").knob("ferrodnn.variant", 2)).is_ok() && build(each("1:200, 7:1")).is_ok());
}

#[test]
fn a_missed_workspace_limit_is_an_error_and_no_reason_to_interpret() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [300, 300]);
    let square = graph.add(ops::matmul(x, x)).c;
    let fourth = graph.add(ops::matmul(square, square)).c;
    graph.output(fourth);
    assert_says(cpu().build_with(&graph, &BuildOptions::default().max_workspace(1000)), "raise the limit from 1000");
}

#[test]
fn a_reduction_is_not_fused_past_the_workspace_limit() {
    let mut graph = Graph::new(DataType::Float);
    let (x, w) = (graph.input("x", [65536, 64]), graph.input("w", [64, 1024]));
    let (y, total) = (graph.add(ops::matmul(x, w)).c, graph.tensor(ferrodnn::Tensor::intermediate().dims([1, 1024])));
    graph.add(ops::reduction(ops::ReductionMode::Add, y).y(total));
    [y, total].into_iter().for_each(|id| _ = graph.output(id));
    let plan = cpu().build_with(&graph, &BuildOptions::default().max_workspace(4 << 20)).unwrap();
    // SAFETY: the bytes were saved just now.
    let restored = unsafe { cpu().restore(&plan.to_bytes().unwrap()) }.unwrap();
    assert!(plan.workspace_size() <= 4 << 20 && restored.workspace_size() <= 4 << 20);
}

#[test]
fn a_convolution_of_two_virtual_tensors_has_its_defaults() {
    let mut graph = Graph::new(DataType::Float);
    let inputs = [graph.input("x", [1, 2, 5, 6]), graph.input("w", [3, 2, 2, 2])];
    let [x, w] = inputs.map(|input| graph.pointwise(PointwiseMode::Neg, [input]));
    let y = graph.add(ops::conv_fprop(x, w, ops::Convolution::default())).y;
    graph.output(y);
    assert_eq!(graph.validate().unwrap()[y].dims, [1, 3, 4, 5]);
}

#[test]
fn a_refusal_names_the_node_the_rule_and_the_remedy() {
    let mut graph = Graph::new(DataType::Float);
    let [q, mask] = [(); 2].map(|()| graph.input("", [1, 1, 4, 4]));
    let o = graph.add(ops::sdpa(q, q, q).block_mask(mask)).o;
    graph.output(o);
    let error = cpu().build(&graph).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_says::<()>(
        Err(error),
        "sdpa \"Sdpa_0\": block_mask is declined: no public source defines its layout, so express",
    );
}

#[test]
fn deep_graphs_need_no_deep_stack() {
    let plan_all = || {
        for width in [1, 10] {
            let mut graph = Graph::new(DataType::Float);
            let mut row = vec![graph.input("x", [8]); width];
            for _ in 0..5000 / width {
                row = (0..width)
                    .map(|at| graph.pointwise(PointwiseMode::Max, [row[at], row[(at + 1) % width]]))
                    .collect();
            }
            row.into_iter().for_each(|id| _ = graph.output(id));
            let plan = cpu().build(&Graph::from_json(&graph.to_json().unwrap()).unwrap()).unwrap();
            let inputs = ferrodnn::internal::random_inputs(plan.graph().unwrap(), 0).unwrap();
            let x = inputs.values().next().unwrap();
            assert!(plan.run(&inputs).unwrap().values().all(|y| y.bytes() == x.bytes()));
        }
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(plan_all).unwrap().join().unwrap();
}
