use std::cell::Cell;
use std::collections::BTreeSet;

use ferrodnn_graph::abi::status;
use ferrodnn_graph::descriptor::{Backend, Elements, pack, unpack};
use ferrodnn_graph::ops::{self, Convolution, PointwiseMode};
use ferrodnn_graph::{DataType, ErrorKind, Graph, Result, Tensor, error};

#[track_caller]
fn check_round_trip(backend: &impl Backend, graph: &Graph) {
    let unpacked = unpack(backend, &pack(backend, graph).unwrap()).unwrap();
    assert_eq!(unpacked, graph.resolved().unwrap());
    assert_eq!(unpacked.tensors().len(), graph.tensors().len());
}

/// A backend whose call with a given number fails.
struct Failing<B> {
    backend: B,
    calls_left: Cell<isize>,
}

impl<B> Failing<B> {
    fn backend(&self) -> Result<&B> {
        match self.calls_left.replace(self.calls_left.get() - 1) {
            0 => Err(error!(Backend(status::INTERNAL_ERROR), "injected")),
            _ => Ok(&self.backend),
        }
    }

    /// The message of each way in which `action` can fail.
    fn messages<T>(&self, action: impl Fn() -> Result<T>) -> BTreeSet<String> {
        let attempt = |call| {
            self.calls_left.set(call);
            let error = action().err();
            assert_eq!(error.is_some(), self.calls_left.get() < 0, "the failure of call {call} was swallowed");
            error.inspect(|error| assert_eq!(error.kind(), ErrorKind::Backend(status::INTERNAL_ERROR)))
        };
        (0..).map_while(attempt).map(|error| error.to_string()).collect()
    }
}

impl<B: Backend> Backend for Failing<B> {
    type Descriptor = B::Descriptor;

    fn create(&self, kind: i32) -> Result<B::Descriptor> {
        self.backend()?.create(kind)
    }

    fn set(&self, target: &B::Descriptor, attribute: i32, tag: i32, new: Elements<&B::Descriptor>) -> Result<()> {
        self.backend()?.set(target, attribute, tag, new)
    }

    fn finalize(&self, target: &B::Descriptor) -> Result<()> {
        self.backend()?.finalize(target)
    }

    fn count(&self, source: &B::Descriptor, attribute: i32, tag: i32) -> Result<usize> {
        self.backend()?.count(source, attribute, tag)
    }

    fn get(
        &self,
        source: &B::Descriptor,
        attribute: i32,
        tag: i32,
        capacity: usize,
    ) -> Result<Elements<B::Descriptor>> {
        self.backend()?.get(source, attribute, tag, capacity)
    }
}

fn check_failures(backend: impl Backend) {
    let mut graph = Graph::new(DataType::Float);
    let (x, dy, dw) =
        (graph.input("x", [1, 2, 4, 4]), graph.input("dy", [1, 3, 2, 2]), graph.input("dw", [3, 2, 3, 3]));
    let half = graph.tensor(Tensor::constant(0.5));
    graph.add(ops::conv_wgrad(dy, x, Convolution::default()).dw(dw));
    graph.pointwise(PointwiseMode::Mul, [dw, half]);

    let descriptor = pack(&backend, &graph).unwrap();
    let failing = Failing { backend, calls_left: Cell::new(0) };
    for messages in [failing.messages(|| pack(&failing, &graph)), failing.messages(|| unpack(&failing, &descriptor))] {
        for place in ["conv wgrad DY tensor", "conv wgrad stride", "pointwise mode", "conv wgrad X tensor: uid 0 dims"]
        {
            assert!(messages.contains(&format!("{place}: injected")), "{place} is not among {messages:#?}");
        }
        assert!(!messages.contains("injected"));
    }
}
