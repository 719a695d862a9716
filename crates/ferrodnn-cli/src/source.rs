//! From a GRAPH argument to graphs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::{Graph, limits};

use crate::miopen;

/// A graph, and where it came from.
pub struct Source {
    pub name: String,
    pub graph: Graph,
    /// The file, if it is one graph's, which may hold a plan too.
    pub bytes: Vec<u8>,
}

pub fn load_all(arguments: &[impl AsRef<Path>]) -> Result<Vec<Source>> {
    Ok(arguments
        .iter()
        .map(|argument| load(argument.as_ref()))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

pub fn load_one(argument: &Path) -> Result<Source> {
    match <[_; 1]>::try_from(load(argument)?) {
        Ok([source]) => Ok(source),
        Err(several) => bail!("{}: it holds {} graphs, and this takes one", argument.display(), several.len()),
    }
}

fn load(argument: &Path) -> Result<Vec<Source>> {
    let name = argument.display().to_string();
    if !argument.exists() && miopen::is_command(&name) {
        return lines(&name);
    }
    let from_file = || {
        let bytes = read(argument)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
        // A binary graph starts with a small offset, and UTF-16 has zeros too.
        if text.is_empty() || text.starts_with(b"{") || bytes.iter().take(4).any(|&byte| byte == 0) {
            return Ok(vec![Source { name: name.clone(), graph: Graph::from_bytes(&bytes)?, bytes }]);
        }
        lines(&String::from_utf8_lossy(&bytes))
    };
    from_file().with_context(|| name.clone())
}

fn lines(text: &str) -> Result<Vec<Source>> {
    let source = |graph: Graph| Source { name: graph.name.clone(), graph, bytes: Vec::new() };
    Ok(miopen::read(text)?.into_iter().map(source).collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(&bytes).map(|()| bytes)
}

pub fn check_size(bytes: &[u8]) -> Result<()> {
    ensure!(bytes.len() <= limits::FILE_BYTES, "it is larger than the limit of {} MiB", limits::FILE_BYTES >> 20);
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
