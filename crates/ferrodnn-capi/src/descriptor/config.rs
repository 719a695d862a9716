//! The engine configuration descriptor: an engine with settings of its knobs.

use std::sync::Arc;

use ferrodnn::internal::{Data, wire};
use ferrodnn::{BuildOptions, Plan, Result};
use ferrodnn_graph::abi::{attribute, tag};
use ferrodnn_graph::ensure;

use super::engine::{EngineDraft, FinalEngine};
use super::knob::{Choice, ChoiceDraft};
use super::{Descriptor, Draft, Given, Wanted, no_such_attribute, present};
use crate::buffer::slice;
use crate::status::required;

const MOST_CHOICES_PER_CALL: usize = 1024;

#[derive(Default)]
pub struct ConfigDraft {
    pub engine: Option<Arc<FinalEngine>>,
    choices: Vec<Choice>,
}

pub struct FinalConfig {
    engine: Arc<FinalEngine>,
    options: BuildOptions<'static>,
    workspace_size: usize,
    /// Our engines find the workspace size by planning, so their plan is kept.
    plan: Option<Arc<Plan>>,
}

impl FinalConfig {
    pub fn plan(&self) -> Result<Arc<Plan>> {
        let build = || self.engine.engine.build(self.engine.graph.valid()?, &self.options).map(Arc::new);
        self.plan.clone().map_or_else(build, Ok)
    }
}

impl Draft for ConfigDraft {
    type Final = FinalConfig;
    const NAME: &str = "an engine config";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::ENGINECFG_ENGINE => self.engine = Some(given.finalized::<EngineDraft>()?),
            attribute::ENGINECFG_KNOB_CHOICES => self.append(given.descriptors()?, |&choice| {
                Ok(Choice::clone(required(choice, "a knob choice")?.finalized::<ChoiceDraft>()?))
            })?,
            attribute::KNOB_CHOICE_SERIALIZED_VALUE => {
                self.append(given.some(tag::FLATBUFFER_DATA_STRUCT_EXT)?, |&Data { ptr, size }| {
                    // SAFETY: each element describes bytes of the caller's.
                    wire::read_setting(unsafe { slice(ptr, size, "a knob setting") }?)
                })?;
            }
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<FinalConfig> {
        let chosen = present(&self.engine, "the engine")?;
        let (engine, graph) = (&chosen.engine, chosen.graph.valid()?);
        let choose = |options: BuildOptions<'static>, (name, value): Choice| options.knob(name, value);
        let options = self.choices.iter().cloned().fold(BuildOptions::default(), choose);
        let plan = engine.is_built_in().then(|| engine.build(graph, &options).map(Arc::new)).transpose()?;
        let workspace_size = match &plan {
            Some(plan) => plan.workspace_size(),
            None => engine.workspace_size(graph, &options)?,
        };
        Ok(FinalConfig { engine: chosen, options, workspace_size, plan })
    }

    fn get(config: &FinalConfig, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::ENGINECFG_ENGINE => {
                wanted.strict(tag::BACKEND_DESCRIPTOR, Descriptor::sharing::<EngineDraft>(&config.engine))
            }
            attribute::ENGINECFG_WORKSPACE_SIZE => wanted.strict(tag::INT64, config.workspace_size as i64),
            _ => Err(no_such_attribute(attribute)),
        }
    }
}

impl ConfigDraft {
    /// Appends all of the choices or none.
    fn append<T>(&mut self, given: &[T], read: impl Fn(&T) -> Result<Choice>) -> Result<()> {
        ensure!(given.len() <= MOST_CHOICES_PER_CALL, "one call takes at most {MOST_CHOICES_PER_CALL} knob choices");
        self.choices.extend(given.iter().map(read).collect::<Result<Vec<_>>>()?);
        Ok(())
    }
}
