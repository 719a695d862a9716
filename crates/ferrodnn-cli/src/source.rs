//! From a GRAPH argument to graphs.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::internal::split_constants;
use ferrodnn::{BuildOptions, Graph, TensorId, limits};
use ferrodnn_onnx::Constant;
use safetensors::SafeTensors;

use crate::onnx::{self, Sizing};
use crate::{miopen, tensors};

/// A graph, and where it came from.
pub struct Source {
    pub name: String,
    pub graph: Graph,
    /// How many times a log calls it.
    pub count: u64,
    /// The inputs whose elements come with it, laid out as they declare.
    pub constants: BTreeMap<TensorId, Constant>,
    /// The file, if it is one graph's, which may hold a plan too.
    pub bytes: Vec<u8>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Sizes and weights")]
pub struct Loading {
    #[command(flatten)]
    sizing: Sizing,
    /// A safetensors file of weights, such as `convert` writes. The inputs that it has become constants
    #[arg(long, value_name = "FILE")]
    pub constants: Option<PathBuf>,
}

/// Graphs, and in their places the commands of a log that cannot run.
pub type Sources = Vec<Result<Source>>;

pub fn load_all(arguments: &[impl AsRef<Path>], loading: &Loading) -> Result<Sources> {
    let each = arguments.iter().map(|argument| load(argument.as_ref(), loading, None));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub fn load_one(argument: &Path, loading: &Loading) -> Result<Source> {
    only(argument, load(argument, loading, None)?)
}

pub fn only(argument: &Path, sources: Sources) -> Result<Source> {
    match <[_; 1]>::try_from(sources.into_iter().collect::<Result<Vec<_>>>()?) {
        Ok([source]) => Ok(source),
        Err(several) => bail!("{}: it holds {} graphs, and this takes one", argument.display(), several.len()),
    }
}

/// A model takes its sizes from the `inputs`, if there are any.
pub fn load(argument: &Path, loading: &Loading, inputs: Option<&SafeTensors>) -> Result<Sources> {
    let name = argument.display().to_string();
    let mut sources = if !argument.exists() && miopen::is_command(&name) {
        lines(&name)?
    } else if onnx::is_model(argument) {
        let (graph, constants) = onnx::load(argument, &loading.sizing, inputs).context(name.clone())?;
        vec![Ok(Source { name, graph, count: 1, constants, bytes: Vec::new() })]
    } else {
        let sources = from_file(argument, &name).context(name.clone())?;
        sources.into_iter().map(|source| source.with_context(|| name.clone())).collect()
    };
    if let Some(path) = &loading.constants {
        let mut bind =
            |bytes: Vec<u8>| sources.iter_mut().flatten().try_for_each(|source| source.bind(&tensors::open(&bytes)?));
        fs::read(path).map_err(Into::into).and_then(&mut bind).with_context(|| path.display().to_string())?;
    }
    Ok(sources)
}

fn from_file(path: &Path, name: &str) -> Result<Sources> {
    let bytes = read(path)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
    // A binary graph starts with a small offset, and UTF-16 has zeros too.
    if !(text.is_empty() || text.starts_with(b"{") || bytes.iter().take(4).any(|&byte| byte == 0)) {
        ensure!(!bytes.starts_with(&[0x08]), "it looks like an ONNX model, whose name must end in .onnx");
        return lines(&String::from_utf8_lossy(&bytes));
    }
    let (file, saved) = split_constants(&bytes)?;
    let graph = match Graph::from_bytes(file) {
        // A program's other output may start with a brace too.
        Err(_) if miopen::is_log(&bytes) => return lines(&String::from_utf8_lossy(&bytes)),
        graph => graph?,
    };
    let ids: BTreeMap<_, _> = graph.tensors().into_iter().map(|id| (graph[id].uid, id)).collect();
    let constant = |(uid, bytes): (i64, &[u8])| Some((*ids.get(&Some(uid))?, Constant::new(bytes.to_vec())));
    let constants = saved.into_iter().map(constant).collect::<Option<_>>().context("a constant is no tensor's")?;
    Ok(vec![Ok(Source { name: name.into(), graph, count: 1, constants, bytes })])
}

fn lines(text: &str) -> Result<Sources> {
    let mut sources = Vec::new();
    for miopen::Command { count, graphs } in miopen::read(text)? {
        let source = |graph: Graph| {
            Ok(Source { name: graph.name.clone(), graph, count, constants: BTreeMap::new(), bytes: Vec::new() })
        };
        match graphs {
            Ok(graphs) => sources.extend(graphs.into_iter().map(source)),
            Err(error) => sources.push(Err(error)),
        }
    }
    Ok(sources)
}

/// A name, after its count unless that is 1.
pub fn counted(count: u64, name: &str) -> String {
    if count == 1 { name.into() } else { format!("{count} × {name}") }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&counted(self.count, &self.name))
    }
}

impl Source {
    /// Makes constants of the inputs that a file has.
    fn bind(&mut self, file: &SafeTensors) -> Result<()> {
        let graph = self.graph.validate()?;
        for &id in graph.inputs().iter().filter(|&&id| !graph[id].is_by_value()) {
            if let Some(array) = tensors::find(&graph, id, file)? {
                let array =
                    if *array.layout() == graph.layout(id) { array } else { array.converted(graph.layout(id))? };
                self.constants.insert(id, Constant::new(array.bytes().to_vec()));
            }
        }
        Ok(())
    }

    pub fn with_constants<'a>(&'a self, options: BuildOptions<'a>) -> BuildOptions<'a> {
        self.constants.iter().fold(options, |options, (&id, constant)| options.constant(id, &constant.bytes))
    }

    /// Whether its file holds a graph with a plan.
    pub fn has_plan(&self) -> bool {
        is_container(&self.bytes)
    }
}

fn is_container(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"HDGP")
}

/// Only the constants behind a plan may take a file past the limit.
fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if is_container(&bytes) && file.metadata()?.is_file() {
        file.read_to_end(&mut bytes)?;
    }
    check_size(&bytes).map(|()| bytes)
}

pub fn check_size(bytes: &[u8]) -> Result<()> {
    let fits = bytes.len() <= limits::FILE_BYTES || split_constants(bytes)?.0.len() <= limits::FILE_BYTES;
    ensure!(fits, "it is larger than the limit of {} MiB", limits::FILE_BYTES >> 20);
    Ok(())
}

/// Refuses to write over a file that the command reads.
pub fn check_distinct<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let Some(file) = output.canonicalize().ok().filter(|file| file.is_file()) else { return Ok(()) };
    let is_input = inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == file));
    ensure!(!is_input, "{} is also an input, which would be lost: name another file", output.display());
    Ok(())
}

/// Replaces a file in one step.
pub fn save(path: &Path, contents: &[u8]) -> Result<()> {
    ferrodnn::internal::write_atomically(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
