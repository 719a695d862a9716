use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::setup::Planning;
use crate::source;

/// Plan a graph, and save it with its plan and its constants in hipDNN's container
#[derive(clap::Args)]
pub struct Build {
    /// A graph file, an ONNX model or a MIOpenDriver line
    graph: PathBuf,
    /// The file to write, for `--restore` or a program to load
    output: PathBuf,
    #[command(flatten)]
    planning: Planning,
}

impl Build {
    pub fn execute(self) -> Result<()> {
        source::check_distinct(&self.output, [&self.graph].into_iter().chain(&self.planning.loading.constants))?;
        let source = source::load_one(&self.graph, &self.planning.loading)?;
        let plan = self.planning.plan(&self.planning.target.open()?, &source).context(source.name.clone())?;
        let bytes = plan.to_bytes_with_constants()?;
        source::check_size(&bytes).context("the graph with its plan")?;
        source::save(&self.output, &bytes)
    }
}
