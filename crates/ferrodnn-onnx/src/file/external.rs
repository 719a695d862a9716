//! Weights in files beside the model's.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferrodnn_graph::{Context, Result, ensure, error};

use super::proto::StringEntry;

/// The files of a model's folder that have been mapped.
pub struct Folder<'a> {
    /// The model's own file. One that was read from memory has none.
    model: Option<&'a Path>,
    files: HashMap<PathBuf, Bytes>,
}

impl<'a> Folder<'a> {
    pub fn new(model: Option<&'a Path>) -> Self {
        Self { model, files: HashMap::new() }
    }

    /// The bytes that a tensor's entries point to.
    pub fn read(&mut self, entries: &[StringEntry], length: usize) -> Result<Bytes> {
        let entry = |key| entries.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key, default| {
            let parse = |text: &str| text.parse().map_err(|_| error!(Invalid, "its external {key} is {text:?}"));
            entry(key).map_or(Ok(default), parse)
        };
        let location = entry("location").ok_or_else(|| error!(Invalid, "its external data has no location"))?;
        let (offset, stated): (usize, usize) = (number("offset", 0)?, number("length", length)?);
        ensure!(stated == length, "its external data has {stated} bytes, but its dims need {length}");
        let file = self.file(Path::new(location)).at(|| format!("external data {location:?}"))?;
        let end = offset.checked_add(length).filter(|&end| end <= file.len());
        let short = || error!(Invalid, "external data {location:?} ends before {length} bytes from offset {offset}");
        Ok(file.slice(offset..end.ok_or_else(short)?))
    }

    fn file(&mut self, location: &Path) -> Result<&Bytes> {
        if !self.files.contains_key(location) {
            self.files.insert(location.into(), super::map(&self.resolve(location)?)?);
        }
        Ok(&self.files[location])
    }

    /// Links may lead only to the model's folder or, if the model is itself a link, to the folder that it really is in.
    /// That is how a model hub's cache keeps its files.
    fn resolve(&self, location: &Path) -> Result<PathBuf> {
        const OUTSIDE: &str = "it is outside the model's folder";
        let model =
            self.model.ok_or_else(|| error!(Invalid, "a model in memory has no folder: load it by its path"))?;
        ensure!(
            location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            "{OUTSIDE}"
        );
        let real = |path: &Path| path.canonicalize().map_err(|cause| error!(Invalid, "{cause}"));
        let folder = real(model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))?;
        let file = real(&folder.join(location))?;
        ensure!(file.starts_with(&folder) || file.parent() == real(model)?.parent(), "{OUTSIDE}");
        Ok(file)
    }
}
