use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::source;

/// Write a graph in hipDNN's JSON or binary format
#[derive(clap::Args)]
pub struct Convert {
    /// A graph file or a MIOpenDriver line
    input: PathBuf,
    /// The file to write, whose name ends in .json or .bin
    output: PathBuf,
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        source::check_distinct(&self.output, [&self.input])?;
        let source = source::load_one(&self.input)?;
        let contents = match self.output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => source.graph.to_json_pretty().map(String::into_bytes),
            Some("bin") => source.graph.to_binary(),
            _ => bail!("{}: the name must end in .json or .bin", self.output.display()),
        };
        source::save(&self.output, &contents.context(source.name)?)
    }
}
