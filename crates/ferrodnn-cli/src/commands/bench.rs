use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrodnn::internal::{Trial, check_room, random_inputs};
use indicatif::BinaryBytes;

use crate::setup::Planning;

/// Time each graph on random inputs
///
/// The spread is the range between the 10th and the 90th percentile, over the median. GFLOP/s counts the products of
/// the direct algorithm, and GB/s each input and output once.
#[derive(clap::Args)]
pub struct Bench {
    /// Graph files, MIOpenDriver lines, or files of such lines
    #[arg(required = true, value_name = "GRAPH")]
    graphs: Vec<PathBuf>,
    /// Print a JSON array with an object for each graph
    #[arg(long)]
    json: bool,
    /// How long to time each graph for
    #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
    seconds: Duration,
    #[command(flatten)]
    planning: Planning,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (handle, mut rows) = (self.planning.target.open()?, Vec::new());
        let outcome = super::for_each_graph(&self.graphs, |source, _| {
            let started = Instant::now();
            let plan = self.planning.plan(&handle, source)?;
            let (build, graph, workspace) = (started.elapsed(), plan.graph()?, plan.workspace_size());
            check_room(&plan, 0)?;
            let samples = Trial::new(&plan, &random_inputs(graph, 0)?)?.time(self.seconds)?;
            let [low, median, high] = [1, 5, 9].map(|tenths| samples[samples.len() * tenths / 10]);
            let flops = plan.kernels().iter().fold(0.0, |sum, kernel| sum + kernel.flops);
            let bytes: usize = graph.operands().map(|id| graph.layout(id).packed().bytes()).sum();
            let [gflops, gbytes] = [flops, bytes as f64].map(|work| work / median.as_secs_f64() / 1e9);
            let (engine, spread) = (plan.engine().name(), (high - low).div_duration_f64(median));
            rows.push(serde_json::json!({
                "graph": source.name,
                "engine": engine,
                "build_seconds": build.as_secs_f64(),
                "median_seconds": median.as_secs_f64(),
                "spread": spread,
                "gflop_per_second": gflops,
                "gb_per_second": gbytes,
                "workspace_bytes": workspace,
            }));
            let (percent, workspace) = (spread * 100.0, BinaryBytes(workspace as u64));
            Ok((!self.json).then(|| {
                let rates = format!("{gflops:.1} GFLOP/s, {gbytes:.1} GB/s");
                let costs = format!("workspace {workspace}, built in {build:.1?}");
                format!("{} on {engine}\n  median {median:.2?}, spread {percent:.0}%, {rates}, {costs}", source.name)
            }))
        });
        if self.json && !rows.is_empty() {
            say!("{:#}", serde_json::Value::from(rows))?;
        }
        outcome
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
