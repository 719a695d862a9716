//! A plan that is executed many times, which a GPU replays as a CUDA graph.

use ferrodnn::ops::*;
use ferrodnn::{Binding, DataType, Graph, Tensor};

use crate::harness::{TUNED, build};

/// Reading a buffer waits for the whole GPU, so some threads do that while others record their graphs.
#[test]
fn each_execution_uses_its_own_buffers_and_scalars_whatever_other_threads_do() {
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| execute_many_times()));
        }
    });
}

fn execute_many_times() {
    const SIDE: usize = 8;
    let mut graph = Graph::new(DataType::Float);
    let [x, ones] = [(); 2].map(|()| graph.input("", [SIDE as i64; 2]));
    let factor = graph.tensor(Tensor::runtime_scalar(DataType::Float));
    let power = (0..5).fold(x, |product, _| graph.add(matmul(product, ones)).c);
    let y = graph.pointwise(PointwiseMode::Mul, [power, factor]);
    graph.output(y);

    let engine = &TUNED[0].1;
    let plan = build(engine, &graph.validate().unwrap());
    let filled = |value: f32| {
        let mut buffer = engine.handle().buffer(SIDE * SIDE * 4).unwrap();
        buffer.write(&[value; SIDE * SIDE]).unwrap();
        buffer
    };
    let (matrix, inputs) = (filled(1.0), [1.0, 2.0, 3.0].map(filled));
    let mut workspaces = [(); 6].map(|()| plan.workspace().unwrap());
    let mut outputs = [0.0; 20].map(filled);
    for (run, output) in outputs.iter_mut().enumerate() {
        let scalar = [(run / 2) as f32];
        let given = [(x, &inputs[run / 3 % 3]), (ones, &matrix)].map(|(id, buffer)| Binding::input(id, buffer));
        let others = [Binding::input(factor, &scalar[..]), Binding::output(y, output)];
        let workspace = &mut workspaces[run.saturating_sub(8) % 6];
        plan.execute(&Vec::from_iter(given.into_iter().chain(others)), workspace).unwrap();
    }
    for (run, output) in outputs.iter().enumerate() {
        let mut values = [0.0_f32; SIDE * SIDE];
        output.read(&mut values).unwrap();
        assert_eq!(values, [((run / 3 % 3 + 1) * SIDE.pow(5) * (run / 2)) as f32; SIDE * SIDE], "run {run}");
    }
}
