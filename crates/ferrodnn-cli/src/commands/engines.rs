use std::path::PathBuf;

use anyhow::Result;
use ferrodnn::ops::PointwiseMode;
use ferrodnn::{DataType, Device, Engine, Graph, Handle, Knob, ValidGraph};

use crate::setup::Target;
use crate::source::{self, Loading};

/// List the devices, their engines, the plugins and the knobs
#[derive(clap::Args)]
pub struct Engines {
    /// The graph to ask the engines about, since a plugin's knobs depend on it
    graph: Option<PathBuf>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    target: Target,
}

impl Engines {
    pub fn execute(self) -> Result<()> {
        let graph = self
            .graph
            .as_deref()
            .map_or_else(|| Ok(relu()), |path| source::load_one(path, &self.loading).map(|it| it.graph))?;
        let (graph, plugins) = (graph.validate()?, self.target.plugins()?);
        let hip = Some(self.target.device).filter(|device| matches!(device, Device::Hip(_)));
        for device in [Device::Cpu].into_iter().chain(hip).chain((0..).map(Device::Cuda)) {
            match Handle::with_plugins(device, &plugins) {
                Ok(handle) => {
                    say!("{device}: {}", handle.model())?;
                    handle.engines().iter().try_for_each(|engine| describe(engine, &graph))?;
                }
                Err(_) if matches!(device, Device::Cuda(1..)) => break,
                Err(why) if device == Device::Cuda(0) => {
                    say!("cuda: not available: {why}")?;
                    break;
                }
                Err(why) => return Err(why.into()),
            }
        }
        Ok(plugins.engine_paths().iter().try_for_each(|path| say!("plugin {}", path.display()))?)
    }
}

fn relu() -> Graph {
    let mut graph = Graph::new(DataType::Float);
    let x = graph.input("x", [1, 8, 8, 8]);
    let y = graph.pointwise(PointwiseMode::ReluFwd, [x]);
    graph.output(y);
    graph
}

fn describe(engine: &Engine, graph: &ValidGraph) -> std::io::Result<()> {
    let (name, plugin, version) = (engine.name(), engine.plugin_name(), engine.plugin_version());
    say!("  engine {name} ({:#018X}), from {plugin} {version}", engine.id())?;
    match engine.details(graph) {
        Ok(details) => details.knobs.iter().try_for_each(|knob| say!("    {}", knob_line(knob))),
        Err(why) => say!("    to see its knobs, name a graph that it accepts: {why}"),
    }
}

fn knob_line(Knob { name, description, default, range, choices, .. }: &Knob) -> String {
    let values = match range {
        _ if !choices.is_empty() => {
            format!(" (one of {})", choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
        }
        Some((least, greatest)) => format!(" ({least} to {greatest})"),
        None => String::new(),
    };
    format!("{name}={default}{values}: {description}")
}
