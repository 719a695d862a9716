//! The engine descriptor: an engine that accepts a graph, with its knobs and notes.

use std::sync::Arc;

use ferrodnn::internal::{Data, wire};
use ferrodnn::{Engine, ErrorKind, Knob, Result};
use ferrodnn_graph::abi::{attribute, tag};
use ferrodnn_graph::error;

use super::graph::FinalGraph;
use super::knob::InfoDraft;
use super::{Descriptor, Draft, Given, GraphDraft, Wanted, no_such_attribute, present};

#[derive(Default)]
pub struct EngineDraft {
    graph: Option<Arc<FinalGraph>>,
    id: Option<i64>,
}

pub struct FinalEngine {
    pub graph: Arc<FinalGraph>,
    pub engine: Engine,
    knobs: Vec<Arc<Knob>>,
    /// The same as FlatBuffers, which callers borrow.
    serialized_knobs: Vec<Vec<u8>>,
    notes: Vec<i32>,
}

impl FinalEngine {
    pub fn new(graph: Arc<FinalGraph>, engine: Engine) -> Result<Self> {
        let details = engine.details(graph.valid()?)?;
        Ok(Self {
            graph,
            engine,
            serialized_knobs: details.knobs.iter().map(wire::write_knob).collect(),
            knobs: details.knobs.into_iter().map(Arc::new).collect(),
            notes: details.notes.iter().map(|note| note.0).collect(),
        })
    }
}

impl Draft for EngineDraft {
    type Final = FinalEngine;
    const NAME: &str = "an engine";

    fn set(&mut self, attribute: i32, given: Given) -> Result<()> {
        match attribute {
            attribute::ENGINE_OPERATION_GRAPH => self.graph = Some(given.finalized::<GraphDraft>()?),
            attribute::ENGINE_GLOBAL_INDEX => self.id = Some(given.strict(tag::INT64)?),
            _ => return Err(no_such_attribute(attribute)),
        }
        Ok(())
    }

    fn finalize(&mut self) -> Result<FinalEngine> {
        let (graph, id) = (present(&self.graph, "the graph")?, present(&self.id, "the engine's id")?);
        let engine = graph.handle.engine(&id.to_string()).and_then(|engine| FinalEngine::new(graph, engine));
        // To hipDNN, naming an engine that is missing or declines is the caller's mistake.
        engine.map_err(|why| if why.kind() == ErrorKind::Unsupported { error!(Invalid, "{why}") } else { why })
    }

    fn get(engine: &FinalEngine, attribute: i32, wanted: Wanted) -> Result<()> {
        match attribute {
            attribute::ENGINE_OPERATION_GRAPH => {
                wanted.strict(tag::BACKEND_DESCRIPTOR, Descriptor::sharing::<GraphDraft>(&engine.graph))
            }
            attribute::ENGINE_GLOBAL_INDEX => wanted.strict(tag::INT64, engine.engine.id()),
            attribute::ENGINE_NAME_EXT => wanted.text(engine.engine.name().as_bytes()),
            attribute::ENGINE_BEHAVIOR_NOTE => wanted.list(tag::BEHAVIOR_NOTE, &engine.notes),
            attribute::ENGINE_KNOB_INFO => {
                let room = wanted.room(tag::BACKEND_DESCRIPTOR)?.unwrap_or(usize::MAX);
                wanted.descriptors(engine.knobs.iter().take(room).map(Descriptor::sharing::<InfoDraft>))
            }
            attribute::KNOB_INFO_SERIALIZED_VALUE => {
                let borrowed: Vec<_> = engine.serialized_knobs.iter().map(|bytes| Data::of(bytes)).collect();
                wanted.list(tag::FLATBUFFER_DATA_STRUCT_EXT, &borrowed)
            }
            _ => Err(no_such_attribute(attribute)),
        }
    }
}
