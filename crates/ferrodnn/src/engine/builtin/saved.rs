//! What our engines put in a saved plan.
//!
//! It is an 8-byte FNV-1a checksum of the rest, and then sections that each start with an 8-byte length: a JSON
//! header, the binary graph, and the device's kernels. Numbers are little-endian. Readers ignore further sections and
//! header keys, so a later release may add them.

use std::collections::HashMap;

use ferrodnn_graph::{ensure, error};
use serde::{Deserialize, Serialize};

use super::knobs;
use crate::engine::{Knobs, fnv1a};
use crate::{BuildOptions, Error, Graph, Result, VERSION, ValidGraph};

pub(super) struct Saved<'a> {
    header: Header,
    graph: &'a [u8],
    kernels: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: String,
    model: String,
    knobs: Knobs,
    /// The uids of each input, and of the output that takes its memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    in_place: Vec<[i64; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    workspace_limit: Option<usize>,
}

impl<'a> Saved<'a> {
    pub fn write(graph: &ValidGraph, options: &BuildOptions, model: String, kernels: &[u8]) -> Result<Vec<u8>> {
        let header = Header {
            version: VERSION.into(),
            model,
            knobs: options.knobs.clone(),
            in_place: options.heirs().map(|(input, output)| [graph.uid(input), graph.uid(output)]).collect(),
            workspace_limit: options.workspace_limit,
        };
        let header = serde_json::json!(header).to_string();
        let mut sections = Vec::new();
        for section in [header.as_bytes(), &graph.to_binary()?, kernels] {
            sections.extend((section.len() as u64).to_le_bytes());
            sections.extend(section);
        }
        Ok([&fnv1a(&sections).to_le_bytes(), &sections[..]].concat())
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let (checksum, mut rest) = split_number(bytes).ok_or_else(damaged)?;
        ensure!(checksum == fnv1a(rest), "the saved plan is damaged: its checksum does not match");
        let mut section = || {
            let (length, after) = split_number(rest)?;
            rest = after;
            rest.split_off(..usize::try_from(length).ok()?)
        };
        let header = section().and_then(|header| serde_json::from_slice(header).ok()).ok_or_else(damaged)?;
        Ok(Self { header, graph: section().ok_or_else(damaged)?, kernels: section().ok_or_else(damaged)? })
    }

    pub fn graph(&self) -> Result<ValidGraph> {
        Graph::from_binary(self.graph)?.validate()
    }

    /// The options and kernels to build with. On another device or release, only what the user may rely on carries over.
    pub fn for_device(&self, graph: &ValidGraph, model: &str) -> Result<(BuildOptions<'static>, &'a [u8])> {
        let Header { version, model: saved_model, knobs, in_place, workspace_limit } = &self.header;
        let ids: HashMap<_, _> = graph.operands().map(|id| (graph.uid(id), id)).collect();
        let in_place = in_place.iter().map(|[input, output]| Some((*ids.get(output)?, *ids.get(input)?)));
        let in_place = in_place.collect::<Option<_>>().ok_or_else(damaged)?;
        let options =
            |knobs| BuildOptions { knobs, in_place, workspace_limit: *workspace_limit, ..BuildOptions::default() };
        if version == VERSION && saved_model == model {
            return Ok((options(knobs.clone()), self.kernels));
        }
        tracing::info!("a plan saved by ferrodnn {version} on {saved_model} is built again for {model}");
        Ok((options(knobs::lasting(knobs.clone())), &[]))
    }
}

fn damaged() -> Error {
    error!(Invalid, "the saved plan is damaged")
}

fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u64::from_le_bytes(*number), rest))
}
