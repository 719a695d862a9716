//! The `gemm` command.

use anyhow::Result;
use ferrodnn::{DataType, Graph, Tensor};

use super::flags::{Flag, Flags};
use super::nodes::blend;

const FLAGS: &[Flag] = &[
    ("F", "forw", "1"),
    ("b", "batch_count", "1"),
    ("m", "a_h", "256"),
    ("k", "a_w", "256"),
    ("n", "b_w", "256"),
    ("C", "isColMajor", "0"),
    ("u", "transA", "0"),
    ("v", "transB", "0"),
    ("A", "alpha", "1"),
    ("B", "beta", "0"),
];

pub fn graph(arguments: &[&str], data_type: DataType) -> Result<Graph> {
    let flags = Flags::new(arguments, &[FLAGS])?;
    flags.expect("forw", "1")?;
    let matrix = |rows, columns, is_transposed| -> Result<Tensor> {
        let (batch, rows, columns) = (flags.number("batch_count")?, flags.number(rows)?, flags.number(columns)?);
        let [down, across] = if flags.switch("isColMajor")? == is_transposed { [columns, 1] } else { [1, rows] };
        Ok(Tensor::new([batch, rows, columns]).strides([rows.saturating_mul(columns), down, across]))
    };
    let mut graph = Graph::new(data_type);
    let a = graph.tensor(matrix("a_h", "a_w", flags.switch("transA")?)?.name("a"));
    let b = graph.tensor(matrix("a_w", "b_w", flags.switch("transB")?)?.name("b"));
    blend(&mut graph, a.matmul(b), [flags.real("alpha")?, flags.real("beta")?], &matrix("a_h", "b_w", false)?, "c");
    Ok(graph)
}
