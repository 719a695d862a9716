use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use ferrodnn::{BuildOptions, Kernel, Plan};
use indicatif::BinaryBytes;

use crate::setup::Planning;

/// Show a graph's kernels, what each has fused, and why an engine declined
#[derive(clap::Args)]
pub struct Explain {
    /// A graph file, an ONNX model, a MIOpenDriver line, or a log or list of such lines
    graph: PathBuf,
    /// Print the kernels and the tensors between them for Graphviz
    #[arg(long)]
    dot: bool,
    /// Print the intermediate representation after each pass
    #[arg(long, conflicts_with_all = ["dot", "restore"])]
    ir: bool,
    #[command(flatten)]
    planning: Planning,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let handle = self.planning.target.open()?;
        super::for_each_graph(crate::source::load(&self.graph, &self.planning.loading, None)?, |source, _| {
            let plan = self.planning.plan_with(&handle, source, BuildOptions::default().record_ir(self.ir))?;
            Ok(Some(if self.dot { dot(&plan)? } else { format!("{}{source}: {plan}", plan.ir()) }))
        })
    }
}

fn dot(plan: &Plan) -> Result<String> {
    let (mut text, mut tensors) = (String::from("digraph {\n"), HashMap::new());
    writeln!(text, "  label={};", label([format!("workspace {}", BinaryBytes(plan.workspace_size() as u64))]))?;
    for (number, Kernel { kind, method, nodes, reads, writes, .. }) in plan.kernels().into_iter().enumerate() {
        writeln!(
            text,
            "  k{number} [shape=box, label={}];",
            label([format!("{kind}: {method}")].into_iter().chain(nodes))
        )?;
        for (name, is_read) in
            reads.into_iter().map(|name| (name, true)).chain(writes.into_iter().map(|name| (name, false)))
        {
            if !tensors.contains_key(&name) {
                writeln!(text, "  t{} [label={}];", tensors.len(), label([name.clone()]))?;
                tensors.insert(name.clone(), tensors.len());
            }
            let tensor = tensors[&name];
            if is_read {
                writeln!(text, "  t{tensor} -> k{number};")
            } else {
                writeln!(text, "  k{number} -> t{tensor};")
            }?;
        }
    }
    Ok(text + "}")
}

/// A quoted DOT string that shows these lines as they are, whatever is in them.
fn label(lines: impl IntoIterator<Item = String>) -> String {
    let escape = |line: String| {
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
    };
    format!("\"{}\"", lines.into_iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
