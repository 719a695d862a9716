use std::path::PathBuf;

use anyhow::{Result, ensure};
use ferrodnn::internal::{check_room, tolerance};
use ferrodnn::{BuildOptions, Device, Handle};

use crate::setup::Planning;
use crate::{source, tensors};

/// Compare each graph's outputs with the reference engine's, and fail on a mismatch
#[derive(clap::Args)]
pub struct Check {
    /// Graph files, ONNX models, MIOpenDriver lines, or logs and lists of such lines
    #[arg(required = true, value_name = "GRAPH")]
    graphs: Vec<PathBuf>,
    /// The seed of the random inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The greatest relative error that passes [default: a few roundings of the graph's narrowest float]
    #[arg(long, value_name = "ERROR", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    #[command(flatten)]
    planning: Planning,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let (handle, plugins) = (self.planning.target.open()?, self.planning.target.plugins()?);
        let reference = Handle::with_plugins(Device::Cpu, &plugins)?.engine("reference")?;
        super::for_each_graph(source::load_all(&self.graphs, &self.planning.loading)?, |source, _| {
            let plan = self.planning.plan(&handle, source)?;
            let graph = plan.graph()?;
            // A restored plan has a graph of its own.
            let ids = source.constants.iter().map(|(&id, constant)| (source.graph[id].uid, id, constant));
            let options = ids.fold(BuildOptions::default(), |options, (uid, id, constant)| {
                options.constant(uid.and_then(|uid| graph.tensor_by_uid(uid)).unwrap_or(id), &constant.bytes)
            });
            let interpreted = reference.build(graph, &options)?;
            check_room(&interpreted, 1).and_then(|()| check_room(&plan, 2))?;
            let inputs = tensors::random(&plan, source, self.seed)?;
            let expected = interpreted.run(&inputs)?;
            let (limit, mut worst) = (self.tolerance.unwrap_or_else(|| tolerance(graph)), 0.0_f64);
            for (id, output) in plan.run(&inputs)? {
                let error = output.error_from(&expected[&id]);
                ensure!(error <= limit, "mismatch in {}: error {error:.1e} is above {limit:.1e}", graph[id].label());
                worst = worst.max(error);
            }
            Ok(Some(format!("{source}: ok on {}, error {worst:.1e} of at most {limit:.1e}", plan.engine().name())))
        })
    }
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance >= 0.0, "it must be 0 or more");
    Ok(tolerance)
}
