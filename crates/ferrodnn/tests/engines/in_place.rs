//! Outputs that are declared to take the memory of an input.

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::*;
use ferrodnn::{Binding, BuildOptions, DataType, Graph, Plan, TensorId};

use crate::harness::{Arrays, REFERENCE, all_engines, build, mismatch, run};
use crate::memory::Fence;

/// Every engine must give in place what the reference gives apart. The result is each one's plan.
#[track_caller]
fn run_in_place(graph: &Graph, pairs: &[(TensorId, TensorId)]) -> Vec<Plan> {
    let graph = graph.validate().unwrap();
    let inputs = random_inputs(&graph, 0).unwrap();
    let expected = run(&build(&REFERENCE, &graph), &inputs, Fence::After);
    let options =
        pairs.iter().fold(BuildOptions::default(), |options, &(input, output)| options.in_place(input, output));
    let plan_of = |(name, engine): (&str, &ferrodnn::Engine)| {
        let plan = engine.build(&graph, &options).unwrap();
        let home = |id: TensorId| if graph[id].is_runtime_scalar { REFERENCE.handle() } else { engine.handle() };
        let heir = |id| pairs.iter().find(|(input, _)| *input == id).map_or(id, |&(_, output)| output);
        let mut buffers = Vec::from_iter(
            graph
                .operands()
                .filter(|&id| heir(id) == id)
                .map(|id| (id, home(id).buffer(graph.layout(id).bytes()).unwrap())),
        );
        for (&id, array) in &inputs {
            buffers.iter_mut().find(|(own, _)| *own == heir(id)).unwrap().1.write(array.bytes()).unwrap();
        }
        let bindings = Vec::from_iter(buffers.iter_mut().map(|(id, buffer)| Binding::output(*id, buffer)));
        plan.execute(&bindings, &mut plan.workspace().unwrap()).unwrap();
        let mut outputs: Arrays = expected.clone();
        for (id, buffer) in &buffers {
            outputs.get_mut(id).into_iter().for_each(|array| buffer.read(array.bytes_mut()).unwrap());
        }
        assert_eq!(mismatch(&graph, &outputs, &expected), None, "{name}: {plan}");
        plan
    };
    all_engines().map(plan_of).collect()
}

#[test]
fn a_momentum_step_is_one_kernel() {
    let mut graph = Graph::new(DataType::Float);
    let [weight, velocity, gradient] = [(); 3].map(|()| graph.input("", [40, 50]));
    let faster = graph.pointwise(PointwiseMode::Add, [velocity, gradient]);
    let moved = graph.pointwise(PointwiseMode::Sub, [weight, faster]);
    [faster, moved].into_iter().for_each(|id| _ = graph.output(id));
    let plan = &run_in_place(&graph, &[(velocity, faster), (weight, moved)])[0];
    assert_eq!(plan.kernels().len(), 1);
}

#[test]
fn a_gpu_steps_many_tensors_in_a_few_kernels() {
    let (mut graph, mut pairs) = (Graph::new(DataType::Float), Vec::new());
    let rate = graph.tensor(ferrodnn::Tensor::runtime_scalar(DataType::Float));
    let counts = [(); 50].map(|()| graph.input("", [1]));
    for (number, count) in counts.into_iter().enumerate() {
        let dims = [1 + number as i64 * 40, 3];
        let [weight, gradient] = [(); 2].map(|()| graph.input("", dims));
        // Each update reads a count that another one overwrites.
        let (next, factor) = (graph.pointwise(PointwiseMode::Add, [count, rate]), counts[(number + 7) % 50]);
        let change = graph.pointwise(PointwiseMode::Mul, [gradient, factor]);
        pairs.extend([(count, next), (weight, graph.pointwise(PointwiseMode::Sub, [weight, change]))]);
    }
    pairs.iter().for_each(|&(_, output)| _ = graph.output(output));
    let plan = &run_in_place(&graph, &pairs)[0];
    assert!(plan.engine().name() == "cpu" || plan.kernels().len() < 12, "{plan}");
}

#[test]
fn an_input_outlives_its_readers() {
    let mut graph = Graph::new(DataType::Float);
    let [x, y] = [(); 2].map(|()| graph.input("", [33, 33]));
    let (negated, product) = (graph.pointwise(PointwiseMode::Neg, [x]), graph.add(matmul(x, y)).c);
    let turned = graph.add(view(y).permutation([1, 0])).y;
    [negated, product, turned].into_iter().for_each(|id| _ = graph.output(id));
    for pairs in [[(x, negated), (y, product)], [(x, product), (y, turned)], [(y, negated), (x, turned)]] {
        run_in_place(&graph, &pairs);
    }
}

#[test]
fn only_tensors_of_one_layout_can_share_memory() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [3, 4]);
    let y = graph.add(view(x).permutation([1, 0])).y;
    graph.output(y);
    let refusal = |input, output| {
        let options = BuildOptions::default().in_place(input, output);
        REFERENCE.build(&graph.validate().unwrap(), &options).unwrap_err().to_string()
    };
    assert!(refusal(x, y).contains("dims or strides differ") && refusal(y, x).contains("an output takes an input"));
}
