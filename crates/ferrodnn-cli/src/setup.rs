//! The flags that say where and how a graph is planned.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ferrodnn::plugin::Plugins;
use ferrodnn::{BuildOptions, Device, Handle, KnobValue, Plan};

use crate::source::{Loading, Source};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Target {
    /// cpu, cuda, cuda:N, hip or hip:N
    #[arg(long, env = "FERRODNN_DEVICE", default_value = "cpu")]
    pub device: Device,
    /// An engine plugin, or a directory of them, beside those in HIPDNN_PLUGIN_DIR
    #[arg(long, value_name = "PATH")]
    plugin: Vec<PathBuf>,
}

impl Target {
    pub fn plugins(&self) -> Result<Plugins> {
        // SAFETY: the user has asked for these files to be run.
        Ok(unsafe { Plugins::demand(&self.plugin) }?)
    }

    pub fn open(&self) -> Result<Handle> {
        Ok(Handle::with_plugins(self.device, &self.plugins()?)?)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Planning")]
pub struct Planning {
    /// Use this engine, or fail
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    /// Pass over this engine
    #[arg(long, value_name = "NAME")]
    deselect: Vec<String>,
    /// Set a knob; `ferrodnn engines` lists them
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_knob)]
    knob: Vec<(String, KnobValue)>,
    /// Use no more workspace than this
    #[arg(long, value_name = "BYTES")]
    max_workspace: Option<usize>,
    /// Use the plan that `ferrodnn build` saved in the file. It may hold machine code: trust it as you would a program
    #[arg(long, conflicts_with_all = ["engine", "deselect", "knob", "max_workspace", "constants"])]
    restore: bool,
    #[command(flatten)]
    pub loading: Loading,
    #[command(flatten)]
    pub target: Target,
}

impl Planning {
    pub fn plan(&self, handle: &Handle, source: &Source) -> Result<Plan> {
        self.plan_with(handle, source, BuildOptions::default())
    }

    pub fn plan_with<'a>(&self, handle: &Handle, source: &'a Source, options: BuildOptions<'a>) -> Result<Plan> {
        if self.restore {
            ensure!(source.has_plan(), "it holds no saved plan");
            // SAFETY: the user has asked for the plan in this file to be run.
            return Ok(unsafe { handle.restore(&source.bytes) }?);
        }
        let mut options = self.engine.iter().fold(options, BuildOptions::engine);
        options = self.deselect.iter().fold(options, BuildOptions::deselect_engine);
        options = self.knob.iter().fold(options, |options, (name, value)| options.knob(name, value.clone()));
        options = self.max_workspace.into_iter().fold(options, BuildOptions::max_workspace);
        Ok(handle.build_with(&source.graph, &source.with_constants(options))?)
    }
}

fn parse_knob(setting: &str) -> Result<(String, KnobValue)> {
    let (name, value) = setting.split_once('=').context("write it as NAME=VALUE")?;
    let number = value.parse().map(KnobValue::Int).or_else(|_| value.parse().map(KnobValue::Float));
    Ok((name.into(), number.unwrap_or_else(|_| value.into())))
}
