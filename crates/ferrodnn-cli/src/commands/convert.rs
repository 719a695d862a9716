use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::source::{self, Loading};
use crate::tensors;

/// Write a graph in hipDNN's JSON or binary format
///
/// A model's weights go to a file beside it, whose name ends in .safetensors instead, for `--constants`.
#[derive(clap::Args)]
pub struct Convert {
    /// A graph file, an ONNX model or a MIOpenDriver line
    input: PathBuf,
    /// The file to write, whose name ends in .json or .bin
    output: PathBuf,
    #[command(flatten)]
    loading: Loading,
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        source::check_distinct(&self.output, [&self.input])?;
        let source = source::load_one(&self.input, &self.loading)?;
        let contents = match self.output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => source.graph.to_json_pretty().map(String::into_bytes),
            Some("bin") => source.graph.to_binary(),
            _ => bail!("{}: the name must end in .json or .bin", self.output.display()),
        };
        let contents = contents.context(source.name.clone())?;
        if !source.constants.is_empty() {
            let (weights, graph) = (self.output.with_extension("safetensors"), source.graph.validate()?);
            source::check_distinct(&weights, [&self.input].into_iter().chain(&self.loading.constants))?;
            source::save(&weights, &tensors::write(&graph, &tensors::constants(&graph, &source)?)?)?;
        }
        source::save(&self.output, &contents)
    }
}
