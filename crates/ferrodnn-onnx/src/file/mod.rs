//! From a file to messages whose tensors are ready for use.

mod census;
mod external;
pub mod proto;
mod tensor;

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use external::Folder;
use ferrodnn_graph::{Context, Result, ensure, error};
use memmap2::Mmap;
use prost::Message;
use proto::{GraphProto, ModelProto, NodeProto};

use crate::limits;

/// Maps a whole file, so that weights are neither copied nor read before they are needed.
pub fn map(path: &Path) -> Result<Bytes> {
    let failed = |cause| error!(Invalid, "{cause}");
    // Opening a pipe would wait for a writer.
    ensure!(path.metadata().map_err(failed)?.is_file(), "it is not a regular file");
    // SAFETY: the bytes stay as they are unless the file is written, which `Model::open` tells its callers not to do.
    let mapping = File::open(path).and_then(|file| unsafe { Mmap::map(&file) }).map_err(failed)?;
    Ok(Bytes::from_owner(mapping))
}

/// Decodes a model, whose external data is in `folder`.
pub fn decode(bytes: Bytes, folder: Option<&Path>) -> Result<ModelProto> {
    ensure!(
        bytes.len() <= limits::FILE_BYTES,
        "it is larger than the limit of 2 GiB: store the weights as external data"
    );
    census::check(&bytes)?;
    let mut model = ModelProto::decode(bytes).map_err(|cause| error!(Invalid, "{}: {cause}", census::MALFORMED))?;
    let folder = &mut Folder::new(folder);
    model.graph.iter_mut().try_for_each(|graph| load_graph(graph, folder))?;
    for function in &mut model.functions {
        load_nodes(&mut function.node, folder)?;
        let mut defaults = function.attribute_proto.iter_mut().filter_map(|attribute| attribute.t.as_deref_mut());
        defaults.try_for_each(|tensor| tensor.load(folder))?;
    }
    Ok(model)
}

fn load_graph(graph: &mut GraphProto, folder: &mut Folder) -> Result<()> {
    for tensor in &mut graph.initializer {
        tensor.load(folder).at(|| format!("initializer {:?}", tensor.name))?;
    }
    load_nodes(&mut graph.node, folder)
}

fn load_nodes(nodes: &mut [NodeProto], folder: &mut Folder) -> Result<()> {
    for node in nodes {
        let loaded = node.attribute.iter_mut().try_for_each(|attribute| {
            attribute.t.iter_mut().try_for_each(|tensor| tensor.load(folder))?;
            attribute.g.iter_mut().try_for_each(|graph| load_graph(graph, folder))
        });
        loaded.at(|| node.label())?;
    }
    Ok(())
}

impl NodeProto {
    /// Its own name, or else that of its first output.
    pub fn title(&self) -> &str {
        self.output.first().filter(|_| self.name.is_empty()).unwrap_or(&self.name)
    }

    /// How messages refer to it: `Conv "stem"`.
    pub fn label(&self) -> String {
        format!("{} {:?}", self.op_type.escape_debug(), self.title())
    }
}

/// Whether this is a name of ONNX's own domain.
pub fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}
