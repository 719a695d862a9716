//! Saving and restoring plans, in hipDNN's formats.

use std::sync::Arc;

use ferrodnn_graph::{Container, Context as _, SavedPlan, ensure, error};

use super::{Plan, constants};
use crate::engine::{Restored, is_ours};
use crate::{BuildOptions, Engine, Graph, Handle, Result};

impl Plan {
    /// hipDNN's container of a graph and its plan, for [`Handle::restore`] and [`Graph::from_binary`].
    ///
    /// It keeps the knobs, the workspace limit and the pairs that run in place. The elements of constants are not saved:
    /// a restored plan takes them as inputs.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(Container { graph: &self.graph()?.to_binary()?, plan: &self.to_bare_bytes()? }.write())
    }

    /// The same with the elements of its constants, which a restored plan then has too.
    pub fn to_bytes_with_constants(&self) -> Result<Vec<u8>> {
        let (mut file, mut copies) = (self.to_bytes()?, Vec::new());
        for (&uid, buffer) in self.constants.iter() {
            let mut bytes = vec![0_u8; buffer.len()];
            buffer.read(&mut bytes)?;
            copies.push((uid, bytes));
        }
        if !copies.is_empty() {
            constants::append(&mut file, &Vec::from_iter(copies.iter().map(|(uid, bytes)| (*uid, &bytes[..]))));
        }
        Ok(file)
    }

    /// hipDNN's `SerializedExecutionPlan`, without a container.
    #[doc(hidden)]
    pub fn to_bare_bytes(&self) -> Result<Vec<u8>> {
        let saved = SavedPlan {
            engine_id: self.engine.id(),
            workspace_size: self.workspace_size() as i64,
            tensor_uids: self.tensor_uids.to_vec(),
            payload: &self.runner.save()?,
            is_override_shape_enabled: self.is_override_shape_enabled,
        };
        Ok(saved.write())
    }
}

impl Handle {
    /// Restores a saved plan, bare or in a container. One of ours that was saved on another device or by another release
    /// is built again from the graph that it carries, so ask it for its workspace size.
    ///
    /// Its graph has ids of its own, so find the tensors in [`Plan::graph`] by uid or by name.
    ///
    /// # Safety
    /// A saved plan may hold machine code, which is run. Damage is noticed, but the bytes deserve the trust of a
    /// program. Of any others, read the graph with [`Graph::from_binary`], and build that.
    pub unsafe fn restore(&self, bytes: &[u8]) -> Result<Plan> {
        let (bytes, constants) = constants::split(bytes)?;
        let saved = SavedPlan::read(bytes)?;
        let engine = self.heir_of(saved.engine_id)?;
        let Restored { runner, graph, options } =
            engine.provider.restore(self, saved.payload, &constants).at(|| format!("engine {}", engine.name()))?;
        let graph = match (graph, Container::read(bytes)?) {
            (None, Some(container)) => Some(Graph::from_binary(container.graph)?.validate()?),
            (graph, _) => graph,
        };
        let SavedPlan { tensor_uids, is_override_shape_enabled, .. } = saved;
        if let Some(graph) = &graph {
            let has_its_tensors = graph.tensors().into_iter().map(|id| graph.uid(id)).eq(tensor_uids.iter().copied());
            let agrees = has_its_tensors && graph.is_override_shape_enabled == is_override_shape_enabled;
            ensure!(agrees, "the saved plan is damaged: it does not match its graph");
        }
        if !constants.is_empty() {
            let graph = graph.as_ref().ok_or_else(|| error!(Invalid, "the saved constants lack their graph"))?;
            BuildOptions::default().with_saved(graph, &constants).map(drop)?;
        }
        let (constants, declined) = (Arc::new(super::copies(self, constants.into_iter())?), Vec::new());
        Ok(Plan {
            engine,
            runner,
            graph,
            sizes: None,
            tensor_uids: tensor_uids.into(),
            is_override_shape_enabled,
            constants,
            heirs: options.heirs().collect(),
            declined,
        })
    }

    /// The engine that takes over the plans of the one with this id.
    fn heir_of(&self, id: i64) -> Result<Engine> {
        let engines = self.engines();
        let same = engines.iter().find(|engine| engine.id() == id);
        let heir = same.or_else(|| engines.iter().find(|engine| is_ours(id) && engine.is_built_in()));
        heir.cloned().ok_or_else(|| error!(UnknownEngine, "the plan is from engine {id:#018X}, which is not loaded"))
    }
}
