use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ferrodnn::Handle;
use ferrodnn::internal::{Trial, check_room};
use indicatif::BinaryBytes;

use crate::profile::{self, Profile};
use crate::setup::Planning;
use crate::source::{self, Source};
use crate::{table, tensors};

/// Time each graph on random inputs
///
/// The spread is the range between the 10th and the 90th percentile, over the median. GFLOP/s counts the products of
/// the direct algorithm, and GB/s each input and output once.
#[derive(clap::Args)]
pub struct Bench {
    /// Graph files, ONNX models, MIOpenDriver lines, or logs and lists of such lines
    #[arg(required = true, value_name = "GRAPH")]
    graphs: Vec<PathBuf>,
    /// Print a JSON array with an object for each graph
    #[arg(long)]
    json: bool,
    /// How long to time each graph for
    #[arg(long, default_value = "0.5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Time each kernel too, and list them with their nodes. With a file, also write a trace that Perfetto opens
    #[arg(long, value_name = "TRACE", require_equals = true)]
    profile: Option<Option<PathBuf>>,
    #[command(flatten)]
    planning: Planning,
}

struct Row {
    graph: String,
    count: u64,
    engine: String,
    build: Duration,
    median: Duration,
    spread: f64,
    gflops: f64,
    gbytes: f64,
    workspace: usize,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let trace = self.profile.as_ref().and_then(Option::as_ref);
        trace.map_or(Ok(()), |trace| source::check_distinct(trace, &self.graphs))?;
        let (handle, mut rows, mut profiles) = (self.planning.target.open()?, Vec::new(), Vec::new());
        let outcome = super::for_each_graph(source::load_all(&self.graphs, &self.planning.loading)?, |source, _| {
            let (row, profile) = self.measure(&handle, source)?;
            rows.push(row);
            profiles.extend(profile);
            Ok(None)
        });
        if let Some(trace) = trace.filter(|_| !profiles.is_empty()) {
            source::save(trace, profile::trace(&profiles).as_bytes())?;
        }
        match &rows[..] {
            [] => {}
            _ if self.json => {
                let objects = rows.iter().enumerate().map(|(at, row)| row.json(profiles.get(at)));
                say!("{:#}", serde_json::Value::from_iter(objects))?
            }
            [row] => {
                let [graph, engine, median, spread, gflops, gbytes, workspace, build] = row.cells();
                let costs = format!("workspace {workspace}, built in {build}");
                say!(
                    "{graph} on {engine}\n  median {median}, spread {spread}, {gflops} GFLOP/s, {gbytes} GB/s, {costs}"
                )?
            }
            _ => {
                let headings =
                    ["graph", "engine", ">median", ">spread", ">GFLOP/s", ">GB/s", ">workspace", ">built in"];
                say!("{}", table::of(headings, rows.iter().map(Row::cells)))?
            }
        }
        if !self.json && rows.iter().any(|row| row.count != 1) {
            let seconds: f64 = rows.iter().map(|row| row.median.as_secs_f64() * row.count as f64).sum();
            say!("all these calls together take {:.3} ms", seconds * 1e3)?;
        }
        for profile in profiles.iter().filter(|_| !self.json) {
            say!("\n{}\n{}", profile.graph, profile.table())?;
        }
        outcome
    }

    fn measure(&self, handle: &Handle, source: &Source) -> Result<(Row, Option<Profile>)> {
        let started = Instant::now();
        let plan = self.planning.plan(handle, source)?;
        let (build, graph) = (started.elapsed(), plan.graph()?);
        check_room(&plan, 0)?;
        let mut trial = Trial::new(&plan, &tensors::random(&plan, source, 0)?)?;
        let samples = trial.time(self.seconds)?;
        let [low, median, high] = [1, 5, 9].map(|tenths| samples[samples.len() * tenths / 10]);
        let flops = plan.kernels().iter().fold(0.0, |sum, kernel| sum + kernel.flops);
        let bytes: usize = graph.operands().map(|id| graph.layout(id).packed().bytes()).sum();
        let [gflops, gbytes] = [flops, bytes as f64].map(|work| work / median.as_secs_f64() / 1e9);
        let (engine, spread) = (plan.engine().name().into(), (high - low).div_duration_f64(median));
        let times = self.profile.as_ref().map(|_| trial.time_kernels(self.seconds)).transpose()?;
        let profile = times.map(|times| Profile {
            graph: source.name.clone(),
            kernels: plan.kernels().into_iter().zip(times).collect(),
        });
        let (graph, workspace) = (source.name.clone(), plan.workspace_size());
        Ok((Row { graph, count: source.count, engine, build, median, spread, gflops, gbytes, workspace }, profile))
    }
}

impl Row {
    fn cells(&self) -> [String; 8] {
        [
            source::counted(self.count, &self.graph),
            self.engine.clone(),
            format!("{:.2?}", self.median),
            format!("{:.0}%", self.spread * 100.0),
            format!("{:.1}", self.gflops),
            format!("{:.1}", self.gbytes),
            BinaryBytes(self.workspace as u64).to_string(),
            format!("{:.1?}", self.build),
        ]
    }

    fn json(&self, profile: Option<&Profile>) -> serde_json::Value {
        let mut object = serde_json::json!({
            "graph": self.graph,
            "count": self.count,
            "engine": self.engine,
            "build_seconds": self.build.as_secs_f64(),
            "median_seconds": self.median.as_secs_f64(),
            "spread": self.spread,
            "gflop_per_second": self.gflops,
            "gb_per_second": self.gbytes,
            "workspace_bytes": self.workspace,
        });
        if let Some(profile) = profile {
            object["kernels"] = profile.json();
        }
        object
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
