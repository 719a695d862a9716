//! The graph descriptor.

use std::sync::OnceLock;

use ferrodnn::descriptor::{InMemory, pack, unpack};
use ferrodnn::internal::dump_graph;
use ferrodnn::{Graph, Handle, Result, ValidGraph};
use ferrodnn_graph::abi::attribute;

use super::operation::Declared;
use super::{Descriptor, Draft, Given, Object, Staged, Wanted, present};

pub struct GraphDraft {
    declared: Declared,
    handle: Option<Handle>,
    /// What it was deserialized from, until it is changed. That has an id and a version, which no attribute holds.
    loaded: Option<Graph>,
}

pub struct FinalGraph {
    declared: Declared,
    pub handle: Handle,
    graph: Graph,
    valid: OnceLock<Result<ValidGraph>>,
}

impl Default for GraphDraft {
    fn default() -> Self {
        Self { declared: Declared::graph(), handle: None, loaded: None }
    }
}

impl GraphDraft {
    pub fn load(graph: Graph) -> Result<Box<Descriptor>> {
        let draft = Self { declared: pack(&InMemory, &graph)?, handle: None, loaded: Some(graph) };
        Ok(Descriptor::new(Staged::editable(draft)))
    }

    fn graph(&self) -> Result<Graph> {
        self.loaded.clone().map_or_else(|| unpack(&InMemory, &self.declared), Ok)
    }
}

/// The graph that a descriptor holds, finalized or not.
pub fn graph_in(descriptor: &Descriptor) -> Result<Graph> {
    let staged = descriptor.staged::<GraphDraft>()?;
    staged.finalized().map_or_else(|| staged.draft()?.graph(), |finalized| Ok(finalized.graph.clone()))
}

impl FinalGraph {
    /// Shapes are only checked when an engine is wanted, so that any graph can be stored and lifted.
    pub fn valid(&self) -> Result<&ValidGraph> {
        self.valid.get_or_init(|| self.graph.validate()).as_ref().map_err(Clone::clone)
    }
}

impl Draft for GraphDraft {
    type Final = FinalGraph;
    const NAME: &str = "a graph";
    const FINALIZES_AGAIN: bool = true;

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        if attribute == attribute::OPERATIONGRAPH_HANDLE {
            self.handle = Some(given.handle()?.inner.clone());
        } else {
            Object::set(&self.declared, attribute, given)?;
            self.loaded = None;
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<FinalGraph> {
        let (handle, mut graph) = (present(&self.handle, "the graph's handle")?, self.graph()?);
        self.declared.finalize()?;
        graph.id.get_or_insert_with(|| uuid::Uuid::new_v4().as_u128());
        dump_graph(&graph);
        Ok(FinalGraph { declared: self.declared.clone(), handle, graph, valid: OnceLock::new() })
    }

    fn get(graph: &FinalGraph, attribute: i32, wanted: Wanted) -> Result<()> {
        Object::get(&graph.declared, attribute, wanted)
    }

    fn get_early(&self, attribute: i32, wanted: Wanted) -> Result<()> {
        Object::get(&self.declared, attribute, wanted)
    }
}
