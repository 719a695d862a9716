use ferrodnn::custom::{Call, CustomOperation, Signature};
use ferrodnn::ops::{PointwiseMode, custom_op};
use ferrodnn::{Binding, DataType, Error, ErrorKind, Graph, Handle, Result, Tensor};

use crate::{assert_says, cpu};

/// `|op(−x)|` for `x = [[1, 2], [3, 4]]`. The operation reads its input transposed.
fn run(handle: &Handle, id: &str) -> Result<[f32; 4]> {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [2, 2]);
    let negated = graph.pointwise(PointwiseMode::Neg, [x]);
    graph[negated].strides = vec![1, 2];
    let custom = graph.tensor(Tensor::intermediate().dims([2, 2]));
    graph.add(custom_op(id).inputs([negated]).outputs([custom]).data([10, 0]));
    let y = graph.pointwise(PointwiseMode::Abs, [custom]);
    graph.output(y);
    let (plan, mut result) = (handle.build(&graph)?, [0.0; 4]);
    plan.execute(
        &[Binding::input(x, &[1.0_f32, 2.0, 3.0, 4.0]), Binding::output(y, &mut result)],
        &mut plan.workspace()?,
    )?;
    Ok(result)
}

/// Multiplies by the first byte of the payload, in memory order.
struct Scale;

impl CustomOperation for Scale {
    fn prepare(&self, signature: &Signature) -> Result<usize> {
        assert_eq!((&signature.payload[..], &signature.inputs[0].strides[..]), (&[10, 0][..], &[1, 2][..]));
        Ok(100)
    }

    fn run(&self, call: &Call) -> Result<()> {
        assert_eq!(call.workspace()?.len(), 100);
        call.workspace()?.iter().for_each(|byte| byte.set(0xff));
        let factor = f32::from(call.signature().payload[0]);
        call.output::<f32>(0)?.iter().zip(call.input::<f32>(0)?).for_each(|(y, x)| y.set(x * factor));
        Ok(())
    }
}

#[test]
fn it_runs_between_built_in_nodes_on_the_declared_strides() {
    let handle = cpu();
    handle.register("test.scale", Scale);
    assert_eq!(run(&handle, "test.scale"), Ok([10.0, 30.0, 20.0, 40.0]));
}

#[test]
fn an_unknown_id_is_named() {
    assert_says(run(&cpu(), "test.missing"), "nothing implements custom op \"test.missing\"");
}

#[test]
fn an_error_or_a_panic_leaves_the_handle_usable() {
    let handle = cpu();
    handle.register("test.scale", Scale);
    handle.register("test.fails", |_: &Call| Err(Error::new(ErrorKind::Device, "out of coffee")));
    handle.register("test.panics", |_: &Call| -> Result<()> { panic!("spilled") });
    handle.register("test.mistyped", |call: &Call| call.input::<f64>(0).map(drop));
    assert_says(run(&handle, "test.fails"), "custom op \"test.fails\": out of coffee");
    assert_says(run(&handle, "test.panics"), "it panicked: spilled");
    assert_says(run(&handle, "test.mistyped"), "input 0: it has type float, not double");
    assert_eq!(run(&handle, "test.scale"), Ok([10.0, 30.0, 20.0, 40.0]));
}
