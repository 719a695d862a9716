//! An operation for tests alone, with every kind of port that a custom operation may have to carry.

use super::Operation;
use crate::descriptor::{InMemory, pack, unpack};
use crate::lower::Lowering;
use crate::shape::Shapes;
use crate::{DataType, Graph, Op, Result, Sampler, Tensor, TensorId, ops};

operation! {
    /// Computes nothing.
    pub fn many_ports(x: TensorId) -> ManyPorts {
        /// An optional port before all others.
        Input first: Option<TensorId> = (),
        /// A list.
        Input left: Vec<TensorId> = (),
        /// A required port between lists.
        Input x: TensorId = (),
        /// Another list.
        Input right: Vec<TensorId> = (),
        /// An optional port after a list.
        Input last: Option<TensorId> = (),
        /// An optional result before a list.
        Output extra: Option<TensorId> = (),
        /// A list of results.
        Output results: Vec<TensorId> = (),
        /// An attribute beside the counts.
        Attribute axis: Option<i64> = (),
    }

    stored as "ferrodnn.many_ports"
}

impl Operation for ManyPorts {
    fn infer(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn lower(&self, _: &mut Lowering) -> Result<()> {
        Ok(())
    }

    fn sample(_: &mut Sampler) {}
}

fn tensors(graph: &mut Graph, count: usize) -> Vec<TensorId> {
    (0..count).map(|_| graph.tensor(Tensor::new([2]).row_major())).collect()
}

#[test]
fn lists_and_skipped_ports_survive_files_and_descriptors() {
    ferrodnn_ir::for_each_index(&[2, 4, 4, 2, 2, 4], |counts| {
        let mut graph = Graph::new(DataType::Float);
        let x = tensors(&mut graph, 1)[0];
        let [mut first, left, right, mut last, mut extra, results] =
            std::array::from_fn(|port| tensors(&mut graph, counts[port]));
        let op = many_ports(x).first(first.pop()).left(left).right(right).last(last.pop());
        graph.add(op.extra(extra.pop()).results(results).axis(0));
        let wanted = graph.resolved();
        assert!(wanted.is_ok(), "{wanted:?}");
        assert_eq!(Graph::from_binary(&graph.to_binary().unwrap()), wanted);
        assert_eq!(Graph::from_json(&graph.to_json().unwrap()), wanted);
        assert_eq!(unpack(&InMemory, &pack(&InMemory, &graph).unwrap()), wanted);
    });
}

#[test]
fn only_counts_that_the_order_does_not_imply_are_written() {
    let ids = tensors(&mut Graph::new(DataType::Float), 3);
    let payload = |op: Op| String::from_utf8(ops::CustomOp::try_from(op.to_stored()).unwrap().data).unwrap();
    assert_eq!(payload(many_ports(ids[0]).left(&ids[1..]).into()), r#"{"first":0,"left":2}"#);

    // These are the bytes of every release, and tuning results are found by their hash.
    let (view, data) = (Op::from(ops::view(ids[0]).y(ids[1]).shape([2])), r#"{"shape":[2]}"#);
    assert_eq!(payload(view.clone()), data);
    let stored = ops::custom_op("ferrodnn.view").inputs([ids[0]]).outputs([ids[1]]).data(data);
    assert_eq!(Op::from(stored).into_native(), Ok(view));
}

#[test]
fn counts_that_do_not_fit_the_tensors_are_refused() {
    let ids = tensors(&mut Graph::new(DataType::Float), 3);
    let cases = [
        (r#"{"first":2}"#, "gives first 2 tensors, but it can take 0 to 1"),
        (r#"{"left":3}"#, "gives left 3 tensors, but it can take 0 to 2"),
        (r#"{"left":-1}"#, "gives left -1 tensors"),
        (r#"{"left":"all"}"#, "left"),
        (r#"{"left":2}"#, "X tensor is not set"),
        (r#"{"first":0,"left":0,"right":0}"#, "too many tensors"),
    ];
    for (data, cause) in cases {
        let stored = ops::custom_op("ferrodnn.many_ports").inputs(ids.clone()).data(data);
        let message = Op::from(stored).into_native().unwrap_err().to_string();
        assert!(message.contains(cause), "{data}: {message}");
    }
}
