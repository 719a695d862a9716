//! The forms in which attention is told of its sequences. With equal scores, a result is the mean of the values seen.

use ferrodnn::ops::{self, Sdpa};
use ferrodnn::{DataType, Graph, Tensor, TensorId};

use crate::harness::{assert_engines_agree, expect};

fn integers(graph: &mut Graph, dims: &[i64]) -> TensorId {
    graph.tensor(Tensor::new(dims).data_type(DataType::Int32))
}

/// Packed queries of two heads, over pages of two keys.
fn packed(graph: &mut Graph, rows: i64, sequences: i64) -> Sdpa {
    let (q, k, v) = (graph.input("q", [1, 2, rows, 1]), graph.input("k", [3, 1, 2, 1]), graph.input("v", [3, 1, 2, 1]));
    let (table, keys) = (integers(graph, &[sequences, 2]), integers(graph, &[sequences]));
    ops::sdpa(q, k, v).page_table_k(table).page_table_v(table).seq_len_kv(keys)
}

#[test]
fn running_totals_are_the_lengths_of_padded_sequences() {
    let mut graph = Graph::new(DataType::Float);
    let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, [2, 1, 3, 1]));
    let (queries, keys) = (integers(&mut graph, &[3]), integers(&mut graph, &[2]));
    let o = graph.add(ops::sdpa(q, k, v).seq_len_q(queries).seq_len_kv(keys).causal_mask_bottom_right(true)).o;
    graph.output(o);
    let values = [2.0, 4.0, 9.0, 10.0, 20.0, 90.0];
    let inputs = [(q, &[0.0][..]), (k, &[0.0]), (v, &values), (queries, &[0.0, 2.0, 3.0]), (keys, &[3.0, 2.0])];
    expect(&graph, &inputs, &[(o, &[3.0, 5.0, 0.0, 15.0, 0.0, 0.0])], 1e-5);
}

#[test]
fn a_sink_is_seen_by_a_query_without_keys_but_not_by_padding() {
    let mut graph = Graph::new(DataType::Float);
    let (x, sink) = (graph.input("x", [2, 1, 2, 1]), graph.input("sink", [1, 1, 1, 1]));
    let [queries, keys] = [(); 2].map(|()| integers(&mut graph, &[2]));
    let op = graph.add(ops::sdpa(x, x, x).seq_len_q(queries).seq_len_kv(keys).sink_token(sink).generate_stats(true));
    let stats = op.stats.unwrap();
    [op.o, stats].into_iter().for_each(|id| _ = graph.output(id));
    let inputs = [(x, &[0.0][..]), (sink, &[3_f64.ln()]), (queries, &[1.0]), (keys, &[2.0, 0.0])];
    expect(&graph, &inputs, &[(stats, &[5.0, 0.0, 3.0, 0.0].map(f64::ln))], 1e-5);
}

#[test]
fn packed_sequences_start_where_the_one_before_ends() {
    // The first sequence has the values 2, 4 and 9, and the second 10 and 20. Each row has its result and its keys.
    let cases: [(&[f64], [f64; 4], [f64; 4]); 7] = [
        (&[], [2.0, 3.0, 10.0, 15.0], [1.0, 2.0, 1.0, 2.0]),
        (&[3.0, 1.0], [2.0, 3.0, 5.0, 10.0], [1.0, 2.0, 3.0, 1.0]),
        (&[0.0, 1.0, 4.0], [2.0, 10.0, 15.0, 15.0], [1.0, 1.0, 2.0, 2.0]),
        (&[1.0, 1.0], [2.0, 10.0, 0.0, 0.0], [1.0, 1.0, 0.0, 0.0]),
        (&[3.0, 3.0], [2.0, 3.0, 5.0, 10.0], [1.0, 2.0, 3.0, 1.0]),
        (&[-1.0, 2.0], [10.0, 15.0, 0.0, 0.0], [1.0, 2.0, 0.0, 0.0]),
        (&[1e9, 2.0], [2.0, 3.0, 5.0, 5.0], [1.0, 2.0, 3.0, 3.0]),
    ];
    for (lengths, results, seen) in cases {
        let mut graph = Graph::new(DataType::Float);
        let mut op = packed(&mut graph, 4, 2).causal_mask(true).generate_stats(true);
        op.seq_len_q = (!lengths.is_empty()).then(|| integers(&mut graph, &[lengths.len() as i64]));
        let op = graph.add(op);
        let outputs = [(op.o, &results[..]), (op.stats.unwrap(), &seen.map(f64::ln))];
        outputs.iter().for_each(|&(id, _)| _ = graph.output(id));
        let mut inputs = vec![(op.q, &[0.0][..]), (op.k, &[0.0]), (op.v, &[9.0, 99.0, 10.0, 20.0, 2.0, 4.0])];
        inputs.extend([(op.page_table_k.unwrap(), &[2.0, 0.0, 1.0, 0.0][..]), (op.seq_len_kv.unwrap(), &[3.0, 2.0])]);
        inputs.extend(op.seq_len_q.map(|id| (id, lengths)));
        expect(&graph, &inputs, &outputs, 1e-5);
    }
}

