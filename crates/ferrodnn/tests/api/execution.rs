use ferrodnn::ops::{self, PointwiseMode};
use ferrodnn::{Binding, BuildOptions, DataType, Graph, Launch, Scalar, ShapeOverride, Tensor};

use crate::{assert_says, cpu, difference};

#[test]
fn slices_are_checked() {
    let (graph, [a, b, c]) = difference();
    let (plan, ones, mut result) = (cpu().build(&graph).unwrap(), [1.0_f32; 4], [0.0_f32; 4]);
    let mut execute = |first: Binding| {
        plan.execute(&[first, Binding::input(b, &ones), Binding::output(c, &mut result)], &mut plan.workspace()?)
    };
    assert_says(execute(Binding::input(a, &ones[..3])), "\"a\" needs 16 bytes, but its memory has 12");
    assert_says(execute(Binding::input(a, &[1_i32; 4])), "\"a\" has type float, but its memory holds int32");
    assert_says(execute(Binding::input(b, &ones)), "\"a\" has no buffer");
    assert_says(execute(Binding::input(c, &ones)), "\"c\" is an output");
    execute(Binding::input(a, &[5.0_f32, 6.0, 7.0, 8.0])).unwrap();
    assert_eq!(result, [4.0, 5.0, 6.0, 7.0]);
}

#[test]
fn a_run_time_scalar_has_its_default_until_it_is_bound() {
    let mut graph = Graph::new(DataType::Float);
    let (x, factor) = (graph.input("x", [2]), graph.tensor(Tensor::runtime_scalar(DataType::Float)));
    graph[factor].value = Some(Scalar::Float(2.0));
    let y = graph.pointwise(PointwiseMode::Mul, [x, factor]);
    graph.output(y);
    let (plan, mut result) = (cpu().build(&graph).unwrap(), [0.0_f32; 2]);
    for (given, expected) in [(None, [2.0, 6.0]), (Some([10.0_f32]), [10.0, 30.0])] {
        let mut bindings = vec![Binding::input(x, &[1.0_f32, 3.0]), Binding::output(y, &mut result)];
        bindings.extend(given.iter().map(|value| Binding::input(factor, value)));
        plan.execute(&bindings, &mut plan.workspace().unwrap()).unwrap();
        assert_eq!(result, expected);
    }
}

#[test]
fn a_constant_is_copied_when_the_plan_is_built() {
    let mut graph = Graph::new(DataType::Float);
    let (x, w) = (graph.input("x", [1, 2]), graph.input("w", [2, 2]));
    let y = graph.add(ops::matmul(x, w)).c;
    graph.output(y);
    let (mut weights, mut result) = (vec![1.0_f32, 2.0, 3.0, 4.0], [0.0_f32; 2]);
    assert_says(cpu().build_with(&graph, &BuildOptions::default().constant(w, &weights[1..])), "\"w\" needs 16 bytes");
    let plan = cpu().build_with(&graph, &BuildOptions::default().constant(w, &weights)).unwrap();
    weights.fill(0.0);
    let bindings = [Binding::input(x, &[1.0_f32, 10.0]), Binding::output(y, &mut result)];
    plan.execute(&bindings, &mut plan.workspace().unwrap()).unwrap();
    assert_eq!(result, [31.0, 42.0]);
    assert_says(plan.execute(&[Binding::input(w, &weights)], &mut plan.workspace().unwrap()), "\"w\" was fixed");
}

