use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrodnn::Array;
use ferrodnn::internal::check_room;
use safetensors::SafeTensors;

use crate::setup::Planning;
use crate::source::{self, Source};
use crate::tensors;

/// Run a graph, and print a summary of each output
#[derive(clap::Args)]
pub struct Run {
    /// A graph file, an ONNX model, a MIOpenDriver line, or a log or list of such lines
    graph: PathBuf,
    /// A safetensors file with every input under its uid or unique name, in logical dimension order. Types are
    /// converted, and a model takes its sizes from it. Without it the inputs are random
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    inputs: Option<PathBuf>,
    /// Write the outputs to this safetensors file, each under its unique name or else its uid
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The seed of the random inputs
    #[arg(long, default_value_t = 0, conflicts_with = "inputs")]
    seed: u64,
    #[command(flatten)]
    planning: Planning,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let handle = self.planning.target.open()?;
        let read = [&self.graph].into_iter().chain(&self.inputs).chain(&self.planning.loading.constants);
        self.output.as_ref().map_or(Ok(()), |output| source::check_distinct(output, read))?;
        let bytes = self.inputs.as_ref().map(fs::read).transpose().with_context(|| self.inputs_name())?;
        let inputs = bytes.as_deref().map(tensors::open).transpose().with_context(|| self.inputs_name())?;
        let mut sources = source::load(&self.graph, &self.planning.loading, inputs.as_ref())?;
        if self.output.is_some() {
            sources = vec![Ok(source::only(&self.graph, sources)?)];
        }
        super::for_each_graph(sources, |source, _| self.run(&handle, source, inputs.as_ref()).map(Some))
    }

    fn inputs_name(&self) -> String {
        self.inputs.iter().map(|path| path.display().to_string()).collect()
    }

    fn run(&self, handle: &ferrodnn::Handle, source: &Source, inputs: Option<&SafeTensors>) -> Result<String> {
        let plan = self.planning.plan(handle, source)?;
        let graph = plan.graph()?;
        // Writing the outputs converts them, and then joins them.
        check_room(&plan, if self.output.is_some() { 2 } else { 1 })?;
        let inputs = match inputs {
            Some(file) => tensors::read(&plan, file).with_context(|| self.inputs_name())?,
            None => tensors::random(&plan, source, self.seed)?,
        };
        let outputs = plan.run(&inputs)?;
        if let Some(path) = &self.output {
            source::save(path, &tensors::write(graph, &outputs)?)?;
        }
        let lines = outputs.iter().map(|(&id, array)| format!("\n  {}: {}", graph[id].label(), summary(array)));
        Ok(format!("{source} on {}{}", plan.engine().name(), lines.collect::<String>()))
    }
}

fn summary(array: &Array) -> String {
    let (mut least, mut greatest, mut sum, mut count) = (f64::NAN, f64::NAN, 0.0, 0);
    for value in array.values().map(|value| value.as_f64()).filter(|value| value.is_finite()) {
        (least, greatest, sum, count) = (value.min(least), value.max(greatest), sum + value, count + 1);
    }
    let (layout, mean) = (array.layout(), sum / count as f64);
    let [least, mean, greatest] = [least, mean, greatest].map(|value| match value.abs() {
        0.0 | 1e-3..1e6 => format!("{value:.6}"),
        _ => format!("{value:.6e}"),
    });
    let others = Some(layout.volume() - count).filter(|&others| others > 0);
    let others = others.map(|others| format!(", {others} not finite")).unwrap_or_default();
    format!("{} {:?}, min {least}, mean {mean}, max {greatest}{others}", layout.data_type, layout.dims)
}
