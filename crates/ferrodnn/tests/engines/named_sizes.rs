//! One plan for many sizes.

use ferrodnn::internal::random_inputs;
use ferrodnn::ops::*;
use ferrodnn::{BuildOptions, DataType, Graph, Place, Plan, Tensor, TensorId};

use crate::harness::{REFERENCE, TUNED, build, mismatch, run};
use crate::memory::Fence;

/// A graph with the sizes `batch` and `length`, whose numbers are written as formulas.
struct Named(Graph);

impl Named {
    fn new() -> Self {
        let mut graph = Graph::new(DataType::Float);
        [("batch", 4), ("length", 16)].into_iter().for_each(|(name, typical)| graph.name_size(name, typical).unwrap());
        Self(graph)
    }

    fn with_dims(&mut self, tensor: Tensor, dims: &[&str]) -> TensorId {
        let id = self.0.tensor(tensor.dims(vec![1; dims.len()]));
        dims.iter().enumerate().for_each(|(axis, dim)| self.0.vary(Place::Dim(id, axis), dim).unwrap());
        id
    }

    fn input(&mut self, dims: &[&str]) -> TensorId {
        self.with_dims(Tensor::default(), dims)
    }

    fn reshaped(&mut self, op: View, shape: &[&str]) -> TensorId {
        let (y, node) = (self.0.add(op.shape(vec![1; shape.len()])).y, self.0.nodes().len() - 1);
        shape.iter().enumerate().for_each(|(at, size)| self.0.vary(Place::Attribute(node, "shape", at), size).unwrap());
        y
    }

    /// Attention with a mask, a projection, a residual sum and a norm.
    fn layer(&mut self, x: TensorId, mask: TensorId) -> TensorId {
        let [q, k, v] = [(); 3].map(|()| {
            let weights = self.input(&["32", "32"]);
            let product = self.0.add(matmul(x, weights)).c;
            let heads = self.reshaped(view(product), &["batch", "length", "2", "16"]);
            self.0.add(view(heads).permutation([0, 2, 1, 3])).y
        });
        let attended = self.0.add(sdpa(q, k, v).attn_mask(mask)).o;
        let merged = self.reshaped(view(attended).permutation([0, 2, 1, 3]), &["batch * length", "32"]);
        let sum = self.0.pointwise(PointwiseMode::Add, [merged, x]);
        let (scale, epsilon) = (self.input(&["1", "32"]), self.0.tensor(Tensor::constant(1e-5)));
        self.0.add(rmsnorm(sum, scale, epsilon)).y
    }
}

const SIZES: [[i64; 2]; 8] = [[4, 16], [4, 17], [3, 32], [2, 2], [9, 70], [1, 5], [2, 1], [5, 33]];

/// Each plan must give what the reference gives for a graph of its sizes. Says for which the graph was lowered anew,
/// which alone leaves a record of the passes.
#[track_caller]
fn relowered_sizes(graph: &Graph) -> Vec<Vec<[i64; 2]>> {
    let of_engine = |(name, engine): &(String, ferrodnn::Engine)| {
        let mut plan: Plan =
            engine.build(&graph.validate().unwrap(), &BuildOptions::default().record_ir(true)).unwrap();
        let is_relowered = |&[batch, length]: &[i64; 2]| {
            let sizes = [("batch", batch), ("length", length)];
            let plain = graph.with_sizes(&sizes).unwrap().validate().unwrap();
            let inputs = random_inputs(&plain, 0).unwrap();
            plan = plan.resized(&sizes).unwrap();
            let expected = run(&build(&REFERENCE, &plain), &inputs, Fence::After);
            assert_eq!(mismatch(&plain, &run(&plan, &inputs, Fence::After), &expected), None, "{name} at {sizes:?}");
            !plan.ir().is_empty()
        };
        SIZES.into_iter().filter(is_relowered).collect()
    };
    TUNED.iter().map(of_engine).collect()
}

#[test]
fn a_transformer_is_lowered_again_only_where_an_axis_vanishes() {
    let mut graph = Named::new();
    let (x, padding) = (graph.input(&["batch * length", "32"]), graph.input(&["batch", "1", "1", "length"]));
    let bias = graph.input(&["length", "length"]);
    let mask = graph.0.pointwise(PointwiseMode::Add, [padding, bias]);
    let y = (0..2).fold(x, |x, _| graph.layer(x, mask));
    graph.0.output(y);
    assert!(relowered_sizes(&graph.0).iter().all(|sizes| sizes == &[[4, 16], [1, 5], [2, 1]]));
}

#[test]
fn a_mean_follows_its_count() {
    let mut graph = Named::new();
    let x = graph.input(&["batch + 1", "length + 3"]);
    let mean = graph.with_dims(Tensor::intermediate(), &["batch + 1", "1"]);
    graph.0.add(reduction(ReductionMode::Avg, x).y(mean));
    let y = graph.0.pointwise(PointwiseMode::Sub, [x, mean]);
    graph.0.output(y);
    assert!(relowered_sizes(&graph.0).iter().all(|sizes| sizes == &[[4, 16]]));
}

