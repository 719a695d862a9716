//! What our engines put in a saved plan.
//!
//! It is an 8-byte FNV-1a checksum of the rest, and then sections that each start with an 8-byte length: a JSON
//! header, the binary graph, and the device's kernels. Numbers are little-endian. Readers ignore further sections and
//! header keys, so a later release may add them.

use ferrodnn_graph::{ensure, error};
use serde::{Deserialize, Serialize};

use super::knobs;
use crate::engine::{Knobs, fnv1a};
use crate::{BuildOptions, Graph, Result, VERSION, ValidGraph};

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
}

impl<'a> Saved<'a> {
    pub fn write(graph: &Graph, knobs: &Knobs, model: String, kernels: &[u8]) -> Result<Vec<u8>> {
        let header = serde_json::json!(Header { version: VERSION.into(), model, knobs: knobs.clone() }).to_string();
        let mut sections = Vec::new();
        for section in [header.as_bytes(), &graph.to_binary()?, kernels] {
            sections.extend((section.len() as u64).to_le_bytes());
            sections.extend(section);
        }
        Ok([&fnv1a(&sections).to_le_bytes(), &sections[..]].concat())
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let damaged = || error!(Invalid, "the saved plan is damaged");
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
    pub fn for_device(&self, model: &str) -> (BuildOptions<'static>, &'a [u8]) {
        let Header { version, model: saved_model, knobs } = &self.header;
        let options = |knobs| BuildOptions { knobs, ..BuildOptions::default() };
        if version == VERSION && saved_model == model {
            return (options(knobs.clone()), self.kernels);
        }
        tracing::info!("a plan saved by ferrodnn {version} on {saved_model} is built again for {model}");
        (options(knobs::lasting(knobs.clone())), &[])
    }
}

fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u64::from_le_bytes(*number), rest))
}
