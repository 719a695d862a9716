//! hipDNN's saved plans, and the container that holds a graph with its plan.

use flatbuffers::{FlatBufferBuilder, Vector, WIPOffset};

use super::flat::{Reader, entry};
use crate::{Context, Result, ensure};

/// A `SerializedGraphAndPlan`.
pub struct Container<'a> {
    /// A binary graph.
    pub graph: &'a [u8],
    /// A [`SavedPlan`], or nothing.
    pub plan: &'a [u8],
}

impl<'a> Container<'a> {
    const IDENTIFIER: &'static str = "HDGP";

    /// `None` if the bytes do not claim to be a container.
    pub fn read(bytes: &'a [u8]) -> Result<Option<Self>> {
        if bytes.get(4..8) != Some(Self::IDENTIFIER.as_bytes()) {
            return Ok(None);
        }
        Reader::root(bytes, |reader, root| {
            Ok(Some(Self { graph: reader.bytes(root, 0)?, plan: reader.bytes(root, 1)? }))
        })
        .at(|| "a damaged container of graph and plan")
    }

    /// The container's bytes.
    pub fn write(&self) -> Vec<u8> {
        let builder = &mut FlatBufferBuilder::new();
        let (graph, plan) = (nested_buffer(builder, self.graph), nested_buffer(builder, self.plan));
        let table = builder.start_table();
        builder.push_slot_always(entry(0), graph);
        builder.push_slot_always(entry(1), plan);
        let root = builder.end_table(table);
        builder.finish(root, Some(Self::IDENTIFIER));
        builder.finished_data().to_vec()
    }
}

/// A vector whose first byte lies on an 8-byte boundary, so that it can be read in place as a FlatBuffer.
fn nested_buffer<'b>(builder: &mut FlatBufferBuilder<'b>, bytes: &[u8]) -> WIPOffset<Vector<'b, u8>> {
    // The buffer grows downwards: start from a boundary, and pad so that the bytes end up on the next one.
    builder.push(0_u64);
    for _ in bytes.len()..bytes.len().next_multiple_of(8) {
        builder.push(0_u8);
    }
    builder.create_vector(bytes)
}

/// A `SerializedExecutionPlan`.
pub struct SavedPlan<'a> {
    /// The engine that wrote it.
    pub engine_id: i64,
    /// The bytes of workspace that it needed.
    pub workspace_size: i64,
    /// Every tensor of its graph.
    pub tensor_uids: Vec<i64>,
    /// What the engine needs to restore it.
    pub payload: &'a [u8],
    /// Whether its graph allows other shapes at execution.
    pub is_override_shape_enabled: bool,
}

impl<'a> SavedPlan<'a> {
    const VERSION: u32 = 1;

    /// Reads a plan, or the plan in a container.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let bytes = Container::read(bytes)?.map_or(bytes, |container| container.plan);
        ensure!(!bytes.is_empty(), "there is no saved plan");
        let read = |reader: &mut Reader<'_, 'a>, root| {
            let plan = Self {
                engine_id: reader.field::<i64>(root, 1)?.unwrap_or(0),
                workspace_size: reader.field::<i64>(root, 2)?.unwrap_or(0),
                tensor_uids: reader.list::<i64>(root, 3)?,
                payload: reader.bytes(root, 4)?,
                is_override_shape_enabled: reader.field::<u8>(root, 5)?.is_some_and(|byte| byte != 0),
            };
            let version = reader.field::<u32>(root, 0)?.unwrap_or(0);
            ensure!(version == Self::VERSION, Unsupported, "its format has version {version}, not {}", Self::VERSION);
            ensure!(!plan.payload.is_empty() && !plan.tensor_uids.is_empty(), "it has no payload or no tensors");
            ensure!(plan.workspace_size >= 0, "its workspace size is negative");
            Ok(plan)
        };
        Reader::root(bytes, read).at(|| "the saved plan cannot be read")
    }

    /// The plan's bytes.
    pub fn write(&self) -> Vec<u8> {
        let builder = &mut FlatBufferBuilder::new();
        let (uids, payload) = (builder.create_vector(&self.tensor_uids), nested_buffer(builder, self.payload));
        let table = builder.start_table();
        builder.push_slot_always(entry(0), Self::VERSION);
        builder.push_slot_always(entry(1), self.engine_id);
        builder.push_slot_always(entry(2), self.workspace_size);
        builder.push_slot_always(entry(3), uids);
        builder.push_slot_always(entry(4), payload);
        builder.push_slot_always(entry(5), self.is_override_shape_enabled);
        let root = builder.end_table(table);
        builder.finish_minimal(root);
        builder.finished_data().to_vec()
    }
}
