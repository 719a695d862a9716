use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::setup::Target;
use crate::source::{self, Loading};
use crate::tensors;

/// Time the ways to run each graph, and store the fastest for later builds
///
/// Each kernel gets its own fastest variant if that makes the whole plan faster. A candidate whose results differ from
/// the default's is left out. Results are kept in FERRODNN_CACHE_DIR, or else ~/.cache/ferrodnn, under the graph's
/// structure and the device.
#[derive(clap::Args)]
pub struct Tune {
    /// Graph files, ONNX models, MIOpenDriver lines, or logs and lists of such lines
    #[arg(required = true, value_name = "GRAPH")]
    graphs: Vec<PathBuf>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    target: Target,
}

impl Tune {
    pub fn execute(self) -> Result<()> {
        let handle = self.target.open()?;
        super::for_each_graph(source::load_all(&self.graphs, &self.loading)?, |source, bar| {
            let progress = |done, total| bar.set_message(format!("{done} of {total} candidates for {}", source.name));
            let tuning = if source.constants.is_empty() {
                handle.autotune(&source.graph, progress)?
            } else {
                let graph = source.graph.validate()?;
                let mut inputs = tensors::random_except(&graph, source, 0, |id| source.constants.contains_key(&id))?;
                inputs.extend(tensors::constants(&graph, source)?);
                handle.autotune_on(&graph, inputs, progress)?
            };
            let winner = if tuning.stored.is_ok() { " (stored)" } else { " (fastest)" };
            let mut report = source.to_string();
            for (position, timing) in tuning.timings.iter().enumerate() {
                let knobs: String = timing.knobs.iter().map(|(name, value)| format!(" {name}={value}")).collect();
                let time = timing.time.as_ref().map_or_else(ToString::to_string, |time| format!("{time:.2?}"));
                let mark = if position == tuning.winner { winner } else { "" };
                write!(report, "\n  {}{knobs}: {time}{mark}", timing.engine.name())?;
            }
            bar.suspend(|| say!("{report}"))?;
            tuning.stored.map(|()| None).context("the result cannot be stored")
        })
    }
}
