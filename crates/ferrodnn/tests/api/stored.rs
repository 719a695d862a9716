//! Saved plans, and files of this release that every later one must open.

use ferrodnn::{Array, Binding, BuildOptions, DataType, Graph, Plan, Result, Scalar, ops};

use crate::{assert_says, cpu, difference};

fn restore(bytes: &[u8]) -> Result<Plan> {
    // SAFETY: a plan for the CPU holds no machine code.
    unsafe { cpu().restore(bytes) }
}

/// The result of a plan for `a − b` on 5 and 3.
fn result_of(plan: &Plan) -> Vec<f64> {
    let graph = plan.graph().unwrap();
    let input = |(name, value)| {
        let id = graph.tensor_by_name(name).unwrap();
        (id, Array::from_values(graph.layout(id), [Scalar::Float(value); 4]).unwrap())
    };
    let outputs = plan.run(&[("a", 5.0), ("b", 3.0)].map(input).into()).unwrap();
    outputs[&graph.outputs()[0]].values().map(Scalar::as_f64).collect()
}

#[test]
fn a_plan_is_restored_bare_or_from_its_container() {
    let plan = cpu().build(&difference().0).unwrap();
    for bytes in [plan.to_bytes().unwrap(), plan.to_bare_bytes().unwrap()] {
        let restored = restore(&bytes).unwrap();
        assert_eq!((restored.kernels(), result_of(&restored)), (plan.kernels(), vec![2.0; 4]));
    }
    assert_eq!(Graph::from_binary(&plan.to_bytes().unwrap()), difference().0.resolved());
}

#[test]
fn a_plan_may_be_saved_with_its_constants() {
    let (graph, [_, b, _]) = difference();
    let plan = cpu().build_with(&graph, &BuildOptions::default().constant(b, &[1.0_f32, 2.0, 3.0, 4.0])).unwrap();
    let mut bytes = plan.to_bytes_with_constants().unwrap();
    let (restored, mut c) = (restore(&bytes).unwrap(), [0.0_f32; 4]);
    let id = |name| restored.graph().unwrap().tensor_by_name(name).unwrap();
    let bindings = [Binding::input(id("a"), &[5.0_f32; 4]), Binding::output(id("c"), &mut c)];
    restored.execute(&bindings, &mut restored.workspace().unwrap()).unwrap();
    assert_eq!(c, [4.0, 3.0, 2.0, 1.0]);
    assert_eq!(Graph::from_binary(&bytes), graph.resolved());
    assert_eq!(result_of(&restore(&plan.to_bytes().unwrap()).unwrap()), [2.0; 4]);

    bytes[plan.to_bytes().unwrap().len() + 20] ^= 1;
    assert_says(restore(&bytes), "the saved constants are damaged");
}

#[test]
fn a_restored_plan_still_runs_in_place() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [2, 2]);
    let square = graph.add(ops::matmul(x, x)).c;
    graph.output(square);
    let plan = cpu().build_with(&graph, &BuildOptions::default().in_place(x, square)).unwrap();
    let (plan, mut matrix) = (restore(&plan.to_bytes().unwrap()).unwrap(), [1.0_f32, 2.0, 3.0, 4.0]);
    let [x, square] = [plan.graph().unwrap().inputs()[0], plan.graph().unwrap().outputs()[0]];
    assert_eq!(plan.in_place_pairs(), [(x, square)]);
    plan.execute(&[Binding::output(square, &mut matrix)], &mut plan.workspace().unwrap()).unwrap();
    assert_eq!(matrix, [7.0, 10.0, 15.0, 22.0]);
    let threes = Array::from_values(plan.graph().unwrap().layout(x), [Scalar::Float(3.0); 4]).unwrap();
    assert!(plan.run(&[(x, threes)].into()).unwrap()[&square].values().all(|value| value.as_f64() == 18.0));
}

#[test]
fn the_ids_of_a_graph_are_refused_by_its_saved_copies() {
    let (graph, [a, b, c]) = difference();
    let (plan, mut result) = (restore(&cpu().build(&graph).unwrap().to_bytes().unwrap()).unwrap(), [0.0_f32; 4]);
    let bindings =
        [Binding::input(a, &[5.0_f32; 4]), Binding::input(b, &[3.0_f32; 4]), Binding::output(c, &mut result)];
    assert_says(plan.execute(&bindings, &mut plan.workspace().unwrap()), "from another graph");
    let input = Array::zeros(graph.validate().unwrap().layout(a)).unwrap();
    assert_says(plan.run(&[(a, input)].into()), "from another graph");
    let mut copy = Graph::from_json(&graph.to_json().unwrap()).unwrap();
    copy.pointwise(ferrodnn::ops::PointwiseMode::Neg, [a]);
    assert_says(copy.validate(), "is no tensor of this graph");
    assert_eq!((graph.clone().get(a).is_some(), copy.get(a).is_some()), (true, false));
}

#[test]
fn a_damaged_plan_is_refused_or_still_right() {
    let bytes = cpu().build(&difference().0).unwrap().to_bare_bytes().unwrap();
    let mut refused = 0;
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        match restore(&damaged) {
            Ok(plan) => assert_eq!(result_of(&plan), [2.0; 4]),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > bytes.len() * 9 / 10);
    assert_says(restore(&bytes[..bytes.len() / 2]), "the saved plan cannot be read");
}

#[test]
fn the_files_of_the_first_release_open() {
    for file in [&include_bytes!("../stored/difference.json")[..], include_bytes!("../stored/difference.bin")] {
        assert_eq!(Graph::from_bytes(file), difference().0.resolved());
    }
    // It was saved for a model of processor that no machine has, so it is built again from its graph.
    let plan = restore(include_bytes!("../stored/difference.plan")).unwrap();
    assert_eq!((plan.engine().name(), result_of(&plan)), ("cpu", vec![2.0; 4]));
}
