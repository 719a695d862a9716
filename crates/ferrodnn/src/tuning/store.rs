//! Tuning results on disk.
//!
//! Each is a JSON file named after hashes of the device's model and of the graph's structure. A file appears by an
//! atomic rename, so processes need no lock.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ferrodnn_graph::error;
use serde::{Deserialize, Serialize};

use crate::device::variable;
use crate::engine::{Knobs, fnv1a, is_ours, lasting};
use crate::file::write_atomically;
use crate::{Handle, Result, VERSION, ValidGraph};

const FORMAT: u32 = 1;
/// Beyond this many results, those written longest ago are removed.
const MOST_ENTRIES: usize = 4096;

/// One tuning result.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    format: u32,
    /// The release that measured it.
    version: String,
    /// The ids of engines, the fastest first.
    pub engines: Vec<i64>,
    /// The settings of the first.
    pub knobs: Knobs,
    checksum: u64,
}

impl Stored {
    pub fn new(order: &[i64], knobs: Knobs) -> Self {
        let first_mentions = order.iter().enumerate().filter(|&(at, id)| !order[..at].contains(id));
        let engines: Vec<_> = first_mentions.map(|(_, &id)| id).collect();
        Self { format: FORMAT, version: VERSION.into(), checksum: checksum(&engines, &knobs), engines, knobs }
    }

    /// What still holds in this release.
    fn current(self) -> Self {
        let is_stale = self.version != VERSION && self.engines.first().is_some_and(|&winner| is_ours(winner));
        if is_stale { Self::new(&self.engines, lasting(self.knobs)) } else { self }
    }

    fn read(path: &Path) -> io::Result<Self> {
        let stored: Self = serde_json::from_reader(io::BufReader::new(fs::File::open(path)?))?;
        let is_sound = stored.format == FORMAT && stored.checksum == checksum(&stored.engines, &stored.knobs);
        if is_sound { Ok(stored) } else { Err(io::Error::other("its format or checksum is wrong")) }
    }
}

fn checksum(engines: &[i64], knobs: &Knobs) -> u64 {
    fnv1a(serde_json::json!([engines, knobs]).to_string().as_bytes())
}

impl Handle {
    pub(crate) fn stored_tuning(&self, graph: &ValidGraph) -> Option<Stored> {
        // Most users never tune, and need not pay for the hash.
        let path = directory().filter(|directory| directory.is_dir())?.join(self.file_name(graph).ok()?);
        let report = |error: &io::Error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!("the tuning result {} is passed over: {error}", path.display());
            }
        };
        Stored::read(&path).inspect_err(report).ok().map(Stored::current)
    }

    /// Says whether that changed anything.
    pub(crate) fn store_tuning(&self, graph: &ValidGraph, stored: &Stored) -> Result<bool> {
        let directory = directory().ok_or_else(|| error!(Unsupported, "the tuning store is turned off"))?;
        let path = directory.join(self.file_name(graph)?);
        if Stored::read(&path).is_ok_and(|old| old == *stored) {
            return Ok(false);
        }
        let write = || {
            fs::create_dir_all(&directory)?;
            write_atomically(&path, &serde_json::to_vec(stored)?)?;
            evict(&directory, MOST_ENTRIES)
        };
        write().map(|()| true).map_err(|cause| error!(Unsupported, "cannot write {}: {cause}", path.display()))
    }

    /// Stores an order of engines that the caller has measured, fastest first, for later rankings of graphs with this
    /// structure. Says whether it differs from what was stored.
    pub fn store_ranking(&self, graph: &ValidGraph, engine_ids: &[i64]) -> Result<bool> {
        let same_winner = self.stored_tuning(graph).filter(|old| old.engines.first() == engine_ids.first());
        self.store_tuning(graph, &Stored::new(engine_ids, same_winner.map(|old| old.knobs).unwrap_or_default()))
    }

    fn file_name(&self, graph: &ValidGraph) -> Result<String> {
        let (device, structure) = (fnv1a(self.model().as_bytes()), fnv1a(&graph.anonymous().to_binary()?));
        Ok(format!("{device:016x}-{structure:016x}.json"))
    }
}

/// `None` if the store is turned off, or there is no home for it.
fn directory() -> Option<PathBuf> {
    let is_true =
        |value: String| ["1", "true", "on", "yes", "enable", "enabled"].contains(&&*value.trim().to_lowercase());
    if ["HIPDNN_DISABLE_CACHE", "HIPDNN_DISABLE_EXACT_ENGINE_CACHE"].into_iter().filter_map(variable).any(is_true) {
        return None;
    }
    let path = |name| variable(name).map(PathBuf::from);
    let user_cache = || path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let ours = |root: Option<PathBuf>| Some(root?.join("ferrodnn"));
    Some(path("FERRODNN_CACHE_DIR").or_else(|| ours(path("HIPDNN_CACHE_DIR").or_else(user_cache)))?.join("tuning"))
}

fn evict(directory: &Path, keep: usize) -> io::Result<()> {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut entries: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(dated).collect();
    entries.sort();
    for (_, path) in entries.into_iter().rev().skip(keep) {
        // Another process may have got there first.
        let _ = fs::remove_file(path);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use ferrodnn_ir::Variants;

    use super::*;
    use crate::engine::{id_of, setting_for};

    #[test]
    fn only_variants_are_tied_to_their_release() {
        let knobs = |names: &[&str]| names.iter().map(|&name| (name.to_owned(), 1.into())).collect::<Knobs>();
        let all = knobs(&["ferrodnn.variant", "ferrodnn.kernel_variants", "ferrodnn.winograd"]);
        let carried = |engine, version: &str| {
            Stored { version: version.into(), ..Stored::new(&[id_of(engine)], all.clone()) }.current().knobs
        };
        assert_eq!(carried("cpu", "0.0.1"), knobs(&["ferrodnn.winograd"]));
        assert_eq!([carried("cpu", VERSION), carried("a plugin's", "0.0.1")], [all.clone(), all]);
    }

    #[test]
    fn the_variant_of_each_kernel_is_read_back() {
        let stored = Stored::new(&[id_of("cpu")], setting_for(&Variants::Each(vec![0, 2, 1])));
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &stored).unwrap();
        assert_eq!(Stored::read(file.path()).unwrap().current(), stored);
    }

    #[test]
    fn the_oldest_results_are_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["new", "old", "oldest"].map(|name| directory.path().join(name));
        for (age, path) in (0..).zip(&paths) {
            fs::File::create(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60 * age)).unwrap();
        }
        evict(directory.path(), 2).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [true, true, false]);
    }
}
