//! What a user may say about a plan beyond its graph.

use std::collections::{BTreeMap, BTreeSet};

use ferrodnn_graph::ensure;
use ferrodnn_ir::Digest;

use super::{KnobValue, Knobs};
use crate::plan::constants::SavedConstant;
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
    /// The inputs whose elements never change, though their addresses are given at each execution.
    pub(crate) unchanging: BTreeMap<TensorId, Digest>,
    /// By output, the input whose memory it takes.
    pub(crate) in_place: BTreeMap<TensorId, TensorId>,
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

    /// Promises that an input always has the bytes with this digest. They are packed at the first execution, and no other
    /// copy is kept.
    #[doc(hidden)]
    pub fn unchanging(mut self, input: TensorId, digest: Digest) -> Self {
        self.unchanging.insert(input, digest);
        self
    }

    /// Has an output take the memory of an input of the same layout, as a cache or an optimizer's state does. Bind only
    /// the output: it holds the input before an execution, and the result after it. A `scatter` then writes only its own
    /// elements.
    pub fn in_place(mut self, input: TensorId, output: TensorId) -> Self {
        self.in_place.insert(output, input);
        self
    }

    /// With the constants of a saved plan of this graph, which are checked.
    pub(crate) fn with_saved(self, graph: &ValidGraph, constants: &[SavedConstant<'a>]) -> Result<Self> {
        let ids: BTreeMap<_, _> = graph.inputs().iter().map(|&id| (graph.uid(id), id)).collect();
        ensure!(constants.iter().all(|(uid, _)| ids.contains_key(uid)), "a saved constant is no input of the graph");
        let options = constants.iter().fold(self, |options, (uid, bytes)| options.constant(ids[uid], bytes));
        options.check_constants(graph).map(|()| options)
    }

    /// Each input that is run [in place](Self::in_place), and its output.
    pub(crate) fn heirs(&self) -> impl Iterator<Item = (TensorId, TensorId)> {
        self.in_place.iter().map(|(&output, &input)| (input, output))
    }

    /// The same options with a digest in the place of each constant's bytes.
    pub(crate) fn digested(&self) -> BuildOptions<'static> {
        let Self { engine, deselected, knobs, constants, mut unchanging, in_place, workspace_limit, records_ir } =
            self.clone();
        unchanging.extend(constants.iter().map(|(&id, (_, bytes))| (id, Digest::of(bytes))));
        let constants = BTreeMap::new();
        BuildOptions { engine, deselected, knobs, constants, unchanging, in_place, workspace_limit, records_ir }
    }

    pub(super) fn check_in_place(&self, graph: &ValidGraph) -> Result<()> {
        let mut taken = BTreeSet::new();
        for (&output, &input) in &self.in_place {
            let is_variable = |id| graph.is_input(id) && !graph[id].is_by_value() && !self.constants.contains_key(&id);
            ensure!(is_variable(input) && graph.is_output(output), "in place, an output takes an input's buffer");
            let ([from, to], labels) =
                ([input, output].map(|id| graph.layout(id)), [input, output].map(|id| graph[id].label()));
            let steps_alike = (0..from.dims.len())
                .all(|axis| from.dims[axis] == 1 || to.strides.get(axis) == Some(&from.strides[axis]));
            let are_alike = (from.data_type, &from.dims) == (to.data_type, &to.dims) && steps_alike;
            let [input_label, output_label] = &labels;
            ensure!(
                are_alike,
                "{output_label} cannot take the place of {input_label}: their types, dims or strides differ"
            );
            ensure!(taken.insert(input), "two outputs take the place of {input_label}");
        }
        Ok(())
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
