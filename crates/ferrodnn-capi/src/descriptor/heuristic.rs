//! The heuristic descriptor, which ranks the engines for a graph.

use std::sync::Arc;

use ferrodnn::internal::default_policy_order;
use ferrodnn::{Engine, Result};
use ferrodnn_graph::abi::{attribute, heuristic_mode, status, tag};
use ferrodnn_graph::{ensure, error};

use super::config::ConfigDraft;
use super::engine::FinalEngine;
use super::graph::FinalGraph;
use super::{Descriptor, Draft, Given, GraphDraft, Wanted, no_such_attribute, present};
use crate::status::{required, set_last_error};

#[derive(Default)]
pub struct HeuristicDraft {
    graph: Option<Arc<FinalGraph>>,
    mode: Option<i32>,
    finds_first: bool,
    policies: Option<Vec<i64>>,
}

pub struct FinalHeuristic {
    graph: Arc<FinalGraph>,
    mode: i32,
    finds_first: bool,
    policies: Vec<i64>,
    engines: Vec<Engine>,
}

impl Draft for HeuristicDraft {
    type Final = FinalHeuristic;
    const NAME: &str = "a heuristic";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::ENGINEHEUR_OPERATION_GRAPH => self.graph = Some(given.finalized::<GraphDraft>()?),
            attribute::ENGINEHEUR_MODE => {
                let mode = given.strict(tag::HEUR_MODE)?;
                ensure!(mode == heuristic_mode::FALLBACK, Unsupported, "the only heuristic mode is FALLBACK");
                self.mode = Some(mode);
            }
            attribute::ENGINEHEUR_FIND_FIRST_EXT => self.finds_first = given.strict::<u8>(tag::BOOLEAN)? != 0,
            attribute::ENGINEHEUR_POLICY_ORDER_EXT => {
                // This list alone may be empty without a buffer.
                let is_empty = (given.tag, given.count) == (tag::INT64, 0);
                self.policies = Some(if is_empty { Vec::new() } else { given.list(tag::INT64)?.to_vec() });
            }
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<FinalHeuristic> {
        let (graph, mode) = (present(&self.graph, "the graph")?, present(&self.mode, "the heuristic mode")?);
        let (valid, policies) = (graph.valid()?, default_policy_order(self.policies.as_deref()));
        let mut ranking = match self.finds_first {
            true => graph.handle.applicable(valid),
            false => graph
                .handle
                .rank_by(valid, &policies)
                .map_err(|why| error!(Backend(status::INTERNAL_ERROR), "{why}"))?,
        };
        // hipDNN's frontend knows an unsupported graph by a success without results.
        if let Err(reasons) = ranking.check_support() {
            set_last_error(&reasons);
        }
        if self.finds_first {
            ranking.engines.truncate(1);
        }
        Ok(FinalHeuristic { graph, mode, finds_first: self.finds_first, policies, engines: ranking.engines })
    }

    fn get(heuristic: &FinalHeuristic, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::ENGINEHEUR_OPERATION_GRAPH => {
                wanted.strict(tag::BACKEND_DESCRIPTOR, Descriptor::sharing::<GraphDraft>(&heuristic.graph))
            }
            attribute::ENGINEHEUR_MODE => wanted.strict(tag::HEUR_MODE, heuristic.mode),
            attribute::ENGINEHEUR_FIND_FIRST_EXT => wanted.list(tag::BOOLEAN, &[heuristic.finds_first]),
            attribute::ENGINEHEUR_POLICY_ORDER_EXT => {
                wanted.room(tag::INT64).and(wanted.check_has_count())?;
                wanted.list(tag::INT64, &heuristic.policies)
            }
            attribute::ENGINEHEUR_RESULTS => heuristic.fill_configs(wanted),
            _ => Err(no_such_attribute(attribute)),
        }
    }

    fn get_early(&self, _: i32, _: Wanted) -> Result<()> {
        Err(error!(Backend(status::BAD_PARAM_NOT_FINALIZED), "a heuristic must be finalized before it is read"))
    }
}

impl FinalHeuristic {
    /// Gives an engine to each of the caller's own config descriptors, and leaves them unfinalized.
    fn fill_configs(&self, wanted: Wanted) -> Result<()> {
        wanted.room(tag::BACKEND_DESCRIPTOR).and(wanted.check_has_count())?;
        if wanted.capacity == 0 {
            return wanted.report(self.engines.len());
        }
        // SAFETY: for this attribute the caller fills the buffer with its descriptors.
        let configs = unsafe { wanted.slots(self.engines.len()) }?;
        for (&config, engine) in configs.iter().zip(&self.engines) {
            let mut config = required(config, "a config")?.staged::<ConfigDraft>()?.draft()?;
            config.engine = Some(Arc::new(FinalEngine::new(self.graph.clone(), engine.clone())?));
        }
        wanted.report(configs.len())
    }
}