#[test]
fn packed_queries_fill_whole_tiles_between_other_nodes() {
    for is_even in [false, true] {
        let mut graph = Graph::new(DataType::BFloat16);
        let x = graph.tensor(Tensor::new([1, 4, 150, 64]).strides([38400, 64, 256, 1]));
        let ([k, v], q) = (["k", "v"].map(|name| graph.input(name, [9, 2, 32, 64])), graph.compute(x * 0.5));
        let [table, queries, keys] = [&[3, 3][..], &[3], &[4]].map(|dims| integers(&mut graph, dims));
        let op = ops::sdpa(q, k, v).page_table_k(table).page_table_v(table).seq_len_kv(keys);
        let o = graph.add(op.seq_len_q((!is_even).then_some(queries)).causal_mask_bottom_right(true)).o;
        let y = graph.compute(o * 2.0);
        graph.output(y);
        assert_engines_agree(&graph);
    }
}

#[test]
fn a_form_that_is_ambiguous_or_does_not_fit_is_refused_with_the_reason() {
    type Build = fn(&mut Graph) -> Sdpa;
    fn dense(graph: &mut Graph, batch: i64, lengths: &[i64]) -> Sdpa {
        let (x, lengths) = (graph.input("x", [batch, 1, 4, 1]), integers(graph, lengths));
        ops::sdpa(x, x, x).seq_len_q(lengths).seq_len_kv(lengths)
    }
    let cases: [(Build, &str); 10] = [
        (|graph| dense(graph, 1, &[2]), "could be running totals or the lengths of two packed sequences"),
        (|graph| dense(graph, 1, &[3]), "packed queries need a page table"),
        (|graph| dense(graph, 2, &[3, 1, 1, 1]), "needs [2] or [2, 1, 1, 1] for lengths, or [3] for running totals"),
        (|graph| dense(graph, 2, &[2]).seq_len_q(None), "come together or not at all"),
        (|graph| packed(graph, 4, 3), "has 4 rows, which 3 sequences cannot share evenly"),
        (|graph| packed(graph, 4, 2).attn_mask(graph.input("mask", [4, 4])), "or within each sequence"),
        (|graph| packed(graph, 4, 2).q(graph.input("other", [3, 2, 4, 1])), "needs the page table's 2, or 1 if"),
        (|graph| packed(graph, 4, 2).page_table_v(integers(graph, &[3, 2])), "has dims [3, 2], but needs [2, 2]"),
        (|graph| packed(graph, 4, 2).page_table_k(integers(graph, &[4])), "but needs [sequences, pages] or"),
        (|graph| packed(graph, 4, 2).seq_len_kv(None), "needs seq_len_kv"),
    ];
    for (build, reason) in cases {
        let mut graph = Graph::new(DataType::Float);
        let op = build(&mut graph);
        let o = graph.add(op).o;
        graph.output(o);
        let message = graph.validate().map(drop).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}
