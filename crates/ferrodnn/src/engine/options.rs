//! What a user may say about a plan beyond its graph.

use std::collections::BTreeMap;

use ferrodnn_graph::ensure;

use super::{KnobValue, Knobs};
use crate::{DataType, Element, Result, TensorId, ValidGraph};

/// The knob that hipDNN's engines have for the most workspace.
pub(super) const WORKSPACE_LIMIT: &str = "global.workspace_size_limit";

/// Choices for [`Handle::build_with`](crate::Handle::build_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BuildOptions<'a> {
    pub(crate) engine: Option<String>,
    pub(crate) deselected: Vec<String>,
    pub(crate) knobs: Knobs,
    pub(crate) constants: BTreeMap<TensorId, (DataType, &'a [u8])>,
    pub(crate) workspace_limit: Option<usize>,
    pub(crate) records_ir: bool,
}

impl<'a> BuildOptions<'a> {
    /// Uses the engine with this name, and fails if that declines.
    pub fn engine(self, name: impl Into<String>) -> Self {
        Self { engine: Some(name.into()), ..self }
    }

    /// Passes over the engine with this name.
    pub fn deselect_engine(mut self, name: impl Into<String>) -> Self {
        self.deselected.push(name.into());
        self
    }

    /// Sets one of the engine's [knobs](crate::EngineDetails::knobs). Our engines refuse a name that they do not know.
    pub fn knob(mut self, name: impl Into<String>, value: impl Into<KnobValue>) -> Self {
        self.knobs.insert(name.into(), value.into());
        self
    }

    /// Asks engines to need no more workspace than this, and passes over those that do.
    pub fn max_workspace(self, bytes: usize) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }

    /// Has the plan keep [its intermediate representation](crate::Plan::ir) as text.
    pub fn record_ir(self, records_ir: bool) -> Self {
        Self { records_ir, ..self }
    }

    /// Fixes the elements of an input, from host memory, so that weights can be packed once. The plan keeps a copy, and
    /// the input needs no binding at execution.
    pub fn constant<T: Element>(mut self, input: TensorId, elements: &'a [T]) -> Self {
        self.constants.insert(input, (T::DATA_TYPE, bytemuck::cast_slice(elements)));
        self
    }

    pub(crate) fn workspace_limit(&self) -> Option<usize> {
        let knob = match self.knobs.get(WORKSPACE_LIMIT) {
            Some(&KnobValue::Int(bytes)) => usize::try_from(bytes).ok(),
            _ => None,
        };
        self.workspace_limit.into_iter().chain(knob).min()
    }

    pub(super) fn check_constants(&self, graph: &ValidGraph) -> Result<()> {
        let inputs = graph.inputs().iter().filter(|&&id| self.constants.contains_key(&id) && !graph[id].is_by_value());
        ensure!(inputs.count() == self.constants.len(), "only an input with a buffer can be bound as a constant");
        (self.constants.iter())
            .try_for_each(|(&id, (element, bytes))| crate::plan::check_holds(&graph[id], *element, bytes.len()))
    }
}