#[test]
fn an_output_may_take_the_place_of_an_input_but_not_overlap_it() {
    let (graph, [a, b, c]) = difference();
    let plan = cpu().build(&graph).unwrap();
    assert_eq!(plan.in_place_pairs(), [(a, c), (b, c)]);
    let (mut memory, mut workspace) = ([5.0_f32, 6.0, 7.0, 8.0, 1.0, 1.0, 1.0, 1.0], vec![0; plan.workspace_size()]);
    let mut execute = |offsets: [usize; 3]| {
        let start = memory.as_mut_ptr().cast::<u8>();
        let uids = [a, b, c].map(|id| plan.graph().unwrap().uid(id));
        // SAFETY: each offset leaves 16 bytes of the array.
        unsafe {
            plan.execute_raw(
                uids.into_iter().zip(offsets.map(|it| start.add(it))),
                &Launch::new(workspace.as_mut_ptr()),
            )
        }
    };
    assert_says(execute([0, 16, 4]), "overlaps");
    assert_says(execute([1, 16, 16]), "\"a\" is not aligned");
    execute([0, 16, 0]).unwrap();
    assert_eq!(memory[..4], [4.0, 5.0, 6.0, 7.0]);
}

#[test]
fn outputs_may_be_interleaved_in_one_buffer() {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.tensor(Tensor::new([2, 2]).uid(0));
    for (uid, mode) in [(1, PointwiseMode::Neg), (2, PointwiseMode::Identity)] {
        let y = graph.tensor(Tensor::new([2, 2]).strides([4, 1]).uid(uid));
        graph.add(ops::pointwise(mode, x).out_0(y));
    }
    let (plan, mut input, mut both) = (cpu().build(&graph).unwrap(), [1.0_f32, 2.0, 3.0, 4.0], [0.0_f32; 8]);
    let (start, workspace) = (both.as_mut_ptr(), plan.workspace().unwrap());
    let addresses = [input.as_mut_ptr(), start, start.wrapping_add(2)].map(|address| address.cast());
    // SAFETY: each output spans six floats of the eight.
    unsafe { plan.execute_raw((0..).zip(addresses), &Launch::new(workspace.as_ptr())) }.unwrap();
    assert_eq!(both, [-1.0, -2.0, 1.0, 2.0, -3.0, -4.0, 3.0, 4.0]);
}

#[test]
fn other_shapes_must_be_enabled_and_fit() {
    let (mut graph, [a, b, c]) = difference();
    let execute = |graph: &Graph, size: i64| {
        let (plan, mut result) = (cpu().build(graph)?, [0.0_f32; 2]);
        let shapes = [a, b, c].map(|id| ShapeOverride::new(plan.graph().unwrap().uid(id), [size], [1]));
        let bindings =
            [Binding::input(a, &[3.0_f32, 4.0]), Binding::input(b, &[1.0_f32; 2]), Binding::output(c, &mut result)];
        plan.execute_resized(&bindings, &mut plan.workspace()?, &shapes).map(|()| result)
    };
    assert_says(execute(&graph, 2), "is_override_shape_enabled");
    graph.is_override_shape_enabled = true;
    assert_eq!(execute(&graph, 2), Ok([2.0, 3.0]));
    assert_says(execute(&graph, 3), "needs 12 bytes");
    assert_says(execute(&graph, 5), "do not fit in the plan's [4]");
}

#[test]
fn a_tensor_of_more_than_two_billion_elements() {
    // Pages that are only read are never backed, so this takes little memory.
    let (rows, columns) = (2049, 1 << 20);
    let mut graph = Graph::new(DataType::BFloat16);
    let (x, sums) =
        (graph.input("x", [rows, columns]), graph.tensor(Tensor::new([rows, 1]).data_type(DataType::Float)));
    graph.add(ops::reduction(ops::ReductionMode::Add, x).y(sums));
    let (mut input, mut result) = (vec![0_u8; 2 * (rows * columns) as usize], vec![-1.0_f32; rows as usize]);
    for (position, value) in [(5, 1.0), ((1 << 31) + 7, 2.0), ((rows * columns - 1) as usize, 4.0)] {
        Scalar::Float(value).write(DataType::BFloat16, &mut input, position);
    }
    let plan = cpu().build_with(&graph, &BuildOptions::default().engine("cpu")).unwrap();
    plan.execute(&[Binding::input(x, &input), Binding::output(sums, &mut result)], &mut plan.workspace().unwrap())
        .unwrap();
    assert_eq!((result[0], result[2048], result.iter().sum::<f32>()), (1.0, 6.0, 7.0));
}