#[test]
fn packed_queries_follow_their_rows_and_their_sequences() {
    for is_even in [false, true] {
        let mut graph = Named::new();
        let q = graph.input(&["1", "2", if is_even { "batch * length" } else { "length" }, "8"]);
        let pages = graph.input(&["5", "1", "4", "8"]);
        let [table, keys, totals] = [&["batch", "2"][..], &["batch"], &["batch + 1"]]
            .map(|dims| graph.with_dims(Tensor::default().data_type(DataType::Int32), dims));
        let op = sdpa(q, pages, pages).page_table_k(table).page_table_v(table).seq_len_kv(keys);
        let o = graph.0.add(op.seq_len_q((!is_even).then_some(totals)).causal_mask(true)).o;
        graph.0.output(o);
        relowered_sizes(&graph.0);
    }
}

#[test]
fn quotients_are_not_mistaken_for_polynomials() {
    for (length, stride) in [("length", 2), ("length", 40), ("length % 8 // 4 + 2", 1), ("min(length, 30)", 1)] {
        let mut graph = Named::new();
        let (x, w) = (graph.input(&["batch", "4", length]), graph.input(&["4", "4", "3"]));
        let y = graph.0.add(conv_fprop(x, w, Convolution::default().padding([1]).stride([stride]))).y;
        graph.0.output(y);
        relowered_sizes(&graph.0);
    }
}

#[test]
fn sizes_that_break_a_rule_are_refused_by_name() {
    let mut graph = Named::new();
    let positions = graph.input(&["2", "40"]);
    let y = graph.0.add(view(positions).stop([1, 1])).y;
    graph.0.vary(Place::Attribute(0, "stop", 1), "length").unwrap();
    graph.0.output(y);
    let plan = build(&TUNED[0].1, &graph.0.validate().unwrap());
    let refusal = |name, value| plan.resized(&[(name, value)]).unwrap_err().to_string();
    assert_eq!(plan.resized(&[("length", 40)]).unwrap().graph().unwrap()[y].dims, [1, 40]);
    for length in [41, 0, -3, i64::MAX, i64::MIN] {
        assert!(refusal("length", length).contains(&format!("length = {length}")));
    }
    assert!(refusal("width", 3).contains("no size \"width\""));
    assert!(plan.to_bytes().and(graph.0.to_json()).unwrap_err().to_string().contains("with_sizes"));
    assert!(graph.0.to_binary().is_err());
}

#[test]
fn constants_serve_every_size() {
    let mut graph = Named::new();
    let (x, w) = (graph.input(&["batch * length", "2100"]), graph.input(&["2100", "70"]));
    let y = graph.0.add(matmul(x, w)).c;
    graph.0.output(y);
    let valid = graph.0.validate().unwrap();
    let weights = random_inputs(&valid, 0).unwrap().remove(&w).unwrap();
    for (name, engine) in &*TUNED {
        let plan = engine.build(&valid, &BuildOptions::default().constant(w, weights.bytes())).unwrap();
        for length in [1, 3, 16, 40] {
            let plan = plan.resized(&[("length", length)]).unwrap();
            let (plain, mut inputs) = (plan.graph().unwrap(), random_inputs(plan.graph().unwrap(), 0).unwrap());
            let expected = run(&build(&REFERENCE, plain), &inputs, Fence::After);
            inputs.remove(&w);
            assert_eq!(mismatch(plain, &run(&plan, &inputs, Fence::After), &expected), None, "{name} at {length}");
        }
    }
}

#[test]
fn indexed_access_follows_its_sizes() {
    let mut graph = Named::new();
    let (table, past) = (graph.input(&["50", "8"]), graph.input(&["batch", "length + 5", "8"]));
    let tokens = graph.with_dims(Tensor::default().data_type(DataType::Int64), &["batch", "length"]);
    let rows = graph.0.add(gather(table, tokens, 0)).y;
    let joined = graph.0.add(concat([past, rows], 1)).y;
    let padded = graph.0.add(pad(joined, [0, 2, 0], [0, 1, 0]).mode(PadMode::Reflect)).y;
    let rolled = graph.0.add(roll(padded, [0, 30, 0])).y;
    let sums = graph.0.add(cumsum(rolled, 1)).y;
    let (places, updates) = (graph.0.add(argmax(past, 1)).indices, graph.input(&["batch", "1", "8"]));
    let y = graph.0.add(scatter(sums, updates, [places], [1]).mode(ScatterMode::Add)).y;
    graph.0.output(y);
    assert!(relowered_sizes(&graph.0).iter().all(|sizes| !sizes.contains(&[9, 70]) && !sizes.contains(&[5, 33])));
}

#[test]
fn a_resize_and_its_gradient_follow_their_sizes() {
    for (resized, follows) in [("2 * length", true), ("21", false)] {
        let mut graph = Named::new();
        let x = graph.input(&["batch", "3", "length"]);
        let [y, dx] = [resized, "length"].map(|size| graph.with_dims(Tensor::intermediate(), &["batch", "3", size]));
        graph.0.add(resize(x).y(y).mode(ResizeMode::Linear));
        graph.0.add(resize_backward(y).dx(dx).mode(ResizeMode::Linear));
        graph.0.output(dx);
        assert!(relowered_sizes(&graph.0).iter().all(|sizes| !follows || !sizes.contains(&[9, 70])));
    }
}
